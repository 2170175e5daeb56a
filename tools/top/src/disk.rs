// SPDX-License-Identifier: GPL-2.0

//! A head disk, as sysfs shows it.

use std::path::Path;
use std::time::Duration;

use crate::counters::Counters;
use crate::latency::Latency;
use crate::names::{DiskName, PathName};
use crate::sysfs::{self, flag, seconds, text};
use crate::waiting::Wait;

pub(crate) struct Disk {
    pub(crate) name: DiskName,
    pub(crate) inode: u64,
    pub(crate) wwid: String,
    pub(crate) waits: Vec<Wait>,
    pub(crate) latency: Latency,
    pub(crate) counters: Counters,
    pub(crate) io_deadline: Option<Duration>,
    pub(crate) min_io_deadline: Option<Duration>,
    pub(crate) paths: Vec<DiskPath>,
}

pub(crate) struct DiskPath {
    pub(crate) name: PathName,
    pub(crate) state: PathState,
    /// A worse state hides `drained`.
    pub(crate) is_drained: bool,
}

/// The word in a path's `state`. A newer driver may have more of them.
pub(crate) struct PathState(pub(crate) String);

impl PathState {
    pub(crate) const ALL: [&'static str; 11] = [
        "optimized",
        "non-optimized",
        "demoted",
        "silent",
        "drained",
        "too-small",
        "inaccessible",
        "persistent-loss",
        "change",
        "identifying",
        "down",
    ];

    /// Whether the driver would send I/O there if it had no better path.
    pub(crate) fn is_usable(&self) -> bool {
        ["optimized", "non-optimized", "demoted", "silent"].contains(&self.0.as_str())
    }

    /// An inaccessible path is the standby of an active/passive target, and no fault.
    fn is_healthy(&self) -> bool {
        ["optimized", "non-optimized", "inaccessible"].contains(&self.0.as_str())
    }
}

impl Disk {
    /// Gives `None` for one that has gone, and for another driver's, which has no `waiting`.
    pub(crate) fn read(block: &Path, name: DiskName, paths: &[PathName]) -> Option<Self> {
        let directory = &block.join(name.to_string());
        let waits = sysfs::lines(&directory.join("waiting")).ok()?;
        let path = |name: &PathName| {
            let directory = &block.join(name.to_string());
            Some(DiskPath {
                name: *name,
                state: PathState(text(directory, "state")?),
                is_drained: flag(directory, "drain"),
            })
        };
        Some(Self {
            name,
            inode: sysfs::inode(directory)?,
            wwid: text(directory, "wwid")?,
            waits: waits.iter().filter_map(|line| Wait::parse(line)).collect(),
            latency: Latency::parse(&text(directory, "latency")?),
            counters: Counters::of_block_device(&text(directory, "stat")?)?.0,
            io_deadline: seconds(directory, "io_deadline"),
            min_io_deadline: seconds(directory, "min_io_deadline"),
            paths: paths.iter().filter_map(path).collect(),
        })
    }

    pub(crate) fn usable_paths(&self) -> usize {
        let usable = self.paths.iter().filter(|path| path.state.is_usable());
        usable.count()
    }

    /// The waits that healthy I/O does not have.
    pub(crate) fn stalls(&self) -> impl Iterator<Item = &Wait> {
        self.waits.iter().filter(|wait| wait.is_stall())
    }

    /// How many I/Os have been sent and not answered.
    pub(crate) fn at_target(&self) -> u64 {
        self.count(Wait::is_at_target)
    }

    /// How many I/Os this host holds back.
    pub(crate) fn held(&self) -> u64 {
        self.count(|wait| !wait.is_at_target())
    }

    fn count(&self, is_counted: fn(&Wait) -> bool) -> u64 {
        let waits = self.waits.iter().filter(|wait| is_counted(wait));
        waits.map(|wait| wait.count).fold(0, u64::saturating_add)
    }

    /// The age of the oldest I/O that has not ended.
    pub(crate) fn oldest(&self) -> Option<Duration> {
        self.waits.iter().map(|wait| wait.oldest).max()
    }

    pub(crate) fn state(&self) -> &'static str {
        if self.stalls().next().is_some() {
            "stalled"
        } else if self.usable_paths() == 0 {
            "no-path"
        } else if self.paths.iter().all(|path| path.state.is_healthy()) {
            "ok"
        } else {
            "degraded"
        }
    }
}
