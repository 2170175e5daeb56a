// SPDX-License-Identifier: GPL-2.0

//! The commands in flight on one queue pair.
//!
//! A [`PendingCommand`] is in two parts while it is here, both at the index in its command
//! identifier. Its memory is in the pair's [`RequestSlots`], until the Send has completed and the
//! key is invalid. The rest is in an [`Entry`], which gets the response capsule. The last of these
//! three events completes the command.

use super::{
    interleave::{
        self,
        BounceBuffer, //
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
        Meter,
        PendingCommand,
        QueueConfig,
        Submission, //
    },
};
use core::{
    mem,
    time::Duration, //
};
use kernel::{
    alloc::AllocError,
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    block::{
        Completions,
        Operation,
        PathOperations,
        Request, //
    },
    rdma::{
        Fault,
        Handler,
        Memory,
        Placement,
        RequestSlots,
        RevokeError, //
    },
    work::WorkItem as _,
};
use nvmeof_proto::{
    command::{
        Command,
        Completion,
        Defect,
        Direction,
        Outcome,
        Reply,
        Sgl, //
    },
    host::watchdog::Activity,
    rdma::Violation,
    slots::{
        index_of,
        Slot,
        Slots, //
    },
};

/// A command's memory, and the rest of it unless the memory is the request itself.
type Parts<D> = (Memory<D>, Option<PendingCommand<D>>);

/// Separates a command from its memory.
#[inline]
fn split<D: PathOperations>(pending: PendingCommand<D>, direction: Direction) -> Parts<D> {
    match pending {
        PendingCommand::Block(request) => match request.operation() {
            Operation::Read | Operation::Write { .. } | Operation::Append { .. } => {
                (Memory::Request(request), None)
            }
            _ => (Memory::None, Some(PendingCommand::Block(request))),
        },
        PendingCommand::Sync(mut sync) => {
            let memory = match direction {
                Direction::None => Memory::None,
                Direction::ToTarget => Memory::Outgoing(mem::take(&mut sync.data.0)),
                Direction::ToHost => Memory::Incoming(mem::take(&mut sync.data.0)),
            };
            (memory, Some(PendingCommand::Sync(sync)))
        }
        PendingCommand::KeepAlive | PendingCommand::AsyncEvent => (Memory::None, Some(pending)),
    }
}

/// Undoes [`split`].
#[inline(always)]
fn join<D: PathOperations>(
    memory: Memory<D>,
    rest: Option<PendingCommand<D>>,
    bounce: &BounceBuffer,
) -> Option<PendingCommand<D>> {
    match (memory, rest) {
        (Memory::Request(request), _) => Some(PendingCommand::Block(request)),
        (Memory::Outgoing(data) | Memory::Incoming(data), Some(PendingCommand::Sync(mut sync))) => {
            sync.data.0 = data;
            Some(PendingCommand::Sync(sync))
        }
        (Memory::Outgoing(copy) | Memory::Incoming(copy), rest) => {
            bounce.recycle(copy);
            rest
        }
        (Memory::None, rest) => rest,
    }
}

#[inline]
fn data_pointer(placement: Placement) -> Sgl {
    let keyed = match placement {
        Placement::Inline(length) => return Sgl::in_capsule(length),
        Placement::None => Sgl::keyed(0, 0, 0, false),
        Placement::Registered {
            address,
            length,
            key,
        } => Sgl::keyed(address, length, key, true),
    };
    // No region exceeds the 24-bit length of a Keyed SGL Data Block descriptor.
    keyed.unwrap_or_default()
}

/// The outcome of a command that was not sent, and never can be.
pub(super) fn unreachable_data() -> Outcome {
    Outcome::Answered(Reply::defective(Defect::UnreachableData))
}

struct Entry<C: Core> {
    rest: Option<PendingCommand<C::Driver>>,
    reply: Option<Reply>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    Open,
    /// Nothing more is sent or received, but the commands stay until the pair is closed.
    Stopped,
}

