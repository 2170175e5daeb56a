// SPDX-License-Identifier: GPL-2.0

//! The hidden blk-mq disks.

use super::{
    device_of,
    disk_name,
    HeadDisk,
    Limits,
    PathOperations,
    TagSet, //
};
use crate::{
    bindings,
    device::DeviceRef,
    module::THIS_MODULE,
    sysfs::Groups,
    system::to_jiffies, //
};
use core::{
    fmt::Display,
    mem,
    ptr,
    time::Duration, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    },
};

/// What the requests of a path disk can reach.
pub(super) struct PathPrivate<T: PathOperations> {
    pub(super) data: Arc<T::Disk>,
    pub(super) head: Arc<HeadDisk<T::Head>>,
    /// Whether a bio from this disk's own pool, the product of a split, was ever stolen.
    pub(super) split_bio_stolen: AtomicFlag,
    tags: Arc<TagSet<T>>,
    groups: Arc<Groups<T::Disk>>,
}

impl<T: PathOperations> PathPrivate<T> {
    /// # Safety
    ///
    /// `request` must be on a `PathDisk<T>` and hold its queue throughout `'a`.
    #[inline]
    pub(super) unsafe fn of<'a>(request: *mut bindings::request) -> &'a Self {
        // SAFETY: The queue data is a `PathPrivate<T>`, which is freed only after the queue has drained.
        unsafe { &*(*(*request).q).queuedata.cast() }
    }
}

/// A disk with no node, which gets all of its I/O from one [`HeadDisk`].
///
/// Dropping it waits for its requests.
///
/// # Invariants
///
/// `disk` is added, we own a reference to it, and its queue data points to `path`.
pub struct PathDisk<T: PathOperations> {
    disk: *mut bindings::gendisk,
    path: Arc<PathPrivate<T>>,
}

// SAFETY: A disk is not tied to a thread, and its data is `Send` and `Sync`.
unsafe impl<T: PathOperations> Send for PathDisk<T> {}
// SAFETY: The block layer locks a disk itself, and its data is `Sync`.
unsafe impl<T: PathOperations> Sync for PathDisk<T> {}

impl<T: PathOperations> PathDisk<T> {
    const OPERATIONS: &'static bindings::block_device_operations =
        &bindings::block_device_operations {
            owner: THIS_MODULE,
            // SAFETY: All zeroes is a valid `block_device_operations`.
            ..unsafe { mem::zeroed() }
        };

    /// Creates a disk and adds it to sysfs below `parent`.
    pub fn add(
        tags: &Arc<TagSet<T>>,
        head: &Arc<HeadDisk<T::Head>>,
        (parent, name): (DeviceRef<'_>, &dyn Display),
        groups: &Arc<Groups<T::Disk>>,
        limits: Limits,
        data: Arc<T::Disk>,
    ) -> Result<Self> {
        let name = disk_name(name)?;
        let path = PathPrivate {
            data,
            head: head.clone(),
            split_bio_stolen: AtomicFlag::new(false),
            tags: tags.clone(),
            groups: groups.clone(),
        };
        let path = Arc::new(path, GFP_KERNEL)?;
        // SAFETY: The tag set is allocated, and `path` keeps it so.
        let disk = from_err_ptr(unsafe {
            bindings::ext_blk_mq_alloc_disk(tags.as_raw(), &mut limits.to_raw(false))
        })?;
        // SAFETY: The disk is ours alone until it is added. `path` outlives its removal, and with
        // it the attribute tables and their data.
        unsafe {
            (*disk).fops = Self::OPERATIONS;
            (*disk).flags |= bindings::GENHD_FL_HIDDEN;
            (*disk).disk_name = name;
            (*(*disk).queue).queuedata = Arc::as_ptr(&path).cast_mut().cast();
            (*device_of(disk)).driver_data = ptr::from_ref(&path.data).cast_mut().cast();
            to_result(bindings::device_add_disk(
                parent.0,
                disk,
                path.groups.as_raw(),
            ))
            .inspect_err(|_| bindings::put_disk(disk))?;
        }
        // INVARIANT: Established above.
        Ok(Self { disk, path })
    }

    /// The driver's data.
    #[inline]
    pub fn data(&self) -> &Arc<T::Disk> {
        &self.path.data
    }

    /// The disk's directory in sysfs.
    pub fn device(&self) -> DeviceRef<'_> {
        // SAFETY: The disk is added until `self` is dropped.
        unsafe { DeviceRef::new(device_of(self.disk)) }
    }

    /// Changes the limits. Sleeps until the disk is idle.
    pub fn set_limits(&self, limits: Limits) -> Result {
        // SAFETY: The disk, and so its queue, is valid by the type invariant.
        unsafe { limits.apply((*self.disk).queue) }
    }

    /// Sets the size that sysfs shows. Only the head disk's size bounds I/O.
    pub fn set_capacity(&self, sectors: u64) {
        // SAFETY: The disk is valid by the type invariant.
        unsafe { bindings::set_capacity_and_notify(self.disk, sectors) };
    }

    /// Sets the flag that sysfs shows. Only the head disk's flag refuses writes.
    pub fn set_read_only(&self, read_only: bool) {
        // SAFETY: The disk is valid by the type invariant.
        unsafe { bindings::set_disk_ro(self.disk, read_only) };
    }

    /// Sets how long a request may take before [`PathOperations::timed_out`] is called.
    pub fn set_timeout(&self, timeout: Duration) {
        let jiffies = u32::try_from(to_jiffies(timeout)).unwrap_or(u32::MAX);
        // SAFETY: The disk, and so its queue, is valid by the type invariant.
        unsafe { bindings::blk_queue_rq_timeout((*self.disk).queue, jiffies.max(1)) };
    }

    pub(super) fn queue(&self) -> *mut bindings::request_queue {
        // SAFETY: The disk is valid by the type invariant.
        unsafe { (*self.disk).queue }
    }

    pub(super) fn tags(&self) -> &Arc<TagSet<T>> {
        &self.path.tags
    }

    /// Whether the disk has queues for polled I/O.
    pub(super) fn can_poll(&self) -> bool {
        self.path.tags.shape().poll_queues != 0
    }

    /// The block device to send bios to, if `head` is the disk above this one.
    #[inline]
    pub(super) fn entry_from(
        &self,
        head: *mut bindings::gendisk,
    ) -> Option<*mut bindings::block_device> {
        // SAFETY: The disk is valid by the type invariant.
        (self.path.head.as_raw() == head).then(|| unsafe { (*self.disk).part0 })
    }
}

impl<T: PathOperations> Drop for PathDisk<T> {
    fn drop(&mut self) {
        // SAFETY: The disk is added by the type invariant. This waits for every request.
        unsafe { bindings::del_gendisk(self.disk) };
        if self.path.split_bio_stolen.load(Relaxed) {
            // SAFETY: The disk is deleted, and we give up our reference.
            unsafe { self.path.head.release_when_unused(self.disk) };
        } else {
            // SAFETY: We own this reference.
            unsafe { bindings::put_disk(self.disk) };
        }
    }
}
