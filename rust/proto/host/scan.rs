// SPDX-License-Identifier: GPL-2.0

//! When a namespace scan that failed is repeated.

use crate::time::{
    millis,
    seconds, //
};
use core::time::Duration;

/// The wait after a scan that failed. It doubles with each further one.
const FIRST_RETRY_DELAY: Duration = millis(100);
const LONGEST_RETRY_DELAY: Duration = seconds(30);

/// How long [`Ruling::rescan_later`](super::retry::Ruling::rescan_later) waits, so that an error
/// that repeats does not keep the scan spinning.
pub const LATER: Duration = seconds(1);

/// The scans of one controller. One that ends because its association failed is not reported.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scans {
    failures: u32,
    /// The epoch of the last association that outlived a scan.
    ended_on: u64,
}

impl Scans {
    /// Reports that a scan on the association `epoch` got a definite answer for every namespace.
    pub fn succeeded(&mut self, epoch: u64) {
        (self.ended_on, self.failures) = (epoch, 0);
    }

    /// Reports that it did not. Run the requeue work of each head, and scan after the result.
    #[must_use]
    pub fn failed(&mut self, epoch: u64) -> Duration {
        let doubled = FIRST_RETRY_DELAY * (1 << self.failures.min(16));
        (self.ended_on, self.failures) = (epoch, self.failures.saturating_add(1));
        doubled.min(LONGEST_RETRY_DELAY)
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
