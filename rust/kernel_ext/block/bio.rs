// SPDX-License-Identifier: GPL-2.0

//! Bios on their way from the head disk to a path disk, and back.
//!
//! A bio normally goes down as it is, and comes back by being stolen from its request. That cannot
//! work for a flush, whose request has no bio, and it leaves nowhere to count attempts. So flushes
//! and second attempts go down as the clone in a [`BioClone`]. The clone, and every piece that is
//! split off it, carries `REQ_DRV` and comes back by ending with `BLK_STS_TRANSPORT`. Bios with
//! metadata, and those that change a zone, take that way too.

use super::{
    head::HeadPrivate,
    zoned,
    HeadOperations,
    PathDisk,
    PathOperations, //
};
use crate::{
    bindings,
    memalloc::without_reclaim, //
};
use core::{
    marker::PhantomData,
    mem::{
        self,
        ManuallyDrop, //
    },
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Relaxed,
            Release, //
        },
        rcu, //
    },
};

/// The status that asks for another attempt. No request can be ended with it for another reason.
pub(super) const TRY_AGAIN: bindings::blk_status_t = bindings::BLK_STS_TRANSPORT;

/// # Safety
///
/// The caller must own `bio`, and gives it up.
unsafe fn end(bio: *mut bindings::bio, status: bindings::blk_status_t) {
    // SAFETY: The bio is the caller's to end. It may already hold the error of a piece of itself.
    unsafe {
        if status != bindings::BLK_STS_OK {
            (*bio).bi_status = status;
        }
        bindings::bio_endio(bio);
    }
}

/// # Safety
///
/// `bio` must be valid.
#[inline]
unsafe fn is_clone(bio: *mut bindings::bio) -> bool {
    // SAFETY: The bio is valid.
    unsafe { (*bio).bi_opf & bindings::REQ_DRV != 0 }
}

/// # Safety
///
/// `bio` and its block device must be valid.
#[inline]
unsafe fn disk_of(bio: *mut bindings::bio) -> *mut bindings::gendisk {
    // SAFETY: The bio and its block device are valid.
    unsafe { (*(*bio).bi_bdev).bd_disk }
}

/// The bio that `bio` stands in for, or else itself.
///
/// # Safety
///
/// `bio` must be valid, must have come through a head disk, and must not be a piece of a clone.
#[inline]
pub(super) unsafe fn original_of(bio: *mut bindings::bio) -> *mut bindings::bio {
    // SAFETY: A bio with `REQ_DRV` that is not a split is at the start of a `BioClone`.
    unsafe {
        if is_clone(bio) {
            (*bio.cast::<BioClone>()).original
        } else {
            bio
        }
    }
}

/// A bio that has just been submitted to a head disk.
///
/// # Invariants
///
/// We own the bio, which is aimed at a `HeadDisk<T>` and is not a clone.
#[must_use = "a bio must be forwarded, requeued or failed"]
pub struct Bio<T: HeadOperations>(*mut bindings::bio, PhantomData<T>);

impl<T: HeadOperations> Bio<T> {
    /// # Safety
    ///
    /// The caller must own `bio`, which is aimed at a `HeadDisk<T>`.
    #[inline]
    pub(super) unsafe fn new(bio: *mut bindings::bio) -> Self {
        // SAFETY: The bio is ours. The flag belongs to whichever driver has the bio.
        unsafe { (*bio).bi_opf &= !bindings::REQ_DRV };
        Self(bio, PhantomData)
    }

    /// Sends the bio to `path`, or fails it if that is not below its disk. Sleeps.
    ///
    /// Gives the bio back when memory is short; trying again later will succeed.
    #[inline]
    pub fn forward<L: PathOperations>(self, path: &PathDisk<L>) -> Result<(), RequeuedBio<T>> {
        // SAFETY: The bio is valid by the type invariant.
        let (flags, disk) = unsafe { ((*self.0).bi_opf, disk_of(self.0)) };
        if flags & (bindings::REQ_PREFLUSH | bindings::REQ_INTEGRITY) != 0 {
            return self.requeue().forward(path);
        }
        if flags & bindings::REQ_POLLED != 0 && !path.can_poll() {
            // SAFETY: We own the bio. Its submitter will see it end like any other.
            unsafe { (*self.0).bi_opf &= !bindings::REQ_POLLED };
        }
        match path.entry_from(disk) {
            // SAFETY: We give up the bio, and `path` stays added during the call.
            Some(entry) => unsafe {
                bindings::ext_submit_bio_now(ManuallyDrop::new(self).0, entry)
            },
            None => self.fail(),
        }
        Ok(())
    }

