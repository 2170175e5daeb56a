// SPDX-License-Identifier: GPL-2.0

//! Commands against the specification's dword tables.

use super::*;
use crate::status::Status;
use zerocopy::IntoBytes;

/// Returns dwords 0, 1 and 10 to 14, and checks that the others are zero.
fn dwords(command: Command) -> [u32; 7] {
    let all: [U32; 16] = zerocopy::transmute!(command);
    assert!(all[2..10].iter().all(|dword| *dword == 0) && all[15] == 0);
    [0, 1, 10, 11, 12, 13, 14].map(|index| all[index].get())
}

#[test]
fn block_commands() {
    let write = Command::write(7, 0x1_0000_0002, 8, true).unwrap();
    assert_eq!(dwords(write), [0x4001, 7, 2, 1, 0x4000_0007, 0, 0]);
    assert_eq!((write.lba(), write.blocks()), (0x1_0000_0002, 8));
    let read = Command::read(7, 0, MAX_BLOCKS).unwrap();
    assert_eq!(dwords(read), [0x4002, 7, 0, 0, 0xffff, 0, 0]);
    let zeroes = Command::write_zeroes(7, 3, 1, true).unwrap();
    assert_eq!(dwords(zeroes), [0x4008, 7, 3, 0, 0x0200_0000, 0, 0]);
    let discard = Command::deallocate(7, 256).unwrap();
    assert_eq!(dwords(discard), [0x4009, 7, 255, 4, 0, 0, 0]);
    assert_eq!(
        DsmRange::new(2, 1).as_bytes(),
        [0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0]
    );
}

#[test]
fn counts_that_do_not_fit_are_refused_and_not_wrapped() {
    assert_eq!(Command::write(1, 0, 0, false), None);
    assert_eq!(Command::write_zeroes(1, 0, MAX_BLOCKS + 1, false), None);
    assert_eq!(Command::deallocate(1, 0), None);
    assert_eq!(Command::deallocate(1, 257), None);
    assert_eq!(Sgl::keyed(0, 1 << 24, 0, false), None);
    for (offset, len) in [(0, 0), (0, 6), (2, 4)] {
        let request = LogRequest {
            offset,
            len,
            ..LogRequest::default()
        };
        assert_eq!(Command::get_log_page(request), None);
    }
}

#[test]
fn admin_commands() {
    let log = Command::get_log_page(LogRequest {
        log: 0x0c,
        nsid: NSID_ALL,
        csi: 2,
        specific: 1,
        retain_event: true,
        offset: 0x3_0000_0010,
        len: 0x4_0008,
    });
    assert_eq!(
        dwords(log.unwrap()),
        [0x4002, !0, 0x0001_810c, 1, 0x10, 3, 0x0200_0000]
    );
    assert_eq!(
        dwords(Command::identify(5, 9, 2)),
        [0x4006, 9, 5, 0x0200_0000, 0, 0, 0]
    );
    assert_eq!(
        dwords(Command::set_queue_count(4)),
        [0x4009, 0, 7, 0x3_0003, 0, 0, 0]
    );
}

#[test]
fn fabrics_commands() {
    let admin = Command::connect(0, 32, 5000, false);
    assert_eq!(dwords(admin), [0x407f, 1, 0, 31, 5000, 0, 0]);
    let io = Command::connect(3, 128, 5000, true);
    assert_eq!(dwords(io), [0x407f, 1, 0x3_0000, 0x4_007f, 0, 0, 0]);
    let get = Command::property_get(Property::Capabilities);
    assert_eq!(dwords(get), [0x407f, 4, 1, 0, 0, 0, 0]);
    let set = Command::property_set(Property::Configuration, 0x46_0001);
    assert_eq!(dwords(set), [0x407f, 0, 0, 0x14, 0x46_0001, 0, 0]);
}

#[test]
fn direction_follows_the_fabrics_type_or_the_opcode() {
    let fabrics = |command_type| Command::fabrics(command_type).direction();
    assert_eq!(fabrics(fabrics::CONNECT), Direction::ToTarget);
    assert_eq!(fabrics(fabrics::PROPERTY_GET), Direction::None);
    assert_eq!(fabrics(fabrics::AUTH_RECEIVE), Direction::ToHost);
    assert_eq!(Command::flush(1).direction(), Direction::None);
    assert_eq!(Command::new(nvm::READ, 1).direction(), Direction::ToHost);
    assert_eq!(Command::new(0xc3, 2).direction(), Direction::ToTarget);
}

#[test]
fn data_pointers() {
    assert_eq!(
        Sgl::in_capsule(0x400).as_bytes()[8..],
        [0, 4, 0, 0, 0, 0, 0, 0x01]
    );
    assert_eq!(
        Sgl::transport(1 << 24).as_bytes()[8..],
        [0, 0, 0, 1, 0, 0, 0, 0x5a]
    );
    let keyed = Sgl::keyed(9, 0x03_0201, 0x0706_0504, true).unwrap();
    assert_eq!(
        keyed.as_bytes(),
        [9, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 0x4f]
    );
    assert_eq!(
        (keyed.length(), Sgl::transport(1 << 24).length()),
        (0x03_0201, 1 << 24)
    );
}

#[test]
fn connect_data_is_terminated_and_keeps_nothing_old() {
    let mut data: ConnectData = zerocopy::transmute!([0xeeu8; 1024]);
    data.fill([1; 16], 0x0302, b"sub", &[b'h'; 300]);
    let bytes = data.as_bytes();
    assert_eq!(bytes[15..19], [1, 2, 3, 0]);
    assert_eq!(&bytes[256..260], b"sub\0");
    assert_eq!(&bytes[766..768], b"h\0");
    assert!(!bytes.contains(&0xee));
}

#[test]
fn results() {
    let completion = |result| Completion::new(1, Status::SUCCESS, result);
    assert_eq!(completion(0x7_0003).granted_queues(), 4);
    assert_eq!(completion(u64::MAX).granted_queues(), 65536);
    let connected = completion(0x2_0105).connected();
    assert_eq!(connected.controller_id, 0x105);
    assert!(connected.needs_authentication && !connected.needs_secure_channel);
    assert!(completion(0x4_0000).connected().needs_secure_channel);
}
