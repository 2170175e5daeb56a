// SPDX-License-Identifier: GPL-2.0

//! What the messages of plain and encrypted connections have in common.

use super::Message;
use crate::block::Source;
use core::ops::Range;

/// A message that is being put together.
///
/// Once something has not fitted, nothing more is taken, so a message is always a prefix of what
/// was pushed.
pub trait Gather<'a> {
    /// Whether something has not fitted.
    fn is_full(&self) -> bool;

    /// Adds a copy of as much of `bytes` as fits.
    fn push_bytes(&mut self, bytes: &[u8]);

    /// Adds as much of `range` of a request's data as fits. If `lend`, the network may transmit
    /// from the pages themselves.
    fn push_pages(&mut self, source: Source<'a>, range: Range<u32>, lend: bool);
}

impl<'a> Gather<'a> for Message<'a> {
    #[inline]
    fn is_full(&self) -> bool {
        self.is_full()
    }

    #[inline(always)]
    fn push_bytes(&mut self, bytes: &[u8]) {
        self.push_bytes(bytes);
    }

    #[inline]
    fn push_pages(&mut self, source: Source<'a>, range: Range<u32>, lend: bool) {
        self.push_pages(source, range, lend);
    }
}
