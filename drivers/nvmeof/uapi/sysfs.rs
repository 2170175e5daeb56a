// SPDX-License-Identifier: GPL-2.0

//! The attributes of each kind of device in sysfs.

#[macro_use]
mod values;

#[cfg(CONFIG_NVMEOF_AUTH)]
mod authentication;
mod controller;
mod namespace;
mod subsystem;
#[cfg(CONFIG_NVMEOF_TLS)]
mod tls;

pub(crate) use self::{
    controller::CONTROLLER_ATTRIBUTES,
    namespace::{
        HEAD_ATTRIBUTES,
        PATH_ATTRIBUTES, //
    },
    subsystem::SUBSYSTEM_ATTRIBUTES,
    values::FENCING_VALUES, //
};

use self::values::show_or;
use crate::controller::Refusals;
use kernel_ext::sysfs::{
    Attribute,
    Group, //
};

/// Those of `/sys/class/nvme-fabrics/ctl`.
pub(super) const ROOT_ATTRIBUTES: &[Group<Refusals>] = &[(
    None,
    &[Attribute::read_only(c"last_error", |refusals, out| {
        show_or(out, refusals.last(), "none")
    })],
)];
