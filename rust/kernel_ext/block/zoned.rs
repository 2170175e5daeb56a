// SPDX-License-Identifier: GPL-2.0

//! Zone limits, reports and management.
//!
//! C header: `include/uapi/linux/blkzoned.h`
//!
//! `blk_revalidate_disk_zones` is never called for a path disk, as it would set up the zone write
//! plugs that `zone_order` replaces. `bdev_zone_is_seq` is therefore false there, and
//! `submit_bio_noacct` refuses zone management. So zone management is sent as a zero-length
//! `REQ_OP_WRITE_ZEROES` clone, and `Request::operation` reads the real operation from the original
//! bio.

use super::gendisk::SECTOR_SHIFT;
use crate::bindings;
use core::{
    marker::PhantomData,
    ops::Range, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The zones of a disk, which are all of one size and must be written in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ZoneLimits {
    /// The size of each, a power of two.
    pub sectors: u32,
    /// How many there are.
    pub count: u32,
    /// How many may be open, or 0 for all.
    pub max_open: u32,
    /// How many may be open or closed, or 0 for all.
    pub max_active: u32,
    /// The largest append, whatever the limit on reads and writes.
    pub max_append_sectors: u32,
}

impl ZoneLimits {
    /// Whether this kernel has zoned disks.
    pub const IS_AVAILABLE: bool = cfg!(CONFIG_BLK_DEV_ZONED);
}

/// What to do with a zone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ZoneOperation {
    /// Open it.
    Open,
    /// Close it.
    Close,
    /// Make it full.
    Finish,
    /// Make it empty.
    Reset,
    /// Make every zone empty.
    ResetAll,
}

impl ZoneOperation {
    #[inline]
    pub(super) fn from_flags(flags: bindings::blk_opf_t) -> Option<Self> {
        match flags & bindings::REQ_OP_MASK {
            bindings::REQ_OP_ZONE_OPEN => Some(Self::Open),
            bindings::REQ_OP_ZONE_CLOSE => Some(Self::Close),
            bindings::REQ_OP_ZONE_FINISH => Some(Self::Finish),
            bindings::REQ_OP_ZONE_RESET => Some(Self::Reset),
            bindings::REQ_OP_ZONE_RESET_ALL => Some(Self::ResetAll),
            _ => None,
        }
    }
}

/// The state of a zone.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum ZoneCondition {
    /// Nothing has been written.
    Empty = bindings::BLK_ZONE_COND_EMPTY,
    /// It was opened by a write.
    ImplicitlyOpen = bindings::BLK_ZONE_COND_IMP_OPEN,
    /// It was opened on request.
    ExplicitlyOpen = bindings::BLK_ZONE_COND_EXP_OPEN,
    /// It is partly written, and not open.
    Closed = bindings::BLK_ZONE_COND_CLOSED,
    /// It can never be written again.
    ReadOnly = bindings::BLK_ZONE_COND_READONLY,
    /// It must be reset before it can be written.
    Full = bindings::BLK_ZONE_COND_FULL,
    /// It can be neither read nor written.
    Offline = bindings::BLK_ZONE_COND_OFFLINE,
}

/// A report of zones that is being put together.
///
/// # Invariants
///
/// `disk` and `arguments` are those of a running `report_zones` call, and `wanted` is within
/// `disk`.
pub struct ZoneReport {
    disk: *mut bindings::gendisk,
    arguments: *mut bindings::blk_report_zones_args,
    zone_sectors: u32,
    first: u32,
    wanted: Range<u32>,
}

impl ZoneReport {
    /// Serves `report_zones` for a disk of `zone_count` zones, and returns what that does.
    ///
    /// # Safety
    ///
    /// The last four arguments must be those of a running call, for a disk with these zones.
    pub(super) unsafe fn serve(
        driver: &impl ZoneReports,
        (zone_sectors, zone_count): (u32, u32),
        disk: *mut bindings::gendisk,
        sector: bindings::sector_t,
        count: c_uint,
        arguments: *mut bindings::blk_report_zones_args,
    ) -> c_int {
        let first = u32::try_from(sector >> zone_sectors.trailing_zeros()).unwrap_or(u32::MAX);
        let count = count.min(c_int::MAX.unsigned_abs());
        // INVARIANT: The report does not outlive this call, and the driver cannot make another.
        let mut report = Self {
            disk,
            arguments,
            zone_sectors,
            first,
            wanted: first..first.saturating_add(count).min(zone_count),
        };
        while !report.wanted.is_empty() {
            if let Err(error) = driver.report_zones(&mut report) {
                return error.to_errno();
            }
        }
        // CAST: The count was limited above.
        (report.wanted.start - first) as c_int
    }

    /// The numbers of the zones that are still to come.
    pub fn wanted(&self) -> Range<u32> {
        self.wanted.clone()
    }

