// SPDX-License-Identifier: GPL-2.0

//! Points in time, which the caller reads from its own clock.

use core::{
    ops::{
        Add,
        Sub, //
    },
    time::Duration,
};

/// A point in time, as the time since some fixed origin. Arithmetic on it saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Duration);

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A duration from a count of seconds, as options and sysfs give them.
pub const fn seconds(count: u32) -> Duration {
    Duration::from_secs(count as u64)
}

/// A duration from a count of milliseconds, as the wire gives them.
pub const fn millis(count: u32) -> Duration {
    Duration::from_millis(count as u64)
}
