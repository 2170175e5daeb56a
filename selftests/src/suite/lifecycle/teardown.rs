// SPDX-License-Identifier: GPL-2.0

//! Connect, reset, delete and unload, at good and bad moments.

use std::fs::File;
use std::path::Path;

use nvmeof_target::Kind;

use super::no_memory::connect_without_memory;
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .both("connect_and_disconnect", connect_and_disconnect)
        .debug_both();
    tests.ours("disconnect_shuts_down", disconnect_shuts_down);
    tests
        .both("reset_under_load", reset_under_load)
        .debug_both();
    tests
        .both("delete_under_load", delete_under_load)
        .debug_both();
    tests
        .ours("delete_while_reconnecting", delete_while_reconnecting)
        .debug();
    tests.ours("delete_during_scan", delete_during_scan).debug();
    tests.ours("reset_races_delete", reset_races_delete).debug();
    tests
        .ours("connection_lost_at_each_step", connection_lost_at_each_step)
        .debug();
    tests
        .ours("connect_without_memory", connect_without_memory)
        .needs(Feature::FaultInjection)
        .debug();
    tests
        .ours("simultaneous_connects", simultaneous_connects)
        .debug();
    tests.tcp("unload", unload).debug();
}

fn connect_and_disconnect(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    for _ in 0..scaled(4, 2) {
        let controller = target.connect(0, "")?;
        let (disk, subsystem) = (volume.disk()?, controller.subsystem()?);
        disk.exercise()?;
        controller.delete()?;
        ensure!(!disk.exists(), "{} outlived its controller", disk.name);
        ensure!(
            !Path::new(&controller.node()).exists(),
            "the controller's node is still there"
        );
        drop(disk);
        wait::until("the subsystem to go", || !subsystem.exists())?;
    }
    Ok(())
}

fn disconnect_shuts_down(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let shutdowns = CommandCounter::watching(&connected.target.hooks(), is_shutdown);
    connected.a().delete()?;
    ensure!(
        shutdowns.count() == 1,
        "{} shutdown requests",
        shutdowns.count()
    );
    wait::until("every connection to close", || {
        connected.target.port(0).queues().is_empty()
    })
}

fn reset_under_load(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let mut load = Load::start(&connected.disk)?;
    for _ in 0..scaled(5, 2) {
        connected.a().reset()?;
        connected.a().expect("state", "live")?;
        load.advance()?;
    }
    load.finish()
}

fn delete_under_load(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let node = File::open(connected.a().node())?;
    let mut load = Load::start(&connected.disk)?;
    connected.a().delete()?;
    let error = wait::for_value("the load to fail", || load.check().err())?;
    ensure!(error.root_cause().is::<std::io::Error>(), "{error:#}");

    // Open files outlive the controller, and must not reach a later one with the same number.
    connected.target.connect(0, "")?;
    connected.volume.disk()?.exercise()?;
    drop(node);
    connected.disk.expect_read_error()
}

fn delete_while_reconnecting(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let port = connected.target.port(0);
    let before = port.counters().connections;
    port.set_greeting(Greeting::Never);
    port.reset_connections();
    wait::until("a reconnect attempt", || {
        port.counters().connections > before
    })?;
    let read = connected.disk.start_read(PROBE, 4 * KIB);
    connected.disk.wait_for_requeue()?;
    wait::within("the disconnect", connected.a().delete()?, secs(10))?;
    ensure!(
        read.join("the waiting read")?.is_err(),
        "a read succeeded with no target"
    );
    Ok(())
}

fn delete_during_scan(setup: Setup) -> Result<()> {
    Driver::current().set("shutdown_timeout", 1)?;
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    // First the namespace scan is stuck, then the partition scan.
    let steps: [fn(&Request) -> bool; 2] = [is_identify_namespace, is_read];
    for step in steps {
        let held = HeldCommand::set(&target.hooks(), step);
        let controller = target.connect(0, "")?;
        let _unanswered = held.caught()?;
        wait::within("the disconnect", controller.delete()?, secs(10))?;
        ensure!(!volume.has_disk(), "the disk outlived its controller");
    }
    Ok(())
}

