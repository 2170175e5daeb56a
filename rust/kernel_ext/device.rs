// SPDX-License-Identifier: GPL-2.0

//! Class devices, with attributes, uevents and an optional character device node.
//!
//! C headers: `include/linux/device.h`, `include/linux/cdev.h`

use crate::{
    bindings,
    module::THIS_MODULE,
    sysfs::Groups,
    uring::{
        self,
        Answer,
        UringCommand, //
    },
};
use core::{
    fmt::Display,
    marker::PhantomData,
    mem::{
        self,
        MaybeUninit, //
    },
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    alloc::flags::__GFP_ZERO,
    container_of,
    error::{
        from_err_ptr,
        to_result, //
    },
    fmt::Arguments,
    prelude::*,
    str::CString,
    sync::Arc,
    types::Opaque, //
};

/// How to make the members of a class that takes each for part of a larger structure.
pub(crate) struct Members {
    /// Returns a zeroed device, or null.
    pub(crate) alloc: unsafe extern "C" fn() -> *mut bindings::device,
    /// Frees what `alloc` returned.
    pub(crate) free: unsafe extern "C" fn(*mut bindings::device),
    /// Runs after the `dev_uevent` of the class, and before [`Operations::describe`].
    pub(crate) begin_uevent: unsafe extern "C" fn(*mut bindings::kobj_uevent_env),
}

/// A directory in `/sys/class`, and perhaps a major number for its devices.
///
/// # Invariants
///
/// - `class` is registered. This value owns it if `owned`; otherwise it outlives this module.
/// - It takes the devices that `members` makes, or any device if that is `None`.
/// - This value owns every minor of `first_node`, if there is one.
pub struct Class {
    class: *const bindings::class,
    owned: bool,
    members: Option<&'static Members>,
    first_node: Option<bindings::dev_t>,
}

// SAFETY: A class is not tied to a thread.
unsafe impl Send for Class {}
// SAFETY: The driver core locks a class itself.
unsafe impl Sync for Class {}

const MINORS: u32 = 1 << bindings::MINORBITS;

impl Class {
    /// Registers a class whose devices have no nodes.
    pub fn new(name: &'static CStr) -> Result<Arc<Self>> {
        Self::create(name)?.finish(None)
    }

    /// Registers a class whose devices may have nodes.
    pub fn with_nodes(name: &'static CStr) -> Result<Arc<Self>> {
        Self::create(name)?.finish(Some(name))
    }

    /// Joins the class of another module. With `major_name` our devices in it may have nodes.
    ///
    /// # Safety
    ///
    /// `class` must stay registered for as long as this module is loaded, and neither it nor its
    /// owner may assume more of a member than that it is a `struct device`, made by `members` if
    /// that is given. Its functions must be safe to call as their descriptions say.
    #[cfg(CONFIG_NVMEOF_SHARE_CORE)]
    pub(crate) unsafe fn foreign(
        class: *const bindings::class,
        major_name: Option<&'static CStr>,
        members: Option<&'static Members>,
    ) -> Result<Arc<Self>> {
        // INVARIANT: The caller vouches for the class.
        let this = Self {
            class,
            owned: false,
            members,
            first_node: None,
        };
        this.finish(major_name)
    }

    fn create(name: &'static CStr) -> Result<Self> {
        // SAFETY: `name` is a static C string.
        let class = from_err_ptr(unsafe { bindings::class_create(name.as_char_ptr()) })?;
        // INVARIANT: It was just registered, with no callbacks for its devices.
        Ok(Self {
            class,
            owned: true,
            members: None,
            first_node: None,
        })
    }

    fn finish(mut self, major_name: Option<&'static CStr>) -> Result<Arc<Self>> {
        if let Some(name) = major_name {
            let mut first = 0;
            // SAFETY: `first` is valid for writes and `name` is a C string.
            to_result(unsafe {
                bindings::alloc_chrdev_region(&mut first, 0, MINORS, name.as_char_ptr())
            })?;
            self.first_node = Some(first);
        }
        Ok(Arc::new(self, GFP_KERNEL)?)
    }

    /// Returns a zeroed device that the class takes.
    fn alloc_device(&self) -> Result<NonNull<bindings::device>> {
        let device = match self.members {
            // SAFETY: The caller of `foreign` vouched for it.
            Some(members) => unsafe { (members.alloc)() },
            None => KBox::into_raw(KBox::<bindings::device>::new_uninit(
                GFP_KERNEL | __GFP_ZERO,
            )?)
            .cast(),
        };
        NonNull::new(device).ok_or(ENOMEM)
    }

