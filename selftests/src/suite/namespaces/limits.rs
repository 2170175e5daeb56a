// SPDX-License-Identifier: GPL-2.0

//! Atomic writes, the limits of discards and of zeroing, and namespaces that are full or protected.

use std::fs;
use std::io::{self, IoSlice};

use nvmeof_target::proto::opcode::cns;
use nvmeof_target::{Hooks, Kind};
use rustix::fs::{fallocate, FallocateFlags};
use rustix::io::{pwritev2, Errno, ReadWriteFlags};
use rustix::mount::{mount, MountFlags};

use super::{add_configured, connect, target_with};
use crate::host::fabrics::expect_errno;
use crate::host::Aligned;
use crate::suite::prelude::*;
use crate::system::scratch;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("atomic_writes", atomic_writes);
    tests.ours("atomic_writes_with_metadata", atomic_writes_with_metadata);
    tests.on(Backend::Nvmet, "atomic_blocks", atomic_blocks);
    tests.ours("discard_limits", discard_limits);
    tests.both("thin_and_full", thin_and_full);
    tests.both("write_protection_changes", write_protection);
}

pub(super) fn write_atomically(disk: &Disk, offset: usize, data: &[u8]) -> io::Result<usize> {
    const ATOMIC: ReadWriteFlags = ReadWriteFlags::from_bits_retain(0x40);

    let data = Aligned::copy_of(data);
    Ok(pwritev2(
        disk.file(),
        &[IoSlice::new(&data)],
        offset as u64,
        ATOMIC,
    )?)
}

pub(super) fn expect_queue(disk: &Disk, limits: &[(&str, usize)]) -> Result<()> {
    let expect = |(name, value): &(&str, usize)| {
        sysfs::expect(disk.attribute(&format!("queue/{name}")), value)
    };
    limits.iter().try_for_each(expect)
}

/// Has the namespace report NAWUPF and NABSPF, here in blocks.
pub(super) fn report_atomics(hooks: &Hooks, unit: u8, boundary: u8) -> CommandCounter {
    CommandCounter::editing(hooks, is_identify_namespace, move |id| {
        (id[24], id[36], id[44]) = (id[24] | 0b10, unit - 1, boundary - 1);
    })
}

/// TCP has RDMA's limit for blocks with metadata, so that a later RDMA path cannot lower it.
fn atomic_writes_with_metadata(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    let volume = add_configured(&target, Volume::new(1), |namespace| {
        namespace.metadata = Some(nvmeof_target::Metadata::new(8, 1));
    })?;
    let _atomics = report_atomics(&target.hooks(), 64, 64);
    target.connect(0, "")?;
    let (disk, data) = (volume.disk()?, pattern(1, 64 * KIB));
    let limits = [
        ("atomic_write_max_bytes", 124 * KIB),
        ("atomic_write_unit_max_bytes", data.len()),
    ];
    expect_queue(&disk, &limits)?;
    write_atomically(&disk, 0, &data)?;
    disk.expect(0, &data)
}

fn atomic_writes(setup: Setup) -> Result<()> {
    let target = target_with(setup, 2)?;
    let volume = target.add(Volume::new(1))?;
    let _a = report_atomics(&target.port(0).hooks(), 24, 32);
    let b = report_atomics(&target.port(1).hooks(), 32, 8);
    let a = target.connect(0, "")?;
    let disk = volume.disk()?;
    let expect_limits = |most, unit, boundary| {
        let limits = [
            ("atomic_write_unit_min_bytes", 4 * KIB),
            ("atomic_write_unit_max_bytes", unit * KIB),
            ("atomic_write_max_bytes", most * KIB),
            ("atomic_write_boundary_bytes", boundary * KIB),
        ];
        expect_queue(&disk, &limits)
    };
    expect_limits(96, 64, 128)?;
    sysfs::write(disk.attribute("queue/max_sectors_kb"), 8)?;
    let (writes, data) = (
        CommandCounter::watching(&target.hooks(), is_write),
        pattern(1, 64 * KIB),
    );
    write_atomically(&disk, PROBE, &data)?;
    ensure!(
        writes.count() == 1,
        "an atomic write took {} commands",
        writes.count()
    );
    volume.expect(PROBE, &data)?;

    // A write that was within the first path's NAWUPF fails, unsplit, on a path with a smaller one.
    let held = HeldCommand::set(&target.hooks(), is_probe_write);
    let waiting = disk.clone();
    let write = Task::spawn(move || write_atomically(&waiting, PROBE, &[7; 64 * KIB]));
    let request = held.caught()?;
    let second = target.connect(1, "")?;
    second.path(1)?.wait_for_ana("non-optimized")?;
    wait::until("the smaller limits", || expect_limits(32, 32, 32).is_ok())?;
    target.set_ana(0, 1, Ana::Inaccessible)?;
    a.path(1)?.wait_for_ana("inaccessible")?;
    request.reply(Status::ANA_INACCESSIBLE);
    expect_errno(write.join("the write")?, Errno::INVAL)?;
    expect_errno(write_atomically(&disk, PROBE, &[7; 64 * KIB]), Errno::INVAL)?;
    volume.expect(PROBE, &data)?;

    // The block layer knows only boundaries that are a power of two.
    drop(b);
    let _b = report_atomics(&target.port(1).hooks(), 8, 12);
    second.set("rescan_controller", 1)?;
    wait::until("atomic writes of one block", || {
        expect_limits(4, 4, 128).is_ok()
    })
}

