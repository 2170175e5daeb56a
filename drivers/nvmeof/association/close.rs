// SPDX-License-Identifier: GPL-2.0

//! Closing an association, and ending its fence.

use super::{
    events::EventWork,
    queues::ADMIN,
    Association, //
};
use crate::base::{
    now,
    Cause, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    nvme::params,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    command::Command,
    registers::{
        Configuration,
        ControllerStatus,
        Property, //
    },
    time::seconds, //
};

/// How long an orderly close waits for outstanding I/O.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// How often to poll for idle queues, CSTS.SHST and released pages. None of them raises an event.
const POLL_INTERVAL: Duration = Duration::from_millis(8);

impl Association {
    /// Stops every queue and gives every command back. If `orderly`, first lets I/O finish and asks
    /// the target to shut the controller down, each for a bounded time.
    pub(crate) fn close(self: &Arc<Self>, orderly: bool) {
        let deadline = now() + DRAIN_TIME;
        while orderly && self.queues.is_busy() && now() < deadline {
            if self.waiter.sleep(POLL_INTERVAL).is_err() {
                break;
            }
        }
        // No data may follow the shutdown.
        self.queues.io().for_each(|queue| queue.close());
        if orderly && self.failure().is_none() {
            match self.shut_down() {
                Ok(()) => self.fence.note_shutdown(),
                Err(cause) => log!(pr_warn, self.controller, "no orderly shutdown: {cause}"),
            }
        }
        self.fail(Cause::CLOSED);
        self.queues.get(ADMIN).inspect(|admin| admin.close());
        // Without the memory, the last counts of some queues are lost.
        let _ = self.config.totals.collect(&self.queues);
        EventWork::cancel(self);

        if let Some(hold) = self.fence_length().filter(|hold| !hold.is_zero()) {
            let count = hold.as_millis();
            log_limited!(
                pr_info,
                self.controller,
                "holding unanswered writes for {count} ms"
            );
        }
        FenceWork::run(self);
    }

    /// Sets CC.SHN, and waits for CSTS.SHST (section 3.6.2).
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
            self.waiter.sleep(POLL_INTERVAL)?;
        }
        Ok(())
    }

    /// How long the fence stands, if anything waits for it.
    fn fence_length(&self) -> Option<Duration> {
        let timers = self
            .identity
            .as_ref()
            .map(|found| self.keep_alive.timers(found.timers));
        self.fence
            .length(timers.map_or(Duration::ZERO, |timers| self.config.fence_length(timers)))
    }

    /// How much longer to wait before looking at the fence again, unless it has ended.
    fn fence_remaining(&self) -> Option<Duration> {
        let length = self.fence_length()?;
        if self.queues.all().any(|queue| queue.holds_pages()) {
            return Some(POLL_INTERVAL);
        }
        self.fence.remaining(length)
    }

    /// Waits until no command of this association, which has failed, can still run.
    pub(super) fn wait_for_fence(&self) -> Result<(), Cause> {
        let ended = || self.fence.has_ended().then_some(());
        let waited = self.waiter.wait_unkillably(Duration::MAX, ended);
        waited.map_err(Cause::system("wait for the fence"))
    }
}

/// Ends the fence when its time has come.
pub(super) struct FenceWork;

impl WorkItem for FenceWork {
    type Owner = Association;

    fn work(association: &Association) -> &Work<Self> {
        &association.fence_work
    }

    fn run(association: &Arc<Association>) {
        if let Some(delay) = association.fence_remaining() {
            return Self::start_in(association.as_arc_borrow(), delay);
        }
        association.fence.end();
        association.waiter.wake_all();
        association.queues.clear();
    }
}
