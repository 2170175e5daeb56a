// SPDX-License-Identifier: GPL-2.0

//! The NVMe/RDMA transport: one queue pair for each queue.

mod commands;
mod interleave;
mod progress;
mod reap;

use self::{
    commands::Commands,
    interleave::BounceBuffer,
    progress::{
        Progress,
        Stage, //
    },
    reap::{
        Interrupts,
        Reap, //
    },
};
use crate::{
    base::Cause,
    transport::{
        Core,
        Endpoints,
        PendingCommand,
        Queue,
        QueueConfig,
        Submission,
        TransferLimits,
        Transport, //
    },
};
use core::{
    marker::PhantomData,
    time::Duration, //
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
        Batch,
        Completions,
        Request,
        RequestId, //
    },
    net::SocketAddress,
    new_work,
    rdma::{
        ConnectionId,
        DeviceLimits,
        QueuePair,
        RequestSlots,
        Shape,
        Software,
        REGION_PAGE_SIZE, //
    },
    work::{
        self,
        Work,
        WorkItem as _, //
    },
};
use nvmeof_proto::{
    command::{
        Command,
        Completion, //
    },
    host::watchdog::Activity,
    options::ConnectOptions,
    rdma::{
        Coalescing,
        ConnectRequest, //
    },
    statistics::QueueStatistics, //
};

/// The timeout of `rdma_resolve_addr`, and again of `rdma_resolve_route`.
const RESOLVE_TIME: Duration = Duration::from_secs(3);

/// rxe repeats registrations when it retransmits, which fails the queue pair. So a peer that is
/// merely busy gets 4.3 s to acknowledge, rather than the usual 0.5 s.
const RXE_ACK_TIMEOUT: u8 = 20;

/// See [`ZeroLengthWrite`].
const ZERO_LENGTH_WRITE_INTERVAL: Duration = Duration::from_millis(20);

/// The most data in a command. Every entry of every queue has a memory region of this size.
const MAX_TRANSFER_PAGES: u32 = (1 << 20) / REGION_PAGE_SIZE;

/// The least that a device must offer: the smallest transfer limit that a controller can have.
const MIN_TRANSFER_PAGES: u32 = 2;

/// Room for a Keep Alive, an Asynchronous Event Request, one other command, and the entry that a
/// full queue leaves empty.
const MIN_ADMIN_ENTRIES: u16 = 4;

pub(crate) struct Rdma {
    endpoints: Endpoints,
    tos: Option<u8>,
    bounce: Arc<BounceBuffer>,
}

impl Rdma {
    pub(crate) fn new(endpoints: Endpoints, options: &ConnectOptions) -> Result<Self, Cause> {
        let bounce = BounceBuffer::new().map_err(Cause::system("set up the transport"))?;
        Ok(Self {
            endpoints,
            tos: options.tos,
            bounce,
        })
    }

    /// Finds a device and a route. Both may differ from those of the last connection.
    fn resolve<C: Core>(
        &self,
        progress: &Arc<Progress<C>>,
    ) -> Result<(ConnectionId, DeviceLimits), Cause> {
        let Endpoints {
            namespace,
            remote,
            local,
        } = &self.endpoints;
        let id = ConnectionId::new(namespace, progress.clone());
        let mut id = id.map_err(Cause::system("create an RDMA identifier"))?;
        let started = id.resolve_address(local.as_ref(), remote, RESOLVE_TIME);
        progress.reach(Stage::Resolved, started)?;
        let device = id.limits().map_err(Cause::system("use the RDMA device"))?;
        if device.software == Some(Software::Rxe) {
            id.set_ack_timeout(RXE_ACK_TIMEOUT)
                .map_err(Cause::system("use the RDMA device"))?;
        }
        progress.reach(Stage::Routed, id.resolve_route(self.tos, RESOLVE_TIME))?;
        Ok((id, device))
    }
}

