// SPDX-License-Identifier: GPL-2.0

//! Limited Retry and the Access Frequency of Read and Write commands.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use nvmeof_target::Kind;
use rustix::fs::{fadvise, Advice};

use crate::suite::prelude::*;
use crate::system::stack;

const PREFETCH: u32 = 7;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("read_ahead_has_hints", |s| read_ahead(s, false));
    tests.ours("read_ahead_with_metadata_has_hints", |s| {
        read_ahead(s, true)
    });
    tests
        .tcp("failfast_limits_retries", failfast)
        .needs(Feature::Stacking);
}

/// Checks that the commands of `kind` in `work` all have this Limited Retry and dword 13.
fn expect_hints(
    connected: &ConnectedDisk,
    kind: Kind,
    wanted: (bool, u32),
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (target, start) = (connected.target.userspace_target(), Instant::now());
    work()?;
    let records = target.records().into_iter();
    // Below this lie partition tables and md's superblock.
    let chosen = records.filter(|r| r.at >= start && r.kind == kind && r.command.lba() >= 256);
    let found: BTreeSet<_> = chosen
        .map(|r| (r.command.cdw12.get() >> 31 == 1, r.command.cdw13.get()))
        .collect();
    ensure!(found == [wanted].into(), "{kind:?} had {found:?}");
    Ok(())
}

/// Blocks with metadata take the longer way to their command.
fn read_ahead(setup: Setup, has_metadata: bool) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    target.subsystem().change_namespace(1, |namespace| {
        namespace.metadata = has_metadata.then(|| nvmeof_target::Metadata::new(8, 1));
    })?;
    let connected = ConnectedDisk {
        controllers: vec![target.connect(0, "")?],
        disk: volume.disk()?,
        volume,
        target,
    };
    let (disk, data) = (&connected.disk, pattern(1, 64 * KIB));
    let write = || Ok(disk.write(PROBE, &data)?);
    expect_hints(&connected, Kind::Write, (false, 0), write)?;
    let read = || disk.expect(PROBE, &data);
    expect_hints(&connected, Kind::Read, (false, 0), read)?;
    expect_hints(&connected, Kind::Read, (true, PREFETCH), || {
        let (cached, mut found) = (File::open(disk.node())?, vec![0; data.len()]);
        let length = (data.len() as u64).try_into().ok();
        fadvise(&cached, PROBE as u64, length, Advice::WillNeed)?;
        cached.read_exact_at(&mut found, PROBE as u64)?;
        expect_same(&found, &data)
    })
}

/// md asks for it while the other leg can serve.
fn failfast(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let second = connected.target.add(Volume::new(2))?.disk()?;
    let legs = [connected.disk.node(), second.node()];
    let mirror = Disk::open(stack::start_raid1(&[&legs[0], &legs[1]], "--failfast")?)?;
    let data = pattern(1, 4 * KIB);
    let write = || Ok(mirror.write(PROBE, &data)?);
    expect_hints(&connected, Kind::Write, (true, 0), write)?;
    let read = || mirror.expect(PROBE, &data);
    expect_hints(&connected, Kind::Read, (true, 0), read)
}