    /// Ends the bio with `BLK_STS_IOERR`.
    pub fn fail(self) {
        // SAFETY: We own the bio, and give it up.
        unsafe { end(ManuallyDrop::new(self).0, bindings::BLK_STS_IOERR) };
    }

    /// Takes the bio off the fast path, so that it can wait.
    pub fn requeue(self) -> RequeuedBio<T> {
        let bio = ManuallyDrop::new(self).0;
        // SAFETY: The bio keeps its disk open.
        unsafe { HeadPrivate::<T>::of(disk_of(bio)) }
            .requeued
            .add(1, Relaxed);
        // INVARIANT: The bio is ours, aimed at the head disk, not a clone, and counted.
        RequeuedBio(bio, PhantomData)
    }
}

impl<T: HeadOperations> Drop for Bio<T> {
    fn drop(&mut self) {
        pr_crit!("a bio was dropped without an end\n");
        // INVARIANT: Ownership moves from `self`, which is not used again.
        Self(self.0, PhantomData).fail();
    }
}

/// A stand-in for a bio.
#[repr(C)]
pub(super) struct BioClone {
    clone: bindings::bio,
    original: *mut bindings::bio,
    attempts: u32,
    /// How many sectors of a zone's write have landed.
    done: u32,
    /// Where the next clone starts if this one succeeds, or 0 if this is the last.
    next: u32,
}

/// A bio that waits for a path disk.
///
/// # Invariants
///
/// We own the bio, which is aimed at a `HeadDisk<T>` and is counted as requeued there. If it is
/// a clone, it is that of a [`BioClone`], holds no resources, and we own the original too. It
/// has no successor.
#[must_use = "a bio must be forwarded, kept or failed"]
pub struct RequeuedBio<T: HeadOperations>(*mut bindings::bio, PhantomData<T>);

// SAFETY: A bio may be ended on any thread, and `T` is `Sync`.
unsafe impl<T: HeadOperations> Send for RequeuedBio<T> {}

impl<T: HeadOperations> RequeuedBio<T> {
    fn bio_clone(&self) -> Option<*mut BioClone> {
        // SAFETY: The bio is valid by the type invariant.
        unsafe { is_clone(self.0) }.then_some(self.0.cast())
    }

    /// How many times the bio has come back since it was requeued.
    pub fn attempts(&self) -> u32 {
        // SAFETY: We own the `BioClone` by the type invariant.
        self.bio_clone().map_or(0, |t| unsafe { (*t).attempts })
    }

    /// Like [`Bio::forward`].
    pub fn forward<L: PathOperations>(mut self, path: &PathDisk<L>) -> Result<(), Self> {
        // SAFETY: The bio is valid by the type invariant.
        let Some(entry) = path.entry_from(unsafe { disk_of(self.0) }) else {
            self.fail();
            return Ok(());
        };
        let Some(bio_clone) = self.bio_clone().or_else(|| self.add_clone()) else {
            return Err(self);
        };
        // SAFETY: We own the `BioClone` and its original, which outlives the clone. Once the clone is
        // submitted, `clone_ended` owns them. `path` stays added during the call.
        unsafe {
            let (clone, original) = (&raw mut (*bio_clone).clone, (*bio_clone).original);
            // Cloning metadata allocates, with no pool behind it.
            let init = || bindings::bio_init_clone(entry, clone, original, bindings::GFP_NOWAIT);
            if without_reclaim(init) != 0 {
                Self::reset(bio_clone);
                return Err(self);
            }
            // The submitter is long gone: it can neither poll nor be told to try again.
            (*clone).bi_opf &= !(bindings::REQ_NOWAIT | bindings::REQ_POLLED);
            (*clone).bi_opf |= bindings::REQ_DRV;
            (*clone).bi_end_io = Some(Self::clone_ended);
            mem::forget(self);
            if HeadPrivate::<T>::of(disk_of(original)).zoned.is_some() {
                (*bio_clone).next = zoned::cut_to_fit(clone, (*bio_clone).done).unwrap_or(0);
            }
            if zoned::adapt(clone) {
                bindings::ext_submit_bio_now(clone, entry);
            } else {
                end(clone, bindings::BLK_STS_INVAL);
            }
        }
        Ok(())
    }

    /// Ends the bio with `BLK_STS_IOERR`. Any context.
    pub fn fail(self) {
        // SAFETY: `self` is not used or dropped afterwards.
        unsafe { ManuallyDrop::new(self).finish(bindings::BLK_STS_IOERR) };
    }

