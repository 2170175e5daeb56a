// SPDX-License-Identifier: GPL-2.0

//! A connection, as other threads see it.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::{fmt, io, mem};

use crate::proto::tcp::pdu::{Digests, TermStatus};
use crate::sync::{Bell, Shared};
use crate::{Controller, Pdu, Port, PortConfig, Request};

/// Why a connection ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The host closed it in order.
    HostClosed,
    /// The host reset it.
    HostReset,
    /// The host sent a termination request.
    HostTerminated {
        /// The fatal error status.
        status: TermStatus,
        /// The fatal error information.
        information: u32,
    },
    /// The host broke the protocol, in the way described.
    ProtocolError(String),
    /// The controller's keep-alive timer expired.
    KeepAliveExpired,
    /// The controller's admin queue ended.
    AdminQueueClosed,
    /// The target reset or rejected it on request.
    Reset,
    /// The target sent [`Pdu::Close`].
    Closed,
    /// The transport failed, in the way described.
    Failed(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostClosed => f.write_str("closed by the host"),
            Self::HostReset => f.write_str("reset by the host"),
            Self::HostTerminated { status, .. } => write!(f, "terminated by the host: {status}"),
            Self::ProtocolError(cause) => write!(f, "protocol error: {cause}"),
            Self::KeepAliveExpired => f.write_str("the keep-alive timer expired"),
            Self::AdminQueueClosed => f.write_str("reset with its admin queue"),
            Self::Reset => f.write_str("reset by the target"),
            Self::Closed => f.write_str("closed by the target"),
            Self::Failed(cause) => write!(f, "failed: {cause}"),
        }
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::HostReset,
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// A handle to a connection, which a Connect command makes a queue of some controller.
#[derive(Clone)]
pub struct Queue(Arc<Inner>);

struct Inner {
    port: Port,
    config: PortConfig,
    number: u64,
    local: SocketAddr,
    peer: SocketAddr,
    hello: OnceLock<Vec<u8>>,
    digests: OnceLock<Digests>,
    binding: OnceLock<Binding>,
    ending: OnceLock<Ending>,
    /// `None` once the connection's thread takes no more.
    mail: Shared<Option<Vec<Mail>>>,
    bell: Bell,
    tls: crate::tls::Exchange,
}

/// The controller, queue ID and queue size that a Connect command has set.
pub(crate) struct Binding {
    pub(crate) controller: Controller,
    pub(crate) id: u16,
    pub(crate) entries: u32,
    pub(crate) flow_control: bool,
}

/// Work for the connection's thread.
pub(crate) enum Mail {
    /// A request that has reached a new stage, whose hooks have not seen it.
    Enter(Request),
    /// A request that the hooks of its stage have let go.
    Proceed(Request),
    Send(Vec<Pdu>),
    /// The command with this identifier has been aborted, and need not be delayed any longer.
    Aborted(u16),
}

impl Queue {
    pub(crate) fn new(
        port: Port,
        number: u64,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Inner {
            config: port.config(),
            port,
            number,
            local,
            peer,
            hello: OnceLock::new(),
            digests: OnceLock::new(),
            binding: OnceLock::new(),
            ending: OnceLock::new(),
            mail: Shared::new(Some(Vec::new())),
            bell: Bell::new()?,
            tls: Default::default(),
        })))
    }

    /// Returns the port that accepted it.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// Returns its place among all the connections that the port has accepted, from 1.
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// Returns the host's address.
    pub fn peer(&self) -> SocketAddr {
        self.0.peer
    }

    /// Returns what the host opened with: the ICReq on TCP, the private data on RDMA.
    pub fn hello(&self) -> &[u8] {
        self.0.hello.get().map_or(&[], Vec::as_slice)
    }

    /// Returns the digests in use.
    pub fn digests(&self) -> Digests {
        self.0.digests.get().copied().unwrap_or_default()
    }

    /// Returns the queue ID, once a Connect has succeeded. The admin queue is 0.
    pub fn id(&self) -> Option<u16> {
        self.binding().map(|binding| binding.id)
    }

    /// Returns the number of entries, once a Connect has succeeded.
    pub fn entries(&self) -> Option<u32> {
        self.binding().map(|binding| binding.entries)
    }

    /// Returns the controller, once a Connect has succeeded.
    pub fn controller(&self) -> Option<&Controller> {
        self.binding().map(|binding| &binding.controller)
    }

    /// Returns whether it has not ended.
    pub fn is_open(&self) -> bool {
        self.ending().is_none()
    }

    /// Returns why it ended.
    pub fn ending(&self) -> Option<&Ending> {
        self.0.ending.get()
    }

    /// Aborts the connection, even on a silent port. No further command is taken from it and
    /// unsent replies are lost, but delayed and held commands can still run.
    pub fn reset(&self) {
        self.close(Ending::Reset);
    }

    /// Sends PDUs that nothing asked for. No hook sees them.
    pub fn send(&self, pdus: Vec<Pdu>) {
        self.post(Mail::Send(pdus));
    }

    pub(crate) fn config(&self) -> &PortConfig {
        &self.0.config
    }

    pub(crate) fn local(&self) -> SocketAddr {
        self.0.local
    }

    pub(crate) fn bell(&self) -> &Bell {
        &self.0.bell
    }

    pub(crate) fn tls(&self) -> &crate::tls::Exchange {
        &self.0.tls
    }

    pub(crate) fn binding(&self) -> Option<&Binding> {
        self.0.binding.get()
    }

    pub(crate) fn set_hello(&self, hello: &[u8], digests: Digests) {
        self.0.hello.get_or_init(|| hello.into());
        self.0.digests.get_or_init(|| digests);
    }

    /// Joins a controller. Fails if the queue ID is taken, or if either side has ended.
    pub(crate) fn bind(&self, binding: Binding) -> bool {
        let (controller, id) = (binding.controller.clone(), binding.id);
        let mut state = controller.state();
        // A held Connect runs on another thread. The mail lock orders it with `Self::retire`.
        let mail = self.0.mail.lock();
        let free = mail.is_some() && !state.ended && !state.queues.contains_key(&id);
        let bound = free && self.0.binding.set(binding).is_ok();
        if bound {
            state.queues.insert(id, self.clone());
            state.counters.connections += 1;
        }
        bound
    }

    /// Asks the thread to end the connection. The first reason given stays.
    pub(crate) fn close(&self, ending: Ending) -> &Ending {
        let ending = self.0.ending.get_or_init(|| ending);
        self.0.bell.ring();
        ending
    }

    pub(crate) fn post(&self, mail: Mail) {
        let mut list = self.0.mail.lock();
        if let Some(list) = &mut *list {
            list.push(mail);
            self.0.bell.ring();
        }
    }

    pub(crate) fn take_mail(&self) -> Vec<Mail> {
        let mut list = self.0.mail.lock();
        list.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Refuses further mail and leaves the controller. Only the first call does anything.
    pub(crate) fn retire(&self) {
        let mail = self.0.mail.lock().take();
        if let (Some(_), Some(binding)) = (mail, self.binding()) {
            binding.controller.leave(binding.id);
        }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {}, host {}", self.port().id(), self.peer())?;
        match self.binding() {
            Some(Binding { controller, id, .. }) => {
                write!(f, ", controller {}, queue {id}", controller.id())
            }
            None => Ok(()),
        }
    }
}
