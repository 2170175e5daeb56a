// SPDX-License-Identifier: GPL-2.0

//! Which paths belong together, and namespaces that change while connected.

use nvmeof_target::{Identity, Namespace};

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("conflicting_path_refused", conflicting_path)
        .debug();
    tests.ours("repeated_controller_id_refused", repeated_controller_id);
    tests
        .ours("repeated_identifier_refused", repeated_identifier)
        .debug();
    tests.both("namespaces_come_and_go", come_and_go).debug();
    tests.both("resize", resize).debug();
    tests.ours("path_with_other_size_parked", other_size_parked);
    tests.ours("namespace_leaves_one_path", leaves_one_path);
    tests
        .ours("failed_scan_keeps_disk", failed_scan_keeps_disk)
        .debug();
    tests.tcp("bad_neighbour_fails_no_io", bad_neighbour);
    tests.ours("change_during_scan", change_during_scan);
    tests.tcp("replaced_during_scan", replaced_during_scan);
    tests.tcp("returns_without_io_queues", returns_without_io_queues);
    tests
        .ours("other_block_size_after_reconnect", other_block_size)
        .debug();
}

fn expect_complaint(log: &mut KernelLog, about: &[&str]) -> Result<()> {
    wait::until(&format!("a log line with one of {about:?}"), || {
        let lines = log.take_driver_lines();
        let names_it = |line: &String| about.iter().any(|word| line.to_lowercase().contains(word));
        lines.iter().any(names_it)
    })
}

const ABOUT_NAMESPACE: &[&str] = &["nsid", "namespace"];

fn conflicting_path(setup: Setup) -> Result<()> {
    type Conflict = (&'static str, fn(&mut Namespace));
    let conflicts: [Conflict; 5] = [
        ("another UUID", |namespace| {
            namespace.identity = Identity::random()
        }),
        ("another NGUID", |namespace| {
            namespace.identity.nguid = [1; 16]
        }),
        ("another EUI-64", |namespace| {
            namespace.identity.eui64 = [1; 8]
        }),
        ("no sharing", |namespace| namespace.shared = false),
        ("another block size", |namespace| namespace.block_size = 512),
    ];
    let target = TestTarget::new(setup, 2)?;
    let volume = target.add(Volume::new(1))?;
    target.add(Volume::new(2))?;
    let good = target.connect(0, "")?;
    let disk = volume.disk()?;
    good.set_policy("round-robin")?;
    let genuine = target.subsystem().namespace(1).context("no namespace")?;
    let strays = CommandCounter::watching(&target.port(1).hooks(), |r| r.is_io() && r.nsid() == 1);
    for (index, (conflict, change)) in conflicts.into_iter().enumerate() {
        target.view(1).change_namespace(1, |namespace| {
            *namespace = genuine.clone();
            change(namespace);
        })?;
        let mut log = KernelLog::from_now()?;
        let other = target.connect(1, "nr_io_queues=1")?;
        // Later complaints may fall to the rate limit.
        if index == 0 {
            expect_complaint(&mut log, ABOUT_NAMESPACE)?;
        }
        other.path(2)?;
        disk.exercise()?;
        ensure!(
            other.find_path(1).is_none(),
            "a path with {conflict} was accepted"
        );
        ensure!(strays.count() == 0, "I/O went to a path with {conflict}");
        other.delete()?;
    }
    Ok(())
}

fn repeated_controller_id(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        controller_id: Some(9),
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 2, config)?;
    let volume = target.add(Volume::new(1))?;
    target.connect(0, "")?;
    let mut log = KernelLog::from_now()?;
    ensure!(
        fabrics::request(target.options(1, ""))?.is_err(),
        "the ID was accepted twice"
    );
    expect_complaint(&mut log, &["cntlid", "controller id"])?;
    volume.disk()?.exercise()
}

