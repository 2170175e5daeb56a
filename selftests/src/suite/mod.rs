// SPDX-License-Identifier: GPL-2.0

//! The tests, in a module for each group.

mod abi;
mod data;
mod discovery;
pub(crate) mod faults;
mod fence;
mod lifecycle;
mod multipath;
mod namespaces;
mod observe;
mod passthrough;
pub(crate) mod protocol;
mod rdma;
mod security;
pub(crate) mod soak;
mod stacks;
pub(crate) mod troubles;

use crate::harness::{Group, Registry};

/// What nearly every test file uses.
mod prelude {
    pub(super) use std::thread::sleep;
    pub(super) use std::time::{Duration, Instant};

    pub(super) use anyhow::{bail, ensure, Context, Result};
    pub(super) use nvmeof_target::{Action, ControllerConfig, Greeting, Request, Status};

    pub(super) use crate::fixture::script::*;
    pub(super) use crate::fixture::{
        Ana, Backend, ConnectedDisk, Network, Setup, TestTarget, Volume,
    };
    pub(super) use crate::harness::{observe, Registry};
    pub(super) use crate::host::{
        expect_same, fabrics, pattern, Controller, Disk, Driver, Load, KIB, MIB,
    };
    pub(super) use crate::system::kmsg::KernelLog;
    pub(super) use crate::system::machine::{self, scaled, Feature};
    pub(super) use crate::system::wait::{self, millis, secs, stretch, Task};
    pub(super) use crate::system::{command, sysfs, udev};
}

pub(crate) fn registry() -> Registry {
    let mut registry = Registry::new();
    for group in Group::ALL {
        registry.begin(group);
        match group {
            Group::Data => data::register(&mut registry),
            Group::Lifecycle => lifecycle::register(&mut registry),
            Group::Abi => abi::register(&mut registry),
            Group::Multipath => {
                multipath::register(&mut registry);
                fence::register(&mut registry);
            }
            Group::Faults => faults::register(&mut registry),
            Group::Troubles => troubles::register(&mut registry),
            Group::Protocol => protocol::register(&mut registry),
            Group::Security => security::register(&mut registry),
            Group::Discovery => discovery::register(&mut registry),
            Group::Observe => observe::register(&mut registry),
            Group::Namespaces => namespaces::register(&mut registry),
            Group::Passthrough => passthrough::register(&mut registry),
            Group::Stacks => stacks::register(&mut registry),
            Group::Rdma => rdma::register(&mut registry),
            Group::Dma => rdma::dma::register(&mut registry),
            Group::Soak => soak::register(&mut registry),
        }
    }
    registry
}
