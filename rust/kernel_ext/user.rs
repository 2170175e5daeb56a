// SPDX-License-Identifier: GPL-2.0

//! A caller's data buffer, to copy or to pin.
//!
//! C header: `include/linux/uio.h`

use crate::bindings;
use core::{
    marker::PhantomData,
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    uaccess::UserSlice, //
};

/// The bits that must be clear in the address and the length of each piece of memory that a request
/// uses without a copy. Every disk has this as its `dma_alignment`.
pub(crate) const DMA_ALIGNMENT: u32 = 3;

/// Where a caller says that its data is.
#[derive(Clone, Copy)]
pub struct Span {
    /// The address of the data, or of the vectors.
    pub address: u64,
    /// How many bytes there are, or how many vectors.
    pub length: u32,
    /// Whether this is an array of `struct iovec`.
    pub vectored: bool,
}

/// What the kernel does with a caller's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It takes data from there.
    Read,
    /// It puts data there.
    Write,
}

impl Access {
    pub(crate) fn direction(self) -> u32 {
        match self {
            Self::Read => bindings::ITER_SOURCE,
            Self::Write => bindings::ITER_DEST,
        }
    }
}

/// Memory of the current process. Using it may fault, and so wait for any I/O.
///
/// # Invariants
///
/// `iter` is made for `access`. If `registered`, it is over pages that stay valid during `'a`.
/// Otherwise it is over user addresses, which are in `_vectors` if there are several.
pub struct UserMemory<'a> {
    iter: bindings::iov_iter,
    _vectors: KVec<bindings::iovec>,
    access: Access,
    registered: bool,
    _call: PhantomData<&'a ()>,
}

impl<'a> UserMemory<'a> {
    /// The memory that an argument of the current system call describes.
    pub fn new(span: Span, access: Access) -> Result<Self> {
        // SAFETY: This only reads the current task.
        Self::import(span, access, unsafe { bindings::ext_in_compat_syscall() })
    }

    /// If `compat`, addresses and vectors are those of a 32-bit program.
    pub(crate) fn import(span: Span, access: Access, compat: bool) -> Result<Self> {
        // CAST: A 32-bit kernel ignores the high half too, which sign extension may have filled.
        let address = if compat {
            span.address as u32 as usize
        } else {
            span.address as usize
        };
        let (mut iter, mut vectors) = (bindings::iov_iter::default(), KVec::new());
        if span.vectored {
            vectors = read_vectors(UserPtr::from_addr(address), span.length, compat)?;
            let total = vectors
                .iter()
                .try_fold(0, |sum: usize, vector| sum.checked_add(vector.iov_len));
            let total = total.filter(|total| i32::try_from(*total).is_ok());
            let (first, count) = (vectors.as_ptr(), vectors.len());
            let total = total.ok_or(EINVAL)?;
            // SAFETY: The vectors add up to `total`. Their addresses are checked as they are used.
            unsafe { bindings::iov_iter_init(&mut iter, access.direction(), first, count, total) };
        } else {
            let (start, length) = (ptr::without_provenance_mut(address), span.length as usize);
            // SAFETY: `iter` is valid for writes, and the function checks the range.
            to_result(unsafe {
                bindings::import_ubuf(access.direction() as c_int, start, length, &mut iter)
            })?;
        }
        // INVARIANT: Established above. Moving the vector does not move its elements.
        Ok(Self {
            iter,
            _vectors: vectors,
            access,
            registered: false,
            _call: PhantomData,
        })
    }

    /// # Safety
    ///
    /// `iter` must be made for `access`, over `bio_vec`s that stay valid during `'a`.
    pub(crate) unsafe fn registered(iter: bindings::iov_iter, access: Access) -> Self {
        Self {
            iter,
            _vectors: KVec::new(),
            access,
            registered: true,
            _call: PhantomData,
        }
    }

    /// How many bytes have not been read or written yet.
    pub fn remaining(&self) -> usize {
        // SAFETY: The iterator is valid by the type invariant.
        unsafe { bindings::ext_iov_iter_count(&self.iter) }
    }

    /// Whether a request can be made of this once it is pinned. The block layer has to copy
    /// misaligned memory, and does that only up to a number of pieces.
    pub fn can_be_mapped(&self) -> bool {
        // SAFETY: The iterator is valid by the type invariant.
        unsafe {
            bindings::iov_iter_alignment(&self.iter) & DMA_ALIGNMENT as c_ulong == 0
                || bindings::ext_iov_iter_npages(&self.iter).unsigned_abs() <= bindings::UIO_MAXIOV
        }
    }

    /// Fills `to` with the next bytes.
    pub fn read(&mut self, to: &mut [u8]) -> Result {
        let (start, length) = (to.as_mut_ptr().cast(), to.len());
        let is_whole = self.access == Access::Read
            // SAFETY: The iterator is a valid source, and the pointer and length are one slice's.
            && unsafe { bindings::ext_copy_from_iter(start, length, &mut self.iter) } == length;
        is_whole.then_some(()).ok_or(EFAULT)
    }

