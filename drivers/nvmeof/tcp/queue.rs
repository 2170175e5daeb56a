// SPDX-License-Identifier: GPL-2.0

//! One NVMe/TCP queue.
//!
//! The socket lock guards all of its state. The submitter sends and softirq receives, each up to a
//! bound, so a small I/O wakes no worker. The worker takes what is left over, and solicited data.

use super::bytes::{
    Receiving,
    Sending, //
};
use crate::{
    association::Association,
    cause::Cause,
    io::{
        self,
        Requests, //
    },
    now,
    transport::{
        Endpoints,
        Job,
        Queue,
        QueueShape,
        Submission,
        TransferLimits, //
    },
};
use core::{
    ops::ControlFlow,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    block::Completions,
    net::{
        Locked,
        Outbox,
        Socket,
        SocketAddress,
        Stream,
        StreamEvents,
        StreamOptions, //
    },
    new_work, params,
    system::crc32c,
    work::{
        self,
        Job as _,
        Work, //
    },
};
use nvmeof_proto::{
    identify::MAX_TRANSFER,
    retry::Outcome,
    tcp::{
        connection::{
            Connection,
            Settings,
            Slot,
            Violation, //
        },
        pdu::{
            IcReq,
            IcResp, //
        },
    },
    watchdog::Activity,
};

/// How long the target has to accept the connection and answer the greeting.
const CONNECT_TIME: Duration = Duration::from_secs(10);

/// The most data in a PDU, and so the most that a command waits behind in the driver.
const MAX_DATA_PDU: u32 = 256 << 10;

/// The most messages that one turn sends, and the most bytes that a turn of the worker receives.
const SEND_BUDGET: usize = 4;
const WORKER_RECEIVE_BUDGET: u32 = 1 << 20;

/// An acknowledgement wakes nobody, so a job that waits for one is looked at this often.
const ACKNOWLEDGEMENT_POLL: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The connecting task does the reading.
    Greeting,
    Open,
    /// Nothing more is sent or received, but the jobs stay until the queue is closed.
    Broken,
    Closed,
}

pub(super) struct State {
    phase: Phase,
    connection: Connection<KVVec<Slot<Job>>>,
    outbox: Outbox,
    /// The socket is full, and will say when it is not.
    blocked: bool,
    /// What the target did wrong, until it has been told.
    violation: Option<Violation>,
}

#[pin_data]
pub(super) struct TcpQueue {
    association: Arc<Association>,
    stream: Stream<Self>,
    /// Copies of the state for the watchdog, which must not wait for the socket lock.
    received: Atomic<u32>,
    jobs: Atomic<u32>,
    abandoned: Atomic<u32>,
    /// What `received` was at the last poll.
    polled: Atomic<u32>,
    #[pin]
    work: Work<Pump>,
}

