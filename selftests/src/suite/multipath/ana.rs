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

fn expect_only(bed: &Bed, port: usize) -> Result<()> {
    let spread = bed.spread_of_reads(6)?;
    ensure!(
        spread[1 - port] == 0 && spread[port] > 0,
        "reads were spread {spread:?}"
    );
    Ok(())
}

fn states(setup: Setup) -> Result<()> {
    let bed = Bed::with_standby(setup, "")?;
    bed.a().set_policy("round-robin")?;
    expect_only(&bed, 0)?;
    for state in [Ana::Inaccessible, Ana::PersistentLoss, Ana::Change] {
        bed.set_ana(0, state)?;
        expect_only(&bed, 1).with_context(|| format!("with A {state:?}"))?;
    }
    bed.set_ana(0, Ana::NonOptimized)?;
    let spread = bed.spread_of_reads(6)?;
    ensure!(
        !spread.contains(&0),
        "reads were spread {spread:?} over equal paths"
    );
    bed.set_ana(1, Ana::Optimized)?;
    expect_only(&bed, 1)
}

fn changes_under_load(setup: Setup) -> Result<()> {
    let bed = Bed::with_standby(setup, "")?;
    let mut load = Load::start(&bed.disk)?;
    bed.expect_no_reconnect(|| {
        for round in 0..scaled(6, 2) {
            let (from, to) = (round % 2, 1 - round % 2);
            bed.rig.set_ana(from, 1, Ana::Change)?;
            bed.rig.set_ana(to, 1, Ana::Change)?;
            sleep(millis(50));
            bed.rig.set_ana(from, 1, Ana::Inaccessible)?;
            bed.rig.set_ana(to, 1, Ana::Optimized)?;
            load.advance()?;
        }
        load.finish()
    })
}

fn groups_are_separate(setup: Setup) -> Result<()> {
    let rig = Rig::new(setup, 2)?;
    rig.set_ana(0, 2, Ana::Inaccessible)?;
    rig.set_ana(1, 1, Ana::Inaccessible)?;
    let second = rig.add(Volume::new(2).with_ana_group(2))?;
    let bed = Bed::on(rig, Volume::new(1), "")?;
    bed.disk.exercise()?;
    second.disk()?.exercise()?;
    let misdirected = |port| {
        let records = bed.rig.port(port).records();
        records.iter().any(|record| record.status.is_ana_error())
    };
    ensure!(
        !misdirected(0) && !misdirected(1),
        "I/O went to an inaccessible group"
    );

    bed.rig
        .subsystem()
        .change_namespace(1, |namespace| namespace.ana_group = 2)?;
    bed.b().path(1)?.wait_for_ana("optimized")?;
    sysfs::expect(bed.b().path(1)?.directory.join("ana_grpid"), 2)?;
    bed.disk.exercise()
}

fn error_without_event(setup: Setup) -> Result<()> {
    let bed = Bed::with_standby(setup, "")?;
    bed.rig
        .view(0)
        .quietly()
        .set_ana_state(1, Ana::Inaccessible);
    bed.expect_no_reconnect(|| bed.disk.exercise())?;
    let path = bed.a().path(1)?;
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
        ..Rig::config()
    };
    let bed = Bed::on(
        Rig::configured(setup, 1, config)?,
        Volume::new(1),
        "reconnect_delay=1",
    )?;
    bed.set_ana(0, Ana::Change)?;
    // The event that should end the transition never comes.
    bed.rig.view(0).quietly().set_ana_state(1, Ana::Optimized);
    let (result, took) = bed.disk.start_read(PROBE, 4 * KIB).join_timed("the read")?;
    result.context("the read failed")?;
    wait::within("leaving the change state", took, secs(6))
}

fn read_after_reconnect(setup: Setup) -> Result<()> {
    let bed = Bed::with_standby(setup, "reconnect_delay=1")?;
    bed.rig
        .view(0)
        .quietly()
        .set_ana_state(1, Ana::Inaccessible);
    bed.a().reset()?;
    bed.a().path(1)?.wait_for_ana("inaccessible")?;
    expect_only(&bed, 1)
}

/// The namespace's group comes after 12 KiB of other groups, and MDTS is 8 KiB.
fn log_in_pieces(setup: Setup) -> Result<()> {
    const GROUPS: u32 = 400;
    let config = ControllerConfig {
        mdts: 1,
        ana_groups: GROUPS,
        ..Rig::config()
    };
    let rig = Rig::configured(setup, 1, config)?;
    let mut log = vec![0; 16];
    log[8..10].copy_from_slice(&(GROUPS as u16).to_le_bytes());
    for group in 1..=GROUPS {
        let is_ours = group == GROUPS;
        let state = if is_ours {
            Ana::NonOptimized
        } else {
            Ana::Inaccessible
        };
        let descriptor = [group, is_ours.into(), 0, 0, state as u32, 0, 0, 0];
        log.extend(descriptor.iter().flat_map(|word| word.to_le_bytes()));
    }
    log.extend(1_u32.to_le_bytes());
    let _log = rig.hooks().on_reply(move |request, reply| {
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
    let bed = Bed::on(rig, Volume::new(1).with_ana_group(GROUPS), "")?;
    bed.a().path(1)?.wait_for_ana("non-optimized")?;
    bed.disk.exercise()
}

/// A partition scan that waited for the path would block the scan that is to bring it.
fn inaccessible_at_connect(setup: Setup) -> Result<()> {
    let rig = Rig::new(setup, 1)?;
    rig.set_ana(0, 1, Ana::Inaccessible)?;
    let first = rig.add(Volume::new(1))?;
    let second = rig.add(Volume::new(2).with_ana_group(2))?;
    rig.connect(0, "")?.path(1)?.wait_for_ana("inaccessible")?;
    second.disk()?.exercise()?;
    rig.set_ana(0, 1, Ana::Optimized)?;
    first.disk()?.exercise()
}

fn absent(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        ana: false,
        ..Rig::config()
    };
    let bed = Bed::on(Rig::configured(setup, 2, config)?, Volume::new(1), "")?;
    ensure!(
        !bed.a().path(1)?.directory.join("ana_state").exists(),
        "there is an ANA state"
    );
    bed.a().set_policy("round-robin")?;
    let spread = bed.spread_of_reads(10)?;
    ensure!(!spread.contains(&0), "reads were spread {spread:?}");
    Ok(())
}

fn inaccessible_tmo(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    sysfs::write(bed.disk.attribute("inaccessible_tmo"), 2)?;
    let started = Instant::now();
    bed.set_ana(0, Ana::Inaccessible)?;
    bed.disk.expect_read_error()?;
    let took = started.elapsed();
    ensure!(took > millis(1900), "the read failed after only {took:.1?}");
    wait::within("failing the read", took, secs(4))?;
    bed.set_ana(0, Ana::Optimized)?;
    bed.disk.exercise()
}
