// SPDX-License-Identifier: GPL-2.0

//! The invariants, and the checks on failures and deadlines.
//!
//! The referee keeps its own record of what has happened, and works the limits out from the
//! settings, so that it does not take a state machine's word for them.

use crate::{
    application::{Failure, Operation, Request},
    controller::Controller,
    plan::MAX_PATHS,
    world::World,
};
use nvmeof_proto::{
    ana::AnaState,
    lifecycle::State,
    retry::MAX_FAILOVERS,
    status::Status,
    time::{millis, seconds, Instant},
    watchdog::POLL_INTERVAL,
};
use std::time::Duration;

const DELETE_LIMIT: Duration = seconds(10);
const READ_STALL_LIMIT: Duration = seconds(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invariant {
    EachRequestEndsOnce,
    AcknowledgedWritesStand,
    ReadsSeeTheLatestWrite,
    FlushesReachTheMedium,
    NothingWaitsForEver,
    FailuresHaveACause,
    DeadlinesHold,
    ReadsLeaveSilentPaths,
    HealthyPathsStay,
    OnlyFitPathsAreChosen,
    RetriesKeepTheRules,
}

macro_rules! sights {
    ($($name:ident),* $(,)?) => {
        /// Something that schedules must bring about, or else the invariants say little.
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Sight { $($name),* }

        pub(crate) const SIGHTS: &[Sight] = &[$(Sight::$name),*];
    };
}

sights! {
    Success, Retry, AnaError, MovedRead, Fence, FenceLiftedByShutdown, LateWrite, StaleIdentifier,
    StuckConnect, CommandTimeout, WatchdogAlarm, LossTimeout, Relapse,
    ConnectAfterDelete, FailedByStatus, FailedByFailovers, FailedOutOfTime, FailedInaccessible,
}

#[derive(Default)]
pub(crate) struct PathRecord {
    has_connected: bool,
    down_since: Option<Instant>,
    /// When the outage before this connection began.
    was_down_since: Option<Instant>,
    has_relapsed: bool,
    was_refused: bool,
    /// When the user, or a second refusal, ended the controller.
    condemned_at: Option<Instant>,
    responsive_since: Option<Instant>,
    pub(crate) attempt_due: Option<Instant>,
}

impl PathRecord {
    pub(crate) fn connected(&mut self) {
        (self.has_connected, self.has_relapsed, self.was_refused) = (true, false, false);
        self.was_down_since = self.down_since.take();
    }

    /// The connection failed before it was of any use, so the outage before it goes on.
    pub(crate) fn relapsed(&mut self, now: Instant) {
        self.down_since = self.was_down_since.or(Some(now));
        self.has_relapsed = true;
    }

    /// The first attempt after a useful connection is all but immediate.
    pub(crate) fn closed(&mut self, now: Instant, delay: Duration) {
        self.attempt_due = Some(
            now + if self.has_relapsed {
                delay
            } else {
                millis(100)
            },
        );
    }

    /// A reset is an outage from its first attempt, unless that would forbid the attempt.
    pub(crate) fn attempting(&mut self, now: Instant, loss: Option<Duration>) {
        if self.has_connected && loss != Some(Duration::ZERO) {
            self.lost(now);
        }
    }

    pub(crate) fn lost(&mut self, now: Instant) {
        self.down_since.get_or_insert(now);
    }

    pub(crate) fn condemn(&mut self, now: Instant) {
        self.condemned_at.get_or_insert(now);
    }

    pub(crate) fn attempt_failed(&mut self, now: Instant, is_refusal: bool, delay: Duration) {
        self.lost(now);
        self.attempt_due = Some(now + delay);
        if (is_refusal && self.was_refused) || !self.has_connected {
            self.condemn(now);
        }
        self.was_refused = is_refusal;
    }

    /// When the controller was condemned or had been down for `limit`, if that is not after `now`.
    fn ran_out(&self, limit: Option<Duration>, now: Instant) -> Option<Instant> {
        let end = self.down_since.zip(limit).map(|(at, limit)| at + limit);
        self.condemned_at.or(end.filter(|end| *end <= now))
    }
}

#[derive(Default)]
pub(crate) struct Referee {
    pub(crate) broken: Option<(Invariant, Instant)>,
    pub(crate) seen: [u64; SIGHTS.len()],
    pub(crate) paths: [PathRecord; MAX_PATHS],
    pub(crate) pathless_since: Option<Instant>,
    /// For how long, since a path was last usable, the outlook has been [`Outlook::Inaccessible`].
    inaccessible_for: Duration,
    /// The part of that during which requests waited.
    waited_for: Duration,
}

impl Referee {
    pub(crate) fn saw(&mut self, sight: Sight) {
        self.seen[sight as usize] += 1;
    }
}

/// What a request can expect, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outlook {
    /// The disk is kept for a while after its last path.
    Lingering,
    OutOfTime,
    Inaccessible,
    Reconnecting,
    Usable,
}

