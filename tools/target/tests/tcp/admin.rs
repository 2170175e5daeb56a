// SPDX-License-Identifier: GPL-2.0

//! Connect, Identify, logs and events. Offsets are the specification's.

use nvmeof_target::proto::opcode::{cns, feature, log};
use nvmeof_target::proto::registers::Property;
use nvmeof_target::{AnaState, Command, Identity, Namespace, PortConfig, Status, DISCOVERY_NQN};

use crate::host::{dword, eventually, Connection, Fixture, Host, HOST_NQN, NQN};

fn await_event(admin: &mut Connection) {
    admin.submit(Command::async_event_request(), &[], 0);
    admin.ok(Command::keep_alive());
}

#[test]
fn settings_reach_the_next_controller() {
    let fixture = Fixture::new();
    let mut old = Host::default().admin(fixture.port.address());
    let changed = fixture.subsystem.configure(|config| {
        config.model = "Model".into();
        (config.mdts, config.mqes, config.maxcmd, config.io_queues) = (0, 15, 9, 3);
        (config.tbkas, config.cqt, config.crdt) = (true, 700, [1, 2, 3]);
        (config.cmic, config.ana, config.write_cache) = (2, false, false);
    });
    changed.unwrap();
    let mut new = Host::default().admin(fixture.port.address());
    assert_eq!(old.identify(cns::CONTROLLER, 0)[76..80], [0xb, 8, 1, 0]);
    let id = new.identify(cns::CONTROLLER, 0);
    assert_eq!(id[76..80], [2, 0, 2, 0]);
    assert_eq!(&id[24..30], b"Model ");
    assert_eq!(dword(&id, 96), 0x41);
    assert_eq!(id[128..134], [1, 0, 2, 0, 3, 0]);
    assert_eq!(id[386..388], 700u16.to_le_bytes());
    assert_eq!((id[514], id[525] & 1), (9, 0));
    assert_eq!(dword(&id, 1792), (64 + 16384) / 16);
    let capabilities = new.ok(Command::property_get(Property::Capabilities));
    assert_eq!(capabilities & 0xffff, 15);
    assert_eq!(new.ok(Command::set_queue_count(8)), 0x2_0002);

    let mut io = Host::default().initialized(fixture.port.address());
    io.controller = new.controller;
    assert_eq!(io.connect_queue(4, 16).result, 42);
    assert_eq!(io.connect_queue(3, 17).result, 44);
    assert_eq!(io.connect_queue(3, 16).status, Status::SUCCESS);
    let mut twin = Host::default().initialized(fixture.port.address());
    twin.controller = new.controller;
    let status = twin.connect_queue(3, 16).status;
    assert_eq!(status.kind(), Status::COMMAND_SEQUENCE_ERROR);
}

#[test]
fn strangers_are_refused() {
    let fixture = Fixture::new();
    let connect = || {
        Host::default()
            .initialized(fixture.port.address())
            .connect_queue(0, 32)
    };
    let allow = |nqn: &str| {
        let hosts = Some(vec![nqn.into()]);
        (fixture
            .subsystem
            .configure(|config| config.allowed_hosts = hosts))
        .unwrap();
    };
    allow("nqn.2026-01.test:other");
    assert_eq!(connect().status, Status::CONNECT_INVALID_HOST.with_dnr());
    allow(HOST_NQN);
    assert_eq!(connect().status, Status::SUCCESS);
    (fixture
        .port
        .configure(|config| config.subsystems = Some(Vec::new())))
    .unwrap();
    assert_eq!(connect().result, 0x1_0100);
}

#[test]
fn thousands_of_namespaces_are_listed_in_pages() {
    let fixture = Fixture::new();
    let mut admin = Host::default().admin(fixture.port.address());
    for nsid in 2..=3000 {
        (fixture
            .subsystem
            .add_namespace(nsid, Namespace::memory(1 << 40)))
        .unwrap();
    }
    let mut nsids = vec![0];
    for _ in 0..3 {
        let page = admin.identify(cns::ACTIVE_NAMESPACES, *nsids.last().unwrap());
        nsids.extend(page.chunks(4).map(|id| dword(id, 0)).filter(|id| *id != 0));
    }
    assert!(nsids.into_iter().eq(0..=3000));
    assert_eq!(admin.log(log::CHANGED_NAMESPACES, 0, 4), [0xff; 4]);
    assert_eq!(dword(&admin.log(log::ANA, 48 + 2999 * 4, 4), 0), 3000);
}

#[test]
fn ports_may_disagree_about_a_namespace() {
    let fixture = Fixture::new();
    let other = fixture.target.add_port(PortConfig::default()).unwrap();
    let identity = Identity::random();
    let changed = (fixture.subsystem.on_port(&other))
        .change_namespace(1, |disk| (disk.identity, disk.size) = (identity, 1024));
    changed.unwrap();
    for (port, uuid, blocks) in [
        (&fixture.port, fixture.disk.identity.uuid, 32768),
        (&other, identity.uuid, 2),
    ] {
        let mut admin = Host::default().admin(port.address());
        assert_eq!(dword(&admin.identify(cns::NAMESPACE, 1), 0), blocks);
        let descriptors = admin.identify(cns::NAMESPACE_DESCRIPTORS, 1);
        assert_eq!(descriptors[..20], [&[3, 16, 0, 0][..], &uuid].concat());
    }
}

