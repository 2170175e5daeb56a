// SPDX-License-Identifier: GPL-2.0

//! Asymmetric Namespace Access.

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.both("ana_states", states).debug();
    tests
        .both("ana_changes_under_load", changes_under_load)
        .debug();
    tests.ours("ana_groups_are_separate", groups_are_separate);
    tests
        .ours("ana_error_without_event", error_without_event)
        .debug();
    tests
        .ours("ana_transition_is_bounded", transition_is_bounded)
        .debug();
    tests.ours("ana_read_after_reconnect", read_after_reconnect);
    tests.ours("ana_log_in_pieces", log_in_pieces);
    tests
        .ours("ana_inaccessible_at_connect", inaccessible_at_connect)
        .debug();
    tests.ours("ana_absent", absent);
    tests.ours("inaccessible_tmo", inaccessible_tmo).debug();
}

fn expect_only(connected: &ConnectedDisk, port: usize) -> Result<()> {
    let spread = connected.spread_of_reads(6)?;
    ensure!(
        spread[1 - port] == 0 && spread[port] > 0,
        "reads were spread {spread:?}"
    );
    Ok(())
}

fn states(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.wait_for_partition_scan()?;
    connected.a().set_policy("round-robin")?;
    expect_only(&connected, 0)?;
    for state in [Ana::Inaccessible, Ana::PersistentLoss, Ana::Change] {
        connected.set_ana(0, state)?;
        expect_only(&connected, 1).with_context(|| format!("with A {state:?}"))?;
    }
    connected.set_ana(0, Ana::NonOptimized)?;
    let spread = connected.spread_of_reads(6)?;
    ensure!(
        !spread.contains(&0),
        "reads were spread {spread:?} over equal paths"
    );
    connected.set_ana(1, Ana::Optimized)?;
    expect_only(&connected, 1)
}

fn changes_under_load(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let mut load = Load::start(&connected.disk)?;
    connected.expect_no_reconnect(|| {
        for round in 0..scaled(6, 2) {
            let (from, to) = (round % 2, 1 - round % 2);
            connected.target.set_ana(from, 1, Ana::Change)?;
            connected.target.set_ana(to, 1, Ana::Change)?;
            sleep(millis(50));
            connected.target.set_ana(from, 1, Ana::Inaccessible)?;
            connected.target.set_ana(to, 1, Ana::Optimized)?;
            load.advance()?;
        }
        load.finish()
    })
}

fn groups_are_separate(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    target.set_ana(0, 2, Ana::Inaccessible)?;
    target.set_ana(1, 1, Ana::Inaccessible)?;
    let second = target.add(Volume::new(2).with_ana_group(2))?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    connected.disk.exercise()?;
    second.disk()?.exercise()?;
    let misdirected = |port| {
        let records = connected.target.port(port).records();
        records.iter().any(|record| record.status.is_ana_error())
    };
    ensure!(
        !misdirected(0) && !misdirected(1),
        "I/O went to an inaccessible group"
    );

    connected
        .target
        .subsystem()
        .change_namespace(1, |namespace| namespace.ana_group = 2)?;
    connected.b().path(1)?.wait_for_ana("optimized")?;
    sysfs::expect(connected.b().path(1)?.directory.join("ana_grpid"), 2)?;
    connected.disk.exercise()
}

fn error_without_event(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected
        .target
        .view(0)
        .quietly()
        .set_ana_state(1, Ana::Inaccessible);
    connected.expect_no_reconnect(|| connected.disk.exercise())?;
    let path = connected.a().path(1)?;
    path.wait_for_ana("inaccessible")?;
    ensure!(
        path.number("diag/multipath_failover_count")? > 0,
        "no failover was counted"
    );
    Ok(())
}

