// SPDX-License-Identifier: GPL-2.0

//! Flush, FUA, discard and write zeroes, and how statuses reach the caller.

use rustix::fs::{fallocate, FallocateFlags, OFlags};
use rustix::io::Errno;

use crate::host::fabrics::expect_errno;
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("flush_waits_for_the_target", flush_waits)
        .debug();
    tests.ours("fua", fua);
    tests.ours("no_write_cache", no_write_cache);
    tests.both("durable_writes", durable_writes);
    tests.both("discard", |setup| discard(setup, "")).debug();
    tests.tcp("discard_digests", |setup| discard(setup, DIGESTS));
    tests.both("write_zeroes", write_zeroes).debug();
    tests.ours("errors_reach_the_caller", errors_reach_the_caller);
    tests.ours("write_protected", write_protected);
}

fn flush_waits(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    sysfs::expect(connected.disk.attribute("queue/write_cache"), "write back")?;
    connected.disk.exercise()?;
    let held = HeldCommand::set(&connected.target.hooks(), is_flush);
    let mut flush = connected.disk.start_flush();
    let request = held.caught()?;
    ensure!(
        !flush.ends_within(millis(200)),
        "fsync returned before the flush had run"
    );
    request.resume();
    flush.join("fsync")??;

    let _failure = connected.target.hooks().once(is_flush, Action::Fail(FINAL));
    ensure!(
        connected.disk.file().sync_all().is_err(),
        "fsync hid a failed flush"
    );
    Ok(())
}

fn fua(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let forced = CommandCounter::watching(&connected.target.hooks(), is_fua_write);
    let data = pattern(1, 4 * KIB);
    connected.disk.write(0, &data)?;
    ensure!(forced.count() == 0, "a plain write had FUA");
    Disk::open_with(&connected.disk.name, OFlags::SYNC)?.write(0, &data)?;
    ensure!(
        forced.count() == 1,
        "{} FUA writes for one synchronous write",
        forced.count()
    );
    Ok(())
}

fn no_write_cache(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        write_cache: false,
        ..TestTarget::config()
    };
    let connected = ConnectedDisk::on(
        TestTarget::configured(setup, 1, config)?,
        Volume::new(1),
        "",
    )?;
    let flushes = CommandCounter::watching(&connected.target.hooks(), is_flush);
    connected.disk.exercise()?;
    connected.disk.file().sync_all()?;
    ensure!(
        flushes.count() == 0,
        "a target with no cache was told to flush"
    );
    Ok(())
}

fn durable_writes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let synchronous = Disk::open_with(&connected.disk.name, OFlags::SYNC)?;
    for size in [4 * KIB, 256 * KIB] {
        let data = pattern(size as u64, size);
        synchronous.write(0, &data)?;
        connected.disk.file().sync_all()?;
        connected.volume.expect(0, &data)?;
    }
    Ok(())
}

/// Checks that `clear` zeroes the range that it is given, and not a byte more.
fn expect_cleared(
    connected: &ConnectedDisk,
    clear: impl FnOnce(usize, usize) -> Result<()>,
) -> Result<()> {
    let (offset, length) = (12 * KIB, MIB + 4 * KIB);
    let mut data = pattern(1, MIB + 64 * KIB);
    connected.volume.poke(0, &data)?;
    let writes = connected
        .target
        .is_scriptable()
        .then(|| CommandCounter::watching(&connected.target.hooks(), is_write));
    connected.expect_no_reconnect(|| clear(offset, length))?;
    ensure!(
        writes.is_none_or(|writes| writes.count() == 0),
        "the zeroes were sent as data"
    );
    data[offset..offset + length].fill(0);
    connected.volume.expect(0, &data)
}

/// Both targets make discarded blocks read as zero.
fn discard(setup: Setup, options: &str) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, options)?;
    let node = connected.disk.node();
    expect_cleared(&connected, |offset, length| {
        command::run(&format!(
            "blkdiscard -f -o {offset} -l {length} {}",
            node.display()
        ))
        .map(drop)
    })
}

fn write_zeroes(setup: Setup) -> Result<()> {
    // More blocks than the 16-bit count of one command can hold.
    let volume = Volume::new(1).with_size(40 * MIB).with_block_size(512);
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "")?;
    // On a block device this mode fails rather than falls back to writing.
    let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let zero = |offset: usize, length: usize| {
        fallocate(connected.disk.file(), mode, offset as u64, length as u64).context("write zeroes")
    };
    expect_cleared(&connected, zero)?;

    let mut edge = pattern(2, 8 * KIB);
    connected.volume.poke(36 * MIB - 4 * KIB, &edge)?;
    zero(0, 36 * MIB)?;
    edge[..4 * KIB].fill(0);
    connected.volume.expect(36 * MIB - 4 * KIB, &edge)
}

fn errors_reach_the_caller(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.expect_no_reconnect(|| {
        for (status, errno) in [
            (Status::INTERNAL, Errno::IO),
            (Status::CAPACITY_EXCEEDED, Errno::NOSPC),
            (Status::WRITE_FAULT, Errno::NODATA),
            (Status::RESERVATION_CONFLICT, Errno::BADE),
        ] {
            let _failure = connected
                .target
                .hooks()
                .once(is_probe_write, Action::Fail(status.with_dnr()));
            expect_errno(connected.disk.write(PROBE, &[1; 4 * KIB]), errno)
                .with_context(|| format!("after {status:?}"))?;
        }
        // A target may fail a write without asking for its data.
        let _early = connected
            .target
            .hooks()
            .on_capsule(|r| when(is_probe_write(r), Action::Fail(FINAL)));
        ensure!(
            connected.disk.write(PROBE, &[1; 64 * KIB]).is_err(),
            "a refused write succeeded"
        );
        connected.disk.exercise()
    })
}

fn write_protected(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let mut namespace = nvmeof_target::Namespace::memory(MIB as u64);
    namespace.write_protected = true;
    target.subsystem().add_namespace(1, namespace)?;
    let controller = target.connect(0, "")?;
    let disk = Disk::open(&format!("{controller}n1"))?;
    sysfs::expect(disk.attribute("ro"), 1)?;
    sysfs::expect(controller.path(1)?.directory.join("ro"), 1)?;
    expect_errno(disk.write(0, &[1; 512]), Errno::PERM)?;
    disk.expect(0, &[0; 512])
}
