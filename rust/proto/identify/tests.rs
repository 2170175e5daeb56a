// SPDX-License-Identifier: GPL-2.0

//! Identify data, written at the specification's byte offsets so that the layouts are tested too.

use super::*;
use crate::{
    options::{
        ConnectOptions,
        Host, //
    },
    registers::{
        Capabilities,
        Version, //
    },
    text::Uuid, //
};

type Edits<'a> = &'a [(usize, &'a [u8])];

const CAPABILITIES: Capabilities = Capabilities(1023);

fn page(base: Edits<'_>, edits: Edits<'_>) -> [u8; IDENTIFY_SIZE] {
    let mut page = [0; IDENTIFY_SIZE];
    for &(offset, bytes) in base.iter().chain(edits) {
        page[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    page
}

fn controller_with(extra: &str, edits: Edits<'_>) -> Result<ControllerInfo, ControllerError> {
    let base: Edits<'_> = &[
        (78, &[5]),
        (320, &[10]),
        (536, &[1]),
        (1792, &[4]),
        (1796, &[1]),
    ];
    let request = format!("transport=tcp,traddr=::1,nqn=nqn.asked,{extra}");
    let options = ConnectOptions::parse(request.as_bytes(), &Host::from_id(Uuid([1; 16])));
    let raw = zerocopy::transmute!(page(base, edits));
    ControllerInfo::parse(&raw, 5, CAPABILITIES, &options.unwrap())
}

fn controller(edits: Edits<'_>) -> Result<ControllerInfo, ControllerError> {
    controller_with("", edits)
}

fn namespace(edits: Edits<'_>) -> Result<Option<NamespaceInfo>, NamespaceError> {
    let raw = zerocopy::transmute!(page(&[(0, &[100]), (8, &[100]), (130, &[12])], edits));
    NamespaceInfo::parse(&raw, Version::new(2, 1, 0))
}

#[test]
fn controller_fields() {
    let info = controller(&[
        (76, &[0b1010, 5]),
        (96, &[0x40]),
        (111, &[1]),
        (128, &[1, 0, 2, 0, 3]),
        (342, &[10, 0x1f, 8, 0, 0, 0, 4]),
        (386, &[0xf4, 1]),
        (514, &[64, 0, 32, 0, 0, 0, 0b1100, 0, 0, 0, 0, 1]),
        (768, b"nqn.reported"),
        (1792, &[4, 4]),
    ])
    .unwrap();
    assert_eq!(info.subsystem.as_bytes(), b"nqn.reported");
    assert_eq!(
        (info.max_transfer, info.in_capsule_size),
        (128 << 10, 16 << 10)
    );
    assert_eq!((info.max_queue_depth, info.controller_type), (64, "io"));
    assert_eq!(
        (info.keep_alive_granularity_ms, info.quiesce_time_ms),
        (1000, 500)
    );
    assert_eq!(info.retry_delays_ms, [100, 200, 300]);
    assert!(info.multi_controller && info.traffic_based_keep_alive && info.is_io);
    assert!(info.has_discard && info.has_write_zeroes && info.has_write_cache);
    let ana = info.ana.unwrap();
    assert_eq!((ana.transition_secs, ana.max_group_id), (10, 8));
    assert_eq!((ana.max_groups, ana.max_namespaces), (4, 32));
}

#[test]
fn absent_and_absurd_limits_become_usable_ones() {
    let info = controller(&[]).unwrap();
    assert_eq!((info.max_transfer, info.in_capsule_size), (4 << 20, 0));
    assert_eq!((info.max_queue_depth, info.ana), (1024, None));
    assert_eq!(info.subsystem.as_bytes(), b"nqn.asked");
    for mdts in [11, 20, 52, 255] {
        let info = controller(&[(77, &[mdts]), (1792, &[0, 0, 0, 0x10])]).unwrap();
        assert_eq!(
            (info.max_transfer, info.in_capsule_size),
            (4 << 20, 4 << 20)
        );
    }
}

#[test]
fn unusable_controllers() {
    let mismatch = ControllerError::IdMismatch {
        connected: 5,
        identified: 6,
    };
    for (offset, byte, error) in [
        (78, 6, mismatch),
        (320, 0, ControllerError::NoKeepAlive),
        (536, 4, ControllerError::NoSgls),
        (1792, 3, ControllerError::CapsuleTooSmall),
        (1796, 0, ControllerError::CapsuleTooSmall),
        (1800, 1, ControllerError::InCapsuleOffset),
        (76, 8, ControllerError::NoAnaGroups),
    ] {
        assert_eq!(controller(&[(offset, &[byte])]), Err(error));
    }
    assert_eq!(
        controller_with("transport=rdma", &[]),
        Err(ControllerError::NoSgls)
    );
    assert_eq!(
        controller_with("discovery", &[]),
        Err(ControllerError::NotDiscovery)
    );
}

#[test]
fn discovery_controllers_need_no_keep_alive_or_capsule_sizes() {
    let by_name = (768, &b"nqn.2014-08.org.nvmexpress.discovery"[..]);
    for mark in [by_name, (111, &[2])] {
        let edits: Edits<'_> = &[mark, (320, &[0]), (1792, &[0; 8]), (1806, &[2])];
        let info = controller_with("discovery", edits).unwrap();
        assert!(info.is_discovery && !info.is_io);
        assert_eq!((info.in_capsule_size, info.discovery_type), (0, "cdc"));
    }
}

#[test]
fn nvm_limits() {
    let parse = |edits| NvmLimits::parse(&zerocopy::transmute!(page(&[], edits)), CAPABILITIES);
    assert_eq!(parse(&[]), NvmLimits::default());
    let limits = parse(&[(1, &[3, 0, 16, 9, 0, 0, 0, 20])]);
    assert_eq!(limits.write_zeroes_bytes, Some(32 << 10));
    assert_eq!(
        (limits.discard_ranges, limits.discard_range_blocks),
        (16, 9)
    );
    assert_eq!(limits.discard_blocks, 20);
}

#[test]
fn namespace_fields() {
    let edits: Edits<'_> = &[(16, &[40]), (30, &[1]), (33, &[9]), (92, &[3]), (99, &[1])];
    let info = namespace(edits).unwrap().unwrap();
    assert_eq!(
        (info.blocks, info.sectors(), info.used_blocks),
        (100, 800, 40)
    );
    assert!(info.zeroes_deallocate && info.attributes.shared && info.attributes.write_protected);
    assert_eq!(info.attributes.ana_group, 3);
    assert_eq!(namespace(&[(8, &[0]), (130, &[0])]), Ok(None));

    let independent = page(&[], &[(0, &[0x30, 1]), (4, &[3]), (8, &[1]), (14, &[1])]);
    let expected = NamespaceAttributes {
        rotational: true,
        no_write_cache: true,
        ..info.attributes
    };
    assert_eq!(
        NamespaceAttributes::parse(&zerocopy::transmute!(independent)),
        expected
    );
}

#[test]
fn the_format_index_has_two_parts() {
    let edits: Edits<'_> = &[
        (25, &[17, 0x31]),
        (29, &[0b1010]),
        (128 + 17 * 4, &[8, 0, 9]),
    ];
    let expected = BlockFormat {
        shift: 9,
        metadata_size: 8,
        protection_type: 2,
        protection_first: true,
        protection_size: 8,
    };
    assert_eq!(namespace(edits).unwrap().unwrap().format, expected);
}

#[test]
fn unusable_namespaces() {
    let cases: [(Edits<'_>, _); 7] = [
        (&[(26, &[1])], NamespaceError::BlockSize(0)),
        (&[(130, &[8])], NamespaceError::BlockSize(8)),
        (&[(130, &[17])], NamespaceError::BlockSize(17)),
        (&[(130, &[255])], NamespaceError::BlockSize(255)),
        (
            &[(0, &(1u64 << 51).to_le_bytes())],
            NamespaceError::TooLarge,
        ),
        (&[(128, &[8])], NamespaceError::SeparateMetadata),
        (
            &[(128, &[8]), (26, &[0x10]), (29, &[4])],
            NamespaceError::ProtectionType(4),
        ),
    ];
    for (edits, error) in cases {
        assert_eq!(namespace(edits), Err(error));
    }
}

#[test]
fn io_sizes() {
    let figures: Edits<'_> = &[
        (36, &[5]),
        (44, &[15, 0, 32]),
        (64, &[7, 0, 0, 0, 3, 0, 1, 0, 63]),
    ];
    let sizes = |edits: Edits<'_>| {
        namespace(&[figures, edits].concat())
            .unwrap()
            .unwrap()
            .sizes
    };

    let all = sizes(&[(24, &[0x12])]);
    assert_eq!(
        (all.atomic_write, all.atomic_boundary),
        (24 << 10, Some(64 << 10))
    );
    assert_eq!(
        (all.preferred_write, all.optimal_write),
        (32 << 10, Some(256 << 10))
    );
    assert_eq!(
        (all.discard_granularity, all.io_boundary),
        (16 << 10, Some(128 << 10))
    );
    assert_eq!(all.physical_block(), 16 << 10);
    assert_eq!(sizes(&[(24, &[0x20])]).discard_granularity, 8 << 10);

    let unflagged = sizes(&[]);
    assert_eq!(
        (unflagged.atomic_write, unflagged.preferred_write),
        (4096, 4096)
    );
    assert_eq!(
        (unflagged.atomic_boundary, unflagged.optimal_write),
        (None, None)
    );
    assert_eq!(sizes(&[(24, &[0x12]), (42, &[1])]).atomic_write, 4096);
    assert_eq!(sizes(&[(24, &[0x12]), (36, &[0])]).atomic_boundary, None);
    assert_eq!(
        sizes(&[(24, &[0x12]), (130, &[16]), (44, &[255, 255])]).atomic_write,
        1 << 16
    );
}

#[test]
fn the_active_list_must_advance() {
    let list = |nsids: &[u32], after| {
        let bytes: Vec<u8> = nsids.iter().flat_map(|nsid| nsid.to_le_bytes()).collect();
        ActiveNamespaces::parse(&page(&[], &[(0, &bytes)]), after)
            .map(|list| (list.nsids().count(), list.next_page()))
    };
    let full = |last: u32| (last - 1023..=last).collect::<Vec<_>>();
    assert_eq!(list(&[], 0), Ok((0, None)));
    assert_eq!(list(&[1, 5, 0, 2], 0), Ok((2, None)));
    assert_eq!(list(&full(1024), 0), Ok((1024, Some(1024))));
    assert_eq!(list(&full(u32::MAX - 1), 0), Ok((1024, None)));
    assert_eq!(list(&full(1024), 1024), Err(NamespaceError::ListOrder(1)));
    assert_eq!(list(&[5, 1, 5], 0), Ok((3, None)));
    let reversed: Vec<_> = full(2000).into_iter().rev().collect();
    assert_eq!(list(&reversed, 0), Ok((1024, Some(2000))));
    assert_eq!(list(&[u32::MAX, 3], 0), Ok((1, None)));
    assert_eq!(list(&full(2047), 1024), Ok((1023, Some(2047))));
}

fn ids(descriptors: &[(u8, &[u8])]) -> Result<NamespaceIds, NamespaceError> {
    let encode = |&(kind, value): &(u8, &[u8])| [&[kind, value.len() as u8, 0, 0], value].concat();
    let list: Vec<u8> = descriptors.iter().flat_map(encode).collect();
    NamespaceIds::parse(&page(&[], &[(0, &list)]), CAPABILITIES)
}

#[test]
fn descriptors() {
    let all = ids(&[
        (9, b"new"),
        (3, &[3; 16]),
        (2, &[2; 16]),
        (1, &[1; 8]),
        (4, &[2]),
    ])
    .unwrap();
    assert_eq!(
        (all.uuid, all.nguid),
        (Some(Uuid([3; 16])), Some(Uuid([2; 16])))
    );
    assert_eq!((all.eui64, all.csi), (Some(Eui64([1; 8])), 2));

    let none = ids(&[(3, &[0; 16]), (1, &[0; 8])]).unwrap();
    assert!(none.is_empty() && !none.shares_an_identifier(&none));
    assert!(ids(&[(3, &[4; 16]), (1, &[1; 8])])
        .unwrap()
        .shares_an_identifier(&all));
    assert!(!ids(&[(3, &[2; 16])]).unwrap().shares_an_identifier(&all));
    let taken: std::collections::BTreeSet<_> = all.identifiers().collect();
    let conflicts = |kind, id: &[u8]| {
        let ids = ids(&[(kind, id)]).unwrap();
        ids.conflicts_with(|id| taken.contains(id))
    };
    assert!(conflicts(1, &[1; 8]) && conflicts(2, &[2; 16]) && conflicts(3, &[3; 16]));
    assert!(!conflicts(1, &[2; 8]) && !conflicts(2, &[3; 16]) && !conflicts(3, &[2; 16]));

    let old = zerocopy::transmute!(page(&[], &[(104, &[5; 16]), (120, &[6; 8])]));
    assert_eq!(all.completed_from(&old), all);
    assert_eq!(
        Ok(none.completed_from(&old)),
        ids(&[(2, &[5; 16]), (1, &[6; 8])])
    );
}

#[test]
fn bad_descriptors() {
    let (first, second): (&[u8], &[u8]) = (&[1; 8], &[2; 8]);
    let cut_short = ids(&[(1, first), (3, &[1; 15]), (2, &[2; 16])]);
    assert_eq!(cut_short, ids(&[(1, first)]));
    assert_eq!(ids(&[(1, first), (1, second)]), ids(&[(1, second)]));
    assert_eq!(ids(&[(0, first), (1, second)]), ids(&[(1, second)]));
    let overrun = [9, 2, 0, 0, 1];
    let error = NamespaceError::DescriptorLength(9);
    assert_eq!(NamespaceIds::oddity(&overrun), Some(error));
    let lost = NamespaceIds::parse(&overrun, Capabilities(Capabilities::COMMAND_SETS));
    assert_eq!(lost, Err(error));
    let silent = NamespaceIds::parse(&[0; 8], Capabilities(Capabilities::COMMAND_SETS));
    assert_eq!(silent, Err(NamespaceError::NoCommandSet));
}

#[test]
fn world_wide_names() {
    let info = controller(&[(0, &[0x36, 0x1b]), (4, b"SN  "), (24, b"M 1 ")]).unwrap();
    let wwid = |descriptors| ids(descriptors).unwrap().wwid(&info, 0x1f).to_string();
    let all: &[(u8, &[u8])] = &[(1, &[0x0a; 8]), (2, &[0x0b; 16]), (3, &[0x0c; 16])];
    assert_eq!(wwid(all), "uuid.0c0c0c0c-0c0c-0c0c-0c0c-0c0c0c0c0c0c");
    assert_eq!(wwid(&all[..2]), "eui.0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b");
    assert_eq!(wwid(&all[..1]), "eui.0a0a0a0a0a0a0a0a");
    assert_eq!(wwid(&[]), "nvme.1b36-534e-4d2031-0000001f");
    assert_eq!(
        Eui64([0, 1, 2, 3, 4, 5, 6, 0xff]).to_string(),
        "00 01 02 03 04 05 06 ff"
    );
}

#[test]
fn a_reported_limit_implies_its_command() {
    let parse = |edits| NvmLimits::parse(&zerocopy::transmute!(page(&[], edits)), CAPABILITIES);
    let limits = |nvm: NvmLimits, commands: u8| {
        let controller = controller(&[(520, &[commands])]).unwrap();
        (
            nvm.max_discard(&controller),
            nvm.max_write_zeroes(&controller),
        )
    };
    assert_eq!(limits(parse(&[]), 0), (0, 0));
    assert_eq!(limits(parse(&[]), 0b1100), (u32::MAX.into(), MAX_TRANSFER));
    assert_eq!(limits(parse(&[(1, &[3, 0, 0, 9])]), 0), (9, 32 << 10));
    assert_ne!(limits(parse(&[(4, &[0xff; 4])]), 0).0, 0);
}

#[test]
fn the_nvm_command_set_refines_a_namespace() {
    let controller = controller(&[(80, &[0, 1, 2]), (97, &[0x80])]).unwrap();
    let refine = |metadata_size: u8, edits: Edits<'_>| {
        let format: Edits<'_> = &[
            (24, &[0x20, 0, 0x10, 0, 0, 1]),
            (128, &[metadata_size, 0, 12]),
        ];
        let raw = zerocopy::transmute!(page(&[(0, &[100]), (8, &[100])], format));
        let info = NamespaceInfo::parse(&raw, controller.version)
            .unwrap()
            .unwrap();
        assert!(info.needs_refining(&raw, &controller));
        let info = info.refine(&raw, &zerocopy::transmute!(page(&[], edits)), &controller)?;
        Some((info.format.protection_size, info.sizes.discard_granularity))
    };
    assert_eq!(refine(8, &[(268, &[2]), (284, &[4])]), Some((8, 16 << 10)));
    assert_eq!(refine(16, &[(13, &[1]), (271, &[1])]), Some((16, 4096)));
    assert_eq!(refine(16, &[(12, &[0x80, 0x05])]), Some((16, 4096)));
    // A 64-bit guard with no room, a 32-bit guard, and a storage tag.
    assert_eq!(refine(8, &[(13, &[1])]), None);
    assert_eq!(refine(16, &[(12, &[0x80])]), None);
    assert_eq!(refine(16, &[(12, &[4])]), None);
}
