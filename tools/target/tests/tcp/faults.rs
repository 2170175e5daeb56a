// SPDX-License-Identifier: GPL-2.0

//! Hooks and the controls of ports.

use std::net::TcpStream;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nvmeof_target::proto::registers::Property;
use nvmeof_target::{
    Action, Command, Completion, Ending, Greeting, Holder, Kind, Pdu, PortConfig, Request, Status,
};

use crate::host::{dword, eventually, Connection, Fixture, Host, QUIET_PERIOD, RESPONSE, TIMEOUT};

fn is_write(request: &Request) -> bool {
    request.kind() == Kind::Write
}

fn with_keep_alive(fixture: &Fixture, keep_alive_ms: u32) -> (Connection, Connection) {
    let (mut admin, io) = fixture.connect();
    admin.ok(Command::set_keep_alive_timer(keep_alive_ms));
    (admin, io)
}

#[test]
fn a_held_write_lands_after_its_connection_is_gone() {
    let fixture = Fixture::new();
    let other = fixture.target.add_port(PortConfig::default()).unwrap();
    let held = Holder::new();
    let _hook = fixture
        .port
        .hooks()
        .once(is_write, Action::Hold(held.clone()));
    let (_admin, mut io) = fixture.connect();
    io.submit_write(1);
    let write = held.take(TIMEOUT).unwrap();
    assert_eq!(write.data(), [1; 512]);
    fixture.port.stop();
    io.expect_reset();

    let (_admin, mut io) = Host::default().connect(other.address());
    assert_eq!(io.write_blocks(0, &[2; 512]), Status::SUCCESS);
    let controller = write.controller().unwrap().clone();
    write.resume();
    assert_eq!(fixture.first_block(), [1; 512]);
    let records = fixture.target.records();
    let writes = records.iter().filter(|record| record.kind == Kind::Write);
    assert_eq!(writes.map(|record| record.port).collect::<Vec<_>>(), [2, 1]);
    assert_eq!(controller.records().len(), 4);
    assert_eq!(controller.counters().writes, 1);
}

#[test]
fn shutdown_waits_for_held_commands() {
    let fixture = Fixture::new();
    let held = Holder::new();
    let _hook = fixture
        .port
        .hooks()
        .once(is_write, Action::Hold(held.clone()));
    let (mut admin, mut io) = fixture.connect();
    io.submit_write(1);
    let write = held.take(TIMEOUT).unwrap();
    admin.ok(Command::property_set(Property::Configuration, 0x46_4001));
    let status = Command::property_get(Property::Status);
    assert_eq!(admin.ok(status), 0b0101);
    write.resume();
    assert_eq!(io.completion().status(), Status::SUCCESS);
    assert_eq!(admin.ok(status), 0b1001);
    assert!(!io.write_blocks(0, &[2; 512]).is_success());
    assert_eq!(fixture.first_block(), [1; 512]);
}

#[test]
fn a_delayed_command_blocks_no_other() {
    let fixture = Fixture::new();
    let _hook = fixture
        .port
        .hooks()
        .once(is_write, Action::Delay(Duration::MAX));
    let (_admin, mut io) = fixture.connect();
    io.submit_write(1);
    assert_eq!(io.read_blocks(0, 1).data, [0; 512]);

    fixture.port.set_service_delay(QUIET_PERIOD);
    let start = Instant::now();
    io.ok(Command::flush(1));
    assert!(start.elapsed() >= QUIET_PERIOD);
}

