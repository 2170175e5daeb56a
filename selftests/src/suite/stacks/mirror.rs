// SPDX-License-Identifier: GPL-2.0

//! RAID-1 across two targets.

use super::failover::{connect, Cause, Failover};
use crate::suite::prelude::*;
use crate::system::stack;

/// The start of each leg, which has all that [`Load`] writes and none of md's own data.
const COMPARED: usize = 3 * MIB;

/// md drops a leg at its first error. So it must see none in a failover, and one when the leg's
/// target is gone.
pub(super) fn raid1(setup: Setup, options: &str) -> Result<()> {
    let first = connect(setup, 16 * MIB)?;
    let second = ConnectedDisk::connect(setup, "fast_io_fail_tmo=1")?;
    second.shorten_fences()?;
    let legs = [first.disk.node(), second.disk.node()];
    let array = Disk::open(stack::start_raid1(&[&legs[0], &legs[1]], options)?)?;
    let degraded = array.attribute("md/degraded");

    let mut load = Load::start(&array)?;
    Cause::each(|cause| {
        let failover = Failover::prepare(&first, cause).run();
        sysfs::expect(&degraded, 0).context("md dropped a leg")?;
        failover.and_then(|()| load.advance())
    })?;
    load.finish()?;
    sysfs::expect(&degraded, 0)?;
    let mirrored = second.volume.peek(0, COMPARED)?;
    first
        .volume
        .expect(0, &mirrored)
        .context("the legs differ")?;

    second.target.set_port_up(0, false)?;
    array.exercise().context("with one target gone")?;
    sysfs::expect(&degraded, 1)
}
