// SPDX-License-Identifier: GPL-2.0

//! Data arrives through bounce buffers, whatever the adapter's limits.

use std::os::unix::fs::FileExt;

use super::Tests;
use crate::host::Aligned;
use crate::suite::data::sweep;
use crate::suite::prelude::*;
use crate::system::dma;

pub(super) const TESTS: Tests = &[
    ("reads_are_bounced", reads_are_bounced),
    ("unaligned_buffers", unaligned_buffers),
    ("one_send_segment", |s| limited(s, "max_send_sge", 1)),
    ("two_send_segments", |s| limited(s, "max_send_sge", 2)),
    ("small_regions", |s| limited(s, "max_region_pages", 10)),
    ("short_work_queues", |s| limited(s, "max_qp_wr", 64)),
    // The driver then does without what it has for rxe, as it does on hardware.
    ("unknown_adapter", |s| limited(s, "driver_id", 0)),
];

/// Were they not, the other tests would be blind.
fn reads_are_bounced(setup: Setup) -> Result<()> {
    const LENGTH: usize = 64 * KIB;
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.wait_for_partition_scan()?;
    let data = connected.fill_probe(LENGTH)?;
    let held = HeldCommand::set(&connected.target.hooks(), is_probe_read);
    let read = connected.disk.start_read(PROBE, LENGTH);
    let request = held.caught()?;
    let during = dma::bounce_slots()?;
    request.resume();
    expect_same(&read.join("the read")??, &data)?;
    let freed = during.saturating_sub(dma::bounce_slots()?) as usize * 2 * KIB;
    ensure!(freed >= LENGTH, "the read's end freed {freed} bytes");
    Ok(())
}

/// A bounce buffer does not keep the offset within a page, which a region needs.
fn unaligned_buffers(setup: Setup) -> Result<()> {
    let volume = Volume::new(1).with_block_size(512);
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "")?;
    let (disk, volume) = (connected.disk.clone(), connected.volume.clone());
    let transfers = move || {
        for (offset, length) in [(4, 4 * KIB), (512, 64 * KIB), (3584, 300 * KIB + 512)] {
            let mut wanted = pattern(offset as u64, offset + length + 512);
            let (mut memory, range) = (Aligned::copy_of(&wanted), offset..offset + length);
            disk.file().write_all_at(&memory[range.clone()], 0)?;
            volume.expect(0, &wanted[range.clone()])?;
            wanted[range.clone()].reverse();
            volume.poke(0, &wanted[range.clone()])?;
            disk.file().read_exact_at(&mut memory[range], 0)?;
            expect_same(&memory, &wanted)?;
        }
        Ok(())
    };
    connected.expect_no_reconnect(|| Task::spawn(transfers).join("the transfers")?)
}

fn limited(setup: Setup, limit: &str, value: u64) -> Result<()> {
    // The target finds its adapter first.
    let target = TestTarget::new(setup, 1)?;
    dma::set(limit, value)?;
    let connected = ConnectedDisk::on(target, Volume::new(1).with_block_size(512), "")?;
    sweep(&connected, 2 * MIB)?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    for _ in 0..3 {
        connected.a().reset()?;
        load.advance()?;
    }
    load.finish()
}
