// SPDX-License-Identifier: GPL-2.0

//! Asking the `tlshd` of a socket's network namespace for a handshake.

use super::socket::{
    SharedSocket,
    Watcher, //
};
use crate::{
    bindings,
    module::InUse,
    nvme::keys::Key, //
};
use core::time::Duration;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    },
};

/// What the completion callback is given. It can run at any time, even during a cancellation.
struct Request<T> {
    psk: bindings::key_serial_t,
    outcome: SetOnce<Result>,
    watcher: Arc<T>,
    /// `tls_handshake_cancel` does not wait for a callback that has begun.
    _module: InUse,
}

/// A client's handshake with a pre-shared key. Dropping it cancels it.
///
/// # Invariants
///
/// The socket's one handshake request has been submitted. It owns a reference to `request`, which
/// goes to the completion callback or else to whoever cancels successfully.
pub struct Handshake<'a, T: Watcher> {
    socket: &'a mut SharedSocket,
    request: Arc<Request<T>>,
}

impl<'a, T: Watcher> Handshake<'a, T> {
    /// Starts it on a connected socket. `tlshd` reaches `psk` through `keyring`, and is asked to
    /// give up after `limit`, but only the caller can enforce that. Sleeps.
    ///
    /// Fails with `ESRCH` if no `tlshd` listens, and `EAGAIN` if too many requests wait for it.
    pub fn start(
        socket: &'a mut SharedSocket,
        psk: &Key,
        keyring: &Key,
        limit: Duration,
        watcher: Arc<T>,
    ) -> Result<Self> {
        let request = Request {
            psk: psk.serial().try_into()?,
            outcome: SetOnce::new(),
            watcher,
            _module: InUse::new(),
        };
        let request = Arc::new(request, GFP_KERNEL)?;
        let arguments = bindings::tls_handshake_args {
            ta_sock: socket.as_raw(),
            ta_done: Some(Self::done),
            ta_timeout_ms: limit.as_millis().try_into().unwrap_or(u32::MAX),
            ta_keyring: keyring.serial().try_into()?,
            ta_num_peerids: 1,
            ta_my_peerids: [request.psk, 0, 0, 0, 0],
            ta_data: Arc::into_raw(request.clone()).cast_mut().cast(),
            ..Default::default()
        };
        // SAFETY: The socket has a file, which we hold, and the data fits the callback.
        let started = unsafe { bindings::tls_client_hello_psk(&arguments, bindings::GFP_KERNEL) };
        if let Err(error) = to_result(started) {
            // SAFETY: After an error there is no callback, so its reference is ours again.
            drop(unsafe { Arc::<Request<T>>::from_raw(arguments.ta_data.cast()) });
            return Err(error);
        }
        // INVARIANT: A second request for the same socket would have been refused.
        Ok(Self { socket, request })
    }

    /// How it has ended. The watcher is told when it does.
    pub fn outcome(&self) -> Option<Result> {
        self.request.outcome.copy()
    }

    /// # Safety
    ///
    /// Only the handshake service may call this, with the data that `start` gave it.
    unsafe extern "C" fn done(data: *mut c_void, status: c_int, psk: bindings::key_serial_t) {
        // SAFETY: By the type invariant the reference is now ours.
        let request = unsafe { Arc::<Request<T>>::from_raw(data.cast()) };
        // Both numbers come from user space.
        request.outcome.populate(match status {
            0 if psk == request.psk => Ok(()),
            -4095..0 => Err(Error::from_errno(status)),
            _ => Err(EPROTO),
        });
        T::socket_event(request.watcher.as_arc_borrow());
    }
}

impl<T: Watcher> Drop for Handshake<'_, T> {
    fn drop(&mut self) {
        // SAFETY: The socket is valid. If the cancellation wins there is no callback, and by the
        // type invariant its reference is ours.
        unsafe {
            if bindings::tls_handshake_cancel(self.socket.sock()) {
                drop(Arc::from_raw(Arc::as_ptr(&self.request)));
            }
        }
    }
}
