// SPDX-License-Identifier: GPL-2.0

//! `nvme discover` and `nvme connect-all`.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;

use nvmeof_target::proto::opcode::log;
use nvmeof_target::Kind;

use super::service::{self, controller_of, controllers_of, flags, records};
use crate::host::fabrics::DISCOVERY_NQN;
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.both("large_log", large_log);
    tests.ours("log_changes_while_read", log_changes_while_read);
    tests.both("connect_all_follows_referrals", follows_referrals);
    tests.both("unique_nqn", unique_nqn);
}

fn listed_subsystems(target: &TestTarget) -> Result<BTreeSet<String>> {
    let mut records = records(target, "")?;
    records.retain(|record| record["subtype"] == "nvme subsystem");
    let nqn = |record: &serde_json::Value| record["subnqn"].as_str().map(String::from);
    Ok(records.iter().filter_map(nqn).collect())
}

fn large_log(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    // Each of nvmet's takes a few calls to configfs.
    let count = if target.is_scriptable() { 200 } else { 40 };
    let added = (0..count).map(|index| service::add_subsystem(&target, &index.to_string()));
    let mut wanted = added.collect::<Result<BTreeSet<_>>>()?;
    wanted.insert(target.nqn.clone());
    let found = listed_subsystems(&target)?;
    ensure!(
        found == wanted,
        "{} of {} are listed",
        found.len(),
        wanted.len()
    );

    // nvme-stas and libnvme read 4 KiB at a time, but anyone may ask for all of it at once.
    let node = service::connect(&target, "")?.node();
    let length = (count + 3) * KIB;
    let read = format!(
        "nvme get-log {node} -i 0x70 -l {length} -x {} -b",
        512 * KIB
    );
    let output = command::attempt(&read)?;
    let name = |entry: &[u8]| String::from_utf8_lossy(&entry[256..512]).replace('\0', "");
    let found: BTreeSet<_> = output.stdout.chunks_exact(KIB).skip(1).map(name).collect();
    ensure!(
        found.is_superset(&wanted),
        "`{read}` gave {} names: {}",
        found.len(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

/// A change of GENCTR makes nvme-cli read the log again.
fn log_changes_while_read(setup: Setup) -> Result<()> {
    let target = Arc::new(TestTarget::new(setup, 1)?);
    let is_first = AtomicBool::new(true);
    let is_entries = move |request: &Request| {
        request.kind() == Kind::GetLog(log::DISCOVERY)
            && request.command().cdw12.get() != 0
            && is_first.swap(false, Relaxed)
    };
    let held = HeldCommand::set(&target.hooks(), is_entries);
    let reader = target.clone();
    let listing = Task::spawn(move || listed_subsystems(&reader));
    let request = held.caught()?;
    let late = service::add_subsystem(&target, "late")?;
    request.resume();
    let found = listing.join("nvme discover")??;
    ensure!(
        found == [target.nqn.clone(), late].into(),
        "the log has {found:?}"
    );
    Ok(())
}

fn follows_referrals(setup: Setup) -> Result<()> {
    let (near, far) = (TestTarget::new(setup, 1)?, TestTarget::new(setup, 1)?);
    let volume = far.add(Volume::new(1))?;
    service::refer(&near, &far)?;
    command::run(&format!(
        "nvme connect-all {}",
        flags(setup, near.address(0))
    ))?;
    controller_of(&near.nqn)?;
    controller_of(&far.nqn)?;
    let left = controllers_of(DISCOVERY_NQN);
    ensure!(left.is_empty(), "discovery has left {left:?}");
    volume.disk()?.exercise()
}

fn unique_nqn(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let nqn = service::rename(&target, "directory")?;
    // nvme-cli learns the name through the well-known one, and connects again.
    let records = records(&target, "--persistent")?;
    let is_own = |record: &serde_json::Value| {
        record["subnqn"] == nqn && record["subtype"] == "current discovery subsystem"
    };
    ensure!(records.iter().any(is_own), "the log is {records:?}");
    let controller = controller_of(&nqn)?;
    for (name, value) in [
        ("cntrltype", "discovery"),
        ("queue_count", "1"),
        ("kato", "30"),
    ] {
        controller.expect(name, value)?;
    }
    sysfs::expect(controller.subsystem()?.join("subsystype"), "discovery")?;

    let second = target.connect(0, &format!("nqn={nqn},discovery"))?;
    ensure!(
        second.subsystem()? != controller.subsystem()?,
        "two discovery controllers share a subsystem"
    );
    fabrics::expect_refusal(&target.options(0, "discovery"), rustix::io::Errno::INVAL)
}
