// SPDX-License-Identifier: GPL-2.0

//! One NVMe/TCP queue without TLS.
//!
//! The socket lock guards all of its state. The submitter sends and softirq receives, each up to a
//! bound, so a small I/O wakes no worker. The worker takes what is left over, and solicited data.

use super::{
    bytes::Sending,
    engine::{
        Engine,
        IcRespBuffer,
        Phase,
        ReceiveBatch,
        State,
        CONNECT_TIME,
        SEND_BUDGET, //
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
        PendingCommand,
        Queue,
        QueueConfig,
        Submission,
        TransferLimits, //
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
    block::Batch,
    net::{
        Locked,
        Outbox,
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
use nvmeof_proto::{
    host::watchdog::Activity,
    statistics::QueueStatistics,
    tcp::pdu::{
        Digests,
        IcReq, //
    },
};

/// The most bytes that a turn of the worker receives.
const WORKER_RECEIVE_BUDGET: u32 = 1 << 20;

/// An acknowledgement wakes nobody, so a job that waits for one is looked at this often.
const ACKNOWLEDGEMENT_POLL: Duration = Duration::from_millis(4);

#[pin_data]
pub(super) struct TcpQueue<C: Core> {
    engine: Engine<C>,
    stream: Stream<Self>,
    #[pin]
    work: Work<IoWork<C>>,
}

impl<C: Core> TcpQueue<C> {
    pub(super) fn new(
        core: &Arc<C>,
        endpoints: &Endpoints,
        config: &QueueConfig<'_>,
        digests: Digests,
    ) -> Result<Arc<Self>> {
        let state = State::new(config, digests, Outbox::new()?)?;
        let init = try_pin_init!(Self {
            engine: Engine::new(core, digests),
            stream: Stream::new(&endpoints.namespace, &endpoints.remote, state)?,
            work <- new_work!(config.workqueues.for_new_queue()),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    /// Connects, and exchanges greetings.
    pub(super) fn connect(self: &Arc<Self>, options: &StreamOptions) -> Result<(), Cause> {
        let (core, deadline) = (&self.engine.core, now() + CONNECT_TIME);
        let failed = Cause::system("connect");
        Stream::connect(self, options).map_err(&failed)?;
        let established = || match self.stream.lock().parts().1.is_established() {
            Ok(false) => None,
            settled => Some(settled),
        };
        core.waiter()
            .wait_for("the TCP connection", CONNECT_TIME, established)?
            .map_err(&failed)?;

        let digests = self.engine.digests();
        let request = IcReq::new(digests);
        if !Self::send_pdu(&mut self.stream.lock(), request.as_bytes()).map_err(&failed)? {
            return Err(failed(ENOMEM));
        }
        let mut icresp = IcRespBuffer::new();
        let received = || self.read_icresp(&mut icresp).transpose();
        core.waiter()
            .wait_for("the target's greeting", deadline - now(), received)?
            .map_err(&failed)?;

        self.stream.lock().parts().0.open(icresp, digests)?;
        // The target may already have said more, or have hung up.
        IoWork::<C>::start(self.as_arc_borrow());
        Ok(())
    }

    /// Sends a PDU that is not the engine's, and tells whether all of it went.
    fn send_pdu(locked: &mut Locked<'_, Self>, pdu: &[u8]) -> Result<bool> {
        let ((), mut message) = locked.compose(|state| ((), &mut state.outbox));
        message.push_bytes(pdu);
        Ok(message.send(false)? == pdu.len())
    }

    fn read_icresp(&self, icresp: &mut IcRespBuffer) -> Result<Option<()>> {
        let mut locked = self.stream.lock();
        let (_, mut socket) = locked.parts();
        socket.receive(|packet| icresp.take(packet));
        if icresp.is_whole() {
            return Ok(Some(()));
        }
        socket.is_established().map(|_| None)
    }

    /// Sends what is queued, one message for each batch, and leaves the excess to the worker.
    fn send(self: ArcBorrow<'_, Self>, locked: &mut Locked<'_, Self>) {
        self.engine.publish(locked.parts().0);
        for round in 1..=SEND_BUDGET {
            let (state, socket) = locked.parts();
            if !state.can_send() {
                return;
            }
            if state.needs_pacing() {
                state.pace(&socket);
            }
            // Bytes that are held back count as unsent, and could keep a paced socket full.
            let may_hold_back = round < SEND_BUDGET && !state.paced;
            let (connection, message) = locked.compose(|s| (&s.connection, &mut s.outbox));
            let mut sending = Sending(message);
            let is_all = connection.write(&mut sending);
            let length = sending.0.length();
            let sent = sending.0.send(!is_all && may_hold_back);
            self.engine.sent(locked.parts().0, length, sent);
            if is_all {
                return;
            }
        }
        IoWork::<C>::ensure_in(self, Duration::ZERO);
    }

    /// Receives about `budget` bytes at most, and tells whether that was all. Does not sleep.
    #[inline]
    fn receive(&self, state: &mut State<C, Outbox>, socket: &mut Socket<'_>, budget: u32) -> bool {
        let mut batch = ReceiveBatch::new(budget, socket.unacknowledged());
        socket.receive(|packet| self.engine.receive(state, &mut batch, packet));
        self.engine.end_batch(state, &mut batch);
        batch.is_all
    }
}

impl<C: Core> StreamEvents for TcpQueue<C> {
    type State = State<C, Outbox>;

    #[inline]
    fn stream(&self) -> &Stream<Self> {
        &self.stream
    }

    fn readable(this: ArcBorrow<'_, Self>, state: &mut Self::State, socket: &mut Socket<'_>) {
        match state.phase {
            Phase::Open => {
                let is_all = this.receive(state, socket, params::softirq_budget());
                if !is_all || state.can_send() || state.connection.has_answered_jobs() {
                    IoWork::<C>::start(this);
                }
            }
            Phase::Initializing => this.engine.core.waiter().wake_all(),
            Phase::Broken | Phase::Closed => {}
        }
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

    fn run(queue: &Arc<TcpQueue<C>>) {
        let mut locked = queue.stream.lock();
        let (state, mut socket) = locked.parts();
        if state.phase != Phase::Open {
            return;
        }
        state.meter.counts.handoffs.count();
        // What a target sent before it hung up still counts, and may say why it did.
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

impl<C: Core> Queue<C::Driver> for TcpQueue<C> {
    fn submit_requests(self: ArcBorrow<'_, Self>, requests: Batch<'_, C::Driver>, last: bool) {
        let mut locked = self.stream.lock();
        let (state, socket) = locked.parts();
        state.note_backlog(&socket);
        self.engine.enqueue_requests(state, requests);
        if last {
            self.send(&mut locked);
        }
    }

    fn commit(self: ArcBorrow<'_, Self>) {
        self.send(&mut self.stream.lock());
    }

    fn poll(&self) -> bool {
        // Replies are handled where they arrive, which may have been on another CPU.
        self.stream.poll_device();
        self.engine.poll()
    }

    fn submit(
        self: ArcBorrow<'_, Self>,
        submission: Submission<C::Driver>,
        spare: u16,
    ) -> Result<(), PendingCommand<C::Driver>> {
        let mut locked = self.stream.lock();
        self.engine.enqueue(locked.parts().0, submission, spare)?;
        self.send(&mut locked);
        Ok(())
    }

    fn abandon_reads(&self) {
        self.engine.abandon_reads(self.stream.lock().parts().0);
    }

    fn close(&self) {
        {
            let mut locked = self.stream.lock();
            if let Some(pdu) = locked.parts().0.close() {
                // It is a courtesy: the connection ends whether or not it goes.
                let _ = Self::send_pdu(&mut locked, pdu.as_bytes());
            }
        }
        self.stream.abort();
        IoWork::<C>::cancel_and_wait(self);
        self.engine.drain(self.stream.lock().parts().0);
    }

    fn holds_pages(&self) -> bool {
        self.stream.holds_pages()
    }

    fn activity(&self) -> Activity {
        self.engine.activity()
    }

    fn outstanding(&self) -> u32 {
        self.engine.outstanding()
    }

    fn move_statistics(&self, total: &mut QueueStatistics) {
        self.stream.lock().parts().0.meter.move_into(total);
    }

    fn limits(&self) -> TransferLimits {
        self.engine.limits()
    }

    fn source_address(&self) -> Option<SocketAddress> {
        self.stream.local_address().ok()
    }
}
