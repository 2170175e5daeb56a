// SPDX-License-Identifier: GPL-2.0

//! Reliable RDMA connections that send requests and lend memory to the peer that answers them.
//!
//! C headers: `include/rdma/ib_verbs.h`, `include/rdma/rdma_cm.h`
//!
//! A [`ConnectionId`] finds a device and a route, and then becomes part of a [`QueuePair`]. Each
//! request takes one of the pair's [`RequestSlots`], which owns the request's [`Memory`] until the send
//! has completed and the peer's key is invalid, or else until the pair has been destroyed. There is
//! no other way to get the memory back, so it cannot be reused while the adapter can reach it.

mod chain;
mod cm;
mod memory;
mod queue_pair;
mod receive;
mod request_slots;
mod verbs;
mod zero_length_write;

pub use self::{
    cm::{
        ConnectionId,
        Event,
        Listener, //
    },
    memory::Memory,
    queue_pair::{
        Fault,
        Handler,
        QueuePair,
        Shape, //
    },
    request_slots::{
        Placement,
        RequestSlots,
        RevokeError, //
    },
    verbs::{
        DeviceLimits,
        Software,
        REGION_PAGE_SIZE, //
    },
};

use crate::bindings;
use kernel::prelude::*;

/// Runs `f`, which must not sleep, so that it may take locks that a [`Handler`] takes. Interrupts
/// must be on.
#[inline]
pub fn without_softirqs<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: This is undone below, on the same CPU.
    unsafe { bindings::ext_local_bh_disable() };
    let result = f();
    // SAFETY: This undoes the call above.
    unsafe { bindings::ext_local_bh_enable() };
    result
}

/// # Safety
///
/// `text` must be a constant C string of the RDMA core, which outlives this module.
unsafe fn constant_text(text: *const c_char) -> &'static str {
    // SAFETY: Guaranteed by the caller.
    let text = unsafe { CStr::from_char_ptr(text) };
    text.to_str().unwrap_or("unknown reason")
}
