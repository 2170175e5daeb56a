// SPDX-License-Identifier: GPL-2.0

//! The module parameters that give new controllers and disks their settings.

use super::sysfs::FENCING_VALUES;
use core::fmt::Display;
use kernel::prelude::*;
use nvmeof_proto::{
    host::fence::Mode,
    value::{
        time,
        time_or_off,
        Unit, //
    },
};

kernel_ext::check_text_parameters!(is_valid);

fn is_valid(name: &str, text: &[u8]) -> bool {
    let refuse = |why: &dyn Display| pr_warn!("{}", format_args!("{name} not changed: {why}\n"));
    let parsed = match name {
        "fencing" => {
            return Mode::parse(text)
                .inspect_err(|_| refuse(&FENCING_VALUES))
                .is_ok()
        }
        "fence_margin_ms" => time(text, Unit::Milliseconds).map(Some),
        "delayed_removal_secs" => time(text, Unit::Seconds).map(Some),
        _ => time_or_off(text, Unit::Seconds),
    };
    parsed.inspect_err(|error| refuse(error)).is_ok()
}
