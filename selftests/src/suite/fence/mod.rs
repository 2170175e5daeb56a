// SPDX-License-Identifier: GPL-2.0

//! Writes that get no answer: what waits for them, and what ends the wait.

mod order;
mod packets;
mod proof;
mod ranges;
mod stalls;
mod timer;

use std::io;

use super::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    timer::register(tests);
    order::register(tests);
    packets::register(tests);
    proof::register(tests);
    ranges::register(tests);
    stalls::register(tests);
}

type Pending = Task<io::Result<()>>;

/// Starts a write, which path A takes and never answers.
fn hold_write(connected: &ConnectedDisk) -> Result<Pending> {
    Ok(delay_write(connected)?.0)
}

/// As [`hold_write`], and gives the command too, which the target runs when it is resumed.
fn delay_write(connected: &ConnectedDisk) -> Result<(Pending, Request)> {
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    let write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    Ok((write, held.caught()?))
}

/// Takes port A down, and returns the time just before, which the fence cannot precede.
fn lose_a(connected: &ConnectedDisk) -> Result<Instant> {
    let lost = Instant::now();
    connected.target.set_port_up(0, false)?;
    Ok(lost)
}

/// As [`lose_a`], and waits until the host has closed the connection.
fn lose_a_and_wait(connected: &ConnectedDisk) -> Result<Instant> {
    let lost = lose_a(connected)?;
    connected.a().wait_for("connecting").map(|()| lost)
}

fn expect_held(lost: Instant, released: Instant, hold: Duration) -> Result<()> {
    let delay = released - lost;
    // Timers count in jiffies.
    ensure!(
        delay + millis(20) >= hold,
        "it was held {delay:.1?}, not {hold:.1?}"
    );
    wait::within("the hold", delay, hold + secs(2))
}

/// Checks that our driver has logged each of `phrases`.
fn expect_logged(log: &mut KernelLog, phrases: &[&str]) -> Result<()> {
    let lines = log.take_driver_lines();
    for phrase in phrases.iter().filter(|_| Driver::current() == Driver::Rust) {
        let is_logged = lines.iter().any(|line| line.contains(phrase));
        ensure!(is_logged, "{phrase:?} is not in {lines:#?}");
    }
    Ok(())
}
