// SPDX-License-Identifier: GPL-2.0

//! Lists of bios, linked through `bi_next`.
//!
//! C header: `include/linux/bio.h`

use super::discard::Discarded;
use crate::bindings;
use core::ptr::NonNull;

/// A first-in, first-out list of bios. Dropping it leaks them.
///
/// # Invariants
///
/// The list is a valid `bio_list` of bios that its holder owns.
#[derive(Default)]
pub(super) struct BioList(bindings::bio_list);

// SAFETY: A bio may be ended on any thread.
unsafe impl Send for BioList {}

impl BioList {
    pub(super) fn is_empty(&self) -> bool {
        self.0.head.is_null()
    }

    pub(super) fn discarded(&self) -> Discarded<'_> {
        // SAFETY: The list owns its bios by the type invariant, and is borrowed.
        unsafe { Discarded::starting_at(self.0.head) }
    }

    /// # Safety
    ///
    /// The caller must own `bio`, which is on no list, and gives it up.
    pub(super) unsafe fn push(&mut self, bio: *mut bindings::bio) {
        // SAFETY: The list is valid by the type invariant, and the bio is the caller's to give.
        unsafe { bindings::ext_bio_list_add(&mut self.0, bio) };
    }

    /// Moves the bios of `other` to the end.
    pub(super) fn append(&mut self, other: &mut Self) {
        // SAFETY: Both lists are valid by the type invariant.
        unsafe { bindings::ext_bio_list_merge_init(&mut self.0, &mut other.0) };
    }

    /// Takes the oldest bio, which the caller then owns.
    pub(super) fn pop(&mut self) -> Option<*mut bindings::bio> {
        // SAFETY: The list is valid by the type invariant.
        NonNull::new(unsafe { bindings::ext_bio_list_pop(&mut self.0) }).map(NonNull::as_ptr)
    }

    /// Takes the bios of `request`.
    ///
    /// # Safety
    ///
    /// The caller must own `request`.
    pub(super) unsafe fn steal(request: *mut bindings::request) -> Self {
        let mut list = Self::default();
        // SAFETY: The request, and so its bios, are the caller's.
        unsafe { bindings::blk_steal_bios(&mut list.0, request) };
        list
    }
}
