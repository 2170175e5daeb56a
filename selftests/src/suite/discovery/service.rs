// SPDX-License-Identifier: GPL-2.0

//! Changes to the Discovery log page of either target, and nvme-cli's view of it.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use nvmeof_target::Referral;
use serde_json::Value;

use crate::fixture::nvmet;
use crate::host::fabrics::{DISCOVERY_NQN, HOST_ID, HOST_NQN};
use crate::suite::prelude::*;

fn nvmet_port(target: &TestTarget) -> PathBuf {
    format!("{}/ports/{}", nvmet::ROOT, target.address(0).port()).into()
}

/// Lists one more subsystem, without namespaces, on the first port. Gives its NQN.
pub(super) fn add_subsystem(target: &TestTarget, name: &str) -> Result<String> {
    let nqn = format!("{}.{name}", target.nqn);
    if target.is_scriptable() {
        target
            .userspace_target()
            .add_subsystem(&nqn, TestTarget::config())?;
    } else {
        let subsystem = PathBuf::from(format!("{}/subsystems/{nqn}", nvmet::ROOT));
        fs::create_dir(&subsystem)?;
        sysfs::write(subsystem.join("attr_allow_any_host"), 1)?;
        symlink(subsystem, nvmet_port(target).join("subsystems").join(&nqn))?;
    }
    Ok(nqn)
}

/// Has the log of `target` point to that of `other`.
pub(super) fn refer(target: &TestTarget, other: &TestTarget) -> Result<()> {
    let address = other.address(0);
    if target.is_scriptable() {
        let transport = target.port(0).config().transport;
        return Ok(target
            .userspace_target()
            .add_referral(Referral { transport, address })?);
    }
    let referral = nvmet_port(target).join("referrals/other");
    fs::create_dir(&referral)?;
    [
        ("addr_trtype", other.setup.transport.option()),
        ("addr_adrfam", "ipv4"),
        ("addr_traddr", &address.ip().to_string()),
        ("addr_trsvcid", &address.port().to_string()),
        ("enable", "1"),
    ]
    .iter()
    .try_for_each(|(name, value)| sysfs::write(referral.join(name), value))
}

/// Gives the discovery subsystem a unique NQN, and returns that.
pub(super) fn rename(target: &TestTarget, name: &str) -> Result<String> {
    let nqn = format!("{}.{name}", target.nqn);
    match target.is_scriptable() {
        true => target.userspace_target().set_discovery_nqn(&nqn)?,
        false => nvmet::set_discovery_nqn(&nqn)?,
    }
    Ok(nqn)
}

/// A discovery controller of the first port, which stays until it is deleted.
pub(super) fn connect(target: &TestTarget, options: &str) -> Result<Controller> {
    target.connect(
        0,
        &format!("nqn={DISCOVERY_NQN},reconnect_delay=1,{options}"),
    )
}

/// nvme-cli's arguments for the discovery service at `address`.
pub(super) fn flags(setup: Setup, address: SocketAddr) -> String {
    let (transport, ip, port) = (setup.transport.option(), address.ip(), address.port());
    format!("-t {transport} -a {ip} -s {port} -q {HOST_NQN} -I {HOST_ID}")
}

/// The records that `nvme discover` prints for the first port.
pub(super) fn records(target: &TestTarget, more: &str) -> Result<Vec<Value>> {
    let flags = flags(target.setup, target.address(0));
    let log = command::json(&format!("nvme discover {flags} {more} -o json"))?;
    let records = log["records"].as_array();
    Ok(records
        .with_context(|| format!("the log is {log}"))?
        .clone())
}

/// The controllers of the subsystem `nqn`.
pub(super) fn controllers_of(nqn: &str) -> Vec<Controller> {
    let mut all = Controller::all();
    all.retain(|controller| controller.get("subsysnqn").is_ok_and(|found| found == nqn));
    all
}

/// The one controller of the subsystem `nqn`.
pub(super) fn controller_of(nqn: &str) -> Result<Controller> {
    match controllers_of(nqn)[..] {
        [controller] => Ok(controller),
        ref others => bail!("{nqn} has the controllers {others:?}"),
    }
}
