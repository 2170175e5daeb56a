// SPDX-License-Identifier: GPL-2.0

//! Whether one path takes I/O, and whether I/O should wait for it.
//!
//! A path takes I/O only on the association on which a scan has identified its namespace. So a
//! request that was delayed across a reconnect cannot reach another volume under the same NSID.

use super::{
    multipath::{
        Availability,
        PathState, //
    },
    recovery::NO_EPOCH,
    retry::PathFault,
};
use crate::{
    ana::AnaState,
    time::{
        seconds,
        Instant, //
    },
};
use core::{
    mem,
    time::Duration, //
};

/// How long other paths are preferred after a path error, in seconds of uptime.
const FAULTY_SECS: u64 = 2;

/// How long other paths are preferred after a [`Loss`] that demotes. It doubles with each further
/// one, until the path has carried such I/O. Nothing but the user's I/O can show that it does.
const FIRST_DEMOTION_SECS: u64 = 60;
const LONGEST_DEMOTION_SECS: u64 = 1920;

/// Commands that are lost within this time of the first are one loss.
const SAME_LOSS: Duration = seconds(1);

/// A loss is not held against a path after this time.
const LOSS_MEMORY: Duration = seconds(3600);

/// The data of a command. Larger ones are greater, and then writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transfer(u32);

impl Transfer {
    /// No frame is larger, so more data proves no more about a network.
    const LARGEST: u32 = 64 << 10;

    /// A command with `bytes` of data, which go to the target if it `is_write`.
    pub fn new(bytes: u32, is_write: bool) -> Self {
        Self((bytes.min(Self::LARGEST) << 1) | u32::from(is_write && bytes != 0))
    }

    /// Whether a path that has carried this can carry what it has `lost`.
    pub fn proves(self, lost: Self) -> bool {
        lost.0 == 0 || (self.0 & 1 == lost.0 & 1 && self >= lost)
    }

    /// Packs it for an atomic. Only `None` gives 0.
    pub fn to_bits(transfer: Option<Self>) -> u32 {
        transfer.map_or(0, |transfer| transfer.0 + 1)
    }

    /// Undoes [`to_bits`](Self::to_bits).
    #[inline]
    pub fn from_bits(bits: u32) -> Option<Self> {
        bits.checked_sub(1).map(Self)
    }
}

/// How a path came to lose a command that it had sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Its connection broke, as happens to healthy paths when a target restarts. Only a second
    /// such loss demotes the path.
    Disconnect,
    /// It or its connection timed out, which has cost the user seconds.
    Timeout,
}

/// What the scans since the last connect have made of a path that is not verified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Search {
    #[default]
    Pending,
    Fruitless,
    /// Fruitless until `fast_io_fail_tmo` had passed.
    Overdue,
}

/// What I/O reads of a [`PathHealth`]. The driver copies it to atomics after each event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Published {
    /// The epoch of the association that may carry I/O while it is live, or [`NO_EPOCH`].
    pub verified_on: u64,
    /// The ANA state, unless it has to be read again or the path is drained.
    pub ana: Option<AnaState>,
    /// See [`is_faulty`].
    pub faulty_until: u64,
    /// The largest command that the path has lost, until it has carried one like it.
    pub lost: Option<Transfer>,
    /// The uptime in microseconds of the last path error or loss.
    pub last_trouble: u64,
}

impl Published {
    /// `last_trouble`, or 0 if the path has got over it.
    pub fn troubled_at(&self, faulty: bool) -> u64 {
        match faulty || self.lost.is_some() {
            true => self.last_trouble,
            false => 0,
        }
    }
}

/// Whether a path still has the rank [`Faulty`](super::multipath::Rank::Faulty).
#[inline]
pub fn is_faulty(faulty_until: u64, now: Instant) -> bool {
    now.0.as_secs() < faulty_until
}

/// How often a namespace may have changed. A scan takes it before it sends Identify.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChangeCount(u32);

