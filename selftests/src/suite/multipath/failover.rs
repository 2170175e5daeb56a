// SPDX-License-Identifier: GPL-2.0

//! Retries, failover, and the wait when there is no path.

use rustix::fs::OFlags;

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.both("failover_under_load", under_load).debug_both();
    tests.ours("paths_come_and_go", paths_come_and_go).debug();
    tests.ours("path_error_fails_over", path_error_fails_over);
    tests.ours("fua_survives_failover", fua_survives_failover);
    tests
        .ours("retries_stay_on_their_path", retries_stay_on_their_path)
        .debug();
    tests.ours("retry_delay", retry_delay).debug();
    tests
        .ours("failovers_are_bounded", failovers_are_bounded)
        .debug();
    tests.ours("fast_io_fail_tmo", fast_io_fail).debug();
    tests.ours("ctrl_loss_tmo", ctrl_loss).debug();
    tests
        .ours("delayed_removal_path_returns", delayed_removal_path_returns)
        .debug();
    tests
        .ours("delayed_removal_expires", delayed_removal_expires)
        .debug();
    tests
        .ours("cpu_offline_under_load", cpu_offline_under_load)
        .cpus(2)
        .debug();
    tests
        .ours("cpu_offline_with_no_path", cpu_offline_with_no_path)
        .cpus(2)
        .debug();
}

fn under_load(setup: Setup) -> Result<()> {
    let bed = Bed::two_paths(setup.closing_under_load(), "reconnect_delay=1")?;
    bed.shorten_fences()?;
    let mut load = Load::start(&bed.disk)?;
    for (port, controller) in bed.controllers.iter().enumerate() {
        bed.rig.set_port_up(port, false)?;
        controller.wait_for("connecting")?;
        load.advance()?;
        bed.rig.set_port_up(port, true)?;
        controller.wait_for("live")?;
    }
    load.finish()
}

fn paths_come_and_go(setup: Setup) -> Result<()> {
    let mut bed = Bed::two_paths(setup, "")?;
    bed.a().set_policy("round-robin")?;
    let mut load = Load::start(&bed.disk)?;
    for port in [0, 1, 0, 1].into_iter().take(scaled(4, 2)) {
        bed.controllers[port].delete()?;
        load.advance()?;
        bed.controllers[port] = bed.rig.connect(port, "")?;
        let path = bed.controllers[port].path(1)?;
        wait::until("the new path to be used", || {
            path.reads().is_ok_and(|reads| reads > 0)
        })?;
    }
    load.finish()
}

fn path_error_fails_over(setup: Setup) -> Result<()> {
    let bed = Bed::with_standby(setup, "")?;
    let data = pattern(1, 4 * KIB);
    let hooks = bed.rig.port(0).hooks();
    let refusals = Tally::failing(&hooks, is_probe_write, Status::INTERNAL_PATH_ERROR);
    bed.disk
        .start_write(PROBE, &data)
        .join("the write")?
        .context("the write failed")?;
    ensure!(
        refusals.count() > 0,
        "the write never tried the optimized path"
    );
    bed.volume.expect(PROBE, &data)
}

fn fua_survives_failover(setup: Setup) -> Result<()> {
    let bed = Bed::with_standby(setup, "")?;
    let forced = Tally::watching(&bed.rig.port(1).hooks(), is_fua_write);
    bed.rig
        .view(0)
        .quietly()
        .set_ana_state(1, Ana::Inaccessible);
    let disk = Disk::open_with(&bed.disk.name, OFlags::SYNC)?;
    let data = pattern(1, 4 * KIB);
    disk.start_write(PROBE, &data).join("the write")??;
    let flushed = bed.rig.port(1).counters().flushes > 0;
    ensure!(forced.count() == 1 || flushed, "the write lost its FUA bit");
    bed.volume.expect(PROBE, &data)
}

fn retries_stay_on_their_path(setup: Setup) -> Result<()> {
    Driver::current().set("max_retries", 3)?;
    let bed = Bed::two_paths(setup, "")?;
    bed.a().set_policy("round-robin")?;
    for (status, attempts) in [(RETRYABLE, 4), (FINAL, 1)] {
        let tallies =
            [0, 1].map(|port| Tally::failing(&bed.rig.port(port).hooks(), is_probe_read, status));
        let result = bed.disk.start_read(PROBE, 4 * KIB).join("the read")?;
        ensure!(result.is_err(), "the read succeeded");
        let mut counts = tallies.map(|tally| tally.count());
        counts.sort();
        ensure!(
            counts == [0, attempts],
            "{status:?} was tried {counts:?} times"
        );
    }
    let _once = bed.rig.hooks().once(is_probe_read, Action::Fail(RETRYABLE));
    bed.disk.expect(PROBE, &bed.fill_probe(4 * KIB)?)
}

