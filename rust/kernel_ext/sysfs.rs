// SPDX-License-Identifier: GPL-2.0

//! Device attributes.
//!
//! C header: `include/linux/sysfs.h`
//!
//! A device that shows [`Groups<T>`] has the address of an `Arc<T>` as its driver data, from before
//! its attributes appear until they are gone.

use crate::{
    bindings,
    module::InUse, //
};
use core::{
    marker::PhantomData,
    mem,
    ptr,
    slice, //
};
use kernel::{
    container_of,
    fmt::Write,
    page::PAGE_SIZE,
    prelude::*,
    str::{
        as_char_ptr_in_const_context,
        Formatter, //
    },
    sync::Arc, //
};

/// Writes the text of an attribute, without the final newline. May sleep.
pub type Show<T> = fn(&Arc<T>, &mut dyn Write) -> Result;

/// Takes what was written to an attribute. May sleep.
pub type Store<T> = fn(&Arc<T>, &[u8]) -> Result;

/// One file in the directory of a device whose data is a `T`.
#[repr(C)]
pub struct Attribute<T> {
    raw: bindings::device_attribute,
    show: Option<Show<T>>,
    store: Option<Store<T>>,
    visible: Option<fn(&T) -> bool>,
    outlasts_device: bool,
    is_secret: bool,
}

// SAFETY: An attribute is never written, and its pointers are to static data.
unsafe impl<T> Sync for Attribute<T> {}

impl<T> Attribute<T> {
    const fn new(name: &'static CStr, show: Option<Show<T>>, store: Option<Store<T>>) -> Self {
        // SAFETY: All zeroes is a valid `device_attribute`.
        let mut raw: bindings::device_attribute = unsafe { mem::zeroed() };
        raw.attr.name = as_char_ptr_in_const_context(name);
        if show.is_some() {
            raw.attr.mode |= 0o444;
            raw.__bindgen_anon_1.show = Some(Self::show_callback);
        }
        if store.is_some() {
            raw.attr.mode |= 0o200;
            raw.__bindgen_anon_2.store = Some(Self::store_callback);
        }
        Self {
            raw,
            show,
            store,
            visible: None,
            outlasts_device: false,
            is_secret: false,
        }
    }

    /// A file that everyone can read.
    pub const fn read_only(name: &'static CStr, show: Show<T>) -> Self {
        Self::new(name, Some(show), None)
    }

    /// A file that everyone can read and root can write.
    pub const fn read_write(name: &'static CStr, show: Show<T>, store: Store<T>) -> Self {
        Self::new(name, Some(show), Some(store))
    }

    /// A file that only root can read and write. The kernel's copy of what is written is wiped.
    pub const fn secret(name: &'static CStr, show: Show<T>, store: Store<T>) -> Self {
        let mut attribute = Self::read_write(name, show, store);
        attribute.raw.attr.mode = 0o600;
        attribute.is_secret = true;
        attribute
    }

    /// A file that root writes to start something. Removing the device does not wait for `store`,
    /// which may therefore wait for the removal.
    pub const fn command(name: &'static CStr, store: Store<T>) -> Self {
        let mut attribute = Self::new(name, None, Some(store));
        attribute.outlasts_device = true;
        attribute
    }

    /// Leaves the file out unless `visible` holds when the device is added.
    pub const fn only_if(mut self, visible: fn(&T) -> bool) -> Self {
        self.visible = Some(visible);
        self
    }

