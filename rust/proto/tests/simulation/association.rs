// SPDX-License-Identifier: GPL-2.0

//! The queues of one association. It delivers each outcome to the request's retry rules and to the
//! [`Fence`], and performs their actions.

use crate::{
    agenda::{Event, Work},
    application::{Failure, Operation, Request},
    referee::{Invariant, Sight},
    target::{Answer, Command, Order},
    world::{Sabotage, World},
};
use nvmeof_proto::{
    ana::AnaState,
    command::{Outcome, Reply},
    host::{
        abort::ABORT_TIME,
        fence::{Fence, Outstanding},
        multipath::average_service_time,
        path::{ChangeCount, Loss},
        proof::Prover,
        recovery::{is_live, ConnectError, NO_EPOCH},
        retry::{Action, Attempt, Effect},
        scan,
        watchdog::{Activity, Watchdog},
    },
    slots::{Slot, Slots},
    status::Status,
    time::{millis, seconds, Instant},
};
use std::{mem, time::Duration};

const SLOTS: usize = 13;

/// Slots that I/O leaves to admin commands.
const RESERVED_SLOTS: u16 = 5;

/// The default of the `shutdown_timeout` parameter.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = seconds(5);

/// How long a request waits for a slot that an abandoned read has.
const FULL_QUEUE_DELAY: Duration = millis(50);

#[derive(Clone, Copy)]
pub(crate) enum Job {
    Connect,
    /// With whether it may remove the path.
    Scan(ChangeCount, bool),
    Abort,
    AnaLog,
    KeepAlive,
    Shutdown,
    Io(Request),
    /// A read that has moved to another path.
    Abandoned,
}

struct Entry {
    job: Job,
    sent: Instant,
    deadline: Option<Instant>,
}

/// The host's side of the target's session with the same index.
pub(crate) struct Association {
    pub(crate) path: usize,
    pub(crate) epoch: u64,
    /// See [`Peer::number`](nvmeof_proto::host::proof::Peer::number).
    pub(crate) number: u64,
    /// From when it is live.
    pub(crate) prover: Option<Prover>,
    /// The prover's worker sleeps on a question.
    pub(crate) is_asking: bool,
    pub(crate) proved_at: Option<Instant>,
    /// When a witness last said that the controller exists.
    pub(crate) existed_at: Option<Instant>,
    pub(crate) failed: bool,
    /// Since when the host has given it up, though its queues work.
    pub(crate) given_up: Option<Instant>,
    pub(crate) closing_since: Instant,
    /// Whether it has failed for a timeout.
    pub(crate) timed_out: bool,
    /// The command that is being aborted, and whether the Abort has been answered.
    aborting: Option<(u16, bool)>,
    /// The target has reset the connection.
    broken: bool,
    pub(crate) watchdog: Option<Watchdog>,
    /// Whether the next poll of the watchdog may have been put off.
    pub(crate) is_idle: bool,
    pub(crate) fence: Fence<Vec<Request>>,
    pub(crate) in_flight: u32,
    /// Requests that wait in the block layer, as those in flight have every tag.
    without_tag: Vec<Request>,
    slots: Slots<Vec<Slot<Entry>>>,
    received: u32,
    abandoned: u32,
    io_closed: bool,
}

impl Association {
    pub(crate) fn new(path: usize, epoch: u64) -> Self {
        Self {
            path,
            epoch,
            number: 0,
            prover: None,
            is_asking: false,
            proved_at: None,
            existed_at: None,
            failed: false,
            given_up: None,
            closing_since: Instant::default(),
            timed_out: false,
            aborting: None,
            broken: false,
            watchdog: None,
            is_idle: false,
            fence: Fence::default(),
            in_flight: 0,
            without_tag: Vec::new(),
            slots: Slots::new((0..SLOTS).map(|_| Slot::default()).collect()),
            received: 0,
            abandoned: 0,
            io_closed: false,
        }
    }

    /// The monitor also stands in for the timers of commands, so it cannot wait while one runs.
    pub(crate) fn idle_until(&self) -> Option<Instant> {
        let is_timing = self.slots.iter().any(|entry| entry.deadline.is_some());
        (self.watchdog.as_ref()?.idle_until()).filter(|_| !is_timing && !self.failed)
    }

