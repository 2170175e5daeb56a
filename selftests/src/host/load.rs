// SPDX-License-Identifier: GPL-2.0

//! Background I/O that notices a write that is lost, repeated late or misplaced.
//!
//! Each worker overwrites a few extents again and again, and knows what each must hold.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{expect_same, pattern, Disk, KIB, MIB};
use crate::system::machine::scaled;
use crate::system::wait::{self, millis, Task};

/// Writes with in-capsule data, and writes that need an R2T.
const EXTENT_SIZES: [usize; 4] = [4 * KIB, 8 * KIB, 36 * KIB, 72 * KIB];
const EXTENT_STRIDE: usize = 76 * KIB;
const WORKER_STRIDE: usize = MIB / 2;
/// Above what [`Disk::exercise`] uses.
const FIRST_OFFSET: usize = MIB;

#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    rounds: AtomicU64,
}

struct Extent {
    offset: usize,
    data: Vec<u8>,
}

impl Extent {
    fn verify(&self, disk: &Disk) -> Result<()> {
        let found = disk.read(self.offset, self.data.len());
        expect_same(&found.context("a read failed")?, &self.data)
            .with_context(|| format!("at offset {}", self.offset))
    }

    fn overwrite(&mut self, disk: &Disk, seed: u64) -> Result<()> {
        self.data = pattern(seed, self.data.len());
        disk.write(self.offset, &self.data)
            .context("a write failed")
    }
}

/// Uses the disk from 1 MiB on, half a MiB for each worker.
pub(crate) struct Load {
    disk: Disk,
    progress: Arc<Progress>,
    workers: Vec<Task<Result<Vec<Extent>>>>,
}

impl Load {
    /// Starts a light load, and waits until it is under way.
    pub(crate) fn start(disk: &Disk) -> Result<Self> {
        Self::with_workers(disk, scaled(3, 2), millis(scaled(5, 50)))
    }

    pub(crate) fn with_workers(disk: &Disk, count: usize, pause: Duration) -> Result<Self> {
        let progress = Arc::new(Progress::default());
        let spawn = |index| {
            let (disk, progress) = (disk.clone(), progress.clone());
            Task::spawn(move || {
                work(
                    &disk,
                    FIRST_OFFSET + index * WORKER_STRIDE,
                    pause,
                    &progress,
                )
            })
        };
        let mut load = Self {
            workers: (0..count).map(spawn).collect(),
            disk: disk.clone(),
            progress,
        };
        load.advance()?;
        Ok(load)
    }

    pub(crate) fn rounds(&self) -> u64 {
        self.progress.rounds.load(Ordering::Relaxed)
    }

    /// Returns the error of a worker that has failed.
    pub(crate) fn check(&mut self) -> Result<()> {
        let ended = |worker: &mut Task<_>| worker.ends_within(Duration::ZERO);
        match self.workers.iter_mut().position(ended) {
            Some(index) => self.workers.swap_remove(index).join("the load")?.map(drop),
            None => Ok(()),
        }
    }

    /// Waits until I/O that began after this call has succeeded.
    pub(crate) fn advance(&mut self) -> Result<()> {
        let goal = self.rounds() + 2 * self.workers.len() as u64;
        wait::for_value("I/O to make progress", || match self.check() {
            Ok(()) => (self.rounds() >= goal).then_some(Ok(())),
            error => Some(error),
        })?
    }

    /// Stops, and checks every extent once more.
    pub(crate) fn finish(self) -> Result<()> {
        self.finish_after(Duration::ZERO)
    }

    /// Like [`finish`](Self::finish), but gives stray writes `grace` to land first.
    pub(crate) fn finish_after(mut self, grace: Duration) -> Result<()> {
        self.progress.stop.store(true, Ordering::Relaxed);
        let mut extents = Vec::new();
        for worker in self.workers.drain(..) {
            extents.extend(worker.join("the load's last I/O")??);
        }
        sleep(grace);
        let disk = self.disk.clone();
        Task::spawn(move || extents.iter().try_for_each(|extent| extent.verify(&disk)))
            .join("the final verification")?
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.stop.store(true, Ordering::Relaxed);
    }
}

fn work(disk: &Disk, base: usize, pause: Duration, progress: &Progress) -> Result<Vec<Extent>> {
    let mut random = fastrand::Rng::new();
    let mut extents = Vec::new();
    for (index, size) in EXTENT_SIZES.into_iter().enumerate() {
        let mut extent = Extent {
            offset: base + index * EXTENT_STRIDE,
            data: vec![0; size],
        };
        extent.overwrite(disk, random.u64(..))?;
        extents.push(extent);
    }
    while !progress.stop.load(Ordering::Relaxed) {
        let extent = &mut extents[random.usize(..EXTENT_SIZES.len())];
        // Verifying just before the next write gives a stale one the longest time to show.
        extent.verify(disk)?;
        extent.overwrite(disk, random.u64(..))?;
        if random.u8(..16) == 0 {
            disk.file().sync_data().context("a flush failed")?;
        }
        progress.rounds.fetch_add(1, Ordering::Relaxed);
        sleep(pause);
    }
    Ok(extents)
}
