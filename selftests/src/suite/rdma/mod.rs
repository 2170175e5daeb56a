// SPDX-License-Identifier: GPL-2.0

//! NVMe/RDMA: what only it can get wrong, and a choice of the other groups' tests.

mod connections;
pub(super) mod dma;
mod keys;
mod polling;

use super::prelude::*;

/// Each adapter meets each target, and each kind of test.
const BORROWED: &[&str] = &[
    "data::sizes.rxe",
    "data::sizes.siw",
    "data::sizes.nvmet.rxe",
    "data::sizes.nvmet.siw",
    "data::discard.nvmet.rxe",
    "data::merged_discards.siw",
    "data::merged_discards.nvmet.rxe",
    "data::merged_discards_are_fenced.rxe",
    "data::full_queues.siw",
    "data::polled.rxe",
    "data::polled.siw",
    "data::ext4_remount.rxe",
    "abi::io_passthrough.nvmet.rxe",
    "passthrough::ioctls.nvmet.rxe",
    "passthrough::ring.rxe",
    "passthrough::ring_closed_in_flight.rxe",
    "passthrough::data_despite_the_opcode.rxe",
    "passthrough::short_data_succeeds.rxe",
    "lifecycle::reset_under_load.nvmet.rxe",
    "lifecycle::delete_under_load.siw",
    "lifecycle::disconnect_shuts_down.rxe",
    "multipath::failover_under_load.rxe",
    "multipath::failover_under_load.nvmet.siw",
    "faults::row01_late_write.rxe",
    "faults::row02_lost_flush.siw",
    "faults::row12_silent_path.rxe",
    "namespaces::metadata_formats.rxe",
    "namespaces::metadata_fails_over.siw",
    "namespaces::metadata_of_the_user.rxe",
    "namespaces::metadata_on_mixed_paths.rxe",
    "namespaces::metadata_without_memory.rxe",
    "namespaces::write_streams.rxe",
    "security::auth_hashes_and_groups.nvmet.rxe",
    "security::auth_wrong_secrets.nvmet.rxe",
    "security::auth_rotation_of_both.nvmet.rxe",
    "security::auth_rotation.nvmet.rxe",
    "security::auth_every_queue.rxe",
    "security::auth_cut_short.rxe",
    "discovery::large_log.rxe",
    "discovery::change_events.nvmet.rxe",
    "discovery::rediscover.rxe",
    "observe::counts_are_exact.rxe",
    "observe::failures_are_counted.rxe",
];

pub(super) fn register(tests: &mut Registry) {
    connections::register(tests);
    keys::register(tests);
    polling::register(tests);
    for name in BORROWED {
        tests.borrow(name);
    }
}

/// Waits until the controller has given `words` as its reason for a failure.
fn expect_reason(controller: Controller, words: &str) -> Result<()> {
    let reason = || controller.get("last_error").unwrap_or_default();
    wait::until("the reason", || reason().contains(words))
        .with_context(|| format!("last_error is {:?}, without {words:?}", reason()))
}
