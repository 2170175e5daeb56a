// SPDX-License-Identifier: GPL-2.0

//! uevents, and the reasons that the driver gives for failures.

use crate::host::fabrics::DISCOVERY_NQN;
use crate::suite::prelude::*;
use crate::system::uevent::{Uevent, Uevents};

pub(super) fn register(tests: &mut Registry) {
    tests.ours("uevents", uevents);
    tests.ours("events_for_user_space", events_for_user_space);
    tests.ours("discovery_uevents", discovery_uevents);
    tests.ours("lost_path_says_why", lost_path_says_why);
    tests.ours("failed_connect_says_why", failed_connect_says_why);
}

fn uevents(setup: Setup) -> Result<()> {
    let events = Uevents::listen()?;
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let name = connected.a().to_string();
    let event = events.expect(&name, "NVME_EVENT", "connected")?;
    for (key, value) in [
        ("ACTION", "change"),
        ("NVME_TRTYPE", setup.transport.option()),
        ("NVME_TRADDR", &connected.target.address(0).ip().to_string()),
        (
            "NVME_TRSVCID",
            &connected.target.address(0).port().to_string(),
        ),
        ("NVME_HOST_TRADDR", "none"),
        ("NVME_HOST_IFACE", "none"),
    ] {
        ensure!(event.get(key) == value, "{key} is not {value} in {event:?}");
    }
    connected.target.port(0).reset_connections();
    events.expect(&name, "NVME_EVENT", "connected")?;
    // The change event makes the udev rules of md and LVM look again at a disk that is back.
    let returned = events.expect(&connected.disk.name, "ACTION", "change")?;
    ensure!(returned.get("RESIZE").is_empty(), "{returned:?}");
    connected
        .target
        .resize(&connected.volume.clone().with_size(32 * MIB))?;
    events.expect(&connected.disk.name, "RESIZE", "1")?;

    let disk_events = Uevents::listen()?;
    connected.a().delete()?;
    disk_events.expect(&connected.disk.name, "ACTION", "remove")?;
    events.expect(&name, "ACTION", "remove").map(drop)
}

/// Error, health, command set and vendor events, but no namespace, firmware or ANA notice.
fn events_for_user_space(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (events, name) = (Uevents::listen()?, connected.a().to_string());
    let controller = connected.target.subsystem().controllers().pop();
    let controller = controller.context("the target has no controller")?;
    for notice in [0x04_0002, 0x03_0102, 0x0c_0302] {
        controller.send_event(notice);
    }
    for result in [0x01_0200, 0x02_0101, 0x80_0006, 0xc0_0107] {
        controller.send_event(result);
        let found = events.next_value(&name, "NVME_AEN")?;
        ensure!(found == format!("{result:#08x}"), "{found} came instead");
    }
    Ok(())
}

fn discovery_uevents(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let events = Uevents::listen()?;
    let options = format!("nqn={DISCOVERY_NQN},keep_alive_tmo=30,reconnect_delay=1");
    let name = target.connect(0, &options)?.to_string();
    events.expect(&name, "NVME_EVENT", "connected")?;
    target
        .userspace_target()
        .remove_subsystem(target.subsystem());
    events.expect(&name, "NVME_AEN", "0x70f002")?;
    target.port(0).reset_connections();
    events.expect(&name, "NVME_EVENT", "rediscover")?;
    events.expect(&name, "NVME_EVENT", "connected").map(drop)
}

/// Returns the event's reason, which must be words and must be in the log too.
fn logged_reason(event: &Uevent, log: &mut KernelLog) -> Result<String> {
    let reason = event.get("NVME_REASON");
    ensure!(
        reason.split(' ').count() > 1,
        "no reason in words in {event:?}"
    );
    wait::until(&format!("{reason:?} in the log"), || {
        log.take_driver_lines()
            .iter()
            .any(|line| line.contains(reason))
    })?;
    Ok(reason.into())
}

fn lost_path_says_why(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let name = connected.a().to_string();
    let events = Uevents::listen()?;
    let (mut first_log, mut second_log) = (KernelLog::from_now()?, KernelLog::from_now()?);
    connected.target.set_port_up(0, false)?;
    let lost = events.expect(&name, "NVME_EVENT", "connection_lost")?;
    let failed = events.expect(&name, "NVME_EVENT", "connect_failed")?;

    let lost = logged_reason(&lost, &mut first_log)?;
    let failed = logged_reason(&failed, &mut second_log)?;
    wait::until("last_error to name the refusal", || {
        connected
            .a()
            .get("last_error")
            .is_ok_and(|error| error.contains("refused"))
    })?;
    observe(format!("lost: {lost}; then: {failed}"));
    Ok(())
}

fn failed_connect_says_why(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    target.set_port_up(1, false)?;
    let absent = format!("nqn={}absent", fabrics::NQN_PREFIX);
    let mut reasons = Vec::new();
    for request in [target.options(1, ""), target.options(0, &absent)] {
        let (events, mut log) = (Uevents::listen()?, KernelLog::from_now()?);
        ensure!(fabrics::request(request)?.is_err(), "the connect succeeded");
        let last_error = sysfs::read(format!("{}/last_error", fabrics::CONTROL))?;
        let reason = logged_reason(
            &events.expect("ctl", "NVME_EVENT", "connect_failed")?,
            &mut log,
        )?;
        ensure!(
            last_error.contains(&reason),
            "last_error is {last_error:?}, not {reason:?}"
        );
        reasons.push(reason);
    }
    ensure!(
        reasons[0] != reasons[1],
        "two causes have one reason: {}",
        reasons[0]
    );
    observe(reasons.join("; "));
    Ok(())
}
