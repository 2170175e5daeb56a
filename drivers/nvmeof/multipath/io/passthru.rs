// SPDX-License-Identifier: GPL-2.0

//! The end of a user's I/O command.

use super::{
    complete::suspect_of,
    Request, //
};
use crate::multipath::{
    controller_state::{
        ControllerState,
        PassthruGuard, //
    },
    ops::{
        AssociationOps,
        Unanswered, //
    },
    path::Path,
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use kernel_ext::{
    block::{
        self,
        Completions, //
    },
    uring::Answer,
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome,
        Reply, //
    },
    effects::Effects,
    host::retry::{
        must_fence,
        PathFault, //
    },
    ioctl::reply_for_user,
};

/// A user's command, while it is a request.
pub(crate) struct PassthruData {
    command: Command,
    effects: Effects,
    outcome: Outcome,
    not_sent: Error,
    /// Given up when the request ends, as the caller may be slow to collect its answer.
    guard: Option<PassthruGuard>,
}

impl PassthruData {
    /// `not_sent` is the error for a command that never leaves the host.
    pub(crate) fn new(
        command: Command,
        effects: Effects,
        not_sent: Error,
        guard: PassthruGuard,
    ) -> Self {
        Self {
            command,
            effects,
            outcome: Outcome::NotSent,
            not_sent,
            guard: Some(guard),
        }
    }

    #[inline]
    pub(super) fn command(&self) -> Command {
        self.command
    }

    /// For a request that ends without reaching a queue. Any context.
    pub(super) fn release_guard(&mut self) {
        self.guard = None;
    }
}

impl block::PassthruData for PassthruData {
    fn conclude(self) -> Result<Answer> {
        match self.outcome {
            Outcome::Answered(reply) => Ok(answer_for(reply)),
            Outcome::NotSent => Err(self.not_sent),
            Outcome::Unknown => Err(EINTR),
        }
    }
}

/// Takes a user's request back from its queue. Any context.
pub(super) fn complete_passthru(
    association: &impl AssociationOps,
    mut request: Request,
    mut outcome: Outcome,
    done: &mut Completions,
) {
    let (path, mut fenced) = (request.disk(), false);
    if let Some(PassthruData {
        command, effects, ..
    }) = request.passthru()
    {
        if let Outcome::Answered(reply) = &mut outcome {
            *reply = note_user_reply(path, association, command, *reply);
            if effects.needs_scan() {
                path.controller.ops().rescan();
            }
        } else {
            fenced = must_fence(outcome, effects.needs_fence(command));
        }
    }
    if let Some(passthru) = request.passthru_mut() {
        (passthru.outcome, passthru.guard) = (outcome, None);
    }
    if fenced {
        association.hold(
            suspect_of(&request),
            Unanswered::Passthrough(request.withhold()),
        );
    } else {
        done.push(request);
    }
}

/// Takes note of the reply to an I/O command, and gives it as the user is to see it. Any context.
pub(crate) fn note_user_reply(
    path: &Path,
    association: &(impl AssociationOps + ?Sized),
    command: &Command,
    reply: Reply,
) -> Reply {
    // The pages are the user's own, or a copy that the block layer or the transport has zeroed.
    let reply = reply_for_user(command, Some(path.head.ids.csi), reply);
    if !reply.status.is_success() {
        path.errors.count();
        let wanted = path.head.log_passthrough_errors.load(Relaxed);
        log_user_failure(&path.controller, command, reply, wanted);
    }
    if reply.status.is_ana_error() {
        path.command_failed(PathFault::Ana, association);
    }
    reply
}

pub(crate) fn log_user_failure(
    controller: &ControllerState,
    command: &Command,
    reply: Reply,
    wanted: bool,
) {
    if wanted || reply.defect.is_some() {
        let opcode = command.opcode;
        log_limited!(
            pr_warn,
            controller,
            "user command {opcode:#04x} failed: {reply}"
        );
    }
}

pub(crate) fn answer_for(reply: Reply) -> Answer {
    Answer {
        status: reply.status.value(),
        result: reply.result,
    }
}
