// SPDX-License-Identifier: GPL-2.0

//! The I/O of a disk that has not ended, as its `waiting` file lists it.

use std::time::Duration;

use crate::sysfs;

/// Each reason, and what I/O that has it waits for.
pub(crate) const REASONS: [(&str, &str); 9] = [
    ("reconnect", "a controller to reconnect"),
    ("identify", "the namespace to be identified"),
    ("ana", "the target to make a path accessible"),
    ("drain", "a path to be undrained"),
    ("no_path", "a new path"),
    ("failover", "a path to accept it"),
    ("fence", "a fence to end"),
    ("retry", "a retry"),
    ("target", "the target's answer"),
];

/// Healthy I/O waits for the target too, so that is a stall only from this age.
const SLOW_ANSWER: Duration = Duration::from_secs(1);

/// The I/O that waits for one reason.
pub(crate) struct Wait {
    pub(crate) reason: String,
    pub(crate) count: u64,
    pub(crate) oldest: Duration,
    /// The setting that ends the wait first.
    pub(crate) limit: String,
    /// The time until it does, or `None` for never.
    pub(crate) ends: Option<Duration>,
}

impl Wait {
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let value = |key| sysfs::value(line, ' ', key);
        let time = |key| value(key)?.parse().ok().map(Duration::from_millis);
        Some(Self {
            reason: value("reason")?.into(),
            count: value("count")?.parse().ok()?,
            oldest: time("oldest_ms")?,
            limit: value("limit").unwrap_or_default().into(),
            ends: time("ends_ms"),
        })
    }

    pub(crate) fn is_at_target(&self) -> bool {
        self.reason == "target"
    }

    pub(crate) fn is_stall(&self) -> bool {
        !self.is_at_target() || self.oldest >= SLOW_ANSWER
    }

    /// Such as "3 I/Os wait for a fence to end".
    pub(crate) fn summary(&self) -> String {
        let subject = match self.count {
            1 => "1 I/O waits".into(),
            count => format!("{count} I/Os wait"),
        };
        match REASONS.iter().find(|(reason, _)| *reason == self.reason) {
            Some((_, what)) => format!("{subject} for {what}"),
            None => format!("{subject} for the reason \"{}\"", self.reason),
        }
    }
}
