// SPDX-License-Identifier: GPL-2.0

//! A locked TCP socket: what TCP knows of its connection, and taking from its receive queue.

use super::Incoming;
use crate::bindings;
use core::{
    marker::PhantomData,
    mem,
    ops::ControlFlow, //
};
use kernel::prelude::*;

/// A socket whose lock is held, by a task or in softirq.
pub struct Socket<'a> {
    sock: *mut bindings::sock,
    _lock: PhantomData<&'a mut ()>,
}

impl Socket<'_> {
    /// # Safety
    ///
    /// `sock` must be a TCP socket that stays locked for as long as the result is used.
    #[inline]
    pub(super) unsafe fn new(sock: *mut bindings::sock) -> Self {
        Self {
            sock,
            _lock: PhantomData,
        }
    }

    /// Whether the connection is up, or else still on its way up. Fails once it is down.
    pub fn is_established(&self) -> Result<bool> {
        // SAFETY: The socket is valid and locked.
        let (state, error) = unsafe { ((*self.sock).__sk_common.skc_state, (*self.sock).sk_err) };
        match u32::from(state) {
            bindings::TCP_ESTABLISHED => Ok(true),
            bindings::TCP_SYN_SENT => Ok(false),
            _ if error > 0 => Err(Error::from_errno(-error)),
            _ => Err(EPIPE),
        }
    }

    /// How many of the bytes that were sent the peer has yet to acknowledge.
    #[inline]
    pub fn unacknowledged(&self) -> u32 {
        let tcp = self.sock.cast::<bindings::tcp_sock>();
        // SAFETY: The socket is a valid TCP socket, and locked.
        unsafe { (*tcp).write_seq.wrapping_sub((*tcp).snd_una) }
    }

    /// How many of the bytes that were sent are still waiting in the socket.
    #[inline]
    pub fn unsent(&self) -> u32 {
        let tcp = self.sock.cast::<bindings::tcp_sock>();
        // SAFETY: The socket is a valid TCP socket, and locked.
        unsafe { (*tcp).write_seq.wrapping_sub((*tcp).snd_nxt) }
    }

    /// Makes sends fall short once about `bytes` are [`unsent`](Self::unsent), or lifts the limit.
    pub fn limit_unsent(&self, bytes: Option<u32>) {
        // SAFETY: The socket is a valid TCP socket, and locked.
        unsafe { bindings::ext_tcp_set_notsent_lowat(self.sock, bytes.unwrap_or(0)) };
    }

    /// Has TCP Small Queues keep about `bytes` in the qdisc and the device, where that is less than
    /// its usual millisecond at `sk_pacing_rate`. It always allows two packets.
    pub fn limit_queued(&self, bytes: Option<u32>) {
        const USUAL_SHIFT: u32 = 10;
        let ratio = bytes.and_then(|bytes| self.pacing_rate().checked_div(bytes.into()));
        let shift = ratio.and_then(u64::checked_ilog2).unwrap_or(0);
        // SAFETY: The socket is valid and locked.
        // CAST: It is below 64.
        unsafe { bindings::ext_sk_pacing_shift_update(self.sock, shift.max(USUAL_SHIFT) as u8) };
    }

    /// Has RFS steer the connection's packets to this CPU.
    #[inline]
    pub fn record_flow(&self) {
        // SAFETY: The socket is valid.
        unsafe { bindings::ext_sock_rps_record_flow(self.sock) };
    }

    /// When TCP last sent or received, in microseconds.
    #[inline]
    pub fn timestamp(&self) -> u64 {
        // SAFETY: The socket is a valid TCP socket, and locked.
        unsafe { (*self.sock.cast::<bindings::tcp_sock>()).tcp_mstamp }
    }

    fn pacing_rate(&self) -> u64 {
        // SAFETY: The socket is valid and locked.
        unsafe { (*self.sock).sk_pacing_rate as u64 }
    }

    /// What the path has lately carried. Until that is known, `sk_pacing_rate`, which can be four
    /// times as much.
    pub fn bytes_per_second(&self) -> u64 {
        let tcp = self.sock.cast::<bindings::tcp_sock>();
        // SAFETY: The socket is a valid TCP socket, and locked.
        let (segments, size, micros) = unsafe {
            (
                (*tcp).rate_delivered,
                (*tcp).mss_cache,
                (*tcp).rate_interval_us,
            )
        };
        let bytes = u64::from(segments) * u64::from(size);
        let delivered = bytes.saturating_mul(1_000_000).checked_div(micros.into());
        delivered.unwrap_or(u64::MAX).min(self.pacing_rate())
    }

    /// Offers `consume` each run of received bytes in turn, until it breaks, leaves some unread or
    /// has had `limit` bytes.
    #[inline]
    pub fn receive(
        &mut self,
        limit: u32,
        consume: impl FnMut(&mut Incoming<'_>) -> ControlFlow<()>,
    ) -> Received<'_> {
        // SAFETY: The socket is a valid TCP socket and is locked, and `self` is borrowed mutably.
        unsafe { Received::from(self.sock, limit, consume) }
    }
}

