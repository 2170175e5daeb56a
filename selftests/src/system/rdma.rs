// SPDX-License-Identifier: GPL-2.0

//! Software RDMA adapters, each on a dummy interface that leads nowhere.
//!
//! They stay from one test to the next, as loading their drivers is slow.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::Result;

use super::{command, sysfs, wait};

/// A kind of adapter, and the one of that kind.
#[derive(Clone, Copy)]
pub(crate) struct Adapter {
    kind: &'static str,
    module: &'static str,
    pub(crate) address: Ipv4Addr,
    pub(crate) address6: Ipv6Addr,
}

impl Adapter {
    pub(crate) const RXE: Self = Self {
        kind: "rxe",
        module: "rdma_rxe",
        address: Ipv4Addr::new(192, 0, 2, 1),
        address6: Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 1),
    };

    pub(crate) const SIW: Self = Self {
        kind: "siw",
        module: "siw",
        address: Ipv4Addr::new(198, 51, 100, 1),
        address6: Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 0, 1),
    };

    /// The name of both the adapter and its interface.
    fn name(self) -> String {
        format!("selftest_{}", self.kind)
    }

    /// Makes whatever is missing.
    pub(crate) fn add(self) -> Result<()> {
        let (name, kind, module) = (self.name(), self.kind, self.module);
        if !Path::new("/sys/class/net").join(&name).exists() {
            command::run(&format!("modprobe --all {module} rdma_ucm"))?;
            command::run(&format!("ip link add {name} up mtu 9000 type dummy"))?;
            command::run(&format!("ip address add {}/24 dev {name}", self.address))?;
            command::run(&format!("ip address add {}/64 dev {name}", self.address6))?;
        }
        let device = Path::new("/sys/class/infiniband").join(&name);
        if !device.exists() {
            command::run(&format!("rdma link add {name} type {kind} netdev {name}"))?;
            wait::until("the adapter's port to be active", || {
                sysfs::read(device.join("ports/1/state")).is_ok_and(|s| s.contains("ACTIVE"))
            })?;
        }
        Ok(())
    }

    /// Returns when every user in the kernel has let go of the adapter.
    pub(crate) fn remove(self) -> Result<()> {
        command::run(&format!("rdma link delete {}", self.name())).map(drop)
    }
}

/// How many objects of this kind, such as `qp`, the kernel module `owner` has on all adapters.
pub(crate) fn objects(kind: &str, owner: &str) -> Result<usize> {
    let list = command::run(&format!("rdma resource show {kind}"))?;
    Ok(list.matches(&format!("[{owner}]")).count())
}
