// SPDX-License-Identifier: GPL-2.0

//! What an NVMe/TCP queue does whether its bytes are encrypted or not: everything but locking and
//! moving them.

use super::{
    bytes::Receiving,
    gathering::Held,
    icresp::IcRespBuffer, //
};
use crate::{
    base::{
        now,
        Cause, //
    },
    transport::{
        Core,
        Meter,
        PendingCommand,
        QueueConfig,
        Submission,
        TransferLimits, //
    },
};
use core::ops::ControlFlow;
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Relaxed,
            Release, //
        },
        Arc, //
    },
};
use kernel_ext::{
    block::{
        Batch,
        Completions,
        Request, //
    },
    net::Incoming,
    system::{
        crc32c,
        is_real_time, //
    },
};
use nvmeof_proto::{
    command::Outcome,
    host::watchdog::Activity,
    identify::MAX_TRANSFER,
    tcp::{
        connection::{
            Connection,
            Settings,
            Slot,
            Violation, //
        },
        gathering::Turnaround,
        pdu::{
            Digests,
            PduError,
            TermReq, //
        },
    },
};

/// The most `sendmsg` calls that a submitter, or one run of the worker, makes.
pub(super) const SEND_BUDGET: usize = 4;

/// The most data in an H2CData PDU, whatever the ICResp's MAXH2CDATA allows. A CapsuleCmd waits
/// behind at most one.
const MAX_DATA_PDU: u32 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The connecting task waits for the ICResp, and reads it.
    Initializing,
    Open,
    /// Nothing more is sent or received, but the commands stay until the queue is closed.
    Broken,
    Closed,
}

/// What a queue's lock guards. Messages are put together in an `O`.
pub(super) struct State<C: Core, O> {
    pub(super) phase: Phase,
    pub(super) connection: Connection<VVec<Slot<PendingCommand<C::Driver>>>>,
    pub(super) outbox: O,
    /// The last send fell short. The worker clears this when it runs.
    pub(super) blocked: bool,
    /// `TCP_NOTSENT_LOWAT` is set or the H2CData PDUs are cut short. See `pacing`.
    pub(super) paced: bool,
    /// Softirq has used up its budget, and leaves receiving to the worker until that has caught up.
    pub(super) handed_off: bool,
    pub(super) held: Held,
    pub(super) turnaround: Turnaround,
    /// The fatal transport error to report in an H2CTermReq.
    violation: Option<Violation>,
    /// The controller's number and the QID, until a harmless fault in a PDU has been logged.
    unwarned: Option<(u32, u16)>,
    pub(super) meter: Meter,
}

impl<C: Core, O> State<C, O> {
    pub(super) fn new(config: &QueueConfig<'_>, digests: Digests, outbox: O) -> Result<Self> {
        let settings = Settings {
            digests,
            in_capsule_size: config.in_capsule_size,
            // nvmet checks each PDU's digest against all of the command's data, so a write must be
            // one H2CData PDU.
            max_data_pdu: if digests.data {
                MAX_TRANSFER
            } else {
                MAX_DATA_PDU
            },
            crc32c,
        };
        // `kmalloc` would round the table up to a power of two, which wastes a third of it.
        let mut slots = VVec::with_capacity(usize::from(config.entries) - 1, GFP_KERNEL)?;
        for _ in 1..config.entries {
            slots.push(Slot::default(), GFP_KERNEL)?;
        }
        Ok(Self {
            phase: Phase::Initializing,
            connection: Connection::new(settings, slots),
            outbox,
            blocked: false,
            paced: false,
            handed_off: false,
            held: Held::default(),
            turnaround: Turnaround::default(),
            violation: None,
            unwarned: Some((config.instance, config.id)),
            meter: Meter::new(config)?,
        })
    }

    /// Opens the queue, if the ICResp is acceptable.
    pub(super) fn open(
        &mut self,
        icresp: IcRespBuffer,
        digests: Digests,
        held: Held,
    ) -> Result<(), Cause> {
        let max_data = icresp.pdu().validate(digests).map_err(Violation::from);
        self.violation = max_data.err();
        self.connection
            .limit_data_pdus(max_data.map_err(Cause::Tcp)?);
        (self.phase, self.held) = (Phase::Open, held);
        if let Some(oddity) = icresp.pdu().oddity() {
            self.warn_once(oddity);
        }
        Ok(())
    }

    #[cold]
    fn warn_once(&mut self, oddity: PduError) {
        if let Some((instance, id)) = self.unwarned.take() {
            pr_warn!(
                "{}",
                format_args!("nvme{instance}: queue {id}: {oddity}; going on\n")
            );
        }
    }

