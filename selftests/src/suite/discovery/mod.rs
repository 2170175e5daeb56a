// SPDX-License-Identifier: GPL-2.0

//! Discovery: the log, persistent controllers, and the events on which user space acts.

mod autoconnect;
mod logs;
mod persistent;
mod service;

use crate::harness::Registry;

pub(super) fn register(tests: &mut Registry) {
    logs::register(tests);
    persistent::register(tests);
    autoconnect::register(tests);
}