    /// Adds the next zone, with the sectors that can be written and those that have been. Sleeps.
    pub fn push(&mut self, condition: ZoneCondition, capacity: u32, written: u32) -> Result {
        if capacity.max(written) > self.zone_sectors {
            return Err(EINVAL);
        }
        let number = self.wanted.next().ok_or(EINVAL)?;
        let start = u64::from(number) * u64::from(self.zone_sectors);
        // CAST: The types and the conditions fit their fields.
        let mut zone = bindings::blk_zone {
            start,
            len: self.zone_sectors.into(),
            wp: start + u64::from(written),
            type_: bindings::BLK_ZONE_TYPE_SEQWRITE_REQ as u8,
            cond: condition as u8,
            capacity: capacity.into(),
            ..Default::default()
        };
        let index = number - self.first;
        // SAFETY: By the type invariant the call is running, and this is its next zone.
        to_result(unsafe {
            bindings::ext_disk_report_zone(self.disk, &mut zone, index, self.arguments)
        })
    }
}

/// The driver of a disk that may have zones.
pub trait ZoneReports {
    /// Adds at least one zone to `report`. May sleep, and may come before the disk has been added
    /// or after its removal.
    fn report_zones(&self, report: &mut ZoneReport) -> Result;
}

/// Turns a zone management clone into a zero-length `REQ_OP_WRITE_ZEROES`, and tells whether the
/// path disk can take the clone.
///
/// # Safety
///
/// The caller must own `clone`, which is that of a `BioClone`.
pub(super) unsafe fn adapt(clone: *mut bindings::bio) -> bool {
    // SAFETY: The clone is the caller's, and keeps its disk.
    unsafe {
        let flags = (*clone).bi_opf;
        if ZoneOperation::from_flags(flags).is_some() {
            (*clone).bi_opf = flags & !bindings::REQ_OP_MASK
                | bindings::REQ_OP_WRITE_ZEROES
                | bindings::REQ_NOMERGE;
        }
        Append::of(clone).is_none_or(|append| append.fits((*clone).bi_bdev))
    }
}

/// A `REQ_OP_ZONE_APPEND` bio. It cannot be split, so not every path disk may take it.
///
/// # Invariants
///
/// The bio is an append that stays with its owner, on this thread, throughout `'a`.
#[derive(Clone, Copy)]
pub struct Append<'a>(*mut bindings::bio, PhantomData<&'a ()>);

impl Append<'_> {
    /// # Safety
    ///
    /// The caller must own `bio` for as long as the result is used.
    pub(super) unsafe fn of(bio: *mut bindings::bio) -> Option<Self> {
        // SAFETY: The bio is the caller's.
        let operation = unsafe { (*bio).bi_opf } & bindings::REQ_OP_MASK;
        (operation == bindings::REQ_OP_ZONE_APPEND).then_some(Self(bio, PhantomData))
    }

    /// Whether it is within the limits of `device`. If not, `bio_split_zone_append` would warn.
    ///
    /// # Safety
    ///
    /// `device` must be valid.
    pub(super) unsafe fn fits(self, device: *mut bindings::block_device) -> bool {
        // SAFETY: The bio is valid by the type invariant, and so is the device.
        unsafe { bindings::ext_bio_fits_append(self.0, device) }
    }
}

/// Drops the first `done` sectors of a write, and whatever its path disk would split off, as splits
/// could reach the zone out of order. Returns where the rest starts, if there is any.
///
/// The head disk has split the write already, but a path with lower limits may have joined since.
///
/// # Safety
///
/// The caller must own `clone`, a fresh one of a `BioClone`. `done` must be less than its
/// sectors.
pub(super) unsafe fn cut_to_fit(clone: *mut bindings::bio, done: u32) -> Option<u32> {
    // SAFETY: The clone is the caller's and keeps its disk, and each cut lies within it.
    unsafe {
        let (flags, limits) = ((*clone).bi_opf, bindings::ext_bio_limits(clone));
        let most = match flags & (bindings::REQ_OP_MASK | bindings::REQ_ATOMIC) {
            bindings::REQ_OP_WRITE => (*limits).max_sectors,
            bindings::REQ_OP_WRITE_ZEROES => (*limits).max_write_zeroes_sectors,
            _ => return None,
        };
        let left = ((*clone).bi_iter.bi_size >> SECTOR_SHIFT) - done;
        bindings::bio_trim(clone, done.into(), left.into());

        // `get_max_io_size` ends a split on a physical block if it can.
        let physical = u64::from((*limits).physical_block_size >> SECTOR_SHIFT);
        let excess = ((*clone).bi_iter.bi_sector + u64::from(most)).checked_rem(physical)?;
        // CAST: It is less than a physical block.
        let aligned = most.checked_sub(excess as u32).filter(|most| *most != 0);
        let most = aligned.unwrap_or(most);
        let cut = match flags & bindings::REQ_OP_MASK {
            bindings::REQ_OP_WRITE => bindings::ext_bio_split_rw_at(clone, most).try_into().ok()?,
            _ => most,
        };
        (1..left).contains(&cut).then(|| {
            bindings::bio_trim(clone, 0, cut.into());
            done + cut
        })
    }
}
