// SPDX-License-Identifier: GPL-2.0

//! What the core asks of a fabric: queues that carry commands.
//!
//! A transport knows nothing of controllers, retries or paths. It gives every job back exactly
//! once, to [`Association::finish`], and reports a broken queue to [`Association::fail`].

use crate::{
    association::{
        Association,
        SyncCommand, //
    },
    cause::Cause,
    io::{
        self,
        Requests, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    block::{
        Operation,
        PriorityClass,
        Sink,
        Source, //
    },
    net::{
        Namespace,
        SocketAddress, //
    },
};
use nvmeof_proto::{
    command::{
        Command,
        DsmRange, //
    },
    options::{
        self,
        Address,
        ConnectOptions, //
    },
    statistics::QueueStatistics,
    tcp::connection::Priority,
    watchdog::Activity, //
};

pub(crate) const NO_NUMA_NODE: i32 = -1;

/// No transport has a lower [`TransferLimits::max_bytes_with_metadata`].
pub(crate) const PORTABLE_BYTES_WITH_METADATA: u32 = 128 << 10;

/// Makes queues to one target.
pub(crate) trait Transport: Send + Sync {
    /// Connects a queue, as far as needed to send the Connect command. Runs without I/O, and gives
    /// up as soon as `association` fails. Leaves nothing behind on an error.
    fn open_queue(
        &self,
        association: &Arc<Association>,
        shape: QueueShape,
    ) -> Result<Arc<dyn Queue>, Cause>;
}

/// The queue to make.
#[derive(Clone, Copy)]
pub(crate) struct QueueShape {
    /// 0 for the admin queue.
    pub(crate) id: u16,
    /// The entries, at least 2. One fewer commands can be in flight.
    pub(crate) entries: u16,
    /// The most data that a command's capsule may carry.
    pub(crate) in_capsule_size: u32,
}

/// What a transport can move with one command.
#[derive(Clone, Copy)]
pub(crate) struct TransferLimits {
    pub(crate) max_bytes: u32,
    pub(crate) max_segments: u16,
    pub(crate) virt_boundary_mask: usize,
    /// Whether the data must not change between being checksummed and being sent.
    pub(crate) stable_writes: bool,
    /// Whether the data may be in the memory of another PCI device.
    pub(crate) peer_to_peer: bool,
    /// A further limit on a command that has the block layer's metadata between its blocks.
    pub(crate) max_bytes_with_metadata: u32,
}

/// A connected queue. Every method may sleep, and may run in reclaim.
pub(crate) trait Queue: Send + Sync {
    /// Takes block requests, to pass through [`io::prepare`]. Sending may wait until a call with
    /// `last`, or until [`commit`](Self::commit).
    fn submit_requests(self: ArcBorrow<'_, Self>, requests: Requests<'_>, last: bool);

    /// Sends what has been taken.
    fn commit(self: ArcBorrow<'_, Self>);

    /// Looks for replies without waiting for an interrupt, and tells whether a poller should look
    /// at its I/O again. Must not sleep.
    fn poll(&self) -> bool;

    /// Sends one command, or gives its job back if that would leave fewer than `spare` entries.
    fn submit(
        self: ArcBorrow<'_, Self>,
        submission: Submission,
        spare: u16,
    ) -> Result<(), PendingCommand>;

    /// Gives back, as of unknown outcome, the reads for which [`io::can_move`] holds. Their pages
    /// are never touched again. A transport that cannot promise that fails the association.
    fn abandon_reads(&self);

    /// Stops the queue and gives back every job, within a bounded time whatever the target does.
    /// Later jobs are given back as not sent.
    fn close(&self);

    /// Whether the network could still transmit from the pages of jobs that `close` gave back.
    fn holds_pages(&self) -> bool;

    /// Does not sleep, but needs interrupts on.
    fn activity(&self) -> Activity;

    /// How many jobs the queue has. Does not sleep, but needs interrupts on.
    fn outstanding(&self) -> u32;

    /// Moves what the queue's [`Meter`](crate::meter::Meter) has counted into `total`.
    fn move_statistics(&self, total: &mut QueueStatistics);

    /// The entries that the queue has, if the transport may grant fewer than were asked for.
    fn entries(&self) -> Option<u16> {
        None
    }

    fn limits(&self) -> TransferLimits;

    /// The NUMA node of the adapter, if the transport is tied to one.
    fn numa_node(&self) -> i32 {
        NO_NUMA_NODE
    }

    /// The address to show as `src_addr`, if the transport has one.
    fn source_address(&self) -> Option<SocketAddress>;
}

/// A command, ready for a queue.
pub(crate) struct Submission {
    pub(crate) command: Command,
    /// The bytes of data.
    pub(crate) length: u32,
    pub(crate) pending: PendingCommand,
}

/// Whoever waits for a command, with its data.
pub(crate) enum PendingCommand {
    Block(io::Request),
    Sync(KBox<SyncCommand>),
    KeepAlive,
    AsyncEvent,
}

/// The data that a job sends.
pub(crate) enum Payload<'a> {
    Pages(Source<'a>),
    Bytes(&'a [u8]),
    Range(DsmRange),
}

/// Where a job receives data.
pub(crate) enum Buffer<'a> {
    Pages(Sink<'a>),
    Bytes(&'a mut [u8]),
}

impl PendingCommand {
    #[inline]
    pub(crate) fn priority(&self) -> Priority {
        match self {
            Self::Block(request) => match request.priority_class() {
                PriorityClass::RealTime => Priority::High,
                PriorityClass::BestEffort => Priority::Normal,
                PriorityClass::Idle => Priority::Low,
            },
            _ => Priority::Normal,
        }
    }

    #[inline]
    pub(crate) fn payload(&self) -> Payload<'_> {
        match self {
            Self::Block(request) if request.operation() == Operation::Discard => {
                Payload::Range(io::discard_range(request))
            }
            Self::Block(request) => request.source().map_or(Payload::Bytes(&[]), Payload::Pages),
            Self::Sync(call) => Payload::Bytes(&call.data),
            Self::KeepAlive | Self::AsyncEvent => Payload::Bytes(&[]),
        }
    }

    #[inline]
    pub(crate) fn buffer(&mut self) -> Buffer<'_> {
        match self {
            Self::Block(request) => request.sink().map_or(Buffer::Bytes(&mut []), Buffer::Pages),
            Self::Sync(call) => Buffer::Bytes(&mut call.data),
            Self::KeepAlive | Self::AsyncEvent => Buffer::Bytes(&mut []),
        }
    }
}

/// Where a controller's connections start and end.
pub(crate) struct Endpoints {
    /// That of the task that asked for the controller, for as long as the controller exists.
    pub(crate) namespace: Namespace,
    pub(crate) remote: SocketAddress,
    pub(crate) local: Option<SocketAddress>,
}

impl Endpoints {
    fn parse(options: &ConnectOptions) -> Result<Self, Cause> {
        let namespace = Namespace::current();
        let port = core::str::from_utf8(options.trsvcid.as_bytes()).ok();
        let port = port.and_then(|port| port.parse().ok());
        let port = port.ok_or(Cause::Other("trsvcid is not a port number", EINVAL))?;
        let parse = |address: &Address, port, complaint| {
            let text = core::str::from_utf8(address.as_bytes()).map_err(Error::from);
            text.and_then(|text| SocketAddress::parse(&namespace, text, port))
                .map_err(|error| Cause::Other(complaint, error))
        };
        let remote = parse(&options.traddr, port, "traddr is not a numeric IP address")?;
        let local = options.host_traddr.as_ref();
        let local = local.map(|local| parse(local, 0, "host_traddr is not a numeric IP address"));
        let local = local.transpose()?;
        if local.is_some_and(|local| !local.same_family(&remote)) {
            return Err(Cause::Other(
                "traddr and host_traddr mix IPv4 and IPv6",
                EINVAL,
            ));
        }
        Ok(Self {
            namespace,
            remote,
            local,
        })
    }
}

/// Checks the addresses in `options`, and sets up the transport that they name.
pub(crate) fn select(options: &ConnectOptions) -> Result<KBox<dyn Transport>, Cause> {
    match (options.transport, Endpoints::parse(options)?) {
        #[cfg(CONFIG_NVMEOF_TCP)]
        (options::Transport::Tcp, endpoints) => Ok(KBox::new(
            crate::tcp::Tcp::new(endpoints, options)?,
            GFP_KERNEL,
        )?),
        #[cfg(not(CONFIG_NVMEOF_TCP))]
        (options::Transport::Tcp, _) => {
            Err(Cause::Other("this build has no TCP transport", EINVAL))
        }
        #[cfg(CONFIG_NVMEOF_RDMA)]
        (options::Transport::Rdma, endpoints) => {
            Ok(KBox::new(crate::rdma::Rdma::new(endpoints)?, GFP_KERNEL)?)
        }
        #[cfg(not(CONFIG_NVMEOF_RDMA))]
        (options::Transport::Rdma, _) => {
            Err(Cause::Other("this build has no RDMA transport", EINVAL))
        }
    }
}
