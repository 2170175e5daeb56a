// SPDX-License-Identifier: GPL-2.0

//! The order in which PDUs are sent.
//!
//! Each priority has a send list for commands and, behind it, one for solicited data, so a small
//! read waits for one PDU at most. A send list that has been overtaken for long enough gets a turn,
//! or a busy link would never carry it.

use super::Slot;
use crate::slots::Slots;
use core::ops::DerefMut;

/// Which commands go first when the link is busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// Before all others.
    High,
    /// The usual.
    #[default]
    Normal,
    /// After all others.
    Low,
}

/// A higher priority sends this many PDUs' worth for each PDU of a lower one.
const PRIORITY_RATIO: u32 = 8;

const SEND_LISTS: usize = 6;

/// Names a send list. Lower ones go first.
#[derive(Clone, Copy)]
pub(super) struct SendListId(u8);

impl SendListId {
    #[inline]
    pub(super) fn new(priority: Priority, is_data: bool) -> Self {
        Self(priority as u8 * 2 + u8::from(is_data))
    }

    #[inline]
    fn bit(self) -> u8 {
        1 << self.0
    }
}

/// Commands in order, linked through their slots.
#[derive(Clone, Copy, Default)]
struct SendList {
    first: u16,
    last: u16,
    /// The bytes that have gone ahead of the next PDU. Those of the same priority weigh more.
    overtaken: u32,
}

#[derive(Default)]
pub(super) struct SendLists {
    lists: [SendList; SEND_LISTS],
    /// A bit for each send list that is not empty.
    occupied: u8,
    /// A bit for each send list that has gone ahead of one of a lower priority.
    overtakers: u8,
}

/// The positions of the bits that are set, lowest first.
#[inline]
fn ones(mut bits: u8) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(lowest as usize)
    })
}

impl SendLists {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    /// Whether only commands of normal and low priority are waiting.
    #[inline]
    pub(super) fn has_nothing_urgent(&self) -> bool {
        let commands = |priority| SendListId::new(priority, false).bit();
        self.occupied & !(commands(Priority::Normal) | commands(Priority::Low)) == 0
    }

    /// The first command of each send list, in sending order.
    #[inline]
    pub(super) fn heads(&self) -> impl Iterator<Item = u16> + use<'_> {
        ones(self.occupied).filter_map(|index| Some(self.lists.get(index)?.first))
    }

    #[inline]
    pub(super) fn push<T, S>(&mut self, to: SendListId, id: u16, slots: &mut Slots<S>)
    where
        S: DerefMut<Target = [Slot<T>]>,
    {
        let Some(list) = self.lists.get_mut(usize::from(to.0)) else {
            return;
        };
        if self.occupied & to.bit() == 0 {
            self.occupied |= to.bit();
            (list.first, list.overtaken) = (id, 0);
        } else if let Some(last) = slots.get_mut(list.last) {
            last.next = Some(id);
        }
        list.last = id;
    }

    /// Replaces the first command of a send list by the `next` one.
    #[inline]
    pub(super) fn pop(&mut self, from: SendListId, next: Option<u16>) {
        match (next, self.lists.get_mut(usize::from(from.0))) {
            (Some(next), Some(list)) => list.first = next,
            _ => self.occupied &= !from.bit(),
        }
    }

    /// Notes that a PDU of `length` bytes has gone from a send list.
    #[inline]
    pub(super) fn charge(&mut self, from: SendListId, length: u32) {
        let own = usize::from(from.0);
        if let Some(list) = self.lists.get_mut(own) {
            list.overtaken = 0;
        }
        if self.occupied != from.bit() {
            self.overtake(own, length);
        }
    }

    #[inline(never)]
    fn overtake(&mut self, own: usize, length: u32) {
        if self.occupied >> (own / 2 * 2 + 2) != 0 {
            self.overtakers |= 1 << own;
        }
        for (index, list) in self.lists.iter_mut().enumerate().skip(own + 1) {
            let weight = if index / 2 == own / 2 {
                PRIORITY_RATIO
            } else {
                1
            };
            list.overtaken = list.overtaken.saturating_add(length.saturating_mul(weight));
        }
    }

    /// The highest priority that has gone ahead of a lower one since the last call.
    pub(super) fn take_overtaker(&mut self) -> Option<Priority> {
        let highest = ones(core::mem::take(&mut self.overtakers)).next()?;
        [Priority::High, Priority::Normal].get(highest / 2).copied()
    }

    /// The send list that has waited longest, if that is long enough for a PDU of `pdu_size`.
    #[inline]
    fn overdue(&self, pdu_size: u32) -> Option<usize> {
        let waited = |index: &usize| self.lists.get(*index).map_or(0, |list| list.overtaken);
        ones(self.occupied)
            .skip(1)
            .max_by_key(waited)
            .filter(|index| waited(index) / PRIORITY_RATIO >= pdu_size)
    }

    #[inline]
    pub(super) fn has_overdue(&self, pdu_size: u32) -> bool {
        self.overdue(pdu_size).is_some()
    }

    /// The command whose next PDU is to go out of order, if one has waited long enough.
    #[inline]
    pub(super) fn grant_turn(&mut self, pdu_size: u32) -> Option<u16> {
        let index = self.overdue(pdu_size)?;
        let list = self.lists.get_mut(index)?;
        list.overtaken = 0;
        Some(list.first)
    }
}