    /// # Safety
    ///
    /// `device` must be from `alloc_device` of this class, and must not be used again.
    unsafe fn free_device(&self, device: *mut bindings::device) {
        // SAFETY: Each arm undoes the same one of `alloc_device`.
        unsafe {
            match self.members {
                Some(members) => (members.free)(device),
                None => drop(KBox::<MaybeUninit<bindings::device>>::from_raw(
                    device.cast(),
                )),
            }
        }
    }
}

impl Drop for Class {
    fn drop(&mut self) {
        if let Some(first) = self.first_node {
            // SAFETY: We own the region.
            unsafe { bindings::unregister_chrdev_region(first, MINORS) };
        }
        if self.owned {
            // SAFETY: We own the class. It has no devices, as each holds a reference to `self`.
            unsafe { bindings::class_destroy(self.class) };
        }
    }
}

/// An ioctl call on a character or block device.
pub struct Ioctl {
    /// The request number.
    pub command: u32,
    /// The argument, usually a user address.
    pub argument: UserPtr,
    /// Whether the file is open for writing.
    pub writable: bool,
    /// Whether the file is a partition.
    pub on_partition: bool,
}

/// The behaviour of a [`Device`]. All callbacks may sleep, and may come after its removal.
pub trait Operations: Send + Sync + Sized + 'static {
    /// Adds variables to every uevent of the device.
    fn describe(&self, _uevent: &mut Uevent) -> Result {
        Ok(())
    }

    /// Decides whether the node may be opened.
    fn open(&self) -> Result {
        Ok(())
    }

    /// Serves an ioctl on the node.
    fn ioctl(_this: &Arc<Self>, _call: &Ioctl) -> Result<i32> {
        Err(ENOTTY)
    }

    /// Serves an io_uring command on the node. Gives `None` if a request has taken it over.
    fn uring_command(_this: &Arc<Self>, _command: &mut UringCommand<'_>) -> Result<Option<Answer>> {
        Err(EOPNOTSUPP)
    }
}

/// The variables of a uevent that is being put together.
#[repr(transparent)]
pub struct Uevent(Opaque<bindings::kobj_uevent_env>);

impl Uevent {
    /// Adds `NAME=value`.
    pub fn add(&mut self, variable: Arguments<'_>) -> Result {
        let variable = ptr::from_ref(&variable).cast::<c_void>();
        // SAFETY: The environment is valid, and `%pA` takes a pointer to `Arguments`.
        to_result(unsafe { bindings::add_uevent_var(self.0.get(), c"%pA".as_char_ptr(), variable) })
    }
}

/// A device that is in sysfs for as long as it is borrowed.
#[derive(Clone, Copy)]
pub struct DeviceRef<'a>(pub(crate) *mut bindings::device, PhantomData<&'a ()>);

impl DeviceRef<'_> {
    /// # Safety
    ///
    /// `device` must stay added for the chosen lifetime.
    pub(crate) unsafe fn new(device: *mut bindings::device) -> Self {
        Self(device, PhantomData)
    }

    fn object(self) -> *mut bindings::kobject {
        // SAFETY: The device is valid while it is borrowed.
        unsafe { &raw mut (*self.0).kobj }
    }

    /// Sends a change uevent with more `NAME=value` variables.
    pub fn announce_change(self, variables: &[Arguments<'_>]) -> Result {
        let (mut texts, mut list) = (KVec::new(), KVec::new());
        for variable in variables {
            let text = CString::try_from_fmt(*variable)?;
            list.push(text.as_char_ptr().cast_mut(), GFP_KERNEL)?;
            texts.push(text, GFP_KERNEL)?;
        }
        list.push(ptr::null_mut(), GFP_KERNEL)?;
        // SAFETY: `list` is null-terminated, and `texts` keeps its strings alive.
        to_result(unsafe {
            bindings::kobject_uevent_env(self.object(), bindings::KOBJ_CHANGE, list.as_mut_ptr())
        })
    }

    /// Links to `target`, under its name, from this device's directory or from its group `group`.
    pub fn link_to(self, group: Option<&CStr>, target: DeviceRef<'_>) -> Result {
        let (from, to) = (self.object(), target.object());
        // SAFETY: Both devices are added, so they are valid and named.
        to_result(unsafe {
            match group {
                None => bindings::sysfs_create_link(from, to, (*to).name),
                Some(group) => {
                    bindings::sysfs_add_link_to_group(from, group.as_char_ptr(), to, (*to).name)
                }
            }
        })
    }

    /// Removes the link that [`link_to`](Self::link_to) made, if there is one.
    pub fn unlink(self, group: Option<&CStr>, target: DeviceRef<'_>) {
        let (from, to) = (self.object(), target.object());
        // SAFETY: Both devices are added, so they are valid and named.
        unsafe {
            match group {
                None => bindings::sysfs_remove_link(from, (*to).name),
                Some(group) => {
                    bindings::sysfs_remove_link_from_group(from, group.as_char_ptr(), (*to).name)
                }
            }
        }
    }
}

