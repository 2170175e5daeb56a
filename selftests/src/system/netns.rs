// SPDX-License-Identifier: GPL-2.0

//! A network namespace, whose loopback addresses nothing outside it can reach.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;

use anyhow::{anyhow, Result};
use rustix::thread::{move_into_link_name_space, LinkNameSpaceType};

use super::{command, scratch, sysfs};

const NAME: &str = "nvmeof-selftests";
const HANDLE: &str = "/run/netns/nvmeof-selftests";
/// The size of the table of RFS, which all namespaces share.
pub(crate) const FLOW_TABLE: &str = "/proc/sys/net/core/rps_sock_flow_entries";

pub(crate) struct NetNamespace(());

impl NetNamespace {
    pub(crate) fn create() -> Result<Self> {
        command::run(&format!("ip netns add {NAME}"))?;
        command::run(&format!("ip -n {NAME} link set lo up"))?;
        Ok(Self(()))
    }

    /// Runs `work` on a thread inside the namespace.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let handle = File::open(HANDLE)?;
        let inside = || {
            move_into_link_name_space(handle.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .map_err(|_| anyhow!("the thread in the namespace panicked"))?
    }

    /// Keeps every packet in a queue for `delay` before it is transmitted.
    pub(crate) fn delay_packets(&self, delay: std::time::Duration) -> Result<()> {
        let delay = delay.as_millis();
        command::run(&format!(
            "tc -n {NAME} qdisc add dev lo root netem delay {delay}ms"
        ))
        .map(drop)
    }

    /// Carries no more than `rate`, in the words of `tc`, and drops nothing.
    pub(crate) fn limit_rate(&self, rate: &str) -> Result<()> {
        let shaper = format!("tbf rate {rate} burst 128k limit 16m");
        command::run(&format!("tc -n {NAME} qdisc add dev lo root {shaper}")).map(drop)
    }

    pub(crate) fn set_mtu(&self, bytes: usize) -> Result<()> {
        command::run(&format!("ip -n {NAME} link set lo mtu {bytes}")).map(drop)
    }

    /// Turns RFS on.
    pub(crate) fn steer_flows(&self) -> Result<()> {
        const FLOWS: usize = 4096;
        sysfs::write(FLOW_TABLE, FLOWS)?;
        // Only `ip netns exec` mounts the namespace's sysfs.
        let script = scratch::path("steer");
        let file = "/sys/class/net/lo/queues/rx-0/rps_flow_cnt";
        std::fs::write(&script, format!("echo {FLOWS} > {file}"))?;
        command::run(&format!("ip netns exec {NAME} sh {}", script.display())).map(drop)
    }

    /// The counter that `nstat` calls `name`.
    pub(crate) fn count(&self, name: &str) -> Result<u64> {
        let read = |file| sysfs::read(format!("/proc/thread-self/net/{file}"));
        let text = self.enter(|| Ok(format!("{}\n{}", read("snmp")?, read("netstat")?)))?;
        // A line of names is followed by one of values, and both start with their group.
        let lines: Vec<_> = text
            .lines()
            .filter_map(|line| line.split_once(": "))
            .collect();
        let value = lines.chunks_exact(2).find_map(|pair| {
            let wanted = name.strip_prefix(pair[0].0)?;
            let column = pair[0].1.split(' ').position(|each| each == wanted)?;
            pair[1].1.split(' ').nth(column)
        });
        Ok(value
            .ok_or_else(|| anyhow!("there is no {name}"))?
            .parse()?)
    }

    /// Joins the namespace to the initial one by a cable with this number.
    pub(crate) fn add_link(&self, index: u8) -> Result<Link> {
        let link = Link(index);
        let (name, outer, inner) = (link.name(), link.outer_address(), link.inner_address());
        for line in [
            format!("link add {name} mtu 9000 type veth peer {name} mtu 9000 netns {NAME}"),
            format!("address add {outer}/24 dev {name}"),
            format!("link set {name} up"),
            format!("-n {NAME} address add {inner}/24 dev {name}"),
            format!("-n {NAME} link set {name} up"),
        ] {
            command::run(&format!("ip {line}"))?;
        }
        Ok(link)
    }

    pub(crate) fn delete(self) -> Result<()> {
        remove_handle()
    }
}

/// A veth pair, whose inner end is in the [`NetNamespace`].
#[derive(Clone, Copy)]
pub(crate) struct Link(u8);

impl Link {
    const PREFIX: &str = "nvmeof-link";

    fn name(self) -> String {
        format!("{}{}", Self::PREFIX, self.0)
    }

    pub(crate) fn outer_address(self) -> IpAddr {
        [10, 78, self.0, 1].into()
    }

    pub(crate) fn inner_address(self) -> IpAddr {
        [10, 78, self.0, 2].into()
    }

    /// Applies `netem`'s `settings` in both directions. Empty ones make the link perfect again.
    pub(crate) fn impair(self, settings: &str) -> Result<()> {
        let change = format!("qdisc replace dev {} root netem {settings}", self.name());
        command::run(&format!("tc {change}"))?;
        command::run(&format!("tc -n {NAME} {change}")).map(drop)
    }

    /// Drops the frames to the namespace that are over 5,000 bytes, as a switch with a small MTU
    /// does.
    pub(crate) fn drop_jumbo_frames(self) -> Result<()> {
        let name = self.name();
        command::run(&format!("tc qdisc replace dev {name} root tbf rate 100gbit burst 1m limit 16m peakrate 101gbit mtu 5000")).map(drop)
    }

    pub(crate) fn remove(self) -> Result<()> {
        command::run(&format!("ip link del {}", self.name())).map(drop)
    }
}

pub(crate) fn remove_leftovers() -> Result<()> {
    for name in sysfs::list("/sys/class/net") {
        if let Some(index) = name.strip_prefix(Link::PREFIX) {
            Link(index.parse()?).remove()?;
        }
    }
    remove_handle()
}

fn remove_handle() -> Result<()> {
    if Path::new(HANDLE).exists() {
        command::run(&format!("ip netns del {NAME}"))?;
    }
    Ok(())
}
