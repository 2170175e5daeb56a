// SPDX-License-Identifier: GPL-2.0

//! The one cgroup that tests make.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{major, minor, stat};

use super::{memory, sysfs, wait};

const CONTROLLERS: &str = "/sys/fs/cgroup/cgroup.subtree_control";
const DIRECTORY: &str = "/sys/fs/cgroup/nvmeof-selftests";

/// The runner removes it, once the test's processes have ended.
#[derive(Clone, Copy)]
pub(crate) struct Cgroup(());

impl Cgroup {
    pub(crate) fn create(controllers: &[&str]) -> Result<Self> {
        fs::create_dir(DIRECTORY).context("cannot make a cgroup")?;
        for controller in controllers {
            sysfs::write(CONTROLLERS, format!("+{controller}"))?;
        }
        Ok(Self(()))
    }

    pub(crate) fn set(&self, file: &str, value: impl Display) -> Result<()> {
        sysfs::write(format!("{DIRECTORY}/{file}"), value)
    }

    pub(crate) fn add(&self, process: u32) -> Result<()> {
        self.set("cgroup.procs", process)
    }

    /// The number after `key` in a file such as `memory.events`.
    pub(crate) fn statistic(&self, file: &str, key: &str) -> Result<u64> {
        memory::statistic(&format!("{DIRECTORY}/{file}"), &format!("{key} "))
    }

    pub(crate) fn limit_io(&self, device: &Path, limits: &str) -> Result<()> {
        self.set("io.max", format!("{} {limits}", number_of(device)?))
    }

    pub(crate) fn io_stat(&self, device: &Path, key: &str) -> Result<u64> {
        self.sum_io_stat(&format!("{} ", number_of(device)?), key)
    }

    /// As [`io_stat`](Self::io_stat), for all devices together.
    pub(crate) fn io_stat_total(&self, key: &str) -> Result<u64> {
        self.sum_io_stat("", key)
    }

    fn sum_io_stat(&self, start: &str, key: &str) -> Result<u64> {
        let text = sysfs::read(format!("{DIRECTORY}/io.stat"))?;
        let lines = text.lines().filter(|line| line.starts_with(start));
        let values = (lines.flat_map(|line| line.split(' ')))
            .filter_map(|field| field.strip_prefix(key)?.strip_prefix('='));
        values.map(|value| Ok(value.parse::<u64>()?)).sum()
    }
}

fn number_of(device: &Path) -> Result<String> {
    let number = stat(device)?.st_rdev;
    Ok(format!("{}:{}", major(number), minor(number)))
}

pub(super) fn remove_leftovers() -> Result<()> {
    if Path::new(DIRECTORY).exists() {
        wait::until("the cgroup to be empty", || {
            fs::remove_dir(DIRECTORY).is_ok()
        })?;
        for controller in sysfs::read(CONTROLLERS)?.split_whitespace() {
            sysfs::write(CONTROLLERS, format!("-{controller}"))?;
        }
    }
    Ok(())
}
