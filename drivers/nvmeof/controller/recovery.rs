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
    multipath::{
        ControllerState,
        NO_EPOCH, //
    },
};
use core::{
    fmt::Display,
    mem, //
};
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
    system::random_u32, //
};
use nvmeof_proto::{
    host::lifecycle::{
        Lifecycle,
        State,
        Step,
        Timeouts, //
    },
    options::ConnectOptions,
    time::{
        seconds,
        Instant, //
    },
};

struct Inner {
    lifecycle: Lifecycle,
    /// From the start of an attempt to connect until it has been closed.
    association: Option<Arc<Association>>,
    /// That of the latest association.
    epoch: u64,
    /// From the latest association that got as far as Identify Controller.
    identity: Option<Arc<ControllerIdentity>>,
    last_error: Option<Cause>,
    traced_state: Option<State>,
    /// Whether waiting I/O was last told that this controller is worth waiting for.
    awaited: bool,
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
                lifecycle: Lifecycle::new(timeouts, now()),
                association: None,
                epoch: NO_EPOCH,
                identity: None,
                last_error: None,
                traced_state: None,
                awaited: true,
            }),
        })
    }

    pub(crate) fn state(&self) -> State {
        self.inner.lock().lifecycle.state()
    }

    /// Whether the controller is being deleted, or has been.
    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.state(), State::Deleting | State::Dead)
    }

    /// Whether I/O with no other path should wait for this controller.
    pub(crate) fn is_worth_waiting_for(&self) -> bool {
        self.inner.lock().lifecycle.is_worth_waiting_for(now())
    }

    pub(super) fn has_been_live(&self) -> bool {
        self.inner.lock().lifecycle.has_been_live()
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
        self.inner.lock().lifecycle.timeouts
    }

    pub(super) fn change_timeouts(&self, change: impl FnOnce(&mut Timeouts)) {
        change(&mut self.inner.lock().lifecycle.timeouts);
    }

    /// How the first connect has ended, if it has.
    pub(super) fn first_outcome(&self) -> Option<Result<(), Cause>> {
        let inner = self.inner.lock();
        if inner.lifecycle.has_been_live() {
            return Some(Ok(()));
        }
        let failed = inner.lifecycle.state() == State::Dead;
        failed.then(|| Err(inner.last_error.unwrap_or(Cause::CLOSED)))
    }

    /// Asks for a new association, if one is live. Gives the epoch of that.
    pub(super) fn reset(&self) -> Option<u64> {
        let mut inner = self.inner.lock();
        inner.lifecycle.reset().then_some(inner.epoch)
    }

    /// How the first attempt after the reset of the association `epoch` has ended, if it has.
    pub(super) fn reset_outcome(&self, epoch: u64) -> Option<Result> {
        let inner = self.inner.lock();
        match inner.lifecycle.state() {
            State::Live => Some(Ok(())),
            State::Resetting | State::Connecting
                if inner.lifecycle.failures() == 0 && inner.epoch <= epoch + 1 =>
            {
                None
            }
            _ => Some(Err(ENETRESET)),
        }
    }

    pub(super) fn delete(&self) {
        self.inner.lock().lifecycle.delete();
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
        let mut begins_outage = |epoch| match was_scanned(epoch) {
            true => inner.lifecycle.lost(now()),
            false => inner.lifecycle.relapsed(now()),
        };
        if let Some((cause, _)) = failure.filter(|(_, epoch)| begins_outage(*epoch)) {
            inner.last_error = Some(cause);
            log_limited!(pr_warn, self.controller, "connection lost: {cause}");
            lost(cause);
        }
        self.check_loss_timeout(&mut inner.lifecycle);
        self.trace_state(&mut inner);
        inner.lifecycle.next_step(now())
    }

    pub(super) fn next_epoch(&self) -> u64 {
        self.inner.lock().epoch + 1
    }

    /// Has `make` create the association `epoch`, and puts it where a deletion finds it.
    pub(super) fn begin_association(
        &self,
        epoch: u64,
        make: impl FnOnce() -> Result<Arc<Association>>,
    ) -> Result<Arc<Association>, Cause> {
        let mut inner = self.inner.lock();
        if inner.lifecycle.must_abandon_attempt() {
            return Err(Cause::CLOSED);
        }
        inner.epoch = epoch;
        let association = make().map_err(Cause::system("connect"))?;
        Ok(inner.association.insert(association).clone())
    }

    /// Lets go of the association, which has been closed.
    pub(super) fn end_association(&self) {
        self.inner.lock().association = None;
    }

    /// Reports an attempt that succeeded, and tells whether the association `epoch` is now live.
    pub(super) fn connected(&self, epoch: u64) -> bool {
        let mut inner = self.inner.lock();
        if !inner.lifecycle.connected() {
            return false;
        }
        self.trace_state(&mut inner);
        inner.awaited = true;
        self.controller.set_live(epoch);
        true
    }

    /// Reports an attempt that failed. Gives the new state, unless a deletion had cut it short.
    pub(super) fn connect_failed(&self, cause: Cause) -> Option<State> {
        let mut inner = self.inner.lock();
        let was_abandoned = inner.lifecycle.must_abandon_attempt();
        let lifecycle = &mut inner.lifecycle;
        match cause.is_refusal() {
            true => lifecycle.connect_refused(now()),
            false => lifecycle.connect_failed(now(), cause.is_final(), random_u32()),
        }
        if was_abandoned {
            return None;
        }
        inner.last_error = Some(cause);
        Some(inner.lifecycle.state())
    }

    pub(super) fn disconnected(&self) {
        self.inner.lock().lifecycle.disconnected();
    }

    pub(super) fn removed(&self) {
        let mut inner = self.inner.lock();
        inner.lifecycle.removed();
        self.trace_state(&mut inner);
    }

    /// The state, and the next time after `now` at which it changes by itself.
    pub(super) fn next_deadline(&self, now: Instant) -> (State, Option<Instant>) {
        let lifecycle = &self.inner.lock().lifecycle;
        (lifecycle.state(), lifecycle.next_deadline(now))
    }

    /// Acts on `ctrl_loss_tmo`, `fast_io_fail_tmo` and a deletion, even while an attempt is stuck.
    /// Tells whether [`is_worth_waiting_for`](Self::is_worth_waiting_for) has changed.
    pub(super) fn enforce_deadlines(&self) -> bool {
        let mut inner = self.inner.lock();
        self.check_loss_timeout(&mut inner.lifecycle);
        if inner.lifecycle.must_abandon_attempt() {
            inner
                .association
                .as_ref()
                .inspect(|attempt| attempt.fail(Cause::CLOSED));
        }
        let awaited = inner.lifecycle.is_worth_waiting_for(now());
        mem::replace(&mut inner.awaited, awaited) != awaited
    }

    fn check_loss_timeout(&self, lifecycle: &mut Lifecycle) {
        if lifecycle.expire(now()) {
            log!(
                pr_warn,
                self.controller,
                "giving up: ctrl_loss_tmo has passed"
            );
        }
    }

    /// Traces the state, if it has changed since this was last called.
    fn trace_state(&self, inner: &mut Inner) {
        let state = inner.lifecycle.state();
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
