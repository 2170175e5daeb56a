// SPDX-License-Identifier: GPL-2.0

//! The `private_data` of a head disk.

use super::{
    clone::BioClone,
    zone_order::ZoneOrder, //
};
use crate::{
    bindings,
    sysfs::Groups, //
};
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Relaxed,
            Release, //
        },
        rcu,
        Arc, //
    },
};

/// How many [`BioClone`]s the mempool reserves, so that requeued bios move even when memory has run
/// out.
const CLONE_RESERVE: i32 = 4;

/// What the bios of a head disk can reach. It lives as long as the `gendisk`, which whoever
/// submitted a bio keeps open until the bio ends.
pub(super) struct HeadPrivate<T> {
    pub(super) data: Arc<T>,
    pub(super) clone_pool: NonNull<bindings::mempool>,
    /// How many bios are requeued. A bio leaves the count and ends in one RCU section.
    pub(super) requeued: Atomic<usize>,
    /// Whether `HeadOperations::returned` was ever called, which happens in an RCU section.
    pub(super) had_returns: AtomicFlag,
    /// Deleted path disks, linked by `private_data`. `put_disk` would free their `bio_split` pools,
    /// from which requeued bios may have come.
    retired: Atomic<*mut bindings::gendisk>,
    pub(super) groups: Arc<Groups<T>>,
    pub(super) zoned: Option<Pin<KBox<ZoneOrder>>>,
}

impl<T> HeadPrivate<T> {
    /// `D` is the data of each [`BioClone`].
    pub(super) fn new<D>(
        data: Arc<T>,
        groups: &Arc<Groups<T>>,
        zoned: Option<Pin<KBox<ZoneOrder>>>,
    ) -> Result<Self> {
        const { assert!(align_of::<BioClone<D>>() <= align_of::<u64>()) };
        // SAFETY: Creating a pool has no preconditions.
        let clone_pool = unsafe {
            bindings::ext_mempool_create_kmalloc_pool(CLONE_RESERVE, size_of::<BioClone<D>>())
        };
        Ok(Self {
            data,
            clone_pool: NonNull::new(clone_pool).ok_or(ENOMEM)?,
            requeued: Atomic::new(0),
            had_returns: AtomicFlag::new(false),
            retired: Atomic::new(ptr::null_mut()),
            groups: groups.clone(),
            zoned,
        })
    }

    /// # Safety
    ///
    /// `disk` must be that of a `HeadDisk<T>`, and stay valid throughout `'a`.
    #[inline]
    pub(super) unsafe fn of<'a>(disk: *mut bindings::gendisk) -> &'a Self {
        // SAFETY: The private data is a `HeadPrivate<T>`, which is freed with the disk.
        unsafe { &*(*disk).private_data.cast() }
    }

    /// # Safety
    ///
    /// `disk` must be a deleted path disk, whose reference the caller gives up.
    pub(super) unsafe fn retire(&self, disk: *mut bindings::gendisk) {
        let mut next = self.retired.load(Relaxed);
        loop {
            // SAFETY: Nothing else uses the private data of a path disk.
            unsafe { (*disk).private_data = next.cast() };
            match self.retired.cmpxchg(next, disk, Release) {
                Ok(_) => return,
                Err(current) => next = current,
            }
        }
    }

    /// Releases the retired disks, unless some bio is still requeued. Sleeps.
    pub(super) fn release_retired(&self) {
        let mut next = self.retired.xchg(ptr::null_mut(), Full);
        let unused = self.requeued.load(Acquire) == 0;
        if unused && !next.is_null() {
            rcu::synchronize_rcu();
        }
        while let Some(disk) = NonNull::new(next) {
            // SAFETY: The list owned a reference to each disk, and is ours now. With no bio
            // requeued or still ending, the disk's pool is not in use.
            unsafe {
                next = (*disk.as_ptr()).private_data.cast();
                if unused {
                    bindings::put_disk(disk.as_ptr());
                } else {
                    self.retire(disk.as_ptr());
                }
            }
        }
    }
}

impl<T> Drop for HeadPrivate<T> {
    fn drop(&mut self) {
        if self.had_returns.load(Relaxed) {
            // The last bio may have ended while the callback that took it is still running.
            rcu::synchronize_rcu();
        }
        self.release_retired();
        // SAFETY: We own the pool. Every `BioClone` was freed before its bio ended.
        unsafe { bindings::mempool_destroy(self.clone_pool.as_ptr()) };
    }
}
