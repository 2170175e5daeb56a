// SPDX-License-Identifier: GPL-2.0

//! The NVMe/TCP transport.

mod connection;
mod receive;
mod send;
mod socket;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};

use crate::port::Listener;
use crate::Port;
use connection::Connection;

pub(crate) use send::encode;

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

impl Listener for TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }

    fn accept(&mut self, port: &Port) -> io::Result<()> {
        let (stream, peer) = match TcpListener::accept(self) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            result => result?,
        };
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        port.serve(stream.local_addr()?, peer, |queue| {
            Connection::new(queue, stream)
        })
    }
}