    /// Whether a PDU waits to be sent, and the socket is not known to be full.
    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.phase == Phase::Open && !self.blocked && self.connection.has_output()
    }

    /// Whether that holds for more than commands that are [`Held`].
    #[inline]
    pub(super) fn must_send(&self) -> bool {
        self.can_send() && (!self.held.has_commands() || self.connection.has_urgent_output())
    }

    /// Holds the commands that have just been queued for the next, or tells that they must go.
    #[inline]
    pub(super) fn try_to_hold(&mut self) -> bool {
        self.can_send()
            && !self.connection.has_urgent_output()
            && self.held.hold(self.connection.jobs())
    }

    /// Stops the queue, and gives the H2CTermReq to send if the target broke the protocol.
    pub(super) fn close(&mut self) -> Option<TermReq> {
        self.phase = Phase::Closed;
        self.held = Held::default();
        self.connection.termination(self.violation.take()?)
    }
}

/// One run of receiving, in softirq or in the worker. Its requests are completed together by
/// [`Engine::end_batch`].
pub(super) struct ReceiveBatch {
    /// How many sent bytes TCP may still retransmit from the pages of their commands.
    unacknowledged: u32,
    has_received: bool,
    done: Completions,
}

impl ReceiveBatch {
    #[inline]
    pub(super) fn new(unacknowledged: u32) -> Self {
        Self {
            unacknowledged,
            has_received: false,
            done: Completions::default(),
        }
    }
}

/// In `Engine::cpu`: any.
const NO_CPU: u32 = u32::MAX;

/// The part of a queue that needs no lock.
pub(super) struct Engine<C> {
    digests: Digests,
    pub(super) core: Arc<C>,
    /// Copies of the state for [`activity`](Self::activity), which must not wait for the lock.
    received: Atomic<u32>,
    outstanding: Atomic<u32>,
    abandoned: Atomic<u32>,
    /// Whether a request has ended since the last poll.
    has_ended: AtomicFlag,
    /// Where requests were last submitted.
    cpu: Atomic<u32>,
}

impl<C: Core> Engine<C> {
    pub(super) fn new(core: &Arc<C>, digests: Digests) -> Self {
        Self {
            digests,
            core: core.clone(),
            received: Atomic::new(0),
            outstanding: Atomic::new(0),
            abandoned: Atomic::new(0),
            has_ended: AtomicFlag::new(false),
            cpu: Atomic::new(NO_CPU),
        }
    }

    pub(super) fn fail<O>(&self, state: &mut State<C, O>, cause: Cause) {
        if state.phase == Phase::Open {
            state.phase = Phase::Broken;
            self.core.fail(cause);
        }
    }

    #[inline]
    pub(super) fn publish<O>(&self, state: &State<C, O>) {
        self.outstanding
            .store(state.connection.jobs().into(), Relaxed);
        self.abandoned
            .store(state.connection.abandoned().into(), Relaxed);
    }

    /// Queues a command, or gives it back if there is no room.
    #[inline(always)]
    pub(super) fn enqueue<O>(
        &self,
        state: &mut State<C, O>,
        submission: Submission<C::Driver>,
        spare: u16,
    ) -> Result<(), PendingCommand<C::Driver>> {
        let Submission {
            command,
            length,
            pending,
        } = submission;
        if state.phase != Phase::Open {
            self.core
                .complete(pending, Outcome::NotSent, &mut Completions::default());
            Ok(())
        } else if state.connection.room() <= spare {
            Err(pending)
        } else {
            state.meter.submitted(&command, length, &pending);
            state
                .connection
                .submit_with(pending.priority(), command, length, pending)
        }
    }

    /// Queues requests, and tells whether any must be sent at once.
    #[inline]
    pub(super) fn enqueue_requests<O>(
        &self,
        state: &mut State<C, O>,
        requests: Batch<'_, C::Driver>,
    ) -> bool {
        // Nothing may be left to a worker on the CPU of a task that might not give it up.
        let mut keeps_cpu = is_real_time();
        let (before, mut is_urgent) = (state.connection.jobs(), false);
        for mut request in requests {
            keeps_cpu |= request.is_polled();
            is_urgent |= request.is_urgent();
            let Some(command) = self.core.prepare_plain(&mut request) else {
                self.enqueue_other(state, request);
                continue;
            };
            let submission = Submission {
                command,
                length: request.bytes(),
                pending: PendingCommand::Block(request),
            };
            if let Err(pending) = self.enqueue(state, submission, 0) {
                C::requeue(pending);
            }
        }
        state.held.queued(state.connection.jobs() - before);
        let cpu = if keeps_cpu {
            NO_CPU
        } else {
            CpuId::current().as_u32()
        };
        self.cpu.store(cpu, Relaxed);
        self.publish(state);
        keeps_cpu || is_urgent
    }

    #[inline(never)]
    fn enqueue_other<O>(&self, state: &mut State<C, O>, request: Request<C::Driver>) {
        let submission = self.core.prepare(request);
        if let Some(Err(pending)) = submission.map(|made| self.enqueue(state, made, 0)) {
            C::requeue(pending);
        }
    }

