// SPDX-License-Identifier: GPL-2.0

//! Writeback throttling, which belongs to the paths.

use std::fs::File;
use std::io;
use std::mem;
use std::os::unix::fs::FileExt;

use super::failover::{connect, Cause, Failover};
use crate::host::DiskPath;
use crate::suite::prelude::*;

const PAGE: usize = 4 * KIB;
/// More than the throttle ever lets through at once.
const PAGES: usize = 256;
/// The block layer's default for a disk that does not rotate.
const DEFAULT_LATENCY_US: u64 = 2000;
const LATENCY: &str = "queue/wbt_lat_usec";

/// How many requests the throttle of `path` counts as in flight.
fn in_flight(path: &DiskPath) -> Result<u64> {
    let file = format!("/sys/kernel/debug/block/{}/rqos/wbt/inflight", path.name());
    let count = |line: &str| Ok(line.rsplit(' ').next().unwrap_or("").parse::<u64>()?);
    sysfs::read(file)?.lines().map(count).sum()
}

/// A sync of dirty pages, which lie apart so that each needs a request.
struct Writeback {
    data: Vec<u8>,
    sync: Task<io::Result<()>>,
}

impl Writeback {
    /// Returns once the throttle has put the syncing thread to sleep.
    fn start(disk: &Disk) -> Result<Self> {
        let file = File::options().write(true).open(disk.node())?;
        let data = pattern(fastrand::u64(..), PAGES * PAGE);
        for (index, page) in data.chunks(PAGE).enumerate() {
            file.write_all_at(page, Self::offset(index) as u64)?;
        }
        let sync = Task::spawn(move || file.sync_data());
        let is_throttled = |thread: &String| {
            sysfs::read(format!("/proc/self/task/{thread}/wchan"))
                .is_ok_and(|function| function == "rq_qos_wait")
        };
        wait::until("the writer to be throttled", || {
            sysfs::list("/proc/self/task").iter().any(is_throttled)
        })?;
        Ok(Self { data, sync })
    }

    fn offset(index: usize) -> usize {
        PROBE + 2 * index * PAGE
    }

    fn finish(self, volume: &Volume) -> Result<()> {
        self.sync.join("the sync")??;
        (self.data.chunks(PAGE).enumerate())
            .try_for_each(|(index, page)| volume.expect(Self::offset(index), page))
    }
}

/// A request that left without being counted out would keep its place in the throttle for ever.
pub(super) fn throttling(setup: Setup) -> Result<()> {
    let connected = connect(setup, 16 * MIB)?;
    let paths = [connected.a().path(1)?, connected.b().path(1)?];
    for path in &paths {
        sysfs::expect(path.directory.join(LATENCY), DEFAULT_LATENCY_US)?;
    }
    let chosen = 10 * DEFAULT_LATENCY_US;
    sysfs::write(paths[1].directory.join(LATENCY), chosen)?;
    Cause::each(|cause| {
        let failover = Failover::prepare(&connected, cause);
        let writeback = Writeback::start(&connected.disk)?;
        ensure!(
            in_flight(&paths[cause.port()])? > 0,
            "the path's throttle counts no write"
        );
        failover.run()?;
        writeback.finish(&connected.volume)?;
        paths.iter().try_for_each(|path| {
            wait::until(&format!("the count of {} to be 0", path.name()), || {
                in_flight(path).is_ok_and(|count| count == 0)
            })
        })
    })?;
    connected.target.set_port_up(1, true)?;
    connected.b().wait_for("live")?;
    sysfs::expect(connected.b().path(1)?.directory.join(LATENCY), chosen)
}

/// The writer sleeps inside the head disk's `submit_bio`, for as long as A keeps its writes.
pub(super) fn other_path(setup: Setup) -> Result<()> {
    let connected = connect(setup, 16 * MIB)?;
    let failover = Failover::prepare(&connected, Cause::Ana);
    let writeback = Writeback::start(&connected.disk)?;
    // The throttle wakes the writer each time that it widens, which is every 100 ms at first.
    let (a, mut last) = (connected.a().path(1)?, None);
    wait::until("the throttle to be at its widest", || {
        sleep(stretch(millis(300)));
        let count = in_flight(&a).ok();
        mem::replace(&mut last, count) == count
    })?;
    let path = connected.b().path(1)?;
    wait::within("disconnecting B", connected.b().delete()?, secs(2))?;
    ensure!(!path.directory.exists(), "B's path is still there");
    connected.target.connect(1, "")?.path(1)?;
    failover.run()?;
    writeback.finish(&connected.volume)
}