/// What has been read from a TCP socket. Dropping it sends an ACK, if TCP wants one.
///
/// # Invariants
///
/// `sock` is a TCP socket that stays locked during `'a`. Its next `unmarked` bytes have been read.
#[must_use]
pub struct Received<'a> {
    sock: *mut bindings::sock,
    unmarked: u32,
    /// Whether nothing more has arrived.
    pub is_all: bool,
    _lock: PhantomData<&'a mut ()>,
}

impl Received<'_> {
    /// Does what `tcp_read_sock` does, but for its ACK, and for `limit` bytes at most.
    ///
    /// # Safety
    ///
    /// `sock` must be a TCP socket that stays locked, with no other reader, while the result exists.
    #[inline]
    unsafe fn from(
        sock: *mut bindings::sock,
        mut limit: u32,
        mut consume: impl FnMut(&mut Incoming<'_>) -> ControlFlow<()>,
    ) -> Self {
        let mut this = Self {
            sock,
            unmarked: 0,
            is_all: true,
            _lock: PhantomData,
        };
        let mut start = 0;
        // SAFETY: The socket is locked, so a packet stays queued and unchanged until it has been
        // marked as read.
        unsafe {
            loop {
                let packet = bindings::ext_tcp_peek(sock, &mut start);
                // One that has no bytes left carries the FIN.
                if packet.is_null() || (*packet).len <= start {
                    break;
                }
                let length = (*packet).len - start;
                let offered = length.min(limit);
                let mut incoming = Incoming::new(packet, start..start + offered);
                let stop = offered == 0 || consume(&mut incoming).is_break();
                this.unmarked = offered - incoming.remaining();
                limit -= this.unmarked;
                let is_used_up = this.unmarked == length;
                if is_used_up && bindings::ext_tcp_is_last(sock, packet) {
                    break;
                }
                if stop || !is_used_up || limit == 0 {
                    this.is_all = false;
                    break;
                }
                bindings::ext_tcp_mark_read(sock, mem::take(&mut this.unmarked));
            }
        }
        this
    }

    /// Leaves the ACK to the next send, or else to TCP's delayed ACK timer.
    #[inline]
    pub fn without_ack(mut self) {
        // SAFETY: The socket is locked, and has so many bytes, by the type invariant.
        unsafe {
            bindings::ext_tcp_mark_read(self.sock, mem::take(&mut self.unmarked));
            bindings::ext_tcp_peek(self.sock, &mut 0);
            bindings::ext_tcp_offer_free_space(self.sock);
        }
    }
}

impl Drop for Received<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The socket is locked by the type invariant.
        unsafe { bindings::tcp_read_done(self.sock, self.unmarked as usize) };
    }
}
