// SPDX-License-Identifier: GPL-2.0

//! What a queue counts, and the text in which debugfs shows it.
//!
//! The counters are plain integers that wrap: their owner updates them under a lock that it holds
//! anyway.

use core::fmt;

/// Latencies are counted in units of 2,048 ns.
const UNIT_SHIFT: u32 = 11;

/// Each doubling is cut into four buckets, so a bucket is at most a quarter wider than its start.
const STEP_SHIFT: u32 = 2;

/// How many buckets a [`Histogram`] has. The last one takes everything from 3.8 s up.
pub const BUCKETS: usize = 80;

#[inline]
fn add(counter: &mut u64, amount: u64) {
    *counter = counter.wrapping_add(amount);
}

/// The bucket that counts a latency.
#[inline]
pub fn bucket_of(nanoseconds: u64) -> usize {
    let units = nanoseconds >> UNIT_SHIFT;
    let shift = (units | (1 << STEP_SHIFT)).ilog2() - STEP_SHIFT;
    // CAST: Both terms are small.
    (((shift << STEP_SHIFT) + (units >> shift) as u32) as usize).min(BUCKETS - 1)
}

/// The nanoseconds below which the latencies of `bucket` lie. The last bucket has no such bound.
pub fn upper_bound(bucket: usize) -> Option<u64> {
    let shift = (bucket >> STEP_SHIFT).saturating_sub(1);
    let units = || (bucket - (shift << STEP_SHIFT)) as u64 + 1;
    (bucket < BUCKETS - 1).then(|| units() << shift << UNIT_SHIFT)
}

/// A distribution of latencies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    /// The sum of them all.
    pub total_ns: u64,
    /// How many fell into each bucket.
    pub counts: [u64; BUCKETS],
}

impl Histogram {
    /// No latency at all.
    pub const EMPTY: Self = Self {
        total_ns: 0,
        counts: [0; BUCKETS],
    };

    /// Counts one latency.
    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        add(&mut self.total_ns, nanoseconds);
        if let Some(count) = self.counts.get_mut(bucket_of(nanoseconds)) {
            add(count, 1);
        }
    }

    /// Counts the latencies of `other` too.
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.total_ns, other.total_ns);
        for (ours, theirs) in self.counts.iter_mut().zip(&other.counts) {
            add(ours, *theirs);
        }
    }
}

impl fmt::Display for Histogram {
    /// Writes the total, and each bucket that is not empty under its upper bound.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_buckets(f, self.total_ns, &self.counts, upper_bound)
    }
}

/// A disk's latencies, which include waits of minutes, have a bucket for each doubling.
pub mod doublings {
    use core::fmt;

    /// The first bucket ends at 16,384 ns.
    const FIRST_SHIFT: u32 = 14;

    /// The last takes everything from 18 minutes up.
    pub const BUCKETS: usize = 28;

    /// The bucket that counts a latency.
    #[inline]
    pub fn bucket_of(nanoseconds: u64) -> usize {
        let bits = u64::BITS - (nanoseconds >> FIRST_SHIFT).leading_zeros();
        (bits as usize).min(BUCKETS - 1)
    }

    /// Writes what [`Histogram`](super::Histogram) does.
    pub fn write(out: &mut dyn fmt::Write, total_ns: u64, counts: &[u64; BUCKETS]) -> fmt::Result {
        let bound = |bucket| (bucket < BUCKETS - 1).then(|| 1_u64 << FIRST_SHIFT << bucket);
        super::write_buckets(out, total_ns, counts, bound)
    }
}

fn write_buckets(
    out: &mut dyn fmt::Write,
    total_ns: u64,
    counts: &[u64],
    upper_bound: fn(usize) -> Option<u64>,
) -> fmt::Result {
    write!(out, "total_ns={total_ns}")?;
    let mut used = counts.iter().enumerate().filter(|(_, n)| **n != 0);
    used.try_for_each(|(bucket, count)| match upper_bound(bucket) {
        Some(bound) => write!(out, " {bound}={count}"),
        None => write!(out, " inf={count}"),
    })
}

/// The commands of one kind that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// How many there were.
    pub commands: u64,
    /// The data that they moved.
    pub bytes: u64,
    /// The latencies of those that were timed.
    pub latency: Histogram,
}

impl Traffic {
    const NONE: Self = Self {
        commands: 0,
        bytes: 0,
        latency: Histogram::EMPTY,
    };

    /// Counts one command.
    #[inline]
    pub fn count(&mut self, bytes: u32) {
        add(&mut self.commands, 1);
        add(&mut self.bytes, bytes.into());
    }

    fn merge(&mut self, other: &Self) {
        add(&mut self.commands, other.commands);
        add(&mut self.bytes, other.bytes);
        self.latency.merge(&other.latency);
    }
}

/// A count of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub u64);

impl Count {
    /// Counts one more.
    #[inline]
    pub fn count(&mut self) {
        add(&mut self.0, 1);
    }
}