    /// Puts a bio that is no clone behind a `BioClone`. Never sleeps, as the `BioClone`s in reserve may be
    /// waiting for the caller to forward them.
    fn add_clone(&mut self) -> Option<*mut BioClone> {
        // SAFETY: The bio keeps its disk open, and the pool's elements are the size of a `BioClone`.
        unsafe {
            let pool = HeadPrivate::<T>::of(disk_of(self.0)).clone_pool.as_ptr();
            let bio_clone = bindings::ext_mempool_alloc_nowait(pool).cast::<BioClone>();
            if bio_clone.is_null() {
                return None;
            }
            bio_clone.write_bytes(0, 1);
            (*bio_clone).original = self.0;
            Self::reset(bio_clone);
            // INVARIANT: `reset` has made the clone fit it.
            self.0 = bio_clone.cast();
            Some(bio_clone)
        }
    }

    /// Makes a clone that holds no resources fit the invariant of `RequeuedBio`.
    ///
    /// # Safety
    ///
    /// The caller must own `bio_clone` and its original.
    unsafe fn reset(bio_clone: *mut BioClone) {
        // SAFETY: Both are the caller's.
        unsafe {
            // blk-mq leaves a bio that it ends linked to the next one of its request.
            (*bio_clone).clone.bi_next = ptr::null_mut();
            (*bio_clone).clone.bi_opf = bindings::REQ_DRV;
            (*bio_clone).clone.bi_bdev = (*(*bio_clone).original).bi_bdev;
        }
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for the clone of a `BioClone`.
    unsafe extern "C" fn clone_ended(clone: *mut bindings::bio) {
        let bio_clone = clone.cast::<BioClone>();
        // SAFETY: The clone has ended, so the `BioClone` and its original are ours again.
        let status = unsafe {
            let status = (*clone).bi_status;
            let is_append = (*clone).bi_opf & bindings::REQ_OP_MASK == bindings::REQ_OP_ZONE_APPEND;
            if is_append && status == bindings::BLK_STS_OK {
                (*(*bio_clone).original).bi_iter.bi_sector = (*clone).bi_iter.bi_sector;
            }
            bindings::bio_uninit(clone);
            Self::reset(bio_clone);
            (*bio_clone).attempts = (*bio_clone).attempts.saturating_add(1);
            if status == bindings::BLK_STS_OK && (*bio_clone).next != 0 {
                ((*bio_clone).done, (*bio_clone).attempts) = ((*bio_clone).next, 0);
                TRY_AGAIN
            } else {
                status
            }
        };
        // INVARIANT: `reset` has made the clone fit it, and the bio has stayed counted.
        let this = Self(clone, PhantomData);
        if status == TRY_AGAIN {
            this.give_back();
        } else {
            // SAFETY: `this` is not used or dropped afterwards.
            unsafe { ManuallyDrop::new(this).finish(status) };
        }
    }

    pub(super) fn give_back(self) {
        let _keeps_head = rcu::read_lock();
        // SAFETY: The bio keeps its disk open until it ends. From then on `had_returns` makes
        // freeing wait for the RCU section.
        let head = unsafe { HeadPrivate::<T>::of(disk_of(self.0)) };
        head.had_returns.store(true, Relaxed);
        T::returned(&head.data, self);
    }

    /// # Safety
    ///
    /// `self` must not be used or dropped afterwards.
    unsafe fn finish(&mut self, status: bindings::blk_status_t) {
        let _keeps_retired_disks = rcu::read_lock();
        // SAFETY: We own the bio, and the `BioClone` if there is one. The bio keeps its disk open,
        // which is not touched once it has ended.
        unsafe {
            let head = HeadPrivate::<T>::of(disk_of(self.0));
            let original = self.bio_clone().map_or(self.0, |bio_clone| {
                let original = (*bio_clone).original;
                bindings::mempool_free(bio_clone.cast(), head.clone_pool.as_ptr());
                original
            });
            if let Some(next) = (head.zoned.as_ref()).and_then(|zones| zones.successor_of(original))
            {
                next.give_back();
            }
            head.requeued.fetch_sub(1, Release);
            end(original, status);
        }
    }
}

impl<T: HeadOperations> Drop for RequeuedBio<T> {
    fn drop(&mut self) {
        pr_crit!("a requeued bio was dropped without an end\n");
        // SAFETY: This is the last use.
        unsafe { self.finish(bindings::BLK_STS_IOERR) };
    }
}

/// Bios in order, linked through themselves.
///
/// # Invariants
///
/// The list is a valid `bio_list` of bios that its holder owns.
struct List(bindings::bio_list);

// SAFETY: A bio may be ended on any thread.
unsafe impl Send for List {}

impl List {
    const EMPTY: Self = Self(bindings::bio_list {
        head: ptr::null_mut(),
        tail: ptr::null_mut(),
    });

    fn append(&mut self, other: Self) {
        if self.0.head.is_null() {
            *self = other;
        } else if !other.0.head.is_null() {
            // SAFETY: A list that has a head has a tail, which we own.
            unsafe { (*self.0.tail).bi_next = other.0.head };
            self.0.tail = other.0.tail;
        }
    }

