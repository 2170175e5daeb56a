// SPDX-License-Identifier: GPL-2.0

//! The target, its disk and the network that leads to it.

use crate::{
    agenda::Event,
    application::{Blocks, Operation},
    plan::{Fault, Plan, Trap, Trouble, MARGIN, MAX_PATHS},
    random::Random,
    referee::{Invariant, Sight},
    world::World,
};
use nvmeof_proto::{
    ana::AnaState,
    host::proof::{self, Question, ANSWER_TIME},
    reset::Instance,
    status::Status,
    time::{millis, Instant},
};
use std::time::Duration;

/// The longest that slow I/O takes, which is less than any command timeout.
const SLOWEST: Duration = millis(2500);

/// The least time by which a late write is in time.
const TICK: Duration = Duration::from_micros(1);

/// What Identify gives for the volume that the tasks use.
pub(crate) const OWN_VOLUME: u32 = 0;
const NO_VOLUME: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Connect,
    Identify,
    AnaLog,
    KeepAlive,
    Shutdown,
    Abort { id: u16 },
    Io(Operation),
}

impl Order {
    fn is_write(self) -> bool {
        matches!(self, Self::Io(operation) if operation.is_write())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Command {
    pub(crate) session: usize,
    pub(crate) id: u16,
    pub(crate) order: Order,
    /// It is a write that has only just left the host, and so keeps even a closed session alive.
    pub(crate) was_queued: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    Reply { id: u16, status: Status, data: u32 },
    AnaEvent,
    NamespaceEvent,
    Reset,
}

/// One port. Each fault is in force until the time that is kept for it.
#[derive(Default)]
pub(crate) struct Port {
    latency: Duration,
    node: u16,
    ana: Option<AnaState>,
    trap: Option<Trap>,
    slow_until: Instant,
    backlog_until: Instant,
    other_volume_until: Instant,
    no_namespace_until: Instant,
    drops_writes_until: Instant,
    unreadable: Option<(Instant, Order)>,
    outage: Option<(Instant, Option<Status>)>,
    io_errors: Option<(Instant, Status)>,
    admin_errors: Option<(Instant, Status)>,
    pub(crate) silent_since: Instant,
    pub(crate) silent_until: Instant,
    /// A connection that was made after this time has no reason to fail.
    disturbed_until: Instant,
}

/// A controller as the target has it, which may outlive its connection.
#[derive(Default)]
struct Session {
    path: usize,
    node: u16,
    /// From its Connect command on.
    cntlid: Option<u16>,
    opened: Instant,
    /// Either side has dropped the connection.
    cut: bool,
    volume: u32,
    deauthenticated: bool,
    /// When the host closed it.
    closed: Instant,
    /// When the last write leaves the host's transmit queue.
    pages_held_until: Instant,
    /// It has confirmed a shutdown and runs no new commands, but may run old ones.
    is_shut_down: bool,
    /// When the keep-alive timer runs out.
    expiry: Instant,
    /// From when no command runs, once that has been decided.
    stop: Option<Instant>,
    /// Writes that are saved for the last moment.
    stalled: Vec<Command>,
    /// The identifiers of the I/O commands that only an Abort can end.
    stuck: Vec<u16>,
}

pub(crate) struct Target {
    pub(crate) ports: [Port; MAX_PATHS],
    sessions: Vec<Session>,
    /// What a read finds.
    pub(crate) cache: Blocks,
    /// What a loss of power would leave.
    pub(crate) medium: Blocks,
    last_write_due: Instant,
    resets: bool,
}

fn in_force<T>(fault: Option<(Instant, T)>, now: Instant) -> Option<T> {
    fault.filter(|(until, _)| now < *until).map(|(_, how)| how)
}

impl Target {
    pub(crate) fn new(plan: &Plan, random: &mut Random) -> Self {
        Self {
            resets: plan.resets,
            ports: std::array::from_fn(|_| Port {
                node: u16::from(plan.is_clustered && random.one_in(2)),
                latency: TICK + random.up_to(millis(4)),
                ..Default::default()
            }),
            sessions: Vec::new(),
            cache: Blocks::default(),
            medium: Blocks::default(),
            last_write_due: Instant::default(),
        }
    }

    pub(crate) fn open(&mut self, path: usize, opened: Instant) -> usize {
        self.sessions.push(Session {
            path,
            node: self.ports[path].node,
            opened,
            volume: OWN_VOLUME + u32::from(opened < self.ports[path].other_volume_until),
            ..Default::default()
        });
        self.sessions.len() - 1
    }

    pub(crate) fn has_packets(&self, session: usize, now: Instant) -> bool {
        now < self.sessions[session].pages_held_until
    }

    /// When the host closed a session, and from when it could no longer reach it.
    pub(crate) fn ending(&self, session: usize) -> (Instant, Instant) {
        let session = &self.sessions[session];
        (session.closed, session.closed.max(session.pages_held_until))
    }

    pub(crate) fn instance(&self, session: usize) -> Instance {
        Instance {
            cntlid: self.sessions[session].cntlid.unwrap(),
            ciu: self.resets.into(),
            cirn: session as u64,
        }
    }

    /// The session that `node` has under `cntlid`. It keeps one until its last command has run.
    fn find(&self, node: u16, cntlid: u16, now: Instant) -> Option<usize> {
        let exists = |s: &Session| s.stop.is_none_or(|stop| now < stop);
        (self.sessions.iter()).position(|s| s.node == node && s.cntlid == Some(cntlid) && exists(s))
    }

    pub(crate) fn is_disturbed(&self, session: usize) -> bool {
        let session = &self.sessions[session];
        session.opened <= self.ports[session.path].disturbed_until
    }

    pub(crate) fn may_still_write(&self, now: Instant) -> bool {
        now < self.last_write_due || self.sessions.iter().any(|s| !s.stalled.is_empty())
    }

    fn port(&mut self, session: usize) -> &mut Port {
        &mut self.ports[self.sessions[session].path]
    }

    fn newest_session(&self, path: usize) -> Option<usize> {
        self.sessions.iter().rposition(|s| s.path == path)
    }
}

impl Port {
    fn disturb(&mut self, until: Instant) {
        self.disturbed_until = self.disturbed_until.max(until);
    }

    fn ana(&self) -> AnaState {
        self.ana.unwrap_or(AnaState::Optimized)
    }

    fn status_for(&self, order: Order, now: Instant) -> Option<Status> {
        match (order, self.ana()) {
            _ if in_force(self.unreadable, now) == Some(order) => Some(Status::INTERNAL),
            (Order::Connect, _) => in_force(self.outage, now).flatten(),
            (Order::AnaLog | Order::KeepAlive, _) => in_force(self.admin_errors, now),
            (Order::Identify | Order::Shutdown | Order::Abort { .. }, _) => None,
            (Order::Io(_), AnaState::Inaccessible) => Some(Status::ANA_INACCESSIBLE),
            (Order::Io(_), AnaState::PersistentLoss) => Some(Status::ANA_PERSISTENT_LOSS),
            (Order::Io(_), AnaState::Change) => Some(Status::ANA_TRANSITION),
            (Order::Io(_), _) => in_force(self.io_errors, now),
        }
    }
}

impl World {
    pub(crate) fn disturb_target(&mut self, fault: Fault) {
        let (port, until) = (&mut self.target.ports[fault.path], fault.until);
        match fault.trouble {
            Trouble::Silence => {
                if port.silent_until <= self.now {
                    port.silent_since = self.now;
                }
                port.silent_until = port.silent_until.max(until);
                port.disturb(until);
            }
            Trouble::Backlog => {
                port.backlog_until = port.backlog_until.max(until);
                port.disturb(until);
            }
            Trouble::OtherVolume => {
                port.other_volume_until = port.other_volume_until.max(until);
                port.disturb(until);
                self.tell_port(fault.path, Answer::Reset);
            }
            Trouble::NoNamespace => {
                port.no_namespace_until = port.no_namespace_until.max(until);
                port.disturb(self.now);
                self.tell_port(fault.path, Answer::Reset);
            }
            Trouble::Takeover => {
                port.node = u16::from(self.plan.is_clustered) - port.node;
                port.disturb(self.now);
                let sessions = self.target.sessions.iter_mut();
                sessions
                    .filter(|s| s.path == fault.path)
                    .for_each(|s| s.cut = true);
                // This port may be the witness of the next.
                self.target.ports[(fault.path + 1) % self.plan.paths].trap = Some(Trap::Reset);
            }
            Trouble::DropsWrites => port.drops_writes_until = port.drops_writes_until.max(until),
            Trouble::Unreadable(order) => {
                port.unreadable = Some((until, order));
                port.disturb(if order == Order::AnaLog {
                    until
                } else {
                    self.now
                });
                self.tell_port(fault.path, Answer::Reset);
            }
            Trouble::Slowness => {
                port.slow_until = until;
                // A deadline may cut the timeout to less than a slow command takes.
                if self.plan.deadline.is_some() {
                    port.disturb(until);
                }
            }
            Trouble::Outage(status) => {
                port.outage = Some((until, status));
                port.disturb(self.now);
                self.tell_port(fault.path, Answer::Reset);
            }
            Trouble::Trap(trap) => port.trap = Some(trap),
            Trouble::Errors { status, admin } => {
                port.io_errors = Some((until, status));
                if admin {
                    port.admin_errors = port.io_errors;
                    port.disturb(until);
                }
            }
            Trouble::Ana { state, announced } => {
                port.ana = Some(state);
                if state == AnaState::Change {
                    port.disturb(until);
                }
                if announced {
                    self.tell_port(fault.path, Answer::AnaEvent);
                }
            }
            Trouble::UserReset | Trouble::UserDrain | Trouble::UserDelete { .. } => {
                unreachable!("not the target's")
            }
        }
    }

    /// The host closes its connection. What is on its way still arrives, and still runs.
    pub(crate) fn cut(&mut self, session: usize) {
        let state = &mut self.target.sessions[session];
        (state.cut, state.closed) = (true, self.now);
        if self.plan.stops_at_once && self.now >= self.target.port(session).silent_until {
            let at = self.arrival_time(session, self.now);
            self.agenda.add(at, Event::Stops { session });
        }
    }

    pub(crate) fn answer_question(&mut self, session: usize, via: usize, question: Question) {
        let (now, is_cut) = (self.now, self.target.sessions[via].cut);
        let (own, port) = (self.target.instance(session).cntlid, self.target.port(via));
        let (node, is_down) = (port.node, in_force(port.outage, now).is_some());
        let is_true = match question {
            _ if now < port.silent_until.max(port.backlog_until) => None,
            Question::Probe(_) | Question::Terminate if is_down => None,
            Question::KeepAlive | Question::Reset if is_cut => None,
            Question::Probe(id) => {
                let is_known = self.target.find(node, id, now).is_some();
                if !is_known && self.target.find(1 - node, id, now).is_some() {
                    self.referee.saw(Sight::FalseDenial);
                }
                Some(is_known)
            }
            Question::Terminate => {
                let found = self.target.find(node, own, now);
                found
                    .filter(|_| self.plan.stops_at_once)
                    .inspect(|s| self.stop_session(*s));
                Some(true)
            }
            Question::KeepAlive => Some(true),
            Question::Reset => {
                self.stop_session(session);
                Some(self.target.sessions[session].stop <= Some(now))
            }
        };
        let (at, answer) = match is_true {
            None => (now + ANSWER_TIME, proof::Answer::Unclear),
            Some(true) => (self.arrival_time(via, now), proof::Answer::Yes),
            Some(false) => (self.arrival_time(via, now), proof::Answer::No),
        };
        self.agenda.add(at, Event::Answered { session, answer });
    }

    /// Each node has a range of CNTLIDs of its own.
    fn give_id(&mut self, session: usize) {
        let (target, node) = (&self.target, self.target.sessions[session].node);
        let first = 1
            + node * 10_000
            + if self.plan.reuses_ids {
                0
            } else {
                session as u16
            };
        let free = (first..).find(|id| target.find(node, *id, self.now).is_none());
        self.target.sessions[session].cntlid = free;
    }

    pub(crate) fn restore_ana(&mut self, path: usize) {
        self.target.ports[path].ana = None;
        self.tell_port(path, Answer::AnaEvent);
    }

    pub(crate) fn restore_volume(&mut self, path: usize) {
        self.tell_port(path, Answer::Reset);
    }

    pub(crate) fn restore_namespace(&mut self, path: usize) {
        self.tell_port(path, Answer::NamespaceEvent);
    }

    fn tell_port(&mut self, path: usize, answer: Answer) {
        if let Some(session) = self.target.newest_session(path) {
            self.tell(session, answer);
        }
    }

    fn tell(&mut self, session: usize, answer: Answer) {
        if !self.target.sessions[session].cut {
            self.target.sessions[session].cut = matches!(answer, Answer::Reset);
            let at = self.arrival_time(session, self.now);
            self.agenda.add(at, Event::ReachesHost { session, answer });
        }
    }

    pub(crate) fn arrival_time(&mut self, session: usize, departure: Instant) -> Instant {
        let latency = self.target.port(session).latency;
        departure + latency + self.random.up_to(latency)
    }

    pub(crate) fn transmit_command(&mut self, mut command: Command) {
        let departure = self
            .target
            .port(command.session)
            .backlog_until
            .max(self.now);
        let at = self.arrival_time(command.session, departure);
        command.was_queued = departure > self.now && command.order.is_write();
        if command.was_queued {
            let held = &mut self.target.sessions[command.session].pages_held_until;
            *held = at.max(*held);
        }
        self.agenda.add(at, Event::ReachesTarget(command));
    }

    /// Puts an arrival off for as long as its path is silent, and tells whether it did.
    fn hold_back(&mut self, session: usize, arrival: Event) -> bool {
        let until = self.target.port(session).silent_until;
        if self.now < until {
            self.agenda.add(until, arrival);
        }
        self.now < until
    }

    pub(crate) fn deliver(&mut self, session: usize, answer: Answer) {
        if !self.hold_back(session, Event::ReachesHost { session, answer }) {
            self.receive_answer(session, answer);
        }
    }

    pub(crate) fn receive_command(&mut self, command: Command) {
        let Command { session, order, .. } = command;
        let delayed = Command {
            was_queued: false,
            ..command
        };
        if self.hold_back(session, Event::ReachesTarget(delayed))
            || self.target.sessions[session].stop.is_some()
            || self.target.sessions[session].is_shut_down
        {
            return;
        }
        let port = self.target.port(session);
        if order == Order::Connect && in_force(port.outage, self.now) == Some(None) {
            self.note_stuck_command(self.target.sessions[session].path);
            return self.referee.saw(Sight::StuckConnect);
        }
        let is_slow = matches!(order, Order::Io(_)) && self.now < port.slow_until;
        let is_sign_of_life = order == Order::KeepAlive || self.plan.timers.traffic_based;
        if order == Order::Connect {
            self.give_id(session);
            let expiry = self.restart_keep_alive(session);
            self.agenda.add(expiry, Event::KeepAliveTimer { session });
        } else if is_sign_of_life && (command.was_queued || !self.target.sessions[session].cut) {
            self.restart_keep_alive(session);
        }
        if is_slow {
            let at = self.now + self.random.up_to(SLOWEST);
            self.target.last_write_due = self.target.last_write_due.max(at);
            self.agenda.add(at, Event::Runs(command));
        } else {
            self.run_command(command);
        }
    }

    /// A target notices a lost host after one to two keep-alive timeouts, or three with TBKAS.
    fn restart_keep_alive(&mut self, session: usize) -> Instant {
        let timers = self.plan.timers;
        let most = if timers.traffic_based { 3 } else { 2 };
        let expiry = self.now + timers.keep_alive * self.random.pick(&[1, most, most]);
        let session = &mut self.target.sessions[session];
        session.expiry = session.expiry.max(expiry);
        session.expiry
    }

    pub(crate) fn check_keep_alive(&mut self, session: usize) {
        let Session { expiry, stop, .. } = self.target.sessions[session];
        if stop.is_some() {
            return;
        }
        if self.now < expiry {
            return self.agenda.add(expiry, Event::KeepAliveTimer { session });
        }
        self.stop_session(session);
    }

    /// Takes no more commands, and runs those that it has within CQT.
    pub(crate) fn stop_session(&mut self, session: usize) {
        if self.target.sessions[session].stop.is_some() {
            return;
        }
        let quiesce = self.plan.timers.quiesce;
        let quiesce = if quiesce.is_zero() { MARGIN } else { quiesce };
        let quiesce = self.random.pick(&[quiesce, quiesce, millis(2)]);
        self.tell(session, Answer::Reset);
        self.target.sessions[session].stop = Some(self.now + quiesce);
        for command in std::mem::take(&mut self.target.sessions[session].stalled) {
            let (last_moment, sooner) = (quiesce - TICK, self.random.up_to(quiesce - TICK));
            let at = self.now + self.random.pick(&[last_moment, sooner]);
            self.target.last_write_due = self.target.last_write_due.max(at);
            self.agenda.add(at, Event::Runs(command));
        }
    }

    pub(crate) fn run_command(&mut self, command: Command) {
        let Command {
            session, id, order, ..
        } = command;
        let stop = self.target.sessions[session].stop;
        if stop.is_some_and(|stop| self.now >= stop) {
            return;
        }
        let port = self.target.port(session);
        let is_dropped = order.is_write() && self.now < port.drops_writes_until;
        let trap = port.trap.take().or(is_dropped.then_some(Trap::Swallow));
        let mut error = port.status_for(order, self.now);
        if trap.is_some() {
            port.disturb(self.now);
        }
        if trap.is_some() {
            self.note_stuck_command(self.target.sessions[session].path);
        }
        if trap == Some(Trap::Reset) {
            self.tell(session, Answer::Reset);
        }
        let state = &mut self.target.sessions[session];
        state.deauthenticated |= trap == Some(Trap::Deauthenticate);
        if state.deauthenticated && matches!(order, Order::Io(_)) {
            error = Some(Status::AUTH_REQUIRED);
        }
        let (cut, is_write) = (state.cut, order.is_write());
        if stop.is_none() && (trap == Some(Trap::Swallow) || cut && !self.random.one_in(3)) {
            let state = &mut self.target.sessions[session];
            state
                .stuck
                .extend(matches!(order, Order::Io(_)).then_some(id));
            return state.stalled.extend(is_write.then_some(command));
        }
        if is_write && stop.is_some() {
            self.referee.saw(Sight::LateWrite);
        }
        // A write that fails may have reached the disk all the same.
        let is_refused = |status: Status| {
            status.is_ana_error()
                || [Status::NAMESPACE_NOT_READY, Status::AUTH_REQUIRED].contains(&status.kind())
        };
        let is_append = matches!(order, Order::Io(Operation::Append { .. }));
        let may_run = |status| is_write && !(is_append && is_refused(status));
        let runs = error.is_none_or(|status| may_run(status) && self.random.one_in(4));
        let data = if runs { self.execute(command) } else { 0 };
        let status = error.unwrap_or(Status::SUCCESS);
        for _ in 0..=u8::from(trap == Some(Trap::Repeat)) {
            self.tell(session, Answer::Reply { id, status, data });
        }
    }

    fn abort(&mut self, session: usize, id: u16) {
        let state = &mut self.target.sessions[session];
        if self.plan.aborts && state.stuck.contains(&id) {
            state.stuck.retain(|other| *other != id);
            state.stalled.retain(|write| write.id != id);
            let (status, data) = (Status::ABORT_REQUESTED.with_dnr(), 0);
            self.tell(session, Answer::Reply { id, status, data });
        }
    }

    fn execute(&mut self, command: Command) -> u32 {
        let volume = self.target.sessions[command.session].volume;
        let is_astray = matches!(command.order, Order::Io(_)) && volume != OWN_VOLUME;
        self.require(Invariant::IoReachesItsOwnVolume, !is_astray);
        match command.order {
            Order::Connect | Order::KeepAlive => {}
            Order::Identify if self.now < self.target.port(command.session).no_namespace_until => {
                return NO_VOLUME
            }
            Order::Identify => return volume,
            Order::Abort { id } => self.abort(command.session, id),
            Order::Io(Operation::Append { task, serial }) => self.store_append(task, serial),
            Order::AnaLog => return self.target.port(command.session).ana() as u32,
            // As nvmet does.
            Order::Shutdown if self.plan.timers.quiesce.is_zero() => {
                self.target.sessions[command.session].is_shut_down = true;
            }
            Order::Shutdown => {
                let session = &mut self.target.sessions[command.session];
                session.stop = Some(self.now);
                for write in std::mem::take(&mut session.stalled) {
                    self.execute(write);
                }
            }
            Order::Io(Operation::Read { block }) => return self.target.cache[block],
            Order::Io(Operation::Flush) => self.target.medium = self.target.cache,
            Order::Io(Operation::Write { block, version }) => {
                let is_current = version >= self.tasks[block].acknowledged;
                self.require(Invariant::AcknowledgedWritesStand, is_current);
                self.target.cache[block] = version;
            }
        }
        0
    }
}
