// SPDX-License-Identifier: GPL-2.0

//! Users' I/O commands, as requests on a path's disk over the user's own pages.
//!
//! They share the tags, batches, timeouts and polling of block I/O.

use super::{
    answer,
    follow_up,
    judge_io,
    Caller,
    UserCommand, //
};
use crate::{
    association::Association,
    controller::PassthruGuard,
    head::Head,
    io::Request,
    path::Path, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    block::{
        self,
        Completions,
        Passthrough, //
    },
    uring::Answer,
    user::UserMemory, //
};
use nvmeof_proto::{
    command::Command,
    effects::Effects,
    retry::Outcome, //
};

/// A user's command, while it is a request.
pub(crate) struct PassthruData {
    pub(crate) command: Command,
    effects: Effects,
    outcome: Outcome,
    not_sent: Error,
    /// Given up when the request ends, as the caller may be slow to collect its answer.
    guard: Option<PassthruGuard>,
}

impl PassthruData {
    /// For a request that ends without reaching a queue. Any context.
    pub(crate) fn release_guard(&mut self) {
        self.guard = None;
    }
}

impl block::PassthruData for PassthruData {
    fn conclude(self) -> Result<Answer> {
        match self.outcome {
            Outcome::Answered(reply) => Ok(answer(reply)),
            Outcome::NotSent => Err(self.not_sent),
            Outcome::Unknown => Err(EINTR),
        }
    }
}

/// Sends a command to `head`, by the path `only` if one is given.
pub(super) fn run<'issue>(
    head: &Head,
    only: Option<&Arc<Path>>,
    (user, data): (&UserCommand, UserMemory<'issue>),
    effects: Effects,
    caller: Caller<'_, 'issue>,
) -> Result<Option<Answer>> {
    let memory = data.pin()?;
    let (path, guard) = admit(head, only, &caller)?;
    let order = Passthrough {
        passthru: PassthruData {
            command: user.command,
            effects,
            outcome: Outcome::NotSent,
            not_sent: caller.no_path(),
            guard: Some(guard),
        },
        memory,
        timeout: user.own_limit(path.controller.io_timeout()),
    };
    let no_path = caller.no_path();
    let started = head.with_disk_of(&path, |disk| match caller {
        Caller::Task => disk.pass(order).map(Some),
        Caller::Ring(ring) => disk.pass_for(ring, order).map(|()| None),
    });
    let Some(in_flight) = started.ok_or(no_path)?? else {
        return Ok(None);
    };
    let answer = in_flight.wait()?;
    follow_up(&path.controller, effects);
    Ok(Some(answer))
}

/// Chooses a usable path, and keeps a pause from taking effect on it until the command has ended.
pub(super) fn admit(
    head: &Head,
    only: Option<&Arc<Path>>,
    caller: &Caller<'_, '_>,
) -> Result<(Arc<Path>, PassthruGuard)> {
    loop {
        if let Some(path) = only.cloned().or_else(|| head.current_path()) {
            let guard = PassthruGuard::new(&path.controller);
            if path.state().verified {
                return Ok((path, guard));
            }
        }
        caller.insist_on_waiting()?;
        if !head.let_paths_settle(only)? {
            return Err(caller.no_path());
        }
    }
}

/// Takes a user's request back from its queue. Any context.
pub(crate) fn finish(
    association: &Association,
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
            *reply = judge_io(path, association, command, *reply);
            if effects.needs_scan() {
                path.controller.rescan();
            }
        }
        fenced = outcome == Outcome::Unknown && effects.needs_fence(command);
    }
    if let Some(passthru) = request.passthru_mut() {
        (passthru.outcome, passthru.guard) = (outcome, None);
    }
    if fenced {
        association.withhold(request.withhold());
    } else {
        done.push(request);
    }
}
