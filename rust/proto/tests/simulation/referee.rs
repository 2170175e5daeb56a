// SPDX-License-Identifier: GPL-2.0

//! The invariants, and the checks on failures and deadlines.
//!
//! The referee keeps its own record of what has happened, and works the limits out from the
//! settings, so that it does not take a state machine's word for them.

use crate::{
    application::{Failure, Operation, Request},
    controller::Controller,
    fencing::sight_of,
    liveness::ProgressRecord,
    plan::MAX_PATHS,
    target::OWN_VOLUME,
    world::World,
};
use nvmeof_proto::{
    ana::AnaState,
    host::{fence::Ending, lifecycle::State},
    status::Status,
    time::{millis, seconds, Instant},
};
use std::time::Duration;

// The limits that `Documentation/failures.md` promises.
const DELETE_LIMIT: Duration = seconds(10);
const READ_STALL_LIMIT: Duration = seconds(2);
const WITNESS_TIME: Duration = millis(3500);

/// How late something may be that the host finds by polling.
const SLACK: Duration = millis(250);

/// How soon the host looks again at a request that it keeps, or at a fence's pages.
const QUICK_SLACK: Duration = millis(10);

/// The longest that a request backs off between two paths.
const LONGEST_BACKOFF: Duration = millis(300);

/// Other paths are preferred after a path error for a time between these.
const FAULTY_TIME: [Duration; 2] = [seconds(1), seconds(2)];

const MAX_ANA_READS_A_SECOND: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invariant {
    EachRequestEndsOnce,
    AcknowledgedWritesStand,
    ReadsSeeTheLatestWrite,
    FlushesReachTheMedium,
    AppendsRunOnce,
    IoReachesItsOwnVolume,
    NothingWaitsForEver,
    FailuresHaveACause,
    DeadlinesHold,
    ReadsLeaveSilentPaths,
    HealthyPathsStay,
    OnlyFitPathsAreChosen,
    RetriesKeepTheRules,
    AdminCommandsBackOff,
    WaitingIoResumes,
    DisksOutlastShortTrouble,
    ConnectionsOutlastShortTrouble,
    IoAvoidsPathsThatLoseIt,
    IoEndsByItsDeadline,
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
    Success, Retry, AnaError, MovedRead, Fence, FenceLiftedByShutdown, FenceLiftedByProbe,
    FenceLiftedByReuse, FenceLiftedByReset, ProvedWhileSilent, FalseDenial, WriterRestarted,
    ReleasedDuringFence, LateWrite, StaleIdentifier,
    StuckConnect, CommandTimeout, WatchdogAlarm, LossTimeout, Relapse,
    ConnectAfterDelete, FailedByStatus, FailedByRefusals, FailedOutOfTime, FailedInaccessible,
    FailedInDoubt, FailedUnidentified, PacketsStuck, Aborted, Reauthentication, RemovedByScan,
    UnreadableAnaLog, AnaTransitionTimeout, KeptInGrace, Demotion, Drain, FailedByDeadline,
}

/// What the target has told the host on a path's present connection.
#[derive(Default)]
pub(crate) struct ConnectionRecord {
    scanned: bool,
    /// How many scans in a row have failed, and when the first of them did.
    failed_scans: u32,
    scans_fail_since: Instant,
    has_identified: bool,
    /// A scan failed after `fast_io_fail_tmo`, and none has found the volume on this connection.
    overdue: bool,
    /// When a path error came, unless an Identify that was sent later has succeeded.
    unchecked_since: Option<Instant>,
    /// From the last log, unless an ANA status has come since.
    ana: Option<AnaState>,
    changing_since: Option<Instant>,
    unreadable_since: Option<Instant>,
    /// The ANA log gives the host reason enough to end the connection.
    must_end: bool,
    /// A second of uptime, and the reads of the ANA log in it.
    ana_reads: (u64, u32),
}

#[derive(Default)]
pub(crate) struct PathRecord {
    has_connected: bool,
    down_since: Option<Instant>,
    /// When the outage before this connection began.
    was_down_since: Option<Instant>,
    has_relapsed: bool,
    refused_since: Option<Instant>,
    /// When the user, or a lasting refusal, ended the controller.
    condemned_at: Option<Instant>,
    responsive_since: Option<Instant>,
    attempt_due: Option<Instant>,
    pub(crate) last_path_error: Option<Instant>,
    pub(crate) connection: ConnectionRecord,
}

