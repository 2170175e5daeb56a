// SPDX-License-Identifier: GPL-2.0

//! A controller, through its sysfs directory.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Context, Result};

use super::fabrics::NQN_PREFIX;
use super::{DiskPath, Driver};
use crate::system::sysfs;
use crate::system::wait::{self, Task};

const CLASS: &str = "/sys/class/nvme";
const SUBSYSTEMS: &str = "/sys/class/nvme-subsystem";

/// Displays as its name, such as `nvme0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Controller {
    pub(crate) instance: u32,
}

impl Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvme{}", self.instance)
    }
}

impl Controller {
    pub(super) fn new(instance: u32) -> Self {
        Self { instance }
    }

    /// The controllers that tests have made.
    pub(crate) fn all() -> Vec<Self> {
        let made_by_test = |controller: &Self| {
            ["subsysnqn", "hostnqn"].iter().any(|name| {
                controller
                    .get(name)
                    .is_ok_and(|n| n.starts_with(NQN_PREFIX))
            })
        };
        sysfs::list(CLASS)
            .iter()
            .filter_map(|name| name.strip_prefix("nvme")?.parse().ok())
            .map(Self::new)
            .filter(made_by_test)
            .collect()
    }

    /// Deletes all of them, including any that are still connecting or already going.
    pub(crate) fn delete_leftovers() -> Result<()> {
        for _ in 0..300 {
            let controllers = Self::all();
            if controllers.is_empty() {
                return Ok(());
            }
            Self::delete_together(&controllers);
            if !Self::all().is_empty() {
                std::thread::sleep(wait::millis(250));
            }
        }
        anyhow::bail!("{:?} cannot be deleted", Self::all())
    }

    /// Errors are ignored: the caller looks at what is left.
    pub(crate) fn delete_together(controllers: &[Self]) {
        std::thread::scope(|scope| {
            for controller in controllers {
                scope.spawn(move || controller.delete_without_delay());
            }
        });
    }

    fn delete_without_delay(self) {
        for disk in sysfs::list(self.subsystem().unwrap_or_default()) {
            let _ = sysfs::try_write(format!("/sys/block/{disk}/delayed_removal_secs"), 0);
        }
        let _ = sysfs::try_write(self.attribute("delete_controller"), 1);
    }

    pub(crate) fn node(self) -> String {
        format!("/dev/{self}")
    }

    pub(crate) fn directory(self) -> PathBuf {
        format!("{CLASS}/{self}").into()
    }

    pub(crate) fn attribute(self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    pub(crate) fn get(self, name: &str) -> Result<String> {
        sysfs::read(self.attribute(name))
    }

    pub(crate) fn number(self, name: &str) -> Result<u64> {
        sysfs::number(self.attribute(name))
    }

    pub(crate) fn set(self, name: &str, value: impl Display) -> Result<()> {
        sysfs::write(self.attribute(name), value)
    }

    pub(crate) fn expect(self, name: &str, value: impl Display) -> Result<()> {
        sysfs::expect(self.attribute(name), value)
    }

    pub(crate) fn exists(self) -> bool {
        self.directory().exists()
    }

    pub(crate) fn is(self, state: &str) -> bool {
        self.get("state").is_ok_and(|found| found == state)
    }

    pub(crate) fn wait_for(self, state: &str) -> Result<()> {
        wait::until(&format!("{self} to be {state}"), || self.is(state))
    }

    /// Waits until the controller is live with an ID other than `old_id`.
    pub(crate) fn wait_for_reconnect(self, old_id: u64) -> Result<()> {
        wait::until(&format!("{self} to reconnect"), || {
            self.number("cntlid").is_ok_and(|id| id != old_id) && self.is("live")
        })
    }

    pub(crate) fn uses_port(self, port: u16) -> bool {
        let wanted = format!("trsvcid={port}");
        self.get("address")
            .is_ok_and(|address| address.split(',').any(|part| part == wanted))
    }

    pub(crate) fn wait_until_gone(self) -> Result<()> {
        wait::until(&format!("{self} to go"), || !self.exists())
    }

    pub(crate) fn reset(self) -> Result<()> {
        Task::spawn(move || self.set("reset_controller", 1)).join("the reset")?
    }

    /// Disconnects, and returns how long that took.
    pub(crate) fn delete(self) -> Result<Duration> {
        let deletion = Task::spawn(move || self.set("delete_controller", 1));
        let (result, took) = deletion.join_timed("the disconnect")?;
        result?;
        ensure!(!self.exists(), "{self} is still there after its deletion");
        Ok(took)
    }

    /// Sets `fencing` for a test that is about something else. The C driver never fences.
    pub(crate) fn shorten_fence(self, hold: Duration) -> Result<()> {
        match Driver::current() {
            Driver::Rust => self.set("fencing", hold.as_millis()),
            Driver::C => Ok(()),
        }
    }

    /// Waits until `fence_proof` shows `means`. The C driver needs no proof.
    pub(crate) fn wait_for_proof(self, means: &str) -> Result<()> {
        wait::until(&format!("{self} to have the proof {means:?}"), || {
            Driver::current() == Driver::C || self.get("fence_proof").is_ok_and(|own| own == means)
        })
    }

    /// The sysfs directory of the controller's subsystem.
    pub(crate) fn subsystem(self) -> Result<PathBuf> {
        sysfs::list(SUBSYSTEMS)
            .iter()
            .map(|name| PathBuf::from(SUBSYSTEMS).join(name))
            .find(|subsystem| subsystem.join(self.to_string()).exists())
            .with_context(|| format!("no subsystem links to {self}"))
    }

    pub(crate) fn set_policy(self, policy: &str) -> Result<()> {
        sysfs::write(self.subsystem()?.join("iopolicy"), policy)
    }

    /// The controller's paths to namespaces, as they are now.
    pub(crate) fn paths(self) -> Vec<DiskPath> {
        sysfs::list(self.directory())
            .iter()
            .filter(|name| name.starts_with("nvme"))
            .map(|name| DiskPath::new(self.attribute(name)))
            .collect()
    }

    pub(crate) fn find_path(self, nsid: u32) -> Option<DiskPath> {
        let leads_there = |path: &DiskPath| path.number("nsid").is_ok_and(|n| n == u64::from(nsid));
        self.paths().into_iter().find(leads_there)
    }

    /// Waits for the controller's path to a namespace.
    pub(crate) fn path(self, nsid: u32) -> Result<DiskPath> {
        wait::for_value(&format!("{self}'s path to NSID {nsid}"), || {
            self.find_path(nsid)
        })
    }
}
