// SPDX-License-Identifier: GPL-2.0

//! What becomes of the bios on a head's requeue list, and of a head that has no path left.
//!
//! The requeue work takes an [`Outlook`] of the paths, which may sleep, and then locks the list and
//! asks [`Requeue::poll`]. A bio that has failed over stays on the list for at least
//! [`Failovers::wait`](super::failover::Failovers::wait).

use super::multipath::{
    Availability,
    NoPathTimer,
    PathState,
    Rank,
    Verdict, //
};
use crate::time::{
    millis,
    Instant, //
};
use core::time::Duration;

/// The least time between two runs of the requeue work for bios that stay although they have a
/// path.
pub const SECOND_LOOK_DELAY: Duration = millis(10);

/// One of a head's paths. Only [`state`](Self::state) is asked while some path is healthy.
pub trait Member {
    /// Whether it takes I/O.
    fn state(&self) -> PathState;
    /// See [`PathHealth::availability`](super::path::PathHealth::availability).
    fn availability(&self) -> Availability;
    /// Whether its controller is being deleted.
    fn is_leaving(&self) -> bool;
}

/// The rank of the best path that takes I/O.
pub fn best_rank(paths: impl Iterator<Item = impl Member>) -> Option<Rank> {
    // A loop, as the symbol for `Iterator::min` of this would be longer than `KSYM_NAME_LEN`.
    let mut best = None;
    for rank in paths.filter_map(|path| path.state().rank()) {
        best = Some(best.map_or(rank, |other: Rank| other.min(rank)));
    }
    best
}

/// Whether some path takes I/O and is not silent, so that reads may move to it.
pub fn has_responsive_path(paths: impl Iterator<Item = impl Member>) -> bool {
    best_rank(paths).is_some_and(|rank| rank < Rank::Silent)
}

/// What a head's paths offer together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Some path takes I/O.
    Usable,
    /// None does.
    Unusable {
        /// The best that may come of waiting.
        best: Availability,
        /// Every path, if there is one, is about to be removed.
        leaving: bool,
    },
}

impl Outlook {
    /// Looks at all the paths of a head.
    pub fn of<P: Member>(mut paths: impl Iterator<Item = P> + Clone) -> Self {
        if best_rank(paths.clone()).is_some() {
            return Self::Usable;
        }
        let best = paths.clone().map(|path| path.availability()).max();
        Self::Unusable {
            best: best.unwrap_or(Availability::Failed),
            leaving: paths.all(|path| path.is_leaving()),
        }
    }
}

/// What to do with the requeue list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// Forward the bios that have backed off long enough, and ask again when the next one has.
    Forward,
    /// Keep the bios until a path changes or, if given, this time has passed.
    Wait(Option<Duration>),
    /// Fail them all.
    Fail,
}

/// The waiting of one head. The default has no path yet, and is not due for removal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requeue {
    /// Holds the user's limits. Run the requeue work after changing them.
    pub timer: NoPathTimer,
    paths: usize,
    retired: bool,
}

impl Requeue {
    /// How many paths there are, with those that are being made.
    pub fn paths(&self) -> usize {
        self.paths
    }

    /// Reports that a path is being made.
    pub fn path_added(&mut self, now: Instant) {
        self.paths += 1;
        self.timer.set_pathless(false, now);
    }

    /// Reports that a path has gone. Run the requeue work, and see to
    /// [`NoPathTimer::removal_time`].
    pub fn path_removed(&mut self, now: Instant) {
        self.paths = self.paths.saturating_sub(1);
        self.timer.set_pathless(self.paths == 0, now);
    }

    /// Whether the head has been without a path for `delayed_removal_secs`, and must be retired.
    pub fn is_due_for_removal(&self, now: Instant) -> bool {
        !self.retired && self.timer.removal_time().is_some_and(|time| time <= now)
    }

    /// Reports that the head will get no path again. Run the requeue work.
    pub fn retire(&mut self) {
        self.retired = true;
    }

    /// Whether [`retire`](Self::retire) has been called.
    pub fn is_retired(&self) -> bool {
        self.retired
    }

    /// Rules on the requeue list, which may be empty.
    pub fn poll(&mut self, outlook: Outlook, is_empty: bool, now: Instant) -> Action {
        match outlook {
            Outlook::Usable => {
                self.timer.served();
                Action::Forward
            }
            // `inaccessible_tmo` starts with the first bio that waits.
            Outlook::Unusable { .. } if is_empty => Action::Wait(None),
            Outlook::Unusable { best, leaving } => match self.timer.verdict(best, leaving, now) {
                Verdict::Wait(until) if !self.retired => Action::Wait(until.map(|time| time - now)),
                _ => Action::Fail,
            },
        }
    }
}
