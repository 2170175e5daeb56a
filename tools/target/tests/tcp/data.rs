// SPDX-License-Identifier: GPL-2.0

//! I/O commands and the ways that their data travels.

use std::fs::{self, File};
use std::path::Path;
use std::time::Instant;

use nvmeof_target::proto::command::DsmRange;
use nvmeof_target::proto::opcode::nvm;
use nvmeof_target::{Command, Gather, Medium, Namespace, PortConfig, Status};
use zerocopy::IntoBytes;

use crate::host::{eventually, pattern, Fixture, Host, C2H_DATA, QUIET_PERIOD, R2T, RESPONSE};

#[test]
fn data_survives_every_size_and_digest() {
    let fixture = Fixture::new();
    for digests in 0..4 {
        let host = Host {
            digests,
            ..Host::default()
        };
        let (_admin, mut io) = host.connect(fixture.port.address());
        for blocks in [1, 8, 9, 257, 2048] {
            let data = pattern(blocks + u32::from(digests) * 4096, blocks as usize * 512);
            assert_eq!(io.write_blocks(3, &data), Status::SUCCESS);
            assert!(fixture.disk.medium.read(3 * 512, data.len()).unwrap() == data);
            assert!(io.read_blocks(3, blocks).data == data);
        }
    }
    let counters = fixture.port.counters();
    assert_eq!((counters.reads, counters.writes), (20, 20));
    assert_eq!(counters.bytes_written, 4 * 2323 * 512);
}

#[test]
fn transfers_are_cut_as_configured() {
    let fixture = Fixture::new();
    let mut config = PortConfig {
        address: "[::1]:0".parse().unwrap(),
        in_capsule_data: 0,
        ..PortConfig::default()
    };
    (config.tcp.max_r2t, config.tcp.max_h2c_data) = (8192, 4096);
    config.tcp.max_c2h_data = 12288;
    let port = fixture.target.add_port(config).unwrap();
    let host = Host {
        in_capsule: 0,
        ..Host::default()
    };
    let (_admin, mut io) = host.connect(port.address());
    let data = pattern(1, 20480);
    assert_eq!(io.write_blocks(0, &data), Status::SUCCESS);
    assert_eq!(io.seen, [R2T, R2T, R2T, RESPONSE]);
    assert!(io.read_blocks(0, 40).data == data);
    assert_eq!(io.seen, [C2H_DATA, C2H_DATA, RESPONSE]);
}

#[test]
fn a_read_needs_no_response_without_flow_control() {
    let fixture = Fixture::new();
    let host = Host {
        disable_sqflow: true,
        ..Host::default()
    };
    let (_admin, mut io) = host.connect(fixture.port.address());
    assert_eq!(io.read_blocks(0, 1).data, [0; 512]);
    assert_eq!(io.seen, [C2H_DATA]);
    io.submit(Command::flush(1), &[], 0);
    assert_eq!(io.completion().sq_head.get(), 0xffff);
}

#[test]
fn zeroing_and_discarding_touch_only_their_blocks() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("zeroing.img");
    File::create(&path).unwrap().set_len(1 << 20).unwrap();
    for disk in [Namespace::memory(1 << 20), Namespace::file(&path).unwrap()] {
        let fixture = Fixture::new();
        (fixture.subsystem.change_namespace(1, |old| *old = disk)).unwrap();
        let (_admin, mut io) = fixture.connect();
        let mut data = pattern(2, 64 * 512);
        assert_eq!(io.write_blocks(0, &data), Status::SUCCESS);

        io.ok(Command::write_zeroes(1, 3, 20, false).unwrap());
        let mut ranges = [DsmRange::default(); 256];
        ranges[..2].copy_from_slice(&[DsmRange::new(33, 1), DsmRange::new(40, 8)]);
        let discard = Command::deallocate(1, 2).unwrap();
        assert!(io.run(discard, ranges.as_bytes(), 4096).status.is_success());
        io.ok(Command::flush(1));
        for blocks in [3..23, 33..34, 40..48] {
            data[blocks.start * 512..blocks.end * 512].fill(0);
        }
        assert!(io.read_blocks(0, 64).data == data);

        let ranges = [DsmRange::new(0, 1), DsmRange::new(2048, 1)];
        let status = io.run(discard, ranges.as_bytes(), 32).status;
        assert_eq!(status.kind(), Status::LBA_OUT_OF_RANGE);
        assert!(io.read_blocks(0, 64).data == data);
    }
    assert_eq!(fs::read(&path).unwrap()[..512], pattern(2, 512));
}

