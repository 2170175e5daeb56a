// SPDX-License-Identifier: GPL-2.0

//! A socket on which kTLS is active.

use super::{
    read_sock::read_with,
    send::{
        Plaintext,
        PlaintextOutbox, //
    },
    socket::SharedSocket, //
};
use crate::{
    bindings,
    net::Incoming, //
};
use core::ops::ControlFlow;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// Why [`TlsStream::receive`] has returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// No whole record is left. A [`Watch`](super::Watch) tells when there is another.
    Drained,
    /// The consumer broke off, or left bytes unread.
    Interrupted,
    /// The next record holds no data, and needs [`TlsStream::receive_control`].
    Control,
}

/// A connection that TLS 1.3 protects in both directions. Its methods sleep, but never wait for
/// the peer or for memory reclaim.
///
/// # Invariants
///
/// kTLS is active on the socket, which cannot be undone.
pub struct TlsStream(SharedSocket);

impl TlsStream {
    /// Takes over a socket after its handshake. Fails with `EPROTO` unless it really is protected,
    /// whatever `tlshd` has said.
    pub fn new(socket: SharedSocket) -> Result<Self> {
        // SAFETY: The socket is a valid TCP socket, and locked.
        if !socket.locked(|_| unsafe { bindings::ext_tls_is_active(socket.sock()) }) {
            return Err(EPROTO);
        }
        // SAFETY: kTLS is active, and this is done once for the socket.
        unsafe { bindings::ext_tls_reclassify(socket.sock()) };
        Ok(Self(socket))
    }

    /// The socket underneath.
    #[inline]
    pub fn socket(&self) -> &SharedSocket {
        &self.0
    }

    /// Starts a message.
    #[inline]
    pub fn compose<'a>(&'a self, outbox: &'a mut PlaintextOutbox) -> Plaintext<'a> {
        Plaintext::new(&self.0, outbox)
    }

    /// Decrypts the records that have arrived, and offers `consume` the data of each in turn. The
    /// socket is locked meanwhile.
    ///
    /// Fails with `EPIPE` at the end of the stream, and `EBADMSG` for a record that is not genuine.
    #[inline]
    pub fn receive(
        &self,
        mut consume: impl FnMut(&mut Incoming<'_>) -> ControlFlow<()>,
    ) -> Result<Stop> {
        // Once `read_sock` has passed any data it returns the count and not the error, so repeat
        // it.
        self.0.locked(|_| loop {
            let mut interrupted = false;
            let offer = |record: &mut Incoming<'_>| {
                let flow = consume(record);
                interrupted = flow.is_break() || record.remaining() != 0;
                flow
            };
            // SAFETY: The socket is locked by a task, as kTLS needs, which keeps readers apart.
            let result = unsafe { read_with(bindings::ext_sk_read_sock, self.0.sock(), offer) };
            match to_result(result) {
                _ if interrupted => return Ok(Stop::Interrupted),
                Ok(()) if result == 0 => return Err(EPIPE),
                Ok(()) => {}
                Err(error) if error == EAGAIN => return Ok(Stop::Drained),
                Err(error) if error == EINVAL => return Ok(Stop::Control),
                Err(error) => return Err(error),
            }
        })
    }

    /// After [`Stop::Control`], reads as much of the record as fits, and gives its content type.
    pub fn receive_control<'a>(&self, buffer: &'a mut [u8]) -> Result<(u8, &'a [u8])> {
        let (socket, mut content_type) = (self.0.as_raw(), 0);
        // SAFETY: The socket is valid, and the pointer and length come from one slice.
        let count = unsafe {
            bindings::ext_tls_recv_record(
                socket,
                buffer.as_mut_ptr(),
                buffer.len(),
                &mut content_type,
            )
        };
        // kTLS reports a malformed header in the same way as a control record, and only once.
        let bytes = usize::try_from(count)
            .ok()
            .and_then(|count| buffer.get(..count));
        Ok((content_type, bytes.ok_or(EBADMSG)?))
    }
}
