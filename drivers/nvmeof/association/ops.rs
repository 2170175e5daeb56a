// SPDX-License-Identifier: GPL-2.0

//! What an association does for the layers below it: for its queues, and for paths.

use super::{
    events::EventWork,
    queues::ADMIN,
    Association, //
};
use crate::{
    base::Cause,
    multipath::{
        draw_fault,
        io,
        AssociationOps,
        PathDriver,
        Placement,
        QueueKind,
        Suspect,
        Unanswered, //
    },
    transport::{
        Core,
        Data,
        PendingCommand,
        Submission,
        Waiter, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    block::{
        Completions,
        RequestId, //
    },
    nvme::params, //
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome, //
    },
    host::{
        path::Loss,
        ranges::EVERYTHING,
        retry::{
            must_fence,
            RetryRules, //
        },
        suspects::Repeat,
    },
    opcode::admin::KEEP_ALIVE,
};

impl Core for Association {
    type Driver = PathDriver;

    #[inline(always)]
    fn prepare(&self, request: io::Request) -> Option<Submission<PathDriver>> {
        io::prepare(self.epoch, request)
    }

    #[inline(always)]
    fn prepare_plain(&self, request: &mut io::Request) -> Option<Command> {
        io::prepare_plain(self.epoch, request)
    }

    #[inline]
    fn complete(
        self: &Arc<Self>,
        pending: PendingCommand<PathDriver>,
        outcome: Outcome,
        done: &mut Completions,
    ) {
        if pending.request().is_none() && matches!(outcome, Outcome::Answered(_)) {
            self.keep_alive.heard();
        }
        match (pending, outcome) {
            (PendingCommand::Block(request), _) => io::complete(&**self, request, outcome, done),
            (PendingCommand::Sync(command), _) => self.complete_sync(command, outcome),
            (PendingCommand::KeepAlive, Outcome::Answered(reply)) => {
                let reply = draw_fault(&self.config.faults, KEEP_ALIVE, reply);
                self.keep_alive.answered(reply);
                if !reply.status.is_success() {
                    self.wake_watchdog();
                }
            }
            (PendingCommand::AsyncEvent, Outcome::Answered(reply)) => EventWork::queue(self, reply),
            (PendingCommand::KeepAlive | PendingCommand::AsyncEvent, _) => {}
        }
    }

    fn requeue(pending: PendingCommand<PathDriver>) {
        io::requeue(pending);
    }

    fn can_fail_over(request: &io::Request) -> bool {
        io::can_fail_over(request)
    }

    fn fail(&self, cause: Cause) {
        self.break_off(cause);
    }

    fn waiter(&self) -> &Arc<Waiter> {
        &self.waiter
    }
}

impl AssociationOps for Association {
    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn has_io(&self) {
        self.wake_watchdog();
    }

    fn has_ana(&self) -> bool {
        self.identity
            .as_ref()
            .is_some_and(|found| found.info.ana.is_some())
    }

    fn max_transfer(&self) -> u32 {
        self.identity
            .as_ref()
            .map_or(0, |found| found.transfer.max_bytes)
    }

    fn retry_rules(&self) -> RetryRules {
        RetryRules {
            max_retries: params::max_retries(),
            delays_ms: self
                .identity
                .as_ref()
                .map_or([0; 3], |d| d.info.retry_delays_ms),
        }
    }

    fn placement(&self, nsid: u32) -> Result<Placement, Cause> {
        match self.identity.as_ref() {
            Some(identity) if identity.offers_placement => self.read_placement(identity, nsid),
            _ => Ok(Placement::Disabled),
        }
    }

    fn has_secret(&self) -> bool {
        self.config.credentials.is_some()
    }

    fn is_aborting(&self, request: RequestId) -> bool {
        self.aborts.is_for(request)
    }

    fn loss(&self) -> Option<Loss> {
        let timed_out = matches!(self.failure()?, Cause::Timeout(_)) || self.controller.is_silent();
        Some(if timed_out {
            Loss::Timeout
        } else {
            Loss::Disconnect
        })
    }

    fn has_stopped(&self, request: RequestId) -> bool {
        self.aborts.has_stopped(request)
    }

    fn hold(&self, suspect: Suspect, commands: Unanswered) {
        self.fence.hold(self.proof.number(), suspect, commands);
    }

    fn execute(
        &self,
        queue: QueueKind<'_>,
        command: (Command, Data),
        may_change_medium: bool,
        limit: Duration,
    ) -> Result<(Outcome, Data), Cause> {
        let id = match queue {
            QueueKind::Admin => Some(ADMIN),
            QueueKind::Io(_) => self.queues.for_current_cpu(),
        };
        let Some(id) = id else {
            return Ok((Outcome::NotSent, command.1));
        };
        let (outcome, data) = self.execute_on(id, command, may_change_medium, limit)?;
        if must_fence(outcome, may_change_medium) {
            if let QueueKind::Io(volume) = queue {
                let suspect = Suspect {
                    volume: volume.clone(),
                    sectors: EVERYTHING,
                    repeat: Repeat::AfterFence,
                };
                self.fence.hold_behind(self.proof.number(), suspect);
            }
            self.wait_for_fence()?;
        }
        Ok((outcome, data))
    }

    fn fail(&self, cause: Cause) {
        Association::fail(self, cause);
    }

    fn waiter(&self) -> &Waiter {
        &self.waiter
    }
}