impl<C: Core> Transport<C> for Rdma {
    fn open_queue(
        &self,
        core: &Arc<C>,
        config: &QueueConfig<'_>,
    ) -> Result<Arc<dyn Queue<C::Driver>>, Cause> {
        let progress = Progress::new(core).map_err(Cause::system("connect"))?;
        let (id, device) = self.resolve(&progress)?;
        // Data that starts within a page touches one more.
        let pages = MAX_TRANSFER_PAGES.min(device.region_pages.saturating_sub(1));
        let mappable = u32::try_from(device.mapping_bytes).unwrap_or(u32::MAX);
        let pages = pages.min(mappable / REGION_PAGE_SIZE);
        let request_slots = device.request_slots().min(config.entries - 1);
        if pages < MIN_TRANSFER_PAGES || request_slots == 0 {
            return Err(Cause::Other("the RDMA device is too limited", EOPNOTSUPP));
        }

        if device.bounces() {
            self.bounce.widen(pages * REGION_PAGE_SIZE)?;
        }

        let inline_limit = if config.has_offset_sgls {
            config.in_capsule_size
        } else {
            0
        };
        let commands = Commands::new(core, &self.bounce, config, request_slots, inline_limit)?;
        let layout = Shape {
            request_slots,
            header_size: Command::SIZE as u16,
            answer_size: Completion::SIZE as u16,
            region_pages: pages + 1,
            vector: config.id.saturating_sub(1).into(),
            is_polled: config.is_polled,
        };
        let pair = QueuePair::new(id, &layout, commands);
        let zero_length_write = new_work!(&config.workqueues.timers);
        let reap = new_work!(&config.workqueues.timers);
        let mut queue = RdmaQueue {
            pair: pair.map_err(|error| Cause::Shortage("create an RDMA queue pair", error))?,
            progress,
            bounce: self.bounce.clone(),
            entries: request_slots + 1,
            limits: transfer_limits(&device, pages),
            numa_node: device.numa_node,
            bounces: device.bounces(),
            is_polled: config.is_polled,
            reap: KBox::pin_init(reap, GFP_KERNEL).map_err(Cause::system("connect"))?,
            zero_length_write: KBox::pin_init(zero_length_write, GFP_KERNEL)
                .map_err(Cause::system("connect"))?,
        };

        let request = ConnectRequest::new(config.id, queue.entries, config.controller_id);
        let started = queue.pair.connect(request.as_bytes());
        queue.progress.reach(Stage::Established, started)?;
        queue.entries = queue.progress.granted_entries(queue.entries);
        if config.id == 0 && queue.entries < MIN_ADMIN_ENTRIES {
            return Err(Cause::Other(
                "the admin queue was granted under 4 entries",
                EINVAL,
            ));
        }
        queue
            .pair
            .with(false, |commands, _| commands.open(queue.entries - 1));
        let queue = Arc::new(queue, GFP_KERNEL)?;
        if device.software == Some(Software::Siw) {
            ZeroLengthWrite::<C>::start_in(queue.as_arc_borrow(), ZERO_LENGTH_WRITE_INTERVAL);
        } else if device.software == Some(Software::Rxe) && config.id != 0 && !config.is_polled {
            let coalesced = Interrupts::Coalesced(Coalescing::default(), queue.clone());
            queue
                .pair
                .with(false, |commands, _| commands.interrupts = coalesced);
        }
        Ok(queue)
    }

    fn is_unroutable(&self, cause: Cause) -> bool {
        // `Stage::failure` gives the latter when no device has a route.
        cause.is_unroutable() || matches!(cause, Cause::Other(_, error) if error == ECONNREFUSED)
    }
}

fn transfer_limits(device: &DeviceLimits, pages: u32) -> TransferLimits {
    TransferLimits {
        max_bytes: pages * REGION_PAGE_SIZE,
        // CAST: There are at most `MAX_TRANSFER_PAGES`.
        max_segments: pages as u16,
        virt_boundary_mask: REGION_PAGE_SIZE as usize - 1,
        stable_writes: false,
        peer_to_peer: device.peer_to_peer && !device.bounces(),
        max_bytes_with_metadata: interleave::MAX_BYTES,
    }
}

struct RdmaQueue<C: Core> {
    pair: Pin<KBox<QueuePair<Commands<C>>>>,
    progress: Arc<Progress<C>>,
    bounce: Arc<BounceBuffer>,
    entries: u16,
    limits: TransferLimits,
    numa_node: i32,
    bounces: bool,
    is_polled: bool,
    reap: Pin<KBox<Work<Reap<C>>>>,
    zero_length_write: Pin<KBox<Work<ZeroLengthWrite<C>>>>,
}

impl<C: Core> RdmaQueue<C> {
    /// Takes any request, but gives back one for [`submit_interleaved`](Self::submit_interleaved).
    #[inline(never)]
    fn submit_other(
        &self,
        commands: &mut Commands<C>,
        request_slots: Option<&mut RequestSlots<'_, C::Driver>>,
        request: Request<C::Driver>,
    ) -> Option<Submission<C::Driver>> {
        let submission = self.progress.core.prepare(request)?;
        if interleave::applies_to(&submission.pending, self.bounces) {
            return Some(submission);
        }
        let refused = commands.submit(request_slots, submission, 0);
        refused.unwrap_or_else(C::requeue);
        None
    }

    /// Takes a request that the target gets a copy of. That is made with the pair unlocked.
    #[cold]
    fn submit_interleaved(&self, submission: Submission<C::Driver>) {
        let refused = match self.bounce.interleave(&submission) {
            Ok(copy) => self.pair.with(false, |commands, mut request_slots| {
                commands.submit_copy(request_slots.as_mut(), submission, copy)
            }),
            Err(error) if error == ENOMEM => Err(submission.pending),
            Err(_) => {
                let (core, done) = (&self.progress.core, &mut Completions::default());
                return core.complete(submission.pending, commands::unreachable_data(), done);
            }
        };
        refused.unwrap_or_else(C::requeue);
    }

