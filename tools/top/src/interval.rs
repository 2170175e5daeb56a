// SPDX-License-Identifier: GPL-2.0

//! What happened between two samples.

use std::collections::{BTreeMap, HashMap};

use crate::controller::{Controller, Path};
use crate::counters::{Counters, Queue};
use crate::disk::Disk;
use crate::latency::Latency;
use crate::sample::Sample;

pub(crate) struct Interval<'a> {
    pub(crate) seconds: f64,
    pub(crate) controllers: Vec<Change<'a>>,
    pub(crate) disks: Vec<DiskChange<'a>>,
}

/// A disk as it is at the end, and the I/O that ended meanwhile.
pub(crate) struct DiskChange<'a> {
    pub(crate) now: &'a Disk,
    pub(crate) counted: Counters,
    pub(crate) latency: Latency,
}

/// A controller as it is at the end, and what it counted meanwhile.
pub(crate) struct Change<'a> {
    pub(crate) now: &'a Controller,
    pub(crate) queues: BTreeMap<u16, Queue>,
    pub(crate) paths: Vec<(&'a Path, Counters)>,
}

impl<'a> Interval<'a> {
    pub(crate) fn between(before: &Sample, after: &'a Sample) -> Self {
        let earlier = before.controllers.iter().map(|found| (found.inode, found));
        let earlier: HashMap<_, _> = earlier.collect();
        let change = |now: &'a Controller| Change::new(earlier.get(&now.inode).copied(), now);
        let disks: HashMap<_, _> = before.disks.iter().map(|disk| (disk.inode, disk)).collect();
        let disk = |now: &'a Disk| DiskChange::new(disks.get(&now.inode).copied(), now);
        Self {
            disks: after.disks.iter().map(disk).collect(),
            seconds: (after.taken - before.taken).as_secs_f64(),
            controllers: after.controllers.iter().map(change).collect(),
        }
    }

    pub(crate) fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.seconds
    }
}

impl<'a> DiskChange<'a> {
    fn new(then: Option<&Disk>, now: &'a Disk) -> Self {
        let (counted, latency) = match then {
            Some(then) => (
                now.counters.since(&then.counters),
                now.latency.since(&then.latency),
            ),
            None => (now.counters.clone(), now.latency.clone()),
        };
        Self {
            now,
            counted,
            latency,
        }
    }
}

impl<'a> Change<'a> {
    /// A queue or a path that `then` lacks has counted from zero.
    fn new(then: Option<&Controller>, now: &'a Controller) -> Self {
        let queue = |(id, queue): (&u16, &Queue)| {
            let earlier = then.and_then(|then| then.queues.get(id));
            (*id, queue.since(earlier.unwrap_or(&Queue::default())))
        };
        let paths = then.iter().flat_map(|then| &then.paths);
        let paths: HashMap<_, _> = paths.map(|path| (path.inode, &path.counters)).collect();
        let none = Counters::default();
        let path = |path: &'a Path| {
            let earlier = paths.get(&path.inode).copied();
            (path, path.counters.since(earlier.unwrap_or(&none)))
        };
        Self {
            now,
            queues: now.queues.iter().map(queue).collect(),
            paths: now.paths.iter().map(path).collect(),
        }
    }
}
