// SPDX-License-Identifier: GPL-2.0

//! The interface that nvme-cli, libnvme and udev rely on.

mod attributes;
mod events;
mod network;
mod options;
mod settings;
mod tools;

use crate::harness::Registry;

pub(super) fn register(tests: &mut Registry) {
    options::register(tests);
    network::register(tests);
    attributes::register(tests);
    events::register(tests);
    tools::register(tests);
    settings::register(tests);
}
