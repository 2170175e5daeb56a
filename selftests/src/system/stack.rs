// SPDX-License-Identifier: GPL-2.0

//! What tests stack on disks: file systems, swap and RAID.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{mknodat, stat, FileType, Mode, CWD};
use rustix::mount::{mount, unmount, MountFlags, UnmountFlags};

use super::{cgroup, command, mapper, scratch, sysfs};

/// The one RAID device that tests make.
const RAID: &str = "md93";

#[derive(Clone, Copy)]
pub(crate) enum FileSystem {
    Ext4,
    Xfs,
}

impl FileSystem {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }

    pub(crate) fn make(self, device: &Path) -> Result<()> {
        let mkfs = match self {
            Self::Ext4 => "mkfs.ext4 -q -F -b 4096",
            Self::Xfs => "mkfs.xfs -q -f",
        };
        command::run(&format!("{mkfs} {}", device.display())).map(drop)
    }

    /// Checks an unmounted file system without repairing it.
    pub(crate) fn check(self, device: &Path) -> Result<()> {
        let fsck = match self {
            Self::Ext4 => "e2fsck -f -n",
            Self::Xfs => "xfs_repair -n",
        };
        command::run(&format!("{fsck} {}", device.display())).map(drop)
    }

    pub(crate) fn mount(self, device: &Path) -> Result<Mount> {
        let point = scratch::path("mnt");
        fs::create_dir(&point)?;
        mount(device, &point, self.name(), MountFlags::empty(), None)
            .with_context(|| format!("cannot mount {}", device.display()))?;
        Ok(Mount { point })
    }
}

/// A mounted file system. One that a test leaves is unmounted by the runner.
pub(crate) struct Mount {
    pub(crate) point: PathBuf,
}

impl Mount {
    pub(crate) fn unmount(self) -> Result<()> {
        unmount(&self.point, UnmountFlags::empty()).context("cannot unmount")
    }
}

pub(super) fn mount_points() -> Result<Vec<String>> {
    let table = sysfs::read("/proc/mounts")?;
    let points = table.lines().filter_map(|line| line.split(' ').nth(1));
    Ok(points.map(String::from).collect())
}

/// Stripes `members` in chunks of `chunk_kib` and returns the array's name.
pub(crate) fn start_raid0(members: &[&Path], chunk_kib: usize) -> Result<&'static str> {
    start_raid("--build", 0, members, &format!("--chunk={chunk_kib}"))
}

/// Mirrors `members`, which must be equal, and returns the array's name. Its superblock and bitmap
/// are at their ends.
pub(crate) fn start_raid1(members: &[&Path], options: &str) -> Result<&'static str> {
    let options = format!("--run --assume-clean --metadata=1.0 --bitmap=internal {options}");
    start_raid("--create", 1, members, &options)
}

fn start_raid(mode: &str, level: u8, members: &[&Path], options: &str) -> Result<&'static str> {
    command::run(&format!("modprobe raid{level}"))?;
    let names: Vec<_> = members.iter().map(|m| m.display().to_string()).collect();
    command::run(&format!(
        "mdadm {mode} /dev/{RAID} --level={level} {options} --raid-devices={} {}",
        members.len(),
        names.join(" ")
    ))?;
    Ok(RAID)
}

fn stop_raid() -> Result<()> {
    command::run(&format!("mdadm --stop /dev/{RAID}")).map(drop)
}

/// The node through which tests swap, by which the runner knows the device as theirs.
fn swap_node() -> PathBuf {
    Path::new(scratch::DIRECTORY).join("swap-device")
}

/// Swap space, until it is dropped. Its disk must outlive it, or other processes lose pages.
pub(crate) struct Swap(());

impl Swap {
    pub(crate) fn start(device: &Path) -> Result<Self> {
        command::run(&format!("mkswap {}", device.display()))?;
        copy_node(device, &swap_node())?;
        command::run(&format!("swapon {}", swap_node().display()))?;
        Ok(Self(()))
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        // The runner tries again, and reports a failure.
        let _ = stop_swap();
    }
}

pub(crate) fn stop_swap() -> Result<()> {
    if sysfs::read("/proc/swaps")?.contains(scratch::DIRECTORY) {
        command::run(&format!("swapoff {}", swap_node().display()))?;
    }
    Ok(())
}

/// Makes another node for a block device.
pub(crate) fn copy_node(device: &Path, copy: &Path) -> Result<()> {
    let number = stat(device)?.st_rdev;
    Ok(mknodat(
        CWD,
        copy,
        FileType::BlockDevice,
        Mode::RUSR | Mode::WUSR,
        number,
    )?)
}

pub(crate) fn remove_leftovers() -> Result<()> {
    let ours = format!("{}/", scratch::DIRECTORY);
    for point in mount_points()? {
        if point.starts_with(&ours) {
            unmount(&point, UnmountFlags::DETACH)?;
        }
    }
    if !sysfs::list(format!("/sys/block/{RAID}/slaves")).is_empty() {
        stop_raid()?;
    }
    mapper::remove_leftovers()?;
    cgroup::remove_leftovers()
}
