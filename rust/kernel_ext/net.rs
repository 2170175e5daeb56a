// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, addresses and TCP connections that block I/O can depend on.

mod address;
mod connect;
mod gather;
mod receive;
mod send;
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
    receive::{
        Incoming,
        Received, //
    },
    send::{
        Message,
        Outbox, //
    },
    stream::{
        Locked,
        Socket,
        Stream,
        StreamEvents, //
    },
};
