// SPDX-License-Identifier: GPL-2.0

//! A connect in which one allocation fails.
//!
//! The task that writes to /dev/nvme-fabrics creates the controller, and a worker then connects it.
//! `fail-nth` counts the allocations of one task, so each is swept by itself. To find the worker
//! and to keep the failure from its other work items, the target holds a command at either end.

use std::io::{self, Write};
use std::path::Path;

use rustix::io::Errno;

use crate::suite::prelude::*;
use crate::system::memory::FailNth;
use crate::system::workqueue;

const OPTIONS: &str = "nr_io_queues=1,queue_size=16,reconnect_delay=1,keep_alive_tmo=60";

/// What came of an allocation that was to fail.
enum Outcome {
    /// The task made fewer allocations.
    NotReached,
    /// The connect succeeded without it.
    Tolerated,
    ConnectFailed,
}

pub(super) fn connect_without_memory(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    let mut results = vec![sweep("the caller", |nth| {
        fail_in_caller(&target, &volume, nth)
    })?];
    // The C driver connects in the caller.
    if Driver::current() == Driver::Rust {
        results.push(sweep("the worker", |nth| {
            fail_in_worker(&target, &volume, nth)
        })?);
    }
    let controller = target.connect(0, OPTIONS)?;
    let disk = volume.disk()?;
    if Driver::current() == Driver::Rust {
        results.push(sweep("a reset", |nth| {
            fail_in_reset(&target, controller, &disk, nth)
        })?);
    }
    observe(results.join("; "));
    disk.exercise()
}

/// Fails ever later allocations, until the task makes no more.
///
/// Many allocations are optional, such as those of debugfs and kmemleak. So the sweep skips ahead
/// only once a connect has failed, and cannot step over all that matter.
fn sweep(task: &str, mut attempt: impl FnMut(u32) -> Result<Outcome>) -> Result<String> {
    let stride = scaled(5, 37);
    let (mut nth, mut tolerated, mut failed) = (1, 0, 0);
    loop {
        match attempt(nth).with_context(|| format!("without allocation {nth} of {task}"))? {
            Outcome::NotReached => break,
            Outcome::Tolerated => tolerated += 1,
            Outcome::ConnectFailed => failed += 1,
        }
        nth += if failed == 0 { 1 } else { stride };
    }
    ensure!(
        failed > 0,
        "no connect noticed a failed allocation of {task}"
    );
    Ok(format!(
        "{task}: {failed} failed and {tolerated} succeeded, of under {nth} allocations"
    ))
}

fn fail_in_caller(target: &TestTarget, volume: &Volume, nth: u32) -> Result<Outcome> {
    let (request, mut device) = (target.options(0, OPTIONS), fabrics::open()?);
    let connect = Task::spawn(move || {
        let fault = FailNth::arm(Path::new("/proc/thread-self"), nth)?;
        let result = device.write(request.as_bytes());
        anyhow::Ok((fault.disarm()?, result.map(drop)))
    });
    let (injected, result) = connect.join("the connect")??;
    check_connect(target, volume, injected, result)
}

/// Covers the worker from the admin queue's Connect to the last command that it waits for.
fn fail_in_worker(target: &TestTarget, volume: &Volume, nth: u32) -> Result<Outcome> {
    let first = HeldCommand::set(&target.hooks(), is_admin_connect);
    let last = HeldCommand::set(&target.hooks(), is_event_configuration);
    let mut connect = target.start_connect(0, OPTIONS);
    let fault = arm_worker(&first, nth)?;
    let held = wait::for_value("the connect to fail or reach its last command", || {
        let held = last.try_caught();
        (held.is_some() || connect.ends_within(Duration::ZERO)).then_some(held)
    })?;
    let injected = fault.disarm()?;
    held.into_iter().for_each(Request::resume);
    let result = connect.join("the connect")??;
    check_connect(target, volume, injected, result.map(drop))
}

/// Covers the worker before the admin queue's Connect. Only in a reset is it busy earlier, as the
/// work item that shuts the old controller down goes on to connect the new one.
fn fail_in_reset(
    target: &TestTarget,
    controller: Controller,
    disk: &Disk,
    nth: u32,
) -> Result<Outcome> {
    // Attempts are 100 ms apart. Sooner, another worker would make this one.
    sleep(millis(150));
    let first = HeldCommand::set(&target.hooks(), is_shutdown);
    let last = HeldCommand::set(&target.hooks(), is_admin_connect);
    let file = controller.attribute("reset_controller");
    let reset = Task::spawn(move || sysfs::try_write(file, 1));
    let fault = arm_worker(&first, nth)?;
    // If the attempt fails, this is the Connect of the next.
    let held = last.caught()?;
    let injected = fault.disarm()?;
    held.resume();
    let outcome = classify(injected, reset.join("the reset")?, Errno::NETRESET)?;
    disk.exercise()?;
    Ok(outcome)
}

/// Arms the worker while it waits for `command`, and lets that run.
fn arm_worker(command: &HeldCommand, nth: u32) -> Result<FailNth> {
    let request = command.caught()?;
    let worker = wait::for_value("one recovery worker to be busy", || {
        <[_; 1]>::try_from(workqueue::busy_workers("nvmeof-recovery")).ok()
    })?;
    let fault = FailNth::arm(&worker[0].directory, nth)?;
    request.resume();
    Ok(fault)
}

/// A connect that has succeeded must give a working disk, and one that has failed leave nothing.
fn check_connect(
    target: &TestTarget,
    volume: &Volume,
    injected: bool,
    result: io::Result<()>,
) -> Result<Outcome> {
    if result.is_ok() {
        volume.disk()?.exercise()?;
        Controller::delete_leftovers()?;
    }
    ensure!(Controller::all().is_empty(), "a controller is left");
    wait::until("the connections to close", || {
        target.port(0).queues().is_empty()
    })?;
    // `inet_create` gives ENOBUFS if it cannot allocate the socket.
    let errno = match result.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::NOBUFS)) => Errno::NOBUFS,
        _ => Errno::NOMEM,
    };
    classify(injected, result, errno)
}

fn classify(injected: bool, result: io::Result<()>, errno: Errno) -> Result<Outcome> {
    match (injected, result) {
        (false, Ok(())) => Ok(Outcome::NotReached),
        (false, Err(error)) => bail!("it failed before that allocation: {error}"),
        (true, Ok(())) => Ok(Outcome::Tolerated),
        (true, error) => fabrics::expect_errno(error, errno).map(|()| Outcome::ConnectFailed),
    }
}
