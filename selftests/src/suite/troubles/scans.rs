// SPDX-License-Identifier: GPL-2.0

//! Many namespaces and queues, a long way off, and what happens while a scan waits for them.

use std::fs;

use nvmeof_target::{Hook, Hooks, Kind};

use super::has_logged;
use crate::suite::prelude::*;
use crate::system::scratch;

const ROUND_TRIP: Duration = millis(10);

pub(super) fn register(tests: &mut Registry) {
    tests.tcp_both("scan_of_200_namespaces", |setup| {
        many_namespaces(setup, 200)
    });
    tests
        .tcp_both("scan_of_1000_namespaces", |setup| {
            many_namespaces(setup, 1000)
        })
        .limit_secs(300);
    tests
        .ours("queues_open_together", queues_open_together)
        .cpus(4);
    tests.tcp(
        "volume_changes_before_its_path",
        volume_changes_before_its_path,
    );
    tests.tcp("firmware_pause_during_a_scan", firmware_pause_during_a_scan);
}

/// Times a read of the last namespace from the end of a reset, and from the event of its growth.
fn many_namespaces(setup: Setup, count: u32) -> Result<()> {
    let network = Network::new(1)?;
    let target = network.target(setup)?;
    let mut volumes = (1..=count)
        .map(|nsid| target.add(Volume::new(nsid).with_size(MIB)))
        .collect::<Result<Vec<_>>>()?;
    let last = volumes.pop().context("no volume")?;
    network.links[0].impair(&format!("delay {}us", (ROUND_TRIP / 2).as_micros()))?;
    let (controller, started) = (
        target.connect(0, "nr_io_queues=1,queue_size=16")?,
        Instant::now(),
    );
    // Counting is far cheaper than reading every disk's wwid.
    wait::until("every disk", || {
        sysfs::list("/sys/block")
            .iter()
            .filter(|name| name.starts_with("nvme"))
            .count()
            >= 2 * count as usize
    })?;
    let scan = started.elapsed();
    let disk = last.disk()?;
    sleep(secs(5));

    let timed_read = || -> Result<Duration> {
        let started = Instant::now();
        disk.read(0, 4 * KIB)?;
        Ok(started.elapsed())
    };
    controller.reset()?;
    let after_reset = timed_read()?;
    sleep(secs(5));
    target.resize(&last.clone().with_size(2 * MIB))?;
    let (mut after_growth, resized) = (Duration::ZERO, Instant::now());
    while resized.elapsed() < secs(2) {
        after_growth = after_growth.max(timed_read()?);
    }
    ensure!(disk.size()? == 2 * MIB, "the disk did not grow");
    observe(format!(
        "the first scan took {scan:.2?}; a read {after_reset:.1?} after a reset, and {after_growth:.1?} at most during growth"
    ));
    // Five round trips, and the read's own.
    wait::within("the read after the reset", after_reset, ROUND_TRIP * 6)?;
    wait::within("a read during growth", after_growth, ROUND_TRIP * 6)?;
    // One after another, the Identify commands alone would take three round trips each.
    wait::within("the first scan", scan, ROUND_TRIP * count)
}

fn queues_open_together(setup: Setup) -> Result<()> {
    const GREETING: Duration = secs(2);
    let target = TestTarget::new(setup, 1)?;
    target.port(0).set_greeting(Greeting::After(GREETING));
    let (controller, took) = target
        .start_connect(0, "nr_io_queues=4,keep_alive_tmo=30")
        .join_timed("the connect")?;
    controller??.expect("queue_count", 5)?;
    // The admin queue, and then the others.
    ensure!(took >= GREETING * 2, "the connect took only {took:.1?}");
    wait::within("the connect", took, GREETING * 4)
}

/// Delays the Identify data of each namespace by its NSID times `delay`.
fn slow_identify(hooks: &Hooks, delay: Duration) -> Hook {
    hooks.on_reply(move |request, _| {
        let is_identify = matches!(request.kind(), Kind::Identify(_));
        when(is_identify, Action::Delay(delay * request.nsid()))
    })
}

/// B's Identify data is of the old volume, and arrives after the event that tells of the new one.
fn volume_changes_before_its_path(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    let old = target.add(Volume::new(1))?;
    let (first, disk) = (target.connect(0, "")?, old.disk()?);
    sysfs::write(disk.attribute("delayed_removal_secs"), 5)?;
    first.delete()?;
    let write = disk.start_write(PROBE, &pattern(1, 4 * KIB));
    let _slow = slow_identify(&target.hooks(), secs(1));
    let second = target.connect(1, "")?;
    sleep(millis(500));
    target.remove(&old)?;
    let new = target.add(Volume::new(1))?;
    second.path(1)?;
    let written = write.join("the write")?;
    new.expect(PROBE, &[0; 4 * KIB])?;
    ensure!(written.is_err(), "the write to the old volume succeeded");
    Ok(())
}

/// No path can be verified in that scan, and their waiting I/O must not keep it from ending.
fn firmware_pause_during_a_scan(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        firmware_pause: millis(100),
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 1, config)?;
    let controller = target.connect(0, "")?;
    let disks = (1..=3).map(|nsid| target.add(Volume::new(nsid))?.disk());
    let disks = disks.collect::<Result<Vec<_>>>()?;
    let (node, image) = (controller.node(), scratch::path("image"));
    fs::write(&image, [b'x'; 4 * KIB])?;
    command::run(&format!("nvme fw-download {node} --fw={}", image.display()))?;
    sleep(secs(1));

    let _slow = slow_identify(&target.hooks(), secs(1));
    let mut log = KernelLog::from_now()?;
    controller.set("rescan_controller", 1)?;
    command::run(&format!("nvme fw-commit {node} --slot=1 --action=3"))?;
    wait::until("the pause", || has_logged(&mut log, "activating"))?;
    sleep(millis(50));
    let reads: Vec<_> = disks
        .iter()
        .map(|disk| disk.start_read(0, 4 * KIB))
        .collect();
    for read in reads {
        read.join("a read")??;
    }
    Ok(())
}
