// SPDX-License-Identifier: GPL-2.0

//! One command outlasts `io_timeout`, on a connection that works.

use std::sync::mpsc;

use nvmeof_target::proto::opcode::{admin, log, nvm};
use nvmeof_target::{Kind, Reply};

use super::{has_logged, start_io};
use crate::suite::prelude::*;

const TIMEOUT: Duration = secs(3);

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("neighbour_of_a_stuck_read", neighbour_of_a_stuck_read)
        .debug();
    tests
        .ours("stuck_write_is_aborted", |setup| {
            aborted(setup, admin::ABORT)
        })
        .debug();
    tests.ours("stuck_write_is_cancelled", |setup| {
        aborted(setup, nvm::CANCEL)
    });
    tests.tcp("unaborted_write_is_fenced", unaborted_write_is_fenced);
}

fn shorten_timeout() -> Result<()> {
    Driver::current().set("io_timeout", stretch(TIMEOUT).as_secs())
}

/// The target aborts nothing, as nvmet does not, so the connection has to be replaced.
fn neighbour_of_a_stuck_read(setup: Setup) -> Result<()> {
    shorten_timeout()?;
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let neighbour = connected.target.add(Volume::new(2))?.disk()?;
    connected.a().path(2).and(connected.b().path(2))?;
    let (hooks, old_id) = (
        connected.target.port(0).hooks(),
        connected.a().number("cntlid")?,
    );
    let stuck = CommandCounter::applying(
        &hooks,
        |r| is_probe_read(r) && r.nsid() == 1,
        || Action::Drop,
    );
    // So that one of the neighbour's writes is in flight when the host gives up.
    let _slow = CommandCounter::applying(&hooks, is_probe_write, || Action::Delay(millis(100)));
    let (data, mut log) = (connected.fill_probe(4 * KIB)?, KernelLog::from_now()?);
    let mut read = connected.disk.start_read(PROBE, data.len());
    let mut longest = Duration::ZERO;
    while !read.ends_within(Duration::ZERO) {
        let (result, took) = start_io(&neighbour, 4 * KIB).join_timed("the neighbour's I/O")?;
        result?;
        longest = longest.max(took);
    }
    let (found, took) = read.join_timed("the read")?;
    expect_same(&found?, &data)?;
    ensure!(stuck.count() == 1, "A got the read {} times", stuck.count());
    connected.a().wait_for_reconnect(old_id)?;
    observe(format!(
        "the read took {took:.1?}, and the neighbour's I/O {longest:.2?} at most"
    ));
    ensure!(
        !has_logged(&mut log, "holding unanswered writes"),
        "there was a fence"
    );
    wait::within("the read", took, TIMEOUT + secs(3))?;
    wait::within("the neighbour's I/O", longest, secs(1))
}

/// The target ends the write when it gets the command `opcode`.
fn aborted(setup: Setup, opcode: u8) -> Result<()> {
    const CANCEL_ENTRY: usize = 1024 + 4 * nvm::CANCEL as usize;
    shorten_timeout()?;
    let target = TestTarget::new(setup, 1)?;
    let (hooks, is_cancel) = (target.hooks(), opcode == nvm::CANCEL);
    let is_effects_log = |r: &Request| r.kind() == Kind::GetLog(log::COMMAND_EFFECTS);
    let _offer = CommandCounter::editing(&hooks, is_effects_log, move |log| {
        log[CANCEL_ENTRY] = is_cancel.into()
    });
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    let held = HeldCommand::set(&hooks, is_probe_write);
    let (sender, asked) = mpsc::channel();
    let _abort = hooks.on_command(move |request| {
        let command = request.command();
        let is_asked = command.opcode == opcode && request.is_io() == is_cancel;
        let is_told = is_asked
            && sender
                .send((request.queue().id(), command.cdw10.get()))
                .is_ok();
        when(is_told, Action::Reply(Reply::result(is_cancel.into())))
    });
    connected.expect_no_reconnect(|| {
        let io = start_io(&connected.disk, 4 * KIB);
        let write = held.caught()?;
        let queue = write.queue().id().context("no queue ID")?;
        let (via, named) = asked
            .recv_timeout(wait::default_timeout())
            .context("no abort came")?;
        let wanted = (
            Some(if is_cancel { queue } else { 0 }),
            (u32::from(write.id()) << 16) | u32::from(queue),
        );
        ensure!(
            (via, named) == wanted,
            "queue {via:?} was asked to abort {named:#x}, not {wanted:x?}"
        );
        write.reply(Status::ABORT_REQUESTED.with_dnr());
        let (result, took) = io.join_timed("the I/O")?;
        result?;
        wait::within("the I/O", took, TIMEOUT + secs(3))
    })
}

/// Neither a successful Abort nor a shutdown shows that a write which has not completed is over.
fn unaborted_write_is_fenced(setup: Setup) -> Result<()> {
    shorten_timeout()?;
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let hooks = connected.target.port(0).hooks();
    let claim = CommandCounter::applying(
        &hooks,
        |r| r.kind() == Kind::Abort,
        || Action::Reply(Reply::result(0)),
    );
    let (held, old_id) = (
        HeldCommand::set(&hooks, is_probe_write),
        connected.a().number("cntlid")?,
    );
    let promised = connected.a().number("max_stall_ms").map(millis);
    let mut write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    let late = held.caught()?;
    connected.a().wait_for_reconnect(old_id)?;
    claim.expect_injected("the false claim")?;
    ensure!(
        !write.ends_within(secs(8)),
        "the write ended while A could still run it"
    );
    late.resume();
    let ((result, took), promised) = (write.join_timed("the write")?, promised?);
    ensure!(
        (promised - secs(4)..promised).contains(&took),
        "the write took {took:.1?}, and max_stall_ms said {promised:.1?}"
    );
    Ok(result?)
}
