// SPDX-License-Identifier: GPL-2.0

//! Without proof, a command that may have changed the medium waits for the target's timers.

use rustix::fs::{fallocate, FallocateFlags};

use super::{expect_held, hold_write, lose_a};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("fence_holds_only_what_it_must", holds_only_what_it_must)
        .debug();
    tests.ours("fence_with_tbkas_and_cqt", with_tbkas_and_cqt);
    tests.ours("fence_holds_write_zeroes", write_zeroes);
    tests.ours("fence_tuned", tuned);
    tests.ours("fence_delays_failure", delays_failure).debug();
    tests
        .ours("fence_outlasts_reconnect", outlasts_reconnect)
        .debug();
    tests
        .ours("fence_ends_at_shutdown", ends_at_shutdown)
        .debug();
    tests
        .ours("fence_survives_disconnect", survives_disconnect)
        .debug();
}

/// Loses a write on A, and checks when it is sent again on B.
fn expect_hold(connected: &ConnectedDisk, hold: Duration) -> Result<()> {
    let retries = CommandCounter::watching(&connected.target.port(1).hooks(), is_probe_write);
    let write = hold_write(connected)?;
    let lost = lose_a(connected)?;
    write.join("the write")?.context("the write failed")?;
    expect_held(
        lost,
        *retries.times().first().context("B saw no write")?,
        hold,
    )
}

fn holds_only_what_it_must(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, &short_timers())?;
    let data = connected.fill_probe(4 * KIB)?;
    let (a, b) = (
        connected.target.port(0).hooks(),
        connected.target.port(1).hooks(),
    );
    let stranded = CommandCounter::applying(
        &a,
        |r| changes_medium(r) || is_probe_read(r),
        || Action::Drop,
    );
    let discard = format!(
        "blkdiscard -f -o 10M -l 4096 {}",
        connected.disk.node().display()
    );
    let discard = Task::spawn(move || command::run(&discard));
    stranded.wait_for(1)?;
    let write = connected.disk.start_write(12 * MIB, &data);
    let read = connected.disk.start_read(PROBE, data.len());
    stranded.wait_for(3)?;
    let is_stranded = |r: &Request| changes_medium(r) && !(is_write(r) && r.command().lba() < 256);
    let retries = CommandCounter::watching(&b, is_stranded);

    let lost = lose_a(&connected)?;
    expect_same(&read.join("the read")??, &data)?;
    connected.disk.exercise()?;
    ensure!(
        lost.elapsed() < short_kato() * 2,
        "other I/O waited for the fence"
    );
    write.join("the write")??;
    discard.join("the discard")??;
    ensure!(
        retries.count() == 2,
        "{} commands were sent again",
        retries.count()
    );
    let hold = short_kato() * 2 + secs(1);
    retries
        .times()
        .into_iter()
        .try_for_each(|time| expect_held(lost, time, hold))
}

fn write_zeroes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.a().shorten_fence(secs(1))?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), changes_medium);
    let (disk, mode) = (
        connected.disk.clone(),
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
    );
    let zeroes = Task::spawn(move || fallocate(disk.file(), mode, PROBE as u64, 4096));
    drop(held.caught()?);
    let lost = lose_a(&connected)?;
    zeroes.join("write zeroes")??;
    expect_held(lost, Instant::now(), secs(1))
}

fn with_tbkas_and_cqt(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        tbkas: true,
        cqt: 400,
        ..TestTarget::config()
    };
    let connected =
        ConnectedDisk::standby_on(TestTarget::configured(setup, 2, config)?, &short_timers())?;
    // `fence_margin_ms` applies only if the controller reports no CQT.
    connected.a().set("fence_margin_ms", 20_000)?;
    expect_hold(&connected, short_kato() * 3 + millis(400))
}

fn tuned(setup: Setup) -> Result<()> {
    // `auto` would hold for two minutes.
    for (fencing, hold) in [("off", Duration::ZERO), ("1200", millis(1200))] {
        let connected = ConnectedDisk::with_standby(setup, "keep_alive_tmo=60")?;
        connected.a().set("fencing", fencing)?;
        expect_hold(&connected, hold).with_context(|| format!("with fencing={fencing}"))?;
    }
    Ok(())
}

/// A write that has been reported as failed must not land afterwards.
fn delays_failure(setup: Setup) -> Result<()> {
    for options in ["fast_io_fail_tmo=0", "ctrl_loss_tmo=0"] {
        let connected = ConnectedDisk::connect(setup, options)?;
        connected.a().shorten_fence(millis(1500))?;
        let write = hold_write(&connected)?;
        let lost = lose_a(&connected)?;
        ensure!(
            write.join("the write")?.is_err(),
            "the write succeeded with no target"
        );
        expect_held(lost, Instant::now(), millis(1500)).context(options)?;
    }
    Ok(())
}

/// A reconnect to the same port does not prove that the old controller has dropped the write.
fn outlasts_reconnect(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    // Longer than any wait of the test, so I/O that waited for it would count as hung.
    connected.a().shorten_fence(wait::default_timeout() * 2)?;
    let mut write = hold_write(&connected)?;
    let before = connected.a().number("cntlid")?;
    connected.target.port(0).reset_connections();
    // A write that went out before the host saw the reset would rightly be fenced too.
    connected.a().wait_for_reconnect(before)?;
    connected.disk.exercise()?;
    // The shutdown of the new controller must not end the old one's fence either.
    connected.a().reset()?;
    let waited = !write.ends_within(secs(1));
    connected.a().shorten_fence(Duration::ZERO)?;
    write.join("the write, once the fence was shortened")??;
    ensure!(waited, "the write did not wait for the fence");
    Ok(())
}

/// Only a target that reports CQT is believed.
fn ends_at_shutdown(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        cqt: 1,
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 2, config)?;
    let connected = ConnectedDisk::standby_on(target, "keep_alive_tmo=60")?;
    let write = hold_write(&connected)?;
    connected.a().reset()?;
    write.join("the write after a reset")??;
    wait::until("A to be used again", || {
        connected
            .spread_of_reads(1)
            .is_ok_and(|spread| spread[0] > 0)
    })?;
    let write = hold_write(&connected)?;
    connected.a().delete()?;
    Ok(write.join("the write after a disconnect")??)
}

/// The shutdown is not confirmed, so the write stays fenced, but the disconnect returns.
fn survives_disconnect(setup: Setup) -> Result<()> {
    const HOLD: Duration = secs(11);
    Driver::current().set("shutdown_timeout", 1)?;
    let connected = ConnectedDisk::with_standby(setup, "keep_alive_tmo=60")?;
    connected.a().shorten_fence(HOLD)?;
    let retries = CommandCounter::watching(&connected.target.port(1).hooks(), is_probe_write);
    let write = hold_write(&connected)?;
    connected.target.port(0).silence();
    let started = Instant::now();
    wait::within("the disconnect", connected.a().delete()?, secs(10))?;
    write.join("the write")??;
    let delay = *retries.times().first().context("B saw no write")? - started;
    ensure!(delay >= HOLD, "the write was held only {delay:.1?}");
    Ok(())
}
