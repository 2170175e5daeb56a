// SPDX-License-Identifier: GPL-2.0

//! Draining a path for planned work on its target.

use rustix::io::Errno;

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.both("drain_under_load", under_load).debug();
    tests.ours("drain_waits_for_io", waits_for_io);
    tests.tcp("drain_keeps_a_path", keeps_a_path);
    tests.tcp("drain_covers_new_namespaces", new_namespaces);
}

fn path_file(controller: Controller, nsid: u32, name: &str) -> Result<std::path::PathBuf> {
    Ok(controller
        .attribute(&controller.path(nsid)?.name())
        .join(name))
}

/// The target of the drained path restarts, and no write is fenced.
fn under_load(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "reconnect_delay=1")?;
    let (a, path) = (connected.a(), connected.a().path(1)?);
    a.set_policy("round-robin")?;
    let mut load = Load::start(&connected.disk)?;
    connected.expect_no_reconnect(|| a.set("drain", 1))?;
    sysfs::expect(path_file(a, 1, "state")?, "drained")?;
    load.advance()?;
    let started = path.started()?;
    connected.target.set_port_up(0, false)?;
    a.wait_for("connecting")?;
    load.advance()?;
    connected.target.set_port_up(0, true)?;
    a.wait_for("live")?;
    load.advance()?;
    sysfs::expect(path_file(a, 1, "drain")?, 1)?;
    ensure!(path.started()? == started, "the drained path got I/O");
    let history = a.get("history")?;
    ensure!(
        !history.contains("holding"),
        "there was a fence:\n{history}"
    );

    a.set("drain", "off")?;
    wait::until("I/O to return", || {
        path.started().is_ok_and(|count| count > started)
    })?;
    load.finish()
}

fn waits_for_io(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    let writer = connected.disk.start_write(PROBE, &[1; 4 * KIB]);
    let request = held.caught()?;
    let file = path_file(connected.a(), 1, "drain")?;
    let mut drain = Task::spawn(move || sysfs::write(file, 1));
    ensure!(
        !drain.ends_within(secs(2)),
        "the drain ended before the write"
    );
    request.resume();
    drain.join("the drain")??;
    writer.join("the write")??;
    let spread = connected.spread_of_reads(8)?;
    ensure!(spread[0] == 0, "the reads went {spread:?}");
    Ok(())
}

fn keeps_a_path(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let (a, b, disk) = (connected.a(), connected.b(), &connected.disk);
    connected.wait_for_partition_scan()?;
    let refused = |file| fabrics::expect_errno(sysfs::try_write(file, 1), Errno::BUSY);
    connected.set_ana(1, Ana::Inaccessible)?;
    refused(a.attribute("drain"))?;
    connected.set_ana(1, Ana::Optimized)?;
    a.set("drain", 1)?;
    refused(b.attribute("drain"))?;
    refused(path_file(b, 1, "drain")?)?;
    b.expect("drain", 0)?;

    // A drained path is no last resort: its target may be in pieces.
    connected.set_ana(1, Ana::Inaccessible)?;
    let mut reader = disk.start_read(PROBE, 4 * KIB);
    ensure!(
        !reader.ends_within(secs(1)),
        "the read took the drained path"
    );
    let flush = format!("nvme flush {}", disk.node().display());
    let flushed = Task::spawn(move || command::attempt(&flush)).join("an ioctl")??;
    ensure!(!flushed.status.success(), "an ioctl took the drained path");
    let waiting = sysfs::read(disk.attribute("waiting"))?;
    ensure!(
        waiting.starts_with("reason=drain "),
        "waiting is {waiting:?}"
    );
    sysfs::write(path_file(a, 1, "drain")?, 0)?;
    reader.join("the read")??;
    a.expect("drain", 0)
}

fn new_namespaces(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.wait_for_partition_scan()?;
    connected.a().set("drain", 1)?;
    let volume = connected.target.add(Volume::new(2))?;
    volume.disk()?.exercise()?;
    sysfs::expect(path_file(connected.a(), 2, "state")?, "drained")?;
    ensure!(
        connected.a().path(2)?.started()? == 0,
        "the new path got I/O"
    );
    Ok(())
}
