// SPDX-License-Identifier: GPL-2.0

//! The bio-based disk that users open.

use super::{
    bio::{
        Bio,
        HeadOperations, //
    },
    gendisk::{
        device_of,
        disk_name,
        SECTOR_SHIFT, //
    },
    head_private::HeadPrivate,
    limits::Limits,
    pr_ops,
    sectors::Openers,
    zone_order::ZoneOrder,
    zoned::{
        Append,
        ZoneReport, //
    },
};
use crate::{
    bindings,
    device::{
        DeviceRef,
        Ioctl, //
    },
    module::THIS_MODULE,
    sysfs::Groups, //
};
use core::{
    fmt::Display,
    marker::PhantomData,
    mem,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        Arc, //
    },
};

/// A disk that forwards its bios to [`PathDisk`](super::PathDisk)s.
///
/// Dropping it removes it, which may wait for its I/O.
///
/// # Invariants
///
/// We own a reference to `disk`, whose private data is a leaked `KBox<HeadPrivate<T>>`.
pub struct HeadDisk<T: HeadOperations> {
    disk: *mut bindings::gendisk,
    adding: AtomicFlag,
    added: AtomicFlag,
    _data: PhantomData<Arc<T>>,
}

// SAFETY: A disk is not tied to a thread, and its data is `Send` and `Sync`.
unsafe impl<T: HeadOperations> Send for HeadDisk<T> {}
// SAFETY: The block layer locks a disk itself, and its data is `Sync`.
unsafe impl<T: HeadOperations> Sync for HeadDisk<T> {}

