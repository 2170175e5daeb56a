// SPDX-License-Identifier: GPL-2.0

//! Reliable RDMA connections that send requests, and register their memory for the peer that
//! answers.
//!
//! C headers: `include/rdma/ib_verbs.h`, `include/rdma/rdma_cm.h`
//!
//! A [`ConnectionId`] finds a device and a route, and then becomes part of a [`QueuePair`]. Each
//! request takes one of the pair's [`RequestSlots`], which owns the request's [`Memory`] until the
//! send has completed and the peer's key is invalid, or else until the pair has been destroyed.
//! There is no other way to get the memory back, so it cannot be reused while the adapter can reach
//! it.

mod chain;
mod cm;
mod memory;
mod queue_pair;
mod receive;
mod request_slots;
mod softirq;
mod verbs;
mod work_id;
mod zero_length_write;

pub use self::{
    cm::{
        ConnectionId,
        Event,
        Listener, //
    },
    memory::{
        has_gap_when_bounced,
        Memory, //
    },
    queue_pair::{
        Fault,
        Handler,
        QueuePair, //
    },
    request_slots::{
        Placement,
        RequestSlots,
        RevokeError,
        Shape, //
    },
    softirq::without_softirqs,
    verbs::{
        DeviceLimits,
        Software,
        REGION_PAGE_SIZE, //
    },
};
