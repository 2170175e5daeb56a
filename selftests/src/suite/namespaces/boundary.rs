// SPDX-License-Identifier: GPL-2.0

//! The optimal I/O boundary (NOIOB).

use nvmeof_target::{Hooks, Kind, Zones};

use super::limits::{expect_queue, report_atomics, write_atomically};
use super::{add_configured, connect, target_with};
use crate::suite::prelude::*;

const BLOCK: usize = 4 * KIB;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("io_boundary_splits", splits).debug();
    tests.tcp("io_boundary_of_a_later_path", later_path);
    tests.tcp("io_boundary_is_ignored", ignored);
    tests.tcp("io_boundary_limits_atomic_writes", atomic_writes);
}

fn report(hooks: &Hooks, blocks: u8) -> CommandCounter {
    CommandCounter::editing(hooks, is_identify_namespace, move |id| id[46] = blocks)
}

/// Writes and reads 24 blocks, from 2 before [`PROBE`], and checks the blocks in each command.
fn expect_commands(connected: &ConnectedDisk, wanted: &[u32]) -> Result<()> {
    let (offset, data, start) = (PROBE - 2 * BLOCK, pattern(1, 24 * BLOCK), Instant::now());
    connected.disk.write(offset, &data)?;
    connected.disk.expect(offset, &data)?;
    let mut records = connected.target.userspace_target().records();
    records.retain(|r| r.at >= start && r.command.lba() >= (offset / BLOCK) as u64);
    records.sort_by_key(|record| record.command.lba());
    for kind in [Kind::Write, Kind::Read] {
        let chosen = records.iter().filter(|record| record.kind == kind);
        let found: Vec<_> = chosen.map(|record| record.command.blocks()).collect();
        ensure!(found == wanted, "{kind:?} took commands of {found:?}");
    }
    Ok(())
}

fn splits(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    let _noiob = report(&target.hooks(), 16);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    expect_queue(&connected.disk, &[("chunk_sectors", 128)])?;
    let path = connected.a().path(1)?;
    sysfs::expect(path.directory.join("queue/chunk_sectors"), 128)?;
    expect_commands(&connected, &[2, 16, 6])
}

fn later_path(setup: Setup) -> Result<()> {
    let target = target_with(setup, 2)?;
    let _noiob = report(&target.port(1).hooks(), 8);
    let volume = target.add(Volume::new(1))?;
    let connected = connect(target, volume, "")?;
    expect_queue(&connected.disk, &[("chunk_sectors", 64)])?;
    connected.set_ana(0, Ana::Inaccessible)?;
    expect_commands(&connected, &[2, 8, 8, 6])
}

/// One that is no power of two, and one on a namespace whose chunks are its zones.
fn ignored(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    let _odd = report(&target.hooks(), 12);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    expect_queue(&connected.disk, &[("chunk_sectors", 0)])?;
    expect_commands(&connected, &[24])?;

    let target = target_with(setup, 1)?;
    let _noiob = report(&target.hooks(), 16);
    let zoned = add_configured(&target, Volume::new(1), |namespace| {
        namespace.zones = Some(Zones::new(256));
    })?;
    expect_queue(
        &connect(target, zoned, "")?.disk,
        &[("chunk_sectors", 2048)],
    )
}

/// The block layer warns of a larger atomic write, and then offers none.
fn atomic_writes(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    let hooks = target.hooks();
    let _edits = (report(&hooks, 8), report_atomics(&hooks, 32, 32));
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    let data = pattern(1, 8 * BLOCK);
    expect_queue(&connected.disk, &[("atomic_write_max_bytes", data.len())])?;
    write_atomically(&connected.disk, PROBE, &data)?;
    connected.volume.expect(PROBE, &data)
}
