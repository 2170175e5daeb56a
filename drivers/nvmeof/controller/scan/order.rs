// SPDX-License-Identifier: GPL-2.0

//! The order in which a scan looks at namespaces: first those for which I/O waits.

use crate::controller::namespaces::Namespaces;
use kernel::{
    alloc::AllocError,
    prelude::*, //
};

/// The NSIDs for which I/O has begun to wait. More than fit only lose their precedence.
pub(super) struct Wanted {
    nsids: [u32; 64],
    count: usize,
}

impl Wanted {
    pub(super) const NONE: Self = Self {
        nsids: [0; 64],
        count: 0,
    };

    pub(super) fn add(&mut self, nsid: u32) {
        let is_new = !self
            .nsids
            .iter()
            .take(self.count)
            .any(|other| *other == nsid);
        if let Some(free) = self.nsids.get_mut(self.count).filter(|_| is_new) {
            *free = nsid;
            self.count += 1;
        }
    }

    pub(super) fn take(&mut self) -> Option<u32> {
        self.count = self.count.checked_sub(1)?;
        self.nsids.get(self.count).copied()
    }
}

/// Gives out the active NSIDs.
pub(super) struct Order {
    /// In ascending order, each with how often it has been given out.
    active: KVVec<(u32, u8)>,
    /// The last is the next.
    planned: KVVec<u32>,
}

impl Order {
    /// New namespaces come last and by NSID, which is then the order of their disks' names.
    pub(super) fn new(nsids: &[u32], namespaces: &Namespaces) -> Result<Self, AllocError> {
        let mut active = KVVec::with_capacity(nsids.len(), GFP_KERNEL)?;
        let mut ranked = KVVec::with_capacity(nsids.len(), GFP_KERNEL)?;
        for &nsid in nsids {
            let waits = namespaces
                .get(nsid)
                .map(|disk| disk.data().head.requeue.has_bios());
            active.push((nsid, 0), GFP_KERNEL)?;
            ranked.push((waits, nsid), GFP_KERNEL)?;
        }
        let mut planned = KVVec::with_capacity(nsids.len(), GFP_KERNEL)?;
        for rank in [None, Some(false), Some(true)] {
            for (_, nsid) in ranked.iter().rev().filter(|(own, _)| *own == rank) {
                planned.push(*nsid, GFP_KERNEL)?;
            }
        }
        Ok(Self { active, planned })
    }

    /// Gives out `nsid` ahead of its turn, if it is active. If it `may_repeat`, that may be for a
    /// second time, but never for a third: I/O that keeps waiting must not keep the pass from
    /// ending.
    pub(super) fn take(&mut self, nsid: u32, may_repeat: bool) -> bool {
        let index = self.active.binary_search_by_key(&nsid, |entry| entry.0);
        let entry = index.ok().and_then(|index| self.active.get_mut(index));
        let entry = entry.filter(|(_, count)| *count <= u8::from(may_repeat));
        entry.map(|(_, count)| *count += 1).is_some()
    }

    pub(super) fn next(&mut self) -> Option<u32> {
        loop {
            let nsid = self.planned.pop()?;
            if self.take(nsid, false) {
                return Some(nsid);
            }
        }
    }
}