    /// Makes `from` the next bytes.
    pub fn write(&mut self, from: &[u8]) -> Result {
        let (start, length) = (from.as_ptr().cast(), from.len());
        let is_whole = self.access == Access::Write
            // SAFETY: The iterator is a valid destination, and the pointer and length are one
            // slice's.
            && unsafe { bindings::ext_copy_to_iter(start, length, &mut self.iter) } == length;
        is_whole.then_some(()).ok_or(EFAULT)
    }

    /// Faults the remaining bytes in, and keeps them in place.
    pub fn pin(mut self) -> Result<PinnedMemory<'a>> {
        const BATCH: usize = 32;

        let mut pins = Pins {
            pieces: KVVec::new(),
            dirty: false,
        };
        let length = self.remaining();
        if !self.registered && length != 0 {
            // SAFETY: The iterator is valid by the type invariant.
            let pages = unsafe { bindings::ext_iov_iter_npages(&self.iter) };
            pins.pieces.reserve(pages.try_into()?, GFP_KERNEL_ACCOUNT)?;
            while self.remaining() != 0 {
                let mut batch = [ptr::null_mut(); BATCH];
                let (mut list, mut offset) = (batch.as_mut_ptr(), 0);
                let room = BATCH.min(pins.pieces.capacity() - pins.pieces.len());
                // SAFETY: The iterator is valid, and the list has room for so many pages.
                let taken = unsafe {
                    let (iter, room) = (&mut self.iter, room as u32);
                    bindings::iov_iter_extract_pages(iter, &mut list, length, room, 0, &mut offset)
                };
                match usize::try_from(taken) {
                    Ok(0) => return Err(EFAULT),
                    Ok(taken) => pins.adopt(&batch, offset, taken)?,
                    // CAST: It is an errno.
                    Err(_) => return Err(Error::from_errno(taken as c_int)),
                }
            }
            let (first, count) = (pins.pieces.as_ptr(), pins.pieces.len());
            let direction = self.access.direction();
            // SAFETY: The pieces add up to `length`.
            unsafe { bindings::iov_iter_bvec(&mut self.iter, direction, first, count, length) };
        }
        // INVARIANT: The iterator is the registered one, is empty, or was just made.
        Ok(PinnedMemory {
            iter: self.iter,
            pins,
            access: self.access,
            registered: self.registered,
            _call: PhantomData,
        })
    }
}

fn read_vectors(address: UserPtr, count: u32, compat: bool) -> Result<KVec<bindings::iovec>> {
    if count > bindings::UIO_MAXIOV {
        return Err(EINVAL);
    }
    let word_size = if compat { 4 } else { 8 };
    let mut reader = UserSlice::new(address, count as usize * 2 * word_size).reader();
    let mut word = || match compat {
        true => reader.read::<u32>().map(|word| word as usize),
        false => reader.read::<usize>(),
    };
    let mut vectors = KVec::with_capacity(count as usize, GFP_KERNEL)?;
    for _ in 0..count {
        let vector = bindings::iovec {
            iov_base: ptr::without_provenance_mut(word()?),
            iov_len: word()?,
        };
        vectors.push(vector, GFP_KERNEL)?;
    }
    Ok(vectors)
}

/// Pinned user pages. Dropping them sleeps.
///
/// # Invariants
///
/// Each piece lies within one page, on which we own one pin.
pub(crate) struct Pins {
    pieces: KVVec<bindings::bio_vec>,
    /// Whether the pages may have been written. Marking them so can wait for their I/O.
    pub(crate) dirty: bool,
}

impl Pins {
    /// Takes over the pins on `length` bytes that start `offset` bytes into the first of `pages`.
    fn adopt(
        &mut self,
        pages: &[*mut bindings::page],
        mut offset: usize,
        mut length: usize,
    ) -> Result {
        for &page in pages {
            let size = length.min(kernel::page::PAGE_SIZE - offset);
            if size == 0 {
                break;
            }
            // CAST: Both are within a page.
            let piece = bindings::bio_vec {
                bv_page: page,
                bv_offset: mem::take(&mut offset) as u32,
                bv_len: size as u32,
            };
            // No more pages were asked for than there is room for.
            self.pieces.push_within_capacity(piece)?;
            length -= size;
        }
        Ok(())
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        for piece in &self.pieces {
            // SAFETY: We own a pin on the page.
            unsafe { bindings::unpin_user_pages_dirty_lock(&mut { piece.bv_page }, 1, self.dirty) };
        }
    }
}

/// Memory that can be used without a fault, from any task. Dropping it sleeps.
///
/// # Invariants
///
/// `iter` is empty, or is made for `access` over `bio_vec`s. If `registered`, those belong to the
/// io_uring command that is being issued during `'a`; otherwise they are in `pins`.
pub struct PinnedMemory<'a> {
    pub(crate) iter: bindings::iov_iter,
    pub(crate) pins: Pins,
    pub(crate) access: Access,
    pub(crate) registered: bool,
    _call: PhantomData<&'a ()>,
}

impl PinnedMemory<'_> {
    /// The size in bytes.
    pub fn length(&self) -> usize {
        // SAFETY: The iterator is valid by the type invariant.
        unsafe { bindings::ext_iov_iter_count(&self.iter) }
    }
}
