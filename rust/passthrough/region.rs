// SPDX-License-Identifier: GPL-2.0

//! Memory that the kernel may read and write at any time.

use std::ops::Range;
use std::{io, ptr};

const PAGE: usize = 4096;

#[cfg(target_arch = "x86_64")]
const LOW_ADDRESSES: i32 = libc::MAP_32BIT;
#[cfg(not(target_arch = "x86_64"))]
const LOW_ADDRESSES: i32 = 0;

/// Bytes that stay mapped until the process ends, where a 32-bit program could have them.
///
/// The mapping ends with a page that cannot be accessed, which a new region touches.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    address: usize,
    size: usize,
}

impl Region {
    /// Maps `size` zero bytes.
    ///
    /// # Panics
    ///
    /// Panics if there is no room.
    pub fn new(size: usize) -> Self {
        let usable = size.next_multiple_of(PAGE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | LOW_ADDRESSES;
        // SAFETY: This makes a new mapping, and changes only that.
        let start = unsafe {
            let start = libc::mmap(
                ptr::null_mut(),
                usable + PAGE,
                libc::PROT_NONE,
                flags,
                -1,
                0,
            );
            let is_mapped = start != libc::MAP_FAILED
                && libc::mprotect(start, usable, libc::PROT_READ | libc::PROT_WRITE) == 0;
            assert!(is_mapped, "cannot map: {}", io::Error::last_os_error());
            start
        };
        Self {
            address: start.expose_provenance() + usable - size,
            size,
        }
    }

    /// Maps a copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let region = Self::new(bytes.len());
        region.write(bytes);
        region
    }

    /// Returns the size in bytes.
    pub fn size(self) -> usize {
        self.size
    }

    /// Returns the bytes in `range`.
    ///
    /// # Panics
    ///
    /// Panics unless they are in the region.
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.size);
        Self {
            address: self.address + range.start,
            size: range.len(),
        }
    }

    /// Returns a copy of the contents.
    pub fn read(self) -> Vec<u8> {
        let mut bytes = vec![0; self.size];
        // SAFETY: Both ranges are mapped, and no reference to the region exists.
        unsafe { ptr::copy_nonoverlapping(self.start(), bytes.as_mut_ptr(), self.size) };
        bytes
    }

    /// Overwrites the start with `bytes`.
    ///
    /// # Panics
    ///
    /// Panics unless they fit.
    pub fn write(self, bytes: &[u8]) {
        assert!(bytes.len() <= self.size);
        // SAFETY: Both ranges are mapped, and no reference to the region exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start(), bytes.len()) };
    }

    pub(crate) fn start(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    pub(crate) fn address(self) -> u64 {
        self.address as u64
    }
}
