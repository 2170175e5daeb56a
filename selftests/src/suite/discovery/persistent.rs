// SPDX-License-Identifier: GPL-2.0

//! Discovery controllers that stay connected.

use super::service::{self, records};
use crate::suite::prelude::*;
use crate::system::uevent::Uevents;

const LOG_CHANGED: &str = "0x70f002";

pub(super) fn register(tests: &mut Registry) {
    tests.both("change_events", change_events);
    tests.both("rediscover", rediscover).debug();
    tests.ours("keep_alive", keep_alive);
}

/// Each change that follows a read of the log raises an event, also after a reconnect.
fn change_events(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let controller = service::connect(&target, "keep_alive_tmo=30")?;
    let name = controller.to_string();
    for round in 0..3 {
        if round == 2 {
            controller.reset()?;
        }
        let events = Uevents::listen()?;
        let nqn = service::add_subsystem(&target, &round.to_string())?;
        let event = events.expect(&name, "NVME_AEN", LOG_CHANGED)?;
        for (key, value) in [
            ("ACTION", "change"),
            ("SUBSYSTEM", "nvme"),
            ("NVME_TRTYPE", setup.transport.option()),
            ("NVME_TRADDR", &target.address(0).ip().to_string()),
            ("NVME_TRSVCID", &target.address(0).port().to_string()),
            ("NVME_HOST_TRADDR", "none"),
            ("NVME_HOST_IFACE", "none"),
        ] {
            ensure!(event.get(key) == value, "{key} is not {value} in {event:?}");
        }
        let records = records(&target, &format!("--device {name}"))?;
        let is_listed = records.iter().any(|record| record["subnqn"] == nqn);
        ensure!(is_listed, "{nqn} is not in {records:?}");
    }
    controller.expect("state", "live")
}

/// The service comes back under another unique NQN, as it may after an upgrade.
fn rediscover(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    service::rename(&target, "before")?;
    let events = Uevents::listen()?;
    let controller = service::connect(&target, "keep_alive_tmo=30")?;
    let name = controller.to_string();
    events.expect(&name, "NVME_EVENT", "connected")?;
    target.set_port_up(0, false)?;
    events.expect(&name, "NVME_EVENT", "connection_lost")?;
    let nqn = service::rename(&target, "after")?;
    target.set_port_up(0, true)?;
    events.expect(&name, "NVME_EVENT", "rediscover")?;
    // Whoever acts on the event opens the node at once.
    std::fs::File::open(controller.node()).context("the node does not open")?;
    events.expect(&name, "NVME_EVENT", "connected")?;
    controller.expect("subsysnqn", nqn)
}

/// A discovery controller that was connected with KATO 0 gets a keep-alive at its first reconnect.
fn keep_alive(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let keep_alives = CommandCounter::watching(&target.hooks(), is_keep_alive);
    let target_timeout = || {
        let controllers = target.port(0).controllers();
        controllers.last().map(|found| found.keep_alive_timeout())
    };
    let controller = service::connect(&target, "")?;
    controller.expect("kato", 0)?;
    ensure!(target_timeout() == Some(secs(0)), "the target has a timer");
    controller.reset()?;
    controller.expect("kato", 5)?;
    ensure!(target_timeout() == Some(secs(5)), "the target has no timer");
    controller.delete()?;

    let (events, seen) = (Uevents::listen()?, keep_alives.count());
    let name = service::connect(&target, &short_timers())?.to_string();
    keep_alives.wait_for(seen + 1)?;
    target.port(0).silence();
    let lost = events.expect(&name, "NVME_EVENT", "connection_lost")?;
    ensure!(lost.get("NVME_REASON").contains("keep-alive"), "{lost:?}");
    target.port(0).wake();
    events.expect(&name, "NVME_EVENT", "rediscover").map(drop)
}
