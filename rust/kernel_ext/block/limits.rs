// SPDX-License-Identifier: GPL-2.0

//! Queue limits.

use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The shape of the I/O that a disk takes. The block layer refuses limits that contradict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The unit of addressing, in bytes.
    pub block_size: u32,
    /// The smallest write that needs no read-modify-write, in bytes.
    pub physical_block_size: u32,
    /// The smallest efficient I/O, in bytes.
    pub io_min: u32,
    /// The best size for streaming I/O in bytes, or 0.
    pub io_opt: u32,
    /// The largest read or write.
    pub max_sectors: u32,
    /// The most pieces of memory in one request.
    pub max_segments: u16,
    /// If not 0, pieces of memory may meet only where these address bits are clear.
    pub virt_boundary_mask: usize,
    /// The largest discard, or 0 for none. A discard request has one range.
    pub max_discard_sectors: u32,
    /// The smallest useful discard, in bytes.
    pub discard_granularity: u32,
    /// The largest write of zeroes, or 0 for none.
    pub max_write_zeroes_sectors: u32,
    /// Whether the disk wants flushes and FUA.
    pub write_cache: bool,
    /// Whether pages must not change while they are being written.
    pub stable_writes: bool,
    /// Whether a submitter may poll for completion.
    pub polling: bool,
    /// Whether pages may be the memory of another PCI device.
    pub peer_to_peer: bool,
}

impl Limits {
    /// Limits whose I/O suits both `self` and `other`, which have the same block size.
    pub fn shared_with(self, other: Self) -> Self {
        Self {
            max_sectors: self.max_sectors.min(other.max_sectors),
            max_segments: self.max_segments.min(other.max_segments),
            virt_boundary_mask: self.virt_boundary_mask | other.virt_boundary_mask,
            max_discard_sectors: self.max_discard_sectors.min(other.max_discard_sectors),
            max_write_zeroes_sectors: self
                .max_write_zeroes_sectors
                .min(other.max_write_zeroes_sectors),
            write_cache: self.write_cache || other.write_cache,
            stable_writes: self.stable_writes || other.stable_writes,
            polling: self.polling || other.polling,
            peer_to_peer: self.peer_to_peer && other.peer_to_peer,
            ..self
        }
    }

    /// The C form, for a new disk.
    pub(super) fn to_raw(self) -> bindings::queue_limits {
        let mut raw = bindings::queue_limits {
            features: bindings::BLK_FEAT_IO_STAT | bindings::BLK_FEAT_NOWAIT,
            ..Default::default()
        };
        self.write_to(&mut raw);
        raw
    }

    /// Changes the limits of `queue`, and keeps the lower ones that the user has set. Sleeps until
    /// the queue is idle.
    ///
    /// # Safety
    ///
    /// `queue` must be valid.
    pub(super) unsafe fn apply(self, queue: *mut bindings::request_queue) -> Result {
        let mut raw = bindings::queue_limits::default();
        // SAFETY: The queue is valid, and the update is committed below.
        unsafe { bindings::ext_queue_limits_start_update(queue, &mut raw) };
        self.write_to(&mut raw);
        // SAFETY: This task started the update.
        to_result(unsafe { bindings::queue_limits_commit_update_frozen(queue, &mut raw) })
    }

    fn write_to(self, raw: &mut bindings::queue_limits) {
        let mut feature = |bits: bindings::blk_features_t, wanted| {
            raw.features = raw.features & !bits | if wanted { bits } else { 0 };
        };
        feature(
            bindings::BLK_FEAT_WRITE_CACHE | bindings::BLK_FEAT_FUA,
            self.write_cache,
        );
        feature(bindings::BLK_FEAT_STABLE_WRITES, self.stable_writes);
        feature(bindings::BLK_FEAT_POLL, self.polling);
        feature(bindings::BLK_FEAT_PCI_P2PDMA, self.peer_to_peer);
        raw.logical_block_size = self.block_size;
        raw.physical_block_size = self.physical_block_size;
        raw.io_min = self.io_min;
        raw.io_opt = self.io_opt;
        raw.max_hw_sectors = self.max_sectors;
        raw.max_segments = self.max_segments;
        raw.max_segment_size = u32::MAX;
        raw.virt_boundary_mask = self.virt_boundary_mask;
        raw.dma_alignment = 3;
        raw.max_hw_discard_sectors = self.max_discard_sectors;
        raw.max_discard_segments = 1;
        raw.discard_granularity = self.discard_granularity;
        raw.max_write_zeroes_sectors = self.max_write_zeroes_sectors;
    }
}
