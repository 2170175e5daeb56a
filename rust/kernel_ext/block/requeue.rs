// SPDX-License-Identifier: GPL-2.0

//! Lists of bios that wait for another attempt.

use super::{
    backlog::Backlog,
    bio::{
        end,
        HeadOperations,
        RequeuedBio,
        TRY_AGAIN, //
    },
    bio_list::BioList,
    clone::{
        is_clone,
        BioClone, //
    },
    discard::Discarded,
    head_private::HeadPrivate, //
};
use crate::{
    bindings,
    system::uptime_ns, //
};
use core::{
    marker::PhantomData,
    mem, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        rcu, //
    },
};

/// A first-in, first-out list of [`RequeuedBio`]s that always has room.
pub struct RequeueList<T: HeadOperations>(BioList, Backlog, PhantomData<fn() -> T>);

impl<T: HeadOperations> Default for RequeueList<T> {
    fn default() -> Self {
        Self(BioList::default(), Backlog::NONE, PhantomData)
    }
}

impl<T: HeadOperations> RequeueList<T> {
    /// Adds `bio` at the end. One that has no time yet counts as submitted now.
    pub fn push(&mut self, mut bio: RequeuedBio<T>) {
        let submitted_ns = bio.submitted_ns().unwrap_or_else(uptime_ns);
        bio.note_submitted(submitted_ns);
        self.1 = self.1.and(Backlog::one(Some(submitted_ns)));
        // SAFETY: By its invariant the bio is ours and is on no list.
        unsafe { self.0.push(bio.into_raw()) };
    }

    /// Takes the oldest bio.
    pub fn pop(&mut self) -> Option<RequeuedBio<T>> {
        let bio = self.0.pop()?;
        self.1.count -= 1;
        if self.0.is_empty() {
            self.1 = Backlog::NONE;
        }
        // SAFETY: Every bio on the list came from a `RequeuedBio<T>`.
        Some(unsafe { RequeuedBio::from_raw(bio) })
    }

    /// What is on the list. The oldest counts until the list has been empty.
    pub fn backlog(&self) -> Backlog {
        self.1
    }

    /// Whether there are no bios.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: HeadOperations> Drop for RequeueList<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

/// Bios taken from requests, to [`resubmit`](Self::resubmit) or to [`fail`](Self::fail).
///
/// # Invariants
///
/// Each bio is aimed at a `HeadDisk<T>`, and is either a clone or counted as requeued there.
#[must_use = "stolen bios must be resubmitted, kept or failed"]
pub struct Stolen<T: HeadOperations> {
    bios: BioList,
    /// The `uptime_ns` at which the first of their requests was made, or else `u64::MAX`.
    started_ns: u64,
    _head: PhantomData<fn() -> T>,
}

impl<T: HeadOperations> Default for Stolen<T> {
    fn default() -> Self {
        Self::new(BioList::default(), None)
    }
}

impl<T: HeadOperations> Stolen<T> {
    fn new(bios: BioList, started_ns: Option<u64>) -> Self {
        Self {
            bios,
            started_ns: started_ns.unwrap_or(u64::MAX),
            _head: PhantomData,
        }
    }

    /// Takes the bios of `request`, and tells whether one is from the `bio_split` pool of its disk.
    ///
    /// # Safety
    ///
    /// The caller must own `request`, whose bios came from `head`, the disk of a `HeadDisk<T>`.
    pub(super) unsafe fn from_request(
        request: *mut bindings::request,
        head: *mut bindings::gendisk,
        started_ns: Option<u64>,
    ) -> (Self, bool) {
        let (mut list, mut any_split) = (BioList::default(), false);
        // SAFETY: The request, and so its bios, are the caller's. Both disks are valid.
        unsafe {
            let pool = &raw mut (*(*(*request).q).disk).bio_split;
            let mut stolen = BioList::steal(request);
            while let Some(bio) = stolen.pop() {
                any_split |= (*bio).bi_pool == pool;
                bindings::ext_bio_set_dev(bio, (*head).part0);
                if !is_clone(bio) {
                    HeadPrivate::<T>::of(head).requeued.add(1, Relaxed);
                }
                list.push(bio);
            }
        }
        // INVARIANT: Established by the loop.
        (Self::new(list, started_ns), any_split)
    }

    /// Notes that the target may have carried out these bios. A zoned write cannot simply be
    /// repeated then: see [`RequeuedBio::unanswered_sectors`].
    pub fn mark_unanswered(&mut self) {
        let mut unmarked = mem::take(&mut self.bios);
        while let Some(bio) = unmarked.pop() {
            // SAFETY: We own the bio, which is aimed at a `HeadDisk<T>` by the type invariant. A
            // clone without a pool is no split, and so is that of a `BioClone`.
            unsafe {
                let zones = HeadPrivate::<T>::of((*(*bio).bi_bdev).bd_disk)
                    .zoned
                    .as_ref();
                if is_clone(bio)
                    && (*bio).bi_pool.is_null()
                    && zones.is_some_and(|zones| zones.bucket_of(bio).is_some())
                {
                    (*bio.cast::<BioClone>()).is_unanswered = true;
                }
                self.bios.push(bio);
            }
        }
    }

    /// What the discards among the bios cover.
    pub fn discarded(&self) -> Discarded<'_> {
        self.bios.discarded()
    }

    /// Adds the bios of `other` at the end.
    pub fn append(&mut self, mut other: Self) {
        self.bios.append(&mut other.bios);
        self.started_ns = self.started_ns.min(other.started_ns);
    }

    /// Gives each bio back to its head disk, through [`HeadOperations::returned`]. Any context.
    pub fn resubmit(mut self) {
        // `clone_ended` gives a clone back, once all of its splits have ended.
        self.end_each(TRY_AGAIN, RequeuedBio::give_back);
    }

    /// Ends the bios with `BLK_STS_IOERR`. Any context.
    pub fn fail(mut self) {
        self.end_each(bindings::BLK_STS_IOERR, RequeuedBio::fail);
    }

    /// Ends each clone, or split of one, with `status`, and passes the other bios to `requeued`.
    fn end_each(&mut self, status: bindings::blk_status_t, requeued: fn(RequeuedBio<T>)) {
        while let Some(bio) = self.bios.pop() {
            let _atomic = rcu::read_lock();
            // SAFETY: We own the bio.
            if unsafe { is_clone(bio) } {
                // SAFETY: We own the bio.
                unsafe { end(bio, status) };
            } else {
                // SAFETY: By the type invariant the bio is aimed at the head disk, and counted.
                let mut bio = unsafe { RequeuedBio::from_raw(bio) };
                bio.note_submitted(self.started_ns.min(uptime_ns()));
                requeued(bio);
            }
        }
    }
}

impl<T: HeadOperations> Drop for Stolen<T> {
    fn drop(&mut self) {
        if !self.bios.is_empty() {
            pr_crit!("a stolen bio was dropped without an end\n");
            self.end_each(bindings::BLK_STS_IOERR, RequeuedBio::fail);
        }
    }
}
