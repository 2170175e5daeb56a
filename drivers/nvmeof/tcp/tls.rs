// SPDX-License-Identifier: GPL-2.0

//! One NVMe/TCP queue with TLS.
//!
//! kTLS takes the socket lock itself and cannot receive in softirq, so a mutex guards the state and
//! a worker does all the receiving. The submitter still sends, and a batch shares its records.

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
    base::Cause,
    transport::{
        Core,
        PendingCommand,
        Queue,
        QueueConfig,
        Submission,
        TransferLimits, //
    },
};
use core::{
    marker::PhantomData,
    ops::ControlFlow,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    },
};
use kernel_ext::{
    block::Batch,
    net::{
        tls::{
            PlaintextOutbox,
            Stop,
            TlsStream,
            Watch,
            Watcher, //
        },
        Gather,
        Incoming,
        SocketAddress, //
    },
    new_work,
    work::{
        self,
        Work,
        WorkItem as _, //
    },
};
use nvmeof_proto::{
    host::watchdog::Activity,
    statistics::QueueStatistics,
    tcp::{
        pdu::{
            Digests,
            IcReq, //
        },
        tls::{
            ControlRecords,
            Interruption, //
        },
    },
};

/// The most bytes that a turn of the worker decrypts, while submitters wait for the mutex.
const RECEIVE_BUDGET: u32 = 256 << 10;

/// The most pieces of control records that a turn reads, and their size.
const CONTROL_BUDGET: usize = 16;
const CONTROL_PIECE: usize = 256;

/// A send can fall short for a reason whose end wakes nobody, so it is repeated this often.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

struct Guarded<C: Core> {
    state: State<C, PlaintextOutbox>,
    control: ControlRecords,
    /// From the greeting until the queue is closed. It refers back to the queue.
    watch: Option<Watch<TlsQueue<C>>>,
}

#[pin_data]
pub(super) struct TlsQueue<C: Core> {
    engine: Engine<C>,
    stream: TlsStream,
    #[pin]
    guarded: Mutex<Guarded<C>>,
    #[pin]
    io_work: Work<IoWork<C>>,
    #[pin]
    retry: Work<Retry<C>>,
}

