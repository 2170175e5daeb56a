// SPDX-License-Identifier: GPL-2.0

//! What keeps the driver from waiting for its own disks when memory is short.
//!
//! Such a deadlock needs a real shortage, and lockdep cannot see a wait for I/O, so these tests
//! look at the precautions themselves.

use std::fs;

use crate::suite::prelude::*;
use crate::system::workqueue;

/// From include/linux/sched.h.
const PF_MEMALLOC_NOIO: u64 = 0x0008_0000;

const TRACE: &str = "/sys/kernel/tracing/trace";
const SLAB_EVENT: &str = "/sys/kernel/tracing/events/kmem/kmem_cache_alloc/enable";

/// Whether `queue` is running work items, all in a `memalloc_noio_save` scope.
fn runs_with_noio(queue: &str) -> bool {
    let workers = workqueue::busy_workers(queue);
    !workers.is_empty() && workers.iter().all(|w| w.flags & PF_MEMALLOC_NOIO != 0)
}

pub(super) fn recovery_starts_no_io(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let expect_scope = |step: &str, queue, held: HeldCommand| {
        let request = held.caught()?;
        wait::until(&format!("{step} to be seen in a NOIO scope"), || {
            runs_with_noio(queue)
        })?;
        request.resume();
        connected.disk.exercise()
    };
    let reconnect_until = |filter: fn(&Request) -> bool| {
        connected.target.set_port_up(0, false)?;
        connected.a().wait_for("connecting")?;
        let held = HeldCommand::set(&connected.target.hooks(), filter);
        connected.target.set_port_up(0, true).map(|()| held)
    };
    let held = reconnect_until(is_identify_controller)?;
    expect_scope("the reconnect", "nvmeof-recovery", held)?;
    let held = reconnect_until(is_namespace_list)?;
    expect_scope("the scan", "nvmeof-admin", held)?;
    let held = HeldCommand::set(&connected.target.hooks(), is_ana_log);
    connected.target.set_ana(0, 1, Ana::NonOptimized)?;
    expect_scope("the read of the ANA log", "nvmeof-admin", held)
}

pub(super) fn sockets_use_reserves(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    fs::write(TRACE, "")?;
    sysfs::write(SLAB_EVENT, 1)?;
    let written = connected.disk.write(PROBE, &pattern(1, 4 * KIB));
    sysfs::write(SLAB_EVENT, 0)?;
    written?;

    // The target's sockets are ordinary ones, so these packets are the driver's.
    let trace = fs::read_to_string(TRACE)?;
    let packets: Vec<_> = trace
        .lines()
        .filter(|line| line.contains("=__alloc_skb") && line.contains("__GFP_MEMALLOC"))
        .collect();
    ensure!(!packets.is_empty(), "no packet could use the reserves");
    for packet in packets {
        ensure!(packet.contains("GFP_ATOMIC"), "this may sleep: {packet}");
    }
    Ok(())
}