    fn disconnect(&self) {
        self.progress.stop();
        self.pair.with(false, |commands, _| commands.stop());
        self.pair.with(false, Commands::note_posts);
        let mut done = Completions::default();
        self.pair
            .close(|commands, id, memory, posted| commands.cancel(id, memory, posted, &mut done));
    }
}

/// Posts zero-length RDMA Writes until the first response capsule has come.
///
/// siw accepts a connection before it listens to the socket. A command that arrives in between lies
/// there unread until another packet follows it.
struct ZeroLengthWrite<C>(PhantomData<fn() -> C>);

impl<C: Core> work::WorkItem for ZeroLengthWrite<C> {
    type Owner = RdmaQueue<C>;

    fn work(queue: &RdmaQueue<C>) -> &Work<Self> {
        &queue.zero_length_write
    }

    fn run(queue: &Arc<RdmaQueue<C>>) {
        if queue
            .pair
            .with(false, |commands, _| commands.awaits_first_reply())
        {
            queue.pair.zero_length_write();
            Self::ensure_in(queue.as_arc_borrow(), ZERO_LENGTH_WRITE_INTERVAL);
        }
    }
}

impl<C: Core> Queue<C::Driver> for RdmaQueue<C> {
    fn submit_requests(self: ArcBorrow<'_, Self>, mut requests: Batch<'_, C::Driver>, last: bool) {
        let core = &self.progress.core;
        while let Some(submission) = self.pair.with(last, |commands, mut request_slots| {
            for mut request in &mut requests {
                let slots = request_slots.as_mut();
                let plain = match self.bounces {
                    true => None,
                    false => core.prepare_plain(&mut request),
                };
                if let Some(command) = plain {
                    let refused = commands.submit_plain(slots, command, request);
                    refused.unwrap_or_else(C::requeue);
                } else if let Some(copied) = self.submit_other(commands, slots, request) {
                    return Some(copied);
                }
            }
            None
        }) {
            self.submit_interleaved(submission);
        }
        if self.is_polled {
            Reap::watch_poll_queue(self);
        }
    }

    fn commit(self: ArcBorrow<'_, Self>) {
        self.pair.with(true, |_, _| {});
    }

    fn poll(&self) -> bool {
        self.pair.poll(Commands::take_completed)
    }

    fn submit(
        self: ArcBorrow<'_, Self>,
        submission: Submission<C::Driver>,
        spare: u16,
    ) -> Result<(), PendingCommand<C::Driver>> {
        self.pair.with(true, |commands, mut request_slots| {
            commands.submit(request_slots.as_mut(), submission, spare)
        })?;
        if self.is_polled {
            // The run ends by asking for an interrupt, until this command has completed.
            self.pair.schedule();
        }
        Ok(())
    }

    /// An `IB_WR_LOCAL_INV` waits behind sends that a dead peer never acknowledges, so only ending
    /// the connection is sure to stop RDMA Writes to a read's pages.
    fn abandon_reads(&self) -> bool {
        self.has_request(&C::can_fail_over)
    }

    fn has_request(&self, test: &dyn Fn(&Request<C::Driver>) -> bool) -> bool {
        let found = self
            .pair
            .with(false, |commands, slots| commands.find_request(slots, test));
        found.is_some()
    }

    fn reserve_id(&self, request: RequestId) -> Option<u16> {
        self.pair.with(false, |commands, slots| {
            let id = commands.find_request(slots, &|own| own.id() == request)?;
            commands.reserve(id);
            Some(id)
        })
    }

    fn close(&self) {
        ZeroLengthWrite::<C>::cancel_and_wait(self);
        self.disconnect();
        Reap::<C>::cancel_and_wait(self);
    }

    fn has_packets_out(&self) -> bool {
        false
    }

    fn activity(&self) -> Activity {
        self.pair.with(false, |commands, _| commands.activity())
    }

    fn outstanding(&self) -> u32 {
        self.pair.with(false, |commands, _| commands.count().into())
    }

    fn move_statistics(&self, total: &mut QueueStatistics) {
        self.pair.with(false, |commands, request_slots| {
            commands.note_posts(request_slots);
            commands.meter.move_into(total);
        });
    }

    fn entries(&self) -> Option<u16> {
        Some(self.entries)
    }

    fn limits(&self) -> TransferLimits {
        self.limits
    }

    fn numa_node(&self) -> i32 {
        self.numa_node
    }

    fn source_address(&self) -> Option<SocketAddress> {
        None
    }
}

impl<C: Core> Drop for RdmaQueue<C> {
    /// A queue that never opened must go without failing its association.
    fn drop(&mut self) {
        self.disconnect();
    }
}