impl<C: Core> TlsQueue<C> {
    pub(super) fn new(
        core: &Arc<C>,
        stream: TlsStream,
        config: &QueueConfig<'_>,
        digests: Digests,
    ) -> Result<Arc<Self>> {
        let guarded = Guarded {
            state: State::new(config, digests, PlaintextOutbox::new()?)?,
            control: ControlRecords::default(),
            watch: None,
        };
        let workers = config.workqueues.for_new_queue();
        let init = pin_init!(Self {
            engine: Engine::new(core, digests),
            stream,
            guarded <- new_mutex!(guarded),
            io_work <- new_work!(workers),
            retry <- new_work!(workers),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Exchanges greetings.
    pub(super) fn initialize(self: &Arc<Self>) -> Result<(), Cause> {
        let (core, socket) = (&self.engine.core, self.stream.socket());
        let failed = Cause::system("connect");
        let _watch = socket.watch(core.waiter().clone()).map_err(&failed)?;
        let digests = self.engine.digests();
        let sent = self.send_pdu(&mut self.guarded.lock(), IcReq::new(digests).as_bytes());
        if !sent.map_err(&failed)? {
            return Err(failed(ENOMEM));
        }
        let mut icresp = IcRespBuffer::new();
        let received = || self.read_icresp(&mut icresp).transpose();
        core.waiter()
            .wait_for("the target's greeting", CONNECT_TIME, received)??;

        let mut guarded = self.guarded.lock();
        guarded.state.open(icresp, digests)?;
        guarded.watch = Some(socket.watch(self.clone()).map_err(&failed)?);
        // The target may already have said more, or have hung up.
        Self::socket_event(self.as_arc_borrow());
        Ok(())
    }

    /// Sends a PDU that is not the engine's, and tells whether all of it went.
    fn send_pdu(&self, guarded: &mut Guarded<C>, pdu: &[u8]) -> Result<bool> {
        let mut message = self.stream.compose(&mut guarded.state.outbox);
        message.push_bytes(pdu);
        Ok(message.send()? == pdu.len())
    }

    fn read_icresp(&self, icresp: &mut IcRespBuffer) -> Result<Option<()>, Cause> {
        let control = &mut self.guarded.lock().control;
        if !self.receive(control, |record| icresp.take(record))? {
            // No event will announce what the budget has left over.
            self.engine.core.waiter().wake_all();
        }
        Ok(icresp.is_whole().then_some(()))
    }

    /// Offers `consume` the data that has arrived, and tells whether it has seen all of it.
    #[inline]
    fn receive(
        &self,
        control: &mut ControlRecords,
        mut consume: impl FnMut(&mut Incoming<'_>) -> ControlFlow<()>,
    ) -> Result<bool, Cause> {
        for _ in 0..CONTROL_BUDGET {
            match self.stream.receive(&mut consume).map_err(unreadable)? {
                Stop::Drained => return Ok(true),
                Stop::Interrupted => break,
                Stop::Control => self.receive_control(control)?,
            }
        }
        Ok(false)
    }

    #[cold]
    fn receive_control(&self, control: &mut ControlRecords) -> Result<(), Cause> {
        let mut buffer = [0; CONTROL_PIECE];
        let received = self.stream.receive_control(&mut buffer);
        let (content_type, bytes) = received.map_err(unreadable)?;
        control.take(content_type, bytes).map_err(Cause::Tls)
    }

    /// Sends what is queued, one message for each batch, and leaves the excess to the worker.
    fn send(self: ArcBorrow<'_, Self>, state: &mut State<C, PlaintextOutbox>) {
        self.engine.publish(state);
        for _ in 0..SEND_BUDGET {
            if !state.can_send() {
                break;
            }
            if state.needs_pacing() {
                self.stream.socket().locked(|socket| state.pace(socket));
            }
            let mut sending = Sending(self.stream.compose(&mut state.outbox));
            state.connection.write(&mut sending);
            let length = sending.0.length();
            let sent = sending.0.send();
            self.engine.sent(state, length, sent);
        }
        if state.phase != Phase::Open {
            return;
        }
        if state.blocked {
            Retry::<C>::ensure_in(self, RETRY_INTERVAL);
        } else if state.connection.has_output() || state.connection.has_answered_jobs() {
            // A job that was answered early waits only until the last of its data has been sent.
            Self::socket_event(self);
        }
    }
}

fn unreadable(error: Error) -> Cause {
    if error == EBADMSG || error == EMSGSIZE {
        Cause::Other("a TLS record is damaged or forged", error)
    } else if error == EKEYEXPIRED {
        Cause::Tls(Interruption::KeyUpdate)
    } else {
        Cause::System("receive", error)
    }
}

impl<C: Core> Watcher for TlsQueue<C> {
    fn socket_event(this: ArcBorrow<'_, Self>) {
        IoWork::<C>::ensure_in(this, Duration::ZERO);
    }
}

/// The queue's worker.
struct IoWork<C>(PhantomData<fn() -> C>);

impl<C: Core> work::WorkItem for IoWork<C> {
    type Owner = TlsQueue<C>;

    fn work(queue: &TlsQueue<C>) -> &Work<Self> {
        &queue.io_work
    }

    fn run(queue: &Arc<TlsQueue<C>>) {
        let (engine, mut guarded) = (&queue.engine, queue.guarded.lock());
        let Guarded { state, control, .. } = &mut *guarded;
        if state.phase != Phase::Open {
            return;
        }
        state.meter.counts.handoffs.count();
        // What has been encrypted is a copy, so no job waits for an acknowledgement.
        let mut batch = ReceiveBatch::new(RECEIVE_BUDGET, 0);
        let is_all = queue.receive(control, |record| engine.receive(state, &mut batch, record));
        engine.end_batch(state, &mut batch);
        drop(batch);
        match is_all {
            Ok(true) => {}
            Ok(false) => TlsQueue::socket_event(queue.as_arc_borrow()),
            Err(cause) => engine.fail(state, cause),
        }
        state.blocked = false;
        queue.as_arc_borrow().send(state);
    }
}

/// Starts the worker later. The worker has no delay of its own, as moving one up for each record
/// would be costly.
struct Retry<C>(PhantomData<fn() -> C>);

impl<C: Core> work::WorkItem for Retry<C> {
    type Owner = TlsQueue<C>;

    fn work(queue: &TlsQueue<C>) -> &Work<Self> {
        &queue.retry
    }

    fn run(queue: &Arc<TlsQueue<C>>) {
        TlsQueue::socket_event(queue.as_arc_borrow());
    }
}

impl<C: Core> Queue<C::Driver> for TlsQueue<C> {
    fn submit_requests(self: ArcBorrow<'_, Self>, requests: Batch<'_, C::Driver>, last: bool) {
        let state = &mut self.guarded.lock().state;
        self.stream
            .socket()
            .locked(|socket| state.note_backlog(socket));
        self.engine.enqueue_requests(state, requests);
        if last {
            self.send(state);
        }
    }

    fn commit(self: ArcBorrow<'_, Self>) {
        self.send(&mut self.guarded.lock().state);
    }

    fn poll(&self) -> bool {
        // A poller must not sleep, so it leaves decrypting to the worker.
        self.stream.socket().poll_device();
        self.engine.poll()
    }

    fn submit(
        self: ArcBorrow<'_, Self>,
        submission: Submission<C::Driver>,
        spare: u16,
    ) -> Result<(), PendingCommand<C::Driver>> {
        let state = &mut self.guarded.lock().state;
        self.engine.enqueue(state, submission, spare)?;
        self.send(state);
        Ok(())
    }

    fn abandon_reads(&self) {
        self.engine.abandon_reads(&mut self.guarded.lock().state);
    }

    fn close(&self) {
        {
            let mut guarded = self.guarded.lock();
            guarded.watch = None;
            if let Some(pdu) = guarded.state.close() {
                // It is a courtesy: the connection ends whether or not it goes.
                let _ = self.send_pdu(&mut guarded, pdu.as_bytes());
            }
        }
        self.stream.socket().abort();
        Retry::<C>::cancel_and_wait(self);
        IoWork::<C>::cancel_and_wait(self);
        self.engine.drain(&mut self.guarded.lock().state);
    }

    /// The packets hold copies, but a fence must not start while one of them can still leave.
    fn holds_pages(&self) -> bool {
        self.stream.socket().has_packets_out()
    }

    fn activity(&self) -> Activity {
        self.engine.activity()
    }

    fn outstanding(&self) -> u32 {
        self.engine.outstanding()
    }

    fn move_statistics(&self, total: &mut QueueStatistics) {
        self.guarded.lock().state.meter.move_into(total);
    }

    fn limits(&self) -> TransferLimits {
        self.engine.limits()
    }

    fn source_address(&self) -> Option<SocketAddress> {
        self.stream.socket().local_address().ok()
    }
}
