// SPDX-License-Identifier: GPL-2.0

//! What becomes of a command: the one place that rules on complete, retry, fail over or fence.
//!
//! [`Retries::judge`] rules on block requests, and [`SyncRetries`] on the driver's own commands.

use super::{
    fence::InDoubt,
    multipath::Rank, //
};
use crate::{
    command::{
        Defect,
        Outcome,
        Reply, //
    },
    status::{
        BlockError,
        Status, //
    },
    time::{
        millis,
        Instant, //
    },
};
use core::time::Duration;

/// How many times the driver sends an I/O command of its own, to one path or to several.
const MAX_SYNC_ATTEMPTS: u32 = 4;

/// A request that waits to be retried is looked at this often, so that it leaves a path that fails.
const RETRY_POLL_INTERVAL: Duration = millis(50);

/// How often a request is offered to a queue that had no room for it.
const NO_ROOM_DELAY: Duration = millis(3);

/// What a command's outcome alone calls for. [`Retries::judge`] adds the exceptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// It is done.
    Succeed,
    /// It has failed for good.
    Fail(BlockError),
    /// Send it on the same path again, no sooner than this.
    Retry(Duration),
    /// Choose a path again, at once.
    FailOver,
    /// Stop using this path until its ANA state has been read, and fail over.
    FailOverForAna,
    /// Prefer other paths for a while, and fail over.
    FailOverForPathError,
    /// Neither retry nor fail it until the old controller cannot run it. Then fail over.
    Fence,
}

/// The limits on retrying a command on one path.
#[derive(Clone, Copy, Debug)]
pub struct RetryRules {
    /// The `max_retries` parameter.
    pub max_retries: u32,
    /// The delays that a status selects with its CRD field (CRDT1 to CRDT3).
    pub delays_ms: [u32; 3],
}

impl RetryRules {
    /// Rules on a request that has been retried `retries` times on this path. `changes_medium`
    /// holds for writes, discards and writes of zeroes, but not for flushes.
    pub fn decide(&self, outcome: Outcome, changes_medium: bool, retries: u32) -> Disposition {
        let status = match outcome {
            _ if must_fence(outcome, changes_medium) => return Disposition::Fence,
            Outcome::Unknown | Outcome::NotSent => return Disposition::FailOver,
            Outcome::Answered(reply) => reply.status,
        };
        match status.block_error() {
            None => Disposition::Succeed,
            Some(error) if status.dnr() => Disposition::Fail(error),
            Some(_) if status.is_ana_error() => Disposition::FailOverForAna,
            Some(_) if status.is_path_error() => Disposition::FailOverForPathError,
            Some(error) => self
                .delay(status, retries)
                .map_or(Disposition::Fail(error), Disposition::Retry),
        }
    }

    /// How long to wait before a command that failed with `status` is retried, if it may be.
    pub fn delay(&self, status: Status, retries: u32) -> Option<Duration> {
        let index = usize::from(status.crd()).checked_sub(1);
        let delay = index.and_then(|index| self.delays_ms.get(index));
        (!status.dnr() && retries < self.max_retries).then(|| millis(*delay.unwrap_or(&0)))
    }
}

/// Whether nobody may hear of a command until the fence has ended, as it could still change data.
#[must_use]
pub fn must_fence(outcome: Outcome, changes_medium: bool) -> bool {
    outcome == Outcome::Unknown && changes_medium
}

/// Whether the target demands authentication anew, which a new association can give it.
#[must_use]
pub fn credentials_lapsed(outcome: Outcome, has_secret: bool) -> bool {
    matches!(outcome, Outcome::Answered(reply)
        if has_secret && reply.status.kind() == Status::AUTH_REQUIRED && !reply.status.dnr())
}

/// Narrows what the retry rules allow for an append that ended with `outcome`.
///
/// Running an append twice stores its data twice, so it is sent again only if it cannot have run.
/// [`Disposition::Fence`] stays, but must end in a failure.
pub fn for_append(disposition: Disposition, outcome: Outcome) -> Disposition {
    let Outcome::Answered(reply) = outcome else {
        return disposition;
    };
    let has_not_run = reply.status.is_ana_error()
        || reply.defect == Some(Defect::UnreachableData)
        || reply.status.kind() == Status::NAMESPACE_NOT_READY;
    match disposition {
        Disposition::Succeed => disposition,
        _ if has_not_run => disposition,
        _ => Disposition::Fail(reply.status.block_error().unwrap_or(BlockError::Io)),
    }
}

