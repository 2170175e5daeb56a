// SPDX-License-Identifier: GPL-2.0

//! Several paths to a namespace, and recovery when they fail.

mod ana;
mod deadline;
mod drain;
mod failover;
mod namespaces;
mod policies;
mod silence;

use crate::harness::Registry;

pub(super) fn register(tests: &mut Registry) {
    namespaces::register(tests);
    ana::register(tests);
    policies::register(tests);
    failover::register(tests);
    silence::register(tests);
    deadline::register(tests);
    drain::register(tests);
}
