// SPDX-License-Identifier: GPL-2.0

//! Which sectors a bio or a request changes, and who else may change them.

use super::{
    gendisk::SECTOR_SHIFT,
    zone_order::ZoneOrder, //
};
use crate::bindings;
use core::{
    marker::PhantomData,
    ops::Range, //
};

/// The sectors that the operation in `flags` changes. On a zoned disk that is its whole zone.
pub(super) fn changed_by(
    flags: bindings::blk_opf_t,
    (sector, bytes): (u64, u32),
    zones: Option<&ZoneOrder>,
) -> Range<u64> {
    match (flags & bindings::REQ_OP_MASK, zones) {
        (bindings::REQ_OP_READ | bindings::REQ_OP_FLUSH, _) => 0..0,
        (bindings::REQ_OP_WRITE, _) if bytes == 0 => 0..0,
        (bindings::REQ_OP_ZONE_RESET_ALL, _) => 0..u64::MAX,
        (_, None) => sector..sector.saturating_add((bytes >> SECTOR_SHIFT).into()),
        (_, Some(zones)) => {
            let (mask, sectors) = (u64::from(zones.zone_sectors) - 1, bytes >> SECTOR_SHIFT);
            let last = sector.saturating_add(sectors.saturating_sub(1).into());
            sector & !mask..(last | mask).saturating_add(1)
        }
    }
}

/// Those who have a head disk open.
///
/// # Invariants
///
/// The disk is valid throughout `'a`.
#[derive(Clone, Copy)]
pub struct Openers<'a>(*mut bindings::gendisk, PhantomData<&'a ()>);

impl Openers<'_> {
    /// # Safety
    ///
    /// `disk` must stay valid for as long as the result is used.
    pub(super) unsafe fn of(disk: *mut bindings::gendisk) -> Self {
        Self(disk, PhantomData)
    }

    /// Whether nobody has the disk or a partition open.
    pub fn is_empty(self) -> bool {
        // SAFETY: The disk is valid by the type invariant.
        unsafe { bindings::ext_disk_openers(self.0) == 0 }
    }

    /// Whether ext4 or XFS is mounted directly on all of `sectors`. Any context.
    pub fn has_local_file_system(self, sectors: Range<u64>) -> bool {
        // SAFETY: The disk is valid by the type invariant.
        let magic = unsafe { bindings::ext_disk_fs_magic(self.0, sectors.start, sectors.end) };
        [bindings::EXT4_SUPER_MAGIC, bindings::XFS_SUPER_MAGIC].contains(&magic)
    }
}
