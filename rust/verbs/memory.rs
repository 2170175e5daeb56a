// SPDX-License-Identifier: GPL-2.0

//! Memory that an adapter may read and write.

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use crate::bindings as c;

/// Registered memory.
///
/// # Invariants
///
/// `bytes` is a leaked box, registered as `region`. No reference to it is ever formed, because the
/// adapter may be using it; at worst, a copy made at the wrong time gets the wrong bytes.
pub(crate) struct Memory {
    bytes: NonNull<[u8]>,
    region: NonNull<c::ibv_mr>,
}

// SAFETY: It owns both of its pointers, and neither is tied to a thread.
unsafe impl Send for Memory {}

impl Memory {
    /// Registers `len` zeroed bytes.
    ///
    /// # Safety
    ///
    /// `domain` must be valid, and outlive the result.
    pub(crate) unsafe fn new(domain: *mut c::ibv_pd, len: usize, access: u32) -> io::Result<Self> {
        let bytes = NonNull::from(Box::leak(vec![0u8; len].into_boxed_slice()));
        // SAFETY: The domain is valid, and the bytes are freed only after deregistration.
        let region = unsafe { c::ibv_reg_mr(domain, bytes.as_ptr().cast(), len as _, access as _) };
        let Some(region) = NonNull::new(region) else {
            let error = io::Error::last_os_error();
            // SAFETY: This is the box leaked above, which nothing else knows of.
            drop(unsafe { Box::from_raw(bytes.as_ptr()) });
            return Err(error);
        };
        Ok(Self { bytes, region })
    }

    /// Returns the address of `range`.
    ///
    /// # Panics
    ///
    /// Panics, as do the methods below, if `range` is not inside the memory.
    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.bytes.len());
        self.bytes.as_ptr().cast::<u8>().wrapping_add(range.start)
    }

    pub(crate) fn element(&self, range: Range<usize>) -> c::ibv_sge {
        c::ibv_sge {
            addr: self.start_of(&range) as u64,
            length: range.len() as u32,
            // SAFETY: The region is valid, by the invariants.
            lkey: unsafe { (*self.region.as_ptr()).lkey },
        }
    }

    pub(crate) fn store(&mut self, offset: usize, data: &[u8]) {
        let start = self.start_of(&(offset..offset + data.len()));
        // SAFETY: The range is inside the memory, which no reference can point into.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), start, data.len()) };
    }

    /// Appends the bytes in `range` to `data`.
    pub(crate) fn load(&self, range: Range<usize>, data: &mut Vec<u8>) {
        let start = self.start_of(&range);
        data.reserve(range.len());
        // SAFETY: The range is inside the memory, and the copy initializes the room just reserved.
        unsafe {
            ptr::copy_nonoverlapping(start, data.as_mut_ptr().add(data.len()), range.len());
            data.set_len(data.len() + range.len());
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: The region is valid, and not used again.
        if unsafe { c::ibv_dereg_mr(self.region.as_ptr()) } == 0 {
            // SAFETY: The bytes are a leaked box, which the adapter can no longer reach.
            drop(unsafe { Box::from_raw(self.bytes.as_ptr()) });
        }
    }
}
