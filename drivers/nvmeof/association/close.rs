// SPDX-License-Identifier: GPL-2.0

//! Closing an association, and ending its fence.

use super::{
    events::{
        AcknowledgeWork,
        EventWork, //
    },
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
    host::fence::{
        CloseStep,
        Closing,
        Outstanding,
        POLL_INTERVAL, //
    },
    registers::{
        Configuration,
        ControllerStatus,
        Property, //
    },
    time::seconds,
};

impl Association {
    /// Stops every queue and gives every command back, within a bounded time.
    pub(crate) fn close(self: &Arc<Self>, closing: Closing) {
        self.fence.with(|fence| fence.close(closing, now()));
        let next_step = || {
            let outstanding = match closing == Closing::Abort || self.is_broken() {
                true => Outstanding::Nothing,
                false => self.queues.outstanding(),
            };
            let failed = self.failure().is_some();
            self.fence
                .with(|fence| fence.next_close_step(outstanding, failed, now()))
        };
        while let Some(step) = next_step() {
            match step {
                CloseStep::Drain(time) => {
                    // `Waiter::sleep` would return at once after a failure.
                    let _ = self.waiter.wait_unkillably(time, || None::<()>);
                }
                CloseStep::CloseIoQueues => self.queues.close_io(&self.config.workqueues.admin),
                CloseStep::ShutDown => match self.shut_down() {
                    Ok(()) => self.fence.with(|fence| fence.shutdown_confirmed()),
                    Err(cause) => log!(pr_warn, self.controller, "no orderly shutdown: {cause}"),
                },
                CloseStep::CloseAdminQueue => {
                    self.fail(Cause::CLOSED);
                    self.queues.get(ADMIN).inspect(|admin| admin.close());
                }
            }
        }
        // Without the memory, the last counts of some queues are lost.
        let _ = self.config.totals.collect(&self.queues);
        EventWork::cancel(self);
        AcknowledgeWork::cancel(self);

        let settings = self.config.fence_settings();
        let length = self.fence.with(|fence| fence.length(settings));
        if let Some(hold) = length.filter(|hold| !hold.is_zero()) {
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

    /// Waits until no command of this association, which has failed, can still run.
    pub(super) fn wait_for_fence(&self) -> Result<(), Cause> {
        let ended = || self.fence.with(|fence| fence.has_ended()).then_some(());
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
        let settings = association.config.fence_settings();
        let holds_pages = association.queues.all().any(|queue| queue.holds_pages());
        if let Some(delay) = association.fence.poll(settings, holds_pages) {
            return Self::start_in(association.as_arc_borrow(), delay);
        }
        association.waiter.wake_all();
        association.queues.clear();
    }
}
