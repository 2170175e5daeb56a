// SPDX-License-Identifier: GPL-2.0

//! Zoned disks.
//!
//! C header: `include/uapi/linux/blkzoned.h`
//!
//! The head disk keeps the writes to a zone in order, by letting one out at a time. The block
//! layer's zone write plugs cannot do that here. On a path disk they would see only some of a
//! zone's writes, and could not give a bio back. On the head disk, the bios in a plug would block a
//! queue freeze for as long as there is no path disk, and finding one can need that freeze.
//!
//! The plugs come with validating a disk's zones, so a path disk is never validated, and therefore
//! refuses zone management. That goes down as a clone that writes no zeroes instead.

use super::{
    bio::original_of,
    head::HeadPrivate,
    Bio,
    HeadDisk,
    HeadOperations,
    Operation,
    PathOperations,
    Request,
    RequeueList,
    RequeuedBio,
    SECTOR_SHIFT, //
};
use crate::bindings;
use core::ops::Range;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
};

/// The most zones that are written at once. Those a multiple of this apart take turns.
const MAX_BUCKETS: u32 = 509;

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
    /// The largest append.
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
    fn from_flags(flags: bindings::blk_opf_t) -> Option<Self> {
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
/// `disk` and `arguments` are those of a running `report_zones` call, and `wanted` is within `disk`.
pub struct ZoneReport {
    disk: *mut bindings::gendisk,
    arguments: *mut bindings::blk_report_zones_args,
    zone_sectors: u32,
    first: u32,
    wanted: Range<u32>,
}

impl ZoneReport {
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

/// What a zoned head disk has besides.
#[pin_data]
pub(super) struct Zoned<T: HeadOperations> {
    zone_sectors: u32,
    count: u32,
    /// For each bucket that has a write out, the writes that wait for it to end.
    #[pin]
    buckets: SpinLockIrq<KVec<Option<RequeueList<T>>>>,
}

impl<T: HeadOperations> Zoned<T> {
    pub(super) fn new(limits: ZoneLimits) -> Result<Pin<KBox<Self>>> {
        if !ZoneLimits::IS_AVAILABLE || !limits.sectors.is_power_of_two() || limits.count == 0 {
            return Err(EINVAL);
        }
        let count = limits.count.min(MAX_BUCKETS);
        let mut buckets = KVec::with_capacity(count as usize, GFP_KERNEL)?;
        (0..count).try_for_each(|_| buckets.push(None, GFP_KERNEL))?;
        let init = pin_init!(Self {
            zone_sectors: limits.sectors,
            count: limits.count,
            buckets <- new_spinlock_irq!(buckets),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// The size of the disk.
    pub(super) fn sectors(&self) -> u64 {
        u64::from(self.count) * u64::from(self.zone_sectors)
    }

    /// The bucket of `bio`, if it is a write at a given place.
    ///
    /// # Safety
    ///
    /// `bio` must be valid.
    unsafe fn bucket_of(&self, bio: *mut bindings::bio) -> Option<usize> {
        // SAFETY: The bio is valid.
        let (flags, iter) = unsafe { ((*bio).bi_opf, (*bio).bi_iter) };
        let writes = matches!(
            flags & bindings::REQ_OP_MASK,
            bindings::REQ_OP_WRITE | bindings::REQ_OP_WRITE_ZEROES
        );
        let zone = iter.bi_sector >> self.zone_sectors.trailing_zeros();
        // CAST: The remainder is small.
        let bucket = (zone % u64::from(MAX_BUCKETS)) as usize;
        (writes && iter.bi_size != 0).then_some(bucket)
    }

    /// Gives `bio` to the driver, now or when it is its turn.
    ///
    /// # Safety
    ///
    /// The caller must own `bio`, which is aimed at `head` and lies within one zone.
    pub(super) unsafe fn submit(&self, head: &HeadPrivate<T>, bio: *mut bindings::bio) {
        // SAFETY: The bio is the caller's to give.
        let (bucket, flags, bio) = unsafe { (self.bucket_of(bio), (*bio).bi_opf, Bio::new(bio)) };
        if bucket.is_none() && ZoneOperation::from_flags(flags).is_none() {
            return T::submit(&head.data, bio);
        }
        // From here only clones of it go down, so it ends in `RequeuedBio::finish` and is unchanged.
        let bio = bio.requeue();
        if let Some(bucket) = bucket {
            match self.buckets.lock().get_mut(bucket) {
                Some(Some(waiting)) => return waiting.push(bio),
                Some(idle) => *idle = Some(RequeueList::default()),
                None => {}
            }
        }
        bio.give_back();
    }

    /// Takes the write whose turn comes with the end of `bio`.
    ///
    /// # Safety
    ///
    /// `bio` must have passed through [`submit`](Self::submit), and be about to end.
    pub(super) unsafe fn successor_of(&self, bio: *mut bindings::bio) -> Option<RequeuedBio<T>> {
        // SAFETY: The bio has not ended yet.
        let bucket = unsafe { self.bucket_of(bio) }?;
        let mut buckets = self.buckets.lock();
        let bucket = buckets.get_mut(bucket)?;
        let next = bucket.as_mut()?.pop();
        if next.is_none() {
            *bucket = None;
        }
        next
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `HeadDisk<T>`.
    pub(super) unsafe extern "C" fn report_callback(
        disk: *mut bindings::gendisk,
        sector: bindings::sector_t,
        count: c_uint,
        arguments: *mut bindings::blk_report_zones_args,
    ) -> c_int {
        // SAFETY: The caller holds the disk.
        let head = unsafe { HeadPrivate::<T>::of(disk) };
        let Some(this) = &head.zoned else {
            return EOPNOTSUPP.to_errno();
        };
        let first = u32::try_from(sector >> this.zone_sectors.trailing_zeros()).unwrap_or(u32::MAX);
        let count = count.min(c_int::MAX.unsigned_abs());
        // INVARIANT: The report does not outlive this call, and the driver cannot make another.
        let mut report = ZoneReport {
            disk,
            arguments,
            zone_sectors: this.zone_sectors,
            first,
            wanted: first..first.saturating_add(count).min(this.count),
        };
        while !report.wanted.is_empty() {
            if let Err(error) = head.data.report_zones(&mut report) {
                return error.to_errno();
            }
        }
        // CAST: The count was limited above.
        (report.wanted.start - first) as c_int
    }
}

impl<T: HeadOperations> HeadDisk<T> {
    /// Has the block layer read the zones, if there are any, and check them. Sleeps.
    ///
    /// Until that has succeeded, the disk refuses zone management. It cannot be done once the disk
    /// is being added, nor by two tasks at once.
    pub fn validate_zones(&self) -> Result {
        if self.private().zoned.is_none() {
            return Ok(());
        }
        self.before_adding(|| {
            // SAFETY: The disk is valid and zoned, and nobody else has it or is validating it.
            to_result(unsafe { bindings::ext_blk_revalidate_disk_zones(self.as_raw()) })
        })
    }
}

/// Gets a clone ready for the path disk that it is aimed at, and tells whether that can take it.
///
/// # Safety
///
/// The caller must own `clone`, which is that of a `BioClone`.
pub(super) unsafe fn adapt(clone: *mut bindings::bio) -> bool {
    // SAFETY: The clone is the caller's.
    unsafe {
        let flags = (*clone).bi_opf;
        if ZoneOperation::from_flags(flags).is_some() {
            (*clone).bi_opf = flags & !bindings::REQ_OP_MASK
                | bindings::REQ_OP_WRITE_ZEROES
                | bindings::REQ_NOMERGE;
        }
        !is_oversized_append(clone)
    }
}

/// Whether `bio` is an append that its disk would have to split. The block layer warns of those.
///
/// # Safety
///
/// The caller must own `bio`.
pub(super) unsafe fn is_oversized_append(bio: *mut bindings::bio) -> bool {
    // SAFETY: The bio is the caller's, and keeps its disk.
    unsafe {
        let most = (*bindings::ext_bio_limits(bio)).max_zone_append_sectors;
        (*bio).bi_opf & bindings::REQ_OP_MASK == bindings::REQ_OP_ZONE_APPEND
            && bindings::ext_bio_split_rw_at(bio, most) != 0
    }
}

/// Drops the first `done` sectors of a write, and whatever its path disk would split off, as the
/// pieces would race. Returns where the rest starts, if there is any.
///
/// The head disk has split the write already, but a narrower path may have joined since.
///
/// # Safety
///
/// The caller must own `clone`, a fresh one of a `BioClone`. `done` is 0 or an earlier result for it.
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

        // The block layer ends a piece on a physical block if it can.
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

impl<T: PathOperations> Request<T> {
    /// What a write of no zeroes stands for.
    #[inline]
    pub(super) fn zone_operation(&self) -> Operation {
        // SAFETY: We own the request. Its bio is empty, and so is not a piece of another. A
        // `BioClone`'s original outlives its clone.
        let flags = unsafe { (*original_of((*self.as_raw()).bio)).bi_opf };
        ZoneOperation::from_flags(flags).map_or(Operation::Other, Operation::Zone)
    }

    /// Tells the submitter of an append where its data starts.
    pub fn set_appended_at(&mut self, sector: u64) {
        if matches!(self.operation(), Operation::Append { .. }) {
            // SAFETY: We own the request. An append has no write plug to be looked up by this.
            unsafe { (*self.as_raw()).__sector = sector };
        }
    }
}
