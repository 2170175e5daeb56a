// SPDX-License-Identifier: GPL-2.0

//! Queue limits.

use super::{
    gendisk::SECTOR_SHIFT,
    integrity::Integrity,
    zoned::ZoneLimits, //
};
use crate::{
    bindings,
    user::DMA_ALIGNMENT, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The largest block that this kernel takes, in bytes.
pub const MAX_BLOCK_SIZE: u32 = bindings::BLK_MAX_BLOCK_SIZE;

/// The writes that a disk does wholly or not at all, even if its power fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AtomicWrites {
    /// The largest, in bytes.
    pub max_bytes: u32,
    /// They must not cross a multiple of this many bytes.
    pub boundary: Option<u32>,
}

impl AtomicWrites {
    /// Only single blocks, which cross no boundary.
    fn of_blocks(block_size: u32) -> Self {
        Self {
            max_bytes: block_size,
            boundary: None,
        }
    }

    /// As much of this as the block layer can express.
    fn within(self, limits: &Limits) -> Self {
        if self.boundary.is_some_and(|bytes| !bytes.is_power_of_two()) {
            return Self::of_blocks(limits.block_size);
        }
        // `blk_validate_atomic_write_limits` warns of one that is larger than a chunk.
        let sectors = [limits.chunk_sectors(), Some(limits.max_sectors)];
        let [chunk, most] = sectors.map(|size| Some(size?.saturating_mul(1 << SECTOR_SHIFT)));
        let bounds = [self.boundary, chunk, most].into_iter().flatten();
        Self {
            max_bytes: bounds.fold(self.max_bytes, u32::min).max(limits.block_size),
            ..self
        }
    }

    fn shared_with(self, other: Self) -> Self {
        Self {
            max_bytes: self.max_bytes.min(other.max_bytes),
            // Of two powers of two, the smaller divides the larger.
            boundary: [self.boundary, other.boundary].into_iter().flatten().min(),
        }
    }
}

