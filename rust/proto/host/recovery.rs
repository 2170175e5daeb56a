// SPDX-License-Identifier: GPL-2.0

//! A controller's recovery: its [`Lifecycle`], its epochs, and what a silent target changes.
//!
//! Two workers drive it. One takes each [`Step`], which may block. The other keeps the time and
//! never waits for the target, so that a stuck connect cannot delay `ctrl_loss_tmo`.

use super::{
    fence::{
        Closing,
        Outstanding, //
    },
    lifecycle::{
        self,
        Lifecycle,
        State,
        Timeouts, //
    },
    watchdog::POLL_INTERVAL,
};
use crate::time::Instant;
use core::mem;

/// The epoch of no association.
pub const NO_EPOCH: u64 = 0;

/// Whether the association `epoch` takes I/O, given the controller's `live_epoch`.
#[inline]
pub fn is_live(epoch: u64, live_epoch: impl FnOnce() -> u64) -> bool {
    epoch != NO_EPOCH && live_epoch() == epoch
}

/// Something for the recovery worker to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Make an association. Then call [`Recovery::connected`], or close it and call
    /// [`Recovery::connect_failed`].
    Connect {
        /// Its epoch.
        epoch: u64,
        /// The controller has never been live.
        is_first: bool,
    },
    /// Close the association and call [`Recovery::disconnected`].
    Disconnect(Closing),
    /// Remove the controller and call [`Recovery::removed`].
    Remove,
}

/// What the recovery worker finds of the controller's association.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connection {
    /// There is none, or it has not failed.
    NotFailed,
    /// It has failed.
    Failed {
        /// See [`Scans::has_ended_on`](super::scan::Scans::has_ended_on).
        after_scan: bool,
        /// The host has given it up, and its queues may still complete commands.
        given_up: bool,
    },
}

/// The answer of [`Recovery::next_step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Next {
    /// The controller was live until this call: report the association's failure.
    pub lost: bool,
    /// `ctrl_loss_tmo` has just passed.
    pub gave_up: bool,
    /// What to do, if anything is due.
    pub step: Option<Step>,
}

/// How an attempt to connect failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectError {
    /// The target answered with DNR. See [`Lifecycle::connect_refused`].
    Refused,
    /// Another attempt is pointless, as with a rejected key.
    Final,
    /// Anything else.
    Transient,
}

/// What follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum AfterFailure {
    /// A deletion cut the attempt short, so its error is not worth reporting.
    Abandoned,
    /// The controller is deleted.
    GiveUp,
    /// Another attempt.
    TryAgain,
}

/// The answer of [`Recovery::enforce_deadlines`]. Wake the recovery worker afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Deadlines {
    /// `ctrl_loss_tmo` has just passed.
    pub gave_up: bool,
    /// Fail the association that is being made.
    pub abandon_attempt: bool,
    /// [`Lifecycle::is_worth_waiting_for`] has changed: run the requeue work of each head.
    pub kick_requeue: bool,
}

/// What the timer worker does after it has polled the watchdog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tick {
    /// Call [`Recovery::enforce_deadlines`].
    pub enforce_deadlines: bool,
    /// When to run again, unless the controller is gone.
    pub again_at: Option<Instant>,
}

/// A reset that has been accepted.
#[derive(Clone, Copy, Debug)]
pub struct Reset {
    /// The epoch of the one attempt that its caller waits for.
    epoch: u64,
}

/// The recovery of one controller.
#[derive(Clone, Debug)]
pub struct Recovery {
    lifecycle: Lifecycle,
    /// That of the latest attempt.
    epoch: u64,
    /// What the heads last heard of [`Lifecycle::is_worth_waiting_for`].
    awaited: bool,
}

