// SPDX-License-Identifier: GPL-2.0

//! The cases in which something waits too long, or for ever.

use crate::suite::prelude::*;

pub(super) fn ana_log_fails(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    let data = bed.fill_probe(4 * KIB)?;
    bed.set_ana(0, Ana::Inaccessible)?;
    let mut read = bed.disk.start_read(PROBE, data.len());
    ensure!(
        !read.ends_within(millis(300)),
        "the read did not wait for the path"
    );

    let trap = Trap::set(&bed.rig.hooks(), is_ana_log);
    bed.rig.set_ana(0, 1, Ana::Optimized)?;
    // With DNR, as the general retry of commands would hide the case.
    trap.caught()?.reply(FINAL);
    let failed = Instant::now();
    expect_same(&read.join("the read")??, &data)?;
    observe(format!(
        "I/O resumed {:.1?} after the failure",
        failed.elapsed()
    ));
    Ok(())
}

pub(super) fn never_greeted(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "ctrl_loss_tmo=6,reconnect_delay=1")?;
    bed.rig.port(0).set_greeting(Greeting::Never);
    bed.rig.port(0).reset_connections();
    let (result, took) = bed.disk.start_read(PROBE, 4 * KIB).join_timed("the read")?;
    ensure!(result.is_err(), "the read succeeded with no target");
    ensure!(took > secs(5), "the read failed after only {took:.1?}");
    wait::within("failing the read", took, secs(9))?;
    observe(format!("the read failed after {took:.1?}"));
    Ok(())
}

pub(super) fn silent_disconnect(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "keep_alive_tmo=60")?;
    bed.rig.port(0).silence();
    let line = format!("nvme disconnect -d {}", bed.a());
    let (result, took) = Task::spawn(move || command::run(&line)).join_timed("the disconnect")?;
    result?;
    ensure!(!bed.a().exists(), "the controller is still there");
    wait::within("the disconnect", took, secs(10))?;
    observe(format!("it returned after {took:.1?}"));
    Ok(())
}

pub(super) fn slow_neighbour(setup: Setup) -> Result<()> {
    let rig = Rig::new(setup, 2)?;
    rig.port(0).set_greeting(Greeting::After(secs(8)));
    let slow = rig.start_connect(0, "");
    wait::until("the first connection", || !rig.port(0).queues().is_empty())?;
    // A connection keeps the settings that it was accepted with.
    rig.port(0).set_greeting(Greeting::Prompt);
    let (healthy, took) = rig.start_connect(1, "").join_timed("the second connect")?;
    healthy?.context("the second connect failed")?;
    slow.join("the first connect")??
        .context("the first connect failed")?;
    ensure!(took < secs(3), "the second connect took {took:.1?}");
    observe(format!("the second connect took {took:.1?}"));
    Ok(())
}

/// Times a read that `fault` has just made difficult.
fn expect_short_stall(bed: &Bed, fault: impl FnOnce()) -> Result<()> {
    let data = bed.fill_probe(4 * KIB)?;
    fault();
    let (found, took) = bed
        .disk
        .start_read(PROBE, data.len())
        .join_timed("the read")?;
    expect_same(&found.context("the read failed")?, &data)?;
    wait::within("the read", took, secs(2))?;
    observe(format!("the read took {took:.1?}"));
    Ok(())
}

pub(super) fn one_reset(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    expect_short_stall(&bed, || bed.rig.port(0).reset_connections())
}

pub(super) fn silent_path(setup: Setup) -> Result<()> {
    let bed = Bed::two_paths(setup, "")?;
    let spread = bed.spread_of_reads(4)?;
    let active = usize::from(spread[1] > spread[0]);
    expect_short_stall(&bed, || bed.rig.port(active).silence())?;
    let port = bed.rig.port(1 - active);
    let moved = port
        .records()
        .iter()
        .any(|record| record.kind == nvmeof_target::Kind::Read);
    ensure!(moved, "the other path served no read");
    Ok(())
}

pub(super) fn new_ana_group(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    bed.rig
        .add(Volume::new(2).with_ana_group(7))?
        .disk()?
        .exercise()?;
    sysfs::expect(bed.a().path(2)?.directory.join("ana_grpid"), 7)?;
    observe("its disk appeared");
    Ok(())
}