#[test]
fn a_delayed_write_outlives_its_connection_but_not_the_keep_alive() {
    for (keep_alive_ms, expected) in [(0, 1), (500, 0)] {
        let fixture = Fixture::new();
        fixture.port.set_service_delay(Duration::from_millis(600));
        let (mut admin, mut io) = fixture.connect();
        // The write arrives before the timer starts, and its delay begins afterwards.
        let held = Holder::new();
        let holder = held.clone();
        let hook = (fixture.port.hooks()).on_capsule(move |_| Action::Hold(holder.clone()));
        io.submit_write(1);
        let write = held.take(TIMEOUT).unwrap();
        drop(hook);
        let (sender, delayed) = mpsc::channel();
        let _hook = fixture.port.hooks().once(
            move |r| is_write(r) && sender.send(()).is_ok(),
            Action::Pass,
        );
        admin.ok(Command::set_keep_alive_timer(keep_alive_ms));
        write.resume();
        eventually(|| delayed.try_recv().is_ok() || fixture.port.queues().is_empty());
        fixture.port.stop();
        sleep(Duration::from_millis(800));
        eventually(|| fixture.first_block() == [expected; 512]);
    }
}

#[test]
fn only_tbkas_lets_io_keep_a_controller_alive() {
    let fixture = Fixture::new();
    for tbkas in [false, true] {
        (fixture.subsystem.configure(|config| config.tbkas = tbkas)).unwrap();
        let (mut admin, mut io) = with_keep_alive(&fixture, 60_000);
        let controller = fixture.port.controllers().pop().unwrap();
        let before = controller.keep_alive_deadline();
        sleep(QUIET_PERIOD);
        io.ok(Command::flush(1));
        assert_eq!(controller.keep_alive_deadline() > before, tbkas);
        admin.ok(Command::keep_alive());
        assert!(controller.keep_alive_deadline() > before);
        admin.ok(Command::set_keep_alive_timer(50));
        admin.expect_reset();
        eventually(|| controller.queues().is_empty());
    }
    assert!(fixture.port.endings().contains(&Ending::KeepAliveExpired));
}

#[test]
fn a_silent_port_catches_up_when_woken() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    fixture.port.silence();
    let mut newcomer = Host::default().open(fixture.port.address());
    io.submit_write(1);
    assert!(io.is_quiet() && newcomer.is_quiet());
    assert_eq!(fixture.first_block(), [0; 512]);
    fixture.port.wake();
    assert_eq!(io.completion().status(), Status::SUCCESS);
    newcomer.read_icresp();
}

#[test]
fn a_write_that_waited_past_the_keep_alive_never_runs() {
    let fixture = Fixture::new();
    let (mut admin, mut io) = fixture.connect();
    // The port goes silent as the timer starts, however slow this thread is.
    let port = fixture.port.clone();
    let _hook = fixture.port.hooks().on_reply(move |_, _| {
        port.silence();
        Action::Pass
    });
    admin.submit(Command::set_keep_alive_timer(500), &[], 0);
    eventually(|| fixture.port.is_silent());
    io.submit_write(1);
    sleep(Duration::from_millis(500));
    assert!(admin.is_quiet());
    fixture.port.wake();
    io.expect_reset();
    assert_eq!(fixture.first_block(), [0; 512]);
}

#[test]
fn a_port_restarts_on_its_address() {
    let fixture = Fixture::new();
    let (mut admin, _io) = fixture.connect();
    let address = fixture.port.address();
    fixture.port.stop();
    admin.expect_reset();
    assert!(TcpStream::connect(address).is_err());
    fixture.port.start().unwrap();
    let (_admin, mut io) = Host::default().connect(address);
    drop(fixture);
    io.expect_reset();
}

#[test]
fn greetings_can_be_withheld_or_changed() {
    let fixture = Fixture::new();
    let open = |greeting| {
        fixture.port.set_greeting(greeting);
        Host::default().open(fixture.port.address())
    };
    assert!(open(Greeting::Never).is_quiet());
    open(Greeting::Reject(Vec::new())).expect_reset();
    let start = Instant::now();
    open(Greeting::After(QUIET_PERIOD)).read_icresp();
    assert!(start.elapsed() >= QUIET_PERIOD);
    let _hook = fixture.port.hooks().on_accept(|_, answer| {
        answer[10] = 7;
        Greeting::Prompt
    });
    assert_eq!(open(Greeting::Prompt).read_icresp()[10], 7);
}