/// One UUID under a second NSID, and in a second subsystem.
fn repeated_identifier(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let elsewhere = TestTarget::new(setup, 1)?;
    for (target, controller) in [
        (&connected.target, connected.a()),
        (&elsewhere, elsewhere.connect(0, "")?),
    ] {
        let mut log = KernelLog::from_now()?;
        target.add(Volume {
            uuid: connected.volume.uuid,
            ..Volume::new(2)
        })?;
        expect_complaint(&mut log, ABOUT_NAMESPACE)?;
        target.add(Volume::new(3))?.disk()?;
        ensure!(
            controller.find_path(2).is_none(),
            "{controller} accepted the copy"
        );
    }
    let disks = Disk::with_wwid(&connected.volume.wwid());
    ensure!(
        disks == [connected.disk.name.clone()],
        "the UUID belongs to {disks:?}"
    );
    connected.disk.exercise()
}

fn come_and_go(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let load = Load::start(&connected.disk)?;
    for _ in 0..2 {
        let volume = connected.target.add(Volume::new(2))?;
        let disk = volume.disk()?;
        connected.a().path(2).and(connected.b().path(2))?;
        disk.exercise()?;
        connected.target.remove(&volume)?;
        wait::until("the disk to go", || !volume.has_disk())?;
        disk.expect_read_error()?;
    }
    load.finish()
}

fn wait_for_size(disk: &Disk, size: usize) -> Result<()> {
    wait::until(&format!("a size of {size}"), || {
        disk.size().is_ok_and(|found| found == size)
    })
}

fn resize(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let load = Load::start(&connected.disk)?;
    let data = pattern(1, 4 * KIB);
    for size in [32 * MIB, 8 * MIB] {
        connected
            .target
            .resize(&connected.volume.clone().with_size(size))?;
        wait_for_size(&connected.disk, size)?;
        connected.disk.write(size - data.len(), &data)?;
        connected.volume.expect(size - data.len(), &data)?;
        ensure!(
            connected.disk.write(size, &data).is_err(),
            "a write beyond the end succeeded"
        );
    }
    load.finish()
}

fn other_size_parked(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    connected.a().set_policy("round-robin")?;
    let grow = |port| {
        connected
            .target
            .view(port)
            .change_namespace(1, |namespace| namespace.size *= 2)
    };
    grow(0)?;
    wait_for_size(&connected.disk, 32 * MIB)?;
    for _ in 0..8 {
        connected
            .disk
            .expect(24 * MIB, &[0; 4 * KIB])
            .context("in the part that only A has")?;
    }
    grow(1)?;
    wait::until("B to be used again", || {
        connected
            .spread_of_reads(4)
            .is_ok_and(|spread| spread[1] > 0)
    })
}

fn leaves_one_path(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let namespace = connected.target.view(0).remove_namespace(1)?;
    wait::until("the path to go", || connected.a().find_path(1).is_none())?;
    connected.disk.exercise()?;
    connected.target.view(0).add_namespace(1, namespace)?;
    connected.a().path(1)?;
    connected.b().delete()?;
    connected.disk.exercise()
}

/// A failed Identify must not remove a namespace; only a reply that says it is inactive may.
fn failed_scan_keeps_disk(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let steps: [fn(&Request) -> bool; 3] =
        [is_namespace_list, is_identify_namespace, is_descriptor_list];
    for step in steps {
        for lose_connection in [false, true] {
            let held = HeldCommand::set(&connected.target.hooks(), step);
            connected.a().set("rescan_controller", 1)?;
            let (request, before) = (held.caught()?, connected.a().number("cntlid")?);
            if lose_connection {
                request.queue().reset();
                connected.a().wait_for_reconnect(before)?;
            } else {
                request.reply(Status::INTERNAL_PATH_ERROR);
                connected.wait_for_namespace_scan()?;
            }
            connected.disk.exercise()?;
        }
    }
    Ok(())
}