/// What running a block request twice, or late, would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing: it is a read or a flush.
    Harmless,
    /// Undo a later write: it is a write, a discard, a write of zeroes or zone management.
    Overwrites,
    /// Store its data twice: it is a Zone Append.
    Appends,
}

/// A block request that has come back from its queue.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// What it does.
    pub effect: Effect,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether its controller has a `dhchap_secret`.
    pub has_secret: bool,
    /// Whether the host has asked the target to abort it, as it had timed out.
    pub timed_out: bool,
    /// Whether its abort [`was_immediate`](super::abort::was_immediate).
    pub is_stopped: bool,
}

/// A Path Related Status (Base Specification 2.2, section 4.2.3), for
/// [`PathHealth::command_failed`](super::path::PathHealth::command_failed).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathFault {
    /// Asymmetric Access Inaccessible, Persistent Loss or Transition.
    Ana,
    /// Any other.
    PathError,
}

/// What to do with a block request.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// End it with success.
    Complete,
    /// End it with this error.
    Fail(BlockError),
    /// Requeue it on its path for this time. See [`Retries::wait`].
    Retry(Duration),
    /// Give its bios back to the head.
    FailOver,
    /// Fail the association, so that the next one authenticates, and fail over.
    Reauthenticate,
    /// Give its bios to [`Fence::hold`](super::fence::Fence::hold).
    Fence(InDoubt),
}

/// What to do about a block request and its path.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Ruling {
    /// Report this to the path first, or the bios would come straight back to it.
    pub fault: Option<PathFault>,
    /// Report [`Loss::Timeout`](super::path::Loss::Timeout) to the path first.
    pub aborted: bool,
    /// Scan after [`scan::LATER`](super::scan::LATER): the namespace is write protected, of which
    /// no event need have told.
    pub rescan_later: bool,
    /// What becomes of the request.
    pub action: Action,
}

/// A block request for which its queue has no free entry, or no memory or DMA mapping.
#[derive(Clone, Copy, Debug)]
pub struct NoRoom {
    /// Its controller's `io_timeout`.
    pub timeout: Duration,
    /// The `max_retries` parameter.
    pub max_retries: u32,
    /// Whether it is a user's command, which ends rather than being retried.
    pub is_passthrough: bool,
}

/// What to do with a request for which there was [`NoRoom`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum NoRoomAction {
    /// Requeue it on its path for this time.
    Requeue(Duration),
    /// Give its bios back to the head.
    FailOver,
    /// End it with an I/O error.
    Fail,
}

/// How long a request has been kept out of its queue. It is small, as every request has room for one.
#[derive(Clone, Copy, Debug)]
struct RoomWait {
    /// The uptime, which wraps.
    since_ms: u32,
    has_timed_out: bool,
}

/// The retries of one request on one path. The default has had none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    count: u32,
    not_before: Instant,
    room_wait: Option<RoomWait>,
}

impl Retries {
    /// How long to requeue the request instead of sending it, if its CRD delay is still running.
    #[inline]
    #[must_use]
    pub fn wait(&self, now: impl FnOnce() -> Instant) -> Option<Duration> {
        if self.count == 0 {
            return None;
        }
        let left = self.not_before - now();
        (!left.is_zero()).then(|| RETRY_POLL_INTERVAL.min(left))
    }