    pub(crate) fn activity(&self) -> Activity {
        Activity {
            received: self.received,
            busy: self.in_flight + self.abandoned > 0,
            abandoned: self.abandoned > 0,
        }
    }

    pub(crate) fn outstanding(&self) -> Outstanding {
        let is_write = |entry: &Entry| matches!(entry.job, Job::Io(r) if r.operation.is_write());
        match self.slots.iter().any(is_write) {
            _ if self.broken || !self.activity().busy => Outstanding::Nothing,
            true => Outstanding::Writes,
            false => Outstanding::Reads,
        }
    }
}

impl World {
    /// The session that takes I/O, if one does.
    pub(crate) fn live_session(&self, path: usize) -> Option<usize> {
        let controller = &self.controllers[path];
        let is_live = |s: &usize| is_live(self.associations[*s].epoch, || controller.live_epoch);
        controller.association.filter(is_live)
    }

    /// Records that the association is of no more use.
    pub(crate) fn fail(&mut self, session: usize) {
        let path = self.associations[session].path;
        if !mem::replace(&mut self.associations[session].failed, true) {
            let with_cause = self.live_session(path).is_none() || self.target.is_disturbed(session);
            self.require(Invariant::HealthyPathsStay, with_cause);
            self.controllers[path].live_epoch = NO_EPOCH;
            self.start(Work::Recover { path });
        }
    }

    /// As [`fail`](Self::fail), for an association whose queues may still complete commands.
    pub(crate) fn give_up(&mut self, session: usize, timed_out: bool) {
        let association = &mut self.associations[session];
        if !association.failed {
            (association.given_up, association.timed_out) = (Some(self.now), timed_out);
        }
        self.fail(session);
    }

    /// Acts on a command that has outlasted its timeout, if there is one.
    pub(crate) fn check_timeouts(&mut self, session: usize) {
        let association = &mut self.associations[session];
        let is_late = |(_, entry): &(u16, &Entry)| entry.deadline.is_some_and(|at| self.now >= at);
        let late = association.slots.identified().find(is_late);
        match late.map(|(id, entry)| (id, entry.job)) {
            None => {}
            Some((_, Job::Io(_))) if association.aborting.is_some() => {}
            Some((id, Job::Io(_))) => {
                association.aborting = Some((id, false));
                association.slots.reserve(id);
                self.send(session, Order::Abort { id }, Job::Abort, None);
                let deadline = Work::AbortDeadline { session };
                self.agenda.start(self.now + ABORT_TIME, deadline);
            }
            Some(_) => {
                self.referee.saw(Sight::CommandTimeout);
                self.give_up(session, true);
            }
        }
    }

    pub(crate) fn check_abort(&mut self, session: usize) {
        let association = &mut self.associations[session];
        let has_ended = |(id, answered)| answered && association.slots.get(id).is_none();
        if !association.aborting.take().is_none_or(has_ended) {
            self.referee.saw(Sight::CommandTimeout);
            self.give_up(session, true);
        }
    }

    fn wake_watchdog(&mut self, session: usize) {
        let association = &mut self.associations[session];
        if mem::take(&mut association.is_idle) {
            let (path, watchdog) = (association.path, association.watchdog.as_ref().unwrap());
            (self.agenda).start(watchdog.poll_after(self.now), Work::Monitor { path });
        }
    }

    pub(crate) fn send(&mut self, session: usize, order: Order, job: Job, limit: Option<Duration>) {
        if limit.is_some() {
            self.wake_watchdog(session);
        }
        let entry = Entry {
            job,
            sent: self.now,
            deadline: limit.map(|limit| self.now + limit),
        };
        let id = self.associations[session]
            .slots
            .insert(entry, |entry, _| entry);
        let id = id.ok().expect("a slot is free");
        self.transmit_command(Command {
            session,
            id,
            order,
            was_queued: false,
        });
    }

    pub(crate) fn send_admin(&mut self, session: usize, order: Order, job: Job) {
        let limit = match order {
            Order::Shutdown => SHUTDOWN_TIMEOUT,
            _ => self.plan.command_timeout,
        };
        self.send(session, order, job, Some(limit));
    }

