// SPDX-License-Identifier: GPL-2.0

//! One NVMe/TCP queue without TLS.
//!
//! The socket lock guards all of its state. The submitter sends and softirq receives, each up to a
//! budget, so a small I/O wakes no worker. The worker takes what is left over, and sends the
//! H2CData that an R2T asks for. Softirq also sends the commands that have been held back.

use super::{
    bytes::Sending,
    engine::{
        Engine,
        Phase,
        ReceiveBatch,
        State,
        SEND_BUDGET, //
    },
    gathering::Sender,
    icresp::IcRespBuffer,
    queue::{
        initialize,
        wait_for_connection,
        SocketQueue,
        CONNECT_TIME, //
    },
};
use crate::{
    base::{
        now,
        Cause, //
    },
    transport::{
        Core,
        Endpoints,
        QueueConfig, //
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
    net::{
        Locked,
        Outbox,
        Owned,
        Socket,
        SocketAddress,
        Stream,
        StreamEvents,
        StreamOptions, //
    },
    new_work,
    nvme::params,
    work::{
        self,
        Work,
        WorkItem as _, //
    },
};
use nvmeof_proto::tcp::pdu::Digests;

/// The most bytes that one run of the worker receives.
const WORKER_RECEIVE_BUDGET: u32 = 1 << 20;

/// How often to poll while an answered write waits for TCP to acknowledge its data. An ACK raises
/// no callback.
const ACKNOWLEDGEMENT_POLL: Duration = Duration::from_millis(4);

#[pin_data]
pub(super) struct TcpQueue<C: Core> {
    engine: Engine<C>,
    stream: Stream<Self>,
    #[pin]
    work: Work<IoWork<C>>,
}

impl<C: Core> TcpQueue<C> {
    // Inlined, the plain and the TLS state would together make a stack frame of over 2 KiB.
    #[inline(never)]
    pub(super) fn new(
        core: &Arc<C>,
        endpoints: &Endpoints,
        config: &QueueConfig<'_>,
        digests: Digests,
    ) -> Result<Arc<Self>> {
        let stream = Self::new_stream(endpoints, config, digests)?;
        let init = try_pin_init!(Self {
            engine: Engine::new(core, digests),
            stream,
            work <- new_work!(config.workqueues.for_new_queue()),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    // Inlined, the copies of the state would take the frame of `new` past 2 KiB.
    #[inline(never)]
    fn new_stream(
        endpoints: &Endpoints,
        config: &QueueConfig<'_>,
        digests: Digests,
    ) -> Result<Stream<Self>> {
        let state = State::new(config, digests, Outbox::new()?)?;
        Stream::new(&endpoints.namespace, &endpoints.remote, state)
    }

    /// Connects, and exchanges ICReq and ICResp.
    pub(super) fn connect(self: &Arc<Self>, options: &StreamOptions) -> Result<(), Cause> {
        let deadline = now() + CONNECT_TIME;
        Stream::connect(self, options).map_err(Cause::system("connect"))?;
        let is_established = || self.stream.lock().parts().1.is_established();
        wait_for_connection(self.engine.core.waiter(), is_established)?;
        initialize(self, deadline - now())?;
        IoWork::<C>::start(self.as_arc_borrow());
        Ok(())
    }

    /// See [`SocketQueue::send`]. Does not sleep.
    fn send_queued(self: ArcBorrow<'_, Self>, mut owned: Owned<'_, Self>) {
        owned.parts().0.held.release();
        for round in 1..=SEND_BUDGET {
            let (state, socket) = owned.parts();
            if !state.can_send() {
                return;
            }
            if state.needs_pacing() {
                state.pace(&socket);
            }
            // Bytes that `MSG_MORE` holds back count as unsent, and could keep a paced socket full.
            let may_hold_back = round < SEND_BUDGET && !state.paced;
            let (connection, message) = owned.compose(|s| (&s.connection, &mut s.outbox));
            let mut sending = Sending(message);
            let is_all = connection.write(&mut sending);
            let length = sending.0.length();
            let sent = sending.0.send(!is_all && may_hold_back);
            let (state, socket) = owned.parts();
            self.engine.sent(state, length, sent);
            state.turnaround.sent(socket.timestamp());
            if is_all {
                return;
            }
        }
        IoWork::<C>::ensure_in(self, Duration::ZERO);
    }

    /// Receives `budget` bytes at most, and tells whether that was all. Does not sleep.
    #[inline]
    fn receive(&self, state: &mut State<C, Outbox>, socket: &mut Socket<'_>, budget: u32) -> bool {
        let (mut batch, now) = (
            ReceiveBatch::new(socket.unacknowledged()),
            socket.timestamp(),
        );
        let (jobs, mut bytes) = (state.connection.jobs(), 0);
        let received = socket.receive(budget, |packet| {
            bytes += packet.remaining();
            self.engine.receive(state, &mut batch, packet)
        });
        self.engine.end_batch(state, batch);
        state.handed_off = !received.is_all;
        let (has_completed, is_idle) = (state.connection.jobs() < jobs, state.connection.is_idle());
        let can_wait = has_completed && state.turnaround.answered(now, bytes, is_idle);
        if can_wait || state.held.has_commands() {
            received.without_ack();
        }
        !state.handed_off
    }
}

impl<C: Core> SocketQueue for TcpQueue<C> {
    type Core = C;
    type Outbox = Outbox;
    type Locked<'a> = Locked<'a, Self>;

    #[inline]
    fn engine(&self) -> &Engine<C> {
        &self.engine
    }

    #[inline]
    fn lock(&self) -> Locked<'_, Self> {
        self.stream.lock()
    }

    #[inline]
    fn state<'a>(locked: &'a mut Self::Locked<'_>) -> &'a mut State<C, Outbox> {
        locked.parts().0
    }

    #[inline]
    fn before_submitting(&self, locked: &mut Locked<'_, Self>) {
        let (state, socket) = locked.parts();
        state.before_submitting(&socket);
    }

    #[inline]
    fn send(self: ArcBorrow<'_, Self>, locked: &mut Locked<'_, Self>) {
        self.send_queued(locked.owned());
    }

    fn send_pdu(&self, locked: &mut Locked<'_, Self>, pdu: &[u8]) -> Result<bool> {
        let mut owned = locked.owned();
        let ((), mut message) = owned.compose(|state| ((), &mut state.outbox));
        message.push_bytes(pdu);
        Ok(message.send(false)? == pdu.len())
    }

    fn receive_icresp(&self, icresp: &mut IcRespBuffer) -> Result<(), Cause> {
        let mut locked = self.stream.lock();
        let (_, mut socket) = locked.parts();
        drop(socket.receive(u32::MAX, |packet| icresp.take(packet)));
        if !icresp.is_whole() {
            socket.is_established().map_err(Cause::system("connect"))?;
        }
        Ok(())
    }

    fn poll_device(&self) {
        self.stream.poll_device();
    }

    fn abort(&self) {
        self.stream.abort();
        IoWork::<C>::cancel_and_wait(self);
    }

    fn has_data_in_flight(&self) -> bool {
        self.stream.has_packets_out()
    }

    fn local_address(&self) -> Result<SocketAddress> {
        self.stream.local_address()
    }

    fn incoming_cpu(&self) -> Option<u32> {
        self.stream.incoming_cpu()
    }
}

impl<C: Core> Sender for TcpQueue<C> {
    fn send_soon(self: ArcBorrow<'_, Self>) {
        self.stream.raise_softirq();
    }
}

impl<C: Core> StreamEvents for TcpQueue<C> {
    type State = State<C, Outbox>;

    #[inline]
    fn stream(&self) -> &Stream<Self> {
        &self.stream
    }

    /// Sends the commands that are held: their time is up, or handling replies would use it up.
    #[inline]
    fn before_delivery(this: ArcBorrow<'_, Self>, mut owned: Owned<'_, Self>) {
        let state = owned.parts().0;
        if !state.held.has_commands() {
            return;
        }
        state.held.interrupted(state.connection.jobs());
        // H2CData can be megabytes, with digests to compute.
        match state.connection.has_urgent_output() {
            true => IoWork::<C>::start(this),
            false => this.send_queued(owned),
        }
    }

    fn readable(this: ArcBorrow<'_, Self>, state: &mut Self::State, socket: &mut Socket<'_>) {
        match state.phase {
            Phase::Open if state.handed_off => {}
            Phase::Open => {
                let is_all = this.receive(state, socket, params::softirq_budget());
                if !is_all || state.must_send() || state.connection.has_answered_jobs() {
                    IoWork::<C>::start(this);
                }
            }
            Phase::Initializing => this.engine.core.waiter().wake_all(),
            Phase::Broken | Phase::Closed => {}
        }
    }

    fn contended(this: ArcBorrow<'_, Self>) {
        Self::changed(this);
    }

    fn writable(this: ArcBorrow<'_, Self>) {
        IoWork::<C>::start(this);
    }

    fn changed(this: ArcBorrow<'_, Self>) {
        this.engine.core.waiter().wake_all();
        IoWork::<C>::start(this);
    }
}

/// The queue's worker.
struct IoWork<C>(PhantomData<fn() -> C>);

impl<C: Core> work::WorkItem for IoWork<C> {
    type Owner = TcpQueue<C>;

    fn work(queue: &TcpQueue<C>) -> &Work<Self> {
        &queue.work
    }

    fn cpu(queue: &TcpQueue<C>) -> Option<u32> {
        queue.engine.worker_cpu()
    }

    fn run(queue: &Arc<TcpQueue<C>>) {
        let mut locked = queue.stream.lock();
        let (state, mut socket) = locked.parts();
        if state.phase != Phase::Open {
            return;
        }
        state.meter.counts.handoffs.count();
        state.held.interrupted(state.connection.jobs());
        // Receive before checking the state: a CapsuleResp or a C2HTermReq may precede the FIN.
        if !queue.receive(state, &mut socket, WORKER_RECEIVE_BUDGET) {
            Self::start(queue.as_arc_borrow());
        } else if let Err(error) = socket.is_established() {
            queue.engine.fail(state, Cause::System("receive", error));
        } else if state.connection.has_answered_jobs() {
            Self::ensure_in(queue.as_arc_borrow(), ACKNOWLEDGEMENT_POLL);
        }
        state.blocked = false;
        queue.as_arc_borrow().send(&mut locked);
    }
}