/// Where a new [`Device`] goes and what it is called.
pub struct Placement<'a> {
    /// Its class.
    pub class: &'a Arc<Class>,
    /// Its parent, if it has one.
    pub parent: Option<DeviceRef<'a>>,
    /// Its name, in sysfs and in `/dev`.
    pub name: &'a dyn Display,
    /// The minor number of its node, if it has one.
    pub minor: Option<u32>,
}

/// What the driver core's reference count keeps alive. The device's driver data points to it, and
/// so also to `data`, as [`Groups`] needs.
#[repr(C)]
struct Shared<T> {
    data: Arc<T>,
    /// From `alloc_device` of `class`.
    device: *mut bindings::device,
    node: Opaque<bindings::cdev>,
    class: Arc<Class>,
    _groups: Arc<Groups<T>>,
}

/// A device that is registered until this is dropped, which sleeps.
///
/// # Invariants
///
/// The device is added, and this value owns a reference to it.
pub struct Device<T: Operations>(NonNull<Shared<T>>);

// SAFETY: A device is not tied to a thread, and `T` is `Send` and `Sync`.
unsafe impl<T: Operations> Send for Device<T> {}
// SAFETY: The driver core locks a device itself, and `T` is `Sync`.
unsafe impl<T: Operations> Sync for Device<T> {}

