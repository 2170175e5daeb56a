// SPDX-License-Identifier: GPL-2.0

//! Targets that are odd but endanger nothing, as Documentation/targets.md lists them. The C driver
//! takes each, but with no MDTS it zeroes only part of a long range.

mod controllers;
mod logs;
mod namespaces;
mod pdus;

use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    pdus::register(tests);
    controllers::register(tests);
    namespaces::register(tests);
    logs::register(tests);
}

/// Connects to a target with the fault that `inject` sets, which must be met and do no harm.
fn despite(
    setup: Setup,
    inject: impl FnOnce(&TestTarget) -> CommandCounter,
) -> Result<(ConnectedDisk, CommandCounter)> {
    let target = TestTarget::new(setup, 1)?;
    let fault = inject(&target);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    connected.expect_no_reconnect(|| connected.disk.exercise())?;
    fault.expect_injected("the oddity")?;
    Ok((connected, fault))
}

/// As [`despite`]. Our driver must log one line with `words`, although it meets the fault again.
fn despite_warning(
    setup: Setup,
    words: &str,
    inject: impl FnOnce(&TestTarget) -> CommandCounter,
) -> Result<(ConnectedDisk, CommandCounter)> {
    let mut log = KernelLog::from_now()?;
    let (connected, fault) = despite(setup, inject)?;
    let before = fault.count();
    connected.a().reset()?;
    connected.disk.exercise()?;
    fault.wait_for(before + 1)?;
    expect_one_warning(&mut log, words)?;
    Ok((connected, fault))
}

fn expect_one_warning(log: &mut KernelLog, words: &str) -> Result<()> {
    let lines = log.take_driver_lines();
    let count = lines.iter().filter(|line| line.contains(words)).count();
    ensure!(
        count == 1 || Driver::current() == Driver::C,
        "{count} lines say {words:?} in {lines:?}"
    );
    Ok(())
}
