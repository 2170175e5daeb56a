// SPDX-License-Identifier: GPL-2.0

//! The changes to one volume that a target may still carry out, and the order of those after them.
//!
//! A *change* is a write, a discard, a write of zeroes or zone management. A *suspect* is one that
//! was sent and not answered. It lives until its [`Fence`](super::fence::Fence) ends. A later
//! change that overlaps it is held until then, and until its retry has ended. Held changes that
//! overlap each other go one at a time, oldest first, as the program that made the first may have
//! been killed and started again.
//!
//! The retry of a suspect stores the same data, so where only this host writes it need not wait.

use super::{
    fence::{
        Forecast,
        RangeUse, //
    },
    ranges::{
        Memory,
        Ranges, //
    },
};
use core::{
    mem,
    ops::Range, //
};

/// The caller's changes, and its lists of them.
pub trait Changes: Memory {
    /// A bio, which need not change anything.
    type Change;
    /// A first-in, first-out list that needs no memory. The default is empty.
    type List: Default;

    /// Adds `change` at the end.
    fn push(list: &mut Self::List, change: Self::Change);

    /// Takes the oldest change.
    fn pop(list: &mut Self::List) -> Option<Self::Change>;

    /// The sectors that it changes, which are none for a read or a flush.
    fn sectors(change: &Self::Change) -> Range<u64>;

    /// Whether its end will be reported to [`Suspects::ended`].
    fn is_tracked(change: &Self::Change) -> bool;

    /// Makes it tracked without sleeping, and tells whether there was memory for that.
    fn track(change: &mut Self::Change) -> bool;

    /// Undoes [`track`](Self::track).
    fn untrack(change: &mut Self::Change);
}

/// When a suspect may be sent again, latest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repeat {
    /// When it is dead: running it twice is not the same as running it once.
    AfterFence,
    /// At once if the user says that no other host writes the volume.
    IfOnlyHost,
    /// At once, as its sectors belong to a file system that only one host can mount.
    InLocalFileSystem,
}

/// Where a change comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A path has given it back, so it is no younger than any suspect that it overlaps.
    Path,
    /// From its submitter, or from the requeue list.
    Head,
}

/// The answer of [`Suspects::release`].
#[must_use]
pub struct Released<L> {
    /// These go to their heads' requeue lists. Each is tracked.
    pub changes: L,
    /// Some change stays only for want of memory: call again shortly.
    pub lacked_memory: bool,
}

/// The suspects of one fence.
struct Group<M: Memory> {
    fence: u64,
    sectors: Ranges<M>,
    repeat: Repeat,
    /// Whether their retries may go.
    is_retrying: bool,
    /// On what ground any has gone, so that a suspect may have been reported as done.
    retried: Option<Repeat>,
    forecast: Option<Forecast>,
}

/// The suspects of one volume, and the changes that wait for them.
pub struct Suspects<C: Changes> {
    groups: C::Vector<Group<C>>,
    /// The held changes, oldest kind first: released before and lost again, from a path, and new.
    lost_again: C::List,
    returned: C::List,
    new: C::List,
    held: Ranges<C>,
    /// The sectors of the changes that were released since `tracked` was last zero.
    released: Ranges<C>,
    tracked: usize,
}

impl<C: Changes> Default for Suspects<C> {
    fn default() -> Self {
        Self {
            groups: Default::default(),
            lost_again: Default::default(),
            returned: Default::default(),
            new: Default::default(),
            held: Default::default(),
            released: Default::default(),
            tracked: 0,
        }
    }
}

impl<C: Changes> Suspects<C> {
    /// Whether changes must go through [`admit`](Self::admit).
    pub fn is_active(&self) -> bool {
        self.has_suspects() || self.tracked != 0 || !self.held.is_empty()
    }