#[test]
fn flushes_reach_the_file() {
    // This device takes writes and refuses `fdatasync`, which shows who calls that.
    let fixture = Fixture::new();
    let medium = Medium::open("/dev/null").unwrap();
    (fixture
        .subsystem
        .change_namespace(1, |disk| disk.medium = medium))
    .unwrap();
    let (_admin, mut io) = fixture.connect();
    assert_eq!(io.write_blocks(0, &[1; 512]), Status::SUCCESS);
    assert_eq!(io.status(Command::flush(1)), Status::WRITE_FAULT);
    let forced = Command::write(1, 0, 1, true).unwrap();
    assert_eq!(io.run(forced, &[1; 512], 512).status, Status::WRITE_FAULT);

    (fixture
        .subsystem
        .configure(|config| config.write_cache = false))
    .unwrap();
    let (_admin, mut io) = fixture.connect();
    assert_eq!(io.write_blocks(0, &[1; 512]), Status::WRITE_FAULT);
}

#[test]
fn compare_checks_the_medium() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    let mut compare = Command::read(1, 0, 1).unwrap();
    compare.opcode = nvm::COMPARE;
    assert_eq!(io.run(compare, &[0; 512], 512).status, Status::SUCCESS);
    let status = io.run(compare, &[1; 512], 512).status;
    assert_eq!(status.kind(), Status::COMPARE_FAILED);
}

#[test]
fn commands_follow_the_live_format() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    for lba in [32768, u64::MAX] {
        let status = io.read_blocks(lba, 1).status;
        assert_eq!(status.kind(), Status::LBA_OUT_OF_RANGE);
    }
    assert_eq!(io.read_blocks(0, 2049).status.kind(), Status::INVALID_FIELD);

    let change =
        |change: fn(&mut Namespace)| fixture.subsystem.change_namespace(1, change).unwrap();
    change(|disk| disk.block_size = 4096);
    let status = io.write_blocks(1, &[1; 512]);
    assert_eq!(status.kind(), Status::SGL_INVALID_LENGTH);
    let write = Command::write(1, 1, 1, false).unwrap();
    assert_eq!(io.run(write, &[1; 4096], 4096).status, Status::SUCCESS);
    change(|disk| disk.write_protected = true);
    let status = io.run(write, &[2; 4096], 4096).status;
    assert_eq!(status.kind(), Status::WRITE_PROTECTED);
    assert_eq!(fixture.disk.medium.read(4095, 2).unwrap(), [0, 1]);

    fixture.subsystem.remove_namespace(1).unwrap();
    let status = io.status(Command::flush(1));
    assert_eq!(status.kind(), Status::INVALID_NAMESPACE);
}

#[test]
fn a_host_that_reads_late_gets_every_reply() {
    let fixture = Fixture::new();
    let data = pattern(3, 1 << 20);
    fixture.disk.medium.write(0, &data).unwrap();
    let (_admin, mut io) = fixture.connect();
    let read = Command::read(1, 0, 2048).unwrap();
    let ids: Vec<_> = (0..64).map(|_| io.submit(read, &[], 1 << 20)).collect();
    let reads = || fixture.port.counters().reads;
    eventually(|| {
        let before = reads();
        std::thread::sleep(QUIET_PERIOD);
        before > 0 && reads() == before
    });
    assert!(reads() < 64, "the backlog has no bound");
    for id in ids {
        assert!(io.next().data == data);
        assert_eq!(io.completion().command_id.get(), id);
    }
}

#[test]
fn pdus_may_arrive_a_byte_at_a_time() {
    let fixture = Fixture::new();
    let (_admin, mut io) = fixture.connect();
    for byte in io.capsule(Command::write(1, 0, 1, false).unwrap(), &[9; 512], 512) {
        io.write(&[byte]);
        std::thread::yield_now();
    }
    assert_eq!(io.completion().status(), Status::SUCCESS);
    assert_eq!(fixture.first_block(), [9; 512]);
}

#[test]
fn gathered_replies_wait_for_their_batch() {
    let fixture = Fixture::new();
    let mut gather = Gather {
        commands: 3,
        group: 2,
        timeout: None,
    };
    (fixture
        .port
        .configure(|config| config.gather = Some(gather)))
    .unwrap();
    let (_admin, mut io) = fixture.connect();
    let mut ids = vec![io.submit_write(1), io.submit_write(2)];
    assert!(io.is_quiet());
    ids.push(io.submit_write(3));
    for id in ids {
        assert_eq!(io.completion().command_id.get(), id);
    }

    gather.timeout = Some(QUIET_PERIOD);
    (fixture
        .port
        .configure(|config| config.gather = Some(gather)))
    .unwrap();
    let (_admin, mut io) = fixture.connect();
    let start = Instant::now();
    io.ok(Command::flush(1));
    assert!(start.elapsed() >= QUIET_PERIOD);
}
