// SPDX-License-Identifier: GPL-2.0

//! The ranges of a discard. The block layer merges discards that are not adjacent, so the first
//! sector and the length of such a request do not describe it.

use super::gendisk::SECTOR_SHIFT;
use crate::bindings;
use core::{
    marker::PhantomData,
    ops::Range, //
};

/// The sectors that some bios discard, in the order of the bios. Adjacent bios make one range.
///
/// # Invariants
///
/// `bio` is null or the first of a list, linked by `bi_next`, that does not change during `'a`.
#[derive(Clone)]
pub struct Discarded<'a> {
    bio: *mut bindings::bio,
    _owner: PhantomData<&'a ()>,
}

impl Discarded<'_> {
    /// # Safety
    ///
    /// `bio` must fit the type invariant.
    #[inline]
    pub(super) unsafe fn starting_at(bio: *mut bindings::bio) -> Self {
        Self {
            bio,
            _owner: PhantomData,
        }
    }

    /// Steps over the next bio if `is_wanted` holds for its first sector, and gives what it
    /// discards. That is nothing if it has another operation.
    fn next_bio_if(&mut self, is_wanted: impl FnOnce(u64) -> bool) -> Option<Range<u64>> {
        if self.bio.is_null() {
            return None;
        }
        let bio = self.bio;
        // SAFETY: The bio is valid by the type invariant.
        let (flags, iter, next) = unsafe { ((*bio).bi_opf, (*bio).bi_iter, (*bio).bi_next) };
        let is_discard = flags & bindings::REQ_OP_MASK == bindings::REQ_OP_DISCARD;
        let (start, sectors) = (iter.bi_sector, iter.bi_size >> SECTOR_SHIFT);
        is_wanted(start).then(|| {
            // INVARIANT: This is the rest of the list.
            self.bio = next;
            start..start.saturating_add(u64::from(sectors) * u64::from(is_discard))
        })
    }

    /// The smallest range that has them all.
    pub(super) fn span(self) -> Range<u64> {
        let join = |a: Range<u64>, b: Range<u64>| a.start.min(b.start)..a.end.max(b.end);
        self.reduce(join).unwrap_or(0..0)
    }

    /// Whether they are at most so many `ranges` and `sectors`. A lone bio passes, as the block
    /// layer has split it as far as it will.
    pub(super) fn fit(self, ranges: u16, sectors: u32) -> bool {
        let mut rest = self.clone();
        rest.next_bio_if(|_| true);
        let (count, total) = self.fold((0, 0), |(count, total), range| {
            (count + 1, total + (range.end - range.start))
        });
        rest.bio.is_null() || (count <= u32::from(ranges) && total <= u64::from(sectors))
    }
}

impl Iterator for Discarded<'_> {
    type Item = Range<u64>;

    fn next(&mut self) -> Option<Range<u64>> {
        let mut range = 0..0;
        while range.is_empty() {
            range = self.next_bio_if(|_| true)?;
        }
        while let Some(more) = self.next_bio_if(|start| start == range.end) {
            range.end = more.end;
        }
        Some(range)
    }
}
