// SPDX-License-Identifier: GPL-2.0

//! One queue on a slow link, shared by I/O of all sizes and priority classes.

use nvmeof_target::Kind;

use crate::host::fio;
use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;

const BLOCK: usize = 4 * KIB;
const IDLE_END: usize = 4 * MIB;
const REAL_TIME_END: usize = 8 * MIB;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("priority_classes", priority_classes);
}

/// The idle writer has all its data queued from the start, and the real-time one half of it, so
/// without priorities the real-time one would end last. The small reads make the driver limit the
/// size of its H2CData PDUs.
fn priority_classes(setup: Setup) -> Result<()> {
    let namespace = NetNamespace::create()?;
    let connected = namespace.enter(|| {
        let volume = Volume::new(1).with_block_size(BLOCK as u32);
        ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "nr_io_queues=1")
    })?;
    namespace.limit_rate("40mbit")?;
    connected.expect_no_reconnect(|| {
        fio(&format!(
            "--filename={} --rw=write --direct=1 --ioengine=libaio --bs=1m --size=4m \
             --name=idle --prioclass=3 --iodepth=4 \
             --name=real-time --prioclass=1 --iodepth=2 --offset={IDLE_END} \
             --name=small --bs=4k --size=32k --verify_backlog=1 --offset={REAL_TIME_END}",
            connected.disk.node().display()
        ))
    })?;
    let records = connected.target.port(0).records();
    let large_writes: Vec<usize> = records
        .iter()
        .filter(|record| record.kind == Kind::Write)
        .map(|record| record.command.lba() as usize * BLOCK)
        .filter(|offset| *offset < REAL_TIME_END)
        .collect();
    ensure!(
        large_writes.last().is_some_and(|last| *last < IDLE_END),
        "the writes ended in the order {large_writes:?}"
    );
    Ok(())
}
