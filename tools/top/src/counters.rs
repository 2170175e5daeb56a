// SPDX-License-Identifier: GPL-2.0

//! The counters and histograms of queues, as debugfs gives them.

use std::collections::BTreeMap;

use nvmeof_proto::statistics::{bucket_of, upper_bound, Histogram, BUCKETS};

/// The kinds of command that have a histogram.
pub(crate) const OPERATIONS: [&str; 3] = ["read", "write", "other"];

const SECTOR_SIZE: u64 = 512;

/// Totals by name. One that is absent is zero.
#[derive(Clone, Default)]
pub(crate) struct Counters(pub(crate) BTreeMap<String, u64>);

impl Counters {
    /// Those in a `stat` file, and the requests in flight. The fields are those of the kernel's
    /// Documentation/block/stat.rst.
    pub(crate) fn of_block_device(stat: &str) -> Option<(Self, u64)> {
        let stat: Vec<u64> = (stat.split_whitespace().map_while(|n| n.parse().ok())).collect();
        let field = |index: usize| stat.get(index).copied();
        let counters = [
            ("reads", field(0)?),
            ("read_bytes", field(2)?.saturating_mul(SECTOR_SIZE)),
            ("writes", field(4)?),
            ("write_bytes", field(6)?.saturating_mul(SECTOR_SIZE)),
            // The request for a flush is among the writes already.
            ("others", field(11)?),
        ];
        let counters = counters.map(|(name, value)| (name.into(), value));
        Some((Self(counters.into()), field(8)?))
    }

    pub(crate) fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The commands that succeeded.
    pub(crate) fn commands(&self) -> u64 {
        let kinds = ["reads", "writes", "others"].map(|name| self.get(name));
        kinds.into_iter().fold(0, u64::saturating_add)
    }

    /// What has been counted since `earlier`. A counter that was set back has counted nothing.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let change =
            |(name, now): (&String, &u64)| (name.clone(), now.saturating_sub(earlier.get(name)));
        Self(self.0.iter().map(change).collect())
    }
}

#[derive(Clone)]
pub(crate) struct Queue {
    pub(crate) in_flight: u64,
    pub(crate) counters: Counters,
    /// In the order of [`OPERATIONS`].
    pub(crate) latencies: [Histogram; 3],
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            in_flight: 0,
            counters: Counters::default(),
            latencies: [Histogram::EMPTY; 3],
        }
    }
}

impl Queue {
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let mut latencies = self.latencies.clone();
        for (now, then) in latencies.iter_mut().zip(&earlier.latencies) {
            now.total_ns = now.total_ns.wrapping_sub(then.total_ns);
            for (now, then) in now.counts.iter_mut().zip(then.counts) {
                *now = now.saturating_sub(then);
            }
        }
        Self {
            in_flight: self.in_flight,
            counters: self.counters.since(&earlier.counters),
            latencies,
        }
    }

    /// The I/O queues together.
    pub(crate) fn sum_of_io(queues: &BTreeMap<u16, Self>) -> Self {
        let mut sum = Self::default();
        for (_, queue) in queues.range(1..) {
            sum.in_flight = sum.in_flight.saturating_add(queue.in_flight);
            for (name, value) in &queue.counters.0 {
                let total = sum.counters.0.entry(name.clone()).or_default();
                *total = total.saturating_add(*value);
            }
            for (total, latency) in sum.latencies.iter_mut().zip(&queue.latencies) {
                total.merge(latency);
            }
        }
        sum
    }

    /// The latencies of every kind of command together.
    pub(crate) fn latency(&self) -> Histogram {
        let mut all = Histogram::EMPTY;
        self.latencies.iter().for_each(|one| all.merge(one));
        all
    }
}

pub(crate) fn samples(histogram: &Histogram) -> u64 {
    histogram.counts.into_iter().fold(0, u64::saturating_add)
}

/// The nanoseconds under which `per_mille` thousandths of the latencies lie: the end of their
/// bucket, or the start of the last, which has no end.
pub(crate) fn percentile(histogram: &Histogram, per_mille: u16) -> Option<u64> {
    upper_bound(bucket_at(&histogram.counts, per_mille)?.min(BUCKETS - 2))
}

/// The first bucket by whose end `per_mille` thousandths of the samples have been counted.
pub(crate) fn bucket_at(counts: &[u64], per_mille: u16) -> Option<usize> {
    let samples: u128 = counts.iter().map(|count| u128::from(*count)).sum();
    let rank = (samples * u128::from(per_mille)).div_ceil(1000);
    let mut seen = 0;
    counts.iter().position(|count| {
        seen += u128::from(*count);
        seen >= rank.max(1)
    })
}