#[test]
fn an_event_is_masked_until_its_log_is_read() {
    let fixture = Fixture::new();
    let mut admin = Host::default().admin(fixture.port.address());
    let add = |nsid| {
        fixture
            .subsystem
            .add_namespace(nsid, Namespace::memory(512))
    };
    admin.ok(Command::set_async_events(0x900));
    await_event(&mut admin);
    fixture.subsystem.quietly().remove_namespace(1).unwrap();
    assert!(admin.is_quiet());
    add(5).unwrap();
    assert_eq!(admin.completion().result32(), 0x04_0002);
    await_event(&mut admin);
    add(6).unwrap();
    assert!(admin.is_quiet());
    let changed = admin.log(log::CHANGED_NAMESPACES, 0, 12);
    assert_eq!([0, 4, 8].map(|at| dword(&changed, at)), [5, 6, 0]);
    add(7).unwrap();
    assert_eq!(admin.completion().result32(), 0x04_0002);
}

#[test]
fn ana_states_are_per_port() {
    let fixture = Fixture::new();
    let other = fixture.target.add_port(PortConfig::default()).unwrap();
    let (mut admin, mut io) = fixture.connect();
    let (_admin, mut other_io) = Host::default().connect(other.address());
    admin.ok(Command::set_async_events(0x900));
    for (state, number, status) in [
        (AnaState::NonOptimized, 2, Status::SUCCESS),
        (AnaState::Inaccessible, 3, Status::ANA_INACCESSIBLE),
        (AnaState::PersistentLoss, 4, Status::ANA_PERSISTENT_LOSS),
        (AnaState::Change, 15, Status::ANA_TRANSITION),
        (AnaState::Optimized, 1, Status::SUCCESS),
    ] {
        await_event(&mut admin);
        fixture
            .subsystem
            .on_port(&fixture.port)
            .set_ana_state(1, state);
        assert_eq!(admin.completion().result32(), 0x0c_0302);
        let log = admin.log(log::ANA, 0, 4096);
        let fields = [8, 16, 20, 32, 48].map(|at| dword(&log, at));
        assert_eq!(fields, [1, 1, 1, number, 1]);
        assert_eq!(io.read_blocks(0, 1).status, status);
        assert_eq!(other_io.read_blocks(0, 1).status, Status::SUCCESS);
    }
}

#[test]
fn logs_and_features_reflect_what_happened() {
    let fixture = Fixture::new();
    let (mut admin, mut io) = fixture.connect();
    io.write_blocks(0, &[1; 512]);
    io.status(Command::flush(9));
    let health = admin.log(log::SMART, 0, 512);
    assert_eq!([48, 64, 80].map(|at| dword(&health, at)), [1, 0, 1]);
    let error = admin.log(log::ERROR, 0, 64);
    assert_eq!((error[0], error[8], error[24]), (1, 1, 9));
    assert_eq!(admin.log(log::FIRMWARE_SLOT, 0, 512)[0], 1);
    assert_eq!(admin.log(log::COMMAND_EFFECTS, 1024, 12)[4], 3);

    let mut behavior = [0; 512];
    behavior[0] = 1;
    assert!(!fixture.port.controllers()[0].acre());
    admin.run(Command::set_host_behavior(), &behavior, 512);
    assert!(fixture.port.controllers()[0].acre());
    admin.ok(Command::set_keep_alive_timer(60_000));
    let timer = Command::get_features(feature::KEEP_ALIVE_TIMER);
    assert_eq!(admin.ok(timer), 60_000);
}

#[test]
fn discovery_lists_ports_and_announces_new_ones() {
    let fixture = Fixture::new();
    let host = Host {
        nqn: DISCOVERY_NQN,
        ..Host::default()
    };
    let mut admin = host.admin(fixture.port.address());
    admin.ok(Command::set_async_events(1 << 31));
    await_event(&mut admin);
    let other = fixture.target.add_port(PortConfig::default()).unwrap();
    assert_eq!(admin.completion().result32(), 0x70_f002);
    assert_eq!(dword(&admin.log(log::DISCOVERY, 0, 16), 8), 2);
    let entry = admin.log(log::DISCOVERY, 2048, 1024);
    let text = |from, to| std::str::from_utf8(&entry[from..to]).unwrap();
    assert_eq!(entry[..3], [3, 1, 2]);
    assert_eq!(text(32, 64).trim(), other.address().port().to_string());
    assert_eq!(text(256, 512).trim_matches('\0'), NQN);
    assert_eq!(text(512, 768).trim(), "127.0.0.1");
}

#[test]
fn the_admin_queue_takes_the_controller_with_it() {
    let fixture = Fixture::new();
    let (admin, mut io) = fixture.connect();
    let controller = fixture.subsystem.controllers().remove(0);
    drop(admin);
    io.expect_reset();
    eventually(|| fixture.subsystem.controllers().is_empty());
    assert!(!controller.is_connected());
}
