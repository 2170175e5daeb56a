// SPDX-License-Identifier: GPL-2.0

//! Puts the machine back after a test, however that ended.
//!
//! Only what the tests made is touched; it is known by its name.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::fixture::{null_blk, nvmet};
use crate::host::{Controller, Driver};
use crate::system::machine::Feature;
use crate::system::{machine, memory, netns, scratch, stack, sysfs, udev};

/// The settings that tests may change, with the values they had at the start.
pub(super) struct Baseline {
    settings: Vec<(PathBuf, String)>,
}

impl Baseline {
    pub(super) fn record() -> Result<Self> {
        let driver = Driver::current();
        driver.load()?;
        scratch::prepare()?;
        let parameters = [
            "io_timeout",
            "admin_timeout",
            "shutdown_timeout",
            "max_retries",
            "iopolicy",
        ];
        let only_ours = [
            "delayed_removal_secs",
            "fence_margin_ms",
            "fence_probes",
            "fencing",
            "gather_us",
            "inaccessible_tmo",
            "io_deadline",
            "netns_fallback",
            "softirq_budget",
            "zero_copy_min",
        ];
        let settings = parameters
            .iter()
            .chain(only_ours.iter().filter(|_| driver == Driver::Rust))
            .map(|name| driver.parameter(name))
            .chain((1..machine::cpus()).map(machine::cpu_switch))
            .chain([netns::FLOW_TABLE.into()])
            .map(|path| sysfs::read(&path).map(|value| (path, value)))
            .collect::<Result<_>>()?;
        Ok(Self { settings })
    }

    pub(super) fn restore(&self) -> Result<()> {
        self.try_restore().context("cannot clean up")
    }

    fn try_restore(&self) -> Result<()> {
        if machine::has(Feature::FaultInjection) {
            memory::stop_failing_allocations()?;
        }
        stack::stop_swap()?;
        // Controllers go before mounts: that fails any I/O for which an unmount would wait.
        Controller::delete_leftovers()?;
        stack::remove_leftovers()?;
        nvmet::remove_leftovers()?;
        null_blk::remove_leftovers()?;
        netns::remove_leftovers()?;
        udev::stop_if_started()?;
        for entry in fs::read_dir(scratch::DIRECTORY)? {
            let path = entry?.path();
            match path.is_dir() {
                true => fs::remove_dir_all(path)?,
                false => fs::remove_file(path)?,
            }
        }
        Driver::current().take_over()?;
        for (path, value) in &self.settings {
            if sysfs::read(path)? != *value {
                sysfs::write(path, value)?;
            }
        }
        Ok(())
    }
}