/// udev joins in, by opening and reading each disk that appears.
fn reset_races_delete(setup: Setup) -> Result<()> {
    udev::start()?;
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    for round in 0..scaled(8, 3) {
        let controller = target.connect(0, "")?;
        // Whichever of these loses the race fails, which is as it should be.
        let rivals = ["reset_controller", "rescan_controller", "reset_controller"]
            .map(|name| Task::spawn(move || controller.set(name, 1).is_ok()));
        sleep(stretch(millis(round * round * 2)));
        if round % 2 == 1 {
            target.port(0).reset_connections();
        }
        controller.delete()?;
        for rival in rivals {
            rival.join("a reset or rescan")?;
        }
        ensure!(!volume.has_disk(), "the disk outlived its controller");
    }
    Ok(())
}

/// Drops the connection at the first command of a connect, then at the second, and so on.
fn connection_lost_at_each_step(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    for step in (0..).step_by(scaled(1, 3)) {
        let (sender, lost) = std::sync::mpsc::channel();
        let mut seen = 0;
        let _fault = target.hooks().on_command(move |request| {
            seen += 1;
            when(
                seen == step + 1 && sender.send(request.kind()).is_ok(),
                Action::Disconnect,
            )
        });
        let started = Instant::now();
        let outcome = target
            .start_connect(0, "nr_io_queues=2,reconnect_delay=1")
            .join("the connect")??;
        // A host that overlooks the reset also fails, but only after a timeout.
        wait::within("noticing the reset", started.elapsed(), secs(10))?;
        let lost = lost.try_recv().ok();
        if outcome.is_ok() {
            let is_needed = matches!(lost, Some(Kind::Connect(_) | Kind::PropertyGet(_)));
            ensure!(
                step > 5 && !is_needed,
                "a connect survived the loss of command {step}, {lost:?}"
            );
            observe(format!("connects failed cleanly up to command {step}"));
            break;
        }
        ensure!(lost.is_some(), "the connect failed before command {step}");
        wait::until("the failed controller to go", || {
            Controller::all().is_empty()
        })?;
    }
    volume.disk()?.exercise()
}

/// Of connects to one port all but one fail with EALREADY. Those to different ports share a disk.
fn simultaneous_connects(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 3)?;
    let volume = target.add(Volume::new(1))?;
    let connects = [0, 0, 0, 1, 2].map(|port| target.start_connect(port, "nr_io_queues=1"));
    let mut successes = 0;
    for connect in connects {
        match connect.join("a connect")?? {
            Ok(controller) => successes += controller.path(1).map(|_| 1)?,
            error => fabrics::expect_errno(error, rustix::io::Errno::ALREADY)?,
        }
    }
    ensure!(successes == 3, "{successes} controllers for three ports");
    volume.disk()?.exercise()?;
    let disks = Disk::with_wwid(&volume.wwid());
    ensure!(disks.len() == 1, "one namespace has the disks {disks:?}");
    Ok(())
}

fn unload(setup: Setup) -> Result<()> {
    let driver = Driver::current();
    let expect_refusal = |reason: &str| {
        command::attempt(&format!("rmmod {}", driver.module()))?;
        ensure!(driver.is_loaded(), "the module was unloaded with {reason}");
        Ok(())
    };
    let ConnectedDisk {
        target,
        volume,
        disk,
        controllers,
    } = ConnectedDisk::connect(setup, "")?;
    drop(disk);
    expect_refusal("a controller")?;
    let disk = volume.disk()?;
    disk.exercise()?;
    controllers[0].delete()?;
    expect_refusal("a disk open")?;
    drop(disk);

    driver.unload()?;
    for path in [fabrics::DEVICE, "/sys/class/nvme-fabrics"] {
        ensure!(!Path::new(path).exists(), "{path} outlived the module");
    }
    // These classes are those of nvme-core, which nvmet may keep loaded.
    for class in ["nvme", "nvme-subsystem", "nvme-generic"] {
        let left = std::fs::read_dir(format!("/sys/class/{class}"))?.next();
        ensure!(left.is_none(), "{left:?} outlived the module");
    }
    driver.load()?;
    target.connect(0, "")?;
    volume.disk()?.exercise()
}
