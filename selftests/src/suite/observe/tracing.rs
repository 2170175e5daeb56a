// SPDX-License-Identifier: GPL-2.0

//! Trace events.

use super::{connect_quiet, fields};
use crate::suite::prelude::*;
use crate::system::tracer::Tracer;

const COMMANDS: &[&str] = &["nvmeof/nvmeof_submit", "nvmeof/nvmeof_complete"];

pub(super) fn register(tests: &mut Registry) {
    tests.ours("commands_are_traced", commands_are_traced);
    tests.ours("failover_is_traced", failover_is_traced).debug();
}

/// The text of each `event` of `controller` so far, after the controller's name.
fn lines(tracer: &Tracer, event: &str, controller: Controller) -> Result<Vec<String>> {
    tracer.after(&format!(" nvmeof_{event}: {controller} "))
}

/// As [`lines`], without those of the admin queue.
fn io_lines(tracer: &Tracer, event: &str, controller: Controller) -> Result<Vec<String>> {
    let mut lines = lines(tracer, event, controller)?;
    lines.retain(|line| !line.starts_with("queue=0 "));
    Ok(lines)
}

fn commands_are_traced(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let (controller, tracer) = (connected.a(), Tracer::start(COMMANDS)?);
    connected.disk.write(PROBE, &pattern(1, 8 * KIB))?;
    let _error = connected
        .target
        .hooks()
        .once(is_probe_read, Action::Fail(FINAL));
    ensure!(
        connected.disk.read(PROBE, 4 * KIB).is_err(),
        "the read succeeded"
    );
    controller.set("rescan_controller", 1)?;
    wait::until("the scan's Identify in the trace", || {
        let is_identify = |line: &String| line.starts_with("queue=0 tag=-1 opcode=0x06 ");
        lines(&tracer, "submit", controller).is_ok_and(|lines| lines.iter().any(is_identify))
    })?;
    tracer.switch(COMMANDS, false)?;
    connected.disk.exercise()?;

    let submitted = io_lines(&tracer, "submit", controller)?;
    let completed = io_lines(&tracer, "complete", controller)?;
    ensure!(
        submitted.len() == 2 && completed.len() == 2,
        "not two commands: {submitted:?} {completed:?}"
    );
    let wanted = [
        (
            "0x01 nsid=1 cdw10=0x900 cdw11=0x0 cdw12=0x1 bytes=8192",
            "0x0",
        ),
        (
            "0x02 nsid=1 cdw10=0x900 cdw11=0x0 cdw12=0x0 bytes=4096",
            "0x4006",
        ),
    ];
    for ((submit, complete), (command, status)) in submitted.iter().zip(&completed).zip(wanted) {
        let (identity, found) = submit.split_once(" opcode=").context("no opcode")?;
        ensure!(found == command && !identity.ends_with("-1"), "{submit}");
        let start = format!("{identity} outcome=answered status={status} latency_ns=");
        let latency = complete.strip_prefix(&start).and_then(|n| n.parse().ok());
        ensure!(latency > Some(0u64), "{complete} does not end {submit}");
    }
    Ok(())
}

fn failover_is_traced(setup: Setup) -> Result<()> {
    let tracer = Tracer::start(&["nvmeof"])?;
    let connected = ConnectedDisk::with_standby(setup, "reconnect_delay=1")?;
    connected.shorten_fences()?;
    let (controller, path) = (connected.a(), connected.a().path(1)?.name());
    connected.a().path(1)?.wait_for_ana("optimized")?;
    let (hooks, id) = (
        connected.target.port(0).hooks(),
        controller.number("cntlid")?,
    );
    let held = [is_probe_read, is_probe_write].map(|filter| HeldCommand::set(&hooks, filter));
    let write = connected.disk.start_write(PROBE, &pattern(1, 8 * KIB));
    let _held = held[1].caught()?;
    let read = connected.disk.start_read(PROBE, 4 * KIB);
    let _held = held[0].caught()?;
    connected.target.port(0).reset_connections();
    read.join("the read")??;
    write.join("the write")??;
    controller.wait_for_reconnect(id)?;
    let reason = controller.get("last_error")?;
    controller.delete()?;

    let failovers = lines(&tracer, "failover", controller)?;
    for request in [
        "op=read sector=18432 bytes=4096 fenced=0",
        "op=write sector=18432 bytes=8192 fenced=1",
    ] {
        let line = format!("path={path} {request}");
        ensure!(failovers.contains(&line), "no {line:?} in {failovers:?}");
    }
    let standby = format!(
        "path={} group=1 state=non-optimized",
        connected.b().path(1)?.name()
    );
    let states = lines(&tracer, "ana_state", connected.b())?;
    ensure!(states.contains(&standby), "no {standby:?} in {states:?}");

    let states = lines(&tracer, "state", controller)?;
    let steps = states.iter().map(|line| {
        let fields = fields(line);
        format!("{}>{}", fields["from"], fields["to"])
    });
    ensure!(
        steps.collect::<Vec<_>>().join(" ")
            == "new>connecting connecting>live live>resetting resetting>connecting \
                connecting>live live>deleting deleting>dead",
        "the states were {states:?}"
    );
    ensure!(
        states[1].ends_with("last_error=none") && states[2].ends_with(&reason),
        "{reason:?} is not the reason in {states:?}"
    );
    Ok(())
}
