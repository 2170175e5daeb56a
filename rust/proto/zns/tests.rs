// SPDX-License-Identifier: GPL-2.0

use super::*;
use zerocopy::{
    FromZeros,
    IntoBytes, //
};

const ZONES: Zones = Zones {
    blocks: 256,
    count: 8,
    max_open: None,
    max_active: None,
};

/// Parses 4 KiB blocks, with the fields at the specification's offsets.
fn zones(total: u64, size: u64, start: &[u8]) -> Result<Zones, ZoneError> {
    let mut namespace = IdentifyNamespace::new_zeroed();
    (namespace.nsze, namespace.flbas) = (total.into(), 1);
    let mut raw = IdentifyNamespaceZoned::new_zeroed();
    let bytes = raw.as_mut_bytes();
    bytes[4..12].fill(0xff);
    bytes[..start.len()].copy_from_slice(start);
    bytes[2816 + 16..][..8].copy_from_slice(&size.to_le_bytes());
    Zones::parse(&raw, &namespace, 12)
}

#[test]
fn geometry() {
    assert_eq!(zones(2048, 256, &[]), Ok(ZONES));
    assert_eq!(zones(2049, 256, &[]), Ok(ZONES));
    let limited = zones(2048, 256, &[0, 0, 0, 0, 2, 0, 0, 0, 5, 0, 0, 0]).unwrap();
    assert_eq!((limited.max_active, limited.max_open), (Some(3), Some(3)));
    assert_eq!(zones(2048, 256, &[0, 0, 0, 0, 7, 0, 0, 0]), Ok(ZONES));

    assert_eq!(zones(2048, 256, &[1]), Err(ZoneError::Unstable));
    for size in [0, 255, 1 << 29, 1 << 63] {
        assert_eq!(zones(1 << 40, size, &[]), Err(ZoneError::Size));
    }
    for total in [0, 255, 256 << 22, 1 << 50] {
        assert_eq!(zones(total, 256, &[]), Err(ZoneError::Count));
    }
}

#[test]
fn a_report_asks_for_what_fits() {
    let (command, length) = ZONES.report(1, 2..5, 4096);
    assert_eq!((length, command.cdw12.get(), command.lba()), (256, 63, 512));
    assert_eq!(ZONES.report(1, 0..u32::MAX, 4096).1, 4096);
}

/// Checks a report of zone 2, which is open, after `edit`.
fn reported(edit: impl Fn(&mut [u8])) -> Result<Vec<Zone>, ZoneError> {
    let mut data = [0; 128];
    data[0] = 1;
    data[64..66].copy_from_slice(&[2, 0x20]);
    for (offset, value) in [(72, 200u64), (80, 512), (88, 522)] {
        data[offset..][..8].copy_from_slice(&value.to_le_bytes());
    }
    edit(&mut data);
    let zones = ZONES.reported(2..8, &data)?;
    zones.collect()
}

#[test]
fn reports_are_checked() {
    let open = Zone {
        state: ZoneState::ImplicitlyOpen,
        capacity: 200,
        written: 10,
    };
    assert_eq!(reported(|data| data[..8].fill(0xff)), Ok(vec![open]));
    let full = reported(|data| (data[65], data[95]) = (0xe0, 0xff));
    assert_eq!(full.unwrap()[0].written, 256);

    for (offset, value, error) in [
        (0, 0, ZoneError::EmptyReport),
        (64, 1, ZoneError::Type),
        (65, 0x50, ZoneError::State),
        (72, 0, ZoneError::Capacity),
        (73, 1, ZoneError::Capacity),
        (79, 1, ZoneError::Capacity),
        (81, 1, ZoneError::Start),
        (88, 201, ZoneError::WritePointer),
        (89, 1, ZoneError::WritePointer),
        (95, 1, ZoneError::WritePointer),
    ] {
        assert_eq!(reported(|data| data[offset] = value), Err(error));
    }
}

#[test]
fn an_append_lands_in_its_zone() {
    assert!(ZONES.can_hold(512, 6, 512) && ZONES.can_hold(512, 6, 762));
    for (blocks, lba) in [(6, 511), (6, 763), (6, u64::MAX), (257, 512)] {
        assert!(!ZONES.can_hold(512, blocks, lba));
    }
}
