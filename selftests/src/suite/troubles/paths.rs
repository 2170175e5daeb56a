// SPDX-License-Identifier: GPL-2.0

//! Paths that are connected, and refuse I/O, lose it or disagree about the volume.

use super::{expect_within, start_io};
use crate::suite::prelude::*;
use crate::system::tracer::Tracer;

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("path_errors_for_10_s", |setup| {
            refused(setup, Status::INTERNAL_PATH_ERROR, secs(10))
        })
        .debug();
    tests.ours("unreported_transition_for_20_s", |setup| {
        refused(setup, Status::ANA_TRANSITION, secs(20))
    });
    for policy in ["numa", "round-robin", "queue-depth", "latency"] {
        let name = format!("jumbo_frames_dropped_{}", policy.replace('-', "_"));
        tests
            .tcp_both(&name, move |setup| jumbo_frames_dropped(setup, policy))
            .limit_secs(200);
    }
    tests
        .tcp("demoted_path_returns", demoted_path_returns)
        .limit_secs(200);
    tests
        .tcp("volume_moves_and_grows", |setup| {
            volume_moves(setup, 32 * MIB)
        })
        .debug();
    tests.tcp("volume_moves_to_a_lagging_node", |setup| {
        volume_moves(setup, 12 * MIB)
    });
    tests.tcp("growth_on_a_standby_path", growth_on_a_standby_path);
    tests.tcp("controller_id_reused", controller_id_reused);
    tests
        .tcp("split_bio_outlives_its_path", split_bio_outlives_its_path)
        .debug();
}

/// Both paths answer with `status`, without DNR, while their ANA logs say optimized.
fn refused(setup: Setup, status: Status, time: Duration) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.wait_for_partition_scan()?;
    let refusals = CommandCounter::failing(&connected.target.hooks(), is_probe_write, status);
    let io = start_io(&connected.disk, 4 * KIB);
    sleep(time);
    let attempts = refusals.count();
    drop(refusals);
    expect_within(io, time)?;
    // The back-off reaches 300 ms at the eighth attempt. The C driver has none.
    let most = 10 + time.as_millis() as usize / 300;
    ensure!(
        attempts > 2 && (attempts <= most || Driver::current() == Driver::C),
        "the write was sent {attempts} times"
    );
    Ok(())
}

/// Writes 64 KiB `count` times, and returns the longest that one took.
fn longest_write(disk: &Disk, count: usize) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    for _ in 0..count {
        let (result, took) = start_io(disk, 64 * KIB).finish_timed(secs(100), "the I/O")?;
        result?;
        longest = longest.max(took);
        // An even number of I/Os would keep the writes on one path under `round-robin`.
        disk.read(0, 4 * KIB)?;
    }
    Ok(longest)
}

/// A's connections work until they meet a large write, so it is back long before the fence ends.
fn jumbo_frames_dropped(setup: Setup, policy: &str) -> Result<()> {
    Driver::current().set("io_timeout", 8)?;
    let network = Network::new(2)?;
    let connected = ConnectedDisk::on(network.target(setup)?, Volume::new(1), "")?;
    // The C driver has no `latency`.
    connected.a().set_policy(policy)?;
    connected.wait_for_partition_scan()?;
    network.links[0].drop_jumbo_frames()?;
    let stall = longest_write(&connected.disk, 70)?;
    ensure!(stall >= secs(5), "no write met the fault");
    // The timeout, the abort and the drain, and then the fence against nvmet.
    wait::within("the write that was lost", stall, secs(9 + 2 + 16 + 1))?;
    connected.a().wait_for("live")?;
    wait::within(
        "a later write",
        longest_write(&connected.disk, 70)?,
        secs(1),
    )?;
    observe(format!("one write took {stall:.1?}"));
    Ok(())
}

fn demoted_path_returns(setup: Setup) -> Result<()> {
    Driver::current().set("io_timeout", 2)?;
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.wait_for_partition_scan()?;
    let loss = CommandCounter::once(
        &connected.target.port(0).hooks(),
        is_probe_read,
        Action::Drop,
    );
    connected
        .disk
        .expect(PROBE, &connected.fill_probe(4 * KIB)?)?;
    loss.expect_injected("the loss")?;
    connected.a().wait_for("live")?;
    sleep(secs(50));
    let spread = connected.spread_of_reads(4)?;
    ensure!(spread == [0, 4], "before its time, reads went {spread:?}");
    sleep(secs(11));
    let spread = connected.spread_of_reads(4)?;
    ensure!(spread == [4, 0], "after its time, reads went {spread:?}");
    Ok(())
}

