// SPDX-License-Identifier: GPL-2.0

//! The interface through which a controller's packets leave.
//!
//! The source address does not say: Linux routes by destination, whichever interface has the source.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use nvmeof_proto::text::Escaped;
use serde_json::Value;

use crate::controller::Controller;
use crate::sysfs;

/// What decides a controller's route.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flow {
    pub(super) target: String,
    pub(super) source: Option<String>,
    /// From `host_iface`, or from the scope of a link-local address.
    pub(super) interface: Option<String>,
}

impl Flow {
    pub(super) fn of(sysfs: &Path, controller: &Controller) -> Self {
        let bare = |address: &str| address.split('%').next().unwrap_or(address).to_owned();
        let scope = controller.traddr.split_once('%');
        let scope = scope.map(|(_, scope)| interface_name(sysfs, scope));
        Self {
            target: bare(&controller.traddr),
            source: controller.source.as_deref().map(bare),
            interface: controller.host_iface.clone().or(scope),
        }
    }

    /// Asks iproute2, which applies the host's routing rules.
    fn look_up(&self) -> Result<String, String> {
        let mut command = Command::new("ip");
        command.args(["-json", "route", "get", "to", &self.target]);
        for (keyword, value) in [("from", &self.source), ("oif", &self.interface)] {
            command.args(value.iter().flat_map(|value| [keyword, value]));
        }
        let output = (command.output()).map_err(|e| format!("cannot run ip, of iproute2: {e}"))?;
        let routes: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        match routes[0]["dev"].as_str() {
            Some(device) => Ok(Escaped(device.as_bytes()).to_string()),
            None => Err(format!(
                "this network namespace has no route for it ({})",
                Escaped(output.stderr.trim_ascii_end())
            )),
        }
    }
}

/// A scope is an interface's name or its index.
fn interface_name(sysfs: &Path, scope: &str) -> String {
    let net = sysfs.join("class/net");
    let has_index =
        |name: &String| sysfs::text(&net.join(name), "ifindex").as_deref() == Some(scope);
    let found = sysfs::list(&net).into_iter().flatten().find(has_index);
    found.unwrap_or_else(|| scope.into())
}

pub(super) struct Routes<'a> {
    sysfs: &'a Path,
    known: BTreeMap<Flow, Result<String, String>>,
}

impl<'a> Routes<'a> {
    pub(super) fn new(sysfs: &'a Path) -> Self {
        Self {
            sysfs,
            known: BTreeMap::new(),
        }
    }

    pub(super) fn interface(&mut self, controller: &Controller) -> Result<String, String> {
        let entry = self.known.entry(Flow::of(self.sysfs, controller));
        entry.or_insert_with_key(Flow::look_up).clone()
    }

    /// The interfaces at the bottom of `device`: that under a VLAN, or the members of a bond.
    pub(super) fn ports(&self, device: &str) -> Vec<String> {
        let names = sysfs::list(&self.sysfs.join("class/net").join(device)).unwrap_or_default();
        let lower = names.iter().filter_map(|name| name.strip_prefix("lower_"));
        let ports: Vec<_> = lower.flat_map(|lower| self.ports(lower)).collect();
        match ports.is_empty() {
            true => vec![device.into()],
            false => ports,
        }
    }
}
