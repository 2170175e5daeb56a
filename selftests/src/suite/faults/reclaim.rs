// SPDX-License-Identifier: GPL-2.0

//! What keeps the driver from waiting for its own disks when memory is short.
//!
//! Such a deadlock needs a real shortage, and lockdep cannot see a wait for I/O, so these tests look
//! at the precautions themselves.

use std::fs;

use crate::suite::prelude::*;

/// From include/linux/sched.h.
const PF_MEMALLOC_NOIO: u64 = 0x0008_0000;

const TRACE: &str = "/sys/kernel/tracing/trace";
const SLAB_EVENT: &str = "/sys/kernel/tracing/events/kmem/kmem_cache_alloc/enable";

/// Whether `workqueue` is running items, all with I/O forbidden to their allocations.
fn works_without_io(workqueue: &str) -> bool {
    let end_of_name = format!("+{workqueue}) ");
    let flags = |task: fs::DirEntry| {
        let stat = fs::read_to_string(task.path().join("stat")).ok()?;
        let (_, fields) = stat.split_once(&end_of_name)?;
        fields.split(' ').nth(6)?.parse::<u64>().ok()
    };
    let tasks = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut workers = tasks.filter_map(flags).peekable();
    workers.peek().is_some() && workers.all(|flags| flags & PF_MEMALLOC_NOIO != 0)
}

pub(super) fn recovery_starts_no_io(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let expect_scope = |step: &str, workqueue, filter: fn(&Request) -> bool| {
        connected.target.set_port_up(0, false)?;
        connected.a().wait_for("connecting")?;
        let held = HeldCommand::set(&connected.target.hooks(), filter);
        connected.target.set_port_up(0, true)?;
        let request = held.caught()?;
        wait::until(&format!("{step} to be seen in a NOIO scope"), || {
            works_without_io(workqueue)
        })?;
        request.resume();
        connected.disk.exercise()
    };
    expect_scope("the reconnect", "nvmeof-recovery", is_identify_controller)?;
    expect_scope("the scan", "nvmeof-admin", is_namespace_list)?;
    expect_scope("the read of the ANA log", "nvmeof-admin", is_ana_log)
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