impl PathRecord {
    pub(crate) fn connected(&mut self) {
        (self.has_connected, self.has_relapsed, self.refused_since) = (true, false, None);
        self.was_down_since = self.down_since.take();
    }

    /// The connection failed before it was of any use, so the outage before it goes on.
    fn relapsed(&mut self, now: Instant) {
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
    fn attempting(&mut self, now: Instant, loss: Option<Duration>) {
        if self.has_connected && loss != Some(Duration::ZERO) {
            self.lost(now);
        }
    }

    fn lost(&mut self, now: Instant) {
        self.down_since.get_or_insert(now);
    }

    pub(crate) fn condemn(&mut self, now: Instant) {
        self.condemned_at.get_or_insert(now);
    }

    pub(crate) fn attempt_failed(&mut self, now: Instant, is_refusal: bool, delay: Duration) {
        self.lost(now);
        self.attempt_due = Some(now + delay);
        self.refused_since = is_refusal.then(|| self.refused_since.unwrap_or(now));
        if self.refused_since.is_some_and(|since| now - since >= delay) || !self.has_connected {
            self.condemn(now);
        }
    }

    /// When the controller was condemned or had been down for `limit`, if that is not after `now`.
    fn ran_out(&self, limit: Option<Duration>, now: Instant) -> Option<Instant> {
        let end = self.down_since.zip(limit).map(|(at, limit)| at + limit);
        self.condemned_at.or(end.filter(|end| *end <= now))
    }
}

/// How often each of the [`SIGHTS`] came about.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Counts(pub(crate) [u64; SIGHTS.len()]);

impl Default for Counts {
    fn default() -> Self {
        Self([0; SIGHTS.len()])
    }
}

#[derive(Default)]
pub(crate) struct Referee {
    pub(crate) broken: Option<(Invariant, Instant)>,
    pub(crate) seen: Counts,
    pub(crate) paths: [PathRecord; MAX_PATHS],
    pub(crate) progress: [ProgressRecord; MAX_PATHS],
    pub(crate) pathless_since: Option<Instant>,
    /// For how long, since a path was last usable, the outlook has been [`Outlook::Inaccessible`].
    inaccessible_for: Duration,
    /// The part of that during which requests waited.
    waited_for: Duration,
    /// Until when requests that back off may hold up the requeue list.
    backoff_until: Instant,
    /// Until when the timer worker may not have noticed the deadlines that a reset has set.
    unnoticed_until: Instant,
    /// For how long packets and witnesses have held fences up, which outranks `io_deadline`.
    overruled_for: Duration,
}

impl Referee {
    pub(crate) fn saw(&mut self, sight: Sight) {
        self.seen.0[sight as usize] += 1;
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

impl Controller {
    pub(crate) fn is_attached(&self) -> bool {
        self.namespace.path.is_some()
    }

    fn is_verified(&self, now: Instant) -> bool {
        self.path_state(now).verified
    }

    fn is_usable(&self, now: Instant) -> bool {
        let state = self.path_state(now);
        state.verified
            && matches!(
                state.ana,
                Some(AnaState::Optimized | AnaState::NonOptimized)
            )
    }

    pub(crate) fn is_responsive(&self, now: Instant) -> bool {
        self.is_usable(now) && !self.silent
    }
}

impl World {
    pub(crate) fn require(&mut self, invariant: Invariant, holds: bool) {
        if !holds {
            self.referee.broken.get_or_insert((invariant, self.now));
        }
    }

    fn path_outlook(&self, path: usize) -> Option<Outlook> {
        let (limits, now) = (self.plan.timeouts, self.now);
        let (controller, record) = (&self.controllers[path], &self.referee.paths[path]);
        controller.is_attached().then(|| {
            if controller.is_usable(now) {
                Outlook::Usable
            } else if record.ran_out(limits.loss, now).is_some() {
                Outlook::Lingering
            } else if record.ran_out(limits.fast_fail, now).is_some() {
                Outlook::OutOfTime
            } else if controller.is_verified(now) {
                Outlook::Inaccessible
            } else if record.connection.overdue {
                Outlook::OutOfTime
            } else if record.connection.failed_scans > 0 {
                Outlook::Inaccessible
            } else {
                Outlook::Reconnecting
            }
        })
    }

    fn outlook(&self) -> Outlook {
        let outlooks = (0..self.plan.paths).filter_map(|path| self.path_outlook(path));
        let gone_for = self.now - self.referee.pathless_since.unwrap_or(self.now);
        match outlooks.max().unwrap_or(Outlook::Lingering) {
            Outlook::Lingering if gone_for >= self.plan.removal_delay => Outlook::OutOfTime,
            outlook => outlook,
        }
    }

    pub(crate) fn note_attempt(&mut self, path: usize) {
        let due = self.referee.paths[path].attempt_due;
        self.require(Invariant::DeadlinesHold, due.is_none_or(|d| self.now <= d));
        let record = &self.referee.paths[path];
        if record.has_connected && record.down_since.is_none() {
            self.referee.unnoticed_until = self.now + SLACK;
        }
        self.referee.paths[path].attempting(self.now, self.plan.timeouts.loss);
    }

    pub(crate) fn note_loss(&mut self, path: usize) {
        let record = &mut self.referee.paths[path];
        if record.connection.scanned {
            record.lost(self.now);
        } else {
            record.relapsed(self.now);
            self.referee.saw(Sight::Relapse);
        }
    }

    pub(crate) fn note_backoff(&mut self, request: Request, delay: Duration) {
        self.require(Invariant::DeadlinesHold, delay <= LONGEST_BACKOFF);
        self.tasks[request.task].history.parked_since = self.now;
        if !delay.is_zero() {
            self.referee.backoff_until = self.now + LONGEST_BACKOFF * 2;
        }
    }

    /// Takes the `volume` that Identify has found, if it succeeded.
    pub(crate) fn check_scan(&mut self, path: usize, sent: Instant, volume: Option<u32>) {
        let record = &mut self.referee.paths[path];
        let outage = record.was_down_since.zip(self.plan.timeouts.fast_fail);
        let too_late = outage.is_some_and(|(since, limit)| self.now >= since + limit);
        let record = &mut record.connection;
        record.scanned = true;
        record.has_identified = volume.map_or(record.has_identified, |found| found == OWN_VOLUME);
        record.overdue = too_late && !record.has_identified;
        if volume == Some(OWN_VOLUME) {
            record.failed_scans = 0;
            record.unchecked_since.take_if(|since| *since <= sent);
            return;
        }
        if record.failed_scans == 0 {
            record.scans_fail_since = self.now;
        }
        record.failed_scans += 1;
        // The waits double from 100 ms to 1 s. Events and errors of I/O may add a few scans.
        let secs = (self.now - record.scans_fail_since).as_secs();
        let is_paced = u64::from(record.failed_scans) <= 10 + secs;
        self.require(Invariant::AdminCommandsBackOff, is_paced);
    }

    fn transition_time(&self) -> Duration {
        match self.plan.transition_secs {
            0 => seconds(10),
            secs => seconds(secs.into()),
        }
    }

    pub(crate) fn check_ana_read(&mut self, path: usize, state: Option<AnaState>) {
        let (has_path, now) = (self.controllers[path].is_attached(), self.now);
        let (serves, transition) = (
            self.controllers[path].is_usable(now),
            self.transition_time(),
        );
        let record = &mut self.referee.paths[path].connection;
        if record.ana_reads.0 != now.0.as_secs() {
            record.ana_reads = (now.0.as_secs(), 0);
        }
        record.ana_reads.1 += 1;
        record.unreadable_since = state
            .is_none()
            .then(|| record.unreadable_since.unwrap_or(now));
        if state.is_some() {
            record.ana = state;
            let is_changing = has_path && state == Some(AnaState::Change);
            record.changing_since = is_changing.then(|| record.changing_since.unwrap_or(now));
        }
        let (is_paced, is_late) = (
            record.ana_reads.1 <= MAX_ANA_READS_A_SECOND,
            record.must_end,
        );
        let has_lasted =
            |since: Option<Instant>| since.is_some_and(|at| now - at >= transition * 2);
        record.must_end =
            (has_lasted(record.unreadable_since) && !serves) || has_lasted(record.changing_since);
        self.require(Invariant::AdminCommandsBackOff, is_paced);
        self.require(Invariant::DeadlinesHold, !is_late);
    }

    /// A fence ends, which must be no later than its proof, or than the target's timers require.
    pub(crate) fn check_release(&mut self, session: usize, ending: Ending) {
        let ((closed, quiet), timer) = (self.target.ending(session), self.plan.fence_timer());
        let association = &self.associations[session];
        let by_timer = quiet + timer;
        self.referee.overruled_for += self.now - (closed + timer);
        let by_witness = association.existed_at.map(|at| at + WITNESS_TIME);
        let due = match association.proved_at {
            Some(at) => at.max(closed),
            None => by_timer.max(by_witness.unwrap_or_default()),
        };
        self.referee.saw(sight_of(ending));
        self.require(Invariant::DeadlinesHold, self.now <= due + QUICK_SLACK);
    }

    pub(crate) fn check_choice(&mut self, path: usize) {
        let (chosen, now) = (&self.controllers[path], self.now);
        let erred_within = |path: usize, time| {
            let last = self.referee.paths[path].last_path_error;
            last.is_some_and(|at| now - at < time)
        };
        let mut responsive =
            (0..self.plan.paths).filter(|p| self.controllers[*p].is_responsive(now));
        let is_outranked = match chosen.silent {
            true => responsive.next().is_some(),
            false => {
                let is_sound = |other: usize| {
                    !erred_within(other, FAULTY_TIME[1])
                        && self.referee.progress[other].last_loss.is_none()
                };
                // A path that has lost I/O is cleared of its errors too when it carries such I/O.
                let is_cleared = self.referee.progress[path].last_loss.is_some();
                erred_within(path, FAULTY_TIME[0]) && !is_cleared && responsive.any(is_sound)
            }
        };
        let ana = self.referee.paths[path].connection.ana;
        let is_served = matches!(ana, Some(AnaState::Optimized | AnaState::NonOptimized));
        let is_drained = chosen
            .namespace
            .path
            .as_ref()
            .is_some_and(|own| own.is_drained);
        let is_fit = chosen.is_usable(now) && is_served && !is_outranked && !is_drained;
        self.require(Invariant::OnlyFitPathsAreChosen, is_fit);
    }

    /// The request has been sent on `path`.
    fn note_on_path(&mut self, path: usize, request: Request) {
        let is_read = matches!(request.operation, Operation::Read { .. });
        self.tasks[request.task].history.reading = is_read.then_some((path, self.now));
    }

    /// The request reached `path` and was not sent. If a path error of another request has stopped
    /// the path, this one forgets the delay that a CRD asked for.
    pub(crate) fn note_turned_away(&mut self, path: usize, request: Request) {
        let history = &mut self.tasks[request.task].history;
        history.reading = None;
        if self.referee.paths[path]
            .connection
            .unchecked_since
            .is_some()
        {
            history.not_before = None;
        }
    }

    pub(crate) fn check_send(&mut self, path: usize, session: usize, request: Request) {
        self.note_on_path(path, request);
        let is_checked = self.referee.paths[path]
            .connection
            .unchecked_since
            .is_none();
        self.require(Invariant::OnlyFitPathsAreChosen, is_checked);
        let history = &mut self.tasks[request.task].history;
        history.sends += 1;
        let too_soon = |(asker, at)| asker == session && self.now < at;
        let failovers = 8 + (self.now - history.submitted).div_duration_f32(LONGEST_BACKOFF) as u32;
        let allowed = history.sends <= failovers * (self.plan.rules.max_retries + 1)
            && !history.do_not_retry
            && !history.not_before.is_some_and(too_soon);
        self.require(Invariant::RetriesKeepTheRules, allowed);
    }

    pub(crate) fn note_error(
        &mut self,
        path: usize,
        session: usize,
        request: Request,
        status: Status,
    ) {
        let history = &mut self.tasks[request.task].history;
        history.do_not_retry |= status.dnr();
        let record = &mut self.referee.paths[path];
        if status.is_ana_error() {
            record.connection.ana = None;
        } else if status.is_path_error() {
            record.last_path_error = Some(self.now);
            record.connection.unchecked_since = Some(self.now);
        }
        if status.is_path_error() {
            history.path_errors += 1;
        } else if status.kind() != Status::AUTH_REQUIRED {
            history.other_errors += 1;
        }
        if let Some(index) = usize::from(status.crd()).checked_sub(1) {
            let delay = millis(self.plan.rules.delays_ms[index]);
            history.not_before = Some((session, self.now + delay));
        }
    }

    pub(crate) fn check_io_deadline(&mut self, request: Request) {
        let age = self.now - self.tasks[request.task].history.submitted;
        let is_kept = |limit| age <= limit + self.referee.overruled_for;
        self.require(
            Invariant::IoEndsByItsDeadline,
            self.plan.deadline.is_none_or(is_kept),
        );
    }

    pub(crate) fn check_failure(&mut self, request: Request, failure: Failure) {
        let history = &self.tasks[request.task].history;
        let is_append = matches!(request.operation, Operation::Append { .. });
        // If `fast_io_fail_tmo` and `ctrl_loss_tmo` pass at the same instant, either may act first.
        let fails_fast = |(controller, record): (&Controller, &PathRecord)| {
            controller.state() == State::Connecting
                && record
                    .ran_out(self.plan.timeouts.fast_fail, self.now)
                    .is_some()
        };
        let fails_fast = self
            .controllers
            .iter()
            .zip(&self.referee.paths)
            .any(fails_fast);
        let is_unidentified = |record: &PathRecord| record.connection.overdue;
        let (sight, has_cause) = match (failure, self.outlook()) {
            (Failure::InDoubt, _) => (Sight::FailedInDoubt, is_append && history.was_lost),
            (Failure::Status, _) if is_append => (
                Sight::FailedByStatus,
                history.path_errors + history.other_errors > 0 || history.was_aborted,
            ),
            (Failure::Status, _) => (
                Sight::FailedByStatus,
                history.do_not_retry || history.other_errors > self.plan.rules.max_retries,
            ),
            (Failure::Overdue, _) => {
                let age = self.now - history.submitted;
                let is_late = |limit| age >= (limit - self.plan.recovery_time()) / 2;
                (
                    Sight::FailedByDeadline,
                    self.plan.deadline.is_some_and(is_late),
                )
            }
            (Failure::Refused, _) => {
                let (limit, age) = (self.plan.inaccessible_limit, self.now - history.submitted);
                let is_late = limit.is_some_and(|limit| age >= limit.max(self.transition_time()));
                (Sight::FailedByRefusals, is_late)
            }
            (Failure::NoPath, Outlook::Inaccessible) => {
                let (limit, time) = (self.plan.inaccessible_limit, self.referee.inaccessible_for);
                (Sight::FailedInaccessible, limit.is_some_and(|l| time >= l))
            }
            (Failure::NoPath, Outlook::OutOfTime)
                if self.referee.paths.iter().any(is_unidentified) =>
            {
                (Sight::FailedUnidentified, true)
            }
            (Failure::NoPath, Outlook::Lingering) => (Sight::FailedOutOfTime, fails_fast),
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
        let is_waiting = !self.head.waiting.is_empty() && self.referee.backoff_until <= self.now;
        let is_closing = |controller: &Controller| {
            matches!(controller.state(), State::Resetting | State::Deleting)
        };
        let is_closing = self.controllers.iter().any(is_closing);
        let is_unchecked = |c: &Controller| c.state() == State::Live && !c.is_verified(self.now);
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
                limit.is_none_or(|limit| referee.waited_for <= limit + SLACK)
            }
            Outlook::OutOfTime => is_closing || next <= referee.unnoticed_until,
            Outlook::Reconnecting | Outlook::Lingering => true,
        };
        self.require(Invariant::DeadlinesHold, may_wait || !is_waiting);
    }

    fn check_controller(&mut self, path: usize) {
        let (controller, record) = (&self.controllers[path], &mut self.referee.paths[path]);
        let since = record.responsive_since.unwrap_or(self.now);
        record.responsive_since = controller.is_responsive(self.now).then_some(since);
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
        let is_stalled = self.controllers[path].is_verified(now)
            && now < port.silent_until
            && now - sent.max(port.silent_since) >= READ_STALL_LIMIT;
        let could_serve = |other: usize| {
            let since = self.referee.paths[other].responsive_since;
            other != path && since.is_some_and(|since| now - since > SLACK)
        };
        let is_neglected = is_stalled && (0..self.plan.paths).any(could_serve);
        self.require(Invariant::ReadsLeaveSilentPaths, !is_neglected);
    }
}
