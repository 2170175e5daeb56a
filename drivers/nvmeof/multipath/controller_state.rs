// SPDX-License-Identifier: GPL-2.0

//! What the I/O path reads about a controller. None of it takes a lock.

use super::{
    load::InFlight,
    quiesce::Quiesce, //
};
use crate::{
    base::{
        rate_limit,
        HasHistory,
        History,
        Subject, //
    },
    transport::NO_NUMA_NODE,
};
use core::{
    fmt,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Relaxed, //
        },
        Arc,
    },
};
use kernel_ext::{
    nvme::{
        core_names::Instance,
        params, //
    },
    ratelimit::RateLimit, //
};
use nvmeof_proto::{
    host::recovery::{
        is_live,
        NO_EPOCH, //
    },
    time::millis,
};

/// In `live_epoch`: the association is live, but its paths take no I/O for now.
const PAUSED: u64 = 1 << 63;

#[pin_data]
pub(crate) struct ControllerState {
    /// The N of `nvmeN`, which a subsystem may share.
    number: Arc<Instance>,
    /// The epoch of the live association, or `NO_EPOCH`.
    live_epoch: Atomic<u64>,
    /// See [`Watchdog::is_silent`](nvmeof_proto::host::watchdog::Watchdog::is_silent).
    silent: AtomicFlag,
    /// Counted only under the `queue-depth` policy.
    pub(crate) in_flight: InFlight,
    /// That of the adapter of the latest association.
    numa_node: Atomic<i32>,
    io_timeout_ms: Atomic<u32>,
    /// See [`recovery_time`](nvmeof_proto::host::deadline::recovery_time).
    recovery_ms: Atomic<u32>,
    /// Whether new paths start out drained.
    pub(crate) is_drained: AtomicFlag,
    #[pin]
    pub(crate) history: History,
    #[pin]
    pub(crate) quiesce: Quiesce,
    #[pin]
    log_limit: RateLimit,
}

impl ControllerState {
    pub(crate) fn new(number: Instance) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            number: Arc::new(number, GFP_KERNEL)?,
            live_epoch: Atomic::new(NO_EPOCH),
            silent: AtomicFlag::new(false),
            in_flight: InFlight::new()?,
            numa_node: Atomic::new(NO_NUMA_NODE),
            io_timeout_ms: Atomic::new(params::io_timeout().saturating_mul(1000)),
            recovery_ms: Atomic::new(0),
            is_drained: AtomicFlag::new(false),
            history <- History::new(),
            quiesce <- Quiesce::new(),
            log_limit <- rate_limit(),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    /// The N of `nvmeN`.
    pub(crate) fn instance(&self) -> u32 {
        self.number.get()
    }

    pub(super) fn number(&self) -> &Arc<Instance> {
        &self.number
    }

    /// Whether the association `epoch` is live. Any context.
    pub(crate) fn is_live_on(&self, epoch: u64) -> bool {
        is_live(epoch, || self.live_epoch.load(Acquire) & !PAUSED)
    }

    /// Whether no association is live. Any context.
    pub(super) fn is_down(&self) -> bool {
        self.live_epoch.load(Acquire) == NO_EPOCH
    }

    /// Whether it is live and not [paused](Self::pause_io). Any context.
    #[inline]
    pub(super) fn takes_io_on(&self, epoch: u64) -> bool {
        is_live(epoch, || self.live_epoch.load(Acquire))
    }

    /// Stops the I/O of every path at once, if the association `epoch` is live. Any context.
    pub(crate) fn pause_io(&self, epoch: u64) {
        let _ = self.live_epoch.cmpxchg(epoch, epoch | PAUSED, Full);
    }

    /// Undoes [`pause_io`](Self::pause_io), and tells whether there was a pause.
    pub(crate) fn resume_io(&self, epoch: u64) -> bool {
        self.live_epoch.cmpxchg(epoch | PAUSED, epoch, Full).is_ok()
    }

    /// Lets the association `epoch` take I/O.
    pub(crate) fn set_live(&self, epoch: u64) {
        self.silent.store(false, Relaxed);
        self.live_epoch.xchg(epoch, Full);
    }

    /// Lets no association take I/O.
    pub(crate) fn set_down(&self) {
        self.live_epoch.xchg(NO_EPOCH, Full);
    }

    /// As [`set_down`](Self::set_down), if the association `epoch` is the live one. Any context.
    pub(crate) fn set_down_on(&self, epoch: u64) {
        let mut seen = epoch;
        while let Err(found) = self.live_epoch.cmpxchg(seen, NO_EPOCH, Full) {
            if found & !PAUSED != epoch {
                return;
            }
            seen = found;
        }
    }

    /// Any context.
    #[inline]
    pub(crate) fn is_silent(&self) -> bool {
        self.silent.load(Relaxed)
    }

    /// Gives the previous value.
    pub(crate) fn set_silent(&self, silent: bool) -> bool {
        self.silent.xchg(silent, Relaxed)
    }

    #[inline]
    pub(crate) fn numa_node(&self) -> i32 {
        self.numa_node.load(Relaxed)
    }

    pub(crate) fn set_numa_node(&self, node: i32) {
        self.numa_node.store(node, Relaxed);
    }

    pub(crate) fn io_timeout(&self) -> Duration {
        millis(self.io_timeout_ms.load(Relaxed))
    }

    pub(crate) fn set_io_timeout_ms(&self, count: u32) {
        self.io_timeout_ms.store(count, Relaxed);
    }

    pub(super) fn recovery_time(&self) -> Duration {
        millis(self.recovery_ms.load(Relaxed))
    }

    pub(crate) fn set_recovery_time(&self, time: Duration) {
        let count = u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        self.recovery_ms.store(count, Relaxed);
    }
}

impl HasHistory for ControllerState {
    fn record(&self, event: fmt::Arguments<'_>) {
        self.history.push(event);
    }
}

impl fmt::Display for ControllerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvme{}", self.instance())
    }
}

impl Subject for ControllerState {
    fn log_limit(&self) -> &RateLimit {
        &self.log_limit
    }
}

/// Stands for a passthrough I/O command. That cannot go back to its head as a bio does, so it is
/// sent even if the controller is quiesced while it is on its way to a queue.
pub(crate) struct PassthruGuard(Arc<ControllerState>);

impl PassthruGuard {
    pub(super) fn new(controller: &Arc<ControllerState>) -> Self {
        controller.quiesce.enter_passthru();
        Self(controller.clone())
    }
}

impl Drop for PassthruGuard {
    fn drop(&mut self) {
        self.0.quiesce.exit_passthru();
    }
}
