// SPDX-License-Identifier: GPL-2.0

//! The kernel's library for self-encrypting drives. Without `CONFIG_BLK_SED_OPAL` it serves no
//! ioctl.
//!
//! C header: `include/linux/sed-opal.h`

use crate::{
    bindings,
    device::Ioctl, //
};
use core::{
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// Carries security protocol messages to a device. Each method gives 0 or the device's own status.
pub trait Channel {
    /// Sends `message`.
    fn send(&self, protocol: u8, specific: u16, message: &[u8]) -> Result<u16>;

    /// Fills `message`.
    fn receive(&self, protocol: u8, specific: u16, message: &mut [u8]) -> Result<u16>;
}

/// Where the library's callback finds the `&dyn Channel` of the call that is in progress.
type ChannelSlot = KBox<Opaque<*const c_void>>;

/// The library's state for one device. Dropping it sleeps.
///
/// # Invariants
///
/// We own `device`, whose callback data is `channel`.
pub struct Opal {
    device: NonNull<bindings::opal_dev>,
    channel: ChannelSlot,
}

// SAFETY: The state is not tied to a thread, and the channel is used only during a call.
unsafe impl Send for Opal {}

impl Opal {
    /// Whether `call` is for [`ioctl`](Self::ioctl).
    pub fn serves(call: &Ioctl) -> bool {
        // SAFETY: This only compares numbers.
        unsafe { bindings::ext_is_sed_ioctl(call.command) }
    }

    /// Asks the device what it can do. Fails with `EOPNOTSUPP` unless that is Opal. Sleeps.
    pub fn discover(channel: &dyn Channel) -> Result<Self> {
        let slot: ChannelSlot = KBox::new(Opaque::new(ptr::from_ref(&channel).cast()), GFP_KERNEL)?;
        // SAFETY: The slot leads to `channel` during the call.
        let device = unsafe { bindings::ext_init_opal_dev(slot.get().cast(), Some(exchange)) };
        Ok(Self {
            device: NonNull::new(device).ok_or(EOPNOTSUPP)?,
            channel: slot,
        })
    }

    /// Serves an ioctl. Sleeps.
    pub fn ioctl(&mut self, channel: &dyn Channel, call: &Ioctl) -> Result<i32> {
        let (device, argument) = (self.device.as_ptr(), call.argument.as_const_ptr().addr());
        // SAFETY: The device and the slot are ours alone, and the slot leads to `channel` during
        // the call. The library checks the user's address.
        let result = unsafe {
            *self.channel.get() = ptr::from_ref(&channel).cast();
            bindings::ext_sed_ioctl(device, call.command, argument)
        };
        to_result(result).map(|()| result)
    }
}

impl Drop for Opal {
    fn drop(&mut self) {
        // SAFETY: We own the device. Freeing it sends nothing.
        unsafe { bindings::ext_free_opal_dev(self.device.as_ptr()) };
    }
}

/// # Safety
///
/// Only the library may call this, during a call of [`Opal`].
unsafe extern "C" fn exchange(
    slot: *mut c_void,
    specific: u16,
    protocol: u8,
    buffer: *mut c_void,
    length: usize,
    send: bool,
) -> c_int {
    let buffer = buffer.cast::<u8>();
    // SAFETY: The slot leads to the caller's channel, and the buffer is lent to us alone. The
    // library has written all of one to send; one to fill is initialised here.
    let status = unsafe {
        let channel = **slot.cast::<*const &dyn Channel>();
        if send {
            channel.send(protocol, specific, slice::from_raw_parts(buffer, length))
        } else {
            buffer.write_bytes(0, length);
            channel.receive(
                protocol,
                specific,
                slice::from_raw_parts_mut(buffer, length),
            )
        }
    };
    status.map_or_else(Error::to_errno, c_int::from)
}
