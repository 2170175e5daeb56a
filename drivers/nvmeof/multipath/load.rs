// SPDX-License-Identifier: GPL-2.0

//! What the `queue-depth` and `latency` policies measure. Each CPU has its own figures, as a cache
//! line that every I/O writes would limit a machine with many.

use core::time::Duration;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};
use kernel_ext::{
    percpu::PerCpu,
    system::jiffies_in_millis, //
};
use nvmeof_proto::host::multipath::average_service_time;

/// How long a CPU relies on its last look at the counts of the others.
const REFRESH_MILLIS: u32 = 10;

struct Share {
    /// The I/O that this CPU has submitted, wherever it ends.
    own: Atomic<u32>,
    others: Atomic<u32>,
    refreshed_at: Atomic<u32>,
}

/// The I/O that is outstanding on a controller.
pub(crate) struct InFlight(PerCpu<Share>);

impl InFlight {
    pub(super) fn new() -> Result<Self> {
        let share = || Share {
            own: Atomic::new(0),
            others: Atomic::new(0),
            refreshed_at: Atomic::new(0),
        };
        PerCpu::new(share).map(Self)
    }

    /// Counts an I/O in, and gives the CPU to pass to [`end`](Self::end).
    #[inline]
    pub(super) fn start(&self) -> u32 {
        let (cpu, share) = self.0.local();
        share.own.add(1, Relaxed);
        cpu
    }

    #[inline]
    pub(super) fn end(&self, cpu: u32) {
        if let Some(share) = self.0.get(cpu) {
            share.own.fetch_sub(1, Relaxed);
        }
    }

    pub(crate) fn total(&self) -> u32 {
        let counts = self.0.iter().map(|share| share.own.load(Relaxed));
        counts.fold(0, u32::saturating_add)
    }

    /// The part of it that this CPU has submitted.
    #[inline]
    pub(super) fn local(&self) -> u32 {
        self.0.local().1.own.load(Relaxed)
    }

    /// The rest, as of up to [`REFRESH_MILLIS`] ago.
    pub(super) fn elsewhere(&self) -> u32 {
        let ((_, share), now) = (self.0.local(), jiffies_in_millis());
        if now.wrapping_sub(share.refreshed_at.load(Relaxed)) >= REFRESH_MILLIS {
            let others = self.total().saturating_sub(share.own.load(Relaxed));
            share.refreshed_at.store(now, Relaxed);
            share.others.store(others, Relaxed);
        }
        share.others.load(Relaxed)
    }
}

/// The [`average_service_time`] of a path for the I/O that each CPU submits.
pub(super) struct ServiceTime(PerCpu<Atomic<u32>>);

impl ServiceTime {
    pub(super) fn new() -> Result<Self> {
        PerCpu::new(|| Atomic::new(0)).map(Self)
    }

    /// The CPU to pass to [`record`](Self::record).
    #[inline]
    pub(super) fn start(&self) -> u32 {
        self.0.local().0
    }

    /// Two completions may race here, and lose a sample.
    pub(super) fn record(&self, cpu: u32, time: Duration) {
        if let Some(average) = self.0.get(cpu) {
            average.store(average_service_time(average.load(Relaxed), time), Relaxed);
        }
    }

    #[inline]
    pub(super) fn local(&self) -> u32 {
        self.0.local().1.load(Relaxed)
    }
}
