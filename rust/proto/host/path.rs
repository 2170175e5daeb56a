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
    time::Instant, //
};
use core::mem;

/// After this many failed scans in a row, about 25 s, I/O stops waiting for an unverified path.
const FAILED_SCANS_WAITED_FOR: u32 = 9;

/// How long other paths are preferred after a path error, in seconds of uptime.
const FAULTY_SECS: u64 = 2;

/// What I/O reads of a [`PathHealth`]. The driver copies it to atomics after each event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Published {
    /// The epoch of the association that may carry I/O while it is live, or [`NO_EPOCH`].
    pub verified_on: u64,
    /// The ANA state, unless it has to be read again.
    pub ana: Option<AnaState>,
    /// See [`is_faulty`].
    pub faulty_until: u64,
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
    failed_scans: u32,
    overruled: bool,
    ana_group: u32,
    last_ana: Option<AnaState>,
}

impl PathHealth {
    /// What I/O reads.
    pub fn published(&self) -> Published {
        self.published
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
        (self.failed_scans, self.overruled) = (0, scan.overruled);
        ![NO_EPOCH, scan.epoch].contains(&mem::replace(&mut self.seen_on, scan.epoch))
    }

    /// Reports a scan that got no definite answer for this path.
    pub fn scan_failed(&mut self) {
        self.failed_scans = self.failed_scans.saturating_add(1);
    }

    /// Reports that the association has been closed. Its ANA state says nothing about the next.
    pub fn disconnected(&mut self) {
        (self.published.ana, self.failed_scans) = (None, 0);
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
        self.published.faulty_until = now.0.as_secs().saturating_add(FAULTY_SECS);
        Remedy::Rescan
    }

    /// What may come of waiting for the path, which is in `state`.
    ///
    /// `fits_head` tells whether its capacity and LBA size are the head's, and `in_time` is
    /// [`Lifecycle::is_worth_waiting_for`](super::lifecycle::Lifecycle::is_worth_waiting_for).
    pub fn availability(&self, state: PathState, fits_head: bool, in_time: bool) -> Availability {
        let stays_apart = self.overruled && !fits_head;
        let may_be_verified = state.verified || self.failed_scans < FAILED_SCANS_WAITED_FOR;
        state.availability(in_time && !stays_apart && may_be_verified)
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
