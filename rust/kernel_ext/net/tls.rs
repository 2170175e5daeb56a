// SPDX-License-Identifier: GPL-2.0

//! TLS 1.3 connections: `tlshd` does the handshake, and kTLS the records.
//!
//! C headers: `include/net/handshake.h`, `include/net/tls.h`
//!
//! A [`SharedSocket`] connects, goes through a [`Handshake`] and becomes a [`TlsStream`]. kTLS
//! sleeps, takes the socket lock itself and owns the socket's callbacks. So unlike with a
//! [`Stream`](super::Stream), the user brings its own lock, and hears of events through a
//! [`Watch`].

mod handshake;
mod read_sock;
mod send;
mod socket;
mod stream;

pub use self::{
    handshake::Handshake,
    send::{
        Plaintext,
        PlaintextOutbox, //
    },
    socket::{
        SharedSocket,
        Watch,
        Watcher, //
    },
    stream::{
        Stop,
        TlsStream, //
    },
};
