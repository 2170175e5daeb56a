// SPDX-License-Identifier: GPL-2.0

//! Closing an association, and holding the writes that it may still carry out.
//!
//! Retrying such a write, or failing it, would let its owner write the same blocks again, and the
//! old data could then land on top. The fence outlives the controller if it has to.

use super::{
    Association,
    HandleEvent,
    ADMIN, //
};
use crate::{
    cause::Cause,
    head::Head,
    io::PathDriver,
    now, //
};
use core::{
    mem,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    block::{
        Stolen,
        Withheld, //
    },
    memalloc::with_noio,
    new_work,
    nvme::params,
    work::{
        Work,
        WorkItem,
        Workqueue, //
    },
};
use nvmeof_proto::{
    command::Command,
    registers::{
        Configuration,
        ControllerStatus,
        Property, //
    },
    time::{
        seconds,
        Instant, //
    },
};

/// How long an orderly close waits for outstanding I/O.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// How often a wait looks at something that wakes nobody.
const POLL_INTERVAL: Duration = Duration::from_millis(8);

/// How soon a standing fence notices that the user has changed its length.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    writes: Stolen<Head>,
    /// These fail when the fence ends, as a second attempt would store their data twice.
    appends: Stolen<Head>,
    commands: Withheld<PathDriver>,
    /// Whether anything waits for the fence.
    required: bool,
    /// The target has confirmed that it runs no more commands.
    shut_down: bool,
    /// When the network let go of the last of the data.
    quiet_since: Option<Instant>,
    ended: bool,
}

#[pin_data]
pub(super) struct Fence {
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    work: Work<Expire>,
}

impl Fence {
    pub(super) fn new(queue: &Arc<Workqueue>) -> impl PinInit<Self> + use<'_> {
        pin_init!(Self {
            state <- new_spinlock_irq!(State::default()),
            work <- new_work!(queue),
        })
    }

    pub(super) fn hold(&self, writes: Stolen<Head>) {
        let mut state = self.state.lock();
        state.writes.append(writes);
        state.required = true;
    }

    pub(super) fn withhold(&self, commands: Withheld<PathDriver>) {
        let mut state = self.state.lock();
        state.commands.append(commands);
        state.required = true;
    }

    pub(super) fn require(&self) {
        self.state.lock().required = true;
    }
}

impl Association {
    /// Holds appends of unknown outcome until the fence ends, and then fails them. Any context.
    pub(crate) fn hold_to_fail(&self, appends: Stolen<Head>) {
        let mut state = self.fence.state.lock();
        state.appends.append(appends);
        state.required = true;
    }

    /// Stops every queue and gives every job back. If `orderly`, first lets I/O finish and asks the
    /// target to shut the controller down, each for a bounded time.
    pub(crate) fn close(self: &Arc<Self>, orderly: bool) {
        let deadline = now() + DRAIN_TIME;
        while orderly && self.activity().busy && now() < deadline {
            if self.pause(POLL_INTERVAL).is_err() {
                break;
            }
        }
        // No data may follow the shutdown.
        self.queues_from(ADMIN + 1).for_each(|queue| queue.close());
        if orderly && self.failure().is_none() {
            match self.shut_down() {
                Ok(()) => self.fence.state.lock().shut_down = true,
                Err(cause) => log!(pr_warn, self.controller, "no orderly shutdown: {cause}"),
            }
        }
        self.fail(Cause::CLOSED);
        self.queue(ADMIN).inspect(|admin| admin.close());
        // Without the memory, the last counts of some queues are lost.
        let _ = self.controller.collect_statistics(self);
        HandleEvent::cancel(self);

        if let Some(hold) = self.fence_length().filter(|hold| !hold.is_zero()) {
            let count = hold.as_millis();
            log_limited!(
                pr_info,
                self.controller,
                "holding unanswered writes for {count} ms"
            );
        }
        Expire::run(self);
    }

    fn shut_down(&self) -> Result<(), Cause> {
        let deadline = now() + seconds(params::shutdown_timeout());
        let ask = |command| {
            let (reply, _) = self.exchange(ADMIN, (command, KVVec::new()), deadline - now())?;
            let result = reply.status.is_success().then_some(reply.result);
            result.ok_or(Cause::Command("shutdown", reply))
        };
        let capabilities = self.identity.as_ref().ok_or(Cause::CLOSED)?.capabilities;
        let request = Configuration::new(capabilities).enable().shut_down();
        ask(Command::property_set(Property::Configuration, request.0))?;
        // CAST: The property has 32 bits.
        while !ControllerStatus(ask(Command::property_get(Property::Status))? as u32).is_shut_down()
        {
            if now() >= deadline {
                return Err(Cause::Timeout("the shutdown"));
            }
            self.pause(POLL_INTERVAL)?;
        }
        Ok(())
    }

    /// How long the fence stands, if anything waits for it.
    fn fence_length(&self) -> Option<Duration> {
        let (required, shut_down) = {
            let state = self.fence.state.lock();
            (state.required, state.shut_down)
        };
        let timers = self
            .identity
            .as_ref()
            .filter(|_| !shut_down)
            .map(|d| self.current_timers(d.timers));
        required.then(|| {
            timers.map_or(Duration::ZERO, |timers| {
                self.controller.fence_length(timers)
            })
        })
    }

    /// How much longer to wait before looking at the fence again, unless it has ended.
    fn fence_remaining(&self) -> Option<Duration> {
        let length = self.fence_length()?;
        if self.queues_from(ADMIN).any(|queue| queue.holds_pages()) {
            return Some(POLL_INTERVAL);
        }
        let now = now();
        let end = *self.fence.state.lock().quiet_since.get_or_insert(now) + length;
        (now < end).then(|| RECHECK_INTERVAL.min(end - now))
    }

    /// Waits until no command of this association, which has failed, can still run.
    pub(super) fn wait_for_fence(&self) -> Result<(), Cause> {
        let ended = || self.fence.state.lock().ended.then_some(());
        let waited = self.waiters.wait_unkillably(Duration::MAX, ended);
        waited.map_err(Cause::system("wait for the fence"))
    }
}

struct Expire;

impl WorkItem for Expire {
    type Owner = Association;

    fn work(association: &Association) -> &Work<Self> {
        &association.fence.work
    }

    fn run(association: &Arc<Association>) {
        if let Some(delay) = association.fence_remaining() {
            return Self::start_in(association.as_arc_borrow(), delay);
        }
        let (writes, appends) = {
            let mut state = association.fence.state.lock();
            state.ended = true;
            (mem::take(&mut state.writes), mem::take(&mut state.appends))
        };
        writes.resubmit();
        appends.fail();
        let commands = mem::take(&mut association.fence.state.lock().commands);
        commands.deliver();
        association.waiters.wake_all();
        let queues = mem::take(&mut *association.queues.lock());
        with_noio(|| drop(queues));
    }
}
