// SPDX-License-Identifier: GPL-2.0

//! Users' I/O commands, as requests on a path's disk over the user's own pages.
//!
//! They share the tags, batches, timeouts and polling of block I/O.

use super::{
    follow_up,
    Caller,
    UserCommand, //
};
use crate::multipath::{
    Head,
    PassthruData,
    PassthruGuard,
    Path, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    block::Passthrough,
    uring::Answer,
    user::UserMemory, //
};
use nvmeof_proto::effects::Effects;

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
        passthru: PassthruData::new(user.command, effects, caller.no_path(), guard),
        memory,
        timeout: user.own_limit(path.controller.io_timeout()),
    };
    let no_path = caller.no_path();
    let started = head.paths.submitter_for(&path).map(|disk| match caller {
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
            let guard = path.controller.passthru_guard();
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
