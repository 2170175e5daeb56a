// SPDX-License-Identifier: GPL-2.0

//! What must stay as it is for as long as a head lives.
//!
//! A bio that waits may already have its metadata, and a place among the writes of its zone. So a
//! namespace whose metadata or zones change is another volume, and gets a new disk.

use super::Head;
use crate::path::NsInfo;
use nvmeof_proto::{
    identify::BlockFormat,
    zoned::Zones, //
};

pub(crate) struct Fixed {
    /// Its block size holds only while there are zones or metadata.
    pub(crate) blocks: BlockFormat,
    pub(crate) zones: Option<Zones>,
    /// Whether metadata goes through the block layer. If not, it is left to the target.
    pub(crate) has_integrity: bool,
}

impl Fixed {
    pub(super) fn of(ns: &NsInfo) -> Self {
        Self {
            blocks: ns.info.format,
            zones: ns.zones,
            has_integrity: ns.integrity().is_some(),
        }
    }

    pub(crate) fn holds_for(&self, ns: &NsInfo) -> bool {
        let is_plain = |blocks: BlockFormat, zones: Option<Zones>| {
            blocks.metadata_size == 0 && zones.is_none()
        };
        if is_plain(self.blocks, self.zones) {
            return is_plain(ns.info.format, ns.zones);
        }
        let division = |zones: Option<Zones>| zones.map(|zones| (zones.blocks, zones.count));
        self.blocks == ns.info.format && division(self.zones) == division(ns.zones)
    }
}

impl Head {
    pub(crate) fn format(&self) -> BlockFormat {
        BlockFormat {
            shift: self.block_shift(),
            ..self.fixed.blocks
        }
    }

    /// Why `ns` cannot be a path to this head, although it has the same identifiers.
    pub(crate) fn objection_to(&self, ns: &NsInfo) -> Option<&'static str> {
        if self.block_shift() != ns.info.format.shift {
            Some("another path reports another block size")
        } else if !self.fixed.holds_for(ns) {
            Some("another path reports other metadata or zones")
        } else {
            None
        }
    }
}