fn is_usable(controller: &Controller) -> bool {
    controller.attached
        && controller.verified
        && matches!(
            controller.ana,
            Some(AnaState::Optimized | AnaState::NonOptimized)
        )
}

fn is_responsive(controller: &Controller) -> bool {
    is_usable(controller) && !controller.silent
}

impl World {
    pub(crate) fn require(&mut self, invariant: Invariant, holds: bool) {
        if !holds {
            self.referee.broken.get_or_insert((invariant, self.now));
        }
    }

    fn outlook(&self) -> Outlook {
        let (limits, now) = (self.plan.timeouts, self.now);
        let paths = self.controllers.iter().zip(&self.referee.paths);
        let outlooks = paths
            .filter(|(c, _)| c.attached)
            .map(|(controller, record)| {
                if is_usable(controller) {
                    Outlook::Usable
                } else if record.ran_out(limits.loss, now).is_some() {
                    Outlook::Lingering
                } else if record.ran_out(limits.fast_fail, now).is_some() {
                    Outlook::OutOfTime
                } else if controller.verified {
                    Outlook::Inaccessible
                } else {
                    Outlook::Reconnecting
                }
            });
        let gone_for = now - self.referee.pathless_since.unwrap_or(now);
        match outlooks.max().unwrap_or(Outlook::Lingering) {
            Outlook::Lingering if gone_for >= self.plan.removal_delay => Outlook::OutOfTime,
            outlook => outlook,
        }
    }

    pub(crate) fn check_choice(&mut self, path: usize) {
        let chosen = &self.controllers[path];
        let is_fit = is_responsive(chosen)
            || is_usable(chosen) && !self.controllers.iter().any(is_responsive);
        self.require(Invariant::OnlyFitPathsAreChosen, is_fit);
    }

    pub(crate) fn check_send(&mut self, path: usize, session: usize, request: Request) {
        let history = &mut self.tasks[request.task].history;
        let is_read = matches!(request.operation, Operation::Read { .. });
        history.reading = is_read.then_some((path, self.now));
        history.sends += 1;
        let too_soon = |(asker, at)| asker == session && self.now < at;
        let allowed = history.sends <= MAX_FAILOVERS * (self.plan.rules.max_retries + 1)
            && !history.do_not_retry
            && !history.not_before.is_some_and(too_soon);
        self.require(Invariant::RetriesKeepTheRules, allowed);
    }

    pub(crate) fn note_error(&mut self, session: usize, request: Request, status: Status) {
        let history = &mut self.tasks[request.task].history;
        history.do_not_retry |= status.dnr();
        if status.is_path_error() {
            history.path_errors += 1;
        } else {
            history.other_errors += 1;
        }
        if let Some(index) = usize::from(status.crd()).checked_sub(1) {
            let delay = millis(self.plan.rules.delays_ms[index]);
            history.not_before = Some((session, self.now + delay));
        }
    }

