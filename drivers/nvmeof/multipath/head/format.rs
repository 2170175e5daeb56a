// SPDX-License-Identifier: GPL-2.0

//! The LBA format, capacity and command set of a head.
//!
//! A bio that waits may already have its metadata, and a place among the writes of its zone. So
//! those two stay as they are for as long as a head lives, and a namespace in which either changes
//! gets a new disk.

use crate::{
    base::Cause,
    multipath::ns_info::NsInfo,
    transport::{
        view,
        Data, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SetOnce, //
    },
};
use nvmeof_proto::{
    effects::{
        Effects,
        EffectsLog, //
    },
    host::geometry::Geometry,
    identify::BlockFormat,
    zoned::Zones, //
};

pub(crate) struct Format {
    /// Its block size holds only while there are zones or metadata.
    pub(crate) blocks: BlockFormat,
    pub(crate) zones: Option<Zones>,
    /// Whether metadata goes through the block layer. If not, it is left to the target.
    pub(crate) has_integrity: bool,
    /// A [`Geometry`], which changes when the namespace is resized or formatted.
    geometry: Atomic<u64>,
    /// The Commands Supported and Effects log of the namespace's command set.
    effects: SetOnce<Arc<Data>>,
}

impl Format {
    pub(super) fn of(ns: &NsInfo) -> Self {
        Self {
            blocks: ns.info.format,
            zones: ns.zones,
            has_integrity: ns.limits.integrity.is_some(),
            geometry: Atomic::new(ns.geometry().to_bits()),
            effects: SetOnce::new(),
        }
    }

    #[inline]
    pub(crate) fn geometry(&self) -> Geometry {
        Geometry::from_bits(self.geometry.load(Relaxed))
    }

    pub(super) fn set_geometry(&self, geometry: Geometry) {
        self.geometry.store(geometry.to_bits(), Relaxed);
    }

    pub(crate) fn block_shift(&self) -> u8 {
        self.geometry().block_shift
    }

    pub(crate) fn has_blocks(&self) -> bool {
        self.geometry().sectors != 0
    }

    pub(crate) fn lba_format(&self) -> BlockFormat {
        BlockFormat {
            shift: self.block_shift(),
            ..self.blocks
        }
    }

    /// Whether `ns` has the same metadata and zones.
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

    /// Why `ns` cannot be a path to this head, although it has the same identifiers.
    pub(crate) fn objection_to(&self, ns: &NsInfo) -> Option<&'static str> {
        if self.block_shift() != ns.info.format.shift {
            Some("another path reports another block size")
        } else if !self.holds_for(ns) {
            Some("another path reports other metadata or zones")
        } else {
            None
        }
    }

    /// Takes the effects of the namespace's commands from the first path to be verified.
    pub(crate) fn learn_effects(
        &self,
        read: impl FnOnce() -> Result<Arc<Data>, Cause>,
    ) -> Result<(), Cause> {
        if self.effects.as_ref().is_none() {
            self.effects.populate(read()?);
        }
        Ok(())
    }

    pub(crate) fn effects_of(&self, opcode: u8) -> Effects {
        let log = self.effects.as_ref();
        log.and_then(|log| view::<EffectsLog>(log).ok())
            .map_or(Effects::default(), |log| log.of_io(opcode))
    }
}
