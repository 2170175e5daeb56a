// SPDX-License-Identifier: GPL-2.0

//! A head's `io_deadline`, which follows what its paths need to recover.

use super::Head;
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    nvme::params,
    system::uptime_ns, //
};
use nvmeof_proto::{
    host::deadline::Deadline,
    time::{
        millis,
        seconds, //
    },
    value::{
        time_or_off,
        Unit, //
    },
};

#[pin_data]
pub(crate) struct IoDeadline {
    /// What the user has set, or 0 for none.
    secs: Atomic<u32>,
    /// The longest recovery time among the paths.
    recovery_ms: Atomic<u32>,
    /// Keeps those two and the paths' timeouts in step.
    #[pin]
    change: Mutex<()>,
}

impl IoDeadline {
    pub(super) fn new() -> impl PinInit<Self> {
        let secs = time_or_off(&params::io_deadline(), Unit::Seconds);
        pin_init!(Self {
            secs: Atomic::new(secs.ok().flatten().unwrap_or(0)),
            recovery_ms: Atomic::new(0),
            change <- new_mutex!(()),
        })
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.secs.load(Relaxed) != 0
    }

    /// What the user has set.
    pub(crate) fn limit(&self) -> Option<Duration> {
        Some(seconds(self.secs.load(Relaxed))).filter(|limit| !limit.is_zero())
    }

    /// Any context.
    pub(crate) fn get(&self) -> Option<Deadline> {
        Some(Deadline::new(
            self.limit()?,
            millis(self.recovery_ms.load(Relaxed)),
        ))
    }

    /// Whether an I/O that was submitted at this `uptime_ns` must not be sent. Any context.
    pub(crate) fn has_passed(&self, submitted_ns: Option<u64>, is_change: bool) -> bool {
        self.get()
            .zip(submitted_ns)
            .is_some_and(|(deadline, since)| {
                deadline.has_passed(
                    Duration::from_nanos(uptime_ns().saturating_sub(since)),
                    is_change,
                )
            })
    }
}

impl Head {
    fn recovery_time(&self) -> Duration {
        let mut longest = None;
        self.paths
            .for_each(|path| longest = longest.max(Some(path.controller.recovery_time())));
        longest.unwrap_or(millis(self.deadline.recovery_ms.load(Relaxed)))
    }

    /// The shortest deadline that could be kept now, in whole seconds.
    pub(crate) fn shortest_deadline(&self) -> u64 {
        let shortest = Deadline::shortest(self.recovery_time());
        shortest.as_secs() + u64::from(shortest.subsec_nanos() != 0)
    }

    /// Sets `io_deadline`, unless a fence could outlast it.
    pub(crate) fn set_deadline(self: &Arc<Self>, secs: Option<u32>) -> Result {
        let _change = self.deadline.change.lock();
        let shortest = self.shortest_deadline();
        if let Some(secs) = secs.filter(|secs| u64::from(*secs) < shortest) {
            log_limited!(
                pr_warn,
                self,
                "io_deadline of {secs} s refused: a lost write cannot fail before its fence has \
                 ended, so it must be at least {shortest} s; a lower keep_alive_tmo may allow less"
            );
            return Err(ERANGE);
        }
        self.publish_recovery_time();
        self.deadline.secs.store(secs.unwrap_or(0), Relaxed);
        self.set_timeouts();
        self.kick_requeue();
        Ok(())
    }

    /// Takes in a new path, or a change in a controller's timers.
    pub(crate) fn refit_deadline(&self) {
        let _change = self.deadline.change.lock();
        let Some(limit) = self.deadline.limit().map(|limit| limit.as_secs()) else {
            return;
        };
        let shortest = self.shortest_deadline();
        if self.publish_recovery_time() && limit < shortest {
            event!(
                pr_warn,
                self,
                "a fence could outlast the io_deadline of {limit} s, so {shortest} s applies"
            );
        }
        self.set_timeouts();
    }

    /// Tells whether it has changed.
    fn publish_recovery_time(&self) -> bool {
        let count = u32::try_from(self.recovery_time().as_millis()).unwrap_or(u32::MAX);
        self.deadline.recovery_ms.xchg(count, Relaxed) != count
    }

    fn set_timeouts(&self) {
        for disk in self.paths.read().iter() {
            disk.set_timeout(disk.data().timeout());
        }
    }
}