#[test]
fn commands_can_be_failed_or_dropped() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    let status = Status::INTERRUPTED.with_crd(2);
    let hook = fixture
        .target
        .hooks()
        .on_capsule(move |_| Action::Fail(status));
    assert_eq!(io.write_blocks(0, &[1; 8192]), status);
    assert_eq!(io.seen, [RESPONSE]);
    drop(hook);

    fixture.port.hooks().once(is_write, Action::Drop).keep();
    fixture
        .port
        .hooks()
        .once(is_write, Action::Disconnect)
        .keep();
    io.submit_write(1);
    assert_eq!(io.read_blocks(0, 1).data, [0; 512]);
    io.submit_write(1);
    io.expect_reset();
    assert_eq!(fixture.first_block(), [0; 512]);
}

#[test]
fn replies_can_be_changed_and_held() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    let held = Holder::new();
    let holder = held.clone();
    let _hook = fixture.port.hooks().on_reply(move |request, reply| {
        reply.data.fill(7);
        match request.kind() {
            Kind::Write => Action::Hold(holder.clone()),
            _ => Action::Pass,
        }
    });
    io.submit_write(1);
    assert_eq!(io.read_blocks(0, 1).data, [7; 512]);
    assert_eq!(fixture.first_block(), [1; 512]);
    held.take(TIMEOUT).unwrap().reply(Status::INTERNAL);
    assert_eq!(io.completion().status(), Status::INTERNAL);
}

#[test]
fn a_command_held_in_its_capsule_fetches_data_later() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    let held = Holder::new();
    let holder = held.clone();
    let _hook = (fixture.port.hooks()).on_capsule(move |_| Action::Hold(holder.clone()));
    std::thread::scope(|scope| {
        scope.spawn(|| held.take(TIMEOUT).unwrap().resume());
        assert_eq!(io.write_blocks(0, &[1; 8192]), Status::SUCCESS);
    });
    assert_eq!(fixture.first_block(), [1; 512]);
}

#[test]
fn pdus_can_be_reordered_and_damaged() {
    let fixture = Fixture::new();
    (fixture
        .port
        .configure(|config| config.tcp.max_c2h_data = 4096))
    .unwrap();
    let host = Host {
        digests: 3,
        ..Host::default()
    };
    let (_admin, mut io) = host.connect(fixture.port.address());
    let _hook = fixture.port.hooks().on_send(|request, pdus| {
        pdus.swap(0, 1);
        pdus[0].corrupt_header_digest(request.queue());
        pdus[1].corrupt_data_digest(request.queue());
        pdus[2].edit_header(request.queue(), |header| header[20] = 0xee);
        pdus.insert(2, Pdu::Pause(QUIET_PERIOD));
        pdus.push(Pdu::Close);
    });
    let start = Instant::now();
    io.submit(Command::read(1, 0, 16).unwrap(), &[], 8192);
    for (offset, wrong_digests) in [(4096, 1), (0, 2)] {
        let pdu = io.next();
        assert_eq!(dword(&pdu.header, 12), offset);
        assert_eq!(pdu.wrong_digests, wrong_digests);
    }
    let response = io.next();
    assert_eq!((response.header[20], response.wrong_digests), (0xee, 0));
    assert!(start.elapsed() >= QUIET_PERIOD);
    io.expect_close();
}

#[test]
fn a_test_can_send_what_nobody_asked_for() {
    let fixture = Fixture::new();
    let (mut admin, mut io) = fixture.connect();
    let controller = fixture.port.controllers().remove(0);
    let stray = Completion::new(0x1234, Status::SUCCESS, 5);
    controller.queues()[1].send(vec![Pdu::Response(stray)]);
    assert_eq!(io.completion(), stray);
    controller.send_event(0xabcd);
    assert_eq!(admin.ok(Command::async_event_request()), 0xabcd);
}

#[test]
#[should_panic(expected = "a thread of the target panicked")]
fn a_panic_in_a_hook_fails_the_test() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    let _hook = fixture.port.hooks().on_command(|_| panic!("in a hook"));
    io.submit_write(1);
    io.expect_close();
}
