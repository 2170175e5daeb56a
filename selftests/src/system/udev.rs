// SPDX-License-Identifier: GPL-2.0

//! udev, whose probing of each new disk takes longer under emulation than most tests do.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{command, scratch, wait};
use crate::fixture::MODEL;

const RULES: &str = "/run/udev/rules.d";
const PROBE_SWITCH: &str = "probe-disks";

/// Has udev leave the tests' disks alone, except during a test that calls [`probe_disks`].
pub(crate) fn install_rule() -> Result<()> {
    let rule = format!(
        r#"SUBSYSTEM=="block", ATTRS{{model}}=="{MODEL}*", TEST!="{}/{PROBE_SWITCH}", ENV{{UDEV_DISABLE_PERSISTENT_STORAGE_RULES_FLAG}}="1", OPTIONS:="nowatch""#,
        scratch::DIRECTORY
    );
    fs::create_dir_all(RULES)?;
    fs::write(format!("{RULES}/59-nvmeof-selftests.rules"), rule + "\n")?;
    command::run("udevadm control --reload").map(drop)
}

/// Lets the stock rules read disks and make links, until the end of the test.
pub(crate) fn probe_disks() -> Result<()> {
    Ok(fs::write(
        Path::new(scratch::DIRECTORY).join(PROBE_SWITCH),
        "",
    )?)
}

/// Waits until udev has handled the events so far, and so no longer competes for the CPUs.
pub(crate) fn settle() -> Result<()> {
    // This is what `udevadm settle` watches. It takes udev a moment to notice a new event.
    std::thread::sleep(wait::stretch(wait::millis(50)));
    wait::until("udev to finish", || !Path::new("/run/udev/queue").exists())
}
