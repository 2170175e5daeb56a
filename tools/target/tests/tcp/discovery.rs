// SPDX-License-Identifier: GPL-2.0

//! The discovery subsystem. Offsets are the specification's.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::Stdio;

use nvmeof_target::proto::opcode::{cns, log};
use nvmeof_target::{Command, Referral, Transport, DISCOVERY_NQN};

use crate::cli::{Server, PROGRAM};
use crate::host::{dword, Connection, Fixture, Host, NQN};

const UNIQUE: &str = "nqn.2026-01.test:directory";

fn connect(nqn: &'static str, address: SocketAddr) -> Connection {
    let host = Host {
        nqn,
        ..Host::default()
    };
    let mut admin = host.admin(address);
    admin.ok(Command::set_async_events(1 << 31));
    admin
}

fn text(field: &[u8]) -> String {
    let text = std::str::from_utf8(field).unwrap();
    text.trim_end_matches(['\0', ' ']).into()
}

/// The subtype, flags, NQN and port of each entry.
fn entries(admin: &mut Connection) -> Vec<(u8, u8, String, String)> {
    let count = dword(&admin.log(log::DISCOVERY, 0, 16), 8);
    let page = admin.log(log::DISCOVERY, 0, (count + 1) * 1024);
    let entry = |raw: &[u8]| (raw[2], raw[10], text(&raw[256..512]), text(&raw[32..64]));
    page.chunks(1024).skip(1).map(entry).collect()
}

/// Checks that `change` raises an event and a new generation.
fn expect_event(admin: &mut Connection, change: impl FnOnce()) {
    let generation = dword(&admin.log(log::DISCOVERY, 0, 16), 0);
    admin.submit(Command::async_event_request(), &[], 0);
    admin.ok(Command::keep_alive());
    change();
    assert_eq!(admin.completion().result32(), 0x70_f002);
    assert!(dword(&admin.log(log::DISCOVERY, 0, 16), 0) > generation);
}

#[test]
fn a_unique_nqn_is_reported_listed_and_answered_to() {
    let fixture = Fixture::new();
    assert!(fixture.target.set_discovery_nqn(NQN).is_err());
    fixture.target.set_discovery_nqn(UNIQUE).unwrap();
    assert!(fixture
        .target
        .add_subsystem(UNIQUE, Default::default())
        .is_err());
    let port = fixture.port.address().port().to_string();
    for nqn in [DISCOVERY_NQN, UNIQUE] {
        let mut admin = connect(nqn, fixture.port.address());
        let id = admin.identify(cns::CONTROLLER, 0);
        assert_eq!((id[111], text(&id[768..1024]).as_str()), (2, UNIQUE));
        assert_eq!(
            entries(&mut admin),
            [
                (3, 3, UNIQUE.into(), port.clone()),
                (2, 0, NQN.into(), port.clone())
            ]
        );
    }
}

#[test]
fn referrals_and_admissions_change_the_log() {
    let fixture = Fixture::new();
    let mut admin = connect(DISCOVERY_NQN, fixture.port.address());
    let referral = Referral {
        transport: Transport::Tcp,
        address: "127.0.0.1:8009".parse().unwrap(),
    };
    expect_event(&mut admin, || {
        fixture.target.add_referral(referral).unwrap()
    });
    assert!(fixture.target.add_referral(referral).is_err());
    expect_event(&mut admin, || {
        let nobody = fixture
            .subsystem
            .configure(|c| c.allowed_hosts = Some(vec![]));
        nobody.unwrap();
    });
    let wanted = (1, 0, DISCOVERY_NQN.into(), "8009".into());
    assert_eq!(entries(&mut admin), [wanted]);
    expect_event(&mut admin, || {
        fixture.target.remove_referral(referral).unwrap()
    });
    assert_eq!(entries(&mut admin), []);
}

#[test]
fn any_part_of_the_log_can_be_read() {
    let fixture = Fixture::new();
    for index in 0..5 {
        let nqn = format!("{NQN}{index}");
        fixture
            .target
            .add_subsystem(&nqn, Default::default())
            .unwrap();
    }
    let mut admin = connect(DISCOVERY_NQN, fixture.port.address());
    let whole = admin.log(log::DISCOVERY, 0, 10240);
    assert_eq!((dword(&whole, 8), whole[6144], whole[7168]), (6, 3, 0));
    for (offset, len) in [(4, 8), (1020, 8), (1284, 3000), (7000, 2000), (9220, 4)] {
        let part = admin.log(log::DISCOVERY, offset as u64, len as u32);
        assert!(part == whole[offset..][..len], "{len} at {offset}");
    }
    assert_eq!(admin.log(log::DISCOVERY, u64::MAX - 3, 8), [0; 8]);
}

#[test]
fn the_command_changes_its_log_on_request() {
    let mut command = std::process::Command::new(PROGRAM);
    command.args(["--control", "--listen=0", "--discovery-listen=0"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = Server(command.spawn().unwrap());
    let mut input = server.0.stdin.take().unwrap();
    let output = BufReader::new(server.0.stdout.take().unwrap());
    let mut output = output.lines().map(Result::unwrap);
    let [discovery, data] = [0, 1].map(|_| {
        let line = output.next().unwrap();
        let address = line.strip_prefix("listening on tcp://").unwrap();
        let address = address.trim_end_matches(" for discovery");
        address.parse::<SocketAddr>().unwrap()
    });
    let mut ask = |line: &str, wanted: &str| {
        writeln!(input, "{line}").unwrap();
        let answer = output.next().unwrap();
        assert!(answer.contains(wanted), "{line:.80}: {answer}");
    };

    let mut admin = connect(DISCOVERY_NQN, discovery);
    assert_eq!(entries(&mut admin), []);
    let add = format!("add {NQN} --memory 2x1M");
    expect_event(&mut admin, || ask(&add, "with 2 namespaces"));
    expect_event(&mut admin, || ask("refer ::1", "tcp://[::1]:8009"));
    assert_eq!(
        entries(&mut admin),
        [
            (2, 0, NQN.into(), data.port().to_string()),
            (1, 0, DISCOVERY_NQN.into(), "8009".into())
        ]
    );
    let (_admin, mut io) = Host::default().connect(data);
    assert_eq!(io.read_blocks(0, 1).data, [0; 512]);

    for (line, cause) in [
        (add.as_str(), "error: subsystem"),
        ("add other --memory 100", "less than one block"),
        ("add other --file /no/such file", "/no/such file"),
        ("remove other", "error: there is no subsystem"),
        ("refer 0.0.0.0", "error: no host can connect"),
        ("help", "error: the commands are"),
        (&"x".repeat(20000), "error: a line has at most"),
    ] {
        ask(line, cause);
    }
    expect_event(&mut admin, || ask("unrefer ::1", "removed the referral"));
    expect_event(&mut admin, || ask(&format!("remove {NQN}"), "removed"));
    assert_eq!(entries(&mut admin), []);
}
