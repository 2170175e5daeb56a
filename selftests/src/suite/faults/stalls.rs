// SPDX-License-Identifier: GPL-2.0

//! Faults that can make I/O, a connect or a disconnect wait too long, or for ever.

use crate::suite::prelude::*;

pub(super) fn ana_log_fails(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let data = connected.fill_probe(4 * KIB)?;
    connected.set_ana(0, Ana::Inaccessible)?;
    let mut read = connected.disk.start_read(PROBE, data.len());
    ensure!(
        !read.ends_within(millis(300)),
        "the read did not wait for the path"
    );

    let held = HeldCommand::set(&connected.target.hooks(), is_ana_log);
    connected.target.set_ana(0, 1, Ana::Optimized)?;
    // With DNR, so that the driver must read the log again rather than retry the command.
    held.caught()?.reply(FINAL);
    let failed = Instant::now();
    expect_same(&read.join("the read")??, &data)?;
    observe(format!(
        "I/O resumed {:.1?} after the failure",
        failed.elapsed()
    ));
    Ok(())
}

pub(super) fn never_greeted(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "ctrl_loss_tmo=6,reconnect_delay=1")?;
    connected.target.port(0).set_greeting(Greeting::Never);
    connected.target.port(0).reset_connections();
    let (result, took) = connected
        .disk
        .start_read(PROBE, 4 * KIB)
        .join_timed("the read")?;
    ensure!(result.is_err(), "the read succeeded with no target");
    ensure!(took > secs(5), "the read failed after only {took:.1?}");
    wait::within("failing the read", took, secs(9))?;
    observe(format!("the read failed after {took:.1?}"));
    Ok(())
}

pub(super) fn silent_disconnect(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "keep_alive_tmo=60")?;
    connected.target.port(0).silence();
    let line = format!("nvme disconnect -d {}", connected.a());
    let (result, took) = Task::spawn(move || command::run(&line)).join_timed("the disconnect")?;
    result?;
    ensure!(!connected.a().exists(), "the controller is still there");
    wait::within("the disconnect", took, secs(10))?;
    observe(format!("it returned after {took:.1?}"));
    Ok(())
}

pub(super) fn slow_neighbour(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    target.port(0).set_greeting(Greeting::After(secs(8)));
    let slow = target.start_connect(0, "");
    wait::until("the first connection", || {
        !target.port(0).queues().is_empty()
    })?;
    // A connection keeps the settings that it was accepted with.
    target.port(0).set_greeting(Greeting::Prompt);
    let (healthy, took) = target
        .start_connect(1, "")
        .join_timed("the second connect")?;
    healthy?.context("the second connect failed")?;
    let (slow, waited) = slow.join_timed("the first connect")?;
    slow?.context("the first connect failed")?;
    ensure!(
        waited >= secs(8),
        "the first connect waited only {waited:.1?}"
    );
    ensure!(took < secs(3), "the second connect took {took:.1?}");
    observe(format!("the second connect took {took:.1?}"));
    Ok(())
}

/// Injects `fault`, and checks that the next read succeeds within 2 s.
fn expect_short_stall(connected: &ConnectedDisk, fault: impl FnOnce()) -> Result<()> {
    let data = connected.fill_probe(4 * KIB)?;
    fault();
    let (found, took) = connected
        .disk
        .start_read(PROBE, data.len())
        .join_timed("the read")?;
    expect_same(&found.context("the read failed")?, &data)?;
    wait::within("the read", took, secs(2))?;
    observe(format!("the read took {took:.1?}"));
    Ok(())
}

pub(super) fn one_reset(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let before = connected.a().number("cntlid")?;
    expect_short_stall(&connected, || connected.target.port(0).reset_connections())?;
    connected.a().wait_for_reconnect(before)
}

pub(super) fn silent_path(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.wait_for_partition_scan()?;
    let spread = connected.spread_of_reads(4)?;
    let active = usize::from(spread[1] > spread[0]);
    ensure!(spread[1 - active] == 0, "reads were spread {spread:?}");
    let moved = CommandCounter::watching(&connected.target.port(1 - active).hooks(), is_probe_read);
    expect_short_stall(&connected, || connected.target.port(active).silence())?;
    ensure!(moved.count() > 0, "the other path served no read");
    Ok(())
}

pub(super) fn new_ana_group(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    connected
        .target
        .add(Volume::new(2).with_ana_group(7))?
        .disk()?
        .exercise()?;
    sysfs::expect(connected.a().path(2)?.directory.join("ana_grpid"), 7)?;
    observe("its disk appeared");
    Ok(())
}
