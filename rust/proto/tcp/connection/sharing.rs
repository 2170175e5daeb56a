// SPDX-License-Identifier: GPL-2.0

//! Noticing that urgent commands share the link with bulk data.
//!
//! No PDU can overtake the bytes in the socket's send buffer. While urgent commands wait behind
//! them, the driver keeps that buffer short and sends small H2CData PDUs. At other times it does
//! not, as both cost extra wake-ups.

use super::{
    Connection,
    Priority,
    Slot,
    Stage, //
};
use crate::command::Direction;
use core::ops::DerefMut;

/// The link counts as shared until it has carried this much with no urgent command waiting.
const SHARED_FOR_BYTES: u64 = 1 << 30;

impl<T, S: DerefMut<Target = [Slot<T>]>> Connection<S> {
    /// Reports that the commands submitted from now on wait behind `unsent` bytes in the socket.
    #[inline]
    pub fn set_backlog(&mut self, unsent: u32) {
        self.backlog = unsent;
    }

    /// Notes a new command that has to wait behind the backlog.
    pub(super) fn delay(&mut self, priority: Priority, direction: Direction, in_capsule: bool) {
        let left_the_socket = self.total_sent.saturating_sub(self.backlog.into());
        let is_behind_bulk = self.solicited_through > left_the_socket;
        if direction != Direction::ToTarget
            || priority != Priority::Normal
            || (in_capsule && is_behind_bulk)
        {
            self.shared_until = self.total_sent + SHARED_FOR_BYTES;
        }
    }

    /// Whether an urgent command has lately met a backlog.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.total_sent < self.shared_until
    }

    /// Asks for data PDUs of at most `size` bytes, above 0, from now on. The request is ignored
    /// while such a PDU is half sent, and with data digests, which are computed ahead.
    pub fn cut_data_pdus(&mut self, size: u32) {
        let begun = self.partial.and_then(|partial| self.slots.get(partial.id));
        if !self.settings.digests.data && begun.is_none_or(|e| e.stage != Stage::Solicited) {
            self.settings.max_data_pdu = size.min(self.largest_data_pdu);
        }
    }

    /// Whether data PDUs are smaller than they may be.
    #[inline]
    pub fn has_cut_data_pdus(&self) -> bool {
        self.settings.max_data_pdu != self.largest_data_pdu
    }
}
