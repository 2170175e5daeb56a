// SPDX-License-Identifier: GPL-2.0

//! What a namespace says of itself whatever its command set: its medium, and whether it is ready.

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
    let bed = Bed::on(Rig::new(setup, 1)?, Volume::on_device(device), "")?;
    let file = bed.rig.add(Volume::new(2))?.disk()?;
    for (disk, rotational, cache) in [(&bed.disk, 1, "write through"), (&file, 0, "write back")] {
        sysfs::expect(disk.attribute("queue/rotational"), rotational)?;
        sysfs::expect(disk.attribute("queue/write_cache"), cache)?;
        disk.exercise()?;
    }
    Ok(())
}

fn rotation_set_by_hand(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    sysfs::write(bed.disk.attribute("queue/rotational"), 1)?;
    bed.rig.connect(0, "duplicate_connect,data_digest")?;
    wait::until("the limits to change", || {
        sysfs::expect(bed.disk.attribute("queue/stable_writes"), 1).is_ok()
    })?;
    sysfs::expect(bed.disk.attribute("queue/rotational"), 1)
}

fn not_ready(setup: Setup) -> Result<()> {
    const NSTAT: usize = 14;
    let bed = Bed::connect(setup, "")?;
    let starting = Tally::editing(&bed.rig.hooks(), is_identify_independent, |id| {
        id[NSTAT] = 0
    });
    let new = bed.rig.add(Volume::new(2))?;
    bed.a().reset()?;
    // A scan asks about both, so a third question shows that one has ended.
    let asked = starting.count();
    for questions in [2, 4] {
        bed.a().set("rescan_controller", 1)?;
        starting.wait_for(asked + questions)?;
    }
    ensure!(!new.has_disk(), "a namespace that is not ready has a disk");
    bed.disk.exercise().context("the disk that was in use")?;

    drop(starting);
    bed.rig.subsystem().change_namespace(2, |_| {})?;
    new.disk()?.exercise()
}

/// Identify Namespace then has to do, also for another command set.
fn refused(setup: Setup) -> Result<()> {
    const NCAP: usize = 8;
    let rig = Rig::new(setup, 1)?;
    let refusals = Tally::failing(&rig.hooks(), is_identify_independent, FINAL);
    let bed = Bed::on(rig, Volume::new(1), "")?;
    refusals.wait_for(1)?;
    bed.disk.exercise()?;

    let mut description = vec![0; 4 * KIB];
    description[NCAP] = 1;
    let is_second = |request: &Request| is_identify_namespace(request) && request.nsid() == 2;
    let _answer = Tally::applying(&bed.rig.hooks(), is_second, move || {
        Action::Reply(Reply::with_data(description.clone()))
    });
    add_key_value(&bed, 2).map(drop)
}

/// That is no answer, so the namespace keeps its node.
fn fail_for_a_while(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "")?;
    let node = add_key_value(&bed, 2)?;
    let is_second = |request: &Request| is_identify_independent(request) && request.nsid() == 2;
    let failures = Tally::failing(&bed.rig.hooks(), is_second, RETRYABLE);
    bed.a().set("rescan_controller", 1)?;
    // More than one scan's retries.
    failures.wait_for(8)?;
    ensure!(node.exists(), "{} has gone", node.display());
    Ok(())
}

/// Returns its generic node.
fn add_key_value(bed: &Bed, nsid: u32) -> Result<PathBuf> {
    let namespace = Namespace::key_value(1 << 20);
    let wwid = format!("uuid.{}", dashed(&namespace.identity.uuid));
    bed.rig.subsystem().add_namespace(nsid, namespace)?;
    let name = wait::for_value("the namespace", || Disk::with_wwid(&wwid).pop())?;
    let node = Path::new("/dev").join(name.replace("nvme", "ng"));
    wait::until("its generic node", || node.exists())?;
    Ok(node)
}