    fn pop(&mut self) -> Option<*mut bindings::bio> {
        let bio = self.0.head;
        if bio.is_null() {
            return None;
        }
        // SAFETY: We own the head.
        self.0.head = unsafe { ptr::replace(&raw mut (*bio).bi_next, ptr::null_mut()) };
        if self.0.head.is_null() {
            self.0.tail = ptr::null_mut();
        }
        Some(bio)
    }
}

/// A first-in, first-out list of [`RequeuedBio`] bios that never allocates.
pub struct RequeueList<T: HeadOperations>(List, PhantomData<fn() -> T>);

impl<T: HeadOperations> Default for RequeueList<T> {
    fn default() -> Self {
        Self(List::EMPTY, PhantomData)
    }
}

impl<T: HeadOperations> RequeueList<T> {
    /// Adds `bio` at the end.
    pub fn push(&mut self, bio: RequeuedBio<T>) {
        let bio = ManuallyDrop::new(bio).0;
        // INVARIANT: The bio is ours, and a bio on no list has no successor.
        self.0.append(List(bindings::bio_list {
            head: bio,
            tail: bio,
        }));
    }

    /// Takes the oldest bio.
    pub fn pop(&mut self) -> Option<RequeuedBio<T>> {
        // INVARIANT: Every bio on the list came from a `RequeuedBio<T>`.
        self.0.pop().map(|bio| RequeuedBio(bio, PhantomData))
    }

    /// Whether there are no bios.
    pub fn is_empty(&self) -> bool {
        self.0 .0.head.is_null()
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
pub struct Stolen<T: HeadOperations>(List, PhantomData<fn() -> T>);

impl<T: HeadOperations> Default for Stolen<T> {
    fn default() -> Self {
        Self(List::EMPTY, PhantomData)
    }
}

impl<T: HeadOperations> Stolen<T> {
    /// Takes the bios of `request`, and tells whether one is from the pool of its disk.
    ///
    /// # Safety
    ///
    /// The caller must own `request`, whose bios came from `head`, the disk of a `HeadDisk<T>`.
    pub(super) unsafe fn from_request(
        request: *mut bindings::request,
        head: *mut bindings::gendisk,
    ) -> (Self, bool) {
        let mut list = List::EMPTY;
        let mut any_split = false;
        // SAFETY: The request, and so its bios, are the caller's. Both disks are valid.
        unsafe {
            let pool = &raw mut (*(*(*request).q).disk).bio_split;
            bindings::blk_steal_bios(&mut list.0, request);
            let mut bio = list.0.head;
            while !bio.is_null() {
                any_split |= (*bio).bi_pool == pool;
                bindings::ext_bio_set_dev(bio, (*head).part0);
                if !is_clone(bio) {
                    HeadPrivate::<T>::of(head).requeued.add(1, Relaxed);
                }
                bio = (*bio).bi_next;
            }
        }
        // INVARIANT: Established by the loop.
        (Self(list, PhantomData), any_split)
    }

    /// Adds the bios of `other` at the end.
    pub fn append(&mut self, mut other: Self) {
        self.0.append(mem::replace(&mut other.0, List::EMPTY));
    }

    /// Gives each bio back to its head disk, through [`HeadOperations::returned`]. Any context.
    pub fn resubmit(mut self) {
        // A piece of a clone gives the original back when all pieces have ended.
        self.end_each(TRY_AGAIN, RequeuedBio::give_back);
    }

    /// Ends the bios with `BLK_STS_IOERR`. Any context.
    pub fn fail(mut self) {
        self.end_each(bindings::BLK_STS_IOERR, RequeuedBio::fail);
    }

    /// Ends each clone, or piece of one, with `status`, and passes the other bios to `requeued`.
    fn end_each(&mut self, status: bindings::blk_status_t, requeued: fn(RequeuedBio<T>)) {
        while let Some(bio) = self.0.pop() {
            let _atomic = rcu::read_lock();
            // SAFETY: We own the bio.
            if unsafe { is_clone(bio) } {
                // SAFETY: We own the bio.
                unsafe { end(bio, status) };
            } else {
                // INVARIANT: By ours, a bio that is no clone is aimed at the head disk and counted.
                requeued(RequeuedBio(bio, PhantomData));
            }
        }
    }
}

impl<T: HeadOperations> Drop for Stolen<T> {
    fn drop(&mut self) {
        if !self.0 .0.head.is_null() {
            pr_crit!("a stolen bio was dropped without an end\n");
            self.end_each(bindings::BLK_STS_IOERR, RequeuedBio::fail);
        }
    }
}
