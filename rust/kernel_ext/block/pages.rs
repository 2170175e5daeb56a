// SPDX-License-Identifier: GPL-2.0

//! The memory of a request.
//!
//! User space may be using the same pages, so no Rust reference to their contents is ever made.
//!
//! If the request has metadata, positions count that too: each block is followed by its own.

use super::integrity::metadata_at;
use crate::bindings;
use core::{
    cell::Cell,
    ops::Range,
    ptr, //
};

/// A place in a request's data.
///
/// # Invariants
///
/// `bio` is null, or is a bio of the request with `left_in_bio` bytes from `within` bytes into its
/// vector `index`. `position` is how many bytes of the request come before, and `bio_start` how
/// many come before the bio.
///
/// For a bio with metadata `left_in_bio` is always 0, which keeps it off the fast path.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    bio: *mut bindings::bio,
    index: u32,
    within: u32,
    left_in_bio: u32,
    position: u32,
    bio_start: u32,
}

impl Cursor {
    /// A cursor that every seek rewinds.
    pub(super) const UNSET: Self = Self {
        bio: ptr::null_mut(),
        index: 0,
        within: 0,
        left_in_bio: 0,
        position: u32::MAX,
        bio_start: 0,
    };

    /// # Safety
    ///
    /// `bio` must be null or valid.
    #[inline]
    unsafe fn at(bio: *mut bindings::bio, position: u32) -> Self {
        if bio.is_null() {
            return Self::UNSET;
        }
        // SAFETY: The bio is valid.
        let (iter, is_plain) = unsafe { ((*bio).bi_iter, !has_metadata(bio)) };
        Self {
            bio,
            index: iter.bi_idx,
            within: iter.bi_offset,
            left_in_bio: if is_plain { iter.bi_size } else { 0 },
            position,
            bio_start: position,
        }
    }

    /// Steps over the next contiguous piece, of at most `limit` bytes.
    ///
    /// # Safety
    ///
    /// `request` must be the cursor's own, and a read or a write that has not ended.
    #[inline]
    unsafe fn step(
        &mut self,
        request: *mut bindings::request,
        limit: u32,
    ) -> Option<bindings::bio_vec> {
        while self.left_in_bio == 0 {
            if self.bio.is_null() {
                return None;
            }
            // SAFETY: The bios of the request are valid, and linked.
            unsafe {
                if has_metadata(self.bio) {
                    if let Some((next, piece)) = self.step_interleaved(request, limit) {
                        *self = next;
                        return Some(piece);
                    }
                }
                *self = Self::at((*self.bio).bi_next, self.position);
            }
        }
        // SAFETY: The bio has so many bytes left, by the type invariant.
        let piece = unsafe { self.take_data(limit.min(self.left_in_bio)) };
        self.left_in_bio -= piece.bv_len;
        Some(piece)
    }

    /// As [`step`](Self::step) within a bio that has metadata, but gives the cursor after the step.
    ///
    /// # Safety
    ///
    /// As for `step`, and there must be a bio.
    #[cold]
    unsafe fn step_interleaved(
        mut self,
        request: *mut bindings::request,
        limit: u32,
    ) -> Option<(Self, bindings::bio_vec)> {
        // SAFETY: The request holds its queue, and its bio is valid.
        let (block, metadata, bytes) = unsafe {
            let limits = &raw const (*(*request).q).limits;
            let metadata = u32::from((*limits).integrity.metadata_size);
            (
                (*limits).logical_block_size,
                metadata,
                (*self.bio).bi_iter.bi_size,
            )
        };
        let offset = self.position - self.bio_start;
        let number = offset.checked_div(block + metadata)?;
        let within = offset - number * (block + metadata);
        if number >= bytes.checked_div(block)? {
            return None;
        }
        let piece = match within.checked_sub(block) {
            // SAFETY: The bio has all of this block, and its data has been taken up to here.
            None => unsafe { self.take_data(limit.min(block - within)) },
            Some(within) => {
                // SAFETY: The bio has not ended.
                let mut piece = unsafe { metadata_at(self.bio, number * metadata + within) }?;
                piece.bv_len = piece.bv_len.min(limit).min(metadata - within);
                self.position += piece.bv_len;
                piece
            }
        };
        Some((self, piece))
    }

