// SPDX-License-Identifier: GPL-2.0

//! Metadata and protection information. nvmet has them only on real RDMA adapters.

use std::fs;

use nvmeof_target::proto::metadata::PROTECTION_ACTION;
use nvmeof_target::Metadata;
use rustix::fs::{fallocate, FallocateFlags};
use rustix::io::Errno;

use super::python::Python;
use super::{add_configured, connect, target_with, wait_for_line};
use crate::fixture::Transport;
use crate::host::fabrics::expect_errno;
use crate::host::Aligned;
use crate::suite::prelude::*;
use crate::system::memory;
use crate::system::stack::FileSystem;

const BLOCK: usize = 4 * KIB;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("metadata_formats", formats);
    tests.ours("metadata_fails_over", failover).debug();
    tests.ours("metadata_of_the_user", of_the_user).debug();
    tests.ours("metadata_under_ext4", file_system);
    tests.ours("metadata_left_to_the_target", left_to_the_target);
    tests.tcp("metadata_changes", reformatted);
    let (ours, rxe) = (Backend::Userspace, Transport::Rxe);
    tests.only(ours, rxe, "metadata_on_mixed_paths", mixed_paths);
    tests
        .only(ours, rxe, "metadata_without_memory", without_memory)
        .needs(Feature::FaultInjection)
        .debug();
}

fn connect_protected(setup: Setup, paths: usize, options: &str) -> Result<ConnectedDisk> {
    let target = target_with(setup, paths)?;
    let volume = add_configured(&target, Volume::new(1), |namespace| {
        namespace.metadata = Some(Metadata::new(8, 1));
    })?;
    connect(target, volume, options)
}

fn leaves_it_to_the_target(request: &Request) -> bool {
    (is_read(request) || is_write(request))
        && request.command().cdw12.get() & PROTECTION_ACTION != 0
}

/// Block size, metadata size, type, whether first, whether the guard is long, and the profile.
const FORMATS: &[(u32, u16, u8, bool, bool, &str)] = &[
    (512, 8, 1, false, false, "T10-DIF-TYPE1-CRC"),
    (4096, 64, 2, false, false, "T10-DIF-TYPE1-CRC"),
    (4096, 16, 3, true, false, "T10-DIF-TYPE3-CRC"),
    (4096, 16, 1, false, true, "EXT-DIF-TYPE1-CRC64"),
    (512, 32, 3, false, true, "EXT-DIF-TYPE3-CRC64"),
    (4096, 12, 0, false, false, "nop"),
];

fn formats(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    // PDUs then end in the middle of blocks and of metadata.
    target.port(0).configure(|port| {
        (port.tcp.max_c2h_data, port.tcp.max_h2c_data) = (4100, 4100);
    })?;
    let mut volumes = Vec::new();
    for (nsid, &(block_size, size, kind, first, long, _)) in (1..).zip(FORMATS) {
        let mut metadata = Metadata::new(size, kind);
        (metadata.protection_first, metadata.long_guard) = (first, long);
        let volume = Volume::new(nsid).with_block_size(block_size);
        volumes.push(add_configured(&target, volume, |namespace| {
            namespace.metadata = Some(metadata)
        })?);
    }
    let stripped = CommandCounter::watching(&target.hooks(), leaves_it_to_the_target);
    let is_tcp = setup.transport == Transport::Tcp;
    target.connect(0, if is_tcp { DIGESTS } else { "" })?;
    for (volume, &(_, size, kind, .., profile)) in volumes.iter().zip(FORMATS) {
        let check = || {
            let disk = volume.disk()?;
            sysfs::expect(disk.attribute("integrity/format"), profile)?;
            sysfs::expect(disk.attribute("metadata_bytes"), size)?;
            // The first format's is more than one command can carry.
            let length = if volume.nsid == 1 { MIB } else { 72 * KIB };
            let data = pattern(size.into(), length);
            disk.write(MIB, &data)?;
            volume.expect(MIB, &data)?;
            disk.expect(MIB, &data)?;
            let zero = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(disk.file(), zero, MIB as u64, 2 * BLOCK as u64)?;
            disk.expect(MIB - BLOCK, &[0; 3 * BLOCK])?;
            match kind {
                0 => Ok(()),
                _ => expect_corruption_noticed(&target, volume, &disk),
            }
        };
        check().with_context(|| format!("NSID {}", volume.nsid))?;
    }
    ensure!(
        stripped.count() == 0,
        "the target was left to protect the data"
    );
    Ok(())
}

