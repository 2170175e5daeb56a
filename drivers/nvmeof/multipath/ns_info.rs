// SPDX-License-Identifier: GPL-2.0

//! A namespace as one controller describes it.

use kernel_ext::block::Limits;
use nvmeof_proto::{
    identify::{
        NamespaceIds,
        NamespaceInfo, //
    },
    zoned::Zones, //
};

/// What the scan has read about a namespace.
pub(crate) struct NsInfo {
    pub(crate) nsid: u32,
    pub(crate) ids: NamespaceIds,
    pub(crate) info: NamespaceInfo,
    pub(crate) zones: Option<Zones>,
    /// The I/O that it takes through this controller.
    pub(crate) limits: Limits,
}

/// The capacity and the LBA size, on which a path must agree with its head to get I/O.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub(crate) sectors: u64,
    pub(crate) block_shift: u8,
}

impl Geometry {
    pub(crate) fn of(info: &NamespaceInfo) -> Self {
        Self {
            sectors: info.sectors(),
            block_shift: info.format.shift,
        }
    }

    /// The size in bytes fits an `i64`, so the sectors leave a byte free.
    pub(crate) fn to_bits(self) -> u64 {
        self.sectors << 8 | u64::from(self.block_shift)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            sectors: bits >> 8,
            // CAST: This keeps the low byte.
            block_shift: bits as u8,
        }
    }
}
