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
    let connected = ConnectedDisk::two_paths(setup.closing_under_load(), "reconnect_delay=1")?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    for (port, controller) in connected.controllers.iter().enumerate() {
        connected.target.set_port_up(port, false)?;
        controller.wait_for("connecting")?;
        load.advance()?;
        connected.target.set_port_up(port, true)?;
        controller.wait_for("live")?;
    }
    load.finish()
}

fn paths_come_and_go(setup: Setup) -> Result<()> {
    let mut connected = ConnectedDisk::two_paths(setup, "")?;
    connected.a().set_policy("round-robin")?;
    let mut load = Load::start(&connected.disk)?;
    for port in [0, 1, 0, 1].into_iter().take(scaled(4, 2)) {
        connected.controllers[port].delete()?;
        load.advance()?;
        connected.controllers[port] = connected.target.connect(port, "")?;
        let path = connected.controllers[port].path(1)?;
        wait::until("the new path to be used", || {
            path.reads().is_ok_and(|reads| reads > 0)
        })?;
    }
    load.finish()
}

fn path_error_fails_over(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let data = pattern(1, 4 * KIB);
    let hooks = connected.target.port(0).hooks();
    let refusals = CommandCounter::failing(&hooks, is_probe_write, Status::INTERNAL_PATH_ERROR);
    connected
        .disk
        .start_write(PROBE, &data)
        .join("the write")?
        .context("the write failed")?;
    ensure!(
        refusals.count() > 0,
        "the write never tried the optimized path"
    );
    connected.volume.expect(PROBE, &data)
}

fn fua_survives_failover(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    // Otherwise a read of the partition table could be the first to meet the ANA error.
    connected.wait_for_partition_scan()?;
    let forced = [0, 1]
        .map(|port| CommandCounter::watching(&connected.target.port(port).hooks(), is_fua_write));
    connected
        .target
        .view(0)
        .quietly()
        .set_ana_state(1, Ana::Inaccessible);
    let disk = Disk::open_with(&connected.disk.name, OFlags::SYNC)?;
    let data = pattern(1, 4 * KIB);
    disk.start_write(PROBE, &data).join("the write")??;
    forced[0].expect_injected("the ANA error")?;
    ensure!(forced[1].count() == 1, "the write lost its FUA bit");
    connected.volume.expect(PROBE, &data)
}

fn retries_stay_on_their_path(setup: Setup) -> Result<()> {
    Driver::current().set("max_retries", 3)?;
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.a().set_policy("round-robin")?;
    for (status, attempts) in [(RETRYABLE, 4), (FINAL, 1)] {
        let counters = [0, 1].map(|port| {
            CommandCounter::failing(&connected.target.port(port).hooks(), is_probe_read, status)
        });
        let result = connected.disk.start_read(PROBE, 4 * KIB).join("the read")?;
        ensure!(result.is_err(), "the read succeeded");
        let mut counts = counters.map(|counter| counter.count());
        counts.sort();
        ensure!(
            counts == [0, attempts],
            "{status:?} was tried {counts:?} times"
        );
    }
    let hooks = connected.target.hooks();
    let error = CommandCounter::once(&hooks, is_probe_read, Action::Fail(RETRYABLE));
    connected
        .disk
        .expect(PROBE, &connected.fill_probe(4 * KIB)?)?;
    error.expect_injected("the single error")
}

fn retry_delay(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        crdt: [1, 7, 300],
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 1, config)?,
        Volume::new(1),
        "",
    )?;
    connected.a().reset()?;
    let controllers = connected.target.port(0).controllers();
    ensure!(
        controllers.last().is_some_and(|c| c.acre()),
        "ACRE is off after a reconnect"
    );
    let attempts = CommandCounter::watching(&connected.target.hooks(), is_probe_read);
    let _busy = connected
        .target
        .hooks()
        .once(is_probe_read, Action::Fail(Status::INTERRUPTED.with_crd(2)));
    connected
        .disk
        .expect(PROBE, &connected.fill_probe(4 * KIB)?)?;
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

