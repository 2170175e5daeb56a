// SPDX-License-Identifier: GPL-2.0

//! Times as people type them, and defaults from module parameters.

use rustix::io::Errno;

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("times_with_units", units);
    tests.tcp("defaults_from_parameters", defaults);
}

fn has_logged(log: &mut KernelLog, words: &str) -> bool {
    log.take_driver_lines()
        .iter()
        .any(|line| line.contains(words))
}

fn units(setup: Setup) -> Result<()> {
    let options = "ctrl_loss_tmo=off,fast_io_fail_tmo=2m,reconnect_delay=3s";
    let connected = ConnectedDisk::connect(setup, options)?;
    let (controller, mut log) = (connected.a(), KernelLog::from_now()?);
    controller.expect("ctrl_loss_tmo", "off")?;
    controller.expect("fast_io_fail_tmo", 120)?;
    controller.expect("reconnect_delay", 3)?;
    for (name, typed, shown) in [
        ("fencing", "20s", 20_000),
        ("fence_margin_ms", "1.5 s", 1500),
        ("io_timeout", "45s", 45_000),
        ("ctrl_loss_tmo", "1h", 3600),
        ("reconnect_delay", "2000ms", 2),
    ] {
        controller.set(name, typed)?;
        controller.expect(name, shown)?;
    }
    ensure!(
        !has_logged(&mut log, "fencing"),
        "a long fence was warned of"
    );

    controller.set("fencing", 5)?;
    controller.expect("fence_time_ms", 5)?;
    controller.expect("fence_needed_ms", 11_500)?;
    ensure!(has_logged(
        &mut log,
        "for 5 ms, but the target may run it for 11500 ms"
    ));
    for (name, typed, words) in [
        ("ctrl_loss_tmo", "500ms", "whole number of seconds"),
        ("fencing", "5 parsecs", "auto, range, strict, off or a time"),
    ] {
        fabrics::expect_errno(
            sysfs::try_write(controller.attribute(name), typed),
            Errno::INVAL,
        )?;
        ensure!(has_logged(&mut log, words), "no reason for {name}={typed}");
    }
    Ok(())
}

fn defaults(setup: Setup) -> Result<()> {
    for (name, typed) in [
        ("fencing", "strict"),
        ("fence_margin_ms", "2s"),
        ("inaccessible_tmo", "1m"),
        ("delayed_removal_secs", "7"),
        ("io_deadline", "5"),
    ] {
        Driver::Rust.set(name, typed)?;
        let parameter = Driver::Rust.parameter(name);
        for wrong in ["soon", "", &"1".repeat(40)] {
            fabrics::expect_errno(sysfs::try_write(&parameter, wrong), Errno::INVAL)?;
        }
        sysfs::expect(parameter, typed)?;
    }
    let mut log = KernelLog::from_now()?;
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.a().expect("fencing", "strict")?;
    connected.a().expect("fence_margin_ms", 2000)?;
    for (name, shown) in [
        ("inaccessible_tmo", 60),
        ("delayed_removal_secs", 7),
        ("io_deadline", 5),
    ] {
        sysfs::expect(connected.disk.attribute(name), shown)?;
    }
    ensure!(has_logged(&mut log, "io_deadline of 5 s, so 22 s applies"));
    connected.disk.exercise()
}
