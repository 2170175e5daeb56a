// SPDX-License-Identifier: GPL-2.0

//! Gathering small pieces and request pages into as few records as possible.
//!
//! kTLS encrypts straight from the pieces into memory of its own, before the call returns. So the
//! network never transmits from a request's pages.

use super::socket::SharedSocket;
use crate::{
    bindings,
    block::Source,
    memalloc::without_reclaim,
    net::Gather, //
};
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    page::{
        Page,
        PAGE_SIZE, //
    },
    prelude::*, //
};

/// The most pieces of memory in one message: one page of vectors.
const MAX_PIECES: usize = 256;

/// The memory in which a [`Plaintext`] is put together.
pub struct PlaintextOutbox {
    pieces: KVec<bindings::bio_vec>,
    /// Not slab memory, because kTLS takes references to the pages that it reads.
    staging: Page,
}

// SAFETY: The page pointers are used only during the `Plaintext` that stored them.
unsafe impl Send for PlaintextOutbox {}

impl PlaintextOutbox {
    /// Allocates the memory.
    pub fn new() -> Result<Self> {
        Ok(Self {
            pieces: KVec::with_capacity(MAX_PIECES, GFP_KERNEL)?,
            staging: Page::alloc_page(GFP_KERNEL)?,
        })
    }
}

/// Bytes on their way into a [`TlsStream`](super::TlsStream).
///
/// # Invariants
///
/// - `staging` is the address of the outbox's page, whose first `staged` bytes are in use.
/// - The pieces add up to `length` bytes, in pages that are valid during `'a` and that have a
///   reference count.
pub struct Plaintext<'a> {
    socket: &'a SharedSocket,
    outbox: &'a mut PlaintextOutbox,
    staging: *mut u8,
    staged: usize,
    length: usize,
    full: bool,
}

impl<'a> Plaintext<'a> {
    #[inline]
    pub(super) fn new(socket: &'a SharedSocket, outbox: &'a mut PlaintextOutbox) -> Self {
        outbox.pieces.clear();
        // SAFETY: The page is valid, and a 64-bit kernel maps all pages.
        let staging = unsafe { bindings::ext_page_address(outbox.staging.as_ptr().cast()) };
        Self {
            socket,
            outbox,
            staging: staging.cast(),
            staged: 0,
            length: 0,
            full: false,
        }
    }

    /// How many bytes the message holds.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    #[inline]
    fn push_piece(&mut self, piece: bindings::bio_vec) {
        self.full = self.full || self.outbox.pieces.push_within_capacity(piece).is_err();
        if !self.full {
            self.length += piece.bv_len as usize;
        }
    }

    /// Adds as much of `wanted` bytes as fits, which `fill` must copy to the address that it gets.
    #[inline]
    fn stage(&mut self, wanted: usize, fill: impl FnOnce(*mut u8, usize)) {
        let (page, count) = (
            self.outbox.staging.as_ptr().cast(),
            wanted.min(PAGE_SIZE - self.staged),
        );
        if !self.full && count != 0 {
            fill(self.staging.wrapping_add(self.staged), count);
            // CAST: Both are at most a page.
            let (bv_offset, bv_len) = (self.staged as u32, count as u32);
            self.staged += count;
            match self.outbox.pieces.last_mut() {
                Some(last) if last.bv_page == page => {
                    last.bv_len += bv_len;
                    self.length += count;
                }
                _ => self.push_piece(bindings::bio_vec {
                    bv_page: page,
                    bv_offset,
                    bv_len,
                }),
            }
        }
        self.full |= count < wanted;
    }

    /// Encrypts and sends without waiting for room, and tells how many bytes were taken.
    ///
    /// A [`Watch`](super::Watch) tells when a full socket has room again. It does not tell when a
    /// lack of memory or a signal has passed, which make a send fall short too.
    pub fn send(self) -> Result<usize> {
        if self.length == 0 {
            return Ok(0);
        }
        // SAFETY: All zeroes is a valid `msghdr`.
        let mut header: bindings::msghdr = unsafe { mem::zeroed() };
        header.msg_flags = bindings::MSG_DONTWAIT | bindings::MSG_NOSIGNAL;
        let pieces = &self.outbox.pieces;
        // SAFETY: The socket is valid, and so are the pieces by the type invariant. kTLS may keep
        // its references to their pages for longer, but has read them when the call returns.
        let sent = without_reclaim(|| unsafe {
            let (iter, direction) = (&mut header.msg_iter, bindings::ITER_SOURCE);
            bindings::iov_iter_bvec(iter, direction, pieces.as_ptr(), pieces.len(), self.length);
            bindings::sock_sendmsg(self.socket.as_raw(), &mut header)
        });
        usize::try_from(sent).or_else(|_| match Error::from_errno(sent) {
            error if [EAGAIN, ENOMEM, EINTR].contains(&error) => Ok(0),
            error => Err(error),
        })
    }
}

impl<'a> Gather<'a> for Plaintext<'a> {
    #[inline]
    fn is_full(&self) -> bool {
        self.full
    }

    #[inline]
    fn push_bytes(&mut self, bytes: &[u8]) {
        // SAFETY: `to` has room for `count` bytes, which is no more than the slice has.
        self.stage(bytes.len(), |to, count| unsafe {
            to.copy_from_nonoverlapping(bytes.as_ptr(), count)
        });
    }

    /// Nothing is lent, as encrypting makes a copy anyway.
    #[inline]
    fn push_pages(&mut self, source: Source<'a>, range: Range<u32>, _lend: bool) {
        let end = self.length + range.len();
        source.all_pieces(range, |piece| {
            let (length, offset) = (piece.bv_len as usize, piece.bv_offset as usize);
            // SAFETY: The page is valid during `'a`.
            if unsafe { bindings::ext_bvecs_sendpages_ok(&piece, 1) } {
                self.push_piece(piece);
            } else {
                // SAFETY: The piece is contiguous in the direct map and at least `count` bytes
                // long, for which `to` has room.
                self.stage(length, |to, count| unsafe {
                    let page = bindings::ext_page_address(piece.bv_page);
                    bindings::ext_memcpy(to.cast(), page.byte_add(offset), count);
                });
            }
            !self.full
        });
        self.full |= self.length != end;
    }
}
