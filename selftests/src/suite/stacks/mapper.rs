// SPDX-License-Identifier: GPL-2.0

//! LVM and dm-crypt.

use std::fs;

use super::failover::{connect, Cause, Failover};
use crate::suite::prelude::*;
use crate::system::mapper::{self, VolumeGroup};
use crate::system::scratch;

/// dm-crypt then decrypts in the context in which the driver ends a read.
pub(super) const NO_WORKQUEUES: &str = "--perf-no_read_workqueue --perf-no_write_workqueue";

/// LVM's own writes meet the first failover, and a suspend the second.
pub(super) fn lvm(setup: Setup) -> Result<()> {
    let connected = connect(setup, 16 * MIB)?;
    let group = VolumeGroup::create(&connected.disk.node())?;
    let name = group.add_volume(4 * MIB)?;
    let volume = Disk::open(&mapper::disk_name(&name)?)?;
    let mut load = Load::start(&volume)?;

    let mut failover = Failover::prepare(&connected, Cause::Ana);
    let extension = Task::spawn(move || group.resize_volume(8 * MIB));
    failover.wait_for(|write| write.command().lba() < (VolumeGroup::DATA_OFFSET / 4096) as u64)?;
    failover.run()?;
    extension.join("lvextend")??;
    load.advance()?;

    let (offset, data) = (6 * MIB, pattern(1, 64 * KIB));
    let mut failover = Failover::prepare(&connected, Cause::Connection);
    let write = volume.start_write(offset, &data);
    let wanted = data.clone();
    failover.wait_for(move |write| write.data() == wanted)?;
    let suspended = name.clone();
    let mut suspend = Task::spawn(move || mapper::dmsetup("suspend", &suspended));
    ensure!(
        !suspend.ends_within(stretch(millis(500))),
        "the suspend did not wait for the writes"
    );
    failover.run()?;
    suspend.join("the suspend")??;
    // A snapshot would be taken now.
    (connected.volume).expect(VolumeGroup::DATA_OFFSET + offset, &data)?;
    mapper::dmsetup("resume", &name)?;
    write.join("the write to the new extents")??;
    load.advance()?;
    load.finish()
}

/// The pages of a write are dm-crypt's own, which it frees as soon as the bio ends.
pub(super) fn dm_crypt(setup: Setup, options: &str) -> Result<()> {
    let connected = connect(setup, 16 * MIB)?;
    let key = scratch::path("key");
    fs::write(&key, pattern(0, mapper::KEY_SIZE))?;
    let disk = Disk::open(&mapper::open_encrypted(
        &connected.disk.node(),
        &key,
        options,
    )?)?;
    let mut load = Load::start(&disk)?;
    Cause::each(|cause| {
        let plain = pattern(fastrand::u64(..), 64 * KIB);
        let mut failover = Failover::prepare(&connected, cause);
        let write = disk.start_write(PROBE, &plain);
        let sent = failover.wait_for(is_probe_write)?.data().to_vec();
        ensure!(!plain.starts_with(&sent), "the target got plain text");
        failover.run()?;
        write.join("the write")??;
        connected.volume.expect(PROBE, &sent)?;
        disk.expect(PROBE, &plain)?;
        load.advance()
    })?;
    load.finish()
}