fn expect_corruption_noticed(target: &TestTarget, volume: &Volume, disk: &Disk) -> Result<()> {
    let data = pattern(2, 2 * BLOCK);
    disk.write(PROBE, &data)?;
    let probe = (volume.nsid, PROBE as u64 / u64::from(volume.block_size));
    let is_probe = move |r: &Request| is_read(r) && (r.nsid(), r.command().lba()) == probe;
    // The target has checked this block and found it good, so only the host can notice.
    let on_the_way =
        CommandCounter::editing(&target.hooks(), is_probe, |data| data[BLOCK + 200] ^= 1);
    expect_errno(disk.read(PROBE, data.len()), Errno::ILSEQ).context("corrupted on the way")?;
    drop(on_the_way);
    disk.expect(PROBE, &data)?;
    volume.poke(PROBE + BLOCK, &[!data[BLOCK]])?;
    expect_errno(disk.read(PROBE, data.len()), Errno::ILSEQ).context("corrupted on the medium")
}

fn failover(setup: Setup) -> Result<()> {
    let connected = connect_protected(setup, 2, "")?;
    connected.shorten_fences()?;
    let data = pattern(1, 6 * BLOCK);
    connected.disk.write(0, &data)?;
    let lost = CommandCounter::applying(
        &connected.target.port(0).hooks(),
        |r| is_read(r) || is_write(r),
        || Action::Drop,
    );
    // A buffer whose pages end in the middle of blocks.
    let mut buffer = Aligned::filled(0, data.len() + 100);
    buffer[100..].copy_from_slice(&data);
    let disk = connected.disk.clone();
    let write = Task::spawn(move || rustix::io::pwrite(disk.file(), &buffer[100..], PROBE as u64));
    let read = connected.disk.start_read(0, data.len());
    lost.wait_for(2)?;
    connected.a().delete()?;
    expect_same(&read.join("the read")??, &data)?;
    ensure!(write.join("the write")?? == data.len(), "a short write");
    connected.volume.expect(PROBE, &data)?;
    connected.disk.expect(PROBE, &data)?;
    expect_corruption_noticed(&connected.target, &connected.volume, &connected.disk)
}

/// io_uring lets a program give and take the protection information itself.
fn of_the_user(setup: Setup) -> Result<()> {
    const ALL_CHECKS: u64 = 0b111;
    const EILSEQ: i64 = -84;

    let connected = connect_protected(setup, 1, "")?;
    let mut python = Python::open(&connected.disk)?;
    let tagged = [8192, 0, 0x1234, 50, 0, 0x1234, 51];
    python.expect("transfer", &[1, 50, ALL_CHECKS, 0x1234], &tagged)?;
    python.expect("transfer", &[0, 50, ALL_CHECKS, 0x1234], &tagged)?;
    python.expect("transfer", &[0, 50, ALL_CHECKS, 0x4321], &[EILSEQ])?;
    python.expect("transfer", &[1, 50, ALL_CHECKS, 0x4321, 0xbad], &[EILSEQ])?;
    let namespace = connected
        .target
        .subsystem()
        .namespace(1)
        .context("no namespace")?;
    let stored = namespace.metadata.context("no metadata")?.read(51, 1)?;
    expect_same(&stored, &[0, 0, 0x12, 0x34, 0, 0, 0, 51])
}

