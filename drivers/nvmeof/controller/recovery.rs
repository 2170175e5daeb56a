// SPDX-License-Identifier: GPL-2.0

//! Where a controller is in its life, and the association that it has.

use crate::{
    association::{
        Association,
        ControllerIdentity,
        Identified, //
    },
    base::{
        now,
        Cause,
        Counter, //
    },
    multipath::ControllerState,
};
use core::fmt::Display;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    nvme::trace::{
        self,
        Text, //
    },
    system::random_u32,
};
use nvmeof_proto::{
    host::{
        lifecycle::{
            State,
            Timeouts, //
        },
        recovery::{
            self,
            AfterFailure,
            ConnectError,
            Connection,
            Deadlines,
            Reset,
            Step,
            Tick, //
        },
    },
    options::ConnectOptions,
    time::{
        seconds,
        Instant, //
    },
};

/// A method of the machine that may end the waiting of I/O or of an attempt.
pub(super) type DeadlineEvent = fn(&mut recovery::Recovery, Instant) -> Deadlines;

struct Inner {
    machine: recovery::Recovery,
    /// From the start of an attempt to connect until it has been closed.
    association: Option<Arc<Association>>,
    /// From the latest association that got as far as Identify Controller.
    identity: Option<Arc<ControllerIdentity>>,
    last_error: Option<Cause>,
    /// When a failed attempt was last reported.
    reported_at: Instant,
    traced_state: Option<State>,
}

#[pin_data]
pub(crate) struct Recovery {
    controller: Arc<ControllerState>,
    pub(crate) resets: Counter,
    pub(crate) reconnects: Counter,
    #[pin]
    inner: Mutex<Inner>,
}

impl Recovery {
    pub(super) fn new(
        controller: Arc<ControllerState>,
        options: &ConnectOptions,
    ) -> impl PinInit<Self> {
        let timeouts = Timeouts {
            reconnect_delay: seconds(options.reconnect_delay),
            loss: options.ctrl_loss_tmo.map(seconds),
            fast_fail: options.fast_io_fail_tmo.map(seconds),
        };
        pin_init!(Self {
            controller,
            resets: Counter::new(),
            reconnects: Counter::new(),
            inner <- new_mutex!(Inner {
                machine: recovery::Recovery::new(timeouts, now()),
                association: None,
                identity: None,
                last_error: None,
                reported_at: Instant::default(),
                traced_state: None,
            }),
        })
    }

    pub(crate) fn state(&self) -> State {
        self.inner.lock().machine.lifecycle().state()
    }

