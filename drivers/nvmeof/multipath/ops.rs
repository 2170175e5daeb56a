// SPDX-License-Identifier: GPL-2.0

//! What heads, paths and subsystems ask of a controller and of its association.
//!
//! A successful I/O makes no call through either trait.

use super::{
    controller_state::{
        ControllerState,
        PassthruGuard, //
    },
    head::Head,
    io::{
        PathDriver,
        Request, //
    },
    path::Path,
    volume::Volume,
};
use crate::{
    base::Cause,
    transport::{
        Data,
        Waiter, //
    },
};
use core::{
    ops::{
        Deref,
        Range, //
    },
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::block::{
    RequestId,
    Stolen,
    Withheld, //
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome, //
    },
    host::{
        fence::InDoubt,
        path::Loss,
        retry::RetryRules,
        suspects::Repeat, //
    },
    time::Instant,
};

/// The work that a controller does for its paths.
pub(crate) trait ControllerOps: Send + Sync {
    /// Scans the namespaces. Any context.
    fn rescan(self: ArcBorrow<'_, Self>);

    /// Scans after a second, so that a failure that repeats does not spin. Any context.
    fn rescan_later(self: ArcBorrow<'_, Self>);

    /// Scans, and waits until that has ended, however it did. Can be killed.
    fn rescan_and_wait(self: ArcBorrow<'_, Self>) -> Result;

    /// Has the scan that is running or due turn to `nsid` next, as I/O waits for it.
    fn scan_first(&self, nsid: u32);

    /// Reads the ANA log. Any context.
    fn reread_ana(self: ArcBorrow<'_, Self>);

    /// Acts on a request on `path` that has outlasted `io_timeout`. Sleeps.
    fn timed_out(&self, path: &Path, request: RequestId);

    /// Whether I/O with no other path should wait for this controller.
    fn is_worth_waiting_for(&self) -> bool;

    /// When `fast_io_fail_tmo` and `ctrl_loss_tmo` end that, if they are set.
    fn ends_of_waiting(&self) -> [Option<Instant>; 2];

    /// Shows `visit` each request that a queue has. Sleeps.
    fn for_each_request(&self, visit: &dyn Fn(&Request));

    /// Drains the path to `nsid`, or every path, and waits for the I/O that they have; or undoes
    /// that. Can be killed.
    fn set_drained(&self, nsid: Option<u32>, is_drained: bool) -> Result;

    /// Whether the controller is being deleted, or has been.
    fn is_leaving(&self) -> bool;

    /// The CNTLID, unless the association that it was given to has failed.
    fn cntlid(&self) -> Option<u16>;

    /// The association that takes I/O, if one does.
    fn live_association(&self) -> Option<Arc<dyn AssociationOps>>;

    /// Closes the controller's [`Quiesce`](super::Quiesce), and stops new I/O on every path.
    fn suspend_io(&self);

    /// Waits for the I/O that began before `suspend_io`. Fails with `EBUSY` at `deadline`.
    fn drain(&self, deadline: Instant) -> Result;
}

/// A counted reference to a controller.
#[derive(Clone)]
pub(crate) struct ControllerRef {
    state: Arc<ControllerState>,
    ops: Arc<dyn ControllerOps>,
}

impl ControllerRef {
    pub(crate) fn new(state: Arc<ControllerState>, ops: Arc<dyn ControllerOps>) -> Self {
        Self { state, ops }
    }

    pub(crate) fn ops(&self) -> ArcBorrow<'_, dyn ControllerOps> {
        self.ops.as_arc_borrow()
    }

    /// Counts a passthrough I/O command in. The path must be found verified after this, not before.
    pub(crate) fn passthru_guard(&self) -> PassthruGuard {
        PassthruGuard::new(&self.state)
    }
}

impl Deref for ControllerRef {
    type Target = ControllerState;

    #[inline]
    fn deref(&self) -> &ControllerState {
        &self.state
    }
}

impl PartialEq for ControllerRef {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

/// The queue for a command that a task waits for.
#[derive(Clone, Copy)]
pub(crate) enum QueueKind<'a> {
    Admin,
    /// An I/O queue, chosen by the current CPU, for a command to this volume.
    Io(&'a Arc<Volume>),
}

/// What a command of unknown outcome may still change.
pub(crate) struct Suspect {
    pub(crate) volume: Arc<Volume>,
    /// For a discard this spans all of its ranges, which its bios tell exactly.
    pub(crate) sectors: Range<u64>,
    pub(crate) repeat: Repeat,
}

/// Commands whose outcome is unknown, and which the target may therefore still run.
#[must_use = "these must be held until the fence ends"]
pub(crate) enum Unanswered {
    /// The bios of one request.
    Bios(InDoubt, Stolen<Head>),
    /// To be reported to the users who sent them.
    Passthrough(Withheld<PathDriver>),
}

/// What a controller says about Flexible Data Placement in one namespace.
pub(crate) enum Placement {
    Disabled,
    /// It is enabled, but the namespace cannot be reached for its identifiers now.
    Unlisted,
    Listed {
        /// The Reclaim Unit Handle Status.
        status: Data,
        /// The size of a reclaim unit.
        unit_bytes: u64,
    },
}

/// The association that a command was sent on, or is to be.
pub(crate) trait AssociationOps: Send + Sync {
    /// Tells this association from the controller's others. Never 0.
    fn epoch(&self) -> u64;

    /// Reports that an I/O queue has taken a command, which the watchdog must look after.
    fn has_io(&self);

    /// Whether the controller reports ANA. Any context.
    fn has_ana(&self) -> bool;

    /// The most data in a command: MDTS, or the transport's limit if that is lower.
    fn max_transfer(&self) -> u32;

    /// Any context.
    fn retry_rules(&self) -> RetryRules;

    /// Asks about Flexible Data Placement in `nsid`, if the controller has that. Sleeps.
    fn placement(&self, nsid: u32) -> Result<Placement, Cause>;

    /// Whether the controller has a `dhchap_secret`. Any context.
    fn has_secret(&self) -> bool;

    /// Whether `request` has timed out, and the target has been asked to abort it. Any context.
    fn is_aborting(&self, request: RequestId) -> bool;

    /// What a command of unknown outcome says about its path. That is nothing while the association
    /// has not failed. Any context.
    fn loss(&self) -> Option<Loss>;

    /// Whether the target has promised that `request` will not touch the medium again. Any context.
    fn has_stopped(&self, request: RequestId) -> bool;

    /// Fences `commands`, and the later changes that overlap them. Any context.
    fn hold(&self, suspect: Suspect, commands: Unanswered);

    /// Runs `command` once, and gives its outcome and its data.
    ///
    /// If `may_change_medium`, a command of unknown outcome returns only when the fence has ended,
    /// and not even a fatal signal ends the wait. Any other wait that is cut short leaves the
    /// command in flight.
    fn execute(
        &self,
        queue: QueueKind<'_>,
        command: (Command, Data),
        may_change_medium: bool,
        limit: Duration,
    ) -> Result<(Outcome, Data), Cause>;

    /// Records that the association is of no more use, and starts recovery. Any context.
    fn fail(&self, cause: Cause);

    /// Knows the first failure, which ends every wait.
    fn waiter(&self) -> &Waiter;
}
