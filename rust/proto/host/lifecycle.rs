// SPDX-License-Identifier: GPL-2.0

//! The life of a controller, from its first connect to its removal, on any transport.
//!
//! One worker asks [`Lifecycle::next_step`] what to do, does it, which may take long, and reports
//! back. Anything may meanwhile call [`reset`](Lifecycle::reset), [`delete`](Lifecycle::delete) or
//! [`expire`](Lifecycle::expire), and then wakes the worker. Something must call `expire`, and wake
//! the worker, at [`next_deadline`](Lifecycle::next_deadline).

use crate::time::{
    millis,
    Instant, //
};
use core::time::Duration;

/// The wait after the first failed reconnect. It doubles up to the reconnect delay.
const FIRST_BACKOFF: Duration = millis(250);

/// Attempts begin at least this far apart, even if each succeeds and is dropped at once.
const MIN_SPACING: Duration = millis(100);

/// Attempts begin at most this far apart while I/O waits for the controller.
const HURRIED_SPACING: Duration = millis(1000);

/// The user's limits on reconnecting, which may change at any time.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The longest wait between attempts (`reconnect_delay`).
    pub reconnect_delay: Duration,
    /// How long after a loss the controller is given up (`ctrl_loss_tmo`).
    pub loss: Option<Duration>,
    /// How long after a loss I/O stops waiting for it (`fast_io_fail_tmo`).
    pub fast_fail: Option<Duration>,
}

/// The state that user space sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Connected.
    Live,
    /// Taking the connection down in order to make a new one.
    Resetting,
    /// Connecting, or waiting to.
    Connecting,
    /// Being deleted.
    Deleting,
    /// Gone.
    Dead,
}

impl State {
    /// The name in sysfs.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Resetting => "resetting",
            Self::Connecting => "connecting",
            Self::Deleting => "deleting",
            Self::Dead => "dead",
        }
    }
}

/// Something for the worker to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Connect. Then call [`Lifecycle::connected`], or clean up and call
    /// [`Lifecycle::connect_failed`] or [`Lifecycle::connect_refused`]. See
    /// [`Lifecycle::must_abandon_attempt`].
    Connect,
    /// Close the connection and call [`Lifecycle::disconnected`].
    Disconnect {
        /// The connection is thought to work, so let I/O finish and shut the controller down.
        orderly: bool,
    },
    /// Remove the controller and call [`Lifecycle::removed`].
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Waiting { until: Instant },
    Connecting,
    Live,
    ToDisconnect { orderly: bool },
    Disconnecting,
    Removing,
    Dead,
}

/// The state machine.
#[derive(Clone, Debug)]
pub struct Lifecycle {
    /// The limits in force.
    pub timeouts: Timeouts,
    phase: Phase,
    deleting: bool,
    has_been_live: bool,
    /// When the outage began.
    lost_at: Option<Instant>,
    attempted_at: Instant,
    failures: u32,
    /// Since when the target has refused every attempt.
    refused_since: Option<Instant>,
    /// `lost_at` and `failures` of the outage that the present connection ended.
    last_outage: (Option<Instant>, u32),
}

