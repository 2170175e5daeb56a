// SPDX-License-Identifier: GPL-2.0

//! Where no other host writes, a write in doubt is sent again at once, and only its range is
//! fenced.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{delay_write, expect_held, hold_write, lose_a, lose_a_and_wait};
use crate::suite::prelude::*;
use crate::system::stack::FileSystem;

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("range_holds_only_later_writes", later_writes)
        .debug();
    tests.ours("range_delays_a_failed_retry", failed_retry);
    tests
        .ours("range_delays_the_last_close", last_close)
        .debug();
    tests
        .ours("ranges_under_a_file_system", file_system)
        .limit_secs(180);
}

fn hold() -> Duration {
    short_kato() * 2 + secs(1)
}

fn connect(setup: Setup) -> Result<ConnectedDisk> {
    let connected = ConnectedDisk::with_standby(setup, &short_timers())?;
    connected.a().set("fencing", "range")?;
    connected.a().expect("fencing", "range").map(|()| connected)
}

fn later_writes(setup: Setup) -> Result<()> {
    let connected = connect(setup)?;
    let (write, late) = delay_write(&connected)?;
    let lost = lose_a(&connected)?;
    write.join("the write")??;
    connected.disk.expect(PROBE, &pattern(1, 4 * KIB))?;
    connected.disk.start_flush().join("a flush")??;
    connected
        .disk
        .write(PROBE + 4 * KIB, &pattern(2, 4 * KIB))?;
    wait::within("the write and other I/O", lost.elapsed(), secs(1))?;

    let newer = pattern(3, 4 * KIB);
    let mut later = connected.disk.start_write(PROBE, &newer);
    later.ends_within(secs(1));
    late.resume();
    later.join("the later write")??;
    expect_held(lost, Instant::now(), hold())?;
    connected.volume.expect(PROBE, &newer)
}

/// A write that has been reported as failed must not land afterwards.
fn failed_retry(setup: Setup) -> Result<()> {
    let connected = connect(setup)?;
    let errors = CommandCounter::failing(&connected.target.port(1).hooks(), is_probe_write, FINAL);
    let write = hold_write(&connected)?;
    let lost = lose_a(&connected)?;
    ensure!(write.join("the write")?.is_err(), "the write succeeded");
    ensure!(
        errors.count() == 2,
        "B got the write {} times",
        errors.count()
    );
    expect_held(lost, Instant::now(), hold())
}

fn last_close(setup: Setup) -> Result<()> {
    let connected = connect(setup)?;
    let write = hold_write(&connected)?;
    let lost = lose_a_and_wait(&connected)?;
    write.join("the write")??;
    drop(Disk::open(&connected.disk.name)?);
    wait::within("a close that is not the last", lost.elapsed(), secs(1))?;
    drop(connected.disk);
    expect_held(lost, Instant::now(), hold())
}

/// `auto` uses ranges under ext4 and XFS, unless reservations show that hosts share the volume.
fn file_system(setup: Setup) -> Result<()> {
    for (kind, fencing, is_reserved, retries_at_once) in [
        (FileSystem::Ext4, "auto", false, true),
        (FileSystem::Xfs, "auto", false, true),
        (FileSystem::Ext4, "auto", true, false),
        (FileSystem::Ext4, "strict", false, false),
    ] {
        let target = TestTarget::new(setup, 2)?;
        target.set_ana(1, 1, Ana::NonOptimized)?;
        let connected =
            ConnectedDisk::on(target, Volume::new(1).with_size(320 * MIB), &short_timers())?;
        connected.a().set("fencing", fencing)?;
        let node = connected.disk.node();
        if is_reserved {
            command::attempt(&format!("nvme resv-register --nrkey 7 {}", node.display()))?;
        }
        kind.make(&node)?;
        let mount = kind.mount(&node)?;
        let (file, data) = (File::create(mount.point.join("file"))?, pattern(1, 4 * KIB));
        let wanted = data.clone();
        let is_data = move |request: &Request| is_write(request) && request.data() == wanted;
        let held = HeldCommand::set(&connected.target.port(0).hooks(), is_data);
        let write = Task::spawn(move || file.write_all_at(&data, 0).and_then(|()| file.sync_all()));
        drop(held.caught()?);

        let (lost, case) = (lose_a(&connected)?, (kind.name(), fencing, is_reserved));
        write.join("the write")??;
        let stall = if retries_at_once {
            Duration::ZERO
        } else {
            hold()
        };
        expect_held(lost, Instant::now(), stall)
            .with_context(|| format!("fsync, with {case:?}"))?;
        // The disk stays open, and yet another host may mount it next.
        mount.unmount()?;
        ensure!(
            lost.elapsed() + millis(20) >= hold(),
            "unmounted early, with {case:?}"
        );
        kind.check(&node)?;
    }
    Ok(())
}
