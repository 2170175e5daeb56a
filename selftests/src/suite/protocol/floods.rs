// SPDX-License-Identifier: GPL-2.0

//! A target that repeats itself must not flood the log or keep the host busy.

use nvmeof_target::Reply;

use crate::suite::prelude::*;

/// The kernel's usual rate limit lets ten lines through in five seconds, for each message.
const MOST_LINES: usize = 40;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("event_flood", event_flood).debug();
    tests.ours("event_request_fails", event_request_fails);
    tests.ours("error_flood", error_flood);
}

fn expect_few_lines(log: &mut KernelLog) -> Result<()> {
    let lines = log.take_driver_lines().len();
    ensure!(lines <= MOST_LINES, "the driver logged {lines} lines");
    Ok(())
}

/// Answers every event request at once for two seconds, and returns how many there were.
fn flood(setup: Setup, reply: Reply) -> Result<usize> {
    let target = TestTarget::new(setup, 1)?;
    let mut log = KernelLog::from_now()?;
    let events = CommandCounter::applying(&target.hooks(), is_event_request, move || {
        Action::Reply(reply.clone())
    });
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    sleep(secs(2));
    connected.disk.exercise()?;
    expect_few_lines(&mut log)?;
    wait::within("the disconnect", connected.a().delete()?, secs(10))?;
    observe(format!("{} event requests", events.count()));
    Ok(events.count())
}

fn event_flood(setup: Setup) -> Result<()> {
    const NAMESPACES_CHANGED: u64 = 0x04_00_02;
    let events = flood(setup, Reply::result(NAMESPACES_CHANGED))?;
    ensure!(events > 1, "the driver stopped asking for events");
    Ok(())
}

fn event_request_fails(setup: Setup) -> Result<()> {
    let requests = flood(setup, RETRYABLE.into())?;
    ensure!(
        requests < 100,
        "a failing request was sent {requests} times"
    );
    Ok(())
}

fn error_flood(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let mut log = KernelLog::from_now()?;
    let _errors = CommandCounter::failing(&connected.target.hooks(), is_probe_read, FINAL);
    for _ in 0..150 {
        ensure!(
            connected.disk.read(PROBE, 4 * KIB).is_err(),
            "a read succeeded"
        );
    }
    expect_few_lines(&mut log)
}