pub(super) struct Commands<C: Core> {
    core: Arc<C>,
    bounce: Arc<BounceBuffer>,
    slots: Slots<KVVec<Slot<Entry<C>>>>,
    phase: Phase,
    /// How many commands the target takes at once.
    depth: u16,
    inline_limit: u32,
    pub(super) interrupts: Interrupts<C>,
    received: u32,
    /// Whether a command has completed since the last `take_completed`.
    completed: bool,
    pub(super) meter: Meter,
}

impl<C: Core> Commands<C> {
    pub(super) fn new(
        core: &Arc<C>,
        bounce: &Arc<BounceBuffer>,
        config: &QueueConfig<'_>,
        request_slots: u16,
        inline_limit: u32,
    ) -> Result<Self, AllocError> {
        let mut slots = KVVec::with_capacity(request_slots.into(), GFP_KERNEL)?;
        for _ in 0..request_slots {
            slots.push(Slot::default(), GFP_KERNEL)?;
        }
        Ok(Self {
            core: core.clone(),
            bounce: bounce.clone(),
            slots: Slots::new(slots),
            phase: Phase::Connecting,
            depth: 0,
            inline_limit,
            interrupts: match config.is_polled {
                true => Interrupts::PollQueue,
                false => Interrupts::Always,
            },
            received: 0,
            completed: false,
            meter: Meter::new(config)?,
        })
    }

    /// Starts to take up to `depth` commands, on a connection that has been established.
    pub(super) fn open(&mut self, depth: u16) {
        if self.phase == Phase::Connecting {
            (self.phase, self.depth) = (Phase::Open, depth);
        } else {
            let cause = Cause::Other("the RDMA connection failed as it opened", ECONNRESET);
            self.core.fail(cause);
        }
    }

    /// After this nothing starts [`Reap`].
    pub(super) fn stop(&mut self) {
        (self.phase, self.interrupts) = (Phase::Stopped, Interrupts::Always);
    }

    /// Fails the association only if the queue is open. `RDMA_CM_EVENT_REJECTED` also flushes the
    /// receives of a pair that is connecting, and `Progress` reports that.
    fn fail(&mut self, cause: Cause) {
        if mem::replace(&mut self.phase, Phase::Stopped) == Phase::Open {
            self.core.fail(cause);
        }
    }

    /// Whether the connection is open, and the target has yet to send anything on it.
    pub(super) fn awaits_first_reply(&self) -> bool {
        self.phase == Phase::Open && self.received == 0
    }

    /// Whether the connection is open, and some command is outstanding.
    pub(super) fn awaits_completions(&self) -> bool {
        self.phase == Phase::Open && self.count() != 0
    }

    /// Copies the count of posts, which is lost when the pair is closed.
    pub(super) fn note_posts(&mut self, request_slots: Option<RequestSlots<'_, C::Driver>>) {
        if let Some(request_slots) = request_slots {
            self.meter.sent_in_all(request_slots.posts());
        }
    }

    pub(super) fn count(&self) -> u16 {
        self.slots.used()
    }

    /// Whether a command has completed since the last call, perhaps in softirq, or none is
    /// outstanding.
    pub(super) fn take_completed(&mut self) -> bool {
        mem::take(&mut self.completed) || self.count() == 0
    }

    pub(super) fn activity(&self) -> Activity {
        Activity {
            received: self.received,
            busy: self.slots.used() != 0,
            abandoned: false,
        }
    }

    /// The command identifier of a request for which `test` holds.
    pub(super) fn find_request(
        &self,
        request_slots: Option<RequestSlots<'_, C::Driver>>,
        test: &dyn Fn(&Request<C::Driver>) -> bool,
    ) -> Option<u16> {
        let mut entries = self.slots.identified();
        let without_pages =
            entries.find_map(|(id, entry)| test(entry.rest.as_ref()?.request()?).then_some(id));
        without_pages.or_else(|| request_slots?.find_request(test))
    }