impl<T: HeadOperations> HeadDisk<T> {
    const OPERATIONS: &'static bindings::ext_disk_ops = &bindings::ext_disk_ops {
        get_eui: Some(Self::eui_callback),
        ops: bindings::block_device_operations {
            owner: THIS_MODULE,
            submit_bio: Some(Self::submit_callback),
            release: Some(Self::release_callback),
            ioctl: Some(Self::ioctl_callback),
            #[cfg(CONFIG_COMPAT)]
            compat_ioctl: Some(bindings::blkdev_compat_ptr_ioctl),
            getgeo: Some(bindings::ext_getgeo),
            get_unique_id: Some(bindings::ext_get_unique_id),
            free_disk: Some(Self::free_callback),
            pr_ops: ptr::from_ref(pr_ops::Table::<T>::OPERATIONS).cast(),
            // SAFETY: All zeroes is a valid `block_device_operations`.
            ..unsafe { mem::zeroed() }
        },
    };

    /// For a disk with zones or metadata. Other disks are spared its longer `submit_bio`.
    const SPECIAL_OPERATIONS: &'static bindings::ext_disk_ops = &bindings::ext_disk_ops {
        ops: bindings::block_device_operations {
            submit_bio: Some(Self::special_submit_callback),
            report_zones: Some(Self::report_zones_callback),
            ..Self::OPERATIONS.ops
        },
        ..*Self::OPERATIONS
    };

    /// Creates a disk that nobody can see yet, which is empty unless it has zones. It keeps `data`
    /// until its last close.
    pub fn new(
        name: &dyn Display,
        groups: &Arc<Groups<T>>,
        limits: Limits,
        data: Arc<T>,
    ) -> Result<Self> {
        let name = disk_name(name)?;
        let zoned = limits.zones.map(ZoneOrder::new).transpose()?;
        let sectors = zoned.as_ref().map_or(0, |zoned| zoned.sectors());
        let operations = if zoned.is_some() || limits.integrity.is_some() {
            Self::SPECIAL_OPERATIONS
        } else {
            Self::OPERATIONS
        };
        let head = KBox::new(
            HeadPrivate::new::<T::RetryData>(data, groups, zoned)?,
            GFP_KERNEL,
        )?;
        // SAFETY: The limits are initialised.
        let disk = from_err_ptr(unsafe { bindings::ext_blk_alloc_disk(&mut limits.to_raw(true)) })?;
        let head = KBox::into_raw(head);
        // SAFETY: The disk is ours alone, and `head` lives as long as it does.
        unsafe {
            (*disk).fops = ptr::from_ref(operations).cast();
            (*disk).disk_name = name;
            (*disk).private_data = head.cast();
            (*device_of(disk)).driver_data = (&raw mut (*head).data).cast();
            bindings::set_capacity_and_notify(disk, sectors);
        }
        // INVARIANT: Established above.
        Ok(Self {
            disk,
            adding: AtomicFlag::new(false),
            added: AtomicFlag::new(false),
            _data: PhantomData,
        })
    }

    /// Sets `GENHD_FL_HIDDEN`, which leaves the disk without a node. Does nothing once it is added.
    pub fn hide(&mut self) {
        if !self.adding.load(Relaxed) {
            // SAFETY: The disk is ours alone until it is added.
            unsafe { (*self.disk).flags |= bindings::GENHD_FL_HIDDEN };
        }
    }

    /// Makes the disk visible below `parent` and reads its partition table, which waits for I/O.
    /// It can be tried only once.
    pub fn add(&self, parent: DeviceRef<'_>) -> Result {
        if self.adding.xchg(true, Acquire) {
            return Err(EALREADY);
        }
        // SAFETY: The disk is valid and has never been added. The attribute tables live as long.
        to_result(unsafe {
            bindings::device_add_disk(parent.0, self.disk, self.private().groups.as_raw())
        })?;
        self.added.store(true, Release);
        Ok(())
    }

    /// Has the block layer read the zones, if there are any, and check them. Sleeps.
    ///
    /// Until that has succeeded, the disk refuses zone management. It cannot be done once the disk
    /// is being added, nor by two tasks at once.
    pub fn validate_zones(&self) -> Result {
        if self.private().zoned.is_none() {
            return Ok(());
        }
        if self.adding.xchg(true, Acquire) {
            return Err(EALREADY);
        }
        // SAFETY: The disk is valid and zoned. While we hold `adding`, nobody else has it or is
        // validating it.
        let result = to_result(unsafe { bindings::ext_blk_revalidate_disk_zones(self.disk) });
        self.adding.store(false, Release);
        result
    }

    /// The disk's directory in sysfs, once it has been added.
    pub fn device(&self) -> Option<DeviceRef<'_>> {
        // SAFETY: A disk that has been added stays so until `self` is dropped.
        let device = || unsafe { DeviceRef::new(device_of(self.disk)) };
        self.added.load(Acquire).then(device)
    }

    /// Raises a change event for the disk and for each partition, if it has been added. Sleeps.
    pub fn announce_change(&self) {
        if self.added.load(Acquire) {
            // SAFETY: The disk is valid by the type invariant, and stays added.
            unsafe { bindings::disk_uevent(self.disk, bindings::KOBJ_CHANGE) };
        }
    }

    /// Those who have it open.
    pub fn openers(&self) -> Openers<'_> {
        // SAFETY: The disk is valid by the type invariant.
        unsafe { Openers::of(self.disk) }
    }

    /// Changes the limits. Sleeps until no bio is being submitted.
    pub fn set_limits(&self, limits: Limits) -> Result {
        // SAFETY: The disk, and so its queue, is valid by the type invariant.
        unsafe { limits.apply((*self.disk).queue) }
    }

    /// Sets the size, and tells user space if it changed. A zoned disk keeps the size of its zones,
    /// as the block layer would index past the end of `zones_cond`.
    pub fn set_capacity(&self, sectors: u64) {
        if self.private().zoned.is_none() {
            // SAFETY: The disk is valid by the type invariant.
            unsafe { bindings::set_capacity_and_notify(self.disk, sectors) };
        }
    }

    /// Makes the disk read-only or writable.
    pub fn set_read_only(&self, read_only: bool) {
        // SAFETY: The disk is valid by the type invariant.
        unsafe { bindings::set_disk_ro(self.disk, read_only) };
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::gendisk {
        self.disk
    }

    #[inline]
    pub(super) fn private(&self) -> &HeadPrivate<T> {
        // SAFETY: We own a reference to the disk.
        unsafe { HeadPrivate::of(self.disk) }
    }

    /// Releases `path` now, or else at a later call or with this disk. Sleeps.
    ///
    /// # Safety
    ///
    /// `path` must be a deleted path disk of this one, whose reference the caller gives up.
    pub(super) unsafe fn release_when_unused(&self, path: *mut bindings::gendisk) {
        // SAFETY: The caller's promise is the one required.
        unsafe { self.private().retire(path) };
        self.private().release_retired();
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `HeadDisk<T>`.
    unsafe extern "C" fn submit_callback(mut bio: *mut bindings::bio) {
        // SAFETY: The bio is ours, and the block layer holds the disk's queue during the call.
        unsafe {
            let disk = (*(*bio).bi_bdev).bd_disk;
            // blk-mq splits by the path disk's limits. Only `max_sectors` is checked here, as the
            // user can lower it through the head disk's `max_sectors_kb`.
            if (*bio).bi_iter.bi_size >> SECTOR_SHIFT > (*(*disk).queue).limits.max_sectors {
                bio = bindings::bio_split_to_limits(bio);
                if bio.is_null() {
                    return;
                }
            }
            T::submit(&HeadPrivate::<T>::of(disk).data, Bio::new(bio));
        }
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `HeadDisk<T>`.
    unsafe extern "C" fn special_submit_callback(bio: *mut bindings::bio) {
        // SAFETY: The bio is ours, and the block layer holds the disk's queue during the call. Once
        // split, it lies within a zone and its metadata fits one buffer.
        unsafe {
            let head = HeadPrivate::<T>::of((*(*bio).bi_bdev).bd_disk);
            // `blk_check_zone_append` has checked the size of an append. The rest of the limits
            // may have narrowed since it was built, and are left to the choice of a path.
            let bio = match Append::of(bio) {
                Some(_) => bio,
                None => bindings::bio_split_to_limits(bio),
            };
            if bio.is_null() {
                return;
            }
            bindings::ext_bio_integrity_prep(bio);
            match &head.zoned {
                Some(order) => Bio::new(bio).submit_zoned(head, order),
                None => T::submit(&head.data, Bio::new(bio)),
            }
        }
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `HeadDisk<T>`.
    unsafe extern "C" fn report_zones_callback(
        disk: *mut bindings::gendisk,
        sector: bindings::sector_t,
        count: c_uint,
        arguments: *mut bindings::blk_report_zones_args,
    ) -> c_int {
        // SAFETY: The caller holds the disk.
        let head = unsafe { HeadPrivate::<T>::of(disk) };
        let Some(zones) = head.zoned.as_ref().map(|z| (z.zone_sectors, z.count)) else {
            return EOPNOTSUPP.to_errno();
        };
        // SAFETY: These are the arguments of this call, and the zones of its disk.
        unsafe { ZoneReport::serve(&*head.data, zones, disk, sector, count, arguments) }
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `HeadDisk<T>`.
    unsafe extern "C" fn release_callback(disk: *mut bindings::gendisk) {
        // SAFETY: The caller holds the disk during the call.
        unsafe { T::closed(&HeadPrivate::<T>::of(disk).data, Openers::of(disk)) };
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `HeadDisk<T>`.
    unsafe extern "C" fn ioctl_callback(
        device: *mut bindings::block_device,
        mode: bindings::blk_mode_t,
        command: c_uint,
        argument: c_ulong,
    ) -> c_int {
        // SAFETY: The caller has the device open.
        let (head, on_partition) = unsafe {
            let head = HeadPrivate::<T>::of((*device).bd_disk);
            (head, bindings::ext_bdev_is_partition(device))
        };
        let call = Ioctl {
            command,
            argument: UserPtr::from_addr(argument),
            writable: mode & bindings::BLK_OPEN_WRITE != 0,
            on_partition,
        };
        T::ioctl(&head.data, &call).unwrap_or_else(Error::to_errno)
    }

    /// # Safety
    ///
    /// `disk` must be that of a `HeadDisk<T>`, and `id` must be valid for writing 16 bytes.
    unsafe extern "C" fn eui_callback(disk: *mut bindings::gendisk, id: *mut u8) -> c_int {
        // SAFETY: The caller holds the disk.
        match unsafe { HeadPrivate::<T>::of(disk) }.data.eui() {
            Some(eui) if eui.len() <= 16 => {
                // SAFETY: There is room for so many bytes.
                unsafe { ptr::copy_nonoverlapping(eui.as_ptr(), id, eui.len()) };
                eui.len() as c_int
            }
            _ => EINVAL.to_errno(),
        }
    }

    /// # Safety
    ///
    /// `disk` must be that of a `HeadDisk<T>`, with no user left. This may be called once.
    unsafe extern "C" fn free_callback(disk: *mut bindings::gendisk) {
        // SAFETY: `new` leaked this box.
        drop(unsafe { KBox::from_raw((*disk).private_data.cast::<HeadPrivate<T>>()) });
    }
}

impl<T: HeadOperations> Drop for HeadDisk<T> {
    fn drop(&mut self) {
        // SAFETY: We own a reference. The block layer calls `free_callback` only for a disk that
        // was added; one that was not has never had another user.
        unsafe {
            if self.added.load(Relaxed) {
                bindings::del_gendisk(self.disk);
            } else {
                Self::free_callback(self.disk);
            }
            bindings::put_disk(self.disk);
        }
    }
}
