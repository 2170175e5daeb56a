// SPDX-License-Identifier: GPL-2.0

//! The interface between a transport and the core of the driver.
//!
//! A transport knows nothing of controllers, retries or paths. It sees the core only through
//! [`Core`], gives every command back exactly once, and reports a queue that has broken.

mod command;
mod endpoints;
mod fallback;
mod meter;
mod ranges;
mod waiter;

pub(crate) use self::{
    command::{
        lba_range,
        view,
        Buffer,
        Data,
        LeastData,
        LentData,
        Payload,
        PendingCommand,
        Submission,
        SyncCommand,
        SyncResult, //
    },
    endpoints::Endpoints,
    fallback::NamespaceFallback,
    meter::{
        new_statistics,
        Meter, //
    },
    waiter::Waiter, //
};

use crate::base::{
    Cause,
    Workqueues, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
#[cfg(CONFIG_NVMEOF_TLS)]
use kernel_ext::nvme::keys::Key;
use kernel_ext::{
    block::{
        Batch,
        Completions,
        PathOperations,
        Request,
        RequestId, //
    },
    net::SocketAddress, //
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome, //
    },
    host::watchdog::Activity,
    statistics::QueueStatistics, //
};

pub(crate) const NO_NUMA_NODE: i32 = -1;

/// No transport has a lower [`TransferLimits::max_bytes_with_metadata`].
pub(crate) const PORTABLE_BYTES_WITH_METADATA: u32 = 128 << 10;

/// What a queue needs from the association that it is part of.
///
/// Transports take it as a type parameter, so these calls are static and inline.
pub(crate) trait Core: Send + Sync + Sized + 'static {
    /// The blk-mq driver whose requests the queues take.
    type Driver: PathOperations;

    /// Makes the command for a request that has reached a queue, or else disposes of the request.
    fn prepare(&self, request: Request<Self::Driver>) -> Option<Submission<Self::Driver>>;

    /// As [`prepare`](Self::prepare), but only for a plain read or write, whose data is that of
    /// the request. Its command can then be built in its slot, with no copy on the way.
    fn prepare_plain(&self, request: &mut Request<Self::Driver>) -> Option<Command>;

    /// Takes a command back from a queue. Any context.
    fn complete(
        self: &Arc<Self>,
        pending: PendingCommand<Self::Driver>,
        outcome: Outcome,
        done: &mut Completions,
    );

    /// Takes back a prepared request for which the queue had no room.
    fn requeue(pending: PendingCommand<Self::Driver>);

    /// Whether `request` is a read that another path would serve better than its own.
    fn can_fail_over(request: &Request<Self::Driver>) -> bool;

    /// Reports that a queue has broken. Any context.
    fn fail(&self, cause: Cause);

    /// Where to wait while a queue connects.
    fn waiter(&self) -> &Arc<Waiter>;
}

/// Makes queues to one target.
pub(crate) trait Transport<C: Core>: Send + Sync {
    /// Connects a queue, as far as needed to send the Connect command. Runs without I/O, and gives
    /// up as soon as `core` fails. Leaves nothing behind on an error.
    fn open_queue(
        &self,
        core: &Arc<C>,
        config: &QueueConfig<'_>,
    ) -> Result<Arc<dyn Queue<C::Driver>>, Cause>;

    /// Whether `open_queue` has failed for want of a route, an address or an interface.
    fn is_unroutable(&self, cause: Cause) -> bool {
        cause.is_unroutable()
    }
}

/// The queue to make.
pub(crate) struct QueueConfig<'a> {
    /// The QID, which is 0 for the admin queue.
    pub(crate) id: u16,
    /// The entries, at least 2. One fewer commands can be in flight.
    pub(crate) entries: u16,
    /// The most data that a command's capsule may carry.
    pub(crate) in_capsule_size: u32,
    /// Whether an SGL may point into the capsule by an offset, as SGLS in Identify Controller says.
    pub(crate) has_offset_sgls: bool,
    /// Whether it is one of `nr_poll_queues`, and so gets only requests whose submitter polls.
    pub(crate) is_polled: bool,
    /// The CNTLID, which the admin queue does not know yet.
    pub(crate) controller_id: Option<u16>,
    /// The N of `nvmeN`, for trace events.
    pub(crate) instance: u32,
    /// The key, if the queue is to use TLS.
    #[cfg(CONFIG_NVMEOF_TLS)]
    pub(crate) psk: Option<&'a Key>,
    /// The keyring that has `psk`, if that is not `.nvme`.
    #[cfg(CONFIG_NVMEOF_TLS)]
    pub(crate) keyring: Option<&'a Key>,
    pub(crate) workqueues: &'a Workqueues,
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
pub(crate) trait Queue<D: PathOperations>: Send + Sync {
    /// Takes block requests, to pass through [`Core::prepare`]. Sending may wait until a call with
    /// `last`, or until [`commit`](Self::commit).
    fn submit_requests(self: ArcBorrow<'_, Self>, requests: Batch<'_, D>, last: bool);

    /// Sends what has been taken.
    fn commit(self: ArcBorrow<'_, Self>);

    /// Looks for replies without waiting for an interrupt, and tells whether a poller should look
    /// at its I/O again. Must not sleep.
    fn poll(&self) -> bool;

    /// Sends one command, or gives it back if that would leave fewer than `spare` entries.
    fn submit(
        self: ArcBorrow<'_, Self>,
        submission: Submission<D>,
        spare: u16,
    ) -> Result<(), PendingCommand<D>>;

    /// Gives back, as of unknown outcome, the reads that [`Core::can_fail_over`]. Their pages
    /// are never touched again. A transport that cannot promise that keeps them, and returns
    /// whether there are any.
    fn abandon_reads(&self) -> bool;

    /// Whether the queue has a request for which `test`, which must not sleep, holds.
    fn has_request(&self, test: &dyn Fn(&Request<D>) -> bool) -> bool;

    /// The command identifier of `request`, if the queue has it. No later command gets that
    /// identifier, until the next call.
    fn reserve_id(&self, request: RequestId) -> Option<u16>;

    /// Stops the queue and gives back every command, within a bounded time whatever the target
    /// does. Later commands are given back as not sent.
    fn close(&self);

    /// Whether this machine could still transmit some part of a command that `close` gave back.
    fn has_packets_out(&self) -> bool;

    /// Reports a fatal error to the target, if the transport has a PDU for that.
    fn terminate(&self) {}

    /// Does not sleep, but needs interrupts on.
    fn activity(&self) -> Activity;

    /// How many commands the queue has. Does not sleep, but needs interrupts on.
    fn outstanding(&self) -> u32;

    /// Moves what the queue's [`Meter`] has counted into `total`.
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

    /// The CPU on which the network last delivered to the queue, if the transport knows it.
    fn receiving_cpu(&self) -> Option<u32> {
        None
    }
}