    /// # Safety
    ///
    /// `attribute` must be an `Attribute<T>`, and `device` must show it throughout `'a`.
    unsafe fn resolve<'a>(
        device: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
    ) -> (&'a Self, &'a Arc<T>) {
        // SAFETY: `raw` is first in `Self`, and the driver data is as the module describes.
        unsafe { (&*attribute.cast(), &*(*device).driver_data.cast()) }
    }

    /// # Safety
    ///
    /// Only sysfs may call this, for an `Attribute<T>`.
    unsafe extern "C" fn show_callback(
        device: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: sysfs keeps the file in place during the call.
        let (attribute, data) = unsafe { Self::resolve(device, attribute) };
        // SAFETY: sysfs lends a zeroed page.
        let mut text = Formatter::new(unsafe { slice::from_raw_parts_mut(page, PAGE_SIZE - 1) });
        let shown = attribute
            .show
            .map_or(Err(EIO), |show| show(data, &mut text));
        match shown.and_then(|()| Ok(text.write_str("\n")?)) {
            // CAST: The text fits in a page.
            Ok(()) => text.bytes_written() as isize,
            Err(error) => error.to_errno() as isize,
        }
    }

    /// # Safety
    ///
    /// Only sysfs may call this, for an `Attribute<T>`.
    unsafe extern "C" fn store_callback(
        device: *mut bindings::device,
        raw: *mut bindings::device_attribute,
        buffer: *const c_char,
        length: usize,
    ) -> isize {
        // SAFETY: sysfs keeps the file in place until the protection is broken below, and `data`
        // is not used after that. The attribute is static.
        let (attribute, data) = unsafe { Self::resolve(device, raw) };
        // SAFETY: sysfs lends `length` bytes.
        let text = unsafe { slice::from_raw_parts(buffer, length) };
        let store = attribute.store.unwrap_or(|_, _| Err(EIO));
        let stored = if attribute.outlasts_device {
            let (_module, data) = (InUse::new(), data.clone());
            // SAFETY: This is the store method of that attribute of that device.
            let node = unsafe {
                bindings::sysfs_break_active_protection(&raw mut (*device).kobj, raw.cast())
            };
            if node.is_null() {
                return ENODEV.to_errno() as isize;
            }
            let stored = store(&data, text);
            // SAFETY: `node` is from the matching call above.
            unsafe { bindings::sysfs_unbreak_active_protection(node) };
            stored
        } else {
            store(data, text)
        };
        if attribute.is_secret {
            // SAFETY: The bytes are kernfs's own copy on the heap, made for this write and not read
            // again. `text` is no longer in use.
            unsafe { bindings::ext_memzero_explicit(buffer.cast_mut().cast(), length) };
        }
        // CAST: sysfs passes at most a page.
        stored.map_or_else(|error| error.to_errno() as isize, |()| length as isize)
    }

    /// # Safety
    ///
    /// Only sysfs may call this, for an `Attribute<T>` of a device.
    unsafe extern "C" fn mode_callback(
        object: *mut bindings::kobject,
        attribute: *mut bindings::attribute,
        _index: c_int,
    ) -> bindings::umode_t {
        // SAFETY: The object is a device that is being added with this attribute.
        let (attribute, data) = unsafe {
            Self::resolve(
                container_of!(object, bindings::device, kobj),
                attribute.cast(),
            )
        };
        match attribute.visible {
            Some(visible) if !visible(data) => 0,
            _ => attribute.raw.attr.mode,
        }
    }
}

/// Attributes in the device's own directory, or in a named one below it.
pub type Group<T> = (Option<&'static CStr>, &'static [Attribute<T>]);

/// All the attributes of one kind of device, in the form that the driver core takes.
///
/// # Invariants
///
/// `table` is a null-terminated list of pointers into `_groups`, which point into `_attributes`.
pub struct Groups<T> {
    table: KVec<*const bindings::attribute_group>,
    _groups: KVec<bindings::attribute_group>,
    _attributes: KVec<*mut bindings::attribute>,
    _data: PhantomData<fn(T) -> T>,
}

// SAFETY: The tables are never written after `new`.
unsafe impl<T> Send for Groups<T> {}
// SAFETY: The tables are never written after `new`.
unsafe impl<T> Sync for Groups<T> {}

impl<T> Groups<T> {
    /// Builds the tables.
    pub fn new(described: &[Group<T>]) -> Result<Arc<Self>> {
        let mut attributes = KVec::new();
        for (name, members) in described {
            // sysfs looks for a command in the device's own directory.
            if name.is_some() && members.iter().any(|member| member.outlasts_device) {
                return Err(EINVAL);
            }
            for member in *members {
                attributes.push(ptr::from_ref(member).cast_mut().cast(), GFP_KERNEL)?;
            }
            attributes.push(ptr::null_mut(), GFP_KERNEL)?;
        }

        let mut groups = KVec::new();
        let mut next = attributes.as_mut_ptr();
        for (name, members) in described {
            let mut group = bindings::attribute_group {
                name: name.map_or(ptr::null(), |name| name.as_char_ptr()),
                ..Default::default()
            };
            group.__bindgen_anon_1.is_visible = Some(Attribute::<T>::mode_callback);
            group.__bindgen_anon_2.attrs = next;
            groups.push(group, GFP_KERNEL)?;
            next = next.wrapping_add(members.len() + 1);
        }

        let mut table = KVec::new();
        for group in &groups {
            table.push(ptr::from_ref(group), GFP_KERNEL)?;
        }
        table.push(ptr::null(), GFP_KERNEL)?;
        // INVARIANT: Each vector was complete before pointers into it were taken.
        let groups = Self {
            table,
            _groups: groups,
            _attributes: attributes,
            _data: PhantomData,
        };
        Ok(Arc::new(groups, GFP_KERNEL)?)
    }

    pub(crate) fn as_raw(&self) -> *mut *const bindings::attribute_group {
        self.table.as_ptr().cast_mut()
    }
}
