// SPDX-License-Identifier: GPL-2.0

//! `io_deadline`: whatever goes wrong, each I/O ends in time, and no write lands after its failure.

use nvmeof_target::{Holder, Kind};
use rustix::io::Errno;

use crate::suite::namespaces::zoned::connect_zoned;
use crate::suite::prelude::*;

const BLOCK: usize = 4 * KIB;

/// With the default timers, 21 s is the shortest.
const DEADLINE: u64 = 30;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("deadline_too_short", too_short);
    tests.both("deadline_without_a_path", without_a_path);
    tests
        .ours("deadline_with_stuck_commands", stuck_commands)
        .debug();
    tests.tcp("deadline_with_slow_aborts", slow_aborts);
    tests.tcp("deadline_in_one_zone", one_zone);
    tests.tcp("deadline_with_long_retry_delays", retry_delays);
    tests.tcp("deadline_leaves_time_to_fail_over", fail_over);
    tests.both("deadline_under_load", under_load).debug();
}

fn with_deadline(connected: ConnectedDisk) -> Result<ConnectedDisk> {
    connected.wait_for_partition_scan()?;
    sysfs::write(connected.disk.attribute("io_deadline"), DEADLINE)?;
    Ok(connected)
}

/// Starts reads, writes and a flush, which must all fail in time but not at once.
fn expect_failures(disk: &Disk, each: usize) -> Result<()> {
    let mut tasks = vec![disk.start_flush()];
    for offset in (0..each).map(|index| PROBE + 4 * index * BLOCK) {
        let reader = disk.clone();
        tasks.push(Task::spawn(move || {
            reader.read(offset + 2 * BLOCK, BLOCK).map(drop)
        }));
        tasks.push(disk.start_write(offset, &[1; BLOCK]));
    }
    for task in tasks {
        let (result, took) = task.finish_timed(secs(4 * DEADLINE), "an I/O")?;
        fabrics::expect_errno(result, Errno::IO)?;
        ensure!(
            (secs(4)..=secs(DEADLINE)).contains(&took),
            "an I/O failed after {took:?}"
        );
    }
    Ok(())
}

fn too_short(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (disk, mut log) = (&connected.disk, KernelLog::from_now()?);
    let (deadline, least) = (
        disk.attribute("io_deadline"),
        disk.attribute("min_io_deadline"),
    );
    let timeout = format!(
        "/sys/block/{}/queue/io_timeout",
        connected.a().path(1)?.name()
    );
    let mut expect_logged = |words: &str| -> Result<()> {
        let lines = log.take_driver_lines();
        ensure!(
            lines.iter().any(|line| line.contains(words)),
            "the log has {lines:?}"
        );
        Ok(())
    };
    sysfs::expect(&least, 21)?;
    fabrics::expect_errno(sysfs::try_write(&deadline, 20), Errno::RANGE)?;
    expect_logged("must be at least 21 s")?;
    sysfs::expect(&deadline, "off")?;
    sysfs::write(&deadline, "35s")?;
    sysfs::expect(&timeout, 4000)?;

    connected.a().set("fence_margin_ms", "1m")?;
    expect_logged("so 80 s applies")?;
    sysfs::expect(&least, 80)?;
    sysfs::write(&deadline, "off")?;
    sysfs::expect(&timeout, 30_000)
}

fn without_a_path(setup: Setup) -> Result<()> {
    let connected = with_deadline(ConnectedDisk::connect(setup, "reconnect_delay=1")?)?;
    connected.set_ana(0, Ana::Inaccessible)?;
    expect_failures(&connected.disk, 1)?;
    connected.set_ana(0, Ana::Optimized)?;
    connected.disk.exercise()?;
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    expect_failures(&connected.disk, 1)?;
    connected.target.set_port_up(0, true)?;
    connected.disk.exercise()
}

/// There is more I/O than there are tags, and the target takes it all and answers none.
fn stuck_commands(setup: Setup) -> Result<()> {
    let options = "queue_size=16,nr_io_queues=1,reconnect_delay=1";
    let connected = with_deadline(ConnectedDisk::connect(setup, options)?)?;
    let stuck =
        CommandCounter::applying(&connected.target.hooks(), Request::is_io, || Action::Drop);
    expect_failures(&connected.disk, 40)?;
    drop(stuck);
    connected.disk.exercise()
}

/// Each abort would work, but there is no time for one after another.
fn slow_aborts(setup: Setup) -> Result<()> {
    let connected = with_deadline(ConnectedDisk::connect(setup, "nr_io_queues=1")?)?;
    let (hooks, holder) = (connected.target.hooks(), Holder::new());
    let own = holder.clone();
    let _stuck =
        CommandCounter::applying(&hooks, Request::is_io, move || Action::Hold(own.clone()));
    let mut held = Vec::new();
    let _aborts = hooks.on_command(move |abort| {
        if abort.kind() != Kind::Abort {
            return Action::Pass;
        }
        held.extend(holder.take_all());
        let id = (abort.command().cdw10.get() >> 16) as u16;
        if let Some(index) = held.iter().rposition(|request| request.id() == id) {
            held.swap_remove(index).reply(Status::ABORT_REQUESTED);
        }
        Action::Delay(millis(400))
    });
    expect_failures(&connected.disk, 50)
}

/// The writes of a zone go one at a time, and must not each start the time anew.
fn one_zone(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 1, None)?;
    sysfs::write(connected.disk.attribute("io_deadline"), DEADLINE)?;
    connected.set_ana(0, Ana::Inaccessible)?;
    let write = |index| connected.disk.start_write(index * BLOCK, &[1; BLOCK]);
    for writer in (0..8).map(write).collect::<Vec<_>>() {
        let (result, took) = writer.finish_timed(secs(8 * DEADLINE), "a write")?;
        ensure!(
            result.is_err() && took <= secs(DEADLINE),
            "{result:?} after {took:?}"
        );
    }
    Ok(())
}

fn retry_delays(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        crdt: [u16::MAX, 0, 0],
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 1, config)?;
    let connected = with_deadline(ConnectedDisk::on(target, Volume::new(1), "")?)?;
    let _busy = CommandCounter::failing(
        &connected.target.hooks(),
        Request::is_io,
        RETRYABLE.with_crd(1),
    );
    expect_failures(&connected.disk, 1)
}

fn fail_over(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?.on_one_node();
    let connected = with_deadline(ConnectedDisk::standby_on(target, "")?)?;
    connected.a().wait_for_proof("probe")?;
    let hooks = connected.target.port(0).hooks();
    let stuck = CommandCounter::applying(&hooks, is_probe_read, || Action::Drop);
    let data = connected.fill_probe(BLOCK)?;
    let (read, took) = connected
        .disk
        .start_read(PROBE, BLOCK)
        .join_timed("the read")?;
    stuck.expect_injected("silence")?;
    expect_same(&read?, &data)?;
    wait::within("the read", took, secs(7))
}

/// Every bio goes down as a clone.
fn under_load(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "reconnect_delay=1")?;
    connected.wait_for_partition_scan()?;
    sysfs::write(connected.disk.attribute("io_deadline"), "5m")?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    for controller in &connected.controllers {
        controller.reset()?;
        load.advance()?;
        sysfs::read(connected.disk.attribute("waiting"))?;
    }
    load.finish()?;
    let large = pattern(1, 6 * MIB);
    connected.disk.write(0, &large)?;
    connected.disk.expect(0, &large)
}