    /// Steps over the next contiguous piece of the bio's data, of at most `limit` bytes.
    ///
    /// # Safety
    ///
    /// The bio must have at least `limit` bytes of data left, and some.
    #[inline]
    unsafe fn take_data(&mut self, limit: u32) -> bindings::bio_vec {
        // SAFETY: The bio has bytes left, so by the type invariant the vector exists.
        let vector = unsafe { *(*self.bio).bi_io_vec.add(self.index as usize) };
        let piece = bindings::bio_vec {
            bv_page: vector.bv_page,
            bv_offset: vector.bv_offset + self.within,
            bv_len: (vector.bv_len - self.within).min(limit),
        };
        self.position += piece.bv_len;
        self.within += piece.bv_len;
        if self.within == vector.bv_len {
            (self.index, self.within) = (self.index + 1, 0);
        }
        piece
    }
}

/// # Safety
///
/// `bio` must be valid.
#[inline]
unsafe fn has_metadata(bio: *mut bindings::bio) -> bool {
    // SAFETY: The bio is valid.
    unsafe { (*bio).bi_opf & bindings::REQ_INTEGRITY != 0 }
}

/// # Invariants
///
/// `request` is a read or a write that does not end during `'a`, and `cursor` belongs to it.
#[derive(Clone, Copy)]
struct Pages<'a> {
    request: *mut bindings::request,
    cursor: &'a Cell<Cursor>,
}

impl<'a> Pages<'a> {
    /// All of `range`, if it lies in the request's first piece, as that of most small ones does.
    #[inline]
    fn single(self, range: &Range<u32>) -> Option<bindings::bio_vec> {
        // SAFETY: The request is valid by the type invariant.
        let mut cursor = unsafe { Cursor::at((*self.request).bio, 0) };
        if range.is_empty() || range.end > cursor.left_in_bio {
            return None;
        }
        // SAFETY: The bio has so many bytes.
        let piece = unsafe { cursor.take_data(range.end) };
        (piece.bv_len == range.end).then(|| bindings::bio_vec {
            bv_offset: piece.bv_offset + range.start,
            bv_len: range.end - range.start,
            ..piece
        })
    }

    /// The pieces of memory that make up `range`, as far as the request reaches.
    ///
    /// The start is remembered, so ranges that move forward cost no more than one walk.
    #[inline]
    fn pieces(self, range: Range<u32>) -> impl Iterator<Item = bindings::bio_vec> + use<'a> {
        let mut cursor = self.cursor.get();
        if cursor.position > range.start {
            // SAFETY: The request is valid by the type invariant.
            cursor = unsafe { Cursor::at((*self.request).bio, 0) };
        }
        let step_to = move |cursor: &mut Cursor, end: u32| {
            let left = end.checked_sub(cursor.position).filter(|left| *left != 0)?;
            // SAFETY: The request has not ended, by the type invariant.
            unsafe { cursor.step(self.request, left) }
        };
        while step_to(&mut cursor, range.start).is_some() {}
        self.cursor.set(cursor);
        core::iter::from_fn(move || step_to(&mut cursor, range.end))
    }
}

/// The address of `piece`, which is contiguous in the direct map.
///
/// # Safety
///
/// The page of `piece` must be valid.
#[inline]
unsafe fn address_of(piece: &bindings::bio_vec) -> *mut u8 {
    // SAFETY: The page is valid, and a 64-bit kernel maps all pages.
    let page = unsafe { bindings::ext_page_address(piece.bv_page) };
    page.cast::<u8>().wrapping_add(piece.bv_offset as usize)
}