/// Scans that keep failing on NSID 2 must not make I/O to NSID 1 fail after a path error.
fn bad_neighbour(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let hooks = connected.target.hooks();
    let failures =
        CommandCounter::failing(&hooks, |r| is_descriptor_list(r) && r.nsid() == 2, FINAL);
    connected.target.add(Volume::new(2))?;
    for scans in 1..=12 {
        failures.wait_for(scans)?;
        connected.a().set("rescan_controller", 1)?;
    }
    let error = CommandCounter::once(
        &hooks,
        is_probe_read,
        Action::Fail(Status::INTERNAL_PATH_ERROR),
    );
    let _slow = hooks.once(is_namespace_list, Action::Delay(millis(300)));
    connected
        .disk
        .expect(PROBE, &connected.fill_probe(4 * KIB)?)?;
    error.expect_injected("the path error")
}

/// Identifiers that a scan has read before a Namespace Attribute Changed event are stale, and must
/// not let writes through to the new volume.
fn replaced_during_scan(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let hooks = connected.target.hooks();
    let scan = HeldCommand::set(&hooks, is_identify_namespace);
    connected.a().set("rescan_controller", 1)?;
    let stale = scan.caught()?;
    let events = CommandCounter::watching(&hooks, is_event_request);
    connected
        .target
        .subsystem()
        .change_namespace(1, |namespace| namespace.identity = Identity::random())?;
    events.wait_for(1)?;

    let writes = CommandCounter::watching(&hooks, changes_medium);
    let write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    let slow = CommandCounter::once(&hooks, is_namespace_list, Action::Delay(millis(300)));
    stale.resume();
    ensure!(write.join("the write")?.is_err(), "the write succeeded");
    ensure!(writes.count() == 0, "a write reached the new volume");
    // The next scan is slow, so that the write has the time to get through.
    slow.wait_for(1)
}

fn returns_without_io_queues(setup: Setup) -> Result<()> {
    const CNTRLTYPE: usize = 111;
    const ADMINISTRATIVE: u8 = 3;
    let connected = ConnectedDisk::connect(setup, "")?;
    let _kind = CommandCounter::editing(&connected.target.hooks(), is_identify_controller, |id| {
        id[CNTRLTYPE] = ADMINISTRATIVE
    });
    connected.a().reset()?;
    let read = connected.disk.start_read(0, 4 * KIB).join("the read")?;
    ensure!(read.is_err(), "the read succeeded");
    wait::until("the disk to go", || !connected.disk.exists())
}

fn change_during_scan(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let held = HeldCommand::set(&connected.target.hooks(), |r| {
        is_identify_namespace(r) && r.nsid() == 3
    });
    let requests = CommandCounter::watching(&connected.target.hooks(), is_event_request);
    let third = connected.target.add(Volume::new(3))?;
    let request = held.caught()?;
    // The scan has read the Active Namespace ID list already, and NSID 2 is not on it.
    let second = connected.target.add(Volume::new(2))?;
    // The host asks for the next event when it has taken one in.
    requests.wait_for(2)?;
    request.resume();
    third.disk()?;
    second.disk()?.exercise()
}

fn other_block_size(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    let writes = CommandCounter::watching(&connected.target.hooks(), changes_medium);
    let mut write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    connected.disk.wait_for_requeue()?;
    ensure!(!write.ends_within(millis(200)), "the write did not wait");
    connected
        .target
        .subsystem()
        .change_namespace(1, |namespace| namespace.block_size = 512)?;
    connected.target.set_port_up(0, true)?;
    ensure!(
        write.join("the write")?.is_err(),
        "a write made for the old format succeeded"
    );
    ensure!(
        writes.count() == 0,
        "a write made for the old format was sent"
    );
    wait::until("the old disk to go", || !connected.disk.exists())?;
    let disk = connected.volume.disk()?;
    let size = sysfs::number(disk.attribute("queue/logical_block_size"))?;
    ensure!(size == 512, "the new disk has blocks of {size} bytes");
    disk.exercise()
}