    /// Sends a request on the path that was chosen for it.
    pub(crate) fn dispatch(&mut self, path: usize, request: Request) {
        let controller = &self.controllers[path];
        let is_verified = controller.path_state(self.now).verified;
        let is_overdue = self.is_overdue(request);
        let Some(session) = controller.association else {
            return self.take_back(path, request);
        };
        let association = &mut self.associations[session];
        if association.in_flight >= self.plan.io_entries.into() {
            return association.without_tag.push(request);
        }
        if !is_verified || is_overdue {
            return self.take_back(path, request);
        }
        let is_full = association.slots.free() <= RESERVED_SLOTS;
        if let Some(time) = request
            .retries
            .wait(|| self.now)
            .or(is_full.then_some(FULL_QUEUE_DELAY))
        {
            self.tasks[request.task].history.reading = None;
            return self
                .agenda
                .add(self.now + time, Event::Dispatch { path, request });
        }
        association.in_flight += 1;
        self.check_send(path, session, request);
        let own = self.plan.command_timeout;
        let limit = Some(
            self.deadline()
                .map_or(own, |deadline| deadline.timeout().min(own)),
        );
        self.send(
            session,
            Order::Io(request.operation),
            Job::Io(request),
            limit,
        );
    }

    fn take_back(&mut self, path: usize, request: Request) {
        self.note_turned_away(path, request);
        self.fail_over(request);
    }

    pub(crate) fn receive_answer(&mut self, session: usize, answer: Answer) {
        let association = &mut self.associations[session];
        association.broken |= matches!(answer, Answer::Reset);
        let is_draining = association.given_up.is_some() && !association.io_closed;
        if association.failed && !is_draining {
            return;
        }
        association.received += 1;
        // The driver reports no I/O reply, which makes no difference: I/O has woken the watchdog.
        if let Some(watchdog) = &mut association.watchdog {
            watchdog.heard(self.now);
        }
        let (path, io_closed) = (association.path, association.io_closed);
        self.referee.progress[path].last_heard = self.now;
        match answer {
            Answer::Reset => self.fail(session),
            Answer::NamespaceEvent => self.start(Work::Scan { path }),
            Answer::AnaEvent if self.suffers(Sabotage::AnaEventsIgnored) => {}
            Answer::AnaEvent => self.start(Work::ReadAna { path }),
            Answer::Reply { id, status, data } => match self.associations[session].slots.take(id) {
                Some(entry) => self.complete(session, id, entry, Reply::new(status, data.into())),
                None if io_closed => {}
                None => {
                    self.referee.saw(Sight::StaleIdentifier);
                    self.fail(session);
                }
            },
        }
    }

    fn complete(&mut self, session: usize, id: u16, entry: Entry, reply: Reply) {
        let (association, success) = (&mut self.associations[session], reply.status.is_success());
        let (path, epoch) = (association.path, association.epoch);
        let data = success.then_some(reply.result as u32);
        let timed_out = association.aborting.is_some_and(|(late, _)| late == id);
        match entry.job {
            Job::Abort => association
                .aborting
                .iter_mut()
                .for_each(|abort| abort.1 = true),
            Job::KeepAlive => {
                association.watchdog.as_mut().unwrap().answered(success);
                if !success {
                    self.wake_watchdog(session);
                }
            }
            Job::Abandoned => association.abandoned -= 1,
            Job::Io(request) => {
                association.in_flight -= 1;
                match &mut self.controllers[path].namespace.path {
                    _ if timed_out && reply.status.kind() == Status::ABORT_REQUESTED => {
                        self.referee.saw(Sight::Aborted);
                        self.tasks[request.task].history.was_aborted = true;
                        self.note_lost_command(path, request, true);
                    }
                    _ if !success => self.note_error(path, session, request, reply.status),
                    Some(used) => {
                        used.service_time =
                            average_service_time(used.service_time, self.now - entry.sent);
                        used.health.command_succeeded(request.operation.transfer());
                        self.referee.progress[path].last_success = self.now;
                    }
                    None => {}
                }
                self.finish(session, request, Outcome::Answered(reply), timed_out);
            }
            // Whoever waited for these has been woken by the failure.
            _ if association.failed => {}
            Job::Connect if success => self.go_live(path, session),
            Job::Connect if reply.status.dnr() => self.fail_attempt(path, ConnectError::Refused),
            Job::Connect => self.fail_attempt(path, ConnectError::Transient),
            Job::Shutdown => {
                if success {
                    association.fence.shutdown_confirmed(false);
                    if !self.plan.timers.quiesce.is_zero() {
                        association.proved_at.get_or_insert(self.now);
                    }
                }
                self.go_on_closing(path);
            }
            Job::Scan(changes, may_remove) => {
                self.check_scan(path, entry.sent, data);
                self.end_scan(path, epoch, changes, may_remove, data);
            }
            Job::AnaLog => {
                let state = data.and_then(|state| AnaState::from_wire(state as u8));
                self.check_ana_read(path, state);
                self.end_ana_read(path, session, state);
            }
        }
    }

