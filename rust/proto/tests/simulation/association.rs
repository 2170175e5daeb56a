// SPDX-License-Identifier: GPL-2.0

//! The commands on one connection and what becomes of them, as in the driver's `association.rs`
//! and `io.rs`.

use crate::{
    agenda::Event,
    application::{Failure, Operation, Request},
    referee::{Invariant, Sight},
    target::{Answer, Command, Order},
    world::{Sabotage, World},
};
use nvmeof_proto::{
    ana::AnaState,
    multipath::average_service_time,
    retry::{Disposition, Outcome, Reply},
    slots::{Slot, Slots},
    time::{millis, seconds, Instant},
    watchdog::{Activity, Watchdog},
};
use std::time::Duration;

const SLOTS: usize = 12;

/// Slots that I/O leaves to admin commands.
const RESERVED_SLOTS: u16 = 4;

const SHUTDOWN_TIMEOUT: Duration = seconds(5);
const FAULTY_TIME: Duration = seconds(2);
const ANA_RETRY_DELAY: Duration = millis(250);
const RETRY_POLL_INTERVAL: Duration = millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Connecting,
    Live,
    Draining { until: Instant },
    ShuttingDown,
}

#[derive(Clone, Copy)]
pub(crate) enum Job {
    Admin(Order),
    KeepAlive,
    Io(Request),
    /// A read that has moved to another path.
    Abandoned,
}

struct Entry {
    job: Job,
    sent: Instant,
    deadline: Option<Instant>,
}

pub(crate) struct Association {
    pub(crate) session: usize,
    pub(crate) stage: Stage,
    pub(crate) failed: bool,
    pub(crate) scanned: bool,
    pub(crate) watchdog: Option<Watchdog>,
    pub(crate) in_flight: u32,
    pub(crate) fenced: Vec<Request>,
    slots: Slots<Vec<Slot<Entry>>>,
    received: u32,
    abandoned: u32,
    reading_ana: bool,
    reread_ana: bool,
}

impl Association {
    pub(crate) fn new(session: usize) -> Self {
        Self {
            session,
            stage: Stage::Connecting,
            failed: false,
            scanned: false,
            watchdog: None,
            in_flight: 0,
            fenced: Vec::new(),
            slots: Slots::new((0..SLOTS).map(|_| Slot::default()).collect()),
            received: 0,
            abandoned: 0,
            reading_ana: false,
            reread_ana: false,
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.stage == Stage::Live && !self.failed
    }

    pub(crate) fn activity(&self) -> Activity {
        Activity {
            received: self.received,
            busy: self.in_flight + self.abandoned > 0,
            abandoned: self.abandoned > 0,
        }
    }

    pub(crate) fn has_timed_out(&mut self, now: Instant) -> bool {
        let is_late = |entry: &mut Entry| entry.deadline.is_some_and(|at| now >= at);
        self.slots.used() > 0 && self.slots.iter_mut().any(is_late)
    }
}

impl World {
    fn association(&mut self, path: usize) -> &mut Association {
        self.controllers[path].association.as_mut().unwrap()
    }

    /// Records that the association is of no more use.
    pub(crate) fn fail(&mut self, path: usize) {
        let association = self.association(path);
        let (was_live, session) = (association.is_live(), association.session);
        association.failed = true;
        let with_cause = !was_live || self.target.is_disturbed(session);
        self.require(Invariant::HealthyPathsStay, with_cause);
        self.controllers[path].verified = false;
        self.agenda.add(self.now, Event::Recover { path });
    }

    pub(crate) fn send(&mut self, path: usize, order: Order, job: Job, limit: Option<Duration>) {
        let entry = Entry {
            job,
            sent: self.now,
            deadline: limit.map(|limit| self.now + limit),
        };
        let association = self.association(path);
        let id = association.slots.insert(entry, |entry, _| entry);
        let (id, session) = (id.ok().expect("a slot is free"), association.session);
        self.transmit(
            session,
            Event::ReachesTarget(Command { session, id, order }),
        );
    }

    pub(crate) fn send_admin(&mut self, path: usize, order: Order) {
        let limit = match order {
            Order::Shutdown => SHUTDOWN_TIMEOUT,
            _ => self.plan.command_timeout,
        };
        self.send(path, order, Job::Admin(order), Some(limit));
    }

    pub(crate) fn read_ana(&mut self, path: usize) {
        let association = self.controllers[path].association.as_mut();
        if let Some(association) = association.filter(|a| a.is_live()) {
            association.reread_ana = std::mem::replace(&mut association.reading_ana, true);
            if !association.reread_ana {
                self.send_admin(path, Order::AnaLog);
            }
        }
    }

    /// Sends a request on the path that was chosen for it.
    pub(crate) fn dispatch(&mut self, path: usize, request: Request) {
        if !self.controllers[path].verified {
            return self.finish(path, request, Outcome::NotSent);
        }
        let association = self.association(path);
        if association.slots.free() <= RESERVED_SLOTS {
            let retry = Event::Retry { path, request };
            return self.agenda.add(self.now + RETRY_POLL_INTERVAL, retry);
        }
        association.in_flight += 1;
        let (session, limit) = (association.session, Some(self.plan.command_timeout));
        self.check_send(path, session, request);
        self.send(path, Order::Io(request.operation), Job::Io(request), limit);
    }

