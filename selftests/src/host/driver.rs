// SPDX-License-Identifier: GPL-2.0

//! The driver under test.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Result};

use crate::system::{command, sysfs, wait};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    Rust,
    /// The kernel's own, for comparison.
    C,
}

impl Driver {
    pub(crate) fn current() -> Self {
        match std::env::var("NVMEOF_DRIVER").as_deref() {
            Ok("c") => Self::C,
            _ => Self::Rust,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rust => "nvmeof",
            Self::C => "C",
        }
    }

    /// The module that a TCP controller keeps in use.
    pub(crate) fn module(self) -> &'static str {
        match self {
            Self::Rust => "nvmeof",
            Self::C => "nvme_tcp",
        }
    }

    pub(crate) fn parameter(self, name: &str) -> PathBuf {
        let module = match self {
            Self::Rust => "nvmeof",
            Self::C => "nvme_core",
        };
        format!("/sys/module/{module}/parameters/{name}").into()
    }

    /// Sets a module parameter until the end of the test.
    pub(crate) fn set(self, name: &str, value: impl Display) -> Result<()> {
        sysfs::write(self.parameter(name), value)
    }

    pub(crate) fn is_loaded(self) -> bool {
        Path::new("/sys/module").join(self.module()).exists()
    }

    pub(crate) fn load(self) -> Result<()> {
        if !self.is_loaded() {
            command::run(&format!("modprobe {}", self.module()))?;
        }
        Ok(())
    }

    /// Unloads the other driver, and makes this the [current](Self::current) one of this process.
    pub(crate) fn take_over(self) -> Result<()> {
        let (other, name) = match self {
            Self::Rust => (Self::C, "rust"),
            Self::C => (Self::Rust, "c"),
        };
        if other.is_loaded() {
            other.unload()?;
            if other == Self::C {
                command::run("rmmod nvme_fabrics")?;
            }
        }
        std::env::set_var("NVMEOF_DRIVER", name);
        self.load()
    }

    /// Unloads the module as soon as udev and deferred work have let go of it.
    pub(crate) fn unload(self) -> Result<()> {
        let users = format!("/sys/module/{}/refcnt", self.module());
        wait::until("the module's last user to go", || {
            sysfs::number(&users).is_ok_and(|count| count == 0)
        })?;
        command::run(&format!("rmmod {}", self.module()))?;
        ensure!(!self.is_loaded(), "the module is still loaded");
        Ok(())
    }
}
