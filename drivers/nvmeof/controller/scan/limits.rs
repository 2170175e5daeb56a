// SPDX-License-Identifier: GPL-2.0

//! What the block layer is told about a namespace.

use crate::{
    association::ControllerIdentity,
    transport::PORTABLE_BYTES_WITH_METADATA, //
};
use kernel_ext::block::{
    AtomicWrites,
    Guard,
    Integrity,
    Limits,
    WriteStreams,
    ZoneLimits,
    SECTOR_SHIFT, //
};
use nvmeof_proto::{
    command::MAX_BLOCKS,
    identify::{
        BlockFormat,
        NamespaceInfo, //
    },
    metadata::{
        LONG_PROTECTION,
        SHORT_PROTECTION, //
    },
    zoned::Zones, //
};

/// The I/O that a namespace takes through the controller of `identity`. `max_append` is ZASL,
/// in bytes.
pub(super) fn queue_limits(
    identity: &ControllerIdentity,
    info: &NamespaceInfo,
    zones: Option<Zones>,
    max_append: Option<u32>,
) -> Limits {
    let (controller, transfer) = (&identity.info, &identity.transfer);
    let (format, sizes) = (info.format, &info.sizes);
    let sector_shift = u32::from(format.shift) - SECTOR_SHIFT;
    // The block layer counts a request's bytes in 32 bits.
    let sectors = |blocks: u64| {
        let blocks = u32::try_from(blocks).unwrap_or(u32::MAX);
        blocks.min(u32::MAX >> format.shift) << sector_shift
    };
    // Metadata counts towards every limit on the bytes in a command.
    let per_command = |bytes: u32| {
        let blocks = bytes.checked_div(format.extended_size()).unwrap_or(0);
        sectors(blocks.min(MAX_BLOCKS).into())
    };
    let integrity = integrity(format);
    // What cannot be split must also fit a path of another transport that joins later.
    let (max_bytes, max_unsplit) = match integrity {
        Some(_) => (
            transfer.max_bytes.min(transfer.max_bytes_with_metadata),
            per_command(PORTABLE_BYTES_WITH_METADATA),
        ),
        None => (transfer.max_bytes, u32::MAX >> SECTOR_SHIFT),
    };
    Limits {
        block_size: format.size(),
        physical_block_size: sizes.physical_block(),
        io_min: sizes.preferred_write,
        io_opt: sizes.optimal_write.unwrap_or(0),
        max_sectors: per_command(max_bytes),
        boundary_sectors: (sizes.io_boundary)
            .filter(|bytes| bytes.is_power_of_two())
            .map(|bytes| bytes >> SECTOR_SHIFT),
        max_segments: transfer.max_segments,
        virt_boundary_mask: transfer.virt_boundary_mask,
        max_discard_sectors: sectors(identity.nvm.max_discard(controller)),
        max_discard_ranges: identity.nvm.discard_ranges,
        discard_granularity: sizes.discard_granularity,
        max_write_zeroes_sectors: per_command(identity.nvm.max_write_zeroes(controller)),
        zeroes_unmap: info.zeroes_deallocate,
        atomic_writes: AtomicWrites {
            max_bytes: sizes.atomic_write.min(max_unsplit << SECTOR_SHIFT),
            boundary: sizes.atomic_boundary,
        },
        // A path asks for these when it is verified.
        write_streams: WriteStreams::default(),
        zones: zones.map(|zones| ZoneLimits {
            sectors: zones.blocks << sector_shift,
            count: zones.count,
            max_open: zones.max_open.unwrap_or(0),
            max_active: zones.max_active.unwrap_or(0),
            max_append_sectors: per_command(max_append.unwrap_or(u32::MAX).min(max_bytes))
                .min(max_unsplit),
        }),
        integrity,
        write_cache: controller.has_write_cache && !info.attributes.no_write_cache,
        rotational: info.attributes.rotational,
        stable_writes: transfer.stable_writes,
        polling: identity.polling,
        // The CPU reads and writes blocks that have metadata.
        peer_to_peer: transfer.peer_to_peer && integrity.is_none(),
    }
}

/// The metadata, if there is some and the block layer can handle it.
fn integrity(format: BlockFormat) -> Option<Integrity> {
    if format.metadata_size == 0 || !Integrity::IS_AVAILABLE {
        return None;
    }
    Some(Integrity {
        metadata_size: format.metadata_size.try_into().ok()?,
        guard: match format.protection_size {
            SHORT_PROTECTION => Some(Guard::Crc16),
            LONG_PROTECTION => Some(Guard::Crc64),
            _ => None,
        },
        offset: format.protection_offset().try_into().ok()?,
        reference_tags: format.has_reference_tags(),
    })
}
