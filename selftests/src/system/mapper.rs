// SPDX-License-Identifier: GPL-2.0

//! Device-mapper devices: a logical volume, and an encrypted disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{command, scratch, sysfs};

/// The name of the one volume group that tests make, and the start of each device's.
const NAME: &str = "nvmeof_selftests";

/// udev is stopped, so the tools must not wait for it. LVM gets no settings and leaves no backups.
fn run(line: &str) -> Result<()> {
    let directory = scratch::DIRECTORY;
    command::run(&format!(
        "env DM_DISABLE_UDEV=1 LVM_SYSTEM_DIR={directory} {line}"
    ))
    .map(drop)
}

pub(crate) fn dmsetup(verb: &str, name: &str) -> Result<()> {
    run(&format!("dmsetup {verb} {name}"))
}

/// Each device's name, and that of its disk.
fn devices() -> impl Iterator<Item = (String, String)> {
    let with_name = |disk| {
        Some((
            sysfs::read(format!("/sys/block/{disk}/dm/name")).ok()?,
            disk,
        ))
    };
    sysfs::list("/sys/block").into_iter().filter_map(with_name)
}

/// The kernel's name for a device, such as `dm-0`.
pub(crate) fn disk_name(name: &str) -> Result<String> {
    devices()
        .find_map(|(own, disk)| (own == name).then_some(disk))
        .with_context(|| format!("there is no device {name}"))
}

/// One physical volume, with room for one logical volume.
pub(crate) struct VolumeGroup {
    device: PathBuf,
}

impl VolumeGroup {
    /// Where the first extent is. LVM's label and metadata come before it.
    pub(crate) const DATA_OFFSET: usize = 1 << 20;

    pub(crate) fn create(device: &Path) -> Result<Self> {
        command::run("modprobe dm-mod")?;
        let group = Self {
            device: device.into(),
        };
        group.run(&format!(
            "vgcreate --dataalignment {}b {NAME} {}",
            Self::DATA_OFFSET,
            device.display()
        ))?;
        Ok(group)
    }

    /// Returns the name of its device.
    pub(crate) fn add_volume(&self, size: usize) -> Result<String> {
        self.run(&format!("lvcreate --size {size}b --name volume {NAME}"))?;
        Ok(format!("{NAME}-volume"))
    }

    pub(crate) fn resize_volume(&self, size: usize) -> Result<()> {
        self.run(&format!("lvextend --size {size}b {NAME}/volume"))
    }

    fn run(&self, line: &str) -> Result<()> {
        run(&format!("{line} --devices {}", self.device.display()))
    }
}

/// The bytes in a key for [`open_encrypted`].
pub(crate) const KEY_SIZE: usize = 32;

/// Maps all of `device` through dm-crypt, and returns the name of the new disk.
pub(crate) fn open_encrypted(device: &Path, key: &Path, options: &str) -> Result<String> {
    command::run("modprobe dm-crypt")?;
    run(&format!(
        "cryptsetup open --type plain --cipher aes-xts-plain64 --sector-size 4096 --key-size {} \
         --key-file {} {options} {} {NAME}",
        KEY_SIZE * 8,
        key.display(),
        device.display()
    ))?;
    disk_name(NAME)
}

pub(super) fn remove_leftovers() -> Result<()> {
    for (name, _) in devices().filter(|(name, _)| name.starts_with(NAME)) {
        dmsetup("remove", &name)?;
    }
    let links = Path::new("/dev").join(NAME);
    if links.exists() {
        fs::remove_dir_all(links)?;
    }
    Ok(())
}