    /// Rules on a request that its queue did not take. Each requeue restarts the block layer's
    /// timer, so this keeps the time. If it also returns `true`, the wait has just timed out: report
    /// [`Loss::Timeout`](super::path::Loss::Timeout) to the path first.
    ///
    /// `other` gives the best rank of the head's other paths. A request moves only at its first
    /// timeout and to a path that is not demoted, so a shortage on all paths cannot keep it moving.
    pub fn no_room(
        &mut self,
        refusal: NoRoom,
        other: impl FnOnce() -> Option<Rank>,
        now: Instant,
    ) -> (NoRoomAction, bool) {
        // CAST: Only differences are used.
        let now_ms = now.0.as_millis() as u32;
        let wait = self.room_wait.get_or_insert(RoomWait {
            // Rounded up, so that no wait ends before its time.
            since_ms: now_ms.wrapping_add((now.0.subsec_nanos() % 1_000_000 != 0).into()),
            has_timed_out: false,
        });
        let waited = match now_ms.wrapping_sub(wait.since_ms) {
            u32::MAX => Duration::ZERO,
            count => millis(count),
        };
        let attempts = refusal.max_retries.saturating_add(1);
        let times_out = waited >= refusal.timeout && !wait.has_timed_out;
        wait.has_timed_out |= times_out;
        let may_leave =
            || refusal.is_passthrough || other().is_some_and(|rank| rank < Rank::Faulty);
        let action = if times_out && may_leave() {
            NoRoomAction::FailOver
        } else if waited >= refusal.timeout.saturating_mul(attempts) {
            NoRoomAction::Fail
        } else {
            NoRoomAction::Requeue(NO_ROOM_DELAY)
        };
        (action, times_out)
    }

    /// Rules on an attempt. The driver completes a success itself, unless it is an append's.
    pub fn judge(&mut self, rules: RetryRules, attempt: Attempt, now: Instant) -> Ruling {
        let Attempt {
            effect,
            outcome,
            has_secret,
            timed_out,
            is_stopped,
        } = attempt;
        self.room_wait = None;
        let outcome = match outcome {
            Outcome::Unknown if is_stopped => {
                Outcome::Answered(Reply::new(Status::ABORT_REQUESTED, 0))
            }
            other => other,
        };
        // A target may set DNR on the status that the host itself has asked for.
        let aborted = matches!(outcome, Outcome::Answered(reply)
            if (timed_out || is_stopped) && reply.status.kind() == Status::ABORT_REQUESTED);
        let mut disposition = match aborted {
            true => Disposition::FailOver,
            false => rules.decide(outcome, effect != Effect::Harmless, self.count),
        };
        let fault = match disposition {
            Disposition::FailOverForAna => Some(PathFault::Ana),
            Disposition::FailOverForPathError => Some(PathFault::PathError),
            _ => None,
        };
        if effect == Effect::Appends {
            disposition = for_append(disposition, outcome);
        }
        let action = match disposition {
            _ if credentials_lapsed(outcome, has_secret) => Action::Reauthenticate,
            Disposition::Succeed => Action::Complete,
            Disposition::Fail(error) => Action::Fail(error),
            Disposition::Retry(delay) => {
                (self.count, self.not_before) = (self.count + 1, now + delay);
                Action::Retry(RETRY_POLL_INTERVAL.min(delay))
            }
            Disposition::FailOver
            | Disposition::FailOverForAna
            | Disposition::FailOverForPathError => Action::FailOver,
            Disposition::Fence => Action::Fence(InDoubt::new(effect != Effect::Appends)),
        };
        let rescan_later = matches!(outcome, Outcome::Answered(reply)
            if reply.status.kind() == Status::WRITE_PROTECTED);
        Ruling {
            fault,
            aborted,
            rescan_later,
            action,
        }
    }
}

/// What to do about an I/O command of the driver's own and its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SyncRuling {
    /// Report this to the path.
    pub fault: Option<PathFault>,
    /// Choose a path and send the command again.
    pub repeat: bool,
}

/// The attempts at one I/O command of the driver's own, such as a reservation or a zone report.
#[derive(Clone, Copy, Debug, Default)]
pub struct SyncRetries {
    attempts: u32,
}

