// SPDX-License-Identifier: GPL-2.0

//! What head disks and path disks both do with a `struct gendisk`.

use crate::bindings;
use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    str::Formatter, //
};

/// The size of the sectors in which the block layer counts, as a shift.
pub const SECTOR_SHIFT: u32 = 9;

pub(super) type DiskName = [u8; 32];

pub(super) fn disk_name(name: &dyn Display) -> Result<DiskName> {
    let mut bytes = DiskName::default();
    let [text @ .., _terminator] = &mut bytes;
    write!(Formatter::new(text), "{name}")?;
    Ok(bytes)
}

/// # Safety
///
/// `disk` must be valid.
pub(super) unsafe fn device_of(disk: *mut bindings::gendisk) -> *mut bindings::device {
    // SAFETY: A valid disk has a valid `part0`.
    unsafe { &raw mut (*(*disk).part0).bd_device }
}
