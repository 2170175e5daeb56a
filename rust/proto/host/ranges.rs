// SPDX-License-Identifier: GPL-2.0

//! A set of sectors that takes a bounded amount of memory, and grows too wide rather than fail.

use core::ops::{
    DerefMut,
    Range, //
};

/// The most separate ranges in a set.
pub const MAX_RANGES: usize = 1024;

/// Every sector of a volume.
pub const EVERYTHING: Range<u64> = 0..u64::MAX;

/// The caller's vectors, as this crate allocates nothing.
pub trait Memory {
    /// A vector. The default is empty.
    type Vector<T>: Default + DerefMut<Target = [T]>;

    /// Adds `item` at the end without sleeping, and tells whether there was memory for it.
    fn try_push<T>(vector: &mut Self::Vector<T>, item: T) -> bool;

    /// Drops all but the first `length` items.
    fn truncate<T>(vector: &mut Self::Vector<T>, length: usize);
}

/// Holds every sector that was inserted, and may hold others.
pub struct Ranges<M: Memory> {
    /// In ascending order, with a gap after each.
    sorted: M::Vector<Range<u64>>,
    /// There was no memory for the first range.
    is_everything: bool,
}

impl<M: Memory> Default for Ranges<M> {
    fn default() -> Self {
        Self {
            sorted: Default::default(),
            is_everything: false,
        }
    }
}

impl<M: Memory> Ranges<M> {
    /// Whether nothing has been inserted.
    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty() && !self.is_everything
    }

    /// The ranges, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let everything = self.is_everything.then_some(EVERYTHING);
        self.sorted.iter().cloned().chain(everything)
    }

    /// Whether the set has any sector of `range`.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        let next = self.sorted.partition_point(|own| own.end <= range.start);
        let next = self.sorted.get(next);
        !range.is_empty() && (self.is_everything || next.is_some_and(|own| own.start < range.end))
    }

    /// Adds `range`. If there is no room for it, the nearest range is extended over it.
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() || self.is_everything {
            return;
        }
        let (count, sorted) = (self.sorted.len(), &mut self.sorted);
        let mut first = sorted.partition_point(|own| own.end < range.start);
        let touched = sorted.partition_point(|own| own.start <= range.end) - first;
        if touched == 0 {
            if count < MAX_RANGES && M::try_push(sorted, range.clone()) {
                return sorted.split_at_mut(first).1.rotate_right(1);
            }
            let before = first.checked_sub(1).and_then(|index| sorted.get(index));
            let gap_before = before.map_or(u64::MAX, |own| range.start - own.end);
            let gap_after = sorted.get(first).map(|own| own.start - range.end);
            if gap_after.is_none_or(|gap| gap > gap_before) {
                first = first.saturating_sub(1);
            }
        }
        let Some((merged, rest)) = sorted.split_at_mut(first).1.split_first_mut() else {
            self.is_everything = true;
            return;
        };
        let absorbed = touched.saturating_sub(1);
        let end = rest.split_at(absorbed).0.last().unwrap_or(merged).end;
        *merged = merged.start.min(range.start)..end.max(range.end);
        rest.rotate_left(absorbed);
        M::truncate(sorted, count - absorbed);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Vectors of at most `N` items.
    pub(crate) struct Limited<const N: usize>;

    impl<const N: usize> Memory for Limited<N> {
        type Vector<T> = Vec<T>;

        fn try_push<T>(vector: &mut Vec<T>, item: T) -> bool {
            let has_room = vector.len() < N;
            vector.extend(has_room.then_some(item));
            has_room
        }

        fn truncate<T>(vector: &mut Vec<T>, length: usize) {
            vector.truncate(length);
        }
    }

    /// Inserts seeded ranges, and gives each sector as (in the set, inserted).
    fn compare<const N: usize>(mut seed: u64) -> Vec<(bool, bool)> {
        let (mut set, mut inserted) = (Ranges::<Limited<N>>::default(), [false; 256]);
        let mut below = |limit: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % limit
        };
        for _ in 0..below(30) {
            let start = below(220);
            let range = start..start + below(6) * below(7);
            inserted[range.start as usize..range.end as usize].fill(true);
            set.insert(range);
            assert!(set.sorted.windows(2).all(|two| two[0].end < two[1].start));
        }
        let found = (0..).map(|sector| set.overlaps(&(sector..sector + 1)));
        found.zip(inserted).collect()
    }

    #[test]
    fn a_set_is_exact_with_memory_and_too_wide_without() {
        for seed in 0..500 {
            assert!(compare::<99>(seed).iter().all(|(has, got)| has == got));
            for found in [compare::<0>(seed), compare::<1>(seed), compare::<4>(seed)] {
                assert!(found.iter().all(|(has, got)| has >= got), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_full_set_extends_the_nearest_range() {
        let mut set = Ranges::<Limited<{ usize::MAX }>>::default();
        (0..MAX_RANGES as u64).for_each(|index| set.insert(index * 100..index * 100 + 1));
        set.insert(190..191);
        assert_eq!(set.iter().count(), MAX_RANGES);
        assert!(set.overlaps(&(195..196)) && !set.overlaps(&(101..190)));
    }
}
