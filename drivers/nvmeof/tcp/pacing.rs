// SPDX-License-Identifier: GPL-2.0

//! Limits the H2CData in a socket while other commands share the queue, as no PDU can overtake it.
//!
//! The limit is a time, `bulk_backlog_us`, so that a fast link gets enough data to stay busy
//! between wake-ups.

use super::engine::State;
use crate::transport::Core;
use kernel::page::PAGE_SIZE;
use kernel_ext::{
    net::Socket,
    nvme::params,
    system::is_real_time, //
};

/// Less would make packets too small for segmentation offload to pay.
const MIN_ALLOWANCE: u32 = 32 << 10;

impl<C: Core, O> State<C, O> {
    /// Has RFS steer the replies to this CPU, and tells the connection how many unsent bytes the
    /// next CapsuleCmd will wait behind, or 0 if few.
    #[inline]
    pub(super) fn before_submitting(&mut self, socket: &Socket<'_>) {
        // Softirq wakes the worker on its own CPU, where a real-time task could starve it.
        if !is_real_time() {
            socket.record_flow();
        }
        let unsent = Some(socket.unsent()).filter(|unsent| *unsent >= MIN_ALLOWANCE / 2);
        self.connection.set_backlog(unsent.unwrap_or(0));
    }

    /// Whether [`pace`](Self::pace) has anything to do.
    #[inline]
    pub(super) fn needs_pacing(&self) -> bool {
        self.paced || self.connection.is_shared()
    }

    /// Fits `TCP_NOTSENT_LOWAT`, TCP Small Queues and the H2CData PDUs to the link's rate, or
    /// lifts those limits.
    pub(super) fn pace(&mut self, socket: &Socket<'_>) {
        let allowance = allowance(socket).filter(|_| self.connection.is_shared());
        socket.limit_unsent(allowance);
        socket.limit_queued(allowance);
        self.connection.cut_data_pdus(allowance.unwrap_or(u32::MAX));
        self.paced = allowance.is_some() || self.connection.has_cut_data_pdus();
    }
}

/// The bytes that the link carries in `bulk_backlog_us`, in whole pages, unless that is off.
fn allowance(socket: &Socket<'_>) -> Option<u32> {
    let micros = Some(params::bulk_backlog_us()).filter(|micros| *micros != 0)?;
    let bytes = socket.bytes_per_second().saturating_mul(micros.into()) / 1_000_000;
    let whole_pages = bytes - bytes % PAGE_SIZE as u64;
    Some(u32::try_from(whole_pages).map_or(u32::MAX, |bytes| bytes.max(MIN_ALLOWANCE)))
}
