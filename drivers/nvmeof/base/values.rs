// SPDX-License-Identifier: GPL-2.0

//! Values that the driver writes and sysfs reads, without a lock.

use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use nvmeof_proto::text::Padded;

/// A count of events, which the user may set.
pub(crate) struct Counter(Atomic<u64>);

impl Counter {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn count(&self) {
        self.0.add(1, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }
}

/// A firmware revision, which an activation changes.
pub(crate) struct Revision(Atomic<u64>);

impl Revision {
    pub(crate) fn new(revision: Padded<8>) -> Self {
        Self(Atomic::new(u64::from_ne_bytes(revision.0)))
    }

    pub(crate) fn get(&self) -> Padded<8> {
        Padded(self.0.load(Relaxed).to_ne_bytes())
    }

    pub(crate) fn set(&self, revision: Padded<8>) {
        self.0.store(u64::from_ne_bytes(revision.0), Relaxed);
    }
}
