// SPDX-License-Identifier: GPL-2.0

//! Reading straight out of the packets in a socket's receive queue.

use crate::{
    bindings,
    block::Sink, //
};
use core::{
    marker::PhantomData,
    mem,
    ops::{
        ControlFlow,
        Range, //
    },
    ptr, //
};
use kernel::prelude::*;

/// A position in a packet. `skb_copy_bits` would look for it from the start on every call, and a
/// merged packet holds dozens of pieces and PDUs.
///
/// # Invariants
///
/// `packet` is valid, and `member` is it, a packet on its fragment list, or null. `left` bytes are
/// readable at `address`, and what follows them is the piece `next` of `member`.
#[derive(Clone, Copy)]
struct SkbCursor {
    packet: *const bindings::sk_buff,
    member: *const bindings::sk_buff,
    next: u32,
    address: *const u8,
    left: u32,
}

impl SkbCursor {
    /// Moves to the start of the next piece. Fails at the end, and at fragments that the CPU cannot
    /// read.
    #[inline]
    fn enter_next_piece(&mut self) -> Result {
        while !self.member.is_null() {
            // SAFETY: Both packets are valid by the type invariant.
            unsafe {
                let piece = bindings::ext_skb_piece(self.member, self.next);
                if !piece.iov_base.is_null() {
                    // CAST: A packet is far smaller than 4 GiB.
                    (self.address, self.left) = (piece.iov_base.cast(), piece.iov_len as u32);
                    self.next += 1;
                    return Ok(());
                }
                self.member = bindings::ext_skb_next_member(self.packet, self.member);
            }
            self.next = 0;
        }
        Err(EFAULT)
    }

    /// Steps over `length` bytes, and shows `visit` the address and length of each readable run.
    #[inline(always)]
    fn advance(&mut self, mut length: u32, mut visit: impl FnMut(*const u8, usize)) -> Result {
        while length > self.left {
            if self.left != 0 {
                visit(self.address, self.left as usize);
            }
            length -= mem::take(&mut self.left);
            self.enter_next_piece()?;
        }
        visit(self.address, length as usize);
        self.address = self.address.wrapping_add(length as usize);
        self.left -= length;
        Ok(())
    }
}

/// The unread bytes of one packet.
///
/// # Invariants
///
/// The packet of `cursor` is valid during `'a`.
pub struct Incoming<'a> {
    cursor: SkbCursor,
    remaining: u32,
    _queue: PhantomData<&'a ()>,
}

impl Incoming<'_> {
    /// # Safety
    ///
    /// `packet` must stay valid and unchanged for as long as the result is used.
    #[inline]
    pub(super) unsafe fn new(packet: *const bindings::sk_buff, unread: Range<u32>) -> Self {
        let mut cursor = SkbCursor {
            packet,
            member: packet,
            next: 0,
            address: ptr::dangling(),
            left: 0,
        };
        // A position that could not be reached makes every read fail.
        let _ = cursor.advance(unread.start, |_, _| {});
        Self {
            cursor,
            remaining: unread.end.saturating_sub(unread.start),
            _queue: PhantomData,
        }
    }

    /// How many bytes are unread.
    #[inline]
    pub fn remaining(&self) -> u32 {
        self.remaining
    }

    /// # Safety
    ///
    /// `to` must be valid for writing `length` bytes.
    #[inline(always)]
    unsafe fn copy(&mut self, mut to: *mut u8, length: u32) -> Result {
        self.remaining = self.remaining.checked_sub(length).ok_or(ENODATA)?;
        // SAFETY: Each run is readable, and together they are as long as `to`.
        self.cursor.advance(length, |from, count| unsafe {
            bindings::ext_memcpy(to.cast(), from.cast(), count);
            to = to.add(count);
        })
    }

    /// Fills `buffer`.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> Result {
        // SAFETY: The pointer and length come from one slice.
        unsafe { self.copy(buffer.as_mut_ptr(), buffer.len().try_into()?) }
    }

    /// Fills `range` of a request's pages.
    #[inline]
    pub fn read_into(&mut self, sink: Sink<'_>, range: Range<u32>) -> Result {
        match sink.contiguous(&range) {
            // SAFETY: The range is writable while `sink` borrows its request.
            Some(address) => unsafe { self.copy(address, range.end - range.start) },
            None => self.scatter(sink, range),
        }
    }

    #[inline(never)]
    fn scatter(&mut self, sink: Sink<'_>, range: Range<u32>) -> Result {
        let mut missing = range.end.saturating_sub(range.start);
        for (address, length) in sink.spans(range) {
            // SAFETY: The span is writable while `sink` borrows its request.
            unsafe { self.copy(address, length) }?;
            missing -= length;
        }
        if missing != 0 {
            return Err(EOVERFLOW);
        }
        Ok(())
    }

    /// Passes over at most `length` bytes.
    #[inline]
    pub fn skip(&mut self, length: u32) {
        let length = length.min(self.remaining);
        self.remaining -= length;
        // If this fails, so does every later read.
        let _ = self.cursor.advance(length, |_, _| {});
    }

    /// Continues the CRC32C register `crc` over at most `length` bytes, which stay unread. It is
    /// meaningless if they cannot be read.
    #[inline]
    pub fn crc32c(&self, mut crc: u32, length: u32) -> u32 {
        let mut cursor = self.cursor;
        let _ = cursor.advance(length.min(self.remaining), |from, count| {
            // SAFETY: The run is readable.
            crc = unsafe { bindings::crc32c(crc, from.cast(), count) };
        });
        crc
    }
}

/// The `read_sock` operation of a protocol.
type ReadSock = unsafe extern "C" fn(
    *mut bindings::sock,
    *mut bindings::read_descriptor_t,
    bindings::sk_read_actor_t,
) -> c_int;

/// Returns what `read` does: how many bytes were consumed, or an error.
///
/// # Safety
///
/// `sock` must be a locked socket that `read` may be called on.
#[inline]
pub(super) unsafe fn read_with<F>(
    read: ReadSock,
    sock: *mut bindings::sock,
    mut consume: F,
) -> c_int
where
    F: FnMut(&mut Incoming<'_>) -> ControlFlow<()>,
{
    /// # Safety
    ///
    /// Only `read` may call this, with the descriptor made below.
    unsafe extern "C" fn actor<F: FnMut(&mut Incoming<'_>) -> ControlFlow<()>>(
        descriptor: *mut bindings::read_descriptor_t,
        packet: *mut bindings::sk_buff,
        offset: c_uint,
        length: usize,
    ) -> c_int {
        // SAFETY: The descriptor and the closure that it points to are lent to this call alone.
        let (wanted, consume) = unsafe {
            (
                &mut (*descriptor).count,
                &mut *(*descriptor).arg.data.cast::<F>(),
            )
        };
        if *wanted == 0 {
            return 0;
        }
        // CAST: A packet is far smaller than 2 GiB.
        let length = length as u32;
        // SAFETY: The packet stays queued during the call.
        let mut incoming = unsafe { Incoming::new(packet, offset..offset + length) };
        if consume(&mut incoming).is_break() || incoming.remaining() != 0 {
            *wanted = 0;
        }
        (length - incoming.remaining()) as c_int
    }

    let mut descriptor = bindings::read_descriptor_t {
        count: 1,
        ..Default::default()
    };
    descriptor.arg.data = ptr::from_mut(&mut consume).cast();
    // SAFETY: The caller vouches for the socket, and the descriptor fits the actor.
    unsafe { read(sock, &mut descriptor, Some(actor::<F>)) }
}
