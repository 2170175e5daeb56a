// SPDX-License-Identifier: GPL-2.0

//! Choosing among the paths to a namespace, and waiting when there is none.

use crate::{
    ana::AnaState,
    time::Instant,
    value, //
};
use core::time::Duration;

/// Under [`Policy::Latency`], one I/O in this many takes turns among the paths to measure them.
const PROBE_EVERY: u32 = 32;

/// How I/O is spread over equally good paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// All of it takes the path nearest to the submitting CPU, or else the first.
    Numa,
    /// Each takes the next path.
    RoundRobin,
    /// Each takes the path with the least I/O outstanding.
    QueueDepth,
    /// Nearly all of it takes the path that has lately been quickest.
    Latency,
}

impl Policy {
    /// Every policy, each at the index that is its number.
    pub const ALL: [Self; 4] = [
        Self::Numa,
        Self::RoundRobin,
        Self::QueueDepth,
        Self::Latency,
    ];

    /// The policy with this number, or else the default.
    #[inline]
    pub fn from_number(number: u32) -> Self {
        *Self::ALL.get(number as usize).unwrap_or(&Self::Numa)
    }

    /// The name in sysfs.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Numa => "numa",
            Self::RoundRobin => "round-robin",
            Self::QueueDepth => "queue-depth",
            Self::Latency => "latency",
        }
    }

    /// The policy with this name.
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|policy| value::is_word(text, policy.name()))
    }

    /// Picks one of the best-ranked paths. `turn` counts the I/Os that ask for it.
    #[inline(always)]
    pub fn select<P: Candidate>(
        self,
        paths: impl Iterator<Item = P> + Clone,
        turn: impl FnOnce() -> u32,
    ) -> Option<P> {
        let turn = match self {
            Self::Numa | Self::QueueDepth => None,
            Self::RoundRobin => Some(turn()),
            Self::Latency => Some(turn())
                .filter(|turn| turn % PROBE_EVERY == 0)
                .map(|turn| turn / PROBE_EVERY),
        };
        // Ranks may change between the passes of `in_turn`, which then finds no path.
        if let Some(path) = turn.and_then(|turn| in_turn(paths.clone(), turn)) {
            return Some(path);
        }
        let cost = |path: &P| match self {
            Self::Numa | Self::RoundRobin => (path.distance(), path.troubled_at()),
            Self::QueueDepth => (path.in_flight(), path.in_flight_elsewhere().into()),
            Self::Latency => (path.service_time(), 0),
        };
        let mut best: Option<(Rank, P)> = None;
        for path in paths {
            let Some(rank) = path.rank() else { continue };
            let is_beaten = |(other_rank, other): &(Rank, P)| {
                rank < *other_rank || (rank == *other_rank && cost(&path) < cost(other))
            };
            if best.as_ref().is_none_or(is_beaten) {
                best = Some((rank, path));
            }
        }
        best.map(|(_, path)| path)
    }

    /// As [`select`](Self::select), for I/O from the requeue list. Whatever their rank, it avoids
    /// the paths that have failed or lost I/O most lately, as it may be that I/O.
    pub fn select_again<P: Candidate>(
        self,
        paths: impl Iterator<Item = P> + Clone,
        turn: impl Fn() -> u32,
    ) -> Option<P> {
        let trouble = |path: &P| {
            let is_responsive = path.rank().is_some_and(|rank| rank < Rank::Silent);
            is_responsive.then(|| path.troubled_at())
        };
        let least = paths.clone().filter_map(|path| trouble(&path)).min();
        let calmest = paths.clone().filter(|path| trouble(path) == least);
        self.select(calmest, &turn)
            .or_else(|| self.select(paths, &turn))
    }
}

/// The one of the best-ranked paths whose turn it is.
#[inline(never)]
fn in_turn<P: Candidate>(paths: impl Iterator<Item = P> + Clone, turn: u32) -> Option<P> {
    let best = paths.clone().filter_map(|path| path.rank()).min()?;
    let mut equals = paths.filter(|path| path.rank() == Some(best));
    let index = (turn as usize).checked_rem(equals.clone().count())?;
    equals.nth(index)
}

/// A path as a [`Policy`] sees it.
pub trait Candidate {
    /// See [`PathState::rank`].
    fn rank(&self) -> Option<Rank>;
    /// The NUMA distance from the submitting CPU.
    fn distance(&self) -> u32;
    /// How much I/O is outstanding on the path's controller, as far as that is known exactly.
    fn in_flight(&self) -> u32;
    /// The rest, which may be stale. It only breaks ties: if every CPU made up for the same stale
    /// imbalance, they would all swing from one path to the other together.
    fn in_flight_elsewhere(&self) -> u32 {
        0
    }
    /// See [`average_service_time`].
    fn service_time(&self) -> u32;
    /// See [`Published::troubled_at`](super::path::Published::troubled_at).
    fn troubled_at(&self) -> u64 {
        0
    }
}

