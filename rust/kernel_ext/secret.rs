// SPDX-License-Identifier: GPL-2.0

//! Memory that holds secrets.

use crate::bindings;
use core::ops::{
    Deref,
    DerefMut, //
};
use kernel::{
    alloc::AllocError,
    prelude::*, //
};

/// Bytes that are wiped when they are dropped.
///
/// They are on the heap and never grow, so no move leaves a copy behind. They are physically
/// contiguous, as a scatter list needs.
pub struct Wiped(KVec<u8>);

impl Wiped {
    /// Allocates `length` zeros. Sleeps.
    pub fn zeroed(length: usize) -> Result<Self, AllocError> {
        KVec::from_elem(0, length, GFP_KERNEL).map(Self)
    }

    /// Copies `bytes`. Sleeps.
    pub fn copy_of(bytes: &[u8]) -> Result<Self, AllocError> {
        let mut copy = Self::zeroed(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }
}

impl Deref for Wiped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Wiped {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Wiped {
    fn drop(&mut self) {
        wipe(self);
    }
}

/// Writes zeros over `bytes`, even if nothing reads them afterwards.
pub fn wipe(bytes: &mut [u8]) {
    // SAFETY: The pointer and length come from one slice.
    unsafe { bindings::ext_memzero_explicit(bytes.as_mut_ptr().cast(), bytes.len()) };
}
