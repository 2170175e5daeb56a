// SPDX-License-Identifier: GPL-2.0

//! The connection manager.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, ptr, slice};

use rustix::io::ioctl_fionbio;
use rustix::net::{addr::SocketAddrArg, SocketAddrAny};

use crate::{bindings as c, check_errno, Connection, Owned};

const BACKLOG: c_int = 1024;

/// A CM identifier with an event channel to itself.
///
/// # Invariants
///
/// Every event taken from `channel` has been acknowledged, so destroying `id` does not block.
pub(crate) struct Endpoint {
    // Dropped before its channel.
    id: Owned<c::rdma_cm_id>,
    channel: Owned<c::rdma_event_channel>,
}

/// What a peer has asked for.
pub(crate) struct Offer {
    pub(crate) private_data: Vec<u8>,
    /// How many RDMA Reads at once the peer lets this side start.
    pub(crate) read_depth: u8,
}

pub(crate) enum CmEvent {
    Request(Endpoint, Offer),
    Other(c::rdma_cm_event_type),
}

unsafe extern "C" fn destroy_channel(channel: *mut c::rdma_event_channel) -> c_int {
    // SAFETY: Only `Owned` calls this, with a channel that no identifier uses any more.
    unsafe { c::rdma_destroy_event_channel(channel) };
    0
}

fn new_channel() -> io::Result<Owned<c::rdma_event_channel>> {
    // SAFETY: The call returns a new channel or null.
    let channel = unsafe { Owned::new(c::rdma_create_event_channel(), destroy_channel) }?;
    ioctl_fionbio(channel_fd(&channel), true)?;
    Ok(channel)
}

fn channel_fd(channel: &Owned<c::rdma_event_channel>) -> BorrowedFd<'_> {
    // SAFETY: The channel is valid, and keeps its descriptor open while it is borrowed.
    unsafe { BorrowedFd::borrow_raw((*channel.as_ptr()).fd) }
}

impl Endpoint {
    fn new() -> io::Result<Self> {
        let channel = new_channel()?;
        let mut id = ptr::null_mut();
        // SAFETY: The channel is valid, and `id` can be written.
        check_errno(unsafe {
            c::rdma_create_id(channel.as_ptr(), &mut id, ptr::null_mut(), c::RDMA_PS_TCP)
        })?;
        // SAFETY: The identifier is new, and `Self` drops it before the channel.
        let id = unsafe { Owned::new(id, c::rdma_destroy_id) }?;
        Ok(Self { id, channel })
    }

    pub(crate) fn as_ptr(&self) -> *mut c::rdma_cm_id {
        self.id.as_ptr()
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        channel_fd(&self.channel)
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        // SAFETY: The identifier is valid, and the union's largest member covers all of it.
        socket_addr(unsafe { &(*self.as_ptr()).route.addr.__bindgen_anon_1.src_storage })
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SocketAddr> {
        // SAFETY: The identifier is valid, and the union's largest member covers all of it.
        socket_addr(unsafe { &(*self.as_ptr()).route.addr.__bindgen_anon_2.dst_storage })
    }

    pub(crate) fn next_event(&mut self) -> io::Result<Option<CmEvent>> {
        let mut event = ptr::null_mut();
        // SAFETY: The channel is valid, and `event` can be written.
        match check_errno(unsafe { c::rdma_get_cm_event(self.channel.as_ptr(), &mut event) }) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        }
        // SAFETY: The event is ours until it is acknowledged, which this function does.
        let event = unsafe { Owned::new(event, c::rdma_ack_cm_event) }?;
        // SAFETY: The event is valid. In the TCP port space its parameters are `conn`.
        let (kind, id, parameters) = unsafe {
            let event = &*event.as_ptr();
            (event.event, event.id, event.param.conn)
        };
        if kind != c::RDMA_CM_EVENT_CONNECT_REQUEST {
            return Ok(Some(CmEvent::Other(kind)));
        }
        let (data, len) = (parameters.private_data, parameters.private_data_len.into());
        let offer = Offer {
            private_data: match data.is_null() {
                true => Vec::new(),
                // SAFETY: The event, still unacknowledged, holds that many bytes there.
                false => unsafe { slice::from_raw_parts(data.cast(), len) }.to_vec(),
            },
            read_depth: parameters.initiator_depth,
        };
        drop(event);

        // SAFETY: A request brings a new identifier, which is ours. It is dropped here while
        // `self.channel` lives, or by the endpoint before the channel that it has moved to.
        let id = unsafe { Owned::new(id, c::rdma_destroy_id) }?;
        let channel = new_channel()?;
        // SAFETY: Both are valid, and the identifier has no unacknowledged event.
        check_errno(unsafe { c::rdma_migrate_id(id.as_ptr(), channel.as_ptr()) })?;
        Ok(Some(CmEvent::Request(Self { id, channel }, offer)))
    }
}

fn socket_addr(storage: &c::sockaddr_storage) -> io::Result<SocketAddr> {
    let len = size_of_val(storage) as u32;
    // SAFETY: `storage` is a whole `sockaddr_storage`, which librdmacm has initialized.
    let address = unsafe { SocketAddrAny::read(ptr::from_ref(storage).cast(), len) };
    Ok(address.try_into()?)
}

/// Waits for connection requests on an address.
pub struct Listener(Endpoint);

impl Listener {
    /// Starts listening. With port 0, a free one is picked.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let endpoint = Endpoint::new()?;
        let mut address = address.as_any();
        // SAFETY: The identifier is valid, and `address` is a whole socket address.
        check_errno(unsafe { c::rdma_bind_addr(endpoint.as_ptr(), address.as_mut_ptr().cast()) })?;
        // SAFETY: The identifier is valid.
        check_errno(unsafe { c::rdma_listen(endpoint.as_ptr(), BACKLOG) })?;
        Ok(Self(endpoint))
    }

    /// Returns the address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Returns the next request, or `None` if none waits.
    pub fn next_request(&mut self) -> io::Result<Option<Connection>> {
        while let Some(event) = self.0.next_event()? {
            match event {
                CmEvent::Request(endpoint, offer) => {
                    return Connection::new(endpoint, offer).map(Some);
                }
                CmEvent::Other(c::RDMA_CM_EVENT_DEVICE_REMOVAL) => {
                    return Err(io::Error::other("the RDMA device was removed"));
                }
                CmEvent::Other(_) => {}
            }
        }
        Ok(None)
    }
}

impl AsFd for Listener {
    /// Becomes readable when a request may be waiting.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd()
    }
}
