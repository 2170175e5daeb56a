// SPDX-License-Identifier: GPL-2.0

//! Controllers and the module come and go.

mod features;
mod idle;
mod no_memory;
mod reconnect;
mod teardown;

use crate::harness::Registry;

pub(super) fn register(tests: &mut Registry) {
    teardown::register(tests);
    reconnect::register(tests);
    idle::register(tests);
    features::register(tests);
}
