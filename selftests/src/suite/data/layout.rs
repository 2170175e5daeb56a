// SPDX-License-Identifier: GPL-2.0

//! I/O reaches the right namespace, partition and block.

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .both("many_namespaces", many_namespaces)
        .limit_secs(180);
    tests.both("partitions", partitions).debug();
    tests.both("blocks_beyond_32_bits", blocks_beyond_32_bits);
}

fn many_namespaces(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let nsids = (1..=scaled(23, 3)).chain([1000]);
    let volumes = nsids
        .map(|nsid| target.add(Volume::new(nsid).with_size(64 * KIB + 4 * KIB * nsid as usize)))
        .collect::<Result<Vec<_>>>()?;
    let controller = target.connect(0, "")?;
    for volume in &volumes {
        let disk = volume.disk()?;
        sysfs::expect(disk.attribute("nsid"), volume.nsid)?;
        ensure!(
            disk.size()? == volume.size,
            "{} has the wrong size",
            disk.name
        );
        disk.write(32 * KIB, &pattern(volume.nsid.into(), 4 * KIB))?;
    }
    for volume in &volumes {
        volume.expect(32 * KIB, &pattern(volume.nsid.into(), 4 * KIB))?;
    }
    let paths = controller.paths().len();
    ensure!(
        paths == volumes.len(),
        "{paths} paths to {} namespaces",
        volumes.len()
    );
    Ok(())
}

/// A DOS partition table whose entries are given as (first block, blocks).
fn partition_table(partitions: &[(u32, u32)]) -> [u8; 512] {
    const LINUX: u8 = 0x83;
    let mut sector = [0; 512];
    for (entry, (start, length)) in sector[446..510].chunks_mut(16).zip(partitions) {
        entry[4] = LINUX;
        entry[8..12].copy_from_slice(&start.to_le_bytes());
        entry[12..].copy_from_slice(&length.to_le_bytes());
    }
    sector[510..].copy_from_slice(&[0x55, 0xaa]);
    sector
}

fn partitions(setup: Setup) -> Result<()> {
    const PARTITIONS: [(u32, u32); 2] = [(256, 100), (1024, 300)];
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    volume.poke(0, &partition_table(&PARTITIONS))?;
    let controller = target.connect(0, "")?;
    let disk = volume.disk()?;
    for (number, (start, length)) in (1..).zip(PARTITIONS) {
        let partition = Disk::open(&format!("{}p{number}", disk.name))?;
        let (start, length) = (start as usize * 4096, length as usize * 4096);
        ensure!(
            partition.size()? == length,
            "{} has the wrong size",
            partition.name
        );
        let data = pattern(number, 8 * KIB);
        partition.write(length - data.len(), &data)?;
        volume.expect(start + length - data.len(), &data)?;
        // A reset must neither lose the partition nor apply its offset twice.
        controller.reset()?;
        partition.expect(length - data.len(), &data)?;
    }
    Ok(())
}

fn blocks_beyond_32_bits(setup: Setup) -> Result<()> {
    let volume = Volume::new(1).with_size(17 << 40);
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "")?;
    ensure!(
        connected.disk.size()? == connected.volume.size,
        "the size is {}",
        connected.disk.size()?
    );
    let data = pattern(1, 8 * KIB);
    for offset in [(16 << 40) - 4 * KIB, connected.volume.size - data.len()] {
        connected.disk.write(offset, &data)?;
        connected.volume.expect(offset, &data)?;
        connected.disk.expect(offset, &data)?;
    }
    Ok(())
}
