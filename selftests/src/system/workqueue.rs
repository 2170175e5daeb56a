// SPDX-License-Identifier: GPL-2.0

//! The kernel's workqueue threads, as procfs shows them.

use std::fs;
use std::path::PathBuf;

/// A kworker that is running a work item.
pub(crate) struct Worker {
    /// Its directory in procfs.
    pub(crate) directory: PathBuf,
    /// The `PF_` flags of its task.
    pub(crate) flags: u64,
}

/// The workers that are running an item of `workqueue` now.
pub(crate) fn busy_workers(workqueue: &str) -> Vec<Worker> {
    // `wq_worker_comm` puts `+` before the name while an item runs, and `-` afterwards.
    let end_of_comm = format!("+{workqueue}) ");
    let worker = |task: fs::DirEntry| {
        let directory = task.path();
        let stat = fs::read_to_string(directory.join("stat")).ok()?;
        let (_, fields) = stat.split_once(&end_of_comm)?;
        let flags = fields.split(' ').nth(6)?.parse().ok()?;
        Some(Worker { directory, flags })
    };
    let tasks = fs::read_dir("/proc").into_iter().flatten().flatten();
    tasks.filter_map(worker).collect()
}