/// Buffered I/O, merged requests, flushes and discards.
fn file_system(setup: Setup) -> Result<()> {
    let connected = connect_protected(setup, 1, "")?;
    let (node, data) = (connected.disk.node(), pattern(1, MIB + 5));
    FileSystem::Ext4.make(&node)?;
    let mount = FileSystem::Ext4.mount(&node)?;
    fs::write(mount.point.join("file"), &data)?;
    mount.unmount()?;
    let mount = FileSystem::Ext4.mount(&node)?;
    expect_same(&fs::read(mount.point.join("file"))?, &data)?;
    mount.unmount()?;
    ensure!(
        connected.target.port(0).counters().failed == 0,
        "the target refused a command"
    );
    Ok(())
}

fn left_to_the_target(setup: Setup) -> Result<()> {
    let connected = connect_protected(setup, 1, "")?;
    let stripped = CommandCounter::watching(&connected.target.hooks(), leaves_it_to_the_target);
    let data = pattern(1, 2 * BLOCK);
    sysfs::write(connected.disk.attribute("integrity/write_generate"), 0)?;
    connected.disk.write(PROBE, &data)?;
    connected.disk.expect(PROBE, &data)?;
    ensure!(
        stripped.count() == 1,
        "{} commands had PRACT",
        stripped.count()
    );

    // With `read_verify` off, a block that fails its guard check can still be read.
    connected.volume.poke(PROBE, &[!data[0]])?;
    sysfs::write(connected.disk.attribute("integrity/read_verify"), 0)?;
    expect_same(&connected.disk.read(PROBE, data.len())?[1..], &data[1..])
}

/// I/O that was prepared for one format must not meet another.
fn reformatted(setup: Setup) -> Result<()> {
    let connected = connect_protected(setup, 1, "")?;
    let reformat = |metadata| {
        let subsystem = connected.target.subsystem();
        subsystem.change_namespace(1, |namespace| namespace.metadata = Some(metadata))
    };
    reformat(Metadata::new(16, 3))?;
    wait::until("the old disk to go", || !connected.disk.exists())?;
    connected.disk.expect_read_error()?;
    let disk = connected.volume.disk()?;
    sysfs::expect(disk.attribute("metadata_bytes"), 16)?;
    disk.exercise()?;

    let mut log = KernelLog::from_now()?;
    reformat(Metadata::new(256, 1))?;
    wait_for_line(&mut log, "more than 255 bytes of metadata")?;
    wait::until("the disk to go", || !disk.exists())
}

/// Whichever transport made the disk, the other joins it and carries the same metadata.
fn mixed_paths(setup: Setup) -> Result<()> {
    let mut target = target_with(setup, 1)?;
    target.add_port_over(Transport::Tcp)?;
    let volume = add_configured(&target, Volume::new(1), |namespace| {
        namespace.metadata = Some(Metadata::new(16, 1));
    })?;
    let mut controller = target.connect(0, "")?;
    let disk = volume.disk()?;
    for (seed, port) in [(1, 1), (2, 0)] {
        let data = pattern(seed, MIB);
        disk.write(0, &data)?;
        let next = target.connect(port, "")?;
        next.path(1)?.wait_for_ana("optimized")?;
        std::mem::replace(&mut controller, next).delete()?;
        disk.expect(0, &data)?;
        expect_corruption_noticed(&target, &volume, &disk)?;
    }
    Ok(())
}

/// Over RDMA, data and metadata are interleaved in a bounce buffer. With every atomic allocation
/// failing, the submitter has only the controller's reserved one.
fn without_memory(setup: Setup) -> Result<()> {
    let connected = connect_protected(setup, 1, "")?;
    let (disk, data) = (connected.disk.clone(), pattern(1, MIB));
    memory::fail_exposed_atomic_allocations(100)?;
    let written = data.clone();
    let task = Task::spawn(move || {
        memory::expose_thread_to_failures()?;
        disk.write(0, &written)?;
        disk.expect(0, &written)?;
        disk.expect(MIB, &[0; BLOCK])
    });
    task.join("the I/O")??;
    memory::stop_failing_allocations()?;
    ensure!(memory::failed_allocations()? > 0, "no allocation failed");
    connected.volume.expect(0, &data)
}
