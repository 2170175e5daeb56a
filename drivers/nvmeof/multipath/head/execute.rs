// SPDX-License-Identifier: GPL-2.0

//! Commands that a task sends to a namespace, by whichever path I/O would take.

use super::Head;
use crate::{
    base::Cause,
    multipath::{
        ops::QueueKind,
        path::Path, //
    },
    transport::Data, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use nvmeof_proto::{
    command::{
        Command,
        Direction,
        Outcome,
        Reply, //
    },
    host::multipath::Availability, //
};

/// How many times a command is sent, to one path or to several.
const MAX_ATTEMPTS: u32 = 4;

/// How often a command that waits for a path looks again.
const SETTLE_POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Head {
    /// Runs `command`, which sends `data` or fills it. Sleeps, but does not wait for a path.
    ///
    /// Unless it only reads, it is sent again only if it cannot have run, and an unknown outcome
    /// comes after the fence.
    pub(super) fn execute(&self, command: Command, data: &[u8]) -> Result<(Outcome, Data)> {
        let only_reads = command.direction() == Direction::ToHost;
        let mut ended = (Outcome::NotSent, Data::new());
        for _ in 0..MAX_ATTEMPTS {
            let path = self.current_path().ok_or(EAGAIN)?;
            let mut copy = Data::new();
            copy.extend_from_slice(data, GFP_KERNEL)?;
            ended = execute_once(&path, (command, copy), only_reads)?;
            let may_repeat = match ended.0 {
                Outcome::NotSent => true,
                Outcome::Unknown => only_reads,
                Outcome::Answered(Reply { status, .. }) => {
                    !status.dnr() && !status.is_success() && (only_reads || status.is_ana_error())
                }
            };
            if !may_repeat {
                break;
            }
        }
        Ok(ended)
    }

    /// The most data that [`execute`](Self::execute) can move now.
    pub(super) fn max_transfer(&self) -> Result<u32> {
        let association = self
            .current_path()
            .and_then(|path| path.controller.ops().live_association());
        Ok(association.ok_or(EAGAIN)?.max_transfer())
    }

    /// Sleeps a little if some path, or the path `only`, is live and only waits for a scan or the
    /// ANA log. Tells whether one is, or is usable by now. Can be killed.
    pub(crate) fn let_paths_settle(&self, only: Option<&Arc<Path>>) -> Result<bool> {
        let promising = |path: &Arc<Path>| {
            let state = path.state();
            let is_undecided = match path.availability() {
                Availability::Failed => false,
                Availability::Inaccessible => state.ana.is_none() || state.rank().is_some(),
                Availability::Reconnecting => true,
            };
            let is_wanted = only.is_none_or(|only| Arc::ptr_eq(only, path));
            (is_wanted && is_undecided).then(|| path.controller.ops().live_association())?
        };
        let found = self.paths.read().iter().find_map(|d| promising(d.data()));
        match found.map(|association| association.waiter().sleep(SETTLE_POLL_INTERVAL)) {
            Some(Err(Cause::Killed(_))) => Err(EINTR),
            paused => Ok(paused.is_some()),
        }
    }

    /// As [`current_path`](Self::current_path), once no path waits for a scan. Can be killed.
    pub(crate) fn await_path(&self) -> Result<Option<Arc<Path>>> {
        loop {
            let path = self.current_path();
            if path.is_some() || !self.let_paths_settle(None)? {
                return Ok(path);
            }
        }
    }
}

fn execute_once(
    path: &Path,
    command: (Command, Data),
    only_reads: bool,
) -> Result<(Outcome, Data)> {
    let live = path.controller.ops().live_association();
    let Some(association) = live.filter(|live| path.is_verified_on(live.epoch())) else {
        return Ok((Outcome::NotSent, command.1));
    };
    let limit = path.controller.io_timeout();
    let (outcome, data) = match association.execute(QueueKind::Io, command, !only_reads, limit) {
        Ok(ended) => ended,
        Err(cause)
            if association.waiter().failure().is_some() || matches!(cause, Cause::Timeout(_)) =>
        {
            association.fail(cause);
            (Outcome::Unknown, Data::new())
        }
        Err(cause) => return Err(cause.errno()),
    };
    match outcome {
        Outcome::Answered(reply) if reply.status.is_ana_error() => {
            path.mark_ana_stale(&*association)
        }
        Outcome::Answered(reply) if reply.status.is_path_error() => path.mark_faulty(),
        _ => {}
    }
    Ok((outcome, data))
}
