// SPDX-License-Identifier: GPL-2.0

//! The target tells a host that breaks the protocol, and stores nothing from it.

use nvmeof_target::proto::tcp::pdu::TermStatus;
use nvmeof_target::{Command, Ending, Status};

use crate::host::{eventually, Connection, Fixture, Host, C2H_TERM};

fn with_digests(fixture: &Fixture) -> (Connection, Connection) {
    let host = Host {
        digests: 3,
        ..Host::default()
    };
    host.connect(fixture.port.address())
}

fn termination(connection: &mut Connection) -> (u8, u8) {
    let header = connection.next().header;
    assert_eq!(header[0], C2H_TERM);
    (header[8], header[10])
}

fn write(blocks: u32) -> Command {
    Command::write(1, 0, blocks, false).unwrap()
}

#[test]
fn a_wrong_header_ends_the_connection() {
    let fixture = Fixture::new();
    for (offset, value, expected) in [
        (0, 0x08, (1, 0)),
        (0, 0x00, (2, 0)),
        (1, 0x01, (1, 1)),
        (2, 71, (1, 2)),
        (3, 80, (1, 3)),
        (7, 0xff, (5, 0)),
    ] {
        let (_admin, mut io) = fixture.connect();
        let mut capsule = io.capsule(write(1), &[1; 512], 512);
        capsule[offset] = value;
        io.write(&capsule);
        assert_eq!(termination(&mut io), expected, "byte {offset}");
    }
    assert_eq!(fixture.first_block(), [0; 512]);
    let broken = |ending: &Ending| matches!(ending, Ending::ProtocolError(_));
    eventually(|| fixture.port.endings().into_iter().filter(broken).count() == 6);
}

#[test]
fn wrong_digests_are_noticed() {
    let fixture = Fixture::new();
    let (_admin, mut io) = with_digests(&fixture);
    let mut capsule = io.capsule(write(1), &[1; 512], 512);
    capsule[100] = 2;
    io.write(&capsule);
    assert_eq!(io.completion().status(), Status::TRANSIENT_TRANSPORT_ERROR);

    io.submit(write(2), &[], 1024);
    let r2t = io.next().header;
    let mut first = io.h2c_data(&r2t, 0, &[1; 512], false);
    first[100] = 2;
    io.write(&first);
    io.write(&io.h2c_data(&r2t, 512, &[1; 512], true));
    assert_eq!(io.completion().status(), Status::TRANSIENT_TRANSPORT_ERROR);

    capsule[20] ^= 1;
    io.write(&capsule);
    assert_eq!(termination(&mut io).0, 3);
    assert_eq!(fixture.first_block(), [0; 512]);
}

#[test]
fn data_must_answer_its_r2t() {
    let fixture = Fixture::new();
    for (altered, offset, len, last, expected) in [
        (8, 0, 1024, true, (1, 8)),
        (10, 0, 1024, true, (1, 10)),
        (0, 512, 512, true, (4, 0)),
        (0, 0, 1536, true, (4, 0)),
        (0, 0, 512, true, (1, 1)),
        (0, 0, 1024, false, (1, 1)),
    ] {
        let (_admin, mut io) = fixture.connect();
        io.submit(write(2), &[], 1024);
        let mut r2t = io.next().header;
        r2t[altered] ^= 0x40;
        io.write(&io.h2c_data(&r2t, offset, &vec![1; len], last));
        assert_eq!(termination(&mut io), expected);
    }
    assert_eq!(fixture.first_block(), [0; 512]);
}

#[test]
fn commands_need_a_controller_and_the_right_length() {
    let fixture = Fixture::new();
    let mut connection = Host::default().initialized(fixture.port.address());
    let status = connection.status(Command::keep_alive());
    assert_eq!(status.kind(), Status::COMMAND_SEQUENCE_ERROR);
    let (_admin, mut io) = fixture.connect();
    let status = io.run(write(2), &[1; 512], 1024).status;
    assert_eq!(status.kind(), Status::SGL_INVALID_LENGTH);
    let status = io.run(write(2), &[], u32::MAX as usize).status;
    assert_eq!(status.kind(), Status::INVALID_FIELD);
}

#[test]
fn the_hosts_termination_request_is_kept() {
    let fixture = Fixture::new();
    let (admin, mut io) = with_digests(&fixture);
    let mut request = [0; 24];
    (request[0], request[2], request[4], request[8], request[10]) = (2, 24, 24, 4, 12);
    io.write(&request);
    drop(admin);
    let expected = Ending::HostTerminated {
        status: TermStatus::DATA_OUT_OF_RANGE,
        information: 12,
    };
    eventually(|| fixture.port.endings().contains(&expected));
}

#[test]
fn random_commands_are_all_answered() {
    let fixture = Fixture::new();
    let (mut admin, mut io) = fixture.connect();
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    let mut random = || {
        seed ^= seed << 13;
        seed ^= seed >> 7;
        seed ^= seed << 17;
        seed
    };
    for _ in 0..4000 {
        let edges = [
            0,
            1,
            2,
            5,
            8,
            12,
            0x7f_0002,
            0x3ff_000c,
            u32::MAX - 1,
            u32::MAX,
        ];
        let mut field = || edges[random() as usize % edges.len()];
        let mut command = Command::new(0, field());
        (command.cdw10, command.cdw11) = (field().into(), field().into());
        (command.cdw12, command.cdw13) = (field().into(), field().into());
        command.opcode = [0, 1, 2, 5, 6, 8, 9, 10, 0x18, 0xc2][random() as usize % 10];
        let len = [0, 4, 512, 4096][random() as usize % 4];
        let data = vec![random() as u8; len * usize::from(command.opcode & 1)];
        admin.run(command, &data, len);
        io.run(command, &data, len);
    }
    assert_eq!(fixture.port.counters().received, 8003);
}
