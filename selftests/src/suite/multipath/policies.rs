// SPDX-License-Identifier: GPL-2.0

//! How I/O is spread over equally good paths.

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("policy_numa", numa);
    tests.both("policy_round_robin", round_robin);
    tests.ours("policy_queue_depth", queue_depth);
    tests.ours("policy_latency", latency);
    tests
        .ours("policy_changes_under_load", changes_under_load)
        .debug();
}

fn connect(setup: Setup, policy: &str) -> Result<ConnectedDisk> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.a().set_policy(policy)?;
    connected.wait_for_partition_scan()?;
    Ok(connected)
}

fn numa(setup: Setup) -> Result<()> {
    let spread = connect(setup, "numa")?.spread_of_reads(20)?;
    ensure!(
        spread.contains(&0),
        "one node's reads were spread {spread:?}"
    );
    Ok(())
}

fn round_robin(setup: Setup) -> Result<()> {
    let connected = connect(setup, "round-robin")?;
    let spread = connected.spread_of_reads(40)?;
    ensure!(
        spread.iter().all(|reads| *reads >= 15),
        "reads were spread {spread:?}"
    );
    Ok(())
}

fn queue_depth(setup: Setup) -> Result<()> {
    let connected = connect(setup, "queue-depth")?;
    machine::pin_to(0)?;
    let held = HeldCommand::set(&connected.target.hooks(), is_probe_write);
    let write = connected.disk.start_write(PROBE, &[0; 4 * KIB]);
    let request = held.caught()?;
    let busy = usize::from(request.port().id() == connected.target.port(1).id());
    let depth = connected.controllers[busy]
        .path(1)?
        .directory
        .join("queue_depth");
    sysfs::expect(&depth, 1)?;
    // Another CPU takes up to 10 ms to learn of the write.
    machine::pin_to(machine::cpus() - 1)?;
    sleep(millis(20));
    let spread = connected.spread_of_reads(10)?;
    ensure!(
        spread[busy] == 0,
        "reads were spread {spread:?} while path {busy} was busy"
    );
    request.resume();
    write.join("the write")??;
    wait::until("the depth to return to 0", || {
        sysfs::number(&depth).is_ok_and(|n| n == 0)
    })
}

fn latency(setup: Setup) -> Result<()> {
    const READS: usize = 100;
    let connected = connect(setup, "latency")?;
    let mut shares = Vec::new();
    for fast in [0, 1] {
        // Long enough that the emulator's own delays do not blur the ratio of ten.
        connected.target.port(fast).set_service_delay(millis(4));
        connected
            .target
            .port(1 - fast)
            .set_service_delay(millis(60));
        // The driver learns of the swap only from the few reads that it sends down the slow path.
        wait::until("the faster path to be preferred", || {
            connected
                .spread_of_reads(10)
                .is_ok_and(|spread| spread[fast] >= 8)
        })?;
        let spread = connected.spread_of_reads(READS)?;
        ensure!(
            spread[fast] >= 90,
            "reads were spread {spread:?} with path {fast} faster"
        );
        shares.push(spread[fast]);
    }
    observe(format!(
        "the faster path served {shares:?} of {READS} reads"
    ));
    Ok(())
}

fn changes_under_load(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let mut load = Load::start(&connected.disk)?;
    for policy in [
        "queue-depth",
        "latency",
        "round-robin",
        "numa",
        "queue-depth",
    ] {
        connected.a().set_policy(policy)?;
        load.advance()?;
    }
    load.finish()?;
    for controller in &connected.controllers {
        let path = controller.path(1)?;
        wait::until("an idle path's depth to be 0", || {
            path.number("queue_depth").is_ok_and(|n| n == 0)
        })?;
    }
    Ok(())
}
