// SPDX-License-Identifier: GPL-2.0

//! The write streams of a head, each of which stands for a Placement Identifier of its namespace.
//!
//! The identifiers are the same through every controller, but an inaccessible one cannot list them.
//! So the head keeps them, and a path has them from its first write after a failover.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        SetOnce, //
    },
};
use kernel_ext::block::WriteStreams;
use nvmeof_proto::placement;

/// In the table: the stream has no identifier.
const NONE: u32 = u32::MAX;

pub(crate) struct Streams {
    /// The identifier of each stream, from stream 1. Only a namespace that has any pays for it.
    table: SetOnce<KVec<Atomic<u32>>>,
    /// It never falls, as the block layer would then fail the writes of the streams that went.
    count: Atomic<u32>,
    granularity: Atomic<u32>,
}

impl Streams {
    pub(super) fn new() -> Self {
        Self {
            table: SetOnce::new(),
            count: Atomic::new(0),
            granularity: Atomic::new(0),
        }
    }

    /// Takes the identifiers from a Reclaim Unit Handle `status`. One task at a time may call this.
    pub(super) fn learn(&self, status: &[u8], unit_bytes: u64) -> Result {
        if self.table.as_ref().is_none() {
            let mut table = KVec::with_capacity(u8::MAX.into(), GFP_KERNEL)?;
            (0..u8::MAX).try_for_each(|_| table.push(Atomic::new(NONE), GFP_KERNEL))?;
            self.table.populate(table);
        }
        let (mut identifiers, mut count) = (placement::identifiers(status), 0);
        for entry in self.table.as_ref().into_iter().flatten() {
            let identifier = identifiers.next();
            entry.store(identifier.map_or(NONE, u32::from), Relaxed);
            count += u32::from(identifier.is_some());
        }
        if count != 0 {
            let granularity = u32::try_from(unit_bytes).unwrap_or(u32::MAX);
            self.granularity.store(granularity, Relaxed);
            self.count
                .store(count.max(self.count.load(Relaxed)), Relaxed);
        }
        Ok(())
    }

    /// What the disk offers.
    pub(crate) fn limits(&self) -> WriteStreams {
        WriteStreams {
            // CAST: It counts entries of the table.
            count: self.count.load(Relaxed) as u8,
            granularity: self.granularity.load(Relaxed),
        }
    }

    /// The Placement Identifier of `stream`, if it has one. Any context.
    pub(crate) fn identifier(&self, stream: u8) -> Option<u16> {
        let index = usize::from(stream.checked_sub(1)?);
        let entry = self.table.as_ref()?.get(index)?;
        entry.load(Relaxed).try_into().ok()
    }
}
