// SPDX-License-Identifier: GPL-2.0

//! A subsystem's directory.

use super::values::show;
use crate::multipath::Subsystem;
use kernel::prelude::*;
use kernel_ext::sysfs::{
    Attribute,
    Group, //
};
use nvmeof_proto::host::multipath::Policy;

pub(crate) const SUBSYSTEM_ATTRIBUTES: &[Group<Subsystem>] = &[(
    None,
    &[
        Attribute::read_only(c"subsysnqn", |s, out| show(out, s.info.subsystem)),
        Attribute::read_only(c"model", |s, out| show(out, s.info.model)),
        Attribute::read_only(c"serial", |s, out| show(out, s.info.serial)),
        Attribute::read_only(c"firmware_rev", |s, out| show(out, s.firmware.get())),
        Attribute::read_only(c"subsystype", |s, out| {
            show(
                out,
                if s.info.is_discovery {
                    "discovery"
                } else {
                    "nvm"
                },
            )
        }),
        Attribute::read_write(
            c"iopolicy",
            |s, out| show(out, s.policy().name()),
            |s, text| {
                Policy::parse(text)
                    .map(|new| s.set_policy(new))
                    .ok_or(EINVAL)
            },
        ),
    ],
)];
