// SPDX-License-Identifier: GPL-2.0

//! A bio that paths keep giving back: how long it backs off, and when it fails.
//!
//! No count of attempts ends it, as a target may take any time over a takeover. Only the user's
//! `inaccessible_tmo` does.

use super::ana::transition_time;
use crate::time::{
    millis,
    seconds,
    Instant, //
};
use core::time::Duration;

/// The back-off after the second failover that is counted here. It doubles with each further one.
const FIRST_BACKOFF: Duration = millis(10);
const LONGEST_BACKOFF: Duration = millis(300);

/// The most that one attempt adds to [`Failovers::refused_for`]. A longer one has waited for a
/// fence or a reconnect, which other timers limit.
const LONGEST_ATTEMPT: Duration = seconds(1);

/// How long paths may keep refusing a bio, given `inaccessible_tmo` and ANATT.
pub fn refusal_limit(inaccessible: Option<Duration>, transition_secs: u8) -> Option<Duration> {
    inaccessible.map(|limit| limit.max(transition_time(transition_secs)))
}

/// What becomes of a bio that a path has given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// Put it on the requeue list, and run the requeue work after this time.
    Requeue(Duration),
    /// Fail it.
    Fail,
}

/// The failovers of one bio. The default has had none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failovers {
    count: u32,
    last: Instant,
    refused_for: Duration,
}

impl Failovers {
    /// Reports that a path has given the bio back. `limit` is the [`refusal_limit`].
    pub fn returned(&mut self, limit: Option<Duration>, now: Instant) -> Action {
        if self.count != 0 {
            let attempt = LONGEST_ATTEMPT.min(now - self.last);
            self.refused_for = self.refused_for.saturating_add(attempt);
        }
        (self.count, self.last) = (self.count.saturating_add(1), now);
        match limit {
            Some(limit) if self.refused_for >= limit => Action::Fail,
            _ => Action::Requeue(self.backoff()),
        }
    }

    fn backoff(&self) -> Duration {
        self.count
            .checked_sub(2)
            .map_or(Duration::ZERO, |doublings| {
                LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << doublings.min(16)))
            })
    }

    /// How much longer the bio must stay on the requeue list, whatever else runs the work.
    pub fn wait(&self, now: Instant) -> Duration {
        self.last + self.backoff() - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the bio back as soon as it may go, each attempt taking `attempt`. Tells when it fails.
    fn failure_time(limit: Option<Duration>, attempt: Duration) -> Option<Duration> {
        let (mut failovers, mut now) = (Failovers::default(), Instant::default());
        while now.0 < seconds(3600) {
            match failovers.returned(limit, now) {
                Action::Requeue(wait) => assert_eq!(wait, failovers.wait(now)),
                Action::Fail => return Some(now.0),
            }
            now = now + failovers.wait(now) + attempt;
        }
        None
    }

    #[test]
    fn only_the_users_timer_fails_a_bio_and_not_before_anatt() {
        let failure = |limit: Option<u32>, anatt| {
            failure_time(refusal_limit(limit.map(seconds), anatt), millis(1)).map(|t| t.as_secs())
        };
        assert_eq!(failure(None, 1), None);
        assert_eq!(failure(Some(30), 10), Some(30));
        assert_eq!(failure(Some(1), 25), Some(25));
        assert_eq!(failure(Some(0), 0), Some(10));
    }

    #[test]
    fn a_long_outage_does_not_use_the_limit_up() {
        assert!(failure_time(Some(seconds(10)), seconds(60)) >= Some(seconds(600)));
    }
}
