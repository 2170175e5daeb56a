// SPDX-License-Identifier: GPL-2.0

//! Setting a TCP socket up, whether or not TLS is to follow.

use super::SocketAddress;
use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// Where a socket connects, and how.
#[derive(Clone, Copy)]
pub struct StreamOptions {
    /// The peer.
    pub remote: SocketAddress,
    /// The source address, if it is not to be chosen by routing.
    pub local: Option<SocketAddress>,
    /// The index of the only interface to use.
    pub interface: Option<i32>,
    /// The type of service, or traffic class.
    pub tos: Option<u8>,
    /// `SO_PRIORITY`, or 0 to leave it.
    pub priority: u32,
    /// The longest wait between retransmissions, from 1,000 to 120,000 milliseconds.
    pub rto_max_ms: u32,
}

/// Makes a socket fit for block I/O. `sk_clear_memalloc` must be called before it is released.
///
/// # Safety
///
/// `sock` must be a new TCP socket that nobody else uses.
pub(super) unsafe fn prepare(sock: *mut bindings::sock) {
    // SAFETY: The caller vouches for the socket.
    unsafe {
        bindings::ext_sock_prepare_for_reclaim(sock);
        bindings::ext_sock_keep_urgent_inline(sock);
        bindings::tcp_sock_set_nodelay(sock);
        // Closing must not go on sending what was queued.
        bindings::sock_no_linger(sock);
    }
}

/// # Safety
///
/// `socket` must be a valid TCP socket.
pub(super) unsafe fn start_connecting(
    socket: *mut bindings::socket,
    options: &StreamOptions,
) -> Result {
    // SAFETY: The socket is valid, and the addresses are as long as stated and only read.
    let started = unsafe {
        let sock = (*socket).sk;
        bindings::ext_tcp_set_rto_max(sock, options.rto_max_ms);
        if let Some(tos) = options.tos {
            bindings::ext_sock_set_tos(sock, tos);
        }
        // After the type of service, which sets a priority too.
        if options.priority != 0 {
            bindings::sock_set_priority(sock, options.priority);
        }
        if let Some(index) = options.interface {
            to_result(bindings::sock_bindtoindex(sock, index, true))?;
        }
        let size = SocketAddress::SIZE;
        if let Some(local) = &options.local {
            to_result(bindings::kernel_bind(socket, local.as_raw(), size))?;
        }
        let flags = bindings::O_NONBLOCK as i32;
        bindings::kernel_connect(socket, options.remote.as_raw(), size, flags)
    };
    to_result(started).or_else(|error| {
        if error == EINPROGRESS {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// # Safety
///
/// `socket` must be valid.
pub(super) unsafe fn local_address(socket: *mut bindings::socket) -> Result<SocketAddress> {
    let mut address = SocketAddress(Default::default());
    // SAFETY: The socket is valid, and the storage fits any address.
    to_result(unsafe { bindings::kernel_getsockname(socket, (&raw mut address.0).cast()) })?;
    Ok(address)
}
