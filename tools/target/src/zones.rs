// SPDX-License-Identifier: GPL-2.0

//! The zones of a namespace.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use zerocopy::{FromZeros, IntoBytes};

use crate::proto::opcode::nvm;
use crate::proto::zoned::{ZoneAction, ZoneDescriptor, ZoneState, PARTIAL_REPORT, SELECT_ALL};
use crate::sync::Shared;
use crate::{invalid, Command, Status};

const INVALID_FIELD: Status = Status::INVALID_FIELD.with_dnr();

/// The state of each zone that is not empty, and the blocks written to it, by its first block.
type Table = BTreeMap<u64, (ZoneState, u64)>;

/// Divides a namespace into zones, of which any number may be open.
///
/// Clones share the write pointers. These are kept in memory, so all zones start out empty.
#[derive(Clone)]
pub struct Zones {
    /// The blocks in a zone.
    pub blocks: u64,
    /// How many of those can be written.
    pub capacity: u64,
    table: Arc<Shared<Table>>,
}

impl Zones {
    /// Describes empty zones of `blocks` blocks, all of which can be written.
    pub fn new(blocks: u64) -> Self {
        Self {
            blocks,
            capacity: blocks,
            table: Arc::default(),
        }
    }

    pub(crate) fn check(&self, total: u64) -> io::Result<()> {
        if !(1..=self.blocks).contains(&self.capacity) || total % self.blocks != 0 {
            return Err(invalid(format!(
                "{total} blocks cannot be divided into {self:?}"
            )));
        }
        Ok(())
    }

    /// Has `store` put a write's blocks at the write pointer, and returns where that was.
    pub(crate) fn write(
        &self,
        command: &Command,
        store: impl FnOnce(u64) -> Result<(), Status>,
    ) -> Result<u64, Status> {
        let offset = command.lba() % self.blocks;
        let start = command.lba() - offset;
        let mut table = self.table.lock();
        let (state, written) = look_up(&table, start);
        let end = written + u64::from(command.blocks());
        let is_append = command.opcode == nvm::ZONE_APPEND;
        if is_append && offset != 0 {
            return Err(INVALID_FIELD);
        } else if state == ZoneState::Full {
            return Err(Status::ZONE_FULL.with_dnr());
        } else if !is_append && offset != written {
            return Err(Status::ZONE_INVALID_WRITE.with_dnr());
        } else if end > self.capacity {
            return Err(Status::ZONE_BOUNDARY.with_dnr());
        }
        store(start + written)?;
        let state = match state {
            _ if end == self.capacity => ZoneState::Full,
            ZoneState::ExplicitlyOpen => state,
            _ => ZoneState::ImplicitlyOpen,
        };
        table.insert(start, (state, end));
        Ok(start + written)
    }

    /// Runs Zone Management Send, and has `erase` forget the blocks of the zones that are reset.
    pub(crate) fn manage(
        &self,
        command: &Command,
        erase: impl Fn(Range<u64>) -> Result<(), Status>,
    ) -> Result<(), Status> {
        use {ZoneAction::*, ZoneState::*};

        let is_asked = |action: &ZoneAction| *action as u8 == command.cdw13.to_bytes()[0];
        let action = [Close, Finish, Open, Reset].into_iter().find(is_asked);
        let action = action.ok_or(INVALID_FIELD)?;
        let all = command.cdw13.get() & SELECT_ALL != 0;
        let mut table = self.table.lock();
        let starts = match all {
            true => table.keys().copied().collect(),
            false if command.lba() % self.blocks == 0 => vec![command.lba()],
            false => return Err(INVALID_FIELD),
        };
        for start in starts {
            let (state, written) = look_up(&table, start);
            match (action, state) {
                (Reset, _) => erase(start..start + self.blocks).map(|()| table.remove(&start))?,
                (Finish, _) => table.insert(start, (Full, written)),
                (Open, ImplicitlyOpen) | (_, Full) if all => None,
                (_, Full) | (Close, Empty) => {
                    return Err(Status::ZONE_INVALID_TRANSITION.with_dnr());
                }
                (Open, _) => table.insert(start, (ExplicitlyOpen, written)),
                (Close, _) if written == 0 => table.remove(&start),
                (Close, _) => table.insert(start, (Closed, written)),
            };
        }
        Ok(())
    }

    /// Runs Zone Management Receive on a namespace of `total` blocks. Only zones of every state can
    /// be asked for.
    pub(crate) fn report(
        &self,
        command: &Command,
        total: u64,
        len: usize,
    ) -> Result<Vec<u8>, Status> {
        if command.cdw13.get() & !PARTIAL_REPORT != 0 {
            return Err(INVALID_FIELD);
        }
        let zones = command.lba() / self.blocks..total / self.blocks;
        let (left, room) = (
            zones.end - zones.start,
            (len / ZoneDescriptor::SIZE).saturating_sub(1),
        );
        let count = match command.cdw13.get() & PARTIAL_REPORT {
            0 => left,
            _ => left.min(room as u64),
        };
        let mut data = count.to_le_bytes().to_vec();
        data.resize(ZoneDescriptor::SIZE, 0);
        let table = self.table.lock();
        for start in zones.take(room).map(|zone| zone * self.blocks) {
            let (state, written) = look_up(&table, start);
            let descriptor = ZoneDescriptor {
                zt: ZoneDescriptor::SEQUENTIAL,
                zs: (state as u8) << 4,
                zcap: self.capacity.into(),
                zslba: start.into(),
                wp: (start + written).into(),
                ..ZoneDescriptor::new_zeroed()
            };
            data.extend(descriptor.as_bytes());
        }
        Ok(data)
    }
}

fn look_up(table: &Table, start: u64) -> (ZoneState, u64) {
    *table.get(&start).unwrap_or(&(ZoneState::Empty, 0))
}

impl fmt::Debug for Zones {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "zones of {} blocks with room for {}",
            self.blocks, self.capacity
        )
    }
}
