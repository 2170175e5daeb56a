// SPDX-License-Identifier: GPL-2.0

//! The hidden blk-mq disks.

use super::{
    backlog::Backlog,
    bio::BioTarget,
    gendisk::{
        device_of,
        disk_name, //
    },
    head::HeadDisk,
    limits::Limits,
    request::{
        PathOperations,
        PathPrivate, //
    },
    tag_set::TagSet,
    zoned::Append, //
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
        srcu,
        Arc,
        ArcBorrow,
        Srcu, //
    },
};

/// A disk with no node, which gets all of its I/O from one [`HeadDisk`].
///
/// Dropping it waits for each [`Submitter`], and for its requests.
///
/// # Invariants
///
/// `disk` is added, we own a reference to it, and its queue data points to `path`.
pub struct PathDisk<T: PathOperations> {
    disk: *mut bindings::gendisk,
    path: Arc<PathPrivate<T>>,
    tags: Arc<TagSet<T>>,
    submitters: Pin<KBox<Srcu>>,
    _groups: Arc<Groups<T::Disk>>,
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
        let path = PathPrivate::<T> {
            data,
            head: head.clone(),
            split_bio_stolen: AtomicFlag::new(false),
        };
        let path = Arc::new(path, GFP_KERNEL)?;
        let submitters = KBox::try_pin_init(kernel::new_srcu!(), GFP_KERNEL)?;
        // SAFETY: The tag set is allocated, and the result keeps it so.
        let disk = from_err_ptr(unsafe {
            bindings::ext_blk_mq_alloc_disk(tags.as_raw(), &mut limits.to_raw(false))
        })?;
        // SAFETY: The disk is ours alone until it is added. The result keeps `path`, the attribute
        // tables and their data until it has been removed.
        unsafe {
            (*disk).fops = Self::OPERATIONS;
            (*disk).flags |= bindings::GENHD_FL_HIDDEN;
            (*disk).disk_name = name;
            (*(*disk).queue).queuedata = Arc::as_ptr(&path).cast_mut().cast();
            (*device_of(disk)).driver_data = ptr::from_ref(&path.data).cast_mut().cast();
            to_result(bindings::device_add_disk(parent.0, disk, groups.as_raw()))
                .inspect_err(|_| bindings::put_disk(disk))?;
        }
        // INVARIANT: Established above.
        Ok(Self {
            disk,
            path,
            tags: tags.clone(),
            submitters,
            _groups: groups.clone(),
        })
    }

    /// The driver's data.
    #[inline]
    pub fn data(&self) -> &Arc<T::Disk> {
        &self.path.data
    }

    /// Keeps the disk added for as long as the result exists, which may outlast the borrow.
    #[inline]
    pub fn submitter<'a>(&self) -> Submitter<'a, T> {
        // SAFETY: Neither moves with `self`, whose drop waits for the SRCU section below before it
        // releases them.
        let (submitters, tags) = unsafe {
            (
                &*ptr::from_ref::<Srcu>(&self.submitters),
                ArcBorrow::from_raw(Arc::as_ptr(&self.tags)),
            )
        };
        // INVARIANT: `self` is borrowed, so its drop has not begun.
        Submitter {
            _section: submitters.read_lock(),
            disk: self.disk,
            head: self.path.head.as_raw(),
            tags,
        }
    }

    /// Whether `append` is within its limits.
    pub fn takes(&self, append: Append<'_>) -> bool {
        // SAFETY: The disk, and so its block device, is valid by the type invariant.
        unsafe { append.fits((*self.disk).part0) }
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

    /// The requests that wait after [`Request::requeue`](super::Request::requeue).
    pub fn requeued(&self) -> Backlog {
        let mut oldest_ns = u64::MAX;
        // SAFETY: The disk, and so its queue, is valid by the type invariant.
        let count = unsafe { bindings::ext_blk_mq_requeued((*self.disk).queue, &mut oldest_ns) };
        Backlog {
            count: count.into(),
            oldest_ns,
        }
    }

    /// Sets how long a request may take before [`PathOperations::timed_out`] is called.
    pub fn set_timeout(&self, timeout: Duration) {
        let jiffies = u32::try_from(to_jiffies(timeout)).unwrap_or(u32::MAX);
        // SAFETY: The disk, and so its queue, is valid by the type invariant.
        unsafe { bindings::blk_queue_rq_timeout((*self.disk).queue, jiffies.max(1)) };
    }
}

/// A task's hold on one [`PathDisk`] while it forwards a bio or starts a passthrough request.
///
/// The task may sleep for a tag or in the writeback throttle until the disk ends a request. It must
/// hold nothing meanwhile that the removal of another path waits for.
///
/// # Invariants
///
/// `disk` is that of a `PathDisk<T>` below `head`, whose drop waits for `_section`.
pub struct Submitter<'a, T: PathOperations> {
    _section: srcu::Guard<'a>,
    disk: *mut bindings::gendisk,
    head: *mut bindings::gendisk,
    pub(super) tags: ArcBorrow<'a, TagSet<T>>,
}

impl<T: PathOperations> Submitter<'_, T> {
    pub(super) fn queue(&self) -> *mut bindings::request_queue {
        // SAFETY: The disk is valid by the type invariant.
        unsafe { (*self.disk).queue }
    }
}

// SAFETY: By the type invariant the disk is below `head`, and stays added.
unsafe impl<T: PathOperations> BioTarget for Submitter<'_, T> {
    #[inline]
    fn block_device_for(
        &self,
        head: *mut bindings::gendisk,
    ) -> Option<*mut bindings::block_device> {
        // SAFETY: The disk is valid by the type invariant.
        (self.head == head).then(|| unsafe { (*self.disk).part0 })
    }

    fn can_poll(&self) -> bool {
        self.tags.can_poll()
    }
}

impl<T: PathOperations> Drop for PathDisk<T> {
    fn drop(&mut self) {
        // A deleted disk would fail their bios.
        self.submitters.synchronize_expedited();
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
