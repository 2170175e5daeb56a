// SPDX-License-Identifier: GPL-2.0

//! Tasks that use the disk, one request at a time each, and check what they get.
//!
//! Each task writes rising versions to a block of its own, appends to a zone, and reads any block.
//! One whose write is in doubt may be killed, and its successor writes the same block. A second
//! host may write a block as soon as a task's write to it has been reported as done.

use crate::{
    agenda::{Event, Work},
    plan::{FAULT_WINDOW, START},
    referee::{Invariant, Sight},
    world::World,
};
use nvmeof_proto::{
    host::{failover::Failovers, path::Transfer, retry::Retries},
    time::{millis, Instant},
};

pub(crate) const TASKS: usize = 3;

/// A task goes on after the last fault has begun, so that a late write has something to destroy.
const CLOSING_REQUESTS: u32 = 3;

/// The version in each block.
pub(crate) type Blocks = [u32; TASKS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Read { block: usize },
    Write { block: usize, version: u32 },
    Append { task: usize, serial: u32 },
    Flush,
}

impl Operation {
    pub(crate) fn is_write(self) -> bool {
        matches!(self, Self::Write { .. } | Self::Append { .. })
    }

    pub(crate) fn transfer(self) -> Transfer {
        Transfer::new(if self == Self::Flush { 0 } else { 4096 }, self.is_write())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) task: usize,
    pub(crate) serial: u32,
    pub(crate) operation: Operation,
    pub(crate) retries: Retries,
    pub(crate) failovers: Failovers,
    pub(crate) is_tracked: bool,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    Status,
    Refused,
    NoPath,
    InDoubt,
    Overdue,
}

/// What has happened to a task's request so far.
#[derive(Default)]
pub(crate) struct History {
    acknowledged_before: Blocks,
    pub(crate) submitted: Instant,
    pub(crate) sends: u32,
    /// How often the target has stored it, if it is an append.
    appends: u32,
    /// Its queue has given it back without an answer.
    pub(crate) was_lost: bool,
    pub(crate) path_errors: u32,
    /// The path that last lost it, and when.
    pub(crate) lost_on: Option<(usize, Instant)>,
    /// Since when it has been on the requeue list.
    pub(crate) parked_since: Instant,
    pub(crate) was_aborted: bool,
    pub(crate) other_errors: u32,
    pub(crate) do_not_retry: bool,
    /// A session, and the time before which it does not want the request again.
    pub(crate) not_before: Option<(usize, Instant)>,
    /// The path that has the request, if it is a read, and since when.
    pub(crate) reading: Option<(usize, Instant)>,
}

#[derive(Default)]
pub(crate) struct Task {
    serial: u32,
    waiting: bool,
    closing_requests: u32,
    pub(crate) acknowledged: u32,
    pub(crate) history: History,
    pub(crate) finished: bool,
    /// The task whose block this one is writing.
    pub(crate) replaces: Option<usize>,
}

impl World {
    pub(crate) fn submit(&mut self, index: usize) {
        if self.tasks[TASKS].replaces == Some(index) {
            return self
                .agenda
                .add(self.now + millis(500), Event::Submit { task: index });
        }
        let operation = match self.random.below(7) {
            6 => Operation::Append {
                task: index,
                serial: self.tasks[index].serial + 1,
            },
            0 => Operation::Flush,
            1..=2 => Operation::Read {
                block: self.random.below(TASKS),
            },
            _ => self.next_write(index),
        };
        self.issue(index, operation);
    }

    fn next_write(&mut self, block: usize) -> Operation {
        self.version += 1;
        let version = self.version;
        Operation::Write { block, version }
    }

    fn issue(&mut self, index: usize, operation: Operation) {
        let acknowledged_before = std::array::from_fn(|block| self.tasks[block].acknowledged);
        let task = &mut self.tasks[index];
        task.serial += 1;
        task.waiting = true;
        task.history = History {
            acknowledged_before,
            submitted: self.now,
            ..Default::default()
        };
        let request = Request {
            task: index,
            serial: task.serial,
            operation,
            retries: Retries::default(),
            failovers: Failovers::default(),
            is_tracked: false,
        };
        self.route(request);
    }

    /// `request` has become a suspect.
    pub(crate) fn perhaps_restart_writer(&mut self, request: Request) {
        let is_idle = self.tasks[TASKS].replaces.is_none();
        if let (Operation::Write { block, .. }, true) = (request.operation, is_idle) {
            if self.random.one_in(2) {
                self.referee.saw(Sight::WriterRestarted);
                self.tasks[TASKS].replaces = Some(block);
                let write = self.next_write(block);
                self.issue(TASKS, write);
            }
        }
    }

    /// The write to `block` has been reported as done, so a lock on it may pass to another host.
    fn perhaps_hand_over(&mut self, block: usize) {
        let is_idle = !self.tasks[block].waiting && self.tasks[TASKS].replaces != Some(block);
        if self.plan.has_second_host && is_idle && self.random.one_in(2) {
            self.version += 1;
            self.tasks[block].acknowledged = self.version;
            (self.target.cache[block], self.target.medium[block]) = (self.version, self.version);
        }
    }

    /// Ends a request. A read that succeeds gives the version that it found.
    pub(crate) fn end(&mut self, request: Request, result: Result<u32, Failure>) {
        let task = &mut self.tasks[request.task];
        if !std::mem::take(&mut task.waiting) || task.serial != request.serial {
            return self.require(Invariant::EachRequestEndsOnce, false);
        }
        let is_successor = task.replaces.take().is_some();
        if request.is_tracked && self.suspects.ended() {
            self.start(Work::Release);
        }
        self.check_io_deadline(request);
        match result {
            Ok(found) => self.check_success(request, found),
            Err(failure) => self.check_failure(request, failure),
        }

        if is_successor {
            return;
        }
        let task = &mut self.tasks[request.task];
        task.closing_requests += u32::from(self.now > START + FAULT_WINDOW);
        task.finished = task.closing_requests > CLOSING_REQUESTS;
        if !task.finished {
            let longest = millis(self.random.pick(&[2, 1000]));
            let at = self.now + self.random.up_to(longest);
            self.agenda.add(at, Event::Submit { task: request.task });
        }
    }

    /// The target stores an append, which must not have run or ended before.
    pub(crate) fn store_append(&mut self, task: usize, serial: u32) {
        let task = &mut self.tasks[task];
        task.history.appends += 1;
        let is_expected = task.waiting && task.serial == serial && task.history.appends == 1;
        self.require(Invariant::AppendsRunOnce, is_expected);
    }

    fn check_success(&mut self, request: Request, found: u32) {
        self.referee.saw(Sight::Success);
        let before = self.tasks[request.task].history.acknowledged_before;
        match request.operation {
            Operation::Read { block } => {
                self.require(Invariant::ReadsSeeTheLatestWrite, found >= before[block]);
            }
            Operation::Write { block, version } => {
                self.tasks[block].acknowledged = version;
                let stands = self.target.cache[block] == version;
                self.require(Invariant::AcknowledgedWritesStand, stands);
                self.perhaps_hand_over(block);
            }
            Operation::Append { task, .. } => {
                self.require(
                    Invariant::AppendsRunOnce,
                    self.tasks[task].history.appends == 1,
                );
            }
            Operation::Flush => {
                let durable = (0..TASKS).all(|block| self.target.medium[block] >= before[block]);
                self.require(Invariant::FlushesReachTheMedium, durable);
            }
        }
    }
}