fn transition_is_bounded(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        anatt: 1,
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 1, config)?,
        Volume::new(1),
        "reconnect_delay=1",
    )?;
    connected.set_ana(0, Ana::Change)?;
    // The event that should end the transition never comes.
    connected
        .target
        .view(0)
        .quietly()
        .set_ana_state(1, Ana::Optimized);
    let (result, took) = connected
        .disk
        .start_read(PROBE, 4 * KIB)
        .join_timed("the read")?;
    result.context("the read failed")?;
    wait::within("leaving the change state", took, secs(6))?;

    // A transition that does not end costs the connection after twice ANATT.
    let (before, started) = (connected.a().number("cntlid")?, Instant::now());
    connected.set_ana(0, Ana::Change)?;
    connected.a().wait_for_reconnect(before)?;
    let took = started.elapsed();
    ensure!(took > millis(1900), "the host reconnected after {took:.1?}");
    wait::within("giving the transition up", took, secs(6))?;
    connected.target.set_ana(0, 1, Ana::Optimized)?;
    connected.disk.exercise()
}

fn read_after_reconnect(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "reconnect_delay=1")?;
    connected
        .target
        .view(0)
        .quietly()
        .set_ana_state(1, Ana::Inaccessible);
    connected.a().reset()?;
    connected.a().path(1)?.wait_for_ana("inaccessible")?;
    expect_only(&connected, 1)
}

/// The namespace's group comes after three pages of other groups, and MDTS is two pages.
fn log_in_pieces(setup: Setup) -> Result<()> {
    let scale = u32::try_from(rustix::param::page_size() / (4 * KIB))?;
    let groups = 400 * scale;
    let config = ControllerConfig {
        mdts: 1 + scale.ilog2() as u8,
        ana_groups: groups,
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 1, config)?;
    let mut log = vec![0; 16];
    log[8..10].copy_from_slice(&(groups as u16).to_le_bytes());
    for group in 1..=groups {
        let is_ours = group == groups;
        let state = if is_ours {
            Ana::NonOptimized
        } else {
            Ana::Inaccessible
        };
        let descriptor = [group, is_ours.into(), 0, 0, state as u32, 0, 0, 0];
        log.extend(descriptor.iter().flat_map(|word| word.to_le_bytes()));
    }
    log.extend(1_u32.to_le_bytes());
    let _log = target.hooks().on_reply(move |request, reply| {
        if is_ana_log(request) {
            let piece = log.iter().skip(request.command().cdw12.get() as usize);
            reply.data.fill(0);
            reply
                .data
                .iter_mut()
                .zip(piece)
                .for_each(|(to, from)| *to = *from);
        }
        Action::Pass
    });
    let connected = ConnectedDisk::on(target, Volume::new(1).with_ana_group(groups), "")?;
    connected.a().path(1)?.wait_for_ana("non-optimized")?;
    connected.disk.exercise()
}

/// A partition scan that waits for an inaccessible path must not block the namespace scan.
fn inaccessible_at_connect(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    target.set_ana(0, 1, Ana::Inaccessible)?;
    let first = target.add(Volume::new(1))?;
    let second = target.add(Volume::new(2).with_ana_group(2))?;
    target
        .connect(0, "")?
        .path(1)?
        .wait_for_ana("inaccessible")?;
    second.disk()?.exercise()?;
    target.set_ana(0, 1, Ana::Optimized)?;
    first.disk()?.exercise()
}

fn absent(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        ana: false,
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 2, config)?,
        Volume::new(1),
        "",
    )?;
    ensure!(
        !connected.a().path(1)?.directory.join("ana_state").exists(),
        "there is an ANA state"
    );
    connected.a().set_policy("round-robin")?;
    let spread = connected.spread_of_reads(10)?;
    ensure!(!spread.contains(&0), "reads were spread {spread:?}");
    Ok(())
}

fn inaccessible_tmo(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    sysfs::write(connected.disk.attribute("inaccessible_tmo"), 2)?;
    let started = Instant::now();
    connected.set_ana(0, Ana::Inaccessible)?;
    connected.disk.expect_read_error()?;
    let took = started.elapsed();
    ensure!(took > millis(1900), "the read failed after only {took:.1?}");
    wait::within("failing the read", took, secs(4))?;
    connected.set_ana(0, Ana::Optimized)?;
    connected.disk.exercise()
}
