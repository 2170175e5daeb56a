// SPDX-License-Identifier: GPL-2.0

//! A summary of I/O that waits.

/// How many bios or requests wait in one place, and since when.
#[derive(Clone, Copy)]
pub struct Backlog {
    /// How many.
    pub count: u64,
    /// The earliest [`uptime_ns`](crate::system::uptime_ns) at which one is known to have been
    /// submitted, or else `u64::MAX`.
    pub oldest_ns: u64,
}

impl Backlog {
    /// Nothing waits.
    pub const NONE: Self = Self {
        count: 0,
        oldest_ns: u64::MAX,
    };

    /// One waits.
    pub fn one(submitted_ns: Option<u64>) -> Self {
        Self {
            count: 1,
            oldest_ns: submitted_ns.unwrap_or(u64::MAX),
        }
    }

    /// Both together.
    pub fn and(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            oldest_ns: self.oldest_ns.min(other.oldest_ns),
        }
    }
}
