// SPDX-License-Identifier: GPL-2.0

//! Aborting an I/O command that has timed out (sections 5.1.1 and 7.1).

use super::{
    identified::Identified,
    queues::QueueRef, //
};
use crate::{
    base::{
        now,
        Cause, //
    },
    multipath::{
        io,
        Path, //
    },
};
use core::cell::Cell;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock_irq,
        Mutex,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    block::RequestId,
    memalloc::with_reserves, //
};
use nvmeof_proto::{
    command::Outcome,
    host::{
        abort::{
            reports_immediate,
            was_immediate,
            Overdue,
            Turns,
            ABORT_TIME, //
        },
        fence::POLL_INTERVAL,
    },
};

#[pin_data]
pub(super) struct Aborts {
    /// Held throughout an abort. Every controller allows one at a time, and need allow no more.
    #[pin]
    turn: Mutex<Turns>,
    #[pin]
    current: SpinLockIrq<Option<RequestId>>,
    /// Those that were aborted immediately and had not completed when the association failed. No
    /// later request is sent on it, so none can have the same `RequestId`.
    #[pin]
    stopped: SpinLockIrq<KVec<RequestId>>,
}

impl Aborts {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            turn <- new_mutex!(Turns::default()),
            current <- new_spinlock_irq!(None),
            stopped <- new_spinlock_irq!(KVec::new()),
        })
    }

    /// Any context.
    pub(super) fn is_for(&self, request: RequestId) -> bool {
        *self.current.lock() == Some(request)
    }

    /// Any context.
    pub(super) fn has_stopped(&self, request: RequestId) -> bool {
        self.stopped.lock().contains(&request)
    }

    /// Tells whether there was memory. Without, the request is fenced.
    fn note_stopped(&self, request: RequestId) -> bool {
        let mut stopped = self.stopped.lock();
        stopped.push(request, GFP_ATOMIC | __GFP_NOWARN).is_ok()
    }
}

impl Identified {
    /// Gets `request` back from the target, or else fails the association. Sleeps.
    pub(crate) fn time_out(&self, path: &Path, request: RequestId) {
        let mut turn = self.aborts.turn.lock();
        // Without a queue it has just completed, or waits behind the fence of an earlier
        // association.
        let found = self.locate(path.nsid, request);
        let Some((overdue, queue)) = found.filter(|_| self.failure().is_none()) else {
            return;
        };
        let (id, qid) = (overdue.id, overdue.queue);
        let deadline = turn.begin(path.head.deadline.is_set(), now());
        event!(
            pr_warn,
            self.controller,
            "command {id:#x} on queue {qid} has timed out"
        );
        *self.aborts.current.lock() = Some(request);
        let was_immediate = with_reserves(|| self.abort(overdue, &queue));
        let is_outstanding = || queue.reserve_id(request) == Some(id);
        while was_immediate.is_ok() && now() < deadline {
            if !queue.has_request(&|own| own.id() == request) {
                *self.aborts.current.lock() = None;
                return turn.ended(now());
            } else if self.waiter.sleep(POLL_INTERVAL).is_err() {
                break;
            }
        }
        // The command may yet come back aborted, while the writes drain.
        self.fail(Cause::IO_TIMEOUT);
        if matches!(was_immediate, Ok(true)) && is_outstanding() {
            self.aborts.note_stopped(request);
        }
    }

    /// Spares the writes that have not drained their fence, for as long as the target aborts each
    /// immediately. Takes at most [`ABORT_TIME`] twice.
    pub(super) fn abort_writes(&self) {
        if !reports_immediate(self.identity().info.version) {
            return;
        }
        let (_turn, deadline) = (self.aborts.turn.lock(), now() + ABORT_TIME);
        let next = Cell::new(None);
        let is_next = |request: &io::Request| {
            next.set(Some((request.disk().nsid, request.id())));
            io::needs_fence(request)
                && !request.is_passthrough()
                && !self.aborts.has_stopped(request.id())
        };
        while now() < deadline && self.queues.io().any(|queue| queue.has_request(&is_next)) {
            let Some((nsid, request)) = next.get() else {
                return;
            };
            *self.aborts.current.lock() = Some(request);
            let is_stopped = self.locate(nsid, request).is_none_or(|(overdue, queue)| {
                matches!(self.abort(overdue, &queue), Ok(true)) && self.aborts.note_stopped(request)
            });
            if !is_stopped {
                return;
            }
        }
    }

    /// Finds the command of `request`, whose identifier no later command then gets.
    fn locate(&self, nsid: u32, request: RequestId) -> Option<(Overdue, QueueRef)> {
        (1..=u16::MAX)
            .zip(self.queues.io())
            .find_map(|(qid, queue)| {
                let overdue = Overdue {
                    queue: qid,
                    id: queue.reserve_id(request)?,
                    nsid,
                };
                Some((overdue, queue))
            })
    }

    /// Sends Abort or Cancel, and tells whether the abort was immediate.
    fn abort(&self, overdue: Overdue, queue: &QueueRef) -> Result<bool, Cause> {
        let identity = self.identity();
        let entries = queue.entries().unwrap_or(identity.io_entries);
        let has_room = queue.outstanding() + 1 < entries.into();
        let (via, command) = overdue.remedy(identity.effects()?, has_room);
        let outcome = self.execute_while_draining(via.into(), command, ABORT_TIME)?;
        let version = identity.info.version;
        Ok(matches!(outcome, Outcome::Answered(reply) if was_immediate(via, reply, version)))
    }
}
