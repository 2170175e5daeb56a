// SPDX-License-Identifier: GPL-2.0

//! A namespace as one controller describes it.

use kernel_ext::block::Limits;
use nvmeof_proto::{
    host::geometry::Geometry,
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

impl NsInfo {
    pub(super) fn geometry(&self) -> Geometry {
        Geometry {
            sectors: self.info.sectors(),
            block_shift: self.info.format.shift,
        }
    }
}
