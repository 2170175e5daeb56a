// SPDX-License-Identifier: GPL-2.0

//! What people put above a disk, and the limits that they set on it, through failovers.

mod cgroups;
mod failover;
mod mapper;
mod mirror;
mod writeback;

use super::prelude::*;
use crate::system::machine::Feature;

type Body = fn(Setup) -> Result<()>;

const TESTS: &[(&str, Body)] = &[
    ("lvm", mapper::lvm),
    ("dm_crypt", |setup| mapper::dm_crypt(setup, "")),
    ("dm_crypt_inline", |setup| {
        mapper::dm_crypt(setup, mapper::NO_WORKQUEUES)
    }),
    ("raid1", |setup| mirror::raid1(setup, "")),
    ("raid1_failfast", |setup| mirror::raid1(setup, "--failfast")),
    ("io_max", cgroups::io_max),
    ("io_max_charges_once", cgroups::io_max_charges_once),
    ("memory_max", cgroups::memory_max),
    ("writeback_throttling", writeback::throttling),
    (
        "throttled_writer_holds_up_no_other_path",
        writeback::other_path,
    ),
];

pub(super) fn register(tests: &mut Registry) {
    for &(name, body) in TESTS {
        tests.ours(name, body).needs(Feature::Stacking).debug();
    }
}