    /// See [`Slots::reserve`].
    pub(super) fn reserve(&mut self, id: u16) {
        self.slots.reserve(id);
    }

    /// Queues a command, or gives it back if there is no room for it now.
    #[inline]
    pub(super) fn submit(
        &mut self,
        request_slots: Option<&mut RequestSlots<'_, C::Driver>>,
        submission: Submission<C::Driver>,
        spare: u16,
    ) -> Result<(), PendingCommand<C::Driver>> {
        self.submit_with(request_slots, submission, spare, split)
    }

    /// As [`submit`](Self::submit), for a command from [`Core::prepare_plain`].
    #[inline(always)]
    pub(super) fn submit_plain(
        &mut self,
        request_slots: Option<&mut RequestSlots<'_, C::Driver>>,
        command: Command,
        request: Request<C::Driver>,
    ) -> Result<(), PendingCommand<C::Driver>> {
        let submission = Submission {
            command,
            length: request.bytes(),
            pending: PendingCommand::Block(request),
        };
        self.submit_with(request_slots, submission, 0, |pending, _| match pending {
            PendingCommand::Block(request) => (Memory::Request(request), None),
            other => (Memory::None, Some(other)),
        })
    }

    /// As [`submit`](Self::submit), but the target gets `copy` in place of the request's pages.
    pub(super) fn submit_copy(
        &mut self,
        request_slots: Option<&mut RequestSlots<'_, C::Driver>>,
        submission: Submission<C::Driver>,
        copy: Memory<C::Driver>,
    ) -> Result<(), PendingCommand<C::Driver>> {
        let mut unused = copy;
        let result = self.submit_with(request_slots, submission, 0, |pending, _| {
            (mem::replace(&mut unused, Memory::None), Some(pending))
        });
        join(unused, None, &self.bounce);
        result
    }

    #[inline(always)]
    fn submit_with(
        &mut self,
        request_slots: Option<&mut RequestSlots<'_, C::Driver>>,
        submission: Submission<C::Driver>,
        spare: u16,
        split: impl FnOnce(PendingCommand<C::Driver>, Direction) -> Parts<C::Driver>,
    ) -> Result<(), PendingCommand<C::Driver>> {
        let (mut command, pending) = (submission.command, submission.pending);
        let Some(request_slots) = request_slots.filter(|_| self.phase == Phase::Open) else {
            self.core
                .complete(pending, Outcome::NotSent, &mut Completions::default());
            return Ok(());
        };
        if self.depth.saturating_sub(self.slots.used()) <= spare {
            return Err(pending);
        }
        self.meter.submitted(&command, submission.length, &pending);
        let (memory, rest) = split(pending, command.direction_of(submission.length));
        let id = match self
            .slots
            .insert(rest, |rest, _| Entry { rest, reply: None })
        {
            Ok(id) => id,
            Err(rest) => return join(memory, rest, &self.bounce).map_or(Ok(()), Err),
        };
        let write = |placement, header: &mut [u8]| {
            (command.command_id, command.dptr) = (id.into(), data_pointer(placement));
            header.copy_from_slice(command.as_bytes());
        };
        match request_slots.send((index_of(id), id), memory, self.inline_limit, write) {
            Ok(()) => Ok(()),
            Err((error, memory)) if error == ENOMEM => self.take(id, memory).map_or(Ok(()), Err),
            Err((_, memory)) => {
                self.finish(id, memory, unreachable_data(), &mut Completions::default());
                Ok(())
            }
        }
    }

    #[inline]
    fn take(&mut self, id: u16, memory: Memory<C::Driver>) -> Option<PendingCommand<C::Driver>> {
        let rest = self.slots.take(id).and_then(|entry| entry.rest);
        join(memory, rest, &self.bounce)
    }