impl Recovery {
    /// A controller whose first step is to connect.
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            lifecycle: Lifecycle::new(timeouts, now),
            epoch: NO_EPOCH,
            awaited: true,
        }
    }

    /// The state and the deadlines, to look at.
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// The user's limits. Wake the timer worker after changing them.
    pub fn timeouts_mut(&mut self) -> &mut Timeouts {
        &mut self.lifecycle.timeouts
    }

    /// Takes in the state of the association, and hands the recovery worker its next step.
    ///
    /// `silent` is the watchdog's last word on the target while the controller was live.
    pub fn next_step(&mut self, connection: Connection, silent: bool, now: Instant) -> Next {
        let lost = match connection {
            Connection::NotFailed => false,
            Connection::Failed {
                after_scan: true, ..
            } => self.lifecycle.lost(now),
            Connection::Failed { .. } => self.lifecycle.relapsed(now),
        };
        let gave_up = self.lifecycle.expire(now);
        let step = self.lifecycle.next_step(now).map(|step| match step {
            lifecycle::Step::Connect => {
                self.epoch += 1;
                Step::Connect {
                    epoch: self.epoch,
                    is_first: !self.lifecycle.has_been_live(),
                }
            }
            // A silent target would only let the drain and the shutdown time out.
            lifecycle::Step::Disconnect { .. } if silent => Step::Disconnect(Closing::Abort),
            lifecycle::Step::Disconnect { orderly } => Step::Disconnect(match connection {
                Connection::Failed { given_up: true, .. } => Closing::Drain,
                _ if orderly => Closing::ShutDown,
                _ => Closing::Abort,
            }),
            lifecycle::Step::Remove => Step::Remove,
        });
        Next {
            lost,
            gave_up,
            step,
        }
    }

    /// Reports a [`Step::Connect`] that succeeded, and gives the epoch that is now live, unless the
    /// controller is being deleted.
    #[must_use]
    pub fn connected(&mut self) -> Option<u64> {
        let is_live = self.lifecycle.connected();
        self.awaited |= is_live;
        is_live.then_some(self.epoch)
    }

    /// Reports a [`Step::Connect`] that failed. `random` is any number.
    pub fn connect_failed(
        &mut self,
        error: ConnectError,
        now: Instant,
        random: u32,
    ) -> AfterFailure {
        let was_abandoned = self.lifecycle.must_abandon_attempt();
        match error {
            ConnectError::Refused => self.lifecycle.connect_refused(now),
            ConnectError::Final => self.lifecycle.connect_failed(now, true, random),
            ConnectError::Transient => self.lifecycle.connect_failed(now, false, random),
        }
        match self.lifecycle.state() {
            _ if was_abandoned => AfterFailure::Abandoned,
            State::Deleting => AfterFailure::GiveUp,
            _ => AfterFailure::TryAgain,
        }
    }

    /// Reports a [`Step::Disconnect`].
    pub fn disconnected(&mut self) {
        self.lifecycle.disconnected();
    }

    /// Reports a [`Step::Remove`].
    pub fn removed(&mut self) {
        self.lifecycle.removed();
    }

    /// Asks for a new association, which only a live controller gets. Wake the recovery worker.
    pub fn reset(&mut self) -> Option<Reset> {
        let epoch = self.epoch + 1;
        self.lifecycle.reset().then_some(Reset { epoch })
    }

    /// Whether `reset` has succeeded, or `None` until its first attempt has ended.
    pub fn reset_succeeded(&self, reset: Reset) -> Option<bool> {
        let is_first_attempt = self.lifecycle.failures() == 0 && self.epoch <= reset.epoch;
        match self.lifecycle.state() {
            State::Live => Some(true),
            State::Resetting | State::Connecting if is_first_attempt => None,
            _ => Some(false),
        }
    }

    /// Begins deletion, from any state.
    pub fn delete(&mut self, now: Instant) -> Deadlines {
        self.lifecycle.delete();
        self.enforce_deadlines(now)
    }

    /// Plans the timer worker's run, which began at `started`. `io_waits` tells whether some head
    /// of the controller has bios on its requeue list.
    pub fn tick(&mut self, io_waits: bool, started: Instant, now: Instant) -> Tick {
        self.idle_tick(io_waits, None, started, now)
    }

    /// As [`tick`](Self::tick), given the watchdog's
    /// [`idle_until`](super::watchdog::Watchdog::idle_until). The timer worker must then be woken
    /// before a [`Step::Disconnect`], which may outlast a deadline.
    pub fn idle_tick(
        &mut self,
        io_waits: bool,
        idle_until: Option<Instant>,
        started: Instant,
        now: Instant,
    ) -> Tick {
        if io_waits {
            self.lifecycle.hurry();
        }
        let state = self.lifecycle.state();
        let poll = (idle_until.filter(|_| state == State::Live)).unwrap_or(now + POLL_INTERVAL);
        let deadline = self.lifecycle.next_deadline(started);
        Tick {
            enforce_deadlines: state != State::Live,
            again_at: (state != State::Dead).then(|| deadline.map_or(poll, |at| at.min(poll))),
        }
    }

    /// Acts on `ctrl_loss_tmo`, `fast_io_fail_tmo` and a deletion, even while an attempt is stuck.
    pub fn enforce_deadlines(&mut self, now: Instant) -> Deadlines {
        let gave_up = self.lifecycle.expire(now);
        let awaited = self.lifecycle.is_worth_waiting_for(now);
        Deadlines {
            gave_up,
            abandon_attempt: self.lifecycle.must_abandon_attempt(),
            kick_requeue: mem::replace(&mut self.awaited, awaited) != awaited,
        }
    }
}

