// SPDX-License-Identifier: GPL-2.0

//! Bios on their way from the head disk to a path disk, and back.
//!
//! A bio is normally forwarded as it is, and `blk_steal_bios` takes it back from a failed request.
//! That cannot work for a flush, whose request has no bio, and it leaves nowhere to count attempts.
//! So `REQ_PREFLUSH` bios and retries are forwarded as the clone in a [`BioClone`]. The clone and
//! its splits carry `REQ_DRV`, and ask for a retry by ending with `BLK_STS_TRANSPORT`. Clones are
//! also used for bios with `REQ_INTEGRITY`, zone management, and the writes of a zoned disk.
//!
//! A bio with `BIO_CHAIN` is cloned too. It ends only when the bios chained to it have, perhaps on
//! other paths and after its own has been deleted, and `bio_endio` then reads its `bi_bdev`.

use super::{
    clone::{
        is_clone,
        original_of,
        BioClone, //
    },
    gendisk::SECTOR_SHIFT,
    head_private::HeadPrivate,
    reservations::Reservations,
    sectors::{
        changed_by,
        Openers, //
    },
    zone_order::ZoneOrder,
    zoned::{
        self,
        Append,
        ZoneOperation,
        ZoneReports, //
    },
};
use crate::{
    bindings,
    device::Ioctl,
    memalloc::without_reclaim,
    system::uptime_ns, //
};
use core::{
    marker::PhantomData,
    mem::{
        self,
        ManuallyDrop, //
    },
    ops::Range,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Relaxed,
            Release, //
        },
        rcu,
        Arc, //
    },
};

/// The driver of a [`HeadDisk`](super::HeadDisk).
pub trait HeadOperations: Reservations + ZoneReports + Send + Sync + Sized + 'static {
    /// What the driver keeps with a bio from one attempt to the next.
    type RetryData: Copy + Default + Send;

    /// Takes a new bio. May sleep, but runs in reclaim.
    fn submit(this: &Arc<Self>, bio: Bio<Self>);

    /// As [`submit`](Self::submit), for an [`Append`].
    fn submit_append(this: &Arc<Self>, bio: Bio<Self>);

    /// Takes back a bio that a path disk could not finish, or takes a zoned write or zone
    /// management that may start now. Must not sleep.
    fn returned(this: &Arc<Self>, bio: RequeuedBio<Self>);

    /// A bio that was [tracked](RequeuedBio::track) is about to end. Must not sleep.
    fn tracked_bio_ended(this: &Arc<Self>);

    /// Whether a bio whose clone has failed must come back instead, as a part of it may still land.
    /// Must not sleep.
    fn must_not_fail(this: &Arc<Self>, bio: &RequeuedBio<Self>) -> bool;

    /// A [`RequeuedBio`] that was submitted at this `uptime_ns` is about to end. Must not sleep.
    fn requeued_bio_ended(this: &Arc<Self>, submitted_ns: u64);

    /// Someone has closed the disk or a partition. May sleep, but nobody can open it meanwhile.
    fn closed(this: &Arc<Self>, remaining: Openers<'_>);

    /// Serves an ioctl that the block layer does not know. May sleep, and may come after removal.
    fn ioctl(this: &Arc<Self>, call: &Ioctl) -> Result<i32>;

    /// The `BLK_UID_EUI64` identifier, of at most 16 bytes, by which a pNFS client finds the disk.
    fn eui(&self) -> Option<&[u8]>;
}

/// A disk that bios can be forwarded to, as a [`Submitter`](super::Submitter) holds it.
///
/// # Safety
///
/// `block_device_for` may give only the block device of a `PathDisk` below `head`, and one that
/// stays added for as long as `self` is borrowed.
pub unsafe trait BioTarget {
    /// The block device to send bios to, if `head` is the disk above this one.
    fn block_device_for(&self, head: *mut bindings::gendisk)
        -> Option<*mut bindings::block_device>;

    /// Whether the disk has queues for polled I/O.
    fn can_poll(&self) -> bool;
}

/// The status that asks for another attempt. No request can be ended with it for another reason.
pub(super) const TRY_AGAIN: bindings::blk_status_t = bindings::BLK_STS_TRANSPORT;

