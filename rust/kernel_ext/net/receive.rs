// SPDX-License-Identifier: GPL-2.0

//! Reading straight out of the packets in a socket's receive queue.

use crate::{
    bindings,
    block::Sink, //
};
use core::{
    marker::PhantomData,
    ops::{
        ControlFlow,
        Range, //
    },
    ptr,
};
use kernel::prelude::*;

/// The unread bytes of one packet.
///
/// # Invariants
///
/// `packet` is valid during `'a`, and `unread` lies within it.
pub struct Incoming<'a> {
    packet: *mut bindings::sk_buff,
    unread: Range<u32>,
    _queue: PhantomData<&'a ()>,
}

impl Incoming<'_> {
    /// How many bytes are unread.
    #[inline]
    pub fn remaining(&self) -> u32 {
        self.unread.end - self.unread.start
    }

    /// # Safety
    ///
    /// `to` must be valid for writing `length` bytes.
    #[inline]
    unsafe fn copy(&mut self, to: *mut u8, length: u32) -> Result {
        if length > self.remaining() {
            return Err(ENODATA);
        }
        // CAST: A packet is far smaller than 2 GiB.
        let (offset, count) = (self.unread.start as i32, length as i32);
        // SAFETY: The range is within the packet, and the caller vouches for `to`.
        if unsafe { bindings::skb_copy_bits(self.packet, offset, to.cast(), count) } != 0 {
            return Err(EFAULT);
        }
        self.unread.start += length;
        Ok(())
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
        self.unread.start += length.min(self.remaining());
    }

    /// Continues the CRC32C register `crc` over at most `length` bytes, which stay unread.
    #[inline]
    pub fn crc32c(&self, crc: u32, length: u32) -> u32 {
        // CAST: A packet is far smaller than 2 GiB.
        let (offset, count) = (
            self.unread.start as i32,
            length.min(self.remaining()) as i32,
        );
        // SAFETY: The range is within the packet.
        unsafe { bindings::skb_crc32c(self.packet, offset, count, crc) }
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
        // INVARIANT: TCP passes a range within a packet that stays queued during the call.
        let mut incoming = Incoming {
            packet,
            unread: offset..offset + length as u32,
            _queue: PhantomData,
        };
        if consume(&mut incoming).is_break() || incoming.remaining() != 0 {
            *wanted = 0;
        }
        // CAST: A packet is far smaller than 2 GiB.
        (incoming.unread.start - offset) as c_int
    }

    let mut descriptor = bindings::read_descriptor_t {
        count: 1,
        ..Default::default()
    };
    descriptor.arg.data = ptr::from_mut(&mut consume).cast();
    // SAFETY: The caller vouches for the socket, and the descriptor fits the actor.
    unsafe { read(sock, &mut descriptor, Some(actor::<F>)) }
}