/// Whether to fail the association of a silent target, as only that lets its reads move.
///
/// It costs nothing unless it starts a fence, whereas the connection may yet recover.
#[must_use]
pub fn may_close_for_reads(outstanding: Outstanding) -> bool {
    outstanding != Outstanding::Writes
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::time::Duration;

    const SECOND: Instant = Instant(Duration::from_secs(1));

    /// A controller in the attempt that follows a reset.
    fn resetting(silent: bool) -> (Recovery, Reset) {
        let timeouts = Timeouts {
            reconnect_delay: SECOND.0,
            loss: None,
            fast_fail: None,
        };
        let mut recovery = Recovery::new(timeouts, Instant::default());
        let step = |r: &mut Recovery, now| r.next_step(Connection::NotFailed, silent, now).step;
        assert_eq!(
            step(&mut recovery, Instant::default()),
            Some(Step::Connect {
                epoch: 1,
                is_first: true
            })
        );
        assert!(recovery.reset().is_none());
        assert_eq!(recovery.connected(), Some(1));
        let reset = recovery.reset().unwrap();
        assert_eq!(
            step(&mut recovery, SECOND),
            Some(Step::Disconnect(if silent {
                Closing::Abort
            } else {
                Closing::ShutDown
            }))
        );
        recovery.disconnected();
        assert_eq!(
            step(&mut recovery, SECOND),
            Some(Step::Connect {
                epoch: 2,
                is_first: false
            })
        );
        assert_eq!(recovery.reset_succeeded(reset), None);
        (recovery, reset)
    }

    #[test]
    fn a_reset_ends_with_its_first_attempt() {
        let (mut recovery, reset) = resetting(false);
        let mut failed = recovery.clone();
        assert_eq!(recovery.connected(), Some(2));
        assert_eq!(recovery.reset_succeeded(reset), Some(true));
        assert_eq!(
            failed.connect_failed(ConnectError::Transient, SECOND, 0),
            AfterFailure::TryAgain
        );
        assert_eq!(failed.reset_succeeded(reset), Some(false));
    }

    #[test]
    fn a_deletion_hides_the_error_of_the_attempt_that_it_ends() {
        let (mut recovery, _) = resetting(true);
        let fail = |mut r: Recovery| r.connect_failed(ConnectError::Final, SECOND, 0);
        assert_eq!(fail(recovery.clone()), AfterFailure::GiveUp);
        assert!(recovery.delete(SECOND).abandon_attempt);
        assert_eq!(fail(recovery), AfterFailure::Abandoned);
    }
}