    #[inline(always)]
    fn finish(
        &mut self,
        id: u16,
        memory: Memory<C::Driver>,
        mut outcome: Outcome,
        done: &mut Completions,
    ) {
        self.completed = true;
        if let Memory::Incoming(copy) = &memory {
            let rest = self.slots.get_mut(id).and_then(|entry| entry.rest.as_mut());
            if let Some(PendingCommand::Block(request)) = rest {
                outcome = interleave::deinterleave(copy, request, outcome);
            }
        }
        if let Some(pending) = self.take(id, memory) {
            self.meter.finished(&pending, outcome, done);
            self.core.complete(pending, outcome, done);
        }
    }

    /// Ends a command of a pair that has been destroyed.
    pub(super) fn cancel(
        &mut self,
        id: u16,
        memory: Memory<C::Driver>,
        posted: bool,
        done: &mut Completions,
    ) {
        let outcome = match self.slots.get(id).and_then(|entry| entry.reply) {
            Some(reply) => Outcome::Answered(reply),
            None if posted => Outcome::Unknown,
            None => Outcome::NotSent,
        };
        self.finish(id, memory, outcome, done);
    }

    /// Records a response capsule, and gives the identifier of its command.
    #[inline]
    fn accept(
        &mut self,
        request_slots: &mut RequestSlots<'_, C::Driver>,
        message: &[u8],
    ) -> Result<u16, Violation> {
        let completion = Completion::read_from_bytes(message);
        let completion = completion.map_err(|_| Violation::Short(message.len()))?;
        let id = completion.command_id.get();
        let entry = self.slots.get_mut(id).filter(|entry| entry.reply.is_none());
        let entry = entry.ok_or(Violation::UnknownCommand(id))?;
        request_slots
            .revoke(index_of(id))
            .map_err(|error| match error {
                RevokeError::NotPosted => Violation::UnknownCommand(id),
                RevokeError::WrongKey => Violation::WrongKey(id),
            })?;
        entry.reply = Some(Reply::new(completion.status(), completion.result.get()));
        Ok(id)
    }
}

impl<C: Core> Handler for Commands<C> {
    type Driver = C::Driver;

    #[inline]
    fn received(
        &mut self,
        mut request_slots: RequestSlots<'_, C::Driver>,
        message: &[u8],
        done: &mut Completions,
    ) {
        if self.phase == Phase::Stopped {
            return;
        }
        self.received = self.received.wrapping_add(1);
        match self.accept(&mut request_slots, message) {
            Ok(id) => self.progressed(request_slots, id, done),
            Err(violation) => self.fail(Cause::Rdma(violation)),
        }
    }

    #[inline(always)]
    fn progressed(
        &mut self,
        mut request_slots: RequestSlots<'_, C::Driver>,
        id: u16,
        done: &mut Completions,
    ) {
        let Some(reply) = self.slots.get(id).and_then(|entry| entry.reply) else {
            return;
        };
        if let Some(memory) = request_slots.reclaim(index_of(id)) {
            self.finish(id, memory, Outcome::Answered(reply), done);
        }
    }

    #[inline]
    fn wants_interrupt(&mut self) -> bool {
        let is_own = |entry: &Entry<C>| matches!(entry.rest, Some(PendingCommand::Sync(_)));
        match &mut self.interrupts {
            Interrupts::Always => true,
            Interrupts::PollQueue => self.slots.identified().any(|(_, entry)| is_own(entry)),
            Interrupts::Coalesced(coalescing, queue) => {
                let defers = coalescing.defers(self.received, self.slots.used());
                if defers {
                    Reap::ensure_in(queue.as_arc_borrow(), Duration::ZERO);
                }
                !defers
            }
        }
    }

    fn failed(&mut self, fault: Fault) {
        self.fail(match fault {
            Fault::Flushed => Cause::Other("the RDMA connection ended", ECONNRESET),
            Fault::Work(reason) => Cause::Adapter(reason),
            Fault::Device(error) => Cause::System("use the RDMA queue pair", error),
        });
    }
}
