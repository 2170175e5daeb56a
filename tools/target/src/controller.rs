// SPDX-License-Identifier: GPL-2.0

//! One host's association with a subsystem.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, MutexGuard, Weak};
use std::time::{Duration, Instant};

use crate::events::{Events, Notice};
use crate::proto::registers::{Configuration, ControllerStatus};
use crate::proto::reset::Instance;
use crate::sync::Shared;
use crate::{ControllerConfig, Counters, Ending, Port, Queue, Record, Reply, Subsystem};

/// The number of entries in the error log.
pub(crate) const ERROR_LOG_ENTRIES: usize = 64;

const SHUTDOWN_OCCURRING: u32 = 0b01 << 2;

/// A handle to a controller. It stays readable after the controller has ended.
#[derive(Clone)]
pub struct Controller(Arc<Inner>);

/// Does not keep a controller.
pub(crate) struct WeakController(Weak<Inner>);

impl WeakController {
    pub(crate) fn is_kept(&self) -> bool {
        self.0.strong_count() != 0
    }

    pub(crate) fn upgrade(&self) -> Option<Controller> {
        self.0.upgrade().map(Controller)
    }
}

struct Inner {
    id: u16,
    /// CIRN.
    random_number: u64,
    /// The number of the admin queue's connection, which unlike the ID is never used again.
    association: u64,
    port: Port,
    subsystem: Subsystem,
    host: Host,
    config: ControllerConfig,
    state: Shared<State>,
}

/// Who connected.
#[derive(PartialEq, Eq)]
pub(crate) struct Host {
    pub(crate) nqn: String,
    pub(crate) id: [u8; 16],
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) configuration: Configuration,
    pub(crate) queues: BTreeMap<u16, Queue>,
    pub(crate) ended: bool,
    pub(crate) events: Events,
    pub(crate) counters: Counters,
    /// The latest failures, newest first.
    pub(crate) errors: VecDeque<Record>,
    pub(crate) write_cache: bool,
    pub(crate) host_behavior: [u8; 3],
    pub(crate) keep_alive: Duration,
    deadline: Option<Instant>,
    fatal: bool,
    /// When the last firmware activation ends, or did.
    paused_until: Option<Instant>,
    /// The Cross-Controller Resets in its log.
    pub(crate) resets: Vec<Instance>,
    /// By the number of each [`Runnable`].
    runnable: BTreeMap<u64, Progress>,
    last_runnable: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// With its QID and command identifier.
    Waiting(u16, u16),
    Running,
    Aborted,
}

/// Marks an I/O command that may still run. CSTS confirms no shutdown or reset while one exists.
pub(crate) struct Runnable(Controller, u64);

impl Runnable {
    /// Tells whether the command may run. If so, it cannot be aborted any more.
    pub(crate) fn begin(&self) -> bool {
        self.0.state().runnable.insert(self.1, Progress::Running) != Some(Progress::Aborted)
    }
}

impl Drop for Runnable {
    fn drop(&mut self) {
        self.0.state().runnable.remove(&self.1);
    }
}

impl State {
    pub(crate) fn takes_commands(&self) -> bool {
        self.configuration.is_enabled() && !self.configuration.is_shutting_down()
    }

    /// Restarts the keep-alive timer, unless it has expired: that is final.
    pub(crate) fn restart_keep_alive(&mut self, now: Instant) {
        if !self.is_expired(now) {
            let start = now + self.pause_left(now);
            self.deadline = (!self.keep_alive.is_zero()).then(|| start + self.keep_alive);
        }
    }

    /// Pauses the processing of commands, and with it the keep-alive timer.
    pub(crate) fn pause(&mut self, now: Instant, time: Duration) {
        self.paused_until = now.checked_add(time);
        self.restart_keep_alive(now);
    }

    pub(crate) fn pause_left(&self, now: Instant) -> Duration {
        (self.paused_until).map_or(Duration::ZERO, |end| end.saturating_duration_since(now))
    }

    pub(crate) fn is_expired(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    pub(crate) fn status(&self) -> ControllerStatus {
        let busy = !self.runnable.is_empty();
        let mut status = match self.configuration.is_shutting_down() {
            false => 0,
            true if busy => SHUTDOWN_OCCURRING,
            true => ControllerStatus::SHUTDOWN_COMPLETE,
        };
        if self.configuration.is_enabled() || busy {
            status |= ControllerStatus::READY;
        }
        if self.paused_until.is_some_and(|end| end > Instant::now()) {
            status |= ControllerStatus::PAUSED;
        }
        if self.fatal {
            status |= ControllerStatus::FATAL;
        }
        ControllerStatus(status)
    }

    pub(crate) fn note(&mut self, record: &Record) {
        self.counters.add(record);
        if !record.status.is_success() {
            self.errors.truncate(ERROR_LOG_ENTRIES - 1);
            self.errors.push_front(*record);
        }
    }
}

impl Controller {
    pub(crate) fn new(
        id: u16,
        admin: &Queue,
        subsystem: Subsystem,
        host: Host,
        config: ControllerConfig,
        keep_alive: Duration,
    ) -> Self {
        let mut state = State {
            write_cache: config.write_cache,
            keep_alive,
            ..State::default()
        };
        state.restart_keep_alive(Instant::now());
        Self(Arc::new(Inner {
            id,
            random_number: RandomState::new().hash_one(id),
            association: admin.number(),
            port: admin.port().clone(),
            subsystem,
            host,
            config,
            state: Shared::new(state),
        }))
    }