/// The streams by which a writer can keep data of different lifetimes apart. The default is none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct WriteStreams {
    /// How many there are.
    pub count: u8,
    /// The bytes of one stream that are best discarded together.
    pub granularity: u32,
}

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
    /// I/O is split at the multiples of this many sectors, a power of two. Zones take its place.
    pub boundary_sectors: Option<u32>,
    /// The most pieces of memory in one request.
    pub max_segments: u16,
    /// If not 0, pieces of memory may meet only where these address bits are clear.
    pub virt_boundary_mask: usize,
    /// The most sectors in all the ranges of a discard, or 0 for no discards.
    pub max_discard_sectors: u32,
    /// The most ranges in a discard.
    pub max_discard_ranges: u16,
    /// The smallest useful discard, in bytes.
    pub discard_granularity: u32,
    /// The largest write of zeroes, or 0 for none.
    pub max_write_zeroes_sectors: u32,
    /// Whether a write of zeroes can free the space.
    pub zeroes_unmap: bool,
    /// What is written atomically.
    pub atomic_writes: AtomicWrites,
    /// The write streams.
    pub write_streams: WriteStreams,
    /// The zones. A disk keeps the size and the count that it was made with.
    pub zones: Option<ZoneLimits>,
    /// The metadata. A disk keeps what it was made with, and then its block size too.
    pub integrity: Option<Integrity>,
    /// Whether the disk wants flushes and FUA.
    pub write_cache: bool,
    /// Whether seeking is slow.
    pub rotational: bool,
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
            physical_block_size: self.physical_block_size.min(other.physical_block_size),
            max_sectors: self.max_sectors.min(other.max_sectors),
            boundary_sectors: [self.boundary_sectors, other.boundary_sectors]
                .into_iter()
                .flatten()
                .min(),
            max_segments: self.max_segments.min(other.max_segments),
            virt_boundary_mask: self.virt_boundary_mask | other.virt_boundary_mask,
            max_discard_sectors: self.max_discard_sectors.min(other.max_discard_sectors),
            max_discard_ranges: self.max_discard_ranges.min(other.max_discard_ranges),
            max_write_zeroes_sectors: self
                .max_write_zeroes_sectors
                .min(other.max_write_zeroes_sectors),
            zeroes_unmap: self.zeroes_unmap && other.zeroes_unmap,
            atomic_writes: (self.atomic_writes.within(&self))
                .shared_with(other.atomic_writes.within(&other)),
            zones: self.zones.map(|zones| ZoneLimits {
                max_append_sectors: (other.zones.unwrap_or(zones).max_append_sectors)
                    .min(zones.max_append_sectors),
                ..zones
            }),
            write_cache: self.write_cache || other.write_cache,
            rotational: self.rotational || other.rotational,
            stable_writes: self.stable_writes || other.stable_writes,
            polling: self.polling || other.polling,
            peer_to_peer: self.peer_to_peer && other.peer_to_peer,
            ..self
        }
    }

    fn chunk_sectors(&self) -> Option<u32> {
        let boundary = self.boundary_sectors.filter(|size| size.is_power_of_two());
        self.zones.map(|zones| zones.sectors).or(boundary)
    }

    /// The C form, for a new disk.
    pub(super) fn to_raw(self, is_head: bool) -> bindings::queue_limits {
        let mut raw = bindings::queue_limits {
            features: bindings::BLK_FEAT_IO_STAT
                | bindings::BLK_FEAT_NOWAIT
                | bindings::BLK_FEAT_ATOMIC_WRITES,
            ..Default::default()
        };
        if self.zones.is_some() {
            raw.features |= bindings::BLK_FEAT_ZONED;
        }
        if let Some(integrity) = self.integrity {
            integrity.write_to(&mut raw, is_head);
        }
        self.write_to(&mut raw, is_head);
        raw
    }

    /// Changes the limits of `queue`, and keeps the lower ones that the user has set. Sleeps until
    /// the queue is idle.
    ///
    /// # Safety
    ///
    /// `queue` must be valid.
    pub(super) unsafe fn apply(self, queue: *mut bindings::request_queue) -> Result {
        // SAFETY: The queue is valid. A disk's kind, its zones and its metadata never change.
        let (is_head, zone_sectors, interval_shift) = unsafe {
            let (limits, is_head) = (&raw const (*queue).limits, (*queue).mq_ops.is_null());
            let is_zoned = (*limits).features & bindings::BLK_FEAT_ZONED != 0;
            (
                is_head,
                is_zoned.then(|| (*limits).chunk_sectors),
                (*limits).integrity.interval_exp,
            )
        };
        if self.zones.map(|zones| zones.sectors) != zone_sectors
            || (interval_shift != 0 && self.block_size != 1 << interval_shift)
        {
            return Err(EINVAL);
        }
        let mut raw = bindings::queue_limits::default();
        // SAFETY: The queue is valid, and the update is committed below.
        unsafe { bindings::ext_queue_limits_start_update(queue, &mut raw) };
        self.write_to(&mut raw, is_head);
        // SAFETY: This task started the update.
        to_result(unsafe { bindings::queue_limits_commit_update_frozen(queue, &mut raw) })
    }

    fn write_to(self, raw: &mut bindings::queue_limits, is_head: bool) {
        let mut feature = |bits: bindings::blk_features_t, wanted| {
            raw.features = raw.features & !bits | if wanted { bits } else { 0 };
        };
        feature(
            bindings::BLK_FEAT_WRITE_CACHE | bindings::BLK_FEAT_FUA,
            self.write_cache,
        );
        // Never cleared, as a udev rule may have set it.
        if self.rotational {
            feature(bindings::BLK_FEAT_ROTATIONAL, true);
        }
        feature(bindings::BLK_FEAT_STABLE_WRITES, self.stable_writes);
        feature(bindings::BLK_FEAT_POLL, self.polling);
        feature(bindings::BLK_FEAT_PCI_P2PDMA, self.peer_to_peer);
        raw.logical_block_size = self.block_size;
        raw.physical_block_size = self.physical_block_size;
        raw.io_min = self.io_min;
        raw.io_opt = self.io_opt;
        raw.max_hw_sectors = self.max_sectors;
        raw.chunk_sectors = self.chunk_sectors().unwrap_or(0);
        raw.max_segments = self.max_segments;
        raw.max_segment_size = u32::MAX;
        raw.virt_boundary_mask = self.virt_boundary_mask;
        raw.dma_alignment = DMA_ALIGNMENT;
        raw.max_write_streams = self.write_streams.count.into();
        raw.write_stream_granularity = self.write_streams.granularity;

        // The block layer does not split a discard at all if the limit is below
        // `discard_granularity`, which `blk_validate_limits` raises to a physical block.
        let fits = |bytes: u32| bytes >> SECTOR_SHIFT <= self.max_discard_sectors;
        raw.max_hw_discard_sectors =
            self.max_discard_sectors * u32::from(fits(self.physical_block_size));
        raw.discard_granularity =
            self.discard_granularity * u32::from(fits(self.discard_granularity));
        raw.max_discard_segments = self.max_discard_ranges;

        let block_sectors = self.block_size >> SECTOR_SHIFT;
        raw.max_write_zeroes_sectors = self.max_write_zeroes_sectors;
        if let Some(zones) = self.zones {
            raw.max_open_zones = zones.max_open;
            raw.max_active_zones = zones.max_active;
            // At 0, the block layer would emulate appends with zone write plugs.
            raw.max_hw_zone_append_sectors = zones.max_append_sectors.max(block_sectors);
            // `max_hw_sectors` would limit appends too, which `max_dev_sectors` does not.
            raw.max_hw_sectors = self.max_sectors.max(zones.max_append_sectors);
            raw.max_dev_sectors = self.max_sectors;
            if !is_head {
                // Zone management arrives as `REQ_OP_WRITE_ZEROES`, which 0 would refuse.
                raw.max_write_zeroes_sectors = self.max_write_zeroes_sectors.max(block_sectors);
            }
        }
        raw.max_hw_wzeroes_unmap_sectors =
            raw.max_write_zeroes_sectors * u32::from(self.zeroes_unmap);

        let atomic = self.atomic_writes.within(&self);
        raw.atomic_write_hw_max = atomic.max_bytes;
        raw.atomic_write_hw_boundary = atomic.boundary.unwrap_or(0);
        raw.atomic_write_hw_unit_min = self.block_size;
        raw.atomic_write_hw_unit_max = 1 << atomic.max_bytes.max(1).ilog2();
    }
}
