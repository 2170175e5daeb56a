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
    #[inline(always)]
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
        self.left_in_bio = self.left_in_bio.wrapping_sub(piece.bv_len);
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
    #[inline(always)]
    unsafe fn take_data(&mut self, limit: u32) -> bindings::bio_vec {
        // SAFETY: The bio has bytes left, so by the type invariant the vector exists.
        let vector = unsafe { *(*self.bio).bi_io_vec.add(self.index as usize) };
        // None of this can wrap, as it stays within the vector. The checks would run for each page.
        let piece = bindings::bio_vec {
            bv_page: vector.bv_page,
            bv_offset: vector.bv_offset.wrapping_add(self.within),
            bv_len: vector.bv_len.wrapping_sub(self.within).min(limit),
        };
        self.position = self.position.wrapping_add(piece.bv_len);
        self.within = self.within.wrapping_add(piece.bv_len);
        if self.within == vector.bv_len {
            (self.index, self.within) = (self.index.wrapping_add(1), 0);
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

    /// A cursor at `position`, or at the end if that comes first. It is remembered.
    #[inline(never)]
    fn seek(self, position: u32) -> Cursor {
        let mut cursor = self.cursor.get();
        if cursor.position > position {
            // SAFETY: The request is valid by the type invariant.
            cursor = unsafe { Cursor::at((*self.request).bio, 0) };
        }
        self.walk(&mut cursor, position, |_| true);
        self.cursor.set(cursor);
        cursor
    }

    /// Shows `visit` the pieces from `cursor` up to `end` while it agrees, and tells whether it has
    /// agreed to them all.
    #[inline(always)]
    fn walk(
        self,
        cursor: &mut Cursor,
        end: u32,
        mut visit: impl FnMut(bindings::bio_vec) -> bool,
    ) -> bool {
        while cursor.position < end {
            // SAFETY: The request has not ended, by the type invariant.
            let piece = unsafe { cursor.step(self.request, end - cursor.position) };
            if !piece.is_some_and(&mut visit) {
                return false;
            }
        }
        cursor.position == end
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

    /// Shows `visit` the pieces of `range`, whose pages are valid during `'a`, while it agrees.
    /// Tells whether it has agreed to all of the range.
    ///
    /// The start is remembered, as a send that falls short goes on from within the range.
    #[inline(always)]
    pub(crate) fn all_pieces(
        self,
        range: Range<u32>,
        visit: impl FnMut(bindings::bio_vec) -> bool,
    ) -> bool {
        self.0.walk(&mut self.0.seek(range.start), range.end, visit)
    }

    /// Copies the start of the data to `bytes`, and tells whether there was enough to fill them.
    pub fn copy_to(self, bytes: &mut [u8]) -> bool {
        let mut to = bytes.as_mut_ptr();
        let copy = |piece: bindings::bio_vec| {
            // SAFETY: The piece is readable memory of the request, and together they are no longer
            // than `bytes`.
            unsafe {
                bindings::ext_memcpy(to.cast(), address_of(&piece).cast(), piece.bv_len as usize);
                to = to.add(piece.bv_len as usize);
            }
            true
        };
        u32::try_from(bytes.len()).is_ok_and(|length| self.all_pieces(0..length, copy))
    }

    /// Continues the CRC32C register `crc` over `range`.
    pub fn crc32c(self, mut crc: u32, range: Range<u32>) -> u32 {
        self.all_pieces(range, |piece| {
            let length = piece.bv_len as usize;
            // SAFETY: The piece is readable memory of the request.
            crc = unsafe { bindings::crc32c(crc, address_of(&piece).cast(), length) };
            true
        });
        crc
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

    /// Gives `fill` the addresses and lengths that make up `range`, which are writable during `'a`,
    /// while it succeeds. Tells whether it has filled all of the range.
    ///
    /// The end is remembered, as the next range starts there.
    #[inline(always)]
    pub(crate) fn fill(
        self,
        range: Range<u32>,
        mut fill: impl FnMut(*mut u8, u32) -> bool,
    ) -> bool {
        let mut cursor = self.0.seek(range.start);
        // SAFETY: The pages of the request are valid.
        let visit = |piece| fill(unsafe { address_of(&piece) }, piece.bv_len);
        let filled = self.0.walk(&mut cursor, range.end, visit);
        self.0.cursor.set(cursor);
        filled
    }

    /// Copies `bytes` to the start of the buffer, and tells whether there was room for them all.
    pub fn copy_from(self, bytes: &[u8]) -> bool {
        let mut from = bytes.as_ptr();
        let copy = |to: *mut u8, length| {
            // SAFETY: The span is writable memory of the request, and together they are no longer
            // than `bytes`.
            unsafe {
                bindings::ext_memcpy(to.cast(), from.cast(), length as usize);
                from = from.add(length as usize);
            }
            true
        };
        u32::try_from(bytes.len()).is_ok_and(|length| self.fill(0..length, copy))
    }
}
