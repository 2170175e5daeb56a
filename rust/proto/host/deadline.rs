// SPDX-License-Identifier: GPL-2.0

//! `io_deadline`: each I/O of a disk succeeds or fails within a time that the user has set.
//!
//! A command cannot be taken back at will. It has to time out, its connection has to be closed, and
//! if it is a change its fence has to end. So the deadline is kept by shortening the timeout, and
//! by failing an I/O instead of sending it once there is no time left for all of that.
//!
//! Packets or a witness that hold a fence up outrank the deadline, as the write can still land.

use super::fence::{
    longest_stall,
    DRAIN_TIME, //
};
use crate::time::{
    millis,
    seconds, //
};
use core::time::Duration;

/// How often I/O that waits is checked against the deadline.
pub const CHECK_INTERVAL: Duration = millis(500);

/// The bounds of a command's timeout under a deadline.
const SHORTEST_TIMEOUT: Duration = seconds(1);
const LONGEST_TIMEOUT: Duration = seconds(30);

/// A command gets this share of the time that recovery leaves. The rest is for further attempts.
const TIMEOUTS_IN_A_DEADLINE: u32 = 4;

/// The longest from the timeout of a change until it may be failed, on a controller whose fence has
/// this `timer`. A reset may have begun just before, and wait for a `shutdown`.
pub fn recovery_time(timer: Duration, shutdown: Duration) -> Duration {
    // blk-mq rounds its timer up to a second.
    let by_reset = (seconds(1) + DRAIN_TIME).saturating_add(shutdown);
    longest_stall(Duration::ZERO, timer).max(by_reset.saturating_add(timer))
}

/// What the deadline allows one disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    limit: Duration,
    recovery: Duration,
}

impl Deadline {
    /// The shortest that can be kept, given the longest [`recovery_time`] among the disk's paths.
    pub fn shortest(recovery: Duration) -> Duration {
        let for_reads = longest_stall(SHORTEST_TIMEOUT, Duration::ZERO);
        recovery.max(for_reads).saturating_add(SHORTEST_TIMEOUT * 2)
    }

    /// A deadline of `limit`, or the [`shortest`](Self::shortest) if that is longer.
    pub fn new(limit: Duration, recovery: Duration) -> Self {
        Self {
            limit: limit.max(Self::shortest(recovery)),
            recovery,
        }
    }

    /// The most that `io_timeout` may be on the disk's paths.
    pub fn timeout(self) -> Duration {
        let share = (self.limit - self.recovery) / TIMEOUTS_IN_A_DEADLINE;
        share.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT)
    }

    /// The age from which an I/O fails instead of being sent.
    pub fn last_send(self, is_change: bool) -> Duration {
        let needed = match is_change {
            true => self.recovery + self.timeout(),
            // A flush may first wait for an earlier one, or be retried, for one more timeout.
            false => longest_stall(self.timeout() * 2, Duration::ZERO),
        };
        self.limit.saturating_sub(needed)
    }

    /// Whether an I/O that was submitted `age` ago must not be sent any more.
    pub fn has_passed(self, age: Duration, is_change: bool) -> bool {
        age >= self.last_send(is_change)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_in_the_manual() {
        let recovery = recovery_time(seconds(11), seconds(5));
        assert_eq!(Deadline::shortest(recovery), seconds(21));
        let deadline = Deadline::new(seconds(60), recovery);
        assert_eq!(deadline.timeout(), millis(10_250));
        assert_eq!(deadline.last_send(true), millis(30_750));
        assert_eq!(deadline.last_send(false), seconds(36));
    }

    #[test]
    fn any_deadline_leaves_time_to_send() {
        for timer in [0, 1, 11, 4_000_000].map(seconds) {
            for limit in [0, 1, 5, 21, 60, 3600, u32::MAX].map(seconds) {
                let deadline = Deadline::new(limit, recovery_time(timer, seconds(0)));
                let last = [true, false].map(|is_change| deadline.last_send(is_change));
                assert!(last.iter().all(|age| *age >= seconds(1)), "{deadline:?}");
            }
        }
    }
}