/// A is dead, and B has the volume with another `size`.
fn volume_moves(setup: Setup, size: usize) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    let volume = target.add(Volume::new(1))?;
    let old = target.connect(0, "")?;
    let disk = volume.disk()?;
    disk.exercise()?;
    target.set_port_up(0, false)?;
    old.wait_for("connecting")?;
    let io = start_io(&disk, 4 * KIB);
    disk.wait_for_requeue()?;
    target
        .view(1)
        .change_namespace(1, |namespace| namespace.size = size as u64)?;
    target.connect(1, "")?;
    expect_within(io, secs(1))?;
    disk.start_flush().join("the flush")??;
    let wanted = size.max(volume.size);
    ensure!(
        disk.size()? == wanted,
        "the disk has {} bytes",
        disk.size()?
    );
    let mut last = disk.start_read(wanted - 4 * KIB, 4 * KIB);
    if size < wanted {
        ensure!(
            !last.ends_within(secs(1)),
            "a read beyond B's end did not wait for A"
        );
        target.set_port_up(0, true)?;
    }
    last.join("the read of the last block")??;
    Ok(())
}

/// The node that serves the volume has not heard of its growth yet.
fn growth_on_a_standby_path(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.set_ana(1, Ana::Inaccessible)?;
    let grow = |port| {
        let view = connected.target.view(port);
        view.change_namespace(1, |namespace| namespace.size *= 2)
    };
    grow(1)?;
    let standby = connected.b().path(1)?;
    wait::until("B to grow", || {
        standby.number("size").is_ok_and(|sectors| sectors == 65536)
    })?;
    expect_within(start_io(&connected.disk, 4 * KIB), Duration::ZERO)?;
    grow(0)?;
    wait::until("the disk to grow", || {
        connected.disk.size().is_ok_and(|size| size == 32 * MIB)
    })
}

fn controller_id_reused(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let (old_id, taken) = (
        connected.a().number("cntlid")?,
        connected.b().number("cntlid")?,
    );
    let reused = Some(taken.try_into()?);
    connected
        .target
        .view(0)
        .configure(|config| config.controller_id = reused)?;
    connected.target.port(0).reset_connections();
    connected.a().wait_for_reconnect(old_id)?;
    connected.a().expect("cntlid", taken)?;
    connected.target.set_port_up(1, false)?;
    connected.b().wait_for("connecting")?;
    expect_within(start_io(&connected.disk, 4 * KIB), Duration::ZERO)
}

/// The remainder of a split bio ends on A, which is deleted before the first piece ends on B.
fn split_bio_outlives_its_path(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.wait_for_partition_scan()?;
    sysfs::write(connected.disk.attribute("queue/max_sectors_kb"), 8)?;
    // This event reads the disk of each bio that ends.
    let tracer = Tracer::start(&["block/block_bio_complete"])?;
    // Otherwise the path's queue would merge the pieces again.
    sysfs::write(connected.a().path(1)?.directory.join("queue/nomerges"), 2)?;
    let [on_a, on_b] =
        [0, 1].map(|port| HeldCommand::set(&connected.target.port(port).hooks(), is_probe_read));
    let data = connected.fill_probe(16 * KIB)?;
    let (path, reads) = (connected.a().path(1)?, connected.a().path(1)?.reads()?);
    let read = connected.disk.start_read(PROBE, data.len());
    let first = on_a.caught()?;
    wait::until("the remainder to end", || {
        path.reads().is_ok_and(|now| now > reads)
    })?;
    first.reply(Status::INTERNAL_PATH_ERROR);
    let first = on_b.caught()?;
    connected.a().delete()?;
    // A disk is freed after an RCU grace period.
    sleep(secs(2));
    first.resume();
    expect_same(&read.join("the read")??, &data)?;
    let number = sysfs::read(connected.disk.attribute("dev"))?.replace(':', ",");
    let ends = tracer.after("block_bio_complete: ")?;
    ensure!(
        !ends.is_empty() && ends.iter().all(|line| line.starts_with(&number)),
        "the bios of {number} ended as {ends:?}"
    );
    Ok(())
}