    /// Whether the target may still change the volume unasked.
    pub fn has_suspects(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Lists a suspect of `fence`, and tells whether there was memory for it.
    #[must_use]
    pub fn add(&mut self, fence: u64, sectors: Range<u64>, repeat: Repeat) -> bool {
        // Were either of two that overlap reported as done, the other could still land on top.
        let is_contested = self.hold_retries(&sectors);
        if self.groups.iter().all(|group| group.fence != fence) {
            let group = Group {
                fence,
                sectors: Ranges::default(),
                repeat,
                is_retrying: false,
                retried: None,
                forecast: None,
            };
            C::try_push(&mut self.groups, group);
        }
        let Some(group) = self.groups.iter_mut().find(|group| group.fence == fence) else {
            return false;
        };
        group.sectors.insert(sectors);
        group.repeat = match is_contested {
            true => Repeat::AfterFence,
            false => group.repeat.min(repeat),
        };
        true
    }

    /// Acts on [`Action::RetryRanges`](super::fence::Action::RetryRanges). Then call
    /// [`release`](Self::release).
    pub fn retry_ranges(&mut self, fence: u64, ranges: RangeUse) {
        for group in self.groups.iter_mut().filter(|group| group.fence == fence) {
            group.is_retrying = match ranges {
                RangeUse::Never => false,
                RangeUse::Auto => group.repeat == Repeat::InLocalFileSystem,
                RangeUse::Always => group.repeat != Repeat::AfterFence,
            };
            group.retried = group.retried.or(group.is_retrying.then_some(group.repeat));
        }
    }

    /// Notes when `fence` is expected to end. It decides nothing.
    pub fn set_forecast(&mut self, fence: u64, forecast: Forecast) {
        for group in self.groups.iter_mut().filter(|group| group.fence == fence) {
            group.forecast = Some(forecast);
        }
    }

    /// That of the fence which is expected to end last.
    pub fn forecast(&self) -> Option<Forecast> {
        self.groups.iter().filter_map(|group| group.forecast).max()
    }

    /// The changes that are held.
    pub fn lists(&self) -> [&C::List; 3] {
        [&self.lost_again, &self.returned, &self.new]
    }

    /// Reports that `fence` has ended. Then call [`release`](Self::release).
    pub fn remove(&mut self, fence: u64) {
        if let Some(index) = self.groups.iter().position(|group| group.fence == fence) {
            let last = self.groups.len() - 1;
            self.groups.swap(index, last);
            C::truncate(&mut self.groups, last);
        }
    }

    /// Tells whether a suspect overlaps `sectors`, and if so makes its retry wait for the fence.
    ///
    /// A change must not fail while this holds, as it could still land. Give it to
    /// [`admit`](Self::admit) instead.
    pub fn hold_retries(&mut self, sectors: &Range<u64>) -> bool {
        let groups = self.groups.iter_mut();
        groups.fold(false, |found, group| {
            let overlaps = group.sectors.overlaps(sectors);
            if overlaps {
                (group.repeat, group.is_retrying) = (Repeat::AfterFence, false);
            }
            found || overlaps
        })
    }

    fn waits_for_suspect(&self, sectors: &Range<u64>, origin: Origin) -> bool {
        let applies = |group: &&Group<C>| !(group.is_retrying && origin == Origin::Path);
        let mut groups = self.groups.iter().filter(applies);
        groups.any(|group| group.sectors.overlaps(sectors))
    }

    fn must_wait(&self, sectors: &Range<u64>, origin: Origin) -> bool {
        self.waits_for_suspect(sectors, origin)
            || self.held.overlaps(sectors)
            || self.released.overlaps(sectors)
    }

    /// Whether a new change of `sectors` may be sent without [`admit`](Self::admit).
    pub fn is_clear(&self, sectors: &Range<u64>) -> bool {
        !self.must_wait(sectors, Origin::Head)
    }

    /// Gives `change` back if it may be sent. If not, call [`release`](Self::release).
    #[must_use]
    pub fn admit(&mut self, mut change: C::Change, origin: Origin) -> Option<C::Change> {
        let sectors = C::sectors(&change);
        let list = if C::is_tracked(&change) {
            if !self.waits_for_suspect(&sectors, Origin::Path) {
                return Some(change);
            }
            C::untrack(&mut change);
            self.ended();
            &mut self.lost_again
        } else if self.is_clear(&sectors) {
            return Some(change);
        } else if origin == Origin::Path {
            &mut self.returned
        } else {
            &mut self.new
        };
        C::push(list, change);
        self.held.insert(sectors);
        None
    }

    /// Reports the end of a tracked change, and tells whether to call [`release`](Self::release).
    pub fn ended(&mut self) -> bool {
        self.tracked = self.tracked.saturating_sub(1);
        if self.tracked == 0 {
            self.released = Ranges::default();
        }
        self.tracked == 0
    }

    /// Takes the held changes that overlap no suspect and nothing older.
    pub fn release(&mut self) -> Released<C::List> {
        let mut free = Released {
            changes: C::List::default(),
            lacked_memory: false,
        };
        let lists = [&mut self.lost_again, &mut self.returned, &mut self.new];
        let [lost_again, returned, new] = lists.map(mem::take);
        self.held = Ranges::default();
        self.lost_again = self.release_from(lost_again, Origin::Path, &mut free);
        self.returned = self.release_from(returned, Origin::Path, &mut free);
        self.new = self.release_from(new, Origin::Head, &mut free);
        free
    }

    /// Takes the held changes that are wanted and overlap no suspect, so that they can be failed
    /// without waiting for their turn. Then call [`release`](Self::release).
    pub fn take_harmless(&mut self, is_wanted: impl Fn(&C::Change) -> bool) -> C::List {
        let mut taken = C::List::default();
        for kept in [&mut self.lost_again, &mut self.returned, &mut self.new] {
            let mut list = mem::take(kept);
            while let Some(change) = C::pop(&mut list) {
                let may_land = |group: &Group<C>| group.sectors.overlaps(&C::sectors(&change));
                match is_wanted(&change) && !self.groups.iter().any(may_land) {
                    true => C::push(&mut taken, change),
                    false => C::push(kept, change),
                }
            }
        }
        taken
    }

    /// Gives the changes of `list` that stay.
    fn release_from(
        &mut self,
        mut list: C::List,
        origin: Origin,
        free: &mut Released<C::List>,
    ) -> C::List {
        let mut kept = C::List::default();
        while let Some(mut change) = C::pop(&mut list) {
            let sectors = C::sectors(&change);
            let may_go = !self.must_wait(&sectors, origin);
            if may_go && C::track(&mut change) {
                self.tracked += 1;
                self.released.insert(sectors);
                C::push(&mut free.changes, change);
            } else {
                free.lacked_memory |= may_go;
                self.held.insert(sectors);
                C::push(&mut kept, change);
            }
        }
        kept
    }

    /// Whether a close of the disk must wait, as it may hand over to another host sectors whose
    /// suspect has been reported as done. `is_mounted` is as for [`Repeat::InLocalFileSystem`].
    pub fn delays_close(&self, is_last: bool, is_mounted: impl Fn(Range<u64>) -> bool) -> bool {
        let mut retried = self.groups.iter().filter(|group| group.retried.is_some());
        retried.any(|group| {
            let needs_mount = group.retried == Some(Repeat::InLocalFileSystem);
            is_last || (needs_mount && !group.sectors.iter().all(&is_mounted))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::ranges::tests::Limited;
    use std::collections::VecDeque;

    /// A name, its sectors, and whether it is tracked.
    type Write = (char, Range<u64>, bool);

    impl<const N: usize> Changes for Limited<N> {
        type Change = Write;
        type List = VecDeque<Write>;

        fn push(list: &mut Self::List, change: Write) {
            list.push_back(change);
        }

        fn pop(list: &mut Self::List) -> Option<Write> {
            list.pop_front()
        }

        fn sectors(change: &Write) -> Range<u64> {
            change.1.clone()
        }

        fn is_tracked(change: &Write) -> bool {
            change.2
        }

        fn track(change: &mut Write) -> bool {
            change.2 = true;
            true
        }

        fn untrack(change: &mut Write) {
            change.2 = false;
        }
    }

    type Table = Suspects<Limited<9>>;

    fn holds(table: &mut Table, name: char, sectors: Range<u64>, origin: Origin) -> bool {
        table.admit((name, sectors, false), origin).is_none()
    }

    fn release(table: &mut Table) -> String {
        table.release().changes.iter().map(|w| w.0).collect()
    }

    fn with_suspect(repeat: Repeat) -> Table {
        let mut table = Table::default();
        assert!(table.add(1, 8..16, repeat));
        assert!(holds(&mut table, 's', 8..16, Origin::Path));
        table
    }

    #[test]
    fn held_changes_that_overlap_go_one_at_a_time_and_oldest_first() {
        let mut table = Table::default();
        assert!(table.add(1, 8..16, Repeat::AfterFence));
        assert!(holds(&mut table, 'a', 12..20, Origin::Head));
        assert!(holds(&mut table, 's', 8..16, Origin::Path));
        assert!(holds(&mut table, 'b', 19..30, Origin::Head));
        assert!(!holds(&mut table, 'c', 0..8, Origin::Head));
        assert!(!holds(&mut table, 'r', 9..9, Origin::Head));
        assert_eq!(release(&mut table), "");
        table.remove(1);
        for next in ["s", "a", "b"] {
            assert_eq!(release(&mut table), next);
            assert_eq!(release(&mut table), "");
            assert!(table.is_active() && table.ended());
        }
        assert!(!table.is_active());
    }

    #[test]
    fn a_retry_goes_early_only_where_the_setting_and_the_sectors_allow() {
        use Repeat::*;
        for (ranges, allowed) in [
            (RangeUse::Never, &[][..]),
            (RangeUse::Auto, &[InLocalFileSystem]),
            (RangeUse::Always, &[IfOnlyHost, InLocalFileSystem]),
        ] {
            for repeat in [AfterFence, IfOnlyHost, InLocalFileSystem] {
                let mut table = with_suspect(repeat);
                table.retry_ranges(1, ranges);
                assert_eq!(release(&mut table) == "s", allowed.contains(&repeat));
                assert!(!table.is_clear(&(15..16)));
            }
        }
    }

    #[test]
    fn suspects_that_overlap_both_wait() {
        let mut table = with_suspect(Repeat::InLocalFileSystem);
        assert!(table.add(2, 15..17, Repeat::InLocalFileSystem));
        assert!(holds(&mut table, 't', 15..17, Origin::Path));
        table.retry_ranges(1, RangeUse::Always);
        table.retry_ranges(2, RangeUse::Always);
        assert_eq!(release(&mut table), "");
        table.remove(1);
        assert_eq!(release(&mut table), "");
        table.remove(2);
        assert_eq!(release(&mut table), "s");
    }

    #[test]
    fn a_close_waits_only_if_it_may_hand_retried_sectors_over() {
        let delays = |table: &Table| {
            [(true, false), (false, false), (false, true)]
                .map(|(is_last, is_mounted)| table.delays_close(is_last, |_| is_mounted))
        };
        for (repeat, wanted) in [
            (Repeat::AfterFence, [false, false, false]),
            (Repeat::IfOnlyHost, [true, false, false]),
            (Repeat::InLocalFileSystem, [true, true, false]),
        ] {
            let mut table = with_suspect(repeat);
            assert_eq!(delays(&table), [false; 3]);
            table.retry_ranges(1, RangeUse::Always);
            assert_eq!(delays(&table), wanted);
            assert!(table.hold_retries(&(8..9)));
            assert_eq!(delays(&table), wanted);
        }
    }

    #[test]
    fn without_memory_a_suspect_is_not_listed() {
        let mut table = Suspects::<Limited<0>>::default();
        assert!(!table.add(1, 8..16, Repeat::AfterFence) && !table.is_active());
    }
}