/// Parses a controller's two files. An error is the line that makes no sense.
pub(crate) fn parse<'a>(
    counters: &'a str,
    latencies: &'a str,
) -> Result<BTreeMap<u16, Queue>, &'a str> {
    let mut queues = BTreeMap::new();
    for line in counters.lines() {
        parse_counters(&mut queues, line).ok_or(line)?;
    }
    for line in latencies.lines() {
        parse_latencies(&mut queues, line).ok_or(line)?;
    }
    Ok(queues)
}

/// The queue that a line is about, and the rest of its words.
fn split<'a, 'q>(
    queues: &'q mut BTreeMap<u16, Queue>,
    line: &'a str,
) -> Option<(&'q mut Queue, impl Iterator<Item = &'a str>)> {
    let mut words = line.split(' ');
    let id = words.next()?.strip_prefix("queue=")?.parse().ok()?;
    Some((queues.entry(id).or_default(), words))
}

fn pair(word: &str) -> Option<(&str, u64)> {
    let (name, value) = word.split_once('=')?;
    Some((name, value.parse().ok()?))
}

fn parse_counters(queues: &mut BTreeMap<u16, Queue>, line: &str) -> Option<()> {
    let (queue, words) = split(queues, line)?;
    for word in words {
        match pair(word)? {
            ("in_flight", value) => queue.in_flight = value,
            (name, value) => drop(queue.counters.0.insert(name.into(), value)),
        }
    }
    Some(())
}

fn parse_latencies(queues: &mut BTreeMap<u16, Queue>, line: &str) -> Option<()> {
    let (queue, mut words) = split(queues, line)?;
    let operation = words.next()?.strip_prefix("op=")?;
    // A newer driver may time more kinds.
    let Some(index) = OPERATIONS.iter().position(|known| *known == operation) else {
        return Some(());
    };
    let histogram = &mut queue.latencies[index];
    for word in words {
        let (bucket, count) = match pair(word)? {
            ("total_ns", total) => {
                histogram.total_ns = total;
                continue;
            }
            ("inf", count) => (BUCKETS - 1, count),
            (bound, count) => (bucket_of(bound.parse::<u64>().ok()?.checked_sub(1)?), count),
        };
        histogram.counts[bucket] = histogram.counts[bucket].saturating_add(count);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(latencies: &[(u64, usize)]) -> Histogram {
        let mut histogram = Histogram::EMPTY;
        for &(latency, count) in latencies {
            (0..count).for_each(|_| histogram.record(latency));
        }
        histogram
    }

    #[test]
    fn reads_what_the_driver_writes() {
        let written = histogram(&[(0, 1), (100_000, 3), (9_000_000_000, 2)]);
        let latencies = format!("queue=1 op=write {written}\nqueue=1 op=future total_ns=1\n");
        let queues = parse("queue=1 in_flight=4 writes=6 novel=1\n", &latencies).unwrap();
        assert_eq!(queues[&1].latencies[1], written);
        assert_eq!(
            (queues[&1].in_flight, queues[&1].counters.commands()),
            (4, 6)
        );
        for line in ["reads=1", "queue=x", "queue=1 reads", "queue=1 reads=-1"] {
            assert_eq!(parse(line, "").err(), Some(line));
        }
        assert!(parse("", "queue=1 op=read 0=1").is_err());
    }

    #[test]
    fn percentiles_are_the_ends_of_buckets() {
        let found = histogram(&[(100_000, 990), (1_000_000, 9), (60_000_000_000, 1)]);
        assert_eq!(
            [500, 990, 991, 999, 1000].map(|share| percentile(&found, share).unwrap()),
            [114_688, 114_688, 1_048_576, 1_048_576, 3_758_096_384]
        );
        assert_eq!(percentile(&Histogram::EMPTY, 500), None);
    }

    #[test]
    fn a_change_leaves_out_what_came_before() {
        let queue = |reads, latency: &str| {
            let counters = format!("queue=1 in_flight=2 reads={reads}");
            let latency = format!("queue=1 op=read {latency}");
            parse(&counters, &latency).unwrap()[&1].clone()
        };
        let earlier = queue(100, "total_ns=100 2048=100");
        let change = queue(101, "total_ns=5100 2048=100 6144=1").since(&earlier);
        assert_eq!((change.in_flight, change.counters.get("reads")), (2, 1));
        assert_eq!(change.latency(), histogram(&[(5000, 1)]));
    }
}
