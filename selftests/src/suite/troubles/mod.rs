// SPDX-License-Identifier: GPL-2.0

//! Ordinary trouble that the C driver rides out, with default timers. So must we, and as quickly.

mod connections;
pub(crate) mod differential;
mod events;
mod outages;
mod paths;
mod scans;
mod timeouts;

use super::prelude::*;

/// How much later than the end of a trouble I/O may complete.
const SLACK: Duration = secs(2);

pub(super) fn register(tests: &mut Registry) {
    paths::register(tests);
    connections::register(tests);
    timeouts::register(tests);
    outages::register(tests);
    scans::register(tests);
    events::register(tests);
    differential::register(tests);
}

/// Writes to [`PROBE`] and reads that back, on another thread.
fn start_io(disk: &Disk, length: usize) -> Task<Result<()>> {
    let (disk, data) = (disk.clone(), pattern(fastrand::u64(..), length));
    Task::spawn(move || {
        disk.write(PROBE, &data).context("the write failed")?;
        expect_same(&disk.read(PROBE, length).context("the read failed")?, &data)
    })
}

/// Checks that `io` succeeds within [`SLACK`] of `time` after its start.
fn expect_within(io: Task<Result<()>>, time: Duration) -> Result<()> {
    let (result, took) = io.finish_timed(time + wait::default_timeout(), "the I/O")?;
    result?;
    observe(format!("the I/O took {took:.2?}"));
    wait::within("the I/O", took, time + SLACK)
}

fn has_logged(log: &mut KernelLog, words: &str) -> bool {
    log.take_driver_lines()
        .iter()
        .any(|line| line.contains(words))
}
