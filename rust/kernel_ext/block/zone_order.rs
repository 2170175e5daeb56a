// SPDX-License-Identifier: GPL-2.0

//! Keeps the writes to each zone in order, by having only one in flight.
//!
//! The block layer's zone write plugs cannot do that here. On a path disk they would see only some
//! of a zone's writes, and could not give a bio back. On the head disk, the bios in a plug would
//! block a queue freeze for as long as there is no path disk, and adding one can need that freeze.

use super::{
    bio_list::BioList,
    zoned::ZoneLimits, //
};
use crate::bindings;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
};

/// Writes are ordered in buckets, by zone number modulo this. Each has one write in flight.
const MAX_BUCKETS: u32 = 509;

/// The zones of a head disk, and the writes that wait for them.
#[pin_data]
pub(super) struct ZoneOrder {
    pub(super) zone_sectors: u32,
    pub(super) count: u32,
    /// For each bucket that has a write in flight, the writes that wait for it to end.
    #[pin]
    buckets: SpinLockIrq<KVec<Option<BioList>>>,
}

impl ZoneOrder {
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

    /// The bucket of `bio`, if it is a write other than an append.
    ///
    /// # Safety
    ///
    /// `bio` must be valid.
    pub(super) unsafe fn bucket_of(&self, bio: *mut bindings::bio) -> Option<usize> {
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

    /// Tells whether the write `bio` may start now. If not, `bucket` takes it.
    ///
    /// # Safety
    ///
    /// The caller must own `bio`, which is on no list, and gives it up if the result is false.
    pub(super) unsafe fn start_or_queue(&self, bucket: usize, bio: *mut bindings::bio) -> bool {
        match self.buckets.lock().get_mut(bucket) {
            Some(Some(waiting)) => {
                // SAFETY: Guaranteed by the caller.
                unsafe { waiting.push(bio) };
                return false;
            }
            Some(idle) => *idle = Some(BioList::default()),
            None => {}
        }
        true
    }

    /// Takes the next write from the bucket of `bio`, or else marks that idle.
    ///
    /// # Safety
    ///
    /// `bio` must be about to end. If it has a bucket, it must be the write in flight there.
    pub(super) unsafe fn successor_of(
        &self,
        bio: *mut bindings::bio,
    ) -> Option<*mut bindings::bio> {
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
}
