// SPDX-License-Identifier: GPL-2.0

//! When the ANA log page is read, and when a target that never settles loses its association (Base
//! Specification 2.2, section 8.1.2).
//!
//! The log is read again for as long as any path's state is unknown or ANA Change, so no lost event
//! or failed read can leave a path unused.

use crate::{
    ana::AnaState,
    time::{
        millis,
        seconds,
        Instant, //
    },
};
use core::time::Duration;

/// Reads follow each other no sooner than this, doubled for each one in a run.
const FIRST_SPACING: Duration = millis(2);
const LONGEST_SPACING: Duration = millis(500);

/// A run of reads ends when there has been none for this long.
const QUIET_TIME: Duration = seconds(2);

/// Stands in for an ANATT of 0.
const DEFAULT_TRANSITION_SECS: u8 = 10;

/// The longest that an ANA transition may take, given ANATT.
pub fn transition_time(transition_secs: u8) -> Duration {
    let promised = Some(transition_secs).filter(|secs| *secs != 0);
    seconds(promised.unwrap_or(DEFAULT_TRANSITION_SECS).into())
}

/// What a log leaves open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unsettled {
    unknown: bool,
    changing: bool,
}

impl Unsettled {
    /// Takes in the state of one path, or `None` if its ANA group is not in the log.
    pub fn note(&mut self, state: Option<AnaState>) {
        self.unknown |= state.is_none();
        self.changing |= state == Some(AnaState::Change);
    }
}

/// What follows a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// Nothing, until an event or an ANA status.
    Rest,
    /// Read again after this time.
    ReadAgain(Duration),
    /// Replace the association: the log has been unreadable for twice ANATT, and no path works.
    FailUnreadable,
    /// Replace the association: ANA Change has lasted twice ANATT, as `nvme_read_ana_log` allows.
    FailTransition,
}

/// The reads of one controller's log.
#[derive(Clone, Copy, Debug, Default)]
pub struct AnaReads {
    epoch: u64,
    last_read: Instant,
    spacing: Duration,
    failing_since: Option<Instant>,
    changing_since: Option<Instant>,
}

impl AnaReads {
    /// Asks to read the log of the association `epoch`. Gives a time after which to ask again, or
    /// `None` to read now.
    #[must_use]
    pub fn begin(&mut self, epoch: u64, now: Instant) -> Option<Duration> {
        if self.epoch != epoch {
            *self = Self {
                epoch,
                ..Self::default()
            };
        }
        let wait = self.last_read + self.spacing - now;
        if !wait.is_zero() {
            return Some(wait);
        }
        self.spacing = match now - self.last_read {
            quiet if quiet >= QUIET_TIME => FIRST_SPACING,
            _ => (self.spacing * 2).clamp(FIRST_SPACING, LONGEST_SPACING),
        };
        None
    }

    /// Reports the `log` that was read, or `None` if that failed. `transition_secs` is ANATT, and
    /// `serves` tells whether some path of the controller takes I/O by an earlier log.
    pub fn ended(
        &mut self,
        log: Option<Unsettled>,
        transition_secs: u8,
        serves: bool,
        now: Instant,
    ) -> Action {
        self.last_read = now;
        self.failing_since = log.is_none().then(|| self.failing_since.unwrap_or(now));
        if let Some(Unsettled { changing, .. }) = log {
            self.changing_since = changing.then(|| self.changing_since.unwrap_or(now));
        }
        let allowed = transition_time(transition_secs) * 2;
        let has_lasted = |since: Option<Instant>| since.is_some_and(|since| now - since >= allowed);
        if has_lasted(self.failing_since) && !serves {
            Action::FailUnreadable
        } else if has_lasted(self.changing_since) {
            Action::FailTransition
        } else if log.is_none_or(|log| log.unknown || log.changing) {
            Action::ReadAgain(self.spacing)
        } else {
            Action::Rest
        }
    }
}