/// Only `inaccessible_tmo` bounds them, and it counts as no less than ANATT.
fn failovers_are_bounded(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        anatt: 3,
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 2, config)?,
        Volume::new(1),
        "",
    )?;
    sysfs::write(connected.disk.attribute("inaccessible_tmo"), 1)?;
    let attempts = CommandCounter::failing(
        &connected.target.hooks(),
        is_probe_read,
        Status::INTERNAL_PATH_ERROR,
    );
    let (result, took) = connected
        .disk
        .start_read(PROBE, 4 * KIB)
        .join_timed("the read")?;
    ensure!(result.is_err(), "the read succeeded");
    ensure!(took >= secs(3), "the read failed after only {took:.1?}");
    wait::within("failing the read", took, secs(5))?;
    drop(attempts);
    connected.disk.exercise()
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
    let connected = ConnectedDisk::connect(setup, "fast_io_fail_tmo=2,reconnect_delay=1")?;
    let lost = Instant::now();
    connected.target.set_port_up(0, false)?;
    expect_failure_after(&connected.disk, lost, secs(2))?;
    connected.disk.expect_read_error()?;
    connected.a().expect("state", "connecting")?;
    let failures = sysfs::number(
        connected
            .disk
            .attribute("diag/io_fail_no_available_path_count"),
    )?;
    ensure!(failures > 0, "the failures were not counted");
    connected.target.set_port_up(0, true)?;
    connected.a().wait_for("live")?;
    connected.disk.exercise()
}

/// `ctrl_loss_tmo` is a time and not a count of attempts, so it may be below `reconnect_delay`.
fn ctrl_loss(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "ctrl_loss_tmo=2,reconnect_delay=20")?;
    let lost = Instant::now();
    connected.target.set_port_up(0, false)?;
    expect_failure_after(&connected.disk, lost, secs(2))?;
    connected.a().wait_until_gone()?;
    ensure!(!connected.disk.exists(), "the disk outlived its last path");
    Ok(())
}

fn delayed_removal_path_returns(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    sysfs::write(
        connected.disk.attribute("delayed_removal_secs"),
        stretch(secs(15)).as_secs(),
    )?;
    connected.a().delete()?;
    ensure!(connected.disk.exists(), "the disk went with its last path");
    let data = pattern(1, 4 * KIB);
    let mut write = connected.disk.start_write(PROBE, &data);
    ensure!(!write.ends_within(millis(500)), "the write did not wait");
    connected.target.connect(0, "")?;
    write.join("the write")?.context("the write failed")?;
    connected.volume.expect(PROBE, &data)
}

fn delayed_removal_expires(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    sysfs::write(connected.disk.attribute("delayed_removal_secs"), 2)?;
    let deleted = Instant::now();
    connected.a().delete()?;
    expect_failure_after(&connected.disk, deleted, secs(2))?;
    wait::until("the disk to go", || !connected.disk.exists())
}

fn switch_cpu(cpu: usize, online: bool) -> Result<()> {
    Task::spawn(move || machine::set_cpu_online(cpu, online)).join("CPU hotplug")?
}

fn cpu_offline_under_load(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let mut load = Load::start(&connected.disk)?;
    for online in [false, true] {
        for cpu in 1..machine::cpus() {
            switch_cpu(cpu, online)?;
            load.advance()?;
        }
        connected.a().reset()?;
        load.advance()?;
    }
    load.finish()
}

/// blk-mq waits for a CPU's requests before it goes offline, while a reconnect needs
/// `cpus_read_lock`. So I/O that waits for a path must not hold a tag.
fn cpu_offline_with_no_path(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, &short_timers())?;
    let cpu = machine::cpus() - 1;
    let held = HeldCommand::set(&connected.target.hooks(), is_probe_write);
    let start_write = |offset: usize| {
        let disk = connected.disk.clone();
        Task::spawn(move || {
            machine::pin_to(cpu)?;
            anyhow::Ok(disk.write(offset, &pattern(1, 4 * KIB))?)
        })
    };
    // One write is behind the fence, and one was never sent.
    let fenced = start_write(PROBE);
    drop(held.caught()?);
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    let mut parked = start_write(0);
    ensure!(
        !parked.ends_within(stretch(millis(200))),
        "the write did not wait"
    );

    switch_cpu(cpu, false)?;
    connected.target.set_port_up(0, true)?;
    parked.join("the parked write")??;
    fenced.join("the fenced write")??;
    connected.volume.expect(PROBE, &pattern(1, 4 * KIB))
}
