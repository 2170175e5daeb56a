// SPDX-License-Identifier: GPL-2.0

//! The tests' own directory, which is emptied after each.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use rustix::mount::{mount, MountFlags};

use super::stack::mount_points;

pub(crate) const DIRECTORY: &str = "/run/nvmeof-selftests";

/// Mounts the directory, and the kernel's control file systems if they are missing.
pub(crate) fn prepare() -> Result<()> {
    fs::create_dir_all(DIRECTORY).with_context(|| format!("cannot create {DIRECTORY}"))?;
    let mounted = mount_points()?;
    for (kind, point, options) in [
        // Media live here, and one of them may be the swap device.
        ("tmpfs", DIRECTORY, c"noswap"),
        ("configfs", "/sys/kernel/config", c""),
        ("debugfs", "/sys/kernel/debug", c""),
    ] {
        if !mounted.iter().any(|mounted| mounted == point) {
            mount(kind, point, kind, MountFlags::empty(), options)
                .with_context(|| format!("cannot mount {point}"))?;
        }
    }
    Ok(())
}

/// A path that this test has not used before.
pub(crate) fn path(stem: &str) -> PathBuf {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    Path::new(DIRECTORY).join(format!("{stem}{}", NEXT.fetch_add(1, Ordering::Relaxed)))
}
