// SPDX-License-Identifier: GPL-2.0

//! `io.max`, `io.stat` and `memory.max`.

use std::fs::{self, File};
use std::io::Write;
use std::process::{self, Stdio};

use super::failover::{connect, Cause, Failover};
use crate::suite::prelude::*;
use crate::system::cgroup::Cgroup;
use crate::system::stack::FileSystem;

const WRITE_SIZE: usize = 64 * KIB;

/// A cgroup with this process in it. The target does no block I/O, so all of that is the test's.
fn enter_io_cgroup() -> Result<Cgroup> {
    let group = Cgroup::create(&["io"])?;
    group.add(process::id()).map(|()| group)
}

fn split_writes(disk: &Disk) -> Result<()> {
    sysfs::write(disk.attribute("queue/max_sectors_kb"), WRITE_SIZE / KIB / 2)
}

fn expect_io_stat(group: &Cgroup, disk: &Disk, key: &str, wanted: usize) -> Result<()> {
    let found = group.io_stat(&disk.node(), key)?;
    ensure!(
        found == wanted as u64,
        "io.stat has {key}={found}, not {wanted}"
    );
    Ok(())
}

/// Some writes are on the path when it fails, and the others still wait for their turn.
pub(super) fn io_max(setup: Setup) -> Result<()> {
    const LENGTH: usize = 16 * WRITE_SIZE;
    const BYTES_PER_SECOND: usize = 2 * WRITE_SIZE;
    let connected = connect(setup, 16 * MIB)?;
    let (disk, group) = (&connected.disk, enter_io_cgroup()?);
    // What is left of a bio after a split passes the throttle again.
    split_writes(disk)?;
    group.limit_io(&disk.node(), &format!("wbps={BYTES_PER_SECOND}"))?;
    Cause::each(|cause| {
        let data = pattern(fastrand::u64(..), LENGTH);
        let (failover, started) = (Failover::prepare(&connected, cause), Instant::now());
        let start = |(index, chunk)| disk.start_write(PROBE + index * WRITE_SIZE, chunk);
        let writes: Vec<_> = data.chunks(WRITE_SIZE).enumerate().map(start).collect();
        failover.run()?;
        for write in writes {
            write.join("a write")??;
        }
        let least = secs((LENGTH / BYTES_PER_SECOND - 1) as u64);
        let took = started.elapsed();
        ensure!(took >= least, "the writes escaped the limit: {took:.1?}");
        connected.volume.expect(PROBE, &data)?;
        disk.expect(PROBE, &data)
    })?;
    expect_io_stat(&group, disk, "wbytes", 2 * LENGTH)?;
    expect_io_stat(&group, disk, "rbytes", 2 * LENGTH)
}

/// The limit drops to almost nothing while a write is on the path, so a second charge would stop it.
pub(super) fn io_max_charges_once(setup: Setup) -> Result<()> {
    let connected = connect(setup, 16 * MIB)?;
    let (disk, group) = (&connected.disk, enter_io_cgroup()?);
    let limit = |rate| group.limit_io(&disk.node(), &format!("wbps={rate}"));
    limit(16 * MIB)?;
    Cause::each(|cause| {
        let data = pattern(fastrand::u64(..), 2 * WRITE_SIZE);
        let mut failover = Failover::prepare(&connected, cause);
        let paid = disk.start_write(PROBE, &data[..WRITE_SIZE]);
        failover.wait_for(is_probe_write)?;
        limit(2)?;
        let resent = failover.run().and_then(|()| paid.join("the write"));
        let mut unpaid = disk.start_write(PROBE + WRITE_SIZE, &data[WRITE_SIZE..]);
        let escaped = unpaid.ends_within(stretch(secs(1)));
        // The process could not end with a bio in the throttle.
        limit(16 * MIB)?;
        resent.context("the write was charged again")??;
        ensure!(!escaped, "a new write escaped the limit");
        unpaid.join("the new write")??;
        connected.volume.expect(PROBE, &data)
    })?;
    expect_io_stat(&group, disk, "wios", 4)?;
    split_writes(disk)?;
    (disk.start_write(0, &pattern(1, WRITE_SIZE))).join("the split write")??;
    // The paths have lines too, and systemd adds them all up.
    let total = group.io_stat_total("wbytes")?;
    ensure!(
        total == 5 * WRITE_SIZE as u64,
        "the lines of io.stat add up to wbytes={total}"
    );
    Ok(())
}

/// A writer whose dirty pages cannot be cleaned for a while must wait, and then go on.
pub(super) fn memory_max(setup: Setup) -> Result<()> {
    const LIMIT: usize = 4 * MIB;
    let connected = connect(setup, 64 * MIB)?;
    let node = connected.disk.node();
    FileSystem::Ext4.make(&node)?;
    let mount = FileSystem::Ext4.mount(&node)?;
    // With `syncfs` below, this leaves no metadata to write. The path would hold that first, and
    // the writeback of data could not start.
    command::run(&format!(
        "mount -o remount,commit=600 {}",
        mount.point.display()
    ))?;
    // Writeback belongs to a cgroup only if that has both controllers.
    let group = Cgroup::create(&["io", "memory"])?;
    group.set("memory.max", LIMIT)?;
    let data = pattern(1, 2 * LIMIT);
    let mut files = Vec::new();
    Cause::each(|cause| {
        rustix::fs::syncfs(File::open(&mount.point)?)?;
        let name = format!("{cause:?}");
        let file = mount.point.join(&name);
        files.push(name);
        let mut writer = command::prepare(&format!("dd of={} bs=64k conv=fsync", file.display()))
            .stdin(Stdio::piped())
            .spawn()?;
        group.add(writer.id())?;
        let mut input = writer.stdin.take().context("no input pipe")?;
        let reclaims = group.statistic("memory.events", "max")?;

        let (failover, data) = (Failover::prepare(&connected, cause), data.clone());
        let mut feed = Task::spawn(move || {
            data.chunks(WRITE_SIZE).try_for_each(|chunk| {
                // This flushes the counts by which dirtying is throttled. They are otherwise seconds
                // old, in which time a writer can fill so small a cgroup and be killed.
                group.statistic("memory.stat", "file_dirty")?;
                anyhow::Ok(input.write_all(chunk)?)
            })
        });
        wait::until("the cgroup to have pages under writeback", || {
            (group.statistic("memory.stat", "file_writeback")).is_ok_and(|bytes| bytes > 0)
        })?;
        let has_waited = !feed.ends_within(secs(3));
        failover.run()?;
        let output = Task::spawn(move || writer.wait_with_output()).join("the writer")??;
        let (status, text) = (output.status, command::text(&output));
        ensure!(status.success(), "the writer ended with {status}: {text}");
        feed.join("the writer's input")??;
        ensure!(has_waited, "the writer did not wait for its dirty pages");
        ensure!(
            group.statistic("memory.events", "max")? > reclaims,
            "the writer never reached its limit"
        );
        Ok(())
    })?;
    let shortages = group.statistic("memory.events", "oom")?;
    ensure!(shortages == 0, "the cgroup ran out {shortages} times");
    expect_io_stat(&group, &connected.disk, "wbytes", files.len() * data.len())?;

    mount.unmount()?;
    FileSystem::Ext4.check(&node)?;
    let mount = FileSystem::Ext4.mount(&node)?;
    for name in files {
        expect_same(&fs::read(mount.point.join(name))?, &data)?;
    }
    mount.unmount()
}