/// Folds one more I/O into a path's service time, in microseconds. It is 0 until measured.
pub fn average_service_time(average: u32, sample: Duration) -> u32 {
    let sample = u32::try_from(sample.as_micros()).unwrap_or(u32::MAX);
    if average == 0 {
        return sample;
    }
    average - average / 4 + sample / 4
}

/// How good a usable path is, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// Its ANA state is Optimized.
    Optimized,
    /// Its ANA state is Non-Optimized.
    NonOptimized,
    /// It has just failed a command with a path error, or has been demoted for losing one.
    Faulty,
    /// It has stopped answering.
    Silent,
}

/// What may come of waiting for a path, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    /// Nothing: its controller is past `fast_io_fail_tmo` or being deleted.
    Failed,
    /// It is connected, but its ANA state allows no I/O or a scan has not found its namespace.
    Inaccessible,
    /// It is reconnecting or being scanned, which `ctrl_loss_tmo` and `admin_timeout` limit.
    Reconnecting,
}

/// All that decides whether a path takes I/O.
#[derive(Clone, Copy, Debug)]
pub struct PathState {
    /// The controller is connected, and on this connection the namespace has been seen to be the
    /// same volume, with the format and at least the size that its disk has.
    pub verified: bool,
    /// The ANA state on this connection, if it is known. Without ANA it is optimized.
    pub ana: Option<AnaState>,
    /// See [`Rank::Faulty`].
    pub faulty: bool,
    /// See [`Rank::Silent`].
    pub silent: bool,
}

impl PathState {
    /// How good the path is, or `None` if it must get no I/O.
    #[inline]
    pub fn rank(self) -> Option<Rank> {
        match self.ana.filter(|ana| self.verified && ana.is_usable())? {
            _ if self.silent => Some(Rank::Silent),
            _ if self.faulty => Some(Rank::Faulty),
            AnaState::Optimized => Some(Rank::Optimized),
            _ => Some(Rank::NonOptimized),
        }
    }

    /// What may come of waiting, given whether the controller is still worth waiting for.
    pub fn availability(self, worth_waiting_for: bool) -> Availability {
        match (worth_waiting_for, self.verified) {
            (false, _) => Availability::Failed,
            (true, true) => Availability::Inaccessible,
            (true, false) => Availability::Reconnecting,
        }
    }
}

/// What to do with I/O that has no usable path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Fail it.
    Fail,
    /// Keep it until a path changes or, if given, until this time, and then ask again.
    Wait(Option<Instant>),
}

/// How long a namespace without a usable path keeps its I/O.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoPathTimer {
    /// How long to wait while the best path is [`Availability::Inaccessible`]; `None` is for ever.
    pub inaccessible_limit: Option<Duration>,
    /// How long the disk stays, and its I/O waits, after its last path is removed.
    pub removal_delay: Duration,
    inaccessible_since: Option<Instant>,
    /// How much of `inaccessible_limit` was used before a reconnect interrupted the wait.
    inaccessible_before: Duration,
    pathless_since: Option<Instant>,
}

impl NoPathTimer {
    /// Reports that some path is usable.
    pub fn served(&mut self) {
        (self.inaccessible_since, self.inaccessible_before) = (None, Duration::ZERO);
    }

    /// Reports whether the namespace has any path at all.
    pub fn set_pathless(&mut self, pathless: bool, now: Instant) {
        self.pathless_since = pathless.then_some(now);
    }

    /// When a disk that has no path is to be removed.
    pub fn removal_time(&self) -> Option<Instant> {
        Some(self.pathless_since? + self.removal_delay)
    }

