// SPDX-License-Identifier: GPL-2.0

//! Closing an association, and ending its fence.

use super::{
    events::{
        AcknowledgeWork,
        EventWork, //
    },
    identified::Identified,
    proof::ProofWork,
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
    host::{
        deadline,
        fence::{
            Action,
            CloseStep,
            Closing,
            Mode,
            Outstanding,
            Settings,
            POLL_INTERVAL, //
        },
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
                CloseStep::CloseIoQueues => {
                    if closing == Closing::Drain && !self.is_broken() {
                        Identified::new(self).inspect(Identified::abort_writes);
                    }
                    self.queues.close_io(&self.config.workqueues.admin);
                }
                CloseStep::ShutDown => match self.shut_down() {
                    Ok(status) => self
                        .fence
                        .with(|fence| fence.shutdown_confirmed(status.is_fatal())),
                    Err(cause) => event!(pr_warn, self.controller, "no orderly shutdown: {cause}"),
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
        let timer = self
            .fence
            .with(|fence| fence.awaits_proof().then(|| fence.timer(settings)));
        if let Some(count) = timer
            .map(|time| time.as_millis())
            .filter(|count| *count != 0)
        {
            event!(
                pr_info,
                self.controller,
                "holding unanswered writes for {count} ms, or until there is proof"
            );
            ProofWork::start(self.as_arc_borrow());
        }
        FenceWork::start(self.as_arc_borrow());
    }

    /// How long a fence would stand without proof, once its packets have gone.
    pub(crate) fn fence_time(&self) -> Duration {
        let settings = self.config.fence_settings();
        self.fence.with(|fence| fence.timer(settings))
    }

    /// The same, were `fencing` left at `auto`.
    pub(crate) fn needed_fence_time(&self) -> Duration {
        let settings = Settings {
            mode: Mode::default(),
            ..self.config.fence_settings()
        };
        self.fence.with(|fence| fence.timer(settings))
    }

    /// The longest from the timeout of a write until it may be failed.
    pub(crate) fn recovery_time(&self) -> Duration {
        deadline::recovery_time(self.fence_time(), self.shutdown_time())
    }

    fn shutdown_time(&self) -> Duration {
        let asked = self.identity.as_ref().map(|found| found.shutdown_time);
        seconds(params::shutdown_timeout()).max(asked.unwrap_or_default())
    }

    /// Sets CC.SHN, and waits for CSTS.SHST (section 3.6.2).
    fn shut_down(&self) -> Result<ControllerStatus, Cause> {
        let identity = self.identity.as_ref().ok_or(Cause::CLOSED)?;
        let deadline = now() + self.shutdown_time();
        let ask = |command| {
            let (reply, _) = self.exchange(ADMIN, (command, KVVec::new()), deadline - now())?;
            let result = reply.status.is_success().then_some(reply.result);
            result.ok_or(Cause::Command("shutdown", reply))
        };
        let request = Configuration::new(identity.capabilities)
            .enable()
            .shut_down();
        ask(Command::property_set(Property::Configuration, request.0))?;
        loop {
            // CAST: The property has 32 bits.
            let status = ControllerStatus(ask(Command::property_get(Property::Status))? as u32);
            if status.is_shut_down() {
                return Ok(status);
            } else if now() >= deadline {
                return Err(Cause::Timeout("the shutdown"));
            }
            self.waiter.sleep(POLL_INTERVAL)?;
        }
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
        let (fence, number) = (&association.fence, association.proof.number());
        let (held, ending) = loop {
            let has_packets = association
                .queues
                .all()
                .any(|queue| queue.has_packets_out());
            match fence.poll(number, association.config.fence_settings(), has_packets) {
                // Proof may have started this work again meanwhile, and that must not be put off.
                Action::Wait(delay) => return Self::ensure_in(association.as_arc_borrow(), delay),
                Action::ReportPackets => event!(
                    pr_warn,
                    association.controller,
                    "writes wait for packets that are stuck in this host's transmit queue"
                ),
                Action::RetryRanges(ranges) => fence.retry_ranges(number, ranges),
                Action::Release(held, ending) => break (held, ending),
            }
        };
        if let Some(ending) = ending {
            event!(
                pr_info,
                association.controller,
                "the fence has ended: {ending}"
            );
        }
        fence.release(number, held);
        association.stop_seeking_proof();
        association.waiter.wake_all();
        association.queues.clear();
    }
}
