// SPDX-License-Identifier: GPL-2.0

//! What becomes of a command: the one place that rules on complete, retry, fail over or fence.

use crate::{
    command::{
        Defect,
        Outcome, //
    },
    status::{
        BlockError,
        Status, //
    },
    time::millis,
};
use core::time::Duration;

/// How often one I/O may be sent to a path before it fails, so that bad paths cannot pass it back
/// and forth for ever.
pub const MAX_FAILOVERS: u32 = 32;

/// What to do with a block request.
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
    /// The most retries.
    pub max_retries: u32,
    /// The delays that a status can ask for.
    pub delays_ms: [u32; 3],
}

impl RetryRules {
    /// Rules on a request that has been retried `retries` times on this path. `changes_medium`
    /// holds for writes, discards and writes of zeroes, but not for flushes.
    pub fn decide(&self, outcome: Outcome, changes_medium: bool, retries: u32) -> Disposition {
        let status = match outcome {
            Outcome::Unknown if changes_medium => return Disposition::Fence,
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

/// How long an I/O that has failed over `attempts` times waits before the next, or `None` if it has
/// had its last. The first few do not wait.
pub fn failover_delay(attempts: u32) -> Option<Duration> {
    (attempts < MAX_FAILOVERS).then(|| millis(10 * attempts.saturating_sub(2)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Reply;

    const RULES: RetryRules = RetryRules {
        max_retries: 2,
        delays_ms: [100, 200, 300],
    };

    fn answered(status: Status, retries: u32) -> Disposition {
        RULES.decide(Outcome::Answered(Reply::new(status, 0)), true, retries)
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
        assert_eq!(failover_delay(1), Some(Duration::ZERO));
        assert_eq!(failover_delay(MAX_FAILOVERS), None);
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
}
