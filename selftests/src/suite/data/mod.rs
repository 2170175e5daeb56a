// SPDX-License-Identifier: GPL-2.0

//! Bytes arrive where they should, when nothing goes wrong.

mod commands;
mod cpus;
mod discards;
mod hints;
mod layout;
mod packets;
mod priorities;
mod transfers;
mod workloads;

pub(super) use transfers::sweep;

use crate::harness::Registry;

pub(super) fn register(tests: &mut Registry) {
    transfers::register(tests);
    commands::register(tests);
    discards::register(tests);
    hints::register(tests);
    layout::register(tests);
    workloads::register(tests);
    priorities::register(tests);
    packets::register(tests);
    cpus::register(tests);
}
