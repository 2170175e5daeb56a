// SPDX-License-Identifier: GPL-2.0

//! The zoned namespace command set.

#[cfg(test)]
mod tests;

use crate::{
    command::Command,
    identify::{
        IdentifyNamespace,
        IdentifyNamespaceZoned, //
    },
    opcode::nvm,
};
use core::ops::Range;
use zerocopy::{
    little_endian::U64,
    FromBytes, //
};

/// The most zones in a namespace. The block layer keeps a byte for each, in one allocation.
pub const MAX_ZONES: u32 = 1 << 21;

/// In dword 13 of Zone Management Send: act on every zone for which that makes sense.
pub const SELECT_ALL: u32 = 1 << 8;
/// In dword 13 of Zone Management Receive: count only the zones that are in the data.
pub const PARTIAL_REPORT: u32 = 1 << 16;

/// Why a zoned namespace, or a report of its zones, cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneError {
    /// Zones can change without a command from the host (ZOC).
    Unstable,
    /// The size of a zone is not a power of two, or is too large.
    Size,
    /// The namespace does not have 1 to [`MAX_ZONES`] whole zones.
    Count,
    /// A report holds no zone.
    EmptyReport,
    /// A zone is not the one that comes next.
    Start,
    /// A zone's type is unknown.
    Type,
    /// A zone's state is unknown.
    State,
    /// A zone's capacity is zero, or more than its size.
    Capacity,
    /// A write pointer is outside its zone's capacity.
    WritePointer,
}

impl ZoneError {
    /// Returns it in words.
    pub const fn words(self) -> &'static str {
        match self {
            Self::Unstable => "its zones may shrink or fill by themselves",
            Self::Size => "its zone size is not a power of two up to 1 TiB",
            Self::Count => "it does not have 1 to 2097152 whole zones",
            Self::EmptyReport => "the report holds no zone",
            Self::Start => "a zone is out of place",
            Self::Type => "a zone is of an unknown type",
            Self::State => "a zone is in an unknown state",
            Self::Capacity => "a zone's capacity is zero or exceeds its size",
            Self::WritePointer => "a write pointer is outside its zone",
        }
    }
}

/// The state of a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneState {
    /// Nothing has been written.
    Empty = 0x1,
    /// It was opened by a write.
    ImplicitlyOpen = 0x2,
    /// It was opened by a command.
    ExplicitlyOpen = 0x3,
    /// It is partly written, and not open.
    Closed = 0x4,
    /// It can never be written again.
    ReadOnly = 0xd,
    /// It must be reset before it can be written.
    Full = 0xe,
    /// It can be neither read nor written.
    Offline = 0xf,
}

impl ZoneState {
    fn from_wire(field: u8) -> Option<Self> {
        use ZoneState::*;

        let open = [ImplicitlyOpen, ExplicitlyOpen];
        let mut all = [Empty, Closed, ReadOnly, Full, Offline]
            .into_iter()
            .chain(open);
        all.find(|state| *state as u8 == field >> 4)
    }

    /// Returns whether a zone in this state has a write pointer.
    pub const fn is_writable(self) -> bool {
        !matches!(self, Self::ReadOnly | Self::Full | Self::Offline)
    }
}

/// What Zone Management Send does to a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneAction {
    /// Close it.
    Close = 1,
    /// Make it full.
    Finish = 2,
    /// Open it, until it is closed by a command.
    Open = 3,
    /// Make it empty.
    Reset = 4,
}

wire_struct! {
    /// A zone in a report. The report's header is as long, and starts with their count.
    pub struct ZoneDescriptor[64] {
        /// The type, in the low four bits.
        pub zt: u8,
        /// The state, in the high four bits.
        pub zs: u8,
        /// Reserved, or of no use to this host.
        pub unused2: [u8; 6],
        /// The blocks that can be written.
        pub zcap: U64,
        /// The first block.
        pub zslba: U64,
        /// The block that is written next.
        pub wp: U64,
        /// Reserved, or of no use to this host.
        pub unused32: [u8; 32],
    }
}

impl ZoneDescriptor {
    /// In `zt`: the zone must be written in order. There is no other type.
    pub const SEQUENTIAL: u8 = 2;
}

/// A zone that passed every check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone {
    /// Its state.
    pub state: ZoneState,
    /// The blocks that can be written, from 1 to its size.
    pub capacity: u32,
    /// The blocks before its write pointer, which is taken to be at its end if it has none.
    pub written: u32,
}

/// How a namespace is divided into zones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zones {
    /// The blocks in each: a power of two, of at most 1 TiB.
    pub blocks: u32,
    /// How many there are, from 1 to [`MAX_ZONES`].
    pub count: u32,
    /// How many may be open, if fewer than all. It is no more than `max_active`.
    pub max_open: Option<u32>,
    /// How many may be open or closed, if fewer than all.
    pub max_active: Option<u32>,
}