/// A scan's finding that a path leads to its head's volume.
#[derive(Clone, Copy, Debug)]
pub struct Identified {
    /// The association that was asked.
    pub epoch: u64,
    /// [`PathHealth::changes`] from before it was asked.
    pub changes: ChangeCount,
    /// The controller's I/O has been paused since the scan began.
    pub paused: bool,
    /// The head has kept another capacity or LBA size than this path reports.
    pub overruled: bool,
}

/// What the controller must do to make a path usable again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Remedy {
    /// Read the ANA log.
    ReadAna,
    /// Scan the namespaces.
    Rescan,
}

/// What is known of one path. The default takes no I/O.
#[derive(Clone, Copy, Debug, Default)]
pub struct PathHealth {
    published: Published,
    /// The epoch of the association on which a scan last found the head's volume here.
    seen_on: u64,
    changes: ChangeCount,
    search: Search,
    /// When the last loss began, and how many there have been since the path carried such I/O.
    lost_at: Instant,
    losses: u32,
    overruled: bool,
    ana_group: u32,
    last_ana: Option<AnaState>,
    is_drained: bool,
}

impl PathHealth {
    /// What I/O reads.
    pub fn published(&self) -> Published {
        Published {
            ana: self.published.ana.filter(|_| !self.is_drained),
            ..self.published
        }
    }

    /// Keeps new I/O off the path, or lets it back, at the user's wish. Run the head's requeue
    /// work. A path may be drained only if [another is
    /// responsive](super::requeue::has_responsive_path). Tells whether this is a change.
    pub fn set_drained(&mut self, is_drained: bool) -> bool {
        mem::replace(&mut self.is_drained, is_drained) != is_drained
    }

    /// See [`set_drained`](Self::set_drained). It outlasts a reconnect.
    pub fn is_drained(&self) -> bool {
        self.is_drained
    }

    /// Stops I/O until a scan has verified the path again.
    pub fn suspend_io(&mut self) {
        self.published.verified_on = NO_EPOCH;
    }

    /// Stops I/O until a scan that begins after this call has verified the path.
    pub fn mark_changed(&mut self) {
        self.changes.0 = self.changes.0.wrapping_add(1);
        self.suspend_io();
    }

    /// Stops I/O, passthrough included, as the NSID is known to be another volume or none.
    pub fn mark_removed(&mut self) {
        self.seen_on = NO_EPOCH;
        self.suspend_io();
    }

    /// See [`Identified::changes`].
    pub fn changes(&self) -> ChangeCount {
        self.changes
    }

    /// Whether a scan has found the head's volume here on the association `epoch`.
    pub fn was_seen_on(&self, epoch: u64) -> bool {
        self.seen_on == epoch
    }

    /// Lets I/O flow, unless the finding is already out of date. Run the head's requeue work.
    ///
    /// Tells whether the path has come back on a new association, which calls for a uevent.
    #[must_use]
    pub fn identified(&mut self, scan: Identified) -> bool {
        if !scan.paused && scan.changes == self.changes {
            self.published.verified_on = scan.epoch;
        }
        (self.search, self.overruled) = (Search::Pending, scan.overruled);
        ![NO_EPOCH, scan.epoch].contains(&mem::replace(&mut self.seen_on, scan.epoch))
    }

    /// Reports a scan on the association `epoch` that has not found the head's volume here, and
    /// keeps the path. Run the head's requeue work. Tells whether it is the first such scan.
    ///
    /// `too_late` is [`Lifecycle::has_outlasted_fast_fail`](super::lifecycle::Lifecycle).
    pub fn not_identified(&mut self, epoch: u64, too_late: bool) -> bool {
        let search = match too_late && !self.was_seen_on(epoch) {
            true => Search::Overdue,
            false => Search::Fruitless,
        };
        mem::replace(&mut self.search, search) == Search::Pending
    }

