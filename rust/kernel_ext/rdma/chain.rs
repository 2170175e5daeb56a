// SPDX-License-Identifier: GPL-2.0

//! Work requests that wait to be posted together. Nothing here sleeps.
//!
//! A send queue completes in order, so only the last send of a chain asks for a completion.

use crate::bindings;
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

const SIGNALLED: c_int = bindings::IB_SEND_SIGNALED as c_int;

/// # Invariants
///
/// Both ends are null, or are those of a chain of work requests that are in slots. `last_send` is
/// on that chain.
pub(super) struct Chain {
    first: *mut bindings::ib_send_wr,
    last: *mut bindings::ib_send_wr,
    /// The send that is to be signalled, and its slot.
    last_send: Option<(*mut bindings::ib_send_wr, u16)>,
    signals_every_send: bool,
    number: u64,
}

impl Chain {
    pub(super) fn new(signals_every_send: bool) -> Self {
        Self {
            first: ptr::null_mut(),
            last: ptr::null_mut(),
            last_send: None,
            signals_every_send,
            number: 0,
        }
    }

    /// How many chains have been posted before this one.
    #[inline]
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// # Safety
    ///
    /// `request` must be a complete work request of a slot, and not on the chain.
    #[inline]
    pub(super) unsafe fn push(&mut self, request: *mut bindings::ib_send_wr) {
        let previous = mem::replace(&mut self.last, request);
        // SAFETY: Both requests are valid, and the device reads them only while they are posted.
        unsafe {
            (*request).next = ptr::null_mut();
            if previous.is_null() {
                self.first = request;
            } else {
                (*previous).next = request;
            }
        }
    }

    /// Adds the send of `slot`, and gives the slot of the previous send if that is unsignalled.
    ///
    /// # Safety
    ///
    /// As for [`push`](Self::push).
    #[inline]
    pub(super) unsafe fn push_send(
        &mut self,
        send: *mut bindings::ib_send_wr,
        slot: u16,
    ) -> Option<u16> {
        // SAFETY: Guaranteed by the caller.
        unsafe {
            (*send).send_flags = if self.signals_every_send {
                SIGNALLED
            } else {
                0
            };
            self.push(send);
        }
        let (_, earlier) = self.last_send.replace((send, slot))?;
        (!self.signals_every_send).then_some(earlier)
    }

    /// Posts the chain, and starts the next. After an error, any part of it may have gone.
    ///
    /// # Safety
    ///
    /// `pair` must be valid and in the slots' domain, and be the same in every call.
    #[inline]
    pub(super) unsafe fn post(&mut self, pair: *mut bindings::ib_qp) -> Result {
        let first = mem::replace(&mut self.first, ptr::null_mut());
        if first.is_null() {
            return Ok(());
        }
        self.last = ptr::null_mut();
        self.number += 1;
        // SAFETY: The chain is valid, and each slot keeps what its requests refer to.
        unsafe {
            if let Some((send, _)) = self.last_send.take() {
                (*send).send_flags = SIGNALLED;
            }
            to_result(bindings::ext_ib_post_send(pair, first))
        }
    }
}
