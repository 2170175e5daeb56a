// SPDX-License-Identifier: GPL-2.0

//! A target that repeats itself must not flood the log or keep the host busy.

use std::collections::BTreeMap;

use nvmeof_target::Reply;

use crate::suite::prelude::*;
use crate::system::kmsg;

/// From the table of limits in Documentation/driver.md.
const EVENTS_PER_SECOND: u32 = 100;
const LOG_BURST: usize = 30;
const LOG_INTERVAL: Duration = secs(5);

pub(super) fn register(tests: &mut Registry) {
    tests.ours("event_flood", event_flood).debug();
    tests.ours("event_request_fails", event_request_fails);
    tests.ours("error_flood", error_flood);
}

/// The driver's log lines, from before its first controller exists.
struct DriverLog {
    log: KernelLog,
    started: Instant,
}

impl DriverLog {
    fn from_now() -> Result<Self> {
        Ok(Self {
            started: Instant::now(),
            log: KernelLog::from_now()?,
        })
    }

    /// Checks the rate limit of each controller, disk and path, and returns the most lines of any.
    fn check_rate_limit(mut self) -> Result<usize> {
        let mut counts = BTreeMap::<String, usize>::new();
        for line in self.log.take_driver_lines() {
            // The block layer's "I/O error, dev nvme0c0n1" has no colon after the name.
            let is_name = |word: &&str| word.ends_with(':') && word.contains(char::is_numeric);
            let mut words = kmsg::message(&line).split(' ').take(2);
            if let Some(name) = words.find(is_name) {
                *counts.entry(name.into()).or_default() += 1;
            }
        }
        let elapsed = self.started.elapsed();
        let intervals = 1 + elapsed.div_duration_f32(LOG_INTERVAL) as usize;
        let most = counts.values().copied().max().unwrap_or(0);
        ensure!(
            most <= LOG_BURST * intervals,
            "the driver logged {counts:?} lines in {elapsed:.1?}"
        );
        Ok(most)
    }
}

/// Connects to a target that answers every Asynchronous Event Request at once with `reply`.
fn connect_flooded(setup: Setup, reply: Reply) -> Result<(ConnectedDisk, CommandCounter)> {
    let target = TestTarget::new(setup, 1)?;
    let requests = CommandCounter::applying(&target.hooks(), is_event_request, move || {
        Action::Reply(reply.clone())
    });
    Ok((ConnectedDisk::on(target, Volume::new(1), "")?, requests))
}

fn event_flood(setup: Setup) -> Result<()> {
    const NAMESPACES_CHANGED: u64 = 0x04_00_02;
    // This costs the host a log line and no command, so nothing but its limit slows the flood.
    const RESERVED_NOTICE: u64 = 0x00_e0_02;
    let mut rates = Vec::new();
    for (event, count) in [(NAMESPACES_CHANGED, scaled(50, 15)), (RESERVED_NOTICE, 100)] {
        let log = DriverLog::from_now()?;
        let (connected, requests) = connect_flooded(setup, Reply::result(event))?;
        // The scan and the I/O would slow an emulated host down as well.
        connected.disk.exercise()?;
        let first = requests.count();
        requests
            .wait_for(first + count + 1)
            .context("the driver stopped asking for events")?;
        let mean_gap = requests.gaps()[first..][..count].iter().sum::<Duration>() / count as u32;
        ensure!(
            mean_gap * EVENTS_PER_SECOND >= secs(1),
            "event {event:#08x} was handled every {mean_gap:.1?}"
        );
        rates.push(secs(1).div_duration_f32(mean_gap));
        log.check_rate_limit()?;
        wait::within("the disconnect", connected.a().delete()?, secs(10))?;
    }
    observe(format!("{rates:.0?} events a second"));
    Ok(())
}

/// Without DNR the request is sent again, but not at once, and events work when it succeeds.
fn event_request_fails(setup: Setup) -> Result<()> {
    let log = DriverLog::from_now()?;
    let (connected, requests) = connect_flooded(setup, RETRYABLE.into())?;
    requests.wait_for(1)?;
    sleep(secs(2));
    let count = requests.count();
    ensure!(count < 100, "a failing request was sent {count} times");
    observe(format!("{count} event requests"));
    connected.disk.exercise()?;
    // The C driver never asks again.
    if Driver::current() == Driver::Rust {
        requests.wait_for(2)?;
        drop(requests);
        connected.target.add(Volume::new(2))?.disk()?;
    }
    log.check_rate_limit()?;
    wait::within("the disconnect", connected.a().delete()?, secs(10))
}

fn error_flood(setup: Setup) -> Result<()> {
    const READS: usize = 150;
    let log = DriverLog::from_now()?;
    let connected = ConnectedDisk::connect(setup, "")?;
    let errors = CommandCounter::failing(&connected.target.hooks(), is_probe_read, FINAL);
    for _ in 0..READS {
        ensure!(
            connected.disk.read(PROBE, 4 * KIB).is_err(),
            "a read succeeded"
        );
    }
    ensure!(
        errors.count() == READS,
        "{} reads reached the target",
        errors.count()
    );
    // The C driver has the kernel's default burst of 10.
    let lines = log.check_rate_limit()?;
    ensure!(lines >= 10, "only {lines} errors were logged");
    Ok(())
}
