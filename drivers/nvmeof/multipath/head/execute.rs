// SPDX-License-Identifier: GPL-2.0

//! Commands that a task sends to a namespace, by whichever path I/O would take.

use super::Head;
use crate::{
    base::Cause,
    multipath::{
        ops::{
            AssociationOps,
            QueueKind, //
        },
        path::Path,
    },
    transport::Data,
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::nvme::params;
use nvmeof_proto::{
    command::{
        Command,
        Direction,
        Outcome, //
    },
    host::{
        multipath::Availability,
        retry::SyncRetries, //
    },
    time::seconds,
};

/// How often a command that waits for a path looks again.
const SETTLE_POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Head {
    /// Runs `command`, which sends `data` or fills some of it. Sleeps, but waits for no path.
    ///
    /// Unless it only reads, it is sent again only if it cannot have run, and an unknown outcome
    /// comes after the fence.
    pub(super) fn execute(&self, command: Command, data: &[u8]) -> Result<(Outcome, Data)> {
        let only_reads = command.direction() == Direction::ToHost;
        let mut retries = SyncRetries::default();
        loop {
            let path = self.current_path().ok_or(EAGAIN)?;
            let mut copy = Data::new();
            copy.extend_from_slice(data, GFP_KERNEL)?;
            let live = path.controller.ops().live_association();
            let association = live.filter(|live| path.is_verified_on(live.epoch()));
            let (outcome, data) = match &association {
                Some(live) => execute_once(&path, &**live, (command, copy), only_reads)?,
                None => (Outcome::NotSent, copy),
            };
            let ruling = retries.judge(outcome, only_reads);
            if let Some((fault, association)) = ruling.fault.zip(association) {
                path.command_failed(fault, &*association);
            }
            if !ruling.repeat {
                return Ok((outcome, data));
            }
        }
    }

    /// Waits until no write to the volume is in doubt, before a command that may change any of it
    /// or pass it to another host. Can be killed.
    pub(crate) fn wait_for_fence(&self) -> Result {
        self.volume.wait_for_fence(seconds(params::io_timeout()))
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
                Availability::Inaccessible if path.is_drained() => false,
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
    association: &dyn AssociationOps,
    command: (Command, Data),
    only_reads: bool,
) -> Result<(Outcome, Data)> {
    let limit = path.timeout();
    match association.execute(
        QueueKind::Io(&path.head.volume),
        command,
        !only_reads,
        limit,
    ) {
        Ok(ended) => Ok(ended),
        Err(cause)
            if association.waiter().failure().is_some() || matches!(cause, Cause::Timeout(_)) =>
        {
            association.fail(cause);
            Ok((Outcome::Unknown, Data::new()))
        }
        Err(cause) => Err(cause.errno()),
    }
}
