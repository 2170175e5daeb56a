// SPDX-License-Identifier: GPL-2.0

//! Which kernel this is, and its CPUs.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use rustix::thread::{sched_setaffinity, CpuSet};

use super::sysfs;
use crate::host::Driver;

/// What the tests need, and some test machine lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feature {
    /// `CONFIG_FAILSLAB` and `CONFIG_FAIL_PAGE_ALLOC`, which Debian leaves off.
    FaultInjection,
    /// Device-mapper, RAID-1, memory and I/O cgroups and writeback throttling, as in debug.config.
    Stacking,
    /// `CONFIG_DMA_API_DEBUG`, `swiotlb=force` and an rxe that uses the DMA API.
    BouncedDma,
    /// `CONFIG_HWMON`.
    Hwmon,
    /// `tools/vm --virtual-time`, without which an emulated guest is too slow to act within 1 ms.
    VirtualTime,
}

/// `fast`, `debug`, `dma`, or `stock` with the flavour after it if that is not amd64.
fn kernel() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| std::env::var("NVMEOF_KERNEL").unwrap_or_else(|_| "fast".into()));
    &NAME
}

/// Whether this is the kernel with KASAN, lockdep and kmemleak.
pub(crate) fn is_debug() -> bool {
    kernel() == "debug"
}

/// This goes by the kernel's name, so that a kernel that loses a feature fails its tests.
pub(crate) fn has(feature: Feature) -> bool {
    match feature {
        Feature::FaultInjection => !kernel().starts_with("stock"),
        Feature::Stacking | Feature::Hwmon => !["fast", "dma"].contains(&kernel()),
        Feature::BouncedDma => kernel() == "dma",
        Feature::VirtualTime => std::env::var("NVMEOF_CLOCK").is_ok_and(|name| name == "virtual"),
    }
}

/// Chooses an amount of work to suit the kernel.
pub(crate) fn scaled<T>(fast: T, debug: T) -> T {
    match is_debug() {
        true => debug,
        false => fast,
    }
}

/// The number of CPUs, online or not.
pub(crate) fn cpus() -> usize {
    static CPUS: LazyLock<usize> = LazyLock::new(|| {
        let exists = |cpu: &usize| Path::new(&format!("/sys/devices/system/cpu/cpu{cpu}")).exists();
        (0..).take_while(exists).count().max(1)
    });
    *CPUS
}

pub(crate) fn cpu_switch(cpu: usize) -> PathBuf {
    format!("/sys/devices/system/cpu/cpu{cpu}/online").into()
}

pub(crate) fn set_cpu_online(cpu: usize, online: bool) -> Result<()> {
    sysfs::write(cpu_switch(cpu), u8::from(online))
}

/// Keeps the calling thread on `cpu`.
pub(crate) fn pin_to(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).with_context(|| format!("cannot move to CPU {cpu}"))
}

pub(crate) fn describe() -> String {
    format!(
        "{} driver, {} kernel, {} CPUs",
        Driver::current().name(),
        kernel(),
        cpus()
    )
}