    /// Whether the controller is being deleted, or has been.
    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.state(), State::Deleting | State::Dead)
    }

    /// Whether I/O with no other path should wait for this controller.
    pub(crate) fn is_worth_waiting_for(&self) -> bool {
        self.inner
            .lock()
            .machine
            .lifecycle()
            .is_worth_waiting_for(now())
    }

    pub(super) fn ends_of_waiting(&self) -> [Option<Instant>; 2] {
        self.inner.lock().machine.lifecycle().ends_of_waiting(now())
    }

    pub(super) fn has_outlasted_fast_fail(&self) -> bool {
        self.inner
            .lock()
            .machine
            .lifecycle()
            .has_outlasted_fast_fail(now())
    }

    pub(super) fn has_been_live(&self) -> bool {
        self.inner.lock().machine.lifecycle().has_been_live()
    }

    pub(crate) fn last_error(&self) -> Option<Cause> {
        self.inner.lock().last_error
    }

    /// The association, whether it is connecting, live or closing.
    pub(crate) fn association(&self) -> Option<Arc<Association>> {
        self.inner.lock().association.clone()
    }

    /// The association that takes I/O, if one does.
    pub(crate) fn live_association(&self) -> Option<Identified> {
        let inner = self.inner.lock();
        let current = inner.association.as_ref();
        Identified::new(current.filter(|current| self.controller.is_live_on(current.epoch()))?)
    }

    pub(crate) fn identity(&self) -> Option<Arc<ControllerIdentity>> {
        self.inner.lock().identity.clone()
    }

    pub(super) fn set_identity(&self, identity: &Arc<ControllerIdentity>) {
        self.inner.lock().identity = Some(identity.clone());
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        self.inner.lock().machine.lifecycle().timeouts
    }

    pub(super) fn change_timeouts(&self, change: impl FnOnce(&mut Timeouts)) {
        change(self.inner.lock().machine.timeouts_mut());
    }

    /// How the first connect has ended, if it has.
    pub(super) fn first_outcome(&self) -> Option<Result<(), Cause>> {
        let inner = self.inner.lock();
        if inner.machine.lifecycle().has_been_live() {
            return Some(Ok(()));
        }
        let failed = inner.machine.lifecycle().state() == State::Dead;
        failed.then(|| Err(inner.last_error.unwrap_or(Cause::CLOSED)))
    }

    /// Asks for a new association, if one is live.
    pub(super) fn reset(&self) -> Option<Reset> {
        self.inner.lock().machine.reset()
    }

    /// How the first attempt after `reset` has ended, if it has.
    pub(super) fn reset_outcome(&self, reset: Reset) -> Option<Result> {
        let succeeded = self.inner.lock().machine.reset_succeeded(reset)?;
        Some(succeeded.then_some(()).ok_or(ENETRESET))
    }

    /// What `ConnectWork` is to do next. `was_scanned` tells whether a scan has ended on an epoch,
    /// and `lost` hears of a failure that begins an outage.
    pub(super) fn next_step(
        &self,
        was_scanned: impl Fn(u64) -> bool,
        lost: impl FnOnce(Cause),
    ) -> Option<Step> {
        let mut inner = self.inner.lock();
        self.trace_state(&mut inner);
        let current = inner.association.as_ref();
        let failure = current.and_then(|current| Some((current.failure()?, current.epoch())));
        let connection = failure.map_or(Connection::NotFailed, |(_, epoch)| Connection::Failed {
            after_scan: was_scanned(epoch),
            given_up: current.is_some_and(|current| !current.is_broken()),
        });
        let next = inner
            .machine
            .next_step(connection, self.controller.is_silent(), now());
        if let Some((cause, _)) = failure.filter(|_| next.lost) {
            inner.last_error = Some(cause);
            event!(pr_warn, self.controller, "connection lost: {cause}");
            lost(cause);
        }
        if next.gave_up {
            self.log_loss_timeout();
        }
        self.trace_state(&mut inner);
        next.step
    }

    /// Puts a new association where a deletion finds it.
    pub(super) fn begin_association(&self, association: &Arc<Association>) -> Result<(), Cause> {
        let mut inner = self.inner.lock();
        if inner.machine.lifecycle().must_abandon_attempt() {
            return Err(Cause::CLOSED);
        }
        inner.association = Some(association.clone());
        Ok(())
    }

    /// Lets go of the association, which has been closed.
    pub(super) fn end_association(&self) {
        self.inner.lock().association = None;
    }

    /// Reports an attempt that succeeded, and tells whether its association is now live.
    pub(super) fn connected(&self) -> bool {
        let mut inner = self.inner.lock();
        let Some(epoch) = inner.machine.connected() else {
            return false;
        };
        self.trace_state(&mut inner);
        self.controller.set_live(epoch);
        true
    }

    /// Also tells whether to report the failure. Attempts that are hurried for waiting I/O would
    /// flood the log, so one that only repeats the last is reported every `reconnect_delay`.
    pub(super) fn connect_failed(&self, cause: Cause) -> (AfterFailure, bool) {
        let error = match cause {
            _ if cause.is_refusal() => ConnectError::Refused,
            _ if cause.is_final() => ConnectError::Final,
            _ => ConnectError::Transient,
        };
        let mut inner = self.inner.lock();
        let after = inner.machine.connect_failed(error, now(), random_u32());
        if after == AfterFailure::Abandoned {
            return (after, false);
        }
        let lifecycle = inner.machine.lifecycle();
        let is_due = lifecycle.failures() == 1
            || now() - inner.reported_at >= lifecycle.timeouts.reconnect_delay * 3 / 4;
        let before = inner.last_error.replace(cause);
        let is_news = is_due
            || after == AfterFailure::GiveUp
            || before.is_none_or(|before| before.errno() != cause.errno());
        if is_news {
            inner.reported_at = now();
        }
        (after, is_news)
    }

    pub(super) fn disconnected(&self) {
        self.inner.lock().machine.disconnected();
    }

    pub(super) fn removed(&self) {
        let mut inner = self.inner.lock();
        inner.machine.removed();
        self.trace_state(&mut inner);
    }

    /// Plans the run of `MonitorWork` that began at `started`.
    pub(super) fn tick(
        &self,
        io_waits: bool,
        idle_until: Option<Instant>,
        started: Instant,
    ) -> Tick {
        (self.inner.lock().machine).idle_tick(io_waits, idle_until, started, now())
    }

    /// Reports `event` and performs its [`Deadlines`], except that it only tells whether the heads
    /// must be kicked.
    #[must_use]
    pub(super) fn meet_deadlines(&self, event: DeadlineEvent) -> bool {
        let mut inner = self.inner.lock();
        let deadlines = event(&mut inner.machine, now());
        if deadlines.gave_up {
            self.log_loss_timeout();
        }
        if let Some(attempt) = inner
            .association
            .as_ref()
            .filter(|_| deadlines.abandon_attempt)
        {
            attempt.fail(Cause::CLOSED);
        }
        deadlines.kick_requeue
    }

    fn log_loss_timeout(&self) {
        event!(
            pr_warn,
            self.controller,
            "giving up: ctrl_loss_tmo has passed"
        );
    }

    /// Traces the state, if it has changed since this was last called.
    fn trace_state(&self, inner: &mut Inner) {
        let state = inner.machine.lifecycle().state();
        let before = inner.traced_state.replace(state);
        if before != Some(state) {
            let error = inner.last_error.as_ref();
            trace::state(|| trace::State {
                controller: self.controller.instance(),
                from: Text::of(before.map_or("new", State::name)),
                to: Text::of(state.name()),
                last_error: Text::of(error.map_or(&"none" as &dyn Display, |cause| cause)),
            });
        }
    }
}
