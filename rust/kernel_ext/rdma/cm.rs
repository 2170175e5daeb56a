// SPDX-License-Identifier: GPL-2.0

//! The connection manager.

use super::verbs::{
    constant_text,
    Device,
    DeviceLimits, //
};
use crate::{
    bindings,
    net::{
        Namespace,
        SocketAddress, //
    },
};
use core::{
    ptr,
    slice,
    time::Duration, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc, //
    },
};

/// The most retries that the protocol can express. For a receiver that is not ready, no limit.
const MAX_RETRIES: u8 = 7;

/// What has happened to a connection.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A device reaches the address.
    AddressResolved,
    /// There is a route.
    RouteResolved,
    /// The peer accepted, with this private data.
    Established(&'a [u8]),
    /// The connection was turned down.
    Rejected {
        /// The fabric's reason.
        reason: &'static str,
        /// The private data, if it was the listener that refused.
        data: &'a [u8],
    },
    /// The step that was under way failed.
    Failed(Error),
    /// The connection has ended.
    Disconnected,
    /// The local address has moved, perhaps to another device.
    AddressChanged,
    /// The device is going away, and waits for the connection to be dropped or closed.
    DeviceRemoved,
}

/// Hears of a connection's events.
pub trait Listener: Send + Sync {
    /// May sleep, but must not wait for anything that uses the connection.
    fn event(&self, event: Event<'_>);
}

struct Context {
    listener: Arc<dyn Listener>,
    /// Once this is set the identifier has a device, which it keeps until it is destroyed.
    resolved: AtomicFlag,
}

/// One end of a connection. Every method sleeps, and so does dropping it.
///
/// # Invariants
///
/// We own `id`, whose context is `context`.
pub struct ConnectionId {
    id: *mut bindings::rdma_cm_id,
    context: Arc<Context>,
}

// SAFETY: An identifier is not tied to a thread.
unsafe impl Send for ConnectionId {}

impl ConnectionId {
    /// Makes an identifier in `namespace`.
    pub fn new(namespace: &Namespace, listener: Arc<dyn Listener>) -> Result<Self> {
        let resolved = AtomicFlag::new(false);
        let context = Arc::new(Context { listener, resolved }, GFP_KERNEL)?;
        let raw = Arc::as_ptr(&context).cast_mut().cast();
        // SAFETY: The namespace is valid, and the context outlives the identifier.
        let id = unsafe { bindings::ext_rdma_create_id(namespace.as_raw(), Some(handle), raw) };
        // INVARIANT: The identifier was just created.
        from_err_ptr(id).map(|id| Self { id, context })
    }

    /// Starts to look for a device that reaches `remote`.
    pub fn resolve_address(
        &mut self,
        local: Option<&SocketAddress>,
        remote: &SocketAddress,
        limit: Duration,
    ) -> Result {
        let local = local.map_or(ptr::null_mut(), SocketAddress::as_raw);
        let remote = remote.as_raw::<bindings::sockaddr>();
        // SAFETY: The identifier is valid, and the addresses are only read, during the call.
        to_result(unsafe { bindings::rdma_resolve_addr(self.id, local, remote, millis(limit)) })
    }

    /// Has a packet sent again after `4.096 µs << exponent` without an acknowledgement. On RoCE the
    /// peer does the same, if this comes before the route is resolved.
    pub fn set_ack_timeout(&mut self, exponent: u8) -> Result {
        // SAFETY: The identifier is valid.
        to_result(unsafe { bindings::rdma_set_ack_timeout(self.id, exponent.min(31)) })
    }

    /// Starts to look for a route, with the type of service `tos`.
    pub fn resolve_route(&mut self, tos: Option<u8>, limit: Duration) -> Result {
        if let Some(tos) = tos {
            // SAFETY: The identifier is valid.
            unsafe { bindings::rdma_set_service_type(self.id, tos.into()) };
        }
        // SAFETY: The identifier is valid, and the call checks its state.
        to_result(unsafe { bindings::rdma_resolve_route(self.id, millis(limit)) })
    }

    /// What the device can do, once the address is resolved.
    pub fn limits(&self) -> Result<DeviceLimits> {
        self.device()?.limits()
    }