    /// Returns the controller ID.
    pub fn id(&self) -> u16 {
        self.0.id
    }

    /// Returns the port that the host came through.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// Returns the subsystem, as [`Subsystem::on_port`] gives it for this controller's port.
    pub fn subsystem(&self) -> &Subsystem {
        &self.0.subsystem
    }

    /// Returns the host's NQN.
    pub fn host_nqn(&self) -> &str {
        &self.0.host.nqn
    }

    /// Returns the host's identifier.
    pub fn host_id(&self) -> [u8; 16] {
        self.0.host.id
    }

    /// Returns the settings that it was created with.
    pub fn config(&self) -> &ControllerConfig {
        &self.0.config
    }

    /// Returns the open queues in the order of their IDs.
    pub fn queues(&self) -> Vec<Queue> {
        self.state().queues.values().cloned().collect()
    }

    /// Returns whether the admin queue is still open.
    pub fn is_connected(&self) -> bool {
        !self.state().ended
    }

    /// Returns CSTS as the host would read it now.
    pub fn status(&self) -> ControllerStatus {
        self.state().status()
    }

    /// Returns the keep-alive timeout, which is zero if there is none.
    pub fn keep_alive_timeout(&self) -> Duration {
        self.state().keep_alive
    }

    /// Returns when the keep-alive timer expires, or did. It runs on without connections.
    pub fn keep_alive_deadline(&self) -> Option<Instant> {
        self.state().deadline
    }

    /// Returns whether the host has enabled command retry delays (ACRE).
    pub fn acre(&self) -> bool {
        self.state().host_behavior[0] == 1
    }

    /// Returns the totals since the controller was created.
    pub fn counters(&self) -> Counters {
        self.state().counters
    }

    /// Returns this controller's part of [`Target::records`](crate::Target::records).
    pub fn records(&self) -> Vec<Record> {
        let this = (self.port().id(), self.association());
        let journal = &self.port().core().journal;
        journal.select(|record| (record.port, record.association) == this)
    }

    /// Resets all its connections, as [`Queue::reset`] does.
    pub fn reset_connections(&self) {
        self.queues().iter().for_each(Queue::reset);
    }

    /// Sets the fatal status bit in CSTS. Commands still run.
    pub fn set_fatal(&self) {
        self.state().fatal = true;
    }

    /// Completes an Asynchronous Event Request with `result`, now or when the next one comes,
    /// whatever events the host has enabled.
    pub fn send_event(&self, result: u32) {
        self.state().events.results.push_back(result);
        self.deliver_events();
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    pub(crate) fn association(&self) -> u64 {
        self.0.association
    }

    pub(crate) fn instance(&self) -> Instance {
        Instance {
            cntlid: self.id(),
            ciu: (self.association() % 255) as u8 + 1,
            cirn: self.0.random_number,
        }
    }

    pub(crate) fn downgrade(&self) -> WeakController {
        WeakController(Arc::downgrade(&self.0))
    }

    /// Whether no command of it can run any more.
    pub(crate) fn has_finished(&self) -> bool {
        let state = self.state();
        state.ended && state.queues.is_empty() && state.runnable.is_empty()
    }

    /// Ends it as if its keep-alive timer had expired.
    pub(crate) fn stop(&self) {
        self.state().deadline = Some(Instant::now());
        self.reset_connections();
    }

    pub(crate) fn admit(&self, queue_id: u16, id: u16) -> Option<Runnable> {
        let mut state = self.state();
        state.takes_commands().then(|| {
            state.last_runnable += 1;
            let number = state.last_runnable;
            state
                .runnable
                .insert(number, Progress::Waiting(queue_id, id));
            Runnable(self.clone(), number)
        })
    }

    /// Keeps an I/O command that is waiting from ever running, and tells whether there was one.
    pub(crate) fn abort(&self, queue_id: u16, id: u16) -> bool {
        let mut state = self.state();
        let mut commands = state.runnable.values_mut();
        let found = commands.find(|progress| **progress == Progress::Waiting(queue_id, id));
        found
            .map(|progress| *progress = Progress::Aborted)
            .is_some()
    }

    pub(crate) fn notify(&self, notice: Notice) {
        if self.config().ana || !matches!(notice, Notice::Ana) {
            self.state().events.notify(notice);
            self.deliver_events();
        }
    }

    pub(crate) fn deliver_events(&self) {
        loop {
            let due = self.state().events.next_due();
            let Some((request, result)) = due else { break };
            request.reply(Reply::result(result.into()));
        }
    }

    /// Notes that a queue has closed. The admin queue takes the others with it.
    pub(crate) fn leave(&self, queue_id: u16) {
        let mut state = self.state();
        state.queues.remove(&queue_id);
        if queue_id == 0 {
            state.ended = true;
            state.events.requests.clear();
            for queue in state.queues.values() {
                queue.close(Ending::AdminQueueClosed);
            }
            drop(state);
            self.subsystem().detach(self);
        }
    }
}

impl PartialEq for Controller {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Controller {}