    pub(crate) fn move_reads(&mut self, session: usize) {
        let keep = self.suffers(Sabotage::MovedReadKeepsItsSlot);
        let (association, mut moved) = (&mut self.associations[session], Vec::new());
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
            self.finish(session, request, Outcome::Unknown, false);
        }
    }

    pub(crate) fn close_io_queues(&mut self, session: usize) {
        self.check_drain(self.associations[session].path, session);
        let (association, mut jobs) = (&mut self.associations[session], Vec::new());
        let is_io = |entry: &Entry| matches!(entry.job, Job::Io(_) | Job::Abandoned);
        association.slots.take_all(is_io, |e| jobs.push(e.job));
        (association.in_flight, association.abandoned) = (0, 0);
        association.io_closed = true;
        let (path, failed) = (association.path, association.failed);
        let timed_out = association.timed_out || self.controllers[path].silent;
        for job in jobs {
            if let Job::Io(request) = job {
                if failed {
                    self.note_lost_command(path, request, timed_out);
                    let loss = if timed_out {
                        Loss::Timeout
                    } else {
                        Loss::Disconnect
                    };
                    self.report_loss(path, request, loss);
                }
                self.finish(session, request, Outcome::Unknown, false);
            }
        }
    }

    /// Takes a request back from its queue, which frees its tag.
    fn finish(&mut self, session: usize, mut request: Request, outcome: Outcome, timed_out: bool) {
        let path = self.associations[session].path;
        for request in mem::take(&mut self.associations[session].without_tag) {
            self.agenda.add(self.now, Event::Dispatch { path, request });
        }
        let history = &mut self.tasks[request.task].history;
        history.reading = None;
        history.was_lost |= outcome == Outcome::Unknown;

        let (effect, sabotage) = match request.operation {
            Operation::Read { .. } => (Effect::Harmless, Some(Sabotage::LostReadSucceeds)),
            Operation::Flush => (Effect::Harmless, Some(Sabotage::LostFlushSucceeds)),
            Operation::Write { .. } => (Effect::Overwrites, None),
            Operation::Append { .. } => (Effect::Appends, None),
        };
        let mut rules = self.plan.rules;
        if self.suffers(Sabotage::RetryDelayIgnored) {
            rules.delays_ms = [0; 3];
        }
        let attempt = Attempt {
            effect,
            outcome,
            has_secret: true,
            timed_out,
            is_stopped: false,
        };
        let mut ruling = request.retries.judge(rules, attempt, self.now);
        if outcome == Outcome::Unknown && sabotage.is_some_and(|s| self.suffers(s)) {
            ruling.action = Action::Complete;
        }

        if let Some(fault) = ruling.fault {
            self.report_fault(path, fault);
        }
        if ruling.aborted {
            self.report_loss(path, request, Loss::Timeout);
        }
        if ruling.rescan_later {
            self.agenda
                .ensure(self.now + scan::LATER, Work::Scan { path });
        }
        match (ruling.action, outcome) {
            (Action::Complete, Outcome::Answered(reply)) => {
                self.end(request, Ok(reply.result as u32))
            }
            (Action::Complete, _) => self.end(request, Ok(0)),
            (Action::Fail(_), _) => self.fail_request(request, Failure::Status),
            (Action::Retry(time), _) => {
                self.referee.saw(Sight::Retry);
                self.agenda
                    .add(self.now + time, Event::Dispatch { path, request });
            }
            (Action::FailOver, _) => self.fail_over(request),
            (Action::Reauthenticate, _) => {
                self.referee.saw(Sight::Reauthentication);
                self.give_up(session, false);
                self.fail_over(request);
            }
            (Action::Fence(doubt), _) => self.suspect(session, doubt, request),
        }
    }
}