    pub(super) fn device(&self) -> Result<Device> {
        if !self.context.resolved.load(Acquire) {
            return Err(ENODEV);
        }
        // SAFETY: A resolved identifier keeps its device from being unregistered.
        unsafe { Device::get((*self.id).device) }
    }

    /// Starts to connect. The peer may read from us, but we never read from it.
    pub(super) fn connect(&mut self, private_data: &[u8]) -> Result {
        let mut parameters = bindings::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len().try_into()?,
            responder_resources: self.limits()?.incoming_reads,
            flow_control: 1,
            retry_count: MAX_RETRIES,
            rnr_retry_count: MAX_RETRIES,
            ..Default::default()
        };
        // SAFETY: The identifier is valid, and the private data is copied during the call.
        to_result(unsafe { bindings::rdma_connect(self.id, &mut parameters) })
    }

    /// Tells the peer, if there is one, without waiting for its answer.
    pub(super) fn disconnect(&mut self) {
        // SAFETY: The identifier is valid, and the call checks its state.
        unsafe { bindings::rdma_disconnect(self.id) };
    }

    pub(super) fn as_raw(&self) -> *mut bindings::rdma_cm_id {
        self.id
    }
}

impl Drop for ConnectionId {
    fn drop(&mut self) {
        // SAFETY: We own the identifier. The call waits for its handler and stops further events.
        unsafe { bindings::rdma_destroy_id(self.id) };
    }
}

fn millis(time: Duration) -> usize {
    // CAST: Clamped first, to what every fabric takes.
    time.as_millis().clamp(1, i32::MAX as u128) as usize
}

/// # Safety
///
/// `data` must be null, or readable for `length` bytes during `'a`.
unsafe fn private_data<'a>(data: *const c_void, length: u8) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: Guaranteed by the caller.
    unsafe { slice::from_raw_parts(data.cast(), length.into()) }
}

/// Always returns 0, as anything else would have the core destroy the identifier.
///
/// # Safety
///
/// Only the connection manager may call this, for the identifier of a [`ConnectionId`].
unsafe extern "C" fn handle(
    id: *mut bindings::rdma_cm_id,
    raw: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: Both are valid during the call, and the context outlives the identifier.
    let (context, kind, status) = unsafe {
        let context = &*(*id).context.cast::<Context>();
        (context, (*raw).event, (*raw).status)
    };
    let event = match kind {
        bindings::RDMA_CM_EVENT_ADDR_RESOLVED => {
            context.resolved.store(true, Release);
            Event::AddressResolved
        }
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved,
        // SAFETY: This event has connection parameters, whose data lasts for the call.
        bindings::RDMA_CM_EVENT_ESTABLISHED => Event::Established(unsafe {
            let accepted = &(*raw).param.conn;
            private_data(accepted.private_data, accepted.private_data_len)
        }),
        // SAFETY: The identifier has a device, the reason is a constant, and the data lasts for
        // the call.
        bindings::RDMA_CM_EVENT_REJECTED => unsafe {
            let mut length = 0;
            let data = bindings::rdma_consumer_reject_data(id, raw, &mut length);
            Event::Rejected {
                reason: constant_text(bindings::rdma_reject_msg(id, status)),
                data: private_data(data, length),
            }
        },
        bindings::RDMA_CM_EVENT_ADDR_ERROR
        | bindings::RDMA_CM_EVENT_ROUTE_ERROR
        | bindings::RDMA_CM_EVENT_CONNECT_ERROR
        | bindings::RDMA_CM_EVENT_UNREACHABLE => {
            Event::Failed(to_result(status).err().unwrap_or(EHOSTUNREACH))
        }
        bindings::RDMA_CM_EVENT_DISCONNECTED | bindings::RDMA_CM_EVENT_TIMEWAIT_EXIT => {
            Event::Disconnected
        }
        bindings::RDMA_CM_EVENT_ADDR_CHANGE => Event::AddressChanged,
        bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => Event::DeviceRemoved,
        _ => return 0,
    };
    context.listener.event(event);
    0
}
