// SPDX-License-Identifier: GPL-2.0

//! Interrupts are moderated where the adapter offers that, and a poll queue has none.

use super::Tests;
use crate::host::fio;
use crate::suite::prelude::*;
use crate::system::dma;
use crate::system::rdma::Adapter;

pub(super) const TESTS: Tests = &[
    ("adaptive_moderation", adaptive_moderation),
    ("moderation_turned_off", moderation_turned_off),
    ("poll_queues_do_not_interrupt", poll_queues_do_not_interrupt),
];

/// Does `count` writes and verifying reads in all, and tells how often a completion queue was armed and its moderation changed.
fn run(connected: &ConnectedDisk, count: u64, options: &str) -> Result<(u64, u64)> {
    let counts = || anyhow::Ok((dma::count("arms")?, dma::count("moderations")?));
    let before = counts()?;
    fio(&format!(
        "--name=counted --filename={} --ioengine=io_uring --direct=1 --rw=randwrite --bs=4k \
         --size={}k {options}",
        connected.disk.node().display(),
        count / 2 * 4
    ))?;
    let after = counts()?;
    Ok((after.0 - before.0, after.1 - before.1))
}

/// `rdma_dim` takes a step when the rate of completions changes by a tenth. It counts them for
/// each millisecond, so an emulated machine is fast enough only in virtual time.
fn moderations_under_changing_load(setup: Setup) -> Result<u64> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1")?;
    let loads = ["--thinktime=200us", "--iodepth=16", "--iodepth=1"];
    loads
        .iter()
        .map(|load| Ok(run(&connected, 1024, load)?.1))
        .sum()
}

fn adaptive_moderation(setup: Setup) -> Result<()> {
    let changes = moderations_under_changing_load(setup)?;
    observe(format!("the moderation changed {changes} times"));
    ensure!(changes > 0, "the moderation never changed");
    Ok(())
}

fn moderation_turned_off(setup: Setup) -> Result<()> {
    let name = Adapter::RXE.name();
    command::run(&format!("rdma dev set {name} adaptive-moderation off"))?;
    let changes = moderations_under_changing_load(setup)?;
    ensure!(changes == 0, "the moderation changed {changes} times");
    Ok(())
}

/// The admin queue interrupts meanwhile, for Keep Alive. A reconnect must keep the queues apart.
fn poll_queues_do_not_interrupt(setup: Setup) -> Result<()> {
    const IOS: u64 = 128;
    let options = "nr_io_queues=1,nr_write_queues=1,nr_poll_queues=1,keep_alive_tmo=60";
    let connected = ConnectedDisk::connect(setup, options)?;
    for _ in 0..2 {
        connected.wait_for_namespace_scan()?;
        let (plain, polled) = (
            run(&connected, IOS, "")?.0,
            run(&connected, IOS, "--hipri")?.0,
        );
        let counts = format!("{IOS} I/Os took {plain} interrupts, and {polled} when polled");
        ensure!(plain >= IOS / 2 && polled <= IOS / 16, "{counts}");
        observe(counts);
        connected.a().reset()?;
    }
    Ok(())
}