    /// Reports that the association has been closed. Its ANA state says nothing about the next.
    pub fn disconnected(&mut self) {
        (self.published.ana, self.search) = (None, Search::Pending);
    }

    /// Takes the ANAGRPID of Identify Namespace, and tells whether the ANA log must be read.
    #[must_use]
    pub fn identified_ana_group(&mut self, group: u32) -> bool {
        mem::replace(&mut self.ana_group, group) != group || self.published.ana.is_none()
    }

    /// Takes the group under which an ANA log lists the namespace.
    pub fn set_ana_group(&mut self, group: u32) {
        self.ana_group = group;
    }

    /// The ANA group that was last reported, or 0.
    pub fn ana_group(&self) -> u32 {
        self.ana_group
    }

    /// Takes the state from an ANA log, or `None` if the path's group is not in it.
    ///
    /// Tells whether a new state is known, and the head's requeue work must run.
    #[must_use]
    pub fn set_ana_state(&mut self, state: Option<AnaState>) -> bool {
        self.last_ana = state.or(self.last_ana);
        mem::replace(&mut self.published.ana, state) != state && state.is_some()
    }

    /// The last ANA state that was known, if any has been.
    pub fn known_ana_state(&self) -> Option<AnaState> {
        self.last_ana
    }

    /// The last ANA state that was known, for sysfs.
    pub fn last_ana_state(&self) -> AnaState {
        self.last_ana.unwrap_or(AnaState::Inaccessible)
    }

    /// Stops I/O after a command's `fault`. `has_ana` tells whether the controller reports ANA.
    pub fn command_failed(&mut self, fault: PathFault, has_ana: bool, now: Instant) -> Remedy {
        if fault == PathFault::Ana && has_ana {
            self.published.ana = None;
            return Remedy::ReadAna;
        }
        // A target also gives a path error while it replaces a namespace.
        self.mark_changed();
        self.avoid(FAULTY_SECS, now);
        Remedy::Rescan
    }

    fn avoid(&mut self, secs: u64, now: Instant) {
        let published = &mut self.published;
        published.last_trouble = u64::try_from(now.0.as_micros()).unwrap_or(u64::MAX);
        if secs != 0 {
            let until = now.0.as_secs().saturating_add(secs);
            published.faulty_until = published.faulty_until.max(until);
        }
    }

    /// Reports a command that was sent and got no answer. Tells for how many seconds this call has
    /// demoted the path, if it has.
    pub fn command_lost(&mut self, transfer: Transfer, loss: Loss, now: Instant) -> Option<u64> {
        let since = now - self.lost_at;
        if since >= LOSS_MEMORY {
            (self.published.lost, self.losses) = (None, 0);
        }
        let is_new = self.published.lost.is_none() || since >= SAME_LOSS;
        self.published.lost = self.published.lost.max(Some(transfer));
        if !is_new {
            return None;
        }
        let least = 1 + u32::from(loss == Loss::Timeout);
        (self.lost_at, self.losses) = (now, least.max(self.losses.saturating_add(1)));
        let doubled = |count: u32| LONGEST_DEMOTION_SECS.min(FIRST_DEMOTION_SECS << count.min(16));
        let demotion = self.losses.checked_sub(2).map(doubled);
        self.avoid(demotion.unwrap_or(0), now);
        demotion
    }

    /// Reports a command that has succeeded while [`Published::lost`] is set.
    pub fn command_succeeded(&mut self, transfer: Transfer) {
        let published = &mut self.published;
        if published
            .lost
            .take_if(|lost| transfer.proves(*lost))
            .is_some()
        {
            (published.faulty_until, self.losses) = (0, 0);
        }
    }

