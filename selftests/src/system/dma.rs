// SPDX-License-Identifier: GPL-2.0

//! The dma kernel: its bounce buffers, its checks of the DMA API, and the controls that
//! `tools/testbed/dma-shim` gives its rxe.

use anyhow::{ensure, Context, Result};

use super::rdma::Adapter;
use super::{sysfs, wait};

const DEBUGFS: &str = "/sys/kernel/debug";

fn shim_file(name: &str) -> String {
    format!("{DEBUGFS}/dma-shim-{}/{name}", Adapter::RXE.name())
}

/// Sets a limit of the first rxe adapter, until that is removed.
pub(crate) fn set(name: &str, value: u64) -> Result<()> {
    sysfs::write(shim_file(name), value)
}

/// Reads a count of the first rxe adapter.
pub(crate) fn count(name: &str) -> Result<u64> {
    sysfs::number(shim_file(name))
}

/// How many slots of swiotlb are in use. Each has 2 KiB.
pub(crate) fn bounce_slots() -> Result<u64> {
    sysfs::number(format!("{DEBUGFS}/swiotlb/io_tlb_used"))
}

/// Runs `work` while there are only `count` times 256 KiB of bounce buffers left.
pub(crate) fn with_bounce_buffers<T>(count: u8, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let file = shim_file("leave_bounce_buffers");
    sysfs::write(&file, count)?;
    let result = work();
    sysfs::write(&file, -1)?;
    result
}

/// Runs `test` with a new adapter. It must misuse no mapping, and leave none and no region behind.
pub(crate) fn checked(test: &dyn Fn() -> Result<()>) -> Result<()> {
    let errors = || sysfs::number(format!("{DEBUGFS}/dma-api/error_count"));
    Adapter::RXE.remove()?;
    Adapter::RXE.add()?;
    let (slots, errors_before) = (bounce_slots()?, errors()?);
    ensure!(slots > 0, "the adapter's own receives are not bounced");
    test()?;
    wait::until("every mapping and region to be freed", || {
        bounce_slots().ok() == Some(slots) && count("regions").ok() == Some(0)
    })
    .with_context(|| format!("{slots} slots were in use, and now {:?}", bounce_slots()))?;
    // The kernel logs only the first.
    let errors = errors()? - errors_before;
    ensure!(errors == 0, "the DMA API was misused {errors} times");
    sysfs::expect(format!("{DEBUGFS}/dma-api/disabled"), "N")
}
