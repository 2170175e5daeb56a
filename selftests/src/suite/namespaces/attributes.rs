// SPDX-License-Identifier: GPL-2.0

//! The I/O Command Set Independent Identify Namespace data: rotating media, and NSTAT.NRDY.

use std::path::{Path, PathBuf};

use nvmeof_target::{Namespace, Reply};

use crate::fixture::{dashed, null_blk};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.on(Backend::Nvmet, "rotating_medium", rotating_medium);
    tests.tcp("rotation_set_by_hand", rotation_set_by_hand);
    tests.ours("not_ready", not_ready);
    tests.ours("attributes_refused", refused);
    tests.ours("attributes_fail_for_a_while", fail_for_a_while);
}

fn rotating_medium(setup: Setup) -> Result<()> {
    let device = null_blk::with(&[("size", 16), ("rotational", 1)])?;
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, Volume::on_device(device), "")?;
    let file = connected.target.add(Volume::new(2))?.disk()?;
    for (disk, rotational, cache) in [
        (&connected.disk, 1, "write through"),
        (&file, 0, "write back"),
    ] {
        sysfs::expect(disk.attribute("queue/rotational"), rotational)?;
        sysfs::expect(disk.attribute("queue/write_cache"), cache)?;
        disk.exercise()?;
    }
    Ok(())
}

fn rotation_set_by_hand(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    sysfs::write(connected.disk.attribute("queue/rotational"), 1)?;
    connected
        .target
        .connect(0, "duplicate_connect,data_digest")?;
    wait::until("the limits to change", || {
        sysfs::expect(connected.disk.attribute("queue/stable_writes"), 1).is_ok()
    })?;
    sysfs::expect(connected.disk.attribute("queue/rotational"), 1)
}

fn not_ready(setup: Setup) -> Result<()> {
    const NSTAT: usize = 14;
    let connected = ConnectedDisk::connect(setup, "")?;
    let starting =
        CommandCounter::editing(&connected.target.hooks(), is_identify_independent, |id| {
            id[NSTAT] = 0
        });
    let new = connected.target.add(Volume::new(2))?;
    connected.a().reset()?;
    // A scan sends this Identify for both namespaces, so a third shows that one scan has ended.
    let asked = starting.count();
    for questions in [2, 4] {
        connected.a().set("rescan_controller", 1)?;
        starting.wait_for(asked + questions)?;
    }
    ensure!(!new.has_disk(), "a namespace that is not ready has a disk");
    connected
        .disk
        .exercise()
        .context("the disk that was in use")?;

    drop(starting);
    connected.target.subsystem().change_namespace(2, |_| {})?;
    new.disk()?.exercise()
}

/// If the target refuses that Identify, Identify Namespace is used, also for another command set.
fn refused(setup: Setup) -> Result<()> {
    const NCAP: usize = 8;
    let target = TestTarget::new(setup, 1)?;
    let refusals = CommandCounter::failing(&target.hooks(), is_identify_independent, FINAL);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    refusals.wait_for(1)?;
    connected.disk.exercise()?;

    let mut description = vec![0; 4 * KIB];
    description[NCAP] = 1;
    let is_second = |request: &Request| is_identify_namespace(request) && request.nsid() == 2;
    let _answer = CommandCounter::applying(&connected.target.hooks(), is_second, move || {
        Action::Reply(Reply::with_data(description.clone()))
    });
    add_key_value(&connected, 2).map(drop)
}

/// A retryable error does not say that the namespace is inactive, so it keeps its generic node.
fn fail_for_a_while(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let node = add_key_value(&connected, 2)?;
    let is_second = |request: &Request| is_identify_independent(request) && request.nsid() == 2;
    let failures = CommandCounter::failing(&connected.target.hooks(), is_second, RETRYABLE);
    connected.a().set("rescan_controller", 1)?;
    // More than one scan's retries.
    failures.wait_for(8)?;
    ensure!(node.exists(), "{} has gone", node.display());
    Ok(())
}

/// Returns its generic node.
fn add_key_value(connected: &ConnectedDisk, nsid: u32) -> Result<PathBuf> {
    let namespace = Namespace::key_value(1 << 20);
    let wwid = format!("uuid.{}", dashed(&namespace.identity.uuid));
    connected
        .target
        .subsystem()
        .add_namespace(nsid, namespace)?;
    let name = wait::for_value("the namespace", || Disk::with_wwid(&wwid).pop())?;
    let node = Path::new("/dev").join(name.replace("nvme", "ng"));
    wait::until("its generic node", || node.exists())?;
    Ok(node)
}