impl Lifecycle {
    /// A controller whose first step is to connect.
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            phase: Phase::Waiting { until: now },
            deleting: false,
            has_been_live: false,
            lost_at: None,
            attempted_at: now,
            failures: 0,
            refused_since: None,
            last_outage: (None, 0),
        }
    }

    /// The state that user space sees.
    pub fn state(&self) -> State {
        match self.phase {
            Phase::Dead => State::Dead,
            _ if self.deleting => State::Deleting,
            Phase::Live => State::Live,
            Phase::ToDisconnect { .. } | Phase::Disconnecting => State::Resetting,
            Phase::Waiting { .. } | Phase::Connecting | Phase::Removing => State::Connecting,
        }
    }

    /// Whether the first connect has succeeded.
    pub fn has_been_live(&self) -> bool {
        self.has_been_live
    }

    /// How many attempts have failed since the controller was last live.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Whether a [`Step::Connect`] is under way whose result is no longer wanted.
    pub fn must_abandon_attempt(&self) -> bool {
        self.deleting && self.phase == Phase::Connecting
    }

    /// Whether I/O that has no other path should wait for this controller.
    pub fn is_worth_waiting_for(&self, now: Instant) -> bool {
        !self.deleting
            && self
                .after_loss(self.timeouts.fast_fail)
                .is_none_or(|end| now < end)
    }

    /// When `fast_io_fail_tmo` and `ctrl_loss_tmo` run out. An outage that has not been reported
    /// yet counts from `now`.
    pub fn ends_of_waiting(&self, now: Instant) -> [Option<Instant>; 2] {
        let since = self.lost_at.unwrap_or(now);
        [self.timeouts.fast_fail, self.timeouts.loss].map(|limit| Some(since + limit?))
    }

    /// Whether `fast_io_fail_tmo` has passed since the loss that the present connection made good.
    /// A namespace that has not come back with it is still in that outage.
    pub fn has_outlasted_fast_fail(&self, now: Instant) -> bool {
        let outage = self.last_outage.0.zip(self.timeouts.fast_fail);
        outage.is_some_and(|(since, limit)| now >= since + limit)
    }

    /// The next time after `now` at which something changes by itself.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let attempt = match self.phase {
            Phase::Waiting { until } => Some(until),
            _ => None,
        };
        let Timeouts {
            loss, fast_fail, ..
        } = self.timeouts;
        let deadlines = [attempt, self.after_loss(loss), self.after_loss(fast_fail)];
        deadlines.into_iter().flatten().filter(|at| *at > now).min()
    }

    fn after_loss(&self, limit: Option<Duration>) -> Option<Instant> {
        Some(self.lost_at? + limit?)
    }

    /// Begins deletion if the loss timeout has passed, and tells whether this call did.
    pub fn expire(&mut self, now: Instant) -> bool {
        let expired = self
            .after_loss(self.timeouts.loss)
            .is_some_and(|end| now >= end);
        expired && self.delete()
    }

    /// Begins deletion, from any state, and tells whether it had not begun before.
    pub fn delete(&mut self) -> bool {
        if self.phase == Phase::Live {
            self.phase = Phase::ToDisconnect { orderly: true };
        }
        !core::mem::replace(&mut self.deleting, true)
    }

    /// Asks for a new connection, and tells whether the controller was live and so will get one.
    pub fn reset(&mut self) -> bool {
        let live = self.phase == Phase::Live;
        if live {
            self.phase = Phase::ToDisconnect { orderly: true };
        }
        live
    }

    /// Reports that the connection has failed, and tells whether that begins an outage.
    pub fn lost(&mut self, now: Instant) -> bool {
        let live = self.phase == Phase::Live;
        if live {
            self.phase = Phase::ToDisconnect { orderly: false };
            self.lost_at = Some(now);
        }
        live
    }

    /// As [`lost`](Self::lost), for a connection that failed before its first namespace scan ended.
    /// The outage before it goes on, so a target that never gets further cannot put `ctrl_loss_tmo`
    /// off.
    pub fn relapsed(&mut self, now: Instant) -> bool {
        let live = self.lost(now);
        if let (true, (Some(since), failures)) = (live, self.last_outage) {
            (self.lost_at, self.failures) = (Some(since), failures.saturating_add(1));
        }
        live
    }

    /// Hands the worker its next step, if one is due and the last has been reported.
    pub fn next_step(&mut self, now: Instant) -> Option<Step> {
        let (phase, step) = match self.phase {
            Phase::ToDisconnect { orderly } => (Phase::Disconnecting, Step::Disconnect { orderly }),
            Phase::Waiting { .. } if self.deleting => (Phase::Removing, Step::Remove),
            Phase::Waiting { until } if now >= until => {
                self.attempted_at = now;
                // A reset is an outage too, but is allowed its one attempt if reconnecting is off.
                if self.has_been_live && self.timeouts.loss != Some(Duration::ZERO) {
                    self.lost_at.get_or_insert(now);
                }
                (Phase::Connecting, Step::Connect)
            }
            _ => return None,
        };
        self.phase = phase;
        Some(step)
    }

    /// Reports a [`Step::Connect`] that succeeded, and tells whether the controller is now live.
    pub fn connected(&mut self) -> bool {
        if self.deleting {
            self.phase = Phase::ToDisconnect { orderly: true };
            return false;
        }
        self.phase = Phase::Live;
        self.refused_since = None;
        self.last_outage = (self.lost_at, self.failures);
        (self.has_been_live, self.lost_at, self.failures) = (true, None, 0);
        true
    }

    /// Reports a [`Step::Connect`] that failed, for good if `is_final`. `random` is any number.
    pub fn connect_failed(&mut self, now: Instant, is_final: bool, random: u32) {
        let backoff = self.backoff(self.failures);
        // Up to a quarter less, so that the hosts of a restarted target do not return in step.
        let jitter = (backoff / 1024).saturating_mul(random % 256);
        self.refused_since = None;
        self.wait_after_failure(now, backoff.saturating_sub(jitter), is_final);
    }

    /// Reports a [`Step::Connect`] that the target refused with DNR set.
    ///
    /// A restarting target may set DNR until it is fully configured, which the early attempts are
    /// likely to meet. So it counts only once it has lasted a whole reconnect delay.
    pub fn connect_refused(&mut self, now: Instant) {
        let delay = self.timeouts.reconnect_delay;
        let is_confirmed = self.refused_since.is_some_and(|since| now - since >= delay);
        self.refused_since.get_or_insert(now);
        self.wait_after_failure(now, delay, is_confirmed);
    }

    /// Reports that I/O waits for the controller, so that the back-off must not keep it from a
    /// target that is back.
    pub fn hurry(&mut self) {
        if let Phase::Waiting { until } = &mut self.phase {
            *until = (self.attempted_at + HURRIED_SPACING).min(*until);
        }
    }

    fn wait_after_failure(&mut self, now: Instant, wait: Duration, is_final: bool) {
        self.phase = Phase::Waiting { until: now + wait };
        self.failures = self.failures.saturating_add(1);
        self.lost_at.get_or_insert(now);
        self.deleting |= is_final || !self.has_been_live;
    }

    fn backoff(&self, earlier_failures: u32) -> Duration {
        let doubled = FIRST_BACKOFF.saturating_mul(1 << earlier_failures.min(31));
        doubled.min(self.timeouts.reconnect_delay)
    }

    /// Reports a [`Step::Disconnect`].
    pub fn disconnected(&mut self) {
        let earlier_failures = self.failures.checked_sub(1);
        let spacing = earlier_failures.map_or(MIN_SPACING, |count| self.backoff(count));
        self.phase = Phase::Waiting {
            until: self.attempted_at + spacing,
        };
    }

    /// Reports a [`Step::Remove`].
    pub fn removed(&mut self) {
        self.phase = Phase::Dead;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(count: u32) -> Instant {
        Instant(millis(count))
    }

    /// A controller that lost its connection at 1 s and has closed it.
    fn lost(loss: Option<u32>, fast_fail: Option<u32>) -> Lifecycle {
        let timeouts = Timeouts {
            reconnect_delay: millis(2000),
            loss: loss.map(millis),
            fast_fail: fast_fail.map(millis),
        };
        let mut life = Lifecycle::new(timeouts, at(0));
        assert_eq!(life.next_step(at(0)), Some(Step::Connect));
        assert!(life.connected() && life.lost(at(1000)));
        assert_eq!(
            life.next_step(at(1000)),
            Some(Step::Disconnect { orderly: false })
        );
        life.disconnected();
        life
    }

    #[test]
    fn reconnects_at_once_and_then_backs_off() {
        let (mut life, mut now) = (lost(None, None), at(1000));
        for expected in [250, 500, 1000, 2000, 2000] {
            assert_eq!(life.next_step(now), Some(Step::Connect));
            life.connect_failed(now, false, 0);
            assert_eq!(life.next_step(now), None);
            let next = life.next_deadline(now).unwrap();
            assert_eq!(next - now, millis(expected));
            now = next;
        }
        life.connect_failed(now, false, u32::MAX);
        assert!((millis(1500)..millis(1510)).contains(&(life.next_deadline(now).unwrap() - now)));
    }

    #[test]
    fn a_refusal_counts_when_it_is_repeated_after_the_delay() {
        let refuse = |life: &mut Lifecycle, now| {
            assert_eq!(life.next_step(now), Some(Step::Connect));
            life.connect_refused(now);
        };
        let mut life = lost(None, None);
        refuse(&mut life, at(1000));
        assert_eq!(life.next_deadline(at(1000)), Some(at(3000)));

        life.next_step(at(3000));
        life.connect_failed(at(3000), false, 0);
        refuse(&mut life, at(4000));

        life.next_step(at(6000));
        assert!(life.connected() && life.lost(at(7000)));
        life.next_step(at(7000));
        life.disconnected();
        refuse(&mut life, at(7000));
        refuse(&mut life, at(9000));
        assert_eq!(life.next_step(at(9000)), Some(Step::Remove));
    }

    #[test]
    fn waiting_io_hurries_attempts_but_not_giving_up() {
        let mut life = lost(None, None);
        for now in [1000, 2000, 3000] {
            assert_eq!(life.next_step(at(now)), Some(Step::Connect));
            life.connect_refused(at(now));
            life.hurry();
            assert_eq!(life.next_deadline(at(now)), Some(at(now + 1000)));
        }
        assert_eq!(life.next_step(at(3000)), Some(Step::Remove));
    }

    #[test]
    fn deadlines_pass_during_an_attempt() {
        let mut life = lost(Some(6000), Some(2000));
        assert_eq!(life.next_step(at(1000)), Some(Step::Connect));
        assert!(life.is_worth_waiting_for(at(2999)) && !life.is_worth_waiting_for(at(3000)));
        assert!(!life.expire(at(6999)) && life.expire(at(7000)));
        assert!(!life.connected());
        assert_eq!(
            life.next_step(at(7000)),
            Some(Step::Disconnect { orderly: true })
        );
        life.disconnected();
        assert_eq!(life.next_step(at(7000)), Some(Step::Remove));
    }

    #[test]
    fn a_reset_reconnects_even_with_no_loss_timeout() {
        let mut life = lost(Some(0), None);
        life.next_step(at(1000));
        assert!(life.connected() && life.reset() && !life.reset());
        life.next_step(at(2000));
        life.disconnected();
        assert!(!life.expire(at(2000)));
        assert_eq!(life.next_step(at(2000)), Some(Step::Connect));
    }

    #[test]
    fn a_connection_of_no_use_does_not_end_the_outage() {
        let (mut life, mut now) = (lost(Some(6000), None), at(1000));
        let mut attempts = 0;
        while !life.expire(now) {
            assert_eq!(life.next_step(now), Some(Step::Connect));
            assert!(life.connected() && life.relapsed(now));
            life.next_step(now);
            life.disconnected();
            (now, attempts) = (life.next_deadline(now).unwrap(), attempts + 1);
        }
        assert_eq!((now, attempts), (at(7000), 6));
    }

    #[test]
    fn deadlines_pass_during_a_reset() {
        let mut life = lost(Some(6000), None);
        life.next_step(at(1000));
        assert!(life.connected() && life.reset());
        life.next_step(at(2000));
        life.disconnected();
        assert_eq!(life.next_step(at(2000)), Some(Step::Connect));
        assert!(!life.expire(at(7999)) && life.expire(at(8000)));
    }

    #[test]
    fn a_failed_first_connect_is_not_retried() {
        let mut failed = Lifecycle::new(lost(None, None).timeouts, at(0));
        failed.next_step(at(0));
        let mut refused = failed.clone();
        failed.connect_failed(at(5), false, 0);
        refused.connect_refused(at(5));
        assert_eq!(failed.next_step(at(5)), Some(Step::Remove));
        assert_eq!(refused.next_step(at(5)), Some(Step::Remove));
    }
}