    pub(crate) fn check_failure(&mut self, request: Request, failure: Failure) {
        let history = &self.tasks[request.task].history;
        let (sight, has_cause) = match (failure, self.outlook()) {
            (Failure::Status, _) => (
                Sight::FailedByStatus,
                history.do_not_retry || history.other_errors > self.plan.rules.max_retries,
            ),
            // The few other faults of a schedule cannot account for half of the failovers.
            (Failure::TooManyFailovers, _) => (
                Sight::FailedByFailovers,
                history.path_errors > MAX_FAILOVERS / 2,
            ),
            (Failure::NoPath, Outlook::Inaccessible) => {
                let (limit, time) = (self.plan.inaccessible_limit, self.referee.inaccessible_for);
                (Sight::FailedInaccessible, limit.is_some_and(|l| time >= l))
            }
            (Failure::NoPath, outlook) => (Sight::FailedOutOfTime, outlook == Outlook::OutOfTime),
        };
        self.referee.saw(sight);
        self.require(Invariant::FailuresHaveACause, has_cause);
    }

    /// Looks at the state that will last from now until `next`.
    pub(crate) fn check_deadlines(&mut self, next: Instant) {
        self.check_waiting_requests(next);
        for path in 0..self.plan.paths {
            self.check_controller(path);
        }
        for task in 0..self.tasks.len() {
            self.check_read(task);
        }
    }

    fn check_waiting_requests(&mut self, next: Instant) {
        let is_waiting = self.head.waiting.iter().any(|(_, due)| *due <= self.now);
        let is_closing = |controller: &Controller| {
            matches!(controller.state(), State::Resetting | State::Deleting)
        };
        let is_closing = self.controllers.iter().any(is_closing);
        let is_unchecked = |c: &Controller| c.state() == State::Live && !c.verified;
        let is_unchecked = self.controllers.iter().any(is_unchecked);
        let (outlook, referee) = (self.outlook(), &mut self.referee);
        // The disk may hear of a reset or a deletion only once the old connection is closed, and of
        // a new connection only once the namespace has been checked.
        if outlook == Outlook::Inaccessible || is_closing || is_unchecked {
            referee.inaccessible_for += next - self.now;
        }
        let may_wait = match outlook {
            Outlook::Usable => {
                (referee.inaccessible_for, referee.waited_for) = Default::default();
                false
            }
            Outlook::Inaccessible => {
                if is_waiting {
                    referee.waited_for += next - self.now;
                }
                let limit = self.plan.inaccessible_limit;
                limit.is_none_or(|limit| referee.waited_for <= limit + POLL_INTERVAL)
            }
            Outlook::OutOfTime => is_closing,
            Outlook::Reconnecting | Outlook::Lingering => true,
        };
        self.require(Invariant::DeadlinesHold, may_wait || !is_waiting);
    }

    fn check_controller(&mut self, path: usize) {
        let (controller, record) = (&self.controllers[path], &mut self.referee.paths[path]);
        let since = record.responsive_since.unwrap_or(self.now);
        record.responsive_since = is_responsive(controller).then_some(since);
        let ran_out = record.ran_out(self.plan.timeouts.loss, self.now);
        let on_time = match controller.state() {
            State::Dead => ran_out.is_some(),
            State::Deleting => ran_out.is_some_and(|at| self.now - at <= DELETE_LIMIT),
            _ => ran_out.is_none(),
        };
        self.require(Invariant::DeadlinesHold, on_time);
    }

    fn check_read(&mut self, task: usize) {
        let Some((path, sent)) = self.tasks[task].history.reading else {
            return;
        };
        let (port, now) = (&self.target.ports[path], self.now);
        let is_stalled = self.controllers[path].verified
            && now < port.silent_until
            && now - sent.max(port.silent_since) >= READ_STALL_LIMIT;
        let could_serve = |other: usize| {
            let since = self.referee.paths[other].responsive_since;
            other != path && since.is_some_and(|since| now - since > POLL_INTERVAL)
        };
        let is_neglected = is_stalled && (0..self.plan.paths).any(could_serve);
        self.require(Invariant::ReadsLeaveSilentPaths, !is_neglected);
    }
}
