// SPDX-License-Identifier: GPL-2.0

//! When a namespace scan is repeated, and how long a namespace that is missing keeps its path.

use crate::time::{
    millis,
    seconds,
    Instant, //
};
use core::time::Duration;

/// The wait after a scan that failed. It doubles with each further one.
const FIRST_RETRY_DELAY: Duration = millis(100);
const LONGEST_RETRY_DELAY: Duration = seconds(30);

/// How long [`Ruling::rescan_later`](super::retry::Ruling::rescan_later) waits, so that an error
/// that repeats does not keep the scan spinning. No path that I/O may wait for waits longer.
pub const LATER: Duration = seconds(1);

/// What the grace period has beyond `reconnect_delay`. The C driver looks at a target that much
/// more seldom if its attempts time out, and so misses what the target shows in between.
const GRACE_MARGIN: Duration = seconds(5);

/// The scans of one controller. One that ends because its association failed is not reported.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scans {
    failures: u32,
    /// The epoch of the last association that outlived a scan.
    ended_on: u64,
    grace_until: Instant,
}

impl Scans {
    /// Reports that a controller which has been live before is so again.
    pub fn reconnected(&mut self, reconnect_delay: Duration, now: Instant) {
        self.grace_until = now + reconnect_delay + GRACE_MARGIN;
    }

    /// Whether a scan that begins `now` may remove a path whose volume it does not find.
    ///
    /// A target that restarts may listen before it has set its namespaces up. Until the grace
    /// period ends, such a path only stops taking I/O, and the scan counts as failed.
    pub fn may_remove(&self, now: Instant) -> bool {
        now >= self.grace_until
    }

    /// Reports that a scan on the association `epoch` got a definite answer for every namespace.
    pub fn succeeded(&mut self, epoch: u64) {
        (self.ended_on, self.failures) = (epoch, 0);
    }

    /// Reports that it did not, and whether that `strands_a_path`. Run the requeue work of each
    /// head, and scan after the result.
    #[must_use]
    pub fn failed(&mut self, epoch: u64, strands_a_path: bool) -> Duration {
        let doubled = FIRST_RETRY_DELAY * (1 << self.failures.min(16));
        (self.ended_on, self.failures) = (epoch, self.failures.saturating_add(1));
        doubled.min(if strands_a_path {
            LATER
        } else {
            LONGEST_RETRY_DELAY
        })
    }

    /// Reports that the association has been closed. The next starts with the shortest delay.
    pub fn disconnected(&mut self) {
        self.failures = 0;
    }

    /// Whether the association `epoch` outlived a scan, and so ended the outage before it.
    pub fn has_ended_on(&self, epoch: u64) -> bool {
        self.ended_on == epoch
    }
}
