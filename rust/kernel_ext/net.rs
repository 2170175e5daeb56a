// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, addresses and TCP connections that block I/O can depend on.

mod address;
mod connect;
mod gather;
mod receive;
mod send;
mod socket;
mod stream;
#[cfg(CONFIG_NVMEOF_TLS)]
pub mod tls;

pub use self::{
    address::{
        Namespace,
        SocketAddress, //
    },
    connect::StreamOptions,
    gather::Gather,
    receive::Incoming,
    send::{
        Message,
        Outbox, //
    },
    socket::{
        Received,
        Socket, //
    },
    stream::{
        Locked,
        Owned,
        Stream,
        StreamEvents, //
    },
};