impl SyncRetries {
    /// Rules on an attempt. Unless the command `only_reads`, it is repeated only if it has not run.
    pub fn judge(&mut self, outcome: Outcome, only_reads: bool) -> SyncRuling {
        self.attempts = self.attempts.saturating_add(1);
        let (fault, may_repeat) = match outcome {
            Outcome::NotSent => (None, true),
            Outcome::Unknown => (None, only_reads),
            Outcome::Answered(Reply { status, .. }) => {
                let may_retry = !status.dnr() && !status.is_success();
                if status.is_ana_error() {
                    (Some(PathFault::Ana), may_retry)
                } else {
                    let fault = status.is_path_error().then_some(PathFault::PathError);
                    (fault, may_retry && only_reads)
                }
            }
        };
        SyncRuling {
            fault,
            repeat: may_repeat && self.attempts < MAX_SYNC_ATTEMPTS,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: RetryRules = RetryRules {
        max_retries: 2,
        delays_ms: [100, 200, 300],
    };

    fn answered(status: Status, retries: u32) -> Disposition {
        RULES.decide(Outcome::Answered(Reply::new(status, 0)), true, retries)
    }

    const NO_ROOM: NoRoom = NoRoom {
        timeout: millis(1000),
        max_retries: 2,
        is_passthrough: false,
    };

    /// Refuses a request from `start` on. Tells how and when that ends, and how often it timed out.
    fn refuse(
        retries: &mut Retries,
        refusal: NoRoom,
        other: impl Fn(u32) -> Option<Rank>,
        start: u32,
    ) -> (NoRoomAction, u32, u32) {
        let mut timeouts = 0;
        for now in (start..60_000).step_by(10) {
            let (action, times_out) = retries.no_room(refusal, || other(now), Instant(millis(now)));
            timeouts += u32::from(times_out);
            if action != NoRoomAction::Requeue(NO_ROOM_DELAY) {
                return (action, now, timeouts);
            }
        }
        panic!("it was requeued for ever");
    }

    #[test]
    fn a_wait_for_room_ends_on_a_better_path_or_in_an_error() {
        use NoRoomAction::{
            Fail,
            FailOver, //
        };
        let end = |refusal, rank| refuse(&mut Retries::default(), refusal, |_| rank, 0);
        assert_eq!(end(NO_ROOM, Some(Rank::NonOptimized)), (FailOver, 1000, 1));
        for other in [None, Some(Rank::Faulty), Some(Rank::Silent)] {
            assert_eq!(end(NO_ROOM, other), (Fail, 3000, 1));
        }
        let (mut users, mut once) = (NO_ROOM, NO_ROOM);
        (users.is_passthrough, once.max_retries) = (true, 0);
        assert_eq!(end(users, None), (FailOver, 1000, 1));
        assert_eq!(end(once, None), (Fail, 1000, 1));
    }

    #[test]
    fn the_end_of_another_paths_demotion_does_not_move_a_request() {
        let other = |now| Some([Rank::Faulty, Rank::Optimized][usize::from(now > 1500)]);
        let end = refuse(&mut Retries::default(), NO_ROOM, other, 0);
        assert_eq!(end, (NoRoomAction::Fail, 3000, 1));
    }

    #[test]
    fn a_wait_for_room_never_times_out_early() {
        let (mut retries, start) = (Retries::default(), Instant(Duration::from_micros(900)));
        let mut times_out = |after| retries.no_room(NO_ROOM, || None, start + after).1;
        assert!(!times_out(Duration::ZERO));
        assert!(!times_out(NO_ROOM.timeout - Duration::from_micros(500)));
        assert!(times_out(NO_ROOM.timeout + millis(1)));
    }

    #[test]
    fn a_request_that_was_sent_waits_for_room_anew() {
        let (mut retries, start) = (Retries::default(), Instant::default());
        let _ = retries.no_room(NO_ROOM, || None, start);
        let attempt = Attempt {
            effect: Effect::Harmless,
            outcome: Outcome::Answered(Reply::new(Status::INTERNAL, 0)),
            has_secret: false,
            timed_out: false,
            is_stopped: false,
        };
        let _ = retries.judge(RULES, attempt, start);
        let end = refuse(&mut retries, NO_ROOM, |_| None, 5000);
        assert_eq!(end, (NoRoomAction::Fail, 8000, 1));
    }

    #[test]
    fn only_a_change_of_unknown_outcome_is_fenced() {
        assert_eq!(RULES.decide(Outcome::Unknown, true, 9), Disposition::Fence);
        assert_eq!(
            RULES.decide(Outcome::Unknown, false, 9),
            Disposition::FailOver
        );
        assert_eq!(
            RULES.decide(Outcome::NotSent, true, 9),
            Disposition::FailOver
        );
    }

    #[test]
    fn dnr_is_final_even_for_a_path_error() {
        assert_eq!(
            answered(Status::ANA_INACCESSIBLE, 0),
            Disposition::FailOverForAna
        );
        assert_eq!(
            answered(Status::INTERNAL_PATH_ERROR, 9),
            Disposition::FailOverForPathError
        );
        let fatal = answered(Status::INTERNAL_PATH_ERROR.with_dnr(), 0);
        assert!(matches!(fatal, Disposition::Fail(_)));
    }

    #[test]
    fn retries_wait_as_asked_and_run_out() {
        let busy = Status::NAMESPACE_NOT_READY;
        assert_eq!(answered(busy, 0), Disposition::Retry(Duration::ZERO));
        assert_eq!(
            answered(busy.with_crd(3), 1),
            Disposition::Retry(millis(300))
        );
        assert!(matches!(answered(busy, 2), Disposition::Fail(_)));
    }

    #[test]
    fn an_append_is_repeated_only_if_it_has_not_run() {
        let rules = RetryRules {
            max_retries: 5,
            delays_ms: [0; 3],
        };
        let decide = |outcome| for_append(rules.decide(outcome, true, 0), outcome);
        let answered = |status| decide(Outcome::Answered(Reply::new(status, 0)));
        assert_eq!(decide(Outcome::NotSent), Disposition::FailOver);
        assert_eq!(decide(Outcome::Unknown), Disposition::Fence);
        assert_eq!(answered(Status::SUCCESS), Disposition::Succeed);
        assert_eq!(
            answered(Status::ANA_TRANSITION),
            Disposition::FailOverForAna
        );
        assert!(matches!(
            answered(Status::NAMESPACE_NOT_READY),
            Disposition::Retry(_)
        ));
        for status in [Status::INTERRUPTED, Status::TRANSIENT_TRANSPORT_ERROR] {
            assert!(matches!(answered(status), Disposition::Fail(_)));
        }
        for status in [Status::INTERNAL, Status::INTERNAL_PATH_ERROR] {
            assert!(matches!(answered(status), Disposition::Fail(_)));
        }
    }

    #[test]
    fn a_failed_request_also_tells_about_its_path() {
        let judge = |effect, status| {
            let outcome = Outcome::Answered(Reply::new(status, 0));
            let attempt = Attempt {
                effect,
                outcome,
                has_secret: false,
                timed_out: false,
                is_stopped: false,
            };
            Retries::default().judge(RULES, attempt, Instant::default())
        };
        let append = judge(Effect::Appends, Status::INTERNAL_PATH_ERROR);
        assert!(matches!(append.action, Action::Fail(_)) && !append.rescan_later);
        assert_eq!(append.fault, Some(PathFault::PathError));
        assert!(judge(Effect::Overwrites, Status::WRITE_PROTECTED.with_dnr()).rescan_later);
        assert_eq!(
            judge(Effect::Harmless, Status::AUTH_REQUIRED).action,
            Action::Retry(Duration::ZERO)
        );
    }

    #[test]
    fn a_command_that_the_host_aborted_fails_over_unless_it_is_an_append() {
        let judge = |effect, timed_out| {
            let status = Status::ABORT_REQUESTED.with_dnr();
            let attempt = Attempt {
                effect,
                outcome: Outcome::Answered(Reply::new(status, 0)),
                has_secret: false,
                timed_out,
                is_stopped: false,
            };
            Retries::default().judge(RULES, attempt, Instant::default())
        };
        let write = judge(Effect::Overwrites, true);
        assert_eq!((write.action, write.aborted), (Action::FailOver, true));
        for ruling in [judge(Effect::Appends, true), judge(Effect::Harmless, false)] {
            assert!(matches!(ruling.action, Action::Fail(_)));
        }
    }

    #[test]
    fn a_command_of_the_driver_is_repeated_only_if_that_is_harmless() {
        let sends = |outcome, only_reads| {
            let mut retries = SyncRetries::default();
            (1..)
                .find(|_| !retries.judge(outcome, only_reads).repeat)
                .unwrap()
        };
        let answer = |status| Outcome::Answered(Reply::new(status, 0));
        for (outcome, read, change) in [
            (Outcome::NotSent, 4, 4),
            (Outcome::Unknown, 4, 1),
            (answer(Status::SUCCESS), 1, 1),
            (answer(Status::ANA_TRANSITION), 4, 4),
            (answer(Status::ANA_TRANSITION.with_dnr()), 1, 1),
            (answer(Status::INTERNAL_PATH_ERROR), 4, 1),
        ] {
            assert_eq!(
                (sends(outcome, true), sends(outcome, false)),
                (read, change)
            );
        }
    }
}