fn retry_delay(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        crdt: [1, 7, 300],
        ..Rig::config()
    };
    let bed = Bed::on(Rig::configured(setup, 1, config)?, Volume::new(1), "")?;
    bed.a().reset()?;
    let controllers = bed.rig.port(0).controllers();
    ensure!(
        controllers.last().is_some_and(|c| c.acre()),
        "ACRE is off after a reconnect"
    );
    let attempts = Tally::watching(&bed.rig.hooks(), is_probe_read);
    let _busy = bed
        .rig
        .hooks()
        .once(is_probe_read, Action::Fail(Status::INTERRUPTED.with_crd(2)));
    bed.disk.expect(PROBE, &bed.fill_probe(4 * KIB)?)?;
    let [first, second] = attempts.times()[..] else {
        bail!("the read was sent {} times", attempts.count());
    };
    ensure!(
        second - first > millis(650),
        "the retry came after {:.1?}",
        second - first
    );
    wait::within("the retry", second - first, secs(5))
}

fn failovers_are_bounded(setup: Setup) -> Result<()> {
    let bed = Bed::two_paths(setup, "")?;
    let attempts = Tally::failing(&bed.rig.hooks(), is_probe_read, Status::INTERNAL_PATH_ERROR);
    let result = bed.disk.start_read(PROBE, 4 * KIB).join("the read")?;
    ensure!(result.is_err(), "the read succeeded");
    ensure!(
        (32..=33).contains(&attempts.count()),
        "it was sent {} times",
        attempts.count()
    );
    drop(attempts);
    bed.disk.exercise()
}

/// Checks that a read waits for `bound` from `since`, and then fails.
fn expect_failure_after(disk: &Disk, since: Instant, bound: Duration) -> Result<()> {
    disk.expect_read_error()?;
    let took = since.elapsed();
    ensure!(
        took > bound.mul_f32(0.9),
        "the read failed after only {took:.1?}"
    );
    wait::within("failing the read", took, bound + secs(2))
}

fn fast_io_fail(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "fast_io_fail_tmo=2,reconnect_delay=1")?;
    let lost = Instant::now();
    bed.rig.set_port_up(0, false)?;
    expect_failure_after(&bed.disk, lost, secs(2))?;
    bed.disk.expect_read_error()?;
    bed.a().expect("state", "connecting")?;
    let failures = sysfs::number(bed.disk.attribute("diag/io_fail_no_available_path_count"))?;
    ensure!(failures > 0, "the failures were not counted");
    bed.rig.set_port_up(0, true)?;
    bed.a().wait_for("live")?;
    bed.disk.exercise()
}

/// The bound is in seconds, not in attempts: these are further apart than it.
fn ctrl_loss(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "ctrl_loss_tmo=2,reconnect_delay=20")?;
    let lost = Instant::now();
    bed.rig.set_port_up(0, false)?;
    expect_failure_after(&bed.disk, lost, secs(2))?;
    bed.a().wait_until_gone()?;
    ensure!(!bed.disk.exists(), "the disk outlived its last path");
    Ok(())
}

fn delayed_removal_path_returns(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    sysfs::write(
        bed.disk.attribute("delayed_removal_secs"),
        stretch(secs(15)).as_secs(),
    )?;
    bed.a().delete()?;
    ensure!(bed.disk.exists(), "the disk went with its last path");
    let data = pattern(1, 4 * KIB);
    let mut write = bed.disk.start_write(PROBE, &data);
    ensure!(!write.ends_within(millis(500)), "the write did not wait");
    bed.rig.connect(0, "")?;
    write.join("the write")?.context("the write failed")?;
    bed.volume.expect(PROBE, &data)
}

fn delayed_removal_expires(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    sysfs::write(bed.disk.attribute("delayed_removal_secs"), 2)?;
    let deleted = Instant::now();
    bed.a().delete()?;
    expect_failure_after(&bed.disk, deleted, secs(2))?;
    wait::until("the disk to go", || !bed.disk.exists())
}

fn switch_cpu(cpu: usize, online: bool) -> Result<()> {
    Task::spawn(move || machine::set_cpu_online(cpu, online)).join("CPU hotplug")?
}

fn cpu_offline_under_load(setup: Setup) -> Result<()> {
    let bed = Bed::two_paths(setup, "")?;
    let mut load = Load::start(&bed.disk)?;
    for online in [false, true] {
        for cpu in 1..machine::cpus() {
            switch_cpu(cpu, online)?;
            load.advance()?;
        }
        bed.a().reset()?;
        load.advance()?;
    }
    load.finish()
}

/// Hotplug waits for a CPU's requests, and a reconnect needs the lock that hotplug holds.
fn cpu_offline_with_no_path(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, &short_timers())?;
    let cpu = machine::cpus() - 1;
    let trap = Trap::set(&bed.rig.hooks(), is_probe_write);
    let start_write = |offset: usize| {
        let disk = bed.disk.clone();
        Task::spawn(move || {
            machine::pin_to(cpu)?;
            anyhow::Ok(disk.write(offset, &pattern(1, 4 * KIB))?)
        })
    };
    // One write is behind the fence, and one was never sent.
    let fenced = start_write(PROBE);
    drop(trap.caught()?);
    bed.rig.set_port_up(0, false)?;
    bed.a().wait_for("connecting")?;
    let mut parked = start_write(0);
    ensure!(
        !parked.ends_within(stretch(millis(200))),
        "the write did not wait"
    );

    switch_cpu(cpu, false)?;
    bed.rig.set_port_up(0, true)?;
    parked.join("the parked write")??;
    fenced.join("the fenced write")??;
    bed.volume.expect(PROBE, &pattern(1, 4 * KIB))
}
