// SPDX-License-Identifier: GPL-2.0

//! Software RDMA adapters, each on a dummy interface that leads nowhere.
//!
//! They stay from one test to the next, as loading their drivers is slow.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{command, sysfs, wait};

/// How many adapters of one kind there can be. Each has an eighth of the kind's IPv4 network.
const PER_KIND: u8 = 8;
const PREFIX_LENGTH: u8 = 27;

/// One adapter, which need not exist yet.
#[derive(Clone, Copy)]
pub(crate) struct Adapter {
    kind: &'static str,
    module: &'static str,
    index: u8,
    pub(crate) address: Ipv4Addr,
    pub(crate) address6: Ipv6Addr,
}

impl Adapter {
    pub(crate) const RXE: Self = Self {
        kind: "rxe",
        module: "rdma_rxe",
        index: 0,
        address: Ipv4Addr::new(192, 0, 2, 1),
        address6: Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, 0, 1),
    };

    pub(crate) const SIW: Self = Self {
        kind: "siw",
        module: "siw",
        index: 0,
        address: Ipv4Addr::new(198, 51, 100, 1),
        address6: Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 0, 1),
    };

    /// Another of the first one's kind. Panics if there are not that many.
    pub(crate) fn nth(self, index: u8) -> Self {
        assert!(self.index == 0 && index < PER_KIND, "no adapter {index}");
        let offset = u32::from(index) << (32 - PREFIX_LENGTH);
        Self {
            index,
            address: (self.address.to_bits() + offset).into(),
            address6: (self.address6.to_bits() + (u128::from(index) << 64)).into(),
            ..self
        }
    }

    pub(crate) fn with_address(address: IpAddr) -> Option<Self> {
        let all = (0..PER_KIND).flat_map(|index| [Self::RXE.nth(index), Self::SIW.nth(index)]);
        { all }.find(|adapter| address == adapter.address || address == adapter.address6)
    }

    /// The name of both the adapter and its interface.
    pub(crate) fn name(self) -> String {
        format!("selftest_{}{}", self.kind, self.index)
    }

    fn directory(self) -> PathBuf {
        Path::new("/sys/class/infiniband").join(self.name())
    }

    /// Makes whatever is missing.
    pub(crate) fn add(self) -> Result<()> {
        let (name, kind, module) = (self.name(), self.kind, self.module);
        if !Path::new("/sys/class/net").join(&name).exists() {
            command::run(&format!("modprobe --all {module} rdma_ucm"))?;
            command::run(&format!("ip link add {name} up mtu 9000 type dummy"))?;
            self.add_addresses()?;
        }
        let device = self.directory();
        if !device.exists() {
            command::run(&format!("rdma link add {name} type {kind} netdev {name}"))?;
            wait::until("the adapter's port to be active", || {
                sysfs::read(device.join("ports/1/state")).is_ok_and(|s| s.contains("ACTIVE"))
            })?;
        }
        Ok(())
    }

    fn add_addresses(self) -> Result<()> {
        let four = format!("{}/{PREFIX_LENGTH}", self.address);
        for address in [four, format!("{}/64", self.address6)] {
            command::run(&format!("ip address add {address} dev {}", self.name()))?;
        }
        Ok(())
    }

    /// Runs `work` while no packet can reach the adapter.
    pub(crate) fn unreachable<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        command::run(&format!(
            "ip address flush dev {} scope global",
            self.name()
        ))?;
        let result = work();
        self.add_addresses()?;
        result
    }

    /// Returns when every user in the kernel has let go of the adapter, if it exists.
    ///
    /// It is unreachable meanwhile. nvmet closes its queues before its listener, and a host that
    /// reconnects in between gets one that outlives the adapter.
    pub(crate) fn remove(self) -> Result<()> {
        if self.directory().exists() {
            self.unreachable(|| command::run(&format!("rdma link delete {}", self.name())))?;
        }
        Ok(())
    }
}

/// How many objects of this kind, such as `qp`, the kernel module `owner` has on all adapters.
pub(crate) fn objects(kind: &str, owner: &str) -> Result<usize> {
    let list = command::run(&format!("rdma resource show {kind}"))?;
    Ok(list.matches(&format!("[{owner}]")).count())
}