impl Zones {
    /// Checks the zones of `namespace`, whose blocks have 2 to the power `shift` bytes. Blocks
    /// after the last whole zone are left out.
    pub fn parse(
        raw: &IdentifyNamespaceZoned,
        namespace: &IdentifyNamespace,
        shift: u8,
    ) -> Result<Self, ZoneError> {
        if raw.zoc != 0 {
            return Err(ZoneError::Unstable);
        }
        let blocks = raw
            .lbafe
            .get(usize::from(namespace.format_index()))
            .and_then(|format| u32::try_from(format.zsze.get()).ok())
            .filter(|blocks| {
                blocks.is_power_of_two() && blocks.trailing_zeros() + u32::from(shift) <= 40
            })
            .ok_or(ZoneError::Size)?;
        let total = namespace.nsze.get();
        let count = u32::try_from(total >> blocks.trailing_zeros())
            .ok()
            .filter(|count| (1..=MAX_ZONES).contains(count))
            .ok_or(ZoneError::Count)?;
        let limit = |zero_based: u32| zero_based.checked_add(1).filter(|most| *most < count);
        let max_active = limit(raw.mar.get());
        Ok(Self {
            blocks,
            count,
            max_open: limit(raw.mor.get()).map(|open| open.min(max_active.unwrap_or(open))),
            max_active,
        })
    }

    /// Returns the blocks in all the zones.
    pub fn total_blocks(&self) -> u64 {
        self.start_of(self.count)
    }

    fn start_of(&self, zone: u32) -> u64 {
        u64::from(zone) * u64::from(self.blocks)
    }

    /// Returns the command that reports the first of `zones`, and as many more of them as fit in
    /// `room` bytes, together with the length of its data.
    pub fn report(&self, nsid: u32, zones: Range<u32>, room: u32) -> (Command, u32) {
        const UNIT: u32 = ZoneDescriptor::SIZE as u32;

        let wanted = zones.end.saturating_sub(zones.start);
        let length = wanted.saturating_add(1).min(room / UNIT).max(2) * UNIT;
        let command = Command {
            cdw12: (length / 4 - 1).into(),
            cdw13: PARTIAL_REPORT.into(),
            ..Command::new(nvm::ZONE_MANAGEMENT_RECEIVE, nsid)
        };
        (command.with_lba(self.start_of(zones.start)), length)
    }

    /// Returns those of `zones` that are in `data`, which answers [`report`](Self::report). There is
    /// at least one.
    pub fn reported(
        self,
        zones: Range<u32>,
        data: &[u8],
    ) -> Result<impl Iterator<Item = Result<Zone, ZoneError>> + '_, ZoneError> {
        let header = data.first_chunk().map(|count| u64::from_le_bytes(*count));
        let count = header.map_or(0, |count| usize::try_from(count).unwrap_or(usize::MAX));
        let entries = data.chunks_exact(ZoneDescriptor::SIZE).skip(1).take(count);
        let numbered = zones.zip(entries);
        if numbered.len() == 0 {
            return Err(ZoneError::EmptyReport);
        }
        Ok(numbered.map(move |(zone, entry)| self.check(zone, entry)))
    }

    fn check(&self, zone: u32, entry: &[u8]) -> Result<Zone, ZoneError> {
        let raw = ZoneDescriptor::ref_from_bytes(entry).map_err(|_| ZoneError::EmptyReport)?;
        if raw.zslba != self.start_of(zone) {
            return Err(ZoneError::Start);
        }
        if raw.zt & 0xf != ZoneDescriptor::SEQUENTIAL {
            return Err(ZoneError::Type);
        }
        let state = ZoneState::from_wire(raw.zs).ok_or(ZoneError::State)?;
        let capacity = u32::try_from(raw.zcap.get())
            .ok()
            .filter(|capacity| (1..=self.blocks).contains(capacity))
            .ok_or(ZoneError::Capacity)?;
        let written = if state.is_writable() {
            (raw.wp.get().checked_sub(raw.zslba.get()))
                .and_then(|written| u32::try_from(written).ok())
                .filter(|written| *written <= capacity)
                .ok_or(ZoneError::WritePointer)?
        } else {
            self.blocks
        };
        Ok(Zone {
            state,
            capacity,
            written,
        })
    }

    /// Returns whether `blocks` blocks appended to the zone that starts at `start` can be at `lba`.
    pub fn can_hold(&self, start: u64, blocks: u32, lba: u64) -> bool {
        let room = self.blocks.checked_sub(blocks);
        (lba.checked_sub(start).zip(room)).is_some_and(|(offset, room)| offset <= room.into())
    }
}

impl Command {
    /// Writes blocks wherever the zone that starts at `lba` has room. The result is their first.
    pub fn append(nsid: u32, lba: u64, blocks: u32, fua: bool) -> Option<Self> {
        Some(Self {
            opcode: nvm::ZONE_APPEND,
            ..Self::write(nsid, lba, blocks, fua)?
        })
    }

    /// Acts on the zone that starts at `lba`, or on all zones if that is `None`.
    pub fn manage_zone(nsid: u32, action: ZoneAction, lba: Option<u64>) -> Self {
        let all = if lba.is_none() { SELECT_ALL } else { 0 };
        Self {
            cdw13: (action as u32 | all).into(),
            ..Self::new(nvm::ZONE_MANAGEMENT_SEND, nsid).with_lba(lba.unwrap_or(0))
        }
    }
}