    /// What may come of waiting for the path, which is in `state`.
    ///
    /// `fits_head` tells whether its geometry covers the head's, and `in_time` is
    /// [`Lifecycle::is_worth_waiting_for`](super::lifecycle::Lifecycle::is_worth_waiting_for).
    pub fn availability(&self, state: PathState, fits_head: bool, in_time: bool) -> Availability {
        let stays_apart = self.overruled && !fits_head;
        match (state.availability(in_time && !stays_apart), self.search) {
            (Availability::Reconnecting, Search::Fruitless) => Availability::Inaccessible,
            (Availability::Reconnecting, Search::Overdue) => Availability::Failed,
            (availability, _) => availability,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(health: &PathHealth, epoch: u64) -> Identified {
        Identified {
            epoch,
            changes: health.changes(),
            paused: false,
            overruled: false,
        }
    }

    #[test]
    fn a_paused_path_is_seen_but_takes_no_io() {
        let mut health = PathHealth::default();
        assert!(!health.identified(Identified {
            paused: true,
            ..scan(&health, 1)
        }));
        assert!(health.was_seen_on(1) && health.published().verified_on == NO_EPOCH);
        assert!(!health.identified(scan(&health, 1)));
        assert!(health.identified(scan(&health, 2)));
        assert_eq!(health.published().verified_on, 2);
        health.mark_removed();
        assert!(!health.was_seen_on(2) && health.published().verified_on == NO_EPOCH);
    }

    #[test]
    fn nothing_waits_for_a_path_of_another_size() {
        let mut health = PathHealth::default();
        assert!(!health.identified(Identified {
            overruled: true,
            ..scan(&health, 1)
        }));
        let state = PathState {
            verified: false,
            ana: None,
            faulty: false,
            silent: false,
        };
        assert_eq!(
            health.availability(state, false, true),
            Availability::Failed
        );
        assert_eq!(
            health.availability(state, true, true),
            Availability::Reconnecting
        );
    }

    #[test]
    fn a_path_that_keeps_losing_io_is_demoted_for_ever_longer() {
        let (mut health, write) = (PathHealth::default(), Transfer::new(1 << 20, true));
        let mut lose = |loss, at| health.command_lost(write, loss, Instant(seconds(at)));
        assert_eq!(lose(Loss::Disconnect, 10), None);
        assert_eq!(lose(Loss::Disconnect, 10), None);
        assert_eq!(lose(Loss::Disconnect, 20), Some(60));
        assert_eq!(lose(Loss::Timeout, 100), Some(120));
        assert_eq!(lose(Loss::Disconnect, 4000), None);
        assert_eq!(lose(Loss::Timeout, 8000), Some(60));
    }

    #[test]
    fn only_such_io_ends_a_demotion() {
        let (mut health, now) = (PathHealth::default(), Instant(seconds(5)));
        for (bytes, is_write) in [(0, true), (1 << 20, true), (4096, false)] {
            health.command_lost(Transfer::new(bytes, is_write), Loss::Timeout, now);
        }
        let mut is_demoted_after = |bytes, is_write| {
            health.command_succeeded(Transfer::new(bytes, is_write));
            let published = health.published();
            let faulty = is_faulty(published.faulty_until, now);
            assert_eq!(published.troubled_at(faulty) != 0, faulty);
            faulty
        };
        assert!(is_demoted_after(4096, true) && is_demoted_after(1 << 20, false));
        assert!(!is_demoted_after(64 << 10, true));
    }

    #[test]
    fn an_ana_status_without_ana_is_a_path_error() {
        let (mut health, now) = (PathHealth::default(), Instant::default());
        assert!(health.set_ana_state(Some(AnaState::Optimized)));
        assert_eq!(
            health.command_failed(PathFault::Ana, false, now),
            Remedy::Rescan
        );
        assert!(
            health.published().ana.is_some() && is_faulty(health.published().faulty_until, now)
        );
        assert_eq!(
            health.command_failed(PathFault::Ana, true, now),
            Remedy::ReadAna
        );
        assert_eq!(
            (health.published().ana, health.last_ana_state()),
            (None, AnaState::Optimized)
        );
    }
}