impl TcpQueue {
    pub(super) fn new(
        association: &Arc<Association>,
        endpoints: &Endpoints,
        shape: QueueShape,
    ) -> Result<Arc<Self>> {
        let controller = &association.controller;
        let digests = controller.options.digests;
        let settings = Settings {
            digests,
            in_capsule_size: shape.in_capsule_size,
            // nvmet checks each PDU's digest against all of the command's data.
            max_data_pdu: if digests.data {
                MAX_TRANSFER
            } else {
                MAX_DATA_PDU
            },
            crc32c,
        };
        let mut slots = KVVec::with_capacity(usize::from(shape.entries) - 1, GFP_KERNEL)?;
        for _ in 1..shape.entries {
            slots.push(Slot::default(), GFP_KERNEL)?;
        }
        let state = State {
            phase: Phase::Greeting,
            connection: Connection::new(settings, slots),
            outbox: Outbox::new()?,
            blocked: false,
            violation: None,
        };
        let init = try_pin_init!(Self {
            association: association.clone(),
            stream: Stream::new(&endpoints.namespace, &endpoints.remote, state)?,
            received: Atomic::new(0),
            jobs: Atomic::new(0),
            abandoned: Atomic::new(0),
            polled: Atomic::new(0),
            work <- new_work!(&controller.host.workqueues.transport),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    /// Connects, and exchanges greetings.
    pub(super) fn connect(self: &Arc<Self>, options: &StreamOptions) -> Result<(), Cause> {
        let (association, deadline) = (&self.association, now() + CONNECT_TIME);
        let failed = Cause::system("connect");
        Stream::connect(self, options).map_err(&failed)?;
        let established = || match self.stream.lock().parts().1.is_established() {
            Ok(false) => None,
            settled => Some(settled),
        };
        association
            .wait_for("the TCP connection", CONNECT_TIME, established)?
            .map_err(&failed)?;

        let digests = association.controller.options.digests;
        let greeting = IcReq::new(digests);
        if !Self::send_whole(&mut self.stream.lock(), greeting.as_bytes()).map_err(&failed)? {
            return Err(failed(ENOMEM));
        }
        let (mut reply, mut filled) = ([0; IcResp::SIZE], 0);
        let greeted = || self.read_greeting(&mut reply, &mut filled).transpose();
        association
            .wait_for("the target's greeting", deadline - now(), greeted)?
            .map_err(&failed)?;
        let reply: IcResp = zerocopy::transmute!(reply);

        let mut locked = self.stream.lock();
        let (state, _) = locked.parts();
        let max_data = reply.validate(digests).map_err(Violation::from);
        state.violation = max_data.err();
        state
            .connection
            .limit_data_pdus(max_data.map_err(Cause::Tcp)?);
        state.phase = Phase::Open;
        // The target may already have said more, or have hung up.
        Pump::start(self.as_arc_borrow());
        Ok(())
    }

    /// Sends a PDU that is not the engine's, and tells whether all of it went.
    fn send_whole(locked: &mut Locked<'_, Self>, pdu: &[u8]) -> Result<bool> {
        let ((), mut message) = locked.compose(|state| ((), &mut state.outbox));
        message.push_bytes(pdu);
        Ok(message.send(false)? == pdu.len())
    }

    fn read_greeting(&self, reply: &mut [u8], filled: &mut usize) -> Result<Option<()>> {
        let mut locked = self.stream.lock();
        let (_, mut socket) = locked.parts();
        socket.receive(|packet| {
            let end = reply.len().min(*filled + packet.remaining() as usize);
            if reply
                .get_mut(*filled..end)
                .is_some_and(|rest| packet.read(rest).is_ok())
            {
                *filled = end;
            }
            ControlFlow::Continue(())
        });
        if *filled == reply.len() {
            return Ok(Some(()));
        }
        socket.is_established().map(|_| None)
    }

    fn break_down(&self, state: &mut State, cause: Cause) {
        if state.phase == Phase::Open {
            state.phase = Phase::Broken;
            self.association.fail(cause);
        }
    }

    #[inline]
    fn publish(&self, state: &State) {
        self.jobs.store(state.connection.jobs().into(), Relaxed);
        self.abandoned
            .store(state.connection.abandoned().into(), Relaxed);
    }

    /// Queues a command, or gives its job back if there is no room.
    #[inline]
    fn enqueue(&self, state: &mut State, submission: Submission, spare: u16) -> Result<(), Job> {
        let Submission {
            command,
            length,
            job,
        } = submission;
        if state.phase != Phase::Open {
            self.association
                .finish(job, Outcome::NotSent, &mut Completions::default());
            Ok(())
        } else if state.connection.room() <= spare {
            Err(job)
        } else {
            state.connection.submit(command, length, job)
        }
    }

    /// Sends what is queued, one message for each batch, and leaves the excess to the worker.
    fn send(self: ArcBorrow<'_, Self>, locked: &mut Locked<'_, Self>) {
        self.publish(locked.parts().0);
        for turn in 1..=SEND_BUDGET {
            let (state, _) = locked.parts();
            if state.phase != Phase::Open || state.blocked || !state.connection.has_output() {
                return;
            }
            let (connection, message) = locked.compose(|s| (&s.connection, &mut s.outbox));
            let mut sending = Sending(message);
            let is_all = connection.write(&mut sending);
            let length = sending.0.length();
            let sent = sending.0.send(!is_all && turn < SEND_BUDGET);

            let (state, _) = locked.parts();
            match sent {
                Ok(sent) => {
                    // CAST: A message is no longer than a few PDUs.
                    state.connection.sent(sent as u32);
                    state.blocked = sent < length;
                }
                Err(error) => self.break_down(state, Cause::System("send", error)),
            }
            if is_all {
                return;
            }
        }
        Pump::ensure_in(self, Duration::ZERO);
    }

    /// Receives about `budget` bytes at most, and tells whether that was all. Does not sleep.
    #[inline]
    fn receive(&self, state: &mut State, socket: &mut Socket<'_>, mut budget: u32) -> bool {
        let (association, unacknowledged) = (&self.association, socket.unacknowledged());
        let (mut done, mut is_all) = (Completions::default(), true);
        socket.receive(|packet| {
            if budget == 0 {
                is_all = false;
                return ControlFlow::Break(());
            }
            budget = budget.saturating_sub(packet.remaining());
            self.received
                .store(self.received.load(Relaxed).wrapping_add(1), Relaxed);
            let mut receiving = Receiving {
                packet,
                association,
                done: &mut done,
            };
            state.violation = state
                .connection
                .receive(&mut receiving, unacknowledged)
                .err();
            match state.violation {
                None => ControlFlow::Continue(()),
                Some(_) => ControlFlow::Break(()),
            }
        });
        if let Some(violation) = state.violation {
            self.break_down(state, Cause::Tcp(violation));
        } else if state.connection.has_answered_jobs() {
            let finish = |job, reply| association.finish(job, Outcome::Answered(reply), &mut done);
            state.connection.release_answered(unacknowledged, finish);
        }
        self.publish(state);
        is_all
    }
}

impl StreamEvents for TcpQueue {
    type State = State;

    #[inline]
    fn stream(&self) -> &Stream<Self> {
        &self.stream
    }

    fn readable(this: ArcBorrow<'_, Self>, state: &mut State, socket: &mut Socket<'_>) {
        match state.phase {
            Phase::Open => {
                let is_all = this.receive(state, socket, params::softirq_budget());
                let connection = &state.connection;
                let can_send = connection.has_output() && !state.blocked;
                if !is_all || can_send || connection.has_answered_jobs() {
                    Pump::start(this);
                }
            }
            Phase::Greeting => this.association.waiters.wake_all(),
            Phase::Broken | Phase::Closed => {}
        }
    }

    fn writable(this: ArcBorrow<'_, Self>) {
        Pump::start(this);
    }

    fn changed(this: ArcBorrow<'_, Self>) {
        this.association.waiters.wake_all();
        Pump::start(this);
    }
}

/// The queue's worker.
struct Pump;

impl work::Job for Pump {
    type Owner = TcpQueue;

    fn work(queue: &TcpQueue) -> &Work<Self> {
        &queue.work
    }

    fn run(queue: &Arc<TcpQueue>) {
        let mut locked = queue.stream.lock();
        let (state, mut socket) = locked.parts();
        if state.phase != Phase::Open {
            return;
        }
        // What a target sent before it hung up still counts, and may say why it did.
        if !queue.receive(state, &mut socket, WORKER_RECEIVE_BUDGET) {
            Self::start(queue.as_arc_borrow());
        } else if let Err(error) = socket.is_established() {
            queue.break_down(state, Cause::System("receive", error));
        } else if state.connection.has_answered_jobs() {
            Self::ensure_in(queue.as_arc_borrow(), ACKNOWLEDGEMENT_POLL);
        }
        state.blocked = false;
        queue.as_arc_borrow().send(&mut locked);
    }
}

impl Queue for TcpQueue {
    fn submit_requests(self: ArcBorrow<'_, Self>, requests: Requests<'_>, last: bool) {
        let mut locked = self.stream.lock();
        let (state, _) = locked.parts();
        for submission in requests.filter_map(|request| io::prepare(&self.association, request)) {
            if let Err(job) = self.enqueue(state, submission, 0) {
                io::defer(job);
            }
        }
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
        let received = self.received.load(Relaxed);
        self.polled.xchg(received, Relaxed) != received || self.outstanding() == 0
    }

    fn submit(self: ArcBorrow<'_, Self>, submission: Submission, spare: u16) -> Result<(), Job> {
        let mut locked = self.stream.lock();
        self.enqueue(locked.parts().0, submission, spare)?;
        self.send(&mut locked);
        Ok(())
    }

    fn abandon_reads(&self) {
        let mut locked = self.stream.lock();
        let (state, _) = locked.parts();
        let mut done = Completions::default();
        let finish = |job| self.association.finish(job, Outcome::Unknown, &mut done);
        state.connection.abandon_reads(io::can_move, finish);
        self.publish(state);
    }

    fn close(&self) {
        {
            let mut locked = self.stream.lock();
            let (state, _) = locked.parts();
            state.phase = Phase::Closed;
            let violation = state.violation.take();
            if let Some(pdu) = violation.and_then(|wrong| state.connection.termination(wrong)) {
                // It is a courtesy: the connection ends whether or not it goes.
                let _ = Self::send_whole(&mut locked, pdu.as_bytes());
            }
        }
        self.stream.abort();
        Pump::cancel_and_wait(self);

        let mut locked = self.stream.lock();
        let (state, _) = locked.parts();
        let mut done = Completions::default();
        state
            .connection
            .drain(|job, outcome| self.association.finish(job, outcome, &mut done));
        self.publish(state);
    }

    fn holds_pages(&self) -> bool {
        self.stream.holds_pages()
    }

    fn activity(&self) -> Activity {
        Activity {
            received: self.received.load(Relaxed),
            busy: self.jobs.load(Relaxed) != 0,
            abandoned: self.abandoned.load(Relaxed) != 0,
        }
    }

    fn outstanding(&self) -> u32 {
        self.jobs.load(Relaxed)
    }

    fn limits(&self) -> TransferLimits {
        TransferLimits {
            max_bytes: u32::MAX,
            max_segments: u16::MAX,
            virt_boundary_mask: 0,
            stable_writes: self.association.controller.options.digests.data,
            peer_to_peer: false,
        }
    }

    fn source_address(&self) -> Option<SocketAddress> {
        self.stream.local_address().ok()
    }
}
