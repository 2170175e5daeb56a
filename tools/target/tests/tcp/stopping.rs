// SPDX-License-Identifier: GPL-2.0

//! Abort and Cross-Controller Reset.

use std::time::Duration;

use nvmeof_target::proto::identify::IdentifyController;
use nvmeof_target::proto::opcode::cns;
use nvmeof_target::proto::reset::{Instance, LOG_REQUEST, RESULT_DONE};
use nvmeof_target::{Action, Command, Holder, Kind, Status};
use zerocopy::FromBytes;

use crate::host::{eventually, Fixture, TIMEOUT};

#[test]
fn only_an_immediate_abort_stops_a_delayed_write() {
    let fixture = Fixture::new();
    let (hooks, delay) = (fixture.target.hooks(), Duration::from_secs(3600));
    let _hook = hooks.once(
        |request| request.kind() == Kind::Write,
        Action::Delay(delay),
    );
    let (mut admin, mut io) = fixture.connect();
    let id = io.submit_write(1);
    io.ok(Command::flush(1));
    assert_eq!(admin.ok(Command::abort(1, id)), 1);

    (fixture.subsystem).configure_recovery(|recovery| recovery.immediate_abort = true);
    assert_eq!(admin.ok(Command::abort(1, id + 9)), 1);
    assert_eq!(admin.ok(Command::abort(1, id)), 0);
    assert_eq!(io.completion().status(), Status::ABORT_REQUESTED);
    assert_eq!(fixture.first_block(), [0; 512]);
}

#[test]
fn a_reset_is_done_once_no_command_can_run() {
    let (fixture, held) = (Fixture::new(), Holder::new());
    (fixture.subsystem).configure_recovery(|recovery| recovery.cross_controller_reset = true);
    let hold = Action::Hold(held.clone());
    let _hook = (fixture.target.hooks()).once(|request| request.kind() == Kind::Write, hold);
    let ((mut admin, mut io), (mut source, _io)) = (fixture.connect(), fixture.connect());
    let identity = admin.identify(cns::CONTROLLER, 0);
    let instance = Instance::of(IdentifyController::ref_from_bytes(&identity).unwrap());
    io.submit_write(1);
    let write = held.take(TIMEOUT).unwrap();

    let earlier = Instance {
        cirn: !instance.cirn,
        ..instance
    };
    assert_eq!(source.ok(earlier.command()), RESULT_DONE);
    assert_eq!(source.ok(instance.command()), 0);
    assert_eq!(source.status(instance.command()), Status::RESET_IN_PROGRESS);
    io.expect_reset();
    let read_log = Command::get_log_page(LOG_REQUEST).unwrap();
    assert!(!instance.is_done_in(&source.fetch(read_log, 4096)));
    drop(write);
    eventually(|| instance.is_done_in(&source.fetch(read_log, 4096)));
    assert_eq!(source.fetch(read_log, 4096), [0; 4096]);
    assert_eq!(source.ok(instance.command()), RESULT_DONE);
}
