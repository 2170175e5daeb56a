// SPDX-License-Identifier: GPL-2.0

//! Gathering small pieces and request pages into one `sendmsg` call.

use crate::{
    bindings,
    block::Source,
    memalloc::without_reclaim,
    module::InUse, //
};
use core::{
    mem,
    ops::Range,
    ptr, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    types::Opaque, //
};

/// The most pieces of memory in one message: one page of vectors.
const MAX_PIECES: usize = 256;

/// Room for the small pieces of one message.
const STAGING_BYTES: usize = 4096;

/// The `ubuf_info` that each packet sent with `MSG_ZEROCOPY` holds a reference to.
#[repr(C)]
struct Packets {
    info: Opaque<bindings::ubuf_info>,
    /// The last packet may be freed long after the socket.
    _module: InUse,
}

/// Counts the packets of one socket that refer to uncopied pages.
///
/// # Invariants
///
/// The pointer is a leaked `KBox`, and we own one of the references that `info` counts.
pub(super) struct ZeroCopy(*mut Packets);

impl ZeroCopy {
    const OPERATIONS: &'static bindings::ubuf_info_ops = &bindings::ubuf_info_ops {
        complete: Some(Self::put),
        link_skb: None,
    };

    pub(super) fn new() -> Result<Self> {
        let mut info = bindings::ubuf_info {
            ops: Self::OPERATIONS,
            flags: bindings::SKBFL_ZEROCOPY_FRAG | bindings::SKBFL_DONT_ORPHAN,
            ..Default::default()
        };
        info.refcnt.refs.counter = 1;
        let packets = Packets {
            info: Opaque::new(info),
            _module: InUse::new(),
        };
        Ok(Self(KBox::into_raw(KBox::new(packets, GFP_KERNEL)?)))
    }

    fn info(&self) -> *mut bindings::ubuf_info {
        self.0.cast()
    }

    pub(super) fn in_use(&self) -> bool {
        // SAFETY: Our reference keeps the count alive.
        unsafe { bindings::ext_refcount_read(&raw const (*self.info()).refcnt) > 1 }
    }

    /// # Safety
    ///
    /// `info` must be in a `Packets`, and the caller gives up a reference to it.
    unsafe extern "C" fn put(_: *mut bindings::sk_buff, info: *mut bindings::ubuf_info, _: bool) {
        // SAFETY: `info` is first in a leaked box, which belongs to whoever drops the last count.
        unsafe {
            if bindings::ext_refcount_dec_and_test(&raw mut (*info).refcnt) {
                drop(KBox::from_raw(info.cast::<Packets>()));
            }
        }
    }
}

impl Drop for ZeroCopy {
    fn drop(&mut self) {
        // SAFETY: We own this reference.
        unsafe { Self::put(ptr::null_mut(), self.info(), true) };
    }
}

/// The memory in which a [`Message`] is put together, so that sending allocates none.
pub struct Outbox {
    /// A null page stands for the staging area, with the offset counted from its start.
    pieces: KVec<bindings::bio_vec>,
    staging: KVec<u8>,
    /// For a copy of the staged bytes that packets can refer to with `MSG_ZEROCOPY`.
    fragments: bindings::page_frag_cache,
}

// SAFETY: The page pointers are used only during the `Message` that stored them.
unsafe impl Send for Outbox {}

impl Outbox {
    /// Allocates the memory.
    pub fn new() -> Result<Self> {
        Ok(Self {
            pieces: KVec::with_capacity(MAX_PIECES, GFP_KERNEL)?,
            staging: KVec::with_capacity(STAGING_BYTES, GFP_KERNEL)?,
            fragments: Default::default(),
        })
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        // SAFETY: The cache is initialised, and is not used again.
        unsafe { bindings::page_frag_cache_drain(&mut self.fragments) };
    }
}

/// Bytes on their way into a locked socket.
///
/// Once something has not fitted, nothing more is taken, so a message is always a prefix of what
/// was pushed.
///
/// # Invariants
///
/// - The lock of `sock`, whose packets `zero_copy` counts, is held throughout `'a`.
/// - The pieces add up to `length` bytes, and are staged or in pages that are valid during `'a`.
pub struct Message<'a> {
    sock: *mut bindings::sock,
    zero_copy: &'a ZeroCopy,
    outbox: &'a mut Outbox,
    length: usize,
    full: bool,
    /// Some pushed range was long enough to be worth not copying.
    worth_lending: bool,
}

impl<'a> Message<'a> {
    /// # Safety
    ///
    /// The arguments must fit the first type invariant.
    #[inline]
    pub(super) unsafe fn new(
        sock: *mut bindings::sock,
        zero_copy: &'a ZeroCopy,
        outbox: &'a mut Outbox,
    ) -> Self {
        outbox.pieces.clear();
        outbox.staging.clear();
        Self {
            sock,
            zero_copy,
            outbox,
            length: 0,
            full: false,
            worth_lending: false,
        }
    }

