// SPDX-License-Identifier: GPL-2.0

//! A network namespace, whose loopback addresses nothing outside it can reach.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;

use anyhow::{anyhow, Result};
use rustix::thread::{move_into_link_name_space, LinkNameSpaceType};

use super::command;

const NAME: &str = "nvmeof-selftests";
const HANDLE: &str = "/run/netns/nvmeof-selftests";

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

    pub(crate) fn delete(self) -> Result<()> {
        remove_leftovers()
    }
}

pub(crate) fn remove_leftovers() -> Result<()> {
    if Path::new(HANDLE).exists() {
        command::run(&format!("ip netns del {NAME}"))?;
    }
    Ok(())
}
