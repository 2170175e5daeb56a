// SPDX-License-Identifier: GPL-2.0

//! A disk's histogram of latency as the application sees it, which has a bucket for each doubling.

use std::time::Duration;

use nvmeof_proto::statistics::doublings::{bucket_of, BUCKETS};

use crate::counters::bucket_at;
use crate::words::duration;

/// Where the first bucket ends. The last that has an end does at about 18 minutes.
const FIRST_BOUND_NS: u64 = 16_384;
const BOUNDED: usize = BUCKETS - 1;

#[derive(Clone, Default)]
pub(crate) struct Latency {
    pub(crate) total_ns: u64,
    pub(crate) counts: [u64; BUCKETS],
}

/// The nanoseconds below which the latencies of `bucket` lie. The last bucket has no such bound.
pub(crate) fn upper_bound(bucket: usize) -> Option<u64> {
    (bucket < BOUNDED).then(|| FIRST_BOUND_NS << bucket)
}

impl Latency {
    /// Passes over words that it does not know.
    pub(crate) fn parse(line: &str) -> Self {
        let mut latency = Self::default();
        let pairs = line.split(' ').filter_map(|word| word.split_once('='));
        for (key, value) in pairs.filter_map(|(key, value)| Some((key, value.parse().ok()?))) {
            let bucket = match (key, key.parse::<u64>()) {
                ("total_ns", _) => {
                    latency.total_ns = value;
                    continue;
                }
                ("inf", _) => BOUNDED,
                (_, Ok(bound)) => bucket_of(bound.saturating_sub(1)),
                (_, Err(_)) => continue,
            };
            latency.counts[bucket] = latency.counts[bucket].saturating_add(value);
        }
        latency
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self {
            total_ns: self.total_ns.wrapping_sub(earlier.total_ns),
            counts: std::array::from_fn(|i| self.counts[i].saturating_sub(earlier.counts[i])),
        }
    }

    pub(crate) fn samples(&self) -> u64 {
        self.counts.into_iter().fold(0, u64::saturating_add)
    }

    /// The nanoseconds under which `per_mille` thousandths of the latencies lie: the end of their
    /// bucket, or the start of the last, which has no end.
    pub(crate) fn percentile(&self, per_mille: u16) -> Option<u64> {
        upper_bound(bucket_at(&self.counts, per_mille)?.min(BOUNDED - 1))
    }

    /// How long the slowest I/O took, as nearly as its bucket says.
    pub(crate) fn worst(&self) -> Option<String> {
        let bucket = self.counts.iter().rposition(|count| *count != 0)?;
        let end = |bucket| upper_bound(bucket).map(|ns| duration(Duration::from_nanos(ns)));
        Some(match (bucket.checked_sub(1).and_then(end), end(bucket)) {
            (Some(start), Some(end)) => format!("between {start} and {end}"),
            (Some(start), None) => format!("more than {start}"),
            (None, end) => format!("less than {}", end?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_shows_in_the_tail() {
        let earlier = Latency::parse("total_ns=5 16384=7");
        let later = Latency::parse("total_ns=9 novel=3 16384=7 262144=99 17179869184=1 odd");
        let change = later.since(&earlier);
        assert_eq!((change.samples(), change.total_ns), (100, 4));
        assert_eq!(
            [500, 990, 999].map(|share| change.percentile(share).unwrap()),
            [262_144, 262_144, 17_179_869_184]
        );
        assert_eq!(later.worst().unwrap(), "between 8.6 s and 17.2 s");
        assert_eq!(earlier.worst().unwrap(), "less than 16 us");
        assert_eq!(
            Latency::parse("inf=1").worst().unwrap(),
            "more than 18 min 19 s"
        );
        assert_eq!(Latency::parse("total_ns=0").worst(), None);
    }
}