/// The data of a write.
#[derive(Clone, Copy)]
pub struct Source<'a>(Pages<'a>);

impl<'a> Source<'a> {
    /// # Safety
    ///
    /// `request` must be a write that does not end during `'a`, and `cursor` must be its own.
    #[inline]
    pub(super) unsafe fn new(request: *mut bindings::request, cursor: &'a Cell<Cursor>) -> Self {
        Self(Pages { request, cursor })
    }

    /// All of `range`, whose pages are valid during `'a`, if it is cheaply known to be one piece.
    #[inline]
    pub(crate) fn contiguous(self, range: &Range<u32>) -> Option<bindings::bio_vec> {
        self.0.single(range)
    }

    /// The pieces of `range`, whose pages are valid during `'a`.
    #[inline]
    pub(crate) fn pieces(
        self,
        range: Range<u32>,
    ) -> impl Iterator<Item = bindings::bio_vec> + use<'a> {
        self.0.pieces(range)
    }

    /// Copies the start of the data to `bytes`, and tells whether there was enough to fill them.
    pub fn copy_to(self, bytes: &mut [u8]) -> bool {
        let mut left = bytes;
        for piece in self.pieces(0..left.len().try_into().unwrap_or(u32::MAX)) {
            let Some((to, rest)) = left.split_at_mut_checked(piece.bv_len as usize) else {
                return false;
            };
            left = rest;
            // SAFETY: The piece is readable memory of the request, and as long as `to`.
            unsafe {
                bindings::ext_memcpy(to.as_mut_ptr().cast(), address_of(&piece).cast(), to.len());
            }
        }
        left.is_empty()
    }

    /// Continues the CRC32C register `crc` over `range`.
    pub fn crc32c(self, crc: u32, range: Range<u32>) -> u32 {
        self.pieces(range).fold(crc, |crc, piece| {
            // SAFETY: The piece is readable memory of the request.
            unsafe { bindings::crc32c(crc, address_of(&piece).cast(), piece.bv_len as usize) }
        })
    }
}

/// The buffer of a read.
pub struct Sink<'a>(Pages<'a>);

impl<'a> Sink<'a> {
    /// # Safety
    ///
    /// `request` must be a read that does not end during `'a`, and `cursor` must be its own.
    #[inline]
    pub(super) unsafe fn new(request: *mut bindings::request, cursor: &'a Cell<Cursor>) -> Self {
        Self(Pages { request, cursor })
    }

    /// The address of `range`, which is writable during `'a`, if it is cheaply known to be whole.
    #[inline]
    pub(crate) fn contiguous(&self, range: &Range<u32>) -> Option<*mut u8> {
        let piece = self.0.single(range)?;
        // SAFETY: The pages of the request are valid.
        Some(unsafe { address_of(&piece) })
    }

    /// The addresses and lengths that make up `range`, which are writable during `'a`.
    #[inline]
    pub(crate) fn spans(self, range: Range<u32>) -> impl Iterator<Item = (*mut u8, u32)> + use<'a> {
        // SAFETY: The pages of the request are valid.
        let span = |piece| (unsafe { address_of(&piece) }, piece.bv_len);
        self.0.pieces(range).map(span)
    }

    /// Copies `bytes` to the start of the buffer, and tells whether there was room for them all.
    pub fn copy_from(self, bytes: &[u8]) -> bool {
        let mut left = bytes;
        for (to, length) in self.spans(0..left.len().try_into().unwrap_or(u32::MAX)) {
            let Some((from, rest)) = left.split_at_checked(length as usize) else {
                return false;
            };
            left = rest;
            // SAFETY: The span is writable memory of the request, and as long as `from`.
            unsafe { bindings::ext_memcpy(to.cast(), from.as_ptr().cast(), from.len()) };
        }
        left.is_empty()
    }
}
