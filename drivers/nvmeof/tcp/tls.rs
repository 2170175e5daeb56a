// SPDX-License-Identifier: GPL-2.0

//! One NVMe/TCP queue with TLS.
//!
//! kTLS takes the socket lock itself and cannot receive in softirq, so a mutex guards the state and
//! a worker does all the receiving. The submitter still sends, and a batch shares its records.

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
        SocketQueue,
        CONNECT_TIME, //
    },
};
use crate::{
    base::Cause,
    transport::{
        Core,
        QueueConfig, //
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
        Mutex,
        MutexGuard, //
    },
};
use kernel_ext::{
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
use nvmeof_proto::tcp::{
    pdu::Digests,
    tls::{
        ControlRecords,
        Interruption, //
    },
};

/// The most bytes that one run of the worker decrypts, while submitters wait for the mutex.
const RECEIVE_BUDGET: u32 = 256 << 10;

/// The most reads of alert and handshake records in one run of the worker, and their size.
const CONTROL_BUDGET: usize = 16;
const CONTROL_PIECE: usize = 256;

/// How often to repeat a short send. One caused by `ENOMEM` or `EINTR` is followed by no event.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Guarded<C: Core> {
    state: State<C, PlaintextOutbox>,
    control: ControlRecords,
    /// From the ICResp until the queue is closed. It refers back to the queue.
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
    // Inlined, the plain and the TLS state would together make a stack frame of over 2 KiB.
    #[inline(never)]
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

    /// Exchanges ICReq and ICResp, and hands the socket's events to the worker.
    pub(super) fn initialize(self: &Arc<Self>) -> Result<(), Cause> {
        let (waiter, socket) = (self.engine.core.waiter(), self.stream.socket());
        let failed = Cause::system("connect");
        let _watch = socket.watch(waiter.clone()).map_err(&failed)?;
        initialize(self, CONNECT_TIME)?;
        self.guarded.lock().watch = Some(socket.watch(self.clone()).map_err(&failed)?);
        Self::socket_event(self.as_arc_borrow());
        Ok(())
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
}

impl<C: Core> SocketQueue for TlsQueue<C> {
    type Core = C;
    type Outbox = PlaintextOutbox;
    type Locked<'a> = MutexGuard<'a, Guarded<C>>;

    #[inline]
    fn engine(&self) -> &Engine<C> {
        &self.engine
    }

    #[inline]
    fn lock(&self) -> Self::Locked<'_> {
        self.guarded.lock()
    }

    #[inline]
    fn state<'a>(locked: &'a mut Self::Locked<'_>) -> &'a mut State<C, PlaintextOutbox> {
        &mut locked.state
    }

    #[inline]
    fn before_submitting(&self, locked: &mut Self::Locked<'_>) {
        let socket = self.stream.socket();
        socket.locked(|socket| locked.state.before_submitting(socket));
    }

    fn send(self: ArcBorrow<'_, Self>, locked: &mut Self::Locked<'_>) {
        let state = &mut locked.state;
        state.held.release();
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
            // A command whose CapsuleResp came early can complete once its last H2CData is sent.
            Self::socket_event(self);
        }
    }

    fn send_pdu(&self, locked: &mut Self::Locked<'_>, pdu: &[u8]) -> Result<bool> {
        let mut message = self.stream.compose(&mut locked.state.outbox);
        message.push_bytes(pdu);
        Ok(message.send()? == pdu.len())
    }

    fn receive_icresp(&self, icresp: &mut IcRespBuffer) -> Result<(), Cause> {
        let control = &mut self.guarded.lock().control;
        if !self.receive(control, |record| icresp.take(record))? {
            // The records beyond `CONTROL_BUDGET` have arrived already, and raise no more events.
            self.engine.core.waiter().wake_all();
        }
        Ok(())
    }

    fn poll_device(&self) {
        self.stream.socket().poll_device();
    }

    fn abort(&self) {
        self.guarded.lock().watch = None;
        self.stream.socket().abort();
        Retry::<C>::cancel_and_wait(self);
        IoWork::<C>::cancel_and_wait(self);
    }

    fn has_data_in_flight(&self) -> bool {
        self.stream.socket().has_packets_out()
    }

    fn local_address(&self) -> Result<SocketAddress> {
        self.stream.socket().local_address()
    }

    fn incoming_cpu(&self) -> Option<u32> {
        self.stream.socket().incoming_cpu()
    }
}

impl<C: Core> Sender for TlsQueue<C> {
    /// Encrypting sleeps, so it falls to the worker.
    fn send_soon(self: ArcBorrow<'_, Self>) {
        Self::socket_event(self);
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

    fn cpu(queue: &TlsQueue<C>) -> Option<u32> {
        queue.engine.worker_cpu()
    }

    fn run(queue: &Arc<TlsQueue<C>>) {
        let (engine, mut guarded) = (&queue.engine, queue.guarded.lock());
        let Guarded { state, control, .. } = &mut *guarded;
        if state.phase != Phase::Open {
            return;
        }
        state.meter.counts.handoffs.count();
        state.held.interrupted(state.connection.jobs());
        // What has been encrypted is a copy, so no command waits for a TCP ACK.
        let (mut batch, mut budget) = (ReceiveBatch::new(0), RECEIVE_BUDGET);
        let is_all = queue.receive(control, |record| {
            if budget == 0 {
                return ControlFlow::Break(());
            }
            budget = budget.saturating_sub(record.remaining());
            engine.receive(state, &mut batch, record)
        });
        engine.end_batch(state, batch);
        match is_all {
            Ok(true) => {}
            Ok(false) => TlsQueue::socket_event(queue.as_arc_borrow()),
            Err(cause) => engine.fail(state, cause),
        }
        state.blocked = false;
        queue.as_arc_borrow().send(&mut guarded);
    }
}

/// Starts [`IoWork`] after [`RETRY_INTERVAL`]. If that were delayed itself, each record would have
/// to cancel its timer.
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