fn atomic_blocks(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::on(
        TestTarget::new(setup, 1)?,
        Volume::new(1).with_block_size(2048),
        "",
    )?;
    expect_queue(&connected.disk, &[("atomic_write_unit_max_bytes", 2048)])?;
    write_atomically(&connected.disk, PROBE, &[1; 2048])?;
    expect_errno(
        write_atomically(&connected.disk, PROBE, &[2; 4096]),
        Errno::INVAL,
    )?;
    connected.volume.expect(PROBE, &[1; 2048])
}

fn discard_limits(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    let (volume, hooks) = (target.add(Volume::new(1))?, target.hooks());
    let identify = |cns| move |request: &Request| request.kind() == Kind::Identify(cns);
    // WZSL is 32 KiB; DMRL is 1, DMRSL 48 blocks and DMSL 32. ONCS does not name the commands.
    let _limits = CommandCounter::editing(&hooks, identify(cns::COMMAND_SET_CONTROLLER), |id| {
        (id[1], id[3], id[4], id[8]) = (3, 1, 48, 32);
    });
    let _commands = CommandCounter::editing(&hooks, is_identify_controller, |id| id[520] = 0);
    let _large = CommandCounter::editing(&hooks, is_identify_namespace, |id| id[24] |= 0x20);
    // NPDGL is valid from NVMe 2.1 on.
    let _version = CommandCounter::editing(&hooks, is_identify_controller, |id| id[81] = 1);
    let granularity = |blocks| {
        CommandCounter::editing(&hooks, identify(cns::COMMAND_SET_NAMESPACE), move |id| {
            id[268] = blocks
        })
    };
    let npdgl = granularity(16);
    let connected = connect(target, volume, "")?;
    let limits = [
        ("discard_max_hw_bytes", 128 * KIB),
        ("discard_granularity", 64 * KIB),
        ("write_zeroes_max_bytes", 32 * KIB),
        ("write_zeroes_unmap_max_hw_bytes", 32 * KIB),
    ];
    expect_queue(&connected.disk, &limits)?;

    // A granularity above the limit must not lift the limit.
    drop(npdgl);
    let _npdgl = granularity(64);
    connected.a().set("rescan_controller", 1)?;
    wait::until("the granularity to be dropped", || {
        expect_queue(&connected.disk, &[("discard_granularity", 4 * KIB)]).is_ok()
    })?;
    connected.volume.poke(0, &pattern(1, MIB))?;
    command::run(&format!(
        "blkdiscard -f -l 512K {}",
        connected.disk.node().display()
    ))?;
    let zero = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    fallocate(connected.disk.file(), zero, 512 << 10, 512 << 10)?;
    let counters = connected.target.port(0).counters();
    let commands = (counters.discards, counters.write_zeroes);
    ensure!(
        commands == (4, 16),
        "{commands:?} discards and writes of zeroes"
    );
    connected.volume.expect(0, &vec![0; MIB])
}

fn thin_and_full(setup: Setup) -> Result<()> {
    let pool = scratch::path("pool");
    fs::create_dir(&pool)?;
    mount("tmpfs", &pool, "tmpfs", MountFlags::empty(), c"size=256k")?;
    let volume = Volume {
        file: pool.join("volume"),
        ..Volume::new(1)
    };
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "")?;
    let data = pattern(1, 256 * KIB);
    connected.expect_no_reconnect(|| {
        connected.disk.write(0, &data)?;
        expect_errno(connected.disk.write(PROBE, &data[..4 * KIB]), Errno::NOSPC)?;
        connected.disk.expect(0, &data)?;
        command::run(&format!(
            "blkdiscard -f -l 64K {}",
            connected.disk.node().display()
        ))?;
        Ok(connected.disk.write(PROBE, &data[..64 * KIB])?)
    })
}

fn write_protection(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let becomes = |protected: bool| {
        wait::until("the disk's flag to follow", || {
            sysfs::expect(connected.disk.attribute("ro"), u8::from(protected)).is_ok()
        })
    };
    for protected in [true, false] {
        if connected.target.is_scriptable() {
            // With no event, the refused write starts a scan. Lifting the protection needs a
            // rescan.
            let subsystem = connected.target.subsystem().quietly();
            subsystem.change_namespace(1, |namespace| namespace.write_protected = protected)?;
            match protected {
                true => expect_errno(connected.disk.write(0, &[1; 4 * KIB]), Errno::IO)?,
                false => connected.a().set("rescan_controller", 1)?,
            }
        } else {
            let (node, value) = (connected.a().node(), u8::from(protected));
            command::run(&format!("nvme set-feature {node} -n 1 -f 0x84 -V {value}"))?;
        }
        becomes(protected)?;
        if protected {
            expect_errno(connected.disk.write(0, &[1; 4 * KIB]), Errno::PERM)?;
            connected.disk.expect(0, &[0; 4 * KIB])?;
        }
    }
    connected.disk.exercise()
}