    /// Takes the result of sending a message of `length` bytes.
    #[inline]
    pub(super) fn sent<O>(&self, state: &mut State<C, O>, length: usize, sent: Result<usize>) {
        match sent {
            Ok(sent) => {
                // CAST: A message is no longer than a few PDUs.
                state.connection.sent(sent as u32);
                state.blocked = sent < length;
                state.meter.sent(!state.blocked);
                if state.blocked {
                    state.connection.age(now());
                }
            }
            Err(error) => self.fail(state, Cause::System("send", error)),
        }
    }

    /// Handles the bytes of one packet or record. Does not sleep.
    #[inline]
    pub(super) fn receive<O>(
        &self,
        state: &mut State<C, O>,
        batch: &mut ReceiveBatch,
        packet: &mut Incoming<'_>,
    ) -> ControlFlow<()> {
        batch.has_received = true;
        let mut receiving = Receiving {
            packet,
            core: &self.core,
            done: &mut batch.done,
            meter: &mut state.meter,
        };
        state.violation = state
            .connection
            .receive(&mut receiving, batch.unacknowledged)
            .err();
        match state.violation {
            None => ControlFlow::Continue(()),
            Some(_) => ControlFlow::Break(()),
        }
    }

    /// Fails the queue after a protocol error, or else adds the commands whose CapsuleResp came
    /// before TCP had let go of their data. Then ends the batch's requests. Does not sleep.
    #[inline]
    pub(super) fn end_batch<O>(&self, state: &mut State<C, O>, mut batch: ReceiveBatch) {
        if let Some(oddity) = state.connection.oddity() {
            state.warn_once(oddity);
        }
        if let Some(violation) = state.violation {
            self.fail(state, Cause::Tcp(violation));
        } else if state.connection.has_answered_jobs() {
            let (core, done) = (&self.core, &mut batch.done);
            let finish = |pending, reply| {
                state
                    .meter
                    .finished(&pending, Outcome::Answered(reply), done);
                core.complete(pending, Outcome::Answered(reply), done);
            };
            state
                .connection
                .release_answered(batch.unacknowledged, finish);
        }
        if batch.has_received {
            let count = self.received.load(Relaxed);
            self.received.store(count.wrapping_add(1), Relaxed);
        }
        self.end_requests(state, batch.done);
    }

    /// Ends the requests of `done`, and only then tells a poller of any that have left the queue.
    #[inline]
    fn end_requests<O>(&self, state: &State<C, O>, done: Completions) {
        let has_ended = self.outstanding() > state.connection.jobs().into();
        self.publish(state);
        drop(done);
        if has_ended {
            self.has_ended.store(true, Release);
        }
    }

    /// Whether a request has ended since the last call.
    pub(super) fn poll(&self) -> bool {
        self.has_ended.load(Relaxed) && self.has_ended.xchg(false, Acquire)
    }

    /// Where the worker is to run, so that copying is spread as the submitters are, however few
    /// CPUs the network device interrupts.
    pub(super) fn worker_cpu(&self) -> Option<u32> {
        Some(self.cpu.load(Relaxed)).filter(|cpu| *cpu != NO_CPU)
    }

    pub(super) fn abandon_reads<O>(&self, state: &mut State<C, O>) {
        let mut done = Completions::default();
        let finish = |pending| {
            state.meter.finished(&pending, Outcome::Unknown, &done);
            self.core.complete(pending, Outcome::Unknown, &mut done);
        };
        let can_fail_over =
            |pending: &PendingCommand<C::Driver>| pending.request().is_some_and(C::can_fail_over);
        state.connection.abandon_reads(can_fail_over, finish);
        self.end_requests(state, done);
    }

    /// Gives every command back, once the connection has been aborted.
    pub(super) fn drain<O>(&self, state: &mut State<C, O>) {
        let mut done = Completions::default();
        state.connection.drain(|pending, outcome| {
            state.meter.finished(&pending, outcome, &done);
            self.core.complete(pending, outcome, &mut done);
        });
        self.end_requests(state, done);
    }

    pub(super) fn activity(&self) -> Activity {
        Activity {
            received: self.received.load(Relaxed),
            busy: self.outstanding.load(Relaxed) != 0,
            abandoned: self.abandoned.load(Relaxed) != 0,
        }
    }

    pub(super) fn outstanding(&self) -> u32 {
        self.outstanding.load(Relaxed)
    }

    pub(super) fn digests(&self) -> Digests {
        self.digests
    }

    pub(super) fn limits(&self) -> TransferLimits {
        TransferLimits {
            max_bytes: u32::MAX,
            max_segments: u16::MAX,
            virt_boundary_mask: 0,
            stable_writes: self.digests().data,
            peer_to_peer: false,
            max_bytes_with_metadata: u32::MAX,
        }
    }
}
