// SPDX-License-Identifier: GPL-2.0

//! Memory pressure and failing allocations.

use anyhow::{Context, Result};

use super::sysfs;

const INJECTORS: [&str; 2] = [
    "/sys/kernel/debug/failslab",
    "/sys/kernel/debug/fail_page_alloc",
];

/// The number after `key` in a file such as /proc/meminfo.
pub(crate) fn statistic(file: &str, key: &str) -> Result<u64> {
    sysfs::read(file)?
        .lines()
        .find_map(|line| {
            line.strip_prefix(key)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .with_context(|| format!("{file} has no {key}"))
}

/// Runs direct reclaim on the calling thread, to swap out up to `bytes`.
pub(crate) fn reclaim_anonymous(bytes: usize) -> Result<()> {
    let request = format!("{bytes} swappiness=max");
    match sysfs::try_write("/sys/devices/system/node/node0/reclaim", request) {
        // It found less than that.
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => Ok(()),
        result => result.context("cannot force reclaim"),
    }
}

/// Makes `percent` of the slab and page allocations that cannot wait for reclaim fail.
///
/// That covers the network stack and the I/O path, and spares the programs that drive a test.
pub(crate) fn fail_atomic_allocations(percent: u32) -> Result<()> {
    arm(percent, false, false)
}

/// As [`fail_atomic_allocations`], but only in the tasks that [`expose_to_failures`] has marked.
pub(crate) fn fail_exposed_atomic_allocations(percent: u32) -> Result<()> {
    arm(percent, false, true)
}

/// Marks the main thread, and the threads and processes that descend from it from now on.
pub(crate) fn expose_to_failures() -> Result<()> {
    sysfs::write("/proc/self/make-it-fail", 1)
}

/// Marks the calling thread alone.
pub(crate) fn expose_thread_to_failures() -> Result<()> {
    sysfs::write("/proc/thread-self/make-it-fail", 1)
}

/// Fails one allocation of the thread that holds it, whether or not that could wait.
pub(crate) struct FailingThread(());

impl FailingThread {
    const COUNTDOWN: &str = "/proc/thread-self/fail-nth";

    /// Chooses the `nth` allocation from now.
    pub(crate) fn new(nth: u32) -> Result<Self> {
        arm(0, true, false)?;
        sysfs::write(Self::COUNTDOWN, nth)?;
        Ok(Self(()))
    }
}

impl Drop for FailingThread {
    fn drop(&mut self) {
        // The failure may strike this very write, but only once.
        if sysfs::try_write(Self::COUNTDOWN, 0).is_err() {
            sysfs::write_or_warn(Self::COUNTDOWN, 0);
        }
    }
}

fn arm(percent: u32, may_wait: bool, only_exposed: bool) -> Result<()> {
    sysfs::write("/sys/kernel/debug/fail_page_alloc/min-order", 0)?;
    for injector in INJECTORS {
        for (name, value) in [
            ("verbose", 0),
            ("times", -1),
            ("ignore-gfp-wait", i64::from(!may_wait)),
            ("task-filter", i64::from(only_exposed)),
            ("probability", i64::from(percent)),
        ] {
            sysfs::write(format!("{injector}/{name}"), value)?;
        }
    }
    Ok(())
}

pub(crate) fn stop_failing_allocations() -> Result<()> {
    INJECTORS
        .iter()
        .try_for_each(|injector| sysfs::write(format!("{injector}/probability"), 0))
}
