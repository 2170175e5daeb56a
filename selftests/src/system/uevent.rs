// SPDX-License-Identifier: GPL-2.0

//! The kernel's uevents.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::net::netlink::{SocketAddrNetlink, KOBJECT_UEVENT};
use rustix::net::{bind, recv, socket_with, AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::wait;

const KERNEL_GROUP: u32 = 1;

/// The variables of one event.
#[derive(Debug)]
pub(crate) struct Uevent(BTreeMap<String, String>);

impl Uevent {
    /// The value of a variable; empty if it is absent.
    pub(crate) fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }
}

/// Receives the events raised after its creation.
pub(crate) struct Uevents(OwnedFd);

impl Uevents {
    pub(crate) fn listen() -> Result<Self> {
        let socket = socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            Some(KOBJECT_UEVENT),
        )?;
        bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))
            .context("cannot listen for uevents")?;
        Ok(Self(socket))
    }

    /// Waits for an event of the device `name` with `key=value`, dropping those before it.
    pub(crate) fn expect(&self, name: &str, key: &str, value: &str) -> Result<Uevent> {
        wait::for_value(&format!("a uevent of {name} with {key}={value}"), || {
            self.of(name).find(|event| event.get(key) == value)
        })
    }

    /// Waits for the next event of the device `name` that has `key`, and gives its value.
    pub(crate) fn next_value(&self, name: &str, key: &str) -> Result<String> {
        wait::for_value(&format!("a uevent of {name} with {key}"), || {
            self.of(name).find_map(|mut event| event.0.remove(key))
        })
    }

    fn of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Uevent> + 'a {
        std::iter::from_fn(|| self.next())
            .filter(move |event| event.get("DEVPATH").rsplit('/').next() == Some(name))
    }

    fn next(&self) -> Option<Uevent> {
        let mut buffer = [0; 4096];
        let (length, _) = recv(&self.0, &mut buffer[..], RecvFlags::empty()).ok()?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
        Some(Uevent(pairs.map(|(k, v)| (k.into(), v.into())).collect()))
    }
}