    /// Rules on waiting I/O, given the best availability of any path. `leaving` tells that every
    /// path is about to be removed, if there is one.
    pub fn verdict(
        &mut self,
        best: impl Into<Availability>,
        leaving: bool,
        now: Instant,
    ) -> Verdict {
        let best = best.into();
        let spell_is_over = best != Availability::Inaccessible;
        if let Some(since) = self.inaccessible_since.take_if(|_| spell_is_over) {
            self.inaccessible_before = self.inaccessible_before.saturating_add(now - since);
        }
        let until = match best {
            Availability::Reconnecting => None,
            Availability::Inaccessible => {
                let since = *self.inaccessible_since.get_or_insert(now);
                self.inaccessible_limit
                    .map(|limit| since + limit.saturating_sub(self.inaccessible_before))
            }
            Availability::Failed if leaving && !self.removal_delay.is_zero() => self.removal_time(),
            Availability::Failed => return Verdict::Fail,
        };
        match until {
            Some(end) if now >= end => Verdict::Fail,
            _ => Verdict::Wait(until),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::millis;

    /// A path's index, rank and cost by every measure.
    impl Candidate for (usize, Option<Rank>, u32) {
        fn rank(&self) -> Option<Rank> {
            self.1
        }
        fn distance(&self) -> u32 {
            self.2
        }
        fn in_flight(&self) -> u32 {
            self.2
        }
        fn service_time(&self) -> u32 {
            self.2
        }
    }

    fn shares(policy: Policy) -> [u32; 4] {
        let best = Some(Rank::Optimized);
        let paths = [
            (0, None, 0),
            (1, Some(Rank::NonOptimized), 0),
            (2, best, 9),
            (3, best, 1),
        ];
        let mut shares = [0; 4];
        for turn in 0..640 {
            shares[policy.select(paths.into_iter(), || turn).unwrap().0] += 1;
        }
        shares
    }

    #[test]
    fn policies_use_only_the_best_rank() {
        assert_eq!(shares(Policy::Numa), [0, 0, 0, 640]);
        assert_eq!(shares(Policy::QueueDepth), [0, 0, 0, 640]);
        assert_eq!(shares(Policy::RoundRobin), [0, 0, 320, 320]);
        assert_eq!(shares(Policy::Latency), [0, 0, 10, 630]);
    }

    #[test]
    fn a_stale_count_only_breaks_ties() {
        /// The I/O of this CPU, and that of the others.
        #[derive(Clone, Copy, Debug, PartialEq)]
        struct Load(u32, u32);
        impl Candidate for Load {
            fn rank(&self) -> Option<Rank> {
                Some(Rank::Optimized)
            }
            fn distance(&self) -> u32 {
                0
            }
            fn in_flight(&self) -> u32 {
                self.0
            }
            fn in_flight_elsewhere(&self) -> u32 {
                self.1
            }
            fn service_time(&self) -> u32 {
                0
            }
        }
        let select = |paths: [Load; 2]| Policy::QueueDepth.select(paths.into_iter(), || 0);
        assert_eq!(select([Load(2, 0), Load(1, 96)]), Some(Load(1, 96)));
        assert_eq!(select([Load(0, 3), Load(0, 2)]), Some(Load(0, 2)));
    }

    #[test]
    fn numbers_and_names_agree() {
        for policy in Policy::ALL {
            assert_eq!(Policy::from_number(policy as u32), policy);
            assert_eq!(Policy::parse(policy.name().as_bytes()), Some(policy));
        }
    }

    #[test]
    fn a_reconnect_neither_uses_nor_renews_the_inaccessible_limit() {
        let at = |count| Instant(millis(count));
        let until = |count| Verdict::Wait(Some(at(count)));
        let mut timer = NoPathTimer {
            inaccessible_limit: Some(millis(100)),
            ..Default::default()
        };
        let mut ask = |best, now| timer.verdict(best, false, at(now));
        assert_eq!(ask(Availability::Inaccessible, 0), until(100));
        assert_eq!(ask(Availability::Reconnecting, 30), Verdict::Wait(None));
        assert_eq!(ask(Availability::Inaccessible, 5000), until(5070));
        assert_eq!(ask(Availability::Inaccessible, 5070), Verdict::Fail);
        timer.served();
        let verdict = timer.verdict(Availability::Inaccessible, false, at(6000));
        assert_eq!(verdict, until(6100));
    }

    #[test]
    fn waits_are_bounded() {
        let at = |count| Instant(millis(count));
        let mut timer = NoPathTimer {
            inaccessible_limit: Some(millis(100)),
            removal_delay: millis(50),
            ..Default::default()
        };
        let mut ask = |best, leaving, now| timer.verdict(best, leaving, at(now));
        assert_eq!(
            ask(Availability::Inaccessible, false, 10),
            Verdict::Wait(Some(at(110)))
        );
        assert_eq!(ask(Availability::Inaccessible, false, 110), Verdict::Fail);
        assert_eq!(ask(Availability::Failed, false, 110), Verdict::Fail);
        assert_eq!(ask(Availability::Failed, true, 110), Verdict::Wait(None));
        timer.set_pathless(true, at(200));
        assert_eq!(
            timer.verdict(Availability::Failed, true, at(249)),
            Verdict::Wait(Some(at(250)))
        );
        assert_eq!(
            timer.verdict(Availability::Failed, true, at(250)),
            Verdict::Fail
        );
    }
}
