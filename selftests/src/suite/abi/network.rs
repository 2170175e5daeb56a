// SPDX-License-Identifier: GPL-2.0

//! The options that reach the socket.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use rustix::net::{ipproto, recv, socket, AddressFamily, RecvFlags, SocketType};

use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("link_local_address", link_local_address);
    tests.tcp("type_of_service", type_of_service);
}

/// A link-local address needs its scope ID, on a reconnect too.
fn link_local_address(setup: Setup) -> Result<()> {
    let namespace = NetNamespace::create()?;
    let mut target = TestTarget::new(setup, 0)?;
    let connected = namespace.enter(|| {
        command::run("ip address add fe80::1/64 dev lo nodad")?;
        target.add_port(Ipv6Addr::UNSPECIFIED.into())?;
        ConnectedDisk::on(target, Volume::new(1), "traddr=fe80::1%lo")
    })?;
    let address = connected.a().get("address")?;
    ensure!(address.starts_with("traddr=fe80::1%lo,"), "{address}");
    connected.a().reset()?;
    connected.disk.exercise()?;
    drop(connected);
    namespace.delete()
}

fn type_of_service(setup: Setup) -> Result<()> {
    const TOS: u8 = 0x68;
    let target = TestTarget::new(setup, 1)?;
    let port = target.address(0).port().to_be_bytes();
    let sniffer = socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::TCP))?;
    target.connect(0, &format!("tos={TOS}"))?;

    // An IP header without options, and the two ports.
    let mut start = [0; 24];
    let mut seen = BTreeSet::new();
    while recv(&sniffer, &mut start[..], RecvFlags::DONTWAIT).is_ok() {
        if start.ends_with(&port) {
            seen.insert(start[1]);
        }
    }
    ensure!(seen == [TOS].into(), "packets were marked {seen:#x?}");
    Ok(())
}