    pub(crate) fn receive_answer(&mut self, path: usize, session: usize, answer: Answer) {
        let association = self.controllers[path].association.as_mut();
        let Some(association) = association.filter(|a| a.session == session && !a.failed) else {
            return;
        };
        association.received += 1;
        let stage = association.stage;
        match answer {
            Answer::Reset => self.fail(path),
            Answer::AnaEvent if self.suffers(Sabotage::AnaEventsIgnored) => {}
            Answer::AnaEvent => self.read_ana(path),
            Answer::Reply { id, status, data } => match self.association(path).slots.take(id) {
                Some(entry) => self.complete(path, entry, Reply::new(status, data.into())),
                // The I/O queues are closed by then.
                None if stage == Stage::ShuttingDown => {}
                None => {
                    self.referee.saw(Sight::StaleIdentifier);
                    self.fail(path);
                }
            },
        }
        if stage != Stage::Live {
            self.recover(path);
        }
    }

    fn complete(&mut self, path: usize, entry: Entry, reply: Reply) {
        let (association, success) = (self.association(path), reply.status.is_success());
        match entry.job {
            Job::KeepAlive => association.watchdog.as_mut().unwrap().answered(success),
            Job::Abandoned => association.abandoned -= 1,
            Job::Io(request) => {
                association.in_flight -= 1;
                let session = association.session;
                if success {
                    let average = &mut self.controllers[path].service_time;
                    *average = average_service_time(*average, self.now - entry.sent);
                } else {
                    self.note_error(session, request, reply.status);
                }
                self.finish(path, request, Outcome::Answered(reply));
            }
            Job::Admin(Order::Connect) if success => self.go_live(path),
            Job::Admin(Order::Connect) => self.fail_attempt(path, reply.status.dnr()),
            Job::Admin(Order::Shutdown) => self.finish_close(path, success),
            Job::Admin(_) if !association.is_live() => {}
            Job::Admin(Order::AnaLog) => {
                association.reading_ana = false;
                if association.reread_ana {
                    self.read_ana(path);
                }
                if success {
                    self.controllers[path].ana = AnaState::from_wire(reply.result as u8);
                    self.reconsider();
                } else {
                    let at = self.now + ANA_RETRY_DELAY;
                    self.agenda.add(at, Event::ReadAna { path });
                }
            }
            Job::Admin(_) => {
                association.scanned = true;
                self.verify(path);
            }
        }
    }

    pub(crate) fn move_reads(&mut self, path: usize) {
        let keep = self.suffers(Sabotage::MovedReadKeepsItsSlot);
        let (association, mut moved) = (self.association(path), Vec::new());
        for entry in association.slots.iter_mut() {
            let Job::Io(request) = entry.job else {
                continue;
            };
            if matches!(request.operation, Operation::Read { .. }) {
                moved.push(request);
                if !keep {
                    (entry.job, entry.deadline) = (Job::Abandoned, None);
                    association.in_flight -= 1;
                    association.abandoned += 1;
                }
            }
        }
        for request in moved {
            self.referee.saw(Sight::MovedRead);
            self.finish(path, request, Outcome::Unknown);
        }
    }

    /// Closes the I/O queues.
    pub(crate) fn take_back_io(&mut self, path: usize) {
        let (association, mut jobs) = (self.association(path), Vec::new());
        let is_io = |entry: &Entry| matches!(entry.job, Job::Io(_) | Job::Abandoned);
        association.slots.take_all(is_io, |e| jobs.push(e.job));
        (association.in_flight, association.abandoned) = (0, 0);
        for job in jobs {
            if let Job::Io(request) = job {
                self.finish(path, request, Outcome::Unknown);
            }
        }
    }

    fn finish(&mut self, path: usize, mut request: Request, outcome: Outcome) {
        self.tasks[request.task].history.reading = None;
        let (changes_medium, pretend) = match request.operation {
            Operation::Read { .. } => (false, self.suffers(Sabotage::LostReadSucceeds)),
            Operation::Flush => (false, self.suffers(Sabotage::LostFlushSucceeds)),
            Operation::Write { .. } => (true, false),
        };
        let data = match outcome {
            Outcome::Answered(reply) => reply.result as u32,
            _ if pretend => return self.end(request, Ok(0)),
            _ => 0,
        };
        let rules = self.plan.rules;
        match rules.decide(outcome, changes_medium, request.retries) {
            Disposition::Succeed => self.end(request, Ok(data)),
            Disposition::Fail(_) => self.end(request, Err(Failure::Status)),
            Disposition::Retry(delay) => {
                self.referee.saw(Sight::Retry);
                request.retries += 1;
                let hasty = self.suffers(Sabotage::RetryDelayIgnored);
                let at = if hasty { self.now } else { self.now + delay };
                self.agenda.add(at, Event::Retry { path, request });
            }
            Disposition::FailOver => self.fail_over(request),
            Disposition::FailOverForAna => {
                self.referee.saw(Sight::AnaError);
                self.controllers[path].ana = None;
                self.read_ana(path);
                self.fail_over(request);
            }
            Disposition::FailOverForPathError => {
                self.controllers[path].faulty_until = self.now + FAULTY_TIME;
                self.fail_over(request);
            }
            Disposition::Fence => self.association(path).fenced.push(request),
        }
    }
}
