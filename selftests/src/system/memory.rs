// SPDX-License-Identifier: GPL-2.0

//! Memory pressure and failing allocations.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::sysfs;

const INJECTORS: [&str; 2] = [
    "/sys/kernel/debug/failslab",
    "/sys/kernel/debug/fail_page_alloc",
];

/// The start value of `times`, which the kernel counts down at each failure.
const MAX_FAILURES: u64 = i32::MAX as u64;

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
        // EAGAIN: fewer bytes could be reclaimed.
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => Ok(()),
        result => result.context("cannot force reclaim"),
    }
}

/// Makes `percent` of the slab and page allocations that cannot wait for reclaim fail.
///
/// That covers the network stack and the I/O path, and spares the programs that drive a test.
pub(crate) fn fail_atomic_allocations(percent: u32) -> Result<()> {
    configure(percent, false, false)
}

/// As [`fail_atomic_allocations`], but only in the tasks that [`expose_to_failures`] has marked.
pub(crate) fn fail_exposed_atomic_allocations(percent: u32) -> Result<()> {
    configure(percent, false, true)
}

/// Marks the main thread, and the threads and processes that descend from it from now on.
pub(crate) fn expose_to_failures() -> Result<()> {
    sysfs::write("/proc/self/make-it-fail", 1)
}

/// Marks the calling thread alone.
pub(crate) fn expose_thread_to_failures() -> Result<()> {
    sysfs::write("/proc/thread-self/make-it-fail", 1)
}

/// How many allocations have been failed since the probability was last set.
pub(crate) fn failed_allocations() -> Result<u64> {
    let failed = |injector| Ok(MAX_FAILURES - sysfs::number(format!("{injector}/times"))?);
    INJECTORS.into_iter().map(failed).sum()
}

/// A task's `fail-nth` file, which fails one of its allocations whether or not that could wait.
///
/// The file stays open, as opening it allocates and would advance the calling thread's count.
pub(crate) struct FailNth(File);

impl FailNth {
    /// Fails the `nth` allocation from now of the task whose directory in procfs is `task`.
    pub(crate) fn arm(task: &Path, nth: u32) -> Result<Self> {
        configure(0, true, false)?;
        let path = task.join("fail-nth");
        let file = File::options().read(true).write(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        file.write_all_at(nth.to_string().as_bytes(), 0)?;
        Ok(Self(file))
    }

    /// Returns whether the task has reached that allocation.
    pub(crate) fn disarm(self) -> Result<bool> {
        let mut left = [0; 16];
        let length = self.0.read_at(&mut left, 0)?;
        Ok(left[..length] == *b"0\n")
    }
}

impl Drop for FailNth {
    fn drop(&mut self) {
        // This fails only if the task has exited.
        let _ = self.0.write_all_at(b"0", 0);
    }
}

fn configure(percent: u32, may_wait: bool, only_exposed: bool) -> Result<()> {
    sysfs::write("/sys/kernel/debug/fail_page_alloc/min-order", 0)?;
    for injector in INJECTORS {
        for (name, value) in [
            ("verbose", 0),
            ("times", MAX_FAILURES),
            ("ignore-gfp-wait", u64::from(!may_wait)),
            ("task-filter", u64::from(only_exposed)),
            ("probability", u64::from(percent)),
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
