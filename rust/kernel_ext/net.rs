// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, addresses and TCP connections that block I/O can depend on.

mod address;
mod receive;
mod send;
mod stream;

pub use self::{
    address::{
        Namespace,
        SocketAddress, //
    },
    receive::Incoming,
    send::{
        Message,
        Outbox, //
    },
    stream::{
        Locked,
        Socket,
        Stream,
        StreamEvents,
        StreamOptions, //
    },
};