/// Everything that one queue counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueStatistics {
    /// Commands that were answered with an error.
    pub errors: Count,
    /// Commands that left the queue without an answer.
    pub lost: Count,
    /// Calls that gave something to the network: `sendmsg`, or the post of a chain.
    pub sends: Count,
    /// Groups of block requests that ended together.
    pub batches: Count,
    /// Runs of the queue's worker.
    pub handoffs: Count,
    /// Sends of which the socket took only a part.
    pub socket_full: Count,
    /// Block reads.
    pub reads: Traffic,
    /// Block writes.
    pub writes: Traffic,
    /// Every other command. Their data is not counted.
    pub others: Traffic,
}

// One allocation of a size whose objects share no cache line.
const _: () = assert!(size_of::<QueueStatistics>() <= 2048);

impl QueueStatistics {
    /// Those of a queue that has done nothing.
    pub const ZERO: Self = Self {
        errors: Count(0),
        lost: Count(0),
        sends: Count(0),
        batches: Count(0),
        handoffs: Count(0),
        socket_full: Count(0),
        reads: Traffic::NONE,
        writes: Traffic::NONE,
        others: Traffic::NONE,
    };

    /// Counts what `other` has counted too.
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.errors.0, other.errors.0);
        add(&mut self.lost.0, other.lost.0);
        add(&mut self.sends.0, other.sends.0);
        add(&mut self.batches.0, other.batches.0);
        add(&mut self.handoffs.0, other.handoffs.0);
        add(&mut self.socket_full.0, other.socket_full.0);
        self.reads.merge(&other.reads);
        self.writes.merge(&other.writes);
        self.others.merge(&other.others);
    }

    /// The counters, under their names in debugfs.
    pub fn counters(&self) -> [(&'static str, u64); 11] {
        [
            ("reads", self.reads.commands),
            ("read_bytes", self.reads.bytes),
            ("writes", self.writes.commands),
            ("write_bytes", self.writes.bytes),
            ("others", self.others.commands),
            ("errors", self.errors.0),
            ("lost", self.lost.0),
            ("sends", self.sends.0),
            ("batches", self.batches.0),
            ("handoffs", self.handoffs.0),
            ("socket_full", self.socket_full.0),
        ]
    }

    /// The histograms, under their names in debugfs.
    pub fn histograms(&self) -> [(&'static str, &Histogram); 3] {
        [
            ("read", &self.reads.latency),
            ("write", &self.writes.latency),
            ("other", &self.others.latency),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_doubling_lies_below_its_bound() {
        let (mut counts, mut text) = ([0; doublings::BUCKETS], String::new());
        for latency in [0, 16_383, 16_384, 32_767, (1 << 40) - 1, 1 << 40, u64::MAX] {
            counts[doublings::bucket_of(latency)] += 1;
        }
        doublings::write(&mut text, 9, &counts).unwrap();
        assert_eq!(text, "total_ns=9 16384=2 32768=2 1099511627776=1 inf=2");
    }

    #[test]
    fn buckets_meet_without_a_gap() {
        let mut start = 0;
        for bucket in 0..BUCKETS - 1 {
            let end = upper_bound(bucket).unwrap();
            assert_eq!((bucket_of(start), bucket_of(end - 1)), (bucket, bucket));
            assert!(end - start <= (start / 4).max(2048), "{start} to {end}");
            start = end;
        }
        assert_eq!(start, 3_758_096_384);
        assert_eq!([start, u64::MAX].map(bucket_of), [BUCKETS - 1; 2]);
        assert_eq!([BUCKETS - 1, usize::MAX].map(upper_bound), [None; 2]);
    }

    #[test]
    fn a_histogram_shows_only_what_it_has_counted() {
        let mut histogram = Histogram::EMPTY;
        assert_eq!(histogram.to_string(), "total_ns=0");
        for latency in [0, 100_000, 100_001, 5_000_000_000] {
            histogram.record(latency);
        }
        assert_eq!(
            histogram.to_string(),
            "total_ns=5000200001 2048=1 114688=2 inf=1"
        );
    }

    #[test]
    fn merging_adds_every_counter_and_wraps() {
        let mut one = QueueStatistics {
            errors: Count(1),
            lost: Count(2),
            sends: Count(3),
            batches: Count(4),
            handoffs: Count(5),
            socket_full: Count(u64::MAX),
            ..QueueStatistics::ZERO
        };
        for traffic in [&mut one.reads, &mut one.writes, &mut one.others] {
            traffic.count(512);
            traffic.latency.record(7);
        }
        let mut two = one.clone();
        two.merge(&one);
        for ((name, single), (_, double)) in one.counters().into_iter().zip(two.counters()) {
            assert_eq!(double, single.wrapping_mul(2), "{name}");
        }
        for (_, histogram) in two.histograms() {
            assert_eq!(histogram.to_string(), "total_ns=14 2048=2");
        }
    }
}
