// SPDX-License-Identifier: GPL-2.0

//! Temperature sensors in `/sys/class/hwmon`.
//!
//! C header: `include/linux/hwmon.h`

use crate::{
    bindings,
    device::DeviceRef, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*, //
};

/// The most channels of one device.
pub const CHANNELS: usize = bindings::EXT_HWMON_CHANNELS as usize;

/// A file of a channel. Temperatures are in thousandths of a degree Celsius.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    /// `tempN_input`, which brings `tempN_label` with it.
    Input,
    /// `tempN_min`, which can be written.
    Min,
    /// `tempN_max`, which can be written.
    Max,
    /// `tempN_crit`.
    Critical,
    /// `tempN_alarm`, 0 or 1.
    Alarm,
}

impl Attribute {
    fn from_raw(attribute: u32) -> Result<Self> {
        Ok(match attribute {
            bindings::hwmon_temp_input => Self::Input,
            bindings::hwmon_temp_min => Self::Min,
            bindings::hwmon_temp_max => Self::Max,
            bindings::hwmon_temp_crit => Self::Critical,
            bindings::hwmon_temp_alarm => Self::Alarm,
            _ => return Err(EOPNOTSUPP),
        })
    }
}

/// A device's sensors. Channels count from 0. Reads and writes come one at a time, and may sleep.
pub trait Sensors: Send + Sync + 'static {
    /// The file `name`.
    const NAME: &'static CStr;
    /// The files `tempN_label`.
    const LABELS: [&'static CStr; CHANNELS];

    /// Whether there is such a file. It is asked only while the device is being registered.
    fn has(&self, channel: usize, attribute: Attribute) -> bool;

    /// Reads a file.
    fn read(&self, channel: usize, attribute: Attribute) -> Result<i64>;

    /// Writes one.
    fn write(&self, channel: usize, attribute: Attribute, value: i64) -> Result;
}

#[repr(C)]
struct Chip<T> {
    raw: bindings::ext_hwmon,
    sensors: T,
}

/// A hwmon device. Dropping it sleeps until no file is being read or written.
///
/// # Invariants
///
/// `device` is registered, we own it, and its data is `chip`.
pub struct Hwmon<T: Sensors> {
    device: *mut bindings::device,
    chip: *mut Chip<T>,
}

// SAFETY: A device is not tied to a thread, and the sensors are `Send` and `Sync`.
unsafe impl<T: Sensors> Send for Hwmon<T> {}

impl<T: Sensors> Hwmon<T> {
    /// Whether the kernel has `CONFIG_HWMON`.
    pub const IS_AVAILABLE: bool = cfg!(CONFIG_HWMON);

    /// Adds a device below `parent`. Sleeps.
    pub fn register(parent: DeviceRef<'_>, sensors: T) -> Result<Self> {
        let raw = bindings::ext_hwmon {
            mode: Some(Self::mode),
            read: Some(Self::read),
            write: Some(Self::write),
            label: Some(Self::label),
        };
        let chip = KBox::into_raw(KBox::new(Chip { raw, sensors }, GFP_KERNEL)?);
        // SAFETY: The parent is valid, and the device takes a reference to it. The name is static.
        // `chip` is freed only when no device has it.
        let device = unsafe {
            let device = bindings::ext_hwmon_register(parent.0, T::NAME.as_char_ptr(), chip.cast());
            from_err_ptr(device).inspect_err(|_| drop(KBox::from_raw(chip)))?
        };
        // INVARIANT: Established above.
        Ok(Self { device, chip })
    }

    /// # Safety
    ///
    /// `chip` must be a `Chip<T>` that lives throughout `'a`.
    unsafe fn sensors<'a>(chip: *const bindings::ext_hwmon) -> &'a T {
        // SAFETY: `raw` is first in a `Chip<T>`.
        unsafe { &(*chip.cast::<Chip<T>>()).sensors }
    }

    /// # Safety
    ///
    /// Only hwmon may call this, for a `Hwmon<T>`.
    unsafe extern "C" fn mode(
        chip: *const bindings::ext_hwmon,
        attribute: u32,
        channel: c_int,
    ) -> bindings::umode_t {
        // SAFETY: The chip outlives the registration.
        let sensors = unsafe { Self::sensors(chip) };
        match Attribute::from_raw(attribute) {
            Ok(attribute) if !sensors.has(channel as usize, attribute) => 0,
            Ok(Attribute::Min | Attribute::Max) => 0o644,
            Ok(_) => 0o444,
            Err(_) => 0,
        }
    }

    /// # Safety
    ///
    /// Only hwmon may call this, for a `Hwmon<T>`.
    unsafe extern "C" fn read(
        chip: *const bindings::ext_hwmon,
        attribute: u32,
        channel: c_int,
        value: *mut c_long,
    ) -> c_int {
        // SAFETY: The chip outlives the device's files, and `value` is lent to us alone.
        let (sensors, value) = unsafe { (Self::sensors(chip), &mut *value) };
        let read = Attribute::from_raw(attribute).and_then(|it| sensors.read(channel as usize, it));
        // CAST: The kernel has 64 bits.
        let stored = read.map(|read| *value = read as c_long);
        stored.map_or_else(Error::to_errno, |()| 0)
    }

    /// # Safety
    ///
    /// Only hwmon may call this, for a `Hwmon<T>`.
    unsafe extern "C" fn write(
        chip: *const bindings::ext_hwmon,
        attribute: u32,
        channel: c_int,
        value: c_long,
    ) -> c_int {
        // SAFETY: The chip outlives the device's files.
        let sensors = unsafe { Self::sensors(chip) };
        Attribute::from_raw(attribute)
            .and_then(|attribute| sensors.write(channel as usize, attribute, value as i64))
            .map_or_else(Error::to_errno, |()| 0)
    }

    extern "C" fn label(channel: c_int) -> *const c_char {
        let label = T::LABELS.get(channel as usize).copied();
        label.unwrap_or(c"").as_char_ptr()
    }
}

impl<T: Sensors> Drop for Hwmon<T> {
    fn drop(&mut self) {
        // SAFETY: We own both. Removing the device's files waits for their callbacks.
        unsafe {
            bindings::ext_hwmon_unregister(self.device);
            drop(KBox::from_raw(self.chip));
        }
    }
}
