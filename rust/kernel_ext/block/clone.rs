// SPDX-License-Identifier: GPL-2.0

//! The clones that go to a path disk in place of a bio.

use crate::bindings;

/// A clone that is forwarded in place of a bio, and what is kept between attempts.
#[repr(C)]
pub(super) struct BioClone<D = ()> {
    pub(super) clone: bindings::bio,
    pub(super) original: *mut bindings::bio,
    /// The `uptime_ns` at which the original was submitted, as far as that is known.
    pub(super) submitted_ns: u64,
    /// Whether a clone has been sent to a path disk yet.
    pub(super) was_forwarded: bool,
    /// How many sectors of a zoned write earlier clones have written.
    pub(super) done: u32,
    /// Where the next clone starts if this one succeeds, or 0 if this is the last.
    pub(super) next: u32,
    /// Whether the end of the bio is reported to the driver.
    pub(super) is_tracked: bool,
    /// Whether the last clone of a zoned write got no answer.
    pub(super) is_unanswered: bool,
    /// The driver's. It comes last, so that the rest is in the same place whatever its type.
    pub(super) data: D,
}

/// # Safety
///
/// `bio` must be valid.
#[inline]
pub(super) unsafe fn is_clone(bio: *mut bindings::bio) -> bool {
    // SAFETY: The bio is valid.
    unsafe { (*bio).bi_opf & bindings::REQ_DRV != 0 }
}

/// The bio that `bio` stands in for, or else itself.
///
/// # Safety
///
/// `bio` must be valid, must have come through a head disk, and must not be a split of a clone.
#[inline]
pub(super) unsafe fn original_of(bio: *mut bindings::bio) -> *mut bindings::bio {
    // SAFETY: A bio with `REQ_DRV` that is not a split is at the start of a `BioClone`.
    unsafe {
        if is_clone(bio) {
            (*bio.cast::<BioClone>()).original
        } else {
            bio
        }
    }
}
