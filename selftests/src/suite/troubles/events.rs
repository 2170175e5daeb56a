// SPDX-License-Identifier: GPL-2.0

//! Events that come while the driver first learns of a namespace, or that say too little.

use nvmeof_target::proto::opcode::log;
use nvmeof_target::{Holder, Identity, Kind};

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("events_during_the_first_identify", during_identify);
    tests.tcp("event_before_the_connect_ends", during_connect);
    tests.tcp("changed_list_was_read_by_a_user", emptied_list);
}

fn is_changed_list(request: &Request) -> bool {
    request.kind() == Kind::GetLog(log::CHANGED_NAMESPACES)
}

/// The size, the list of namespaces and the ANA state all change while old data is on its way.
fn during_identify(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let (volume, stale) = (target.add(Volume::new(1))?, Holder::new());
    let holder = stale.clone();
    let hold = (target.hooks())
        .on_reply(move |r, _| when(is_identify_namespace(r), Action::Hold(holder.clone())));
    let controller = target.connect(0, "")?;
    let reply = stale.take(wait::default_timeout()).context("no Identify")?;
    drop(hold);
    target.resize(&volume.clone().with_size(32 * MIB))?;
    let second = target.add(Volume::new(2))?;
    target.set_ana(0, 1, Ana::NonOptimized)?;
    sleep(millis(500));
    reply.resume();
    let disk = volume.disk()?;
    wait::until("the new size", || {
        disk.size().is_ok_and(|size| size == 32 * MIB)
    })?;
    controller.path(1)?.wait_for_ana("non-optimized")?;
    second.disk()?.exercise()
}

/// Until the list has been read no other event can come, so no NSID may be trusted.
fn during_connect(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let (volume, enabled) = (target.add(Volume::new(1))?, Holder::new());
    let (hooks, holder) = (target.hooks(), enabled.clone());
    let _hold =
        hooks.on_reply(move |r, _| when(is_event_configuration(r), Action::Hold(holder.clone())));
    let list = HeldCommand::set(&hooks, is_changed_list);
    let io = CommandCounter::watching(&hooks, Request::is_io);
    let connect = target.start_connect(0, "");
    let reply = enabled
        .take(wait::default_timeout())
        .context("no Set Features")?;
    let second = target.add(Volume::new(2))?;
    reply.resume();
    connect.join("the connect")???;
    let list = list.caught()?;
    sleep(secs(1));
    ensure!(io.count() == 0, "I/O was sent while the list was unread");
    list.resume();
    volume.disk()?.exercise()?;
    second.disk()?.exercise()
}

/// Whoever reads the Changed Namespace List empties it.
fn emptied_list(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let hooks = connected.target.hooks();
    let emptied = CommandCounter::editing(&hooks, is_changed_list, |list| list.fill(0));
    let scan = HeldCommand::set(&hooks, is_namespace_list);
    let writes = CommandCounter::watching(&hooks, changes_medium);
    let subsystem = connected.target.subsystem();
    subsystem.change_namespace(1, |namespace| namespace.identity = Identity::random())?;
    let scan = scan.caught()?;
    let write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    sleep(millis(500));
    scan.resume();
    ensure!(write.join("the write")?.is_err(), "the write succeeded");
    ensure!(writes.count() == 0, "a write reached the new volume");
    emptied.expect_injected("an empty list")
}