    /// How many bytes the message holds.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// Whether something has not fitted.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.full
    }

    #[inline]
    fn push_piece(&mut self, piece: bindings::bio_vec) -> bool {
        self.full = self.full || self.outbox.pieces.push_within_capacity(piece).is_err();
        if !self.full {
            self.length += piece.bv_len as usize;
        }
        !self.full
    }

    /// Adds a copy of as much of `bytes` as fits.
    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        let start = self.outbox.staging.len();
        let count = bytes.len().min(STAGING_BYTES - start);
        if self.full || count == 0 {
            self.full |= !bytes.is_empty();
            return;
        }
        match self.outbox.pieces.last_mut() {
            Some(last) if last.bv_page.is_null() => {
                last.bv_len += count as u32;
                self.length += count;
            }
            _ => {
                // CAST: Both are at most `STAGING_BYTES`.
                let piece = bindings::bio_vec {
                    bv_page: ptr::null_mut(),
                    bv_offset: start as u32,
                    bv_len: count as u32,
                };
                if !self.push_piece(piece) {
                    return;
                }
            }
        }
        // SAFETY: The vector has room for `STAGING_BYTES`, and `count` more are then initialised.
        unsafe {
            let end = self.outbox.staging.as_mut_ptr().add(start);
            ptr::copy_nonoverlapping(bytes.as_ptr(), end, count);
            self.outbox.staging.inc_len(count);
        }
        self.full = count < bytes.len();
    }

    /// Adds as much of `range` of a request's data as fits. If `lend`, the message may be sent
    /// without copying; see [`Stream::has_packets_out`](super::Stream::has_packets_out).
    #[inline]
    pub fn push_pages(&mut self, source: Source<'a>, range: Range<u32>, lend: bool) {
        let end = self.length + range.len();
        self.worth_lending |= lend;
        match source.contiguous(&range) {
            Some(piece) => self.push_piece(piece),
            None => source.all_pieces(range, |piece| self.push_piece(piece)),
        };
        self.full |= self.length != end;
    }

    /// Moves the staged bytes to where packets can refer to them, if that holds for all pieces.
    fn prepare_to_lend(&mut self) -> Option<*mut u8> {
        let (first, count) = (self.outbox.pieces.as_ptr(), self.outbox.pieces.len());
        // SAFETY: The pointer and length come from one slice, whose pages are null or valid.
        let lendable = || unsafe { bindings::ext_bvecs_sendpages_ok(first, count) };
        if !self.worth_lending || !lendable() {
            return None;
        }
        let Outbox {
            staging, fragments, ..
        } = &mut *self.outbox;
        const { assert!(STAGING_BYTES <= PAGE_SIZE) };
        // SAFETY: The cache is ours, and a fragment may be as large as a page.
        let fragment =
            unsafe { bindings::ext_page_frag_alloc(fragments, staging.len().max(1) as u32) };
        if fragment.is_null() {
            return None;
        }
        // SAFETY: The fragment is new, and long enough.
        unsafe { ptr::copy_nonoverlapping(staging.as_ptr(), fragment.cast(), staging.len()) };
        Some(fragment.cast())
    }

    /// Sends without waiting for room, and tells how many bytes went. With `more`, the last packet
    /// may be held back until the next send. Does not sleep, as the socket allocates `GFP_ATOMIC`.
    ///
    /// After a send that falls short, [`writable`](super::StreamEvents::writable) will be called.
    pub fn send(mut self, more: bool) -> Result<usize> {
        if self.length == 0 {
            return Ok(0);
        }
        let fragment = self.prepare_to_lend();
        let staged = fragment.unwrap_or(self.outbox.staging.as_mut_ptr());
        // SAFETY: Both slab memory and page fragments are in the direct map.
        let page = unsafe { bindings::ext_virt_to_page(staged.cast()) };
        let pieces = &mut self.outbox.pieces;
        for piece in pieces.iter_mut().filter(|piece| piece.bv_page.is_null()) {
            piece.bv_page = page;
            piece.bv_offset += (staged.addr() % PAGE_SIZE) as u32;
        }

        // SAFETY: All zeroes is a valid `msghdr`.
        let mut header: bindings::msghdr = unsafe { mem::zeroed() };
        header.msg_flags = bindings::MSG_DONTWAIT | bindings::MSG_NOSIGNAL;
        if more {
            header.msg_flags |= bindings::MSG_MORE;
        }
        if fragment.is_some() {
            header.msg_flags |= bindings::MSG_ZEROCOPY;
            header.msg_ubuf = self.zero_copy.info();
            header.sg_from_iter = Some(bindings::ext_sg_from_bvecs);
        }
        // SAFETY: By the type invariants the socket is locked and the pieces are valid. Packets
        // that outlive the call take their own references to the pages, which all allow that.
        let sent = without_reclaim(|| unsafe {
            let (iter, direction) = (&mut header.msg_iter, bindings::ITER_SOURCE);
            bindings::iov_iter_bvec(iter, direction, pieces.as_ptr(), pieces.len(), self.length);
            bindings::tcp_sendmsg_locked(self.sock, &mut header, self.length)
        });
        if let Some(fragment) = fragment {
            // SAFETY: We own the reference that came with the fragment.
            unsafe { bindings::page_frag_free(fragment.cast()) };
        }
        match usize::try_from(sent) {
            Ok(sent) => Ok(sent),
            Err(_) if sent == EAGAIN.to_errno() => Ok(0),
            Err(_) => Err(Error::from_errno(sent)),
        }
    }
}
