// SPDX-License-Identifier: GPL-2.0

//! What only an adapter that uses the DMA API shows. Every buffer is bounced, so data goes wrong
//! if a sync or an unmap is missing.

mod interrupts;
mod shortages;
mod transfers;

use crate::fixture::Transport::Rxe;
use crate::harness::Added;
use crate::suite::prelude::*;
use crate::system::dma;

/// Each way in which memory is mapped, and each way in which a mapping ends.
const BORROWED: &[&str] = &[
    "data::sizes.rxe",
    "data::scattered_buffers.rxe",
    "data::discard.rxe",
    "data::full_queues.rxe",
    "data::ext4_remount.rxe",
    "passthrough::ioctls.rxe",
    "passthrough::ring.rxe",
    "lifecycle::reset_under_load.rxe",
    "lifecycle::delete_under_load.rxe",
    "multipath::failover_under_load.rxe",
    "namespaces::metadata_formats.rxe",
    "discovery::large_log.rxe",
    "rdma::local_invalidation.rxe",
    "rdma::stale_key.rxe",
    "rdma::bad_replies.rxe",
];

pub(in crate::suite) fn register(tests: &mut Registry) {
    for (name, body) in [transfers::TESTS, shortages::TESTS, interrupts::TESTS].concat() {
        checked(tests.only(Backend::Userspace, Rxe, name, body));
    }
    for name in BORROWED {
        checked(tests.borrow(name));
    }
}

type Tests = &'static [(&'static str, fn(Setup) -> Result<()>)];

fn checked(added: Added<'_>) {
    added.inside(dma::checked).needs(Feature::BouncedDma);
}