/// # Safety
///
/// The caller must own `bio`, and gives it up.
pub(super) unsafe fn end(bio: *mut bindings::bio, status: bindings::blk_status_t) {
    // SAFETY: The bio is the caller's to end. It may already hold the error of one of its splits.
    unsafe {
        if status != bindings::BLK_STS_OK {
            (*bio).bi_status = status;
        }
        bindings::bio_endio(bio);
    }
}

/// # Safety
///
/// `bio` and its block device must be valid.
#[inline]
unsafe fn disk_of(bio: *mut bindings::bio) -> *mut bindings::gendisk {
    // SAFETY: The bio and its block device are valid.
    unsafe { (*(*bio).bi_bdev).bd_disk }
}

/// # Safety
///
/// `bio` must be valid, must be aimed at a `HeadDisk<T>`, and must not be a clone.
unsafe fn changed_sectors<T>(bio: *mut bindings::bio) -> Range<u64> {
    // SAFETY: The bio is valid, and keeps its disk open.
    let (flags, iter, head) = unsafe {
        (
            (*bio).bi_opf,
            (*bio).bi_iter,
            HeadPrivate::<T>::of(disk_of(bio)),
        )
    };
    changed_by(flags, (iter.bi_sector, iter.bi_size), head.zoned.as_deref())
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

    /// The sectors that it changes, which are none for a read or a flush. On a zoned disk they are
    /// those of its zone.
    pub fn changed_sectors(&self) -> Range<u64> {
        // SAFETY: The bio fits by the type invariant.
        unsafe { changed_sectors::<T>(self.0) }
    }

    /// The bio, if it is an append.
    pub fn as_append(&self) -> Option<Append<'_>> {
        // SAFETY: We own the bio by the type invariant, and it is borrowed.
        unsafe { Append::of(self.0) }
    }

    /// Sends the bio to `path`, or fails it if that is not below its disk. Sleeps.
    ///
    /// Gives the bio back when memory is short; trying again later will succeed.
    #[inline]
    pub fn forward(self, path: &impl BioTarget) -> Result<(), RequeuedBio<T>> {
        // SAFETY: The bio is valid by the type invariant.
        let (flags, state, disk) =
            unsafe { ((*self.0).bi_opf, (*self.0).bi_flags, disk_of(self.0)) };
        if flags & (bindings::REQ_PREFLUSH | bindings::REQ_INTEGRITY) != 0
            || state & 1 << bindings::BIO_CHAIN != 0
        {
            return self.requeue().forward(path);
        }
        if flags & bindings::REQ_POLLED != 0 && !path.can_poll() {
            // SAFETY: We own the bio. Without `REQ_POLLED` it ends by interrupt.
            unsafe { (*self.0).bi_opf &= !bindings::REQ_POLLED };
        }
        match path.block_device_for(disk) {
            // SAFETY: We give up the bio, and `path` stays added during the call.
            Some(device) => unsafe {
                bindings::ext_submit_bio_now(ManuallyDrop::new(self).0, device)
            },
            None => self.fail(),
        }
        Ok(())
    }

    /// As [`forward`](Self::forward), but always as a clone, which has a place for the time. So
    /// [`submitted_ns`](super::Request::submitted_ns) includes the submitter's sleep for a tag.
    #[inline(never)]
    pub fn forward_timed(self, path: &impl BioTarget) -> Result<(), RequeuedBio<T>> {
        self.requeue().forward_without(bindings::REQ_POLLED, path)
    }

    /// Ends the bio with `BLK_STS_IOERR`.
    pub fn fail(self) {
        // SAFETY: We own the bio, and give it up.
        unsafe { end(ManuallyDrop::new(self).0, bindings::BLK_STS_IOERR) };
    }

    /// Gives a bio of a zoned disk to the driver: now, or for a write once its bucket is free.
    ///
    /// # Safety
    ///
    /// The bio must lie within one zone, and `head` and `order` must be those of its disk.
    pub(super) unsafe fn submit_zoned(self, head: &HeadPrivate<T>, order: &ZoneOrder) {
        // SAFETY: The bio is valid by the type invariant.
        let (bucket, flags) = unsafe { (order.bucket_of(self.0), (*self.0).bi_opf) };
        if self.as_append().is_some() {
            return T::submit_append(&head.data, self);
        }
        if bucket.is_none() && ZoneOperation::from_flags(flags).is_none() {
            return T::submit(&head.data, self);
        }
        // Only clones of a requeued bio are forwarded. So it ends in `RequeuedBio::finish`, which
        // frees its bucket, with `bi_iter` unchanged.
        let mut bio = self.requeue();
        bio.note_submitted(uptime_ns());
        let bio = bio.into_raw();
        // SAFETY: The bio is ours and on no list, and stays ours unless the bucket takes it.
        unsafe {
            if bucket.is_none_or(|bucket| order.start_or_queue(bucket, bio)) {
                RequeuedBio::<T>::from_raw(bio).give_back();
            }
        }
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

/// A bio that waits for a path disk.
///
/// # Invariants
///
/// We own the bio, which is aimed at a `HeadDisk<T>` and is counted as requeued there. If it is a
/// clone, it is that of a [`BioClone`], holds no resources, and we own the original too. Its
/// `bi_next` is null.
#[must_use = "a bio must be forwarded, kept or failed"]
pub struct RequeuedBio<T: HeadOperations>(*mut bindings::bio, PhantomData<T>);

// SAFETY: A bio may be ended on any thread, and `T` is `Sync`.
unsafe impl<T: HeadOperations> Send for RequeuedBio<T> {}

impl<T: HeadOperations> RequeuedBio<T> {
    /// # Safety
    ///
    /// `bio` must fit the type invariant.
    pub(super) unsafe fn from_raw(bio: *mut bindings::bio) -> Self {
        Self(bio, PhantomData)
    }

    pub(super) fn into_raw(self) -> *mut bindings::bio {
        ManuallyDrop::new(self).0
    }

    fn bio_clone(&self) -> Option<*mut BioClone<T::RetryData>> {
        // SAFETY: The bio is valid by the type invariant.
        unsafe { is_clone(self.0) }.then_some(self.0.cast())
    }

    /// The driver's data, which a bio has once it has been forwarded from here.
    pub fn data_mut(&mut self) -> Option<&mut T::RetryData> {
        // SAFETY: We own the `BioClone` by the type invariant.
        let clone = unsafe { &mut *self.bio_clone()? };
        clone.was_forwarded.then_some(&mut clone.data)
    }

    /// The [`uptime_ns`] at which it was submitted, if that has been noted.
    pub fn submitted_ns(&self) -> Option<u64> {
        // SAFETY: We own the `BioClone` by the type invariant.
        (self.bio_clone()).map(|clone| unsafe { (*clone).submitted_ns })
    }

    /// Notes when it was submitted, unless that is known or memory is short. Any context.
    pub fn note_submitted(&mut self, submitted_ns: u64) {
        if self.bio_clone().is_none() {
            // The reserve is left to the bios that can be forwarded.
            self.add_clone_from(bindings::ext_mempool_alloc_unreserved, submitted_ns);
        }
    }

    /// The sector after its last.
    pub fn end_sector(&self) -> u64 {
        // SAFETY: By the type invariant we own the original, and a clone is not a split.
        let range = unsafe { (*original_of(self.0)).bi_iter };
        range
            .bi_sector
            .saturating_add((range.bi_size >> SECTOR_SHIFT).into())
    }

    /// Like [`Bio::changed_sectors`].
    pub fn changed_sectors(&self) -> Range<u64> {
        // SAFETY: By the type invariant we own the original, and a clone is not a split.
        unsafe { changed_sectors::<T>(original_of(self.0)) }
    }

    /// Like [`Bio::as_append`].
    pub fn as_append(&self) -> Option<Append<'_>> {
        // SAFETY: By the type invariant we own the original, and a clone is not a split.
        unsafe { Append::of(original_of(self.0)) }
    }

    /// Whether its end will be reported to [`HeadOperations::tracked_bio_ended`].
    pub fn is_tracked(&self) -> bool {
        // SAFETY: We own the `BioClone` by the type invariant.
        (self.bio_clone()).is_some_and(|clone| unsafe { (*clone).is_tracked })
    }

    /// Makes it [tracked](Self::is_tracked), and tells whether there was memory. Any context.
    #[must_use]
    pub fn track(&mut self) -> bool {
        let bio_clone = self.bio_clone().or_else(|| self.add_clone());
        // SAFETY: We own the `BioClone` by the type invariant.
        (bio_clone.map(|clone| unsafe { (*clone).is_tracked = true })).is_some()
    }

    /// Undoes [`track`](Self::track).
    pub fn untrack(&mut self) {
        if let Some(clone) = self.bio_clone() {
            // SAFETY: We own the `BioClone` by the type invariant.
            unsafe { (*clone).is_tracked = false };
        }
    }

    /// The sectors of a zoned write that were last sent, if they [got no
    /// answer](super::Stolen::mark_unanswered).
    pub fn unanswered_sectors(&self) -> Option<Range<u64>> {
        // SAFETY: We own the `BioClone` and its original by the type invariant.
        let (clone, iter) = unsafe { (&*self.bio_clone()?, (*original_of(self.0)).bi_iter) };
        let end = match clone.next {
            0 => self.end_sector(),
            next => iter.bi_sector + u64::from(next),
        };
        (clone.is_unanswered).then(|| iter.bi_sector + u64::from(clone.done)..end)
    }

    /// Takes the [`unanswered_sectors`](Self::unanswered_sectors) as written up to `write_pointer`,
    /// if that lies in them or at their end. Ends the bio with success if nothing is left of it.
    #[must_use]
    pub fn resume_at(self, write_pointer: Option<u64>) -> Option<Self> {
        let Some((sent, bio_clone)) = self.unanswered_sectors().zip(self.bio_clone()) else {
            return Some(self);
        };
        let landed = write_pointer.filter(|sector| (sent.start..=sent.end).contains(sector));
        if landed == Some(self.end_sector()) {
            // SAFETY: `self` is not used or dropped afterwards.
            unsafe { ManuallyDrop::new(self).finish(bindings::BLK_STS_OK) };
            return None;
        }
        // SAFETY: We own the `BioClone`. `done` stays below the size of the original.
        unsafe {
            (*bio_clone).is_unanswered = false;
            // CAST: It is less than the size of a bio.
            (*bio_clone).done += landed.map_or(0, |sector| (sector - sent.start) as u32);
        }
        Some(self)
    }

    /// Like [`Bio::forward`]. An append that `path` cannot take returns to the head disk.
    pub fn forward(self, path: &impl BioTarget) -> Result<(), Self> {
        // `submit_bio` has returned, so nobody polls for the clone or handles `BLK_STS_AGAIN`.
        self.forward_without(bindings::REQ_NOWAIT | bindings::REQ_POLLED, path)
    }

    /// Forwards a clone that lacks `flags`.
    fn forward_without(mut self, flags: u32, path: &impl BioTarget) -> Result<(), Self> {
        // SAFETY: The bio is valid by the type invariant.
        let Some(device) = path.block_device_for(unsafe { disk_of(self.0) }) else {
            self.fail();
            return Ok(());
        };
        let Some(bio_clone) = self.bio_clone().or_else(|| self.add_clone()) else {
            return Err(self);
        };
        // SAFETY: We own the `BioClone` and its original, which outlives the clone. Once the clone
        // is submitted, `clone_ended` owns them. `path` stays added during the call.
        unsafe {
            let (clone, original) = (&raw mut (*bio_clone).clone, (*bio_clone).original);
            // Cloning metadata allocates, with no pool behind it.
            let init = || bindings::bio_init_clone(device, clone, original, bindings::GFP_NOWAIT);
            if without_reclaim(init) != 0 {
                Self::reset(bio_clone);
                return Err(self);
            }
            (*clone).bi_opf &= !flags;
            (*clone).bi_opf |= bindings::REQ_DRV;
            (*clone).bi_end_io = Some(Self::clone_ended);
            (*bio_clone).was_forwarded = true;
            mem::forget(self);
            if HeadPrivate::<T>::of(disk_of(original)).zoned.is_some() {
                (*bio_clone).next = zoned::cut_to_fit(clone, (*bio_clone).done).unwrap_or(0);
            }
            if zoned::adapt(clone) {
                bindings::ext_submit_bio_now(clone, device);
            } else {
                end(clone, TRY_AGAIN);
            }
        }
        Ok(())
    }

    /// Ends the bio with `BLK_STS_IOERR`. Any context.
    pub fn fail(self) {
        // SAFETY: `self` is not used or dropped afterwards.
        unsafe { ManuallyDrop::new(self).finish(bindings::BLK_STS_IOERR) };
    }

    /// Allocates the [`BioClone`] of a bio that has none. Never sleeps: the mempool's reserve may
    /// be held by bios that only the caller can forward.
    fn add_clone(&mut self) -> Option<*mut BioClone<T::RetryData>> {
        self.add_clone_from(bindings::ext_mempool_alloc_nowait, uptime_ns())
    }

    /// `allocate` is one of the helpers that give an element of a mempool, or null.
    fn add_clone_from(
        &mut self,
        allocate: unsafe extern "C" fn(*mut bindings::mempool) -> *mut c_void,
        submitted_ns: u64,
    ) -> Option<*mut BioClone<T::RetryData>> {
        // SAFETY: The bio keeps its disk open, and the pool's elements are the size of a
        // `BioClone`.
        unsafe {
            let pool = HeadPrivate::<T>::of(disk_of(self.0)).clone_pool.as_ptr();
            let bio_clone = allocate(pool).cast::<BioClone<T::RetryData>>();
            if bio_clone.is_null() {
                return None;
            }
            bio_clone.write_bytes(0, 1);
            (*bio_clone).original = self.0;
            (*bio_clone).submitted_ns = submitted_ns;
            (&raw mut (*bio_clone).data).write(Default::default());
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
    unsafe fn reset(bio_clone: *mut BioClone<T::RetryData>) {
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
        let bio_clone = clone.cast::<BioClone<T::RetryData>>();
        // SAFETY: The clone has ended, so the `BioClone` and its original are ours again.
        let status = unsafe {
            let status = (*clone).bi_status;
            let is_append = (*clone).bi_opf & bindings::REQ_OP_MASK == bindings::REQ_OP_ZONE_APPEND;
            if is_append && status == bindings::BLK_STS_OK {
                (*(*bio_clone).original).bi_iter.bi_sector = (*clone).bi_iter.bi_sector;
            }
            bindings::bio_uninit(clone);
            Self::reset(bio_clone);
            if status == bindings::BLK_STS_OK && (*bio_clone).next != 0 {
                ((*bio_clone).done, (*bio_clone).data) = ((*bio_clone).next, Default::default());
                TRY_AGAIN
            } else {
                status
            }
        };
        // INVARIANT: `reset` has made the clone fit it, and the bio has stayed counted.
        let this = Self(clone, PhantomData);
        // SAFETY: The bio keeps its disk open.
        let head = unsafe { HeadPrivate::<T>::of(disk_of(clone)) };
        // The error of one split hides the `TRY_AGAIN` of another. An append is never split.
        let may_hide = status != bindings::BLK_STS_OK && this.as_append().is_none();
        if status == TRY_AGAIN || (may_hide && T::must_not_fail(&head.data, &this)) {
            this.give_back();
        } else {
            // SAFETY: `this` is not used or dropped afterwards.
            unsafe { ManuallyDrop::new(this).finish(status) };
        }
    }

    /// Passes the bio to [`HeadOperations::returned`]. Any context.
    pub fn give_back(self) {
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
        // which is not touched once it has ended. The next write of its bucket is a
        // `RequeuedBio<T>` that `submit_zoned` gave up.
        unsafe {
            let head = HeadPrivate::<T>::of(disk_of(self.0));
            let original = self.bio_clone().map_or(self.0, |bio_clone| {
                let original = (*bio_clone).original;
                if (*bio_clone).is_tracked {
                    T::tracked_bio_ended(&head.data);
                }
                T::requeued_bio_ended(&head.data, (*bio_clone).submitted_ns);
                bindings::mempool_free(bio_clone.cast(), head.clone_pool.as_ptr());
                original
            });
            if let Some(next) = (head.zoned.as_ref()).and_then(|zones| zones.successor_of(original))
            {
                Self::from_raw(next).give_back();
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
