// SPDX-License-Identifier: GPL-2.0

//! Reading straight out of the packets in a socket's receive queue.

use crate::{
    bindings,
    block::Sink, //
};
use core::{
    marker::PhantomData,
    mem,
    ops::Range,
    ptr, //
};
use kernel::prelude::*;

/// A position in a packet. `skb_copy_bits` would look for it from the start on every call, and a
/// merged packet holds dozens of pieces and PDUs.
///
/// # Invariants
///
/// `packet` is valid, and `member` is it, a packet on its fragment lists at any depth, or null.
/// `left` bytes are readable at `address`. What follows them is the piece `next` of `member`, `end`
/// bytes into `packet`.
#[derive(Clone, Copy)]
struct SkbCursor {
    packet: *const bindings::sk_buff,
    member: *const bindings::sk_buff,
    next: u32,
    address: *const u8,
    left: u32,
    end: u32,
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
                    self.end = self.end.wrapping_add(self.left);
                    self.next = self.next.wrapping_add(1);
                    return Ok(());
                }
                self.member = bindings::ext_skb_next_member(self.packet, self.member, self.end);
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

    /// # Safety
    ///
    /// `to` must be valid for writing `length` bytes.
    #[inline(always)]
    unsafe fn copy(&mut self, mut to: *mut u8, length: u32) -> Result {
        // SAFETY: Each run is readable, and together they are as long as `to`.
        self.advance(length, |from, count| unsafe {
            bindings::ext_memcpy(to.cast(), from.cast(), count);
            to = to.add(count);
        })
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
            end: 0,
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
    unsafe fn copy(&mut self, to: *mut u8, length: u32) -> Result {
        self.remaining = self.remaining.checked_sub(length).ok_or(ENODATA)?;
        // SAFETY: The caller's promise is the one required.
        unsafe { self.cursor.copy(to, length) }
    }

    /// Fills `buffer`.
    #[inline(always)]
    pub fn read(&mut self, buffer: &mut [u8]) -> Result {
        let (length, from) = (buffer.len(), self.cursor.address);
        if length > self.cursor.left.min(self.remaining) as usize {
            return self.read_across_pieces(buffer);
        }
        // CAST: It is at most `left`.
        (self.cursor.left, self.remaining) = (
            self.cursor.left - length as u32,
            self.remaining - length as u32,
        );
        self.cursor.address = from.wrapping_add(length);
        // SAFETY: So many bytes are readable there, and the buffer is as long.
        unsafe { bindings::ext_memcpy(buffer.as_mut_ptr().cast(), from.cast(), length) };
        Ok(())
    }

    #[inline(never)]
    fn read_across_pieces(&mut self, buffer: &mut [u8]) -> Result {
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
        let length = range.end.saturating_sub(range.start);
        self.remaining = self.remaining.checked_sub(length).ok_or(ENODATA)?;
        // A copy of the cursor can stay in registers.
        let mut cursor = self.cursor;
        let filled = sink.fill(range, |to, length| {
            // SAFETY: The span is writable while `sink` borrows its request.
            unsafe { cursor.copy(to, length) }.is_ok()
        });
        self.cursor = cursor;
        filled.then_some(()).ok_or(EFAULT)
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

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_receive)]
mod tests {
    use super::*;

    /// A packet with `bytes` of its own, and `members` as its fragment list.
    fn packet(bytes: &[u8], members: &[*mut bindings::sk_buff]) -> *mut bindings::sk_buff {
        let first = members.first().copied().unwrap_or(ptr::null_mut());
        // SAFETY: The members come from this function, and each is used once.
        unsafe {
            for (member, next) in members.iter().zip(members.iter().skip(1)) {
                bindings::ext_test_skb_link(*member, *next);
            }
            bindings::ext_test_skb(bytes.as_ptr(), bytes.len() as u32, first)
        }
    }

    #[test]
    fn nested_fragment_lists_are_read_in_order() {
        let empty = packet(b"", &[packet(b"", &[])]);
        let deep = packet(b"", &[empty, packet(b"ef", &[packet(b"g", &[])])]);
        let middle = packet(b"cd", &[deep, packet(b"h", &[])]);
        let root = packet(b"a", &[packet(b"b", &[]), middle, packet(b"ij", &[])]);
        for start in 0..10 {
            let mut bytes = [0; 10];
            // SAFETY: The packet is ours until it is freed below.
            let mut incoming = unsafe { Incoming::new(root, start as u32..11) };
            assert_eq!(incoming.read(&mut bytes[start..]), Ok(()));
            assert_eq!(bytes[start..], b"abcdefghij"[start..]);
            assert_eq!(incoming.read(&mut [0]), Err(EFAULT));
        }
        // SAFETY: The packet is ours, and is not used again.
        unsafe { bindings::ext_test_skb_free(root) };
    }
}