impl<T: Operations> Device<T> {
    const TYPE: &'static bindings::device_type = &bindings::device_type {
        uevent: Some(Self::uevent_callback),
        release: Some(Self::release_callback),
        // SAFETY: All zeroes is a valid `device_type`.
        ..unsafe { mem::zeroed() }
    };

    const FILE_OPERATIONS: bindings::file_operations = bindings::file_operations {
        owner: THIS_MODULE,
        open: Some(Self::open_callback),
        unlocked_ioctl: Some(Self::ioctl_callback),
        uring_cmd: Some(Self::uring_callback),
        uring_cmd_iopoll: Some(bindings::ext_uring_cmd_iopoll),
        #[cfg(CONFIG_COMPAT)]
        compat_ioctl: Some(bindings::compat_ptr_ioctl),
        // SAFETY: All zeroes is a valid `file_operations`.
        ..unsafe { mem::zeroed() }
    };

    /// Registers a device. It keeps `data` until the last open file is closed.
    pub fn add(place: Placement<'_>, groups: &Arc<Groups<T>>, data: Arc<T>) -> Result<Self> {
        let number = match (place.minor, place.class.first_node) {
            (None, _) => 0,
            (Some(minor), Some(first)) if minor < MINORS => first + minor,
            _ => return Err(EINVAL),
        };
        let name = CString::try_from_fmt(format_args!("{}", place.name))?;
        let room = KBox::new_uninit(GFP_KERNEL)?;
        let device = place.class.alloc_device()?.as_ptr();
        let shared = KBox::into_raw(room.write(Shared {
            data,
            device,
            node: Opaque::zeroed(),
            class: place.class.clone(),
            _groups: groups.clone(),
        }));
        let file_operations: &'static _ = &Self::FILE_OPERATIONS;

        // SAFETY: Both allocations are ours alone until the device is added, and never move.
        // `shared` keeps the class, the groups and the data for as long as the device exists. Once
        // the device is initialised, `release_callback` frees both.
        unsafe {
            let node = (*shared).node.get();
            bindings::device_initialize(device);
            bindings::cdev_init(node, file_operations);
            (*node).owner = THIS_MODULE;
            (*device).type_ = Self::TYPE;
            (*device).class = place.class.class;
            (*device).parent = place.parent.map_or(ptr::null_mut(), |parent| parent.0);
            (*device).devt = number;
            (*device).groups = groups.as_raw();
            (*device).driver_data = shared.cast();

            to_result(bindings::dev_set_name(
                device,
                c"%s".as_char_ptr(),
                name.as_char_ptr(),
            ))
            .and_then(|()| to_result(bindings::cdev_device_add(node, device)))
            .inspect_err(|_| bindings::put_device(device))?;
            // INVARIANT: The device was just added, and its first reference is ours.
            Ok(Self(NonNull::new_unchecked(shared)))
        }
    }

    /// Borrows the device.
    pub fn get(&self) -> DeviceRef<'_> {
        // SAFETY: The device is added until `self` is dropped.
        unsafe { DeviceRef::new(self.0.as_ref().device) }
    }

    /// # Safety
    ///
    /// Only the driver core may call this, for a device of `Self::TYPE`.
    unsafe extern "C" fn uevent_callback(
        device: *const bindings::device,
        uevent: *mut bindings::kobj_uevent_env,
    ) -> c_int {
        // SAFETY: The driver data is a `Shared<T>`. The environment is lent to us alone, and the
        // class has had its turn.
        let (shared, uevent) = unsafe {
            let shared = &*(*device).driver_data.cast::<Shared<T>>();
            if let Some(members) = shared.class.members {
                (members.begin_uevent)(uevent);
            }
            (shared, &mut *uevent.cast())
        };
        shared
            .data
            .describe(uevent)
            .map_or_else(Error::to_errno, |()| 0)
    }

    /// # Safety
    ///
    /// Only the driver core may call this, for a device of `Self::TYPE`.
    unsafe extern "C" fn release_callback(device: *mut bindings::device) {
        // SAFETY: `add` leaked the device and this box, and the last reference to them is gone.
        unsafe {
            let shared = KBox::<Shared<T>>::from_raw((*device).driver_data.cast());
            shared.class.free_device(device);
        }
    }

    /// # Safety
    ///
    /// Only the VFS may call this, for the node of a `Device<T>`.
    unsafe extern "C" fn open_callback(
        inode: *mut bindings::inode,
        file: *mut bindings::file,
    ) -> c_int {
        // SAFETY: The inode is that of the `cdev` in a `Shared<T>`. An open file holds the `cdev`,
        // and the `cdev` holds the device.
        let shared = unsafe {
            let node = Opaque::cast_from(bindings::ext_inode_cdev(inode)).cast_mut();
            let shared = container_of!(node, Shared<T>, node);
            (*file).private_data = shared.cast();
            &*shared
        };
        shared.data.open().map_or_else(Error::to_errno, |()| 0)
    }

    /// # Safety
    ///
    /// Only the VFS may call this, for a file that `open_callback` opened.
    unsafe extern "C" fn ioctl_callback(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: `open_callback` stored a `Shared<T>` that lives as long as the file.
        let (shared, mode) =
            unsafe { (&*(*file).private_data.cast::<Shared<T>>(), (*file).f_mode) };
        let call = Ioctl {
            command,
            argument: UserPtr::from_addr(argument),
            writable: mode & bindings::FMODE_WRITE != 0,
            on_partition: false,
        };
        T::ioctl(&shared.data, &call).unwrap_or_else(Error::to_errno) as c_long
    }

    /// # Safety
    ///
    /// Only io_uring may call this, for a file that `open_callback` opened.
    unsafe extern "C" fn uring_callback(raw: *mut bindings::io_uring_cmd, flags: c_uint) -> c_int {
        // SAFETY: `open_callback` stored a `Shared<T>` that lives as long as the file, which is
        // held during the call.
        unsafe {
            let shared = &*(*(*raw).file).private_data.cast::<Shared<T>>();
            uring::issue(raw, flags, |command| {
                T::uring_command(&shared.data, command)
            })
        }
    }
}

impl<T: Operations> Drop for Device<T> {
    fn drop(&mut self) {
        let shared = self.0.as_ptr();
        // SAFETY: By the type invariant the device is added and we own a reference.
        unsafe {
            bindings::cdev_device_del((*shared).node.get(), (*shared).device);
            bindings::put_device((*shared).device);
        }
    }
}
