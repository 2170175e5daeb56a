// SPDX-License-Identifier: GPL-2.0

//! Where a reply is received and its request ends: on which CPU, and whether in softirq.

use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;
use crate::system::tracer::{Place, Tracer};

const ENDED: &str = "block/block_rq_complete";
const READS: usize = 20;

/// On loopback, the target's CPU stands for the one that a network device interrupts.
const TARGET_CPU: usize = 0;
const READER_CPU: usize = 1;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("rq_affinity", rq_affinity).cpus(2).debug();
    tests.tcp("worker_follows_submitter", worker).cpus(2);
    tests.tcp("rfs_steers_replies", rfs).cpus(2);
    tests.tcp("softirq_budget", softirq_budget).debug();
}

/// Gives all CPUs one queue, with `rq_affinity` off, and leaves this thread on the reader's CPU.
fn connect_across_cpus(setup: Setup) -> Result<ConnectedDisk> {
    machine::pin_to(TARGET_CPU)?;
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1")?;
    connected.wait_for_partition_scan()?;
    set_rq_affinity(&connected, 0)?;
    // A reply that came while the reader still had the socket locked would be left to it.
    connected.target.port(0).set_service_delay(millis(20));
    machine::pin_to(READER_CPU)?;
    Ok(connected)
}

fn set_rq_affinity(connected: &ConnectedDisk, value: u8) -> Result<()> {
    let path = connected.a().path(1)?;
    sysfs::write(path.directory.join("queue/rq_affinity"), value)
}

/// Reads, and counts the requests that end in a place that is `wanted`.
fn ends(connected: &ConnectedDisk, size: usize, wanted: impl Fn(&Place) -> bool) -> Result<usize> {
    let (data, tracer) = (connected.fill_probe(size)?, Tracer::start(&[ENDED])?);
    (0..READS).try_for_each(|_| connected.disk.expect(PROBE, &data))?;
    let places = tracer.places(&format!(" {} + {} ", PROBE / 512, size / 512))?;
    ensure!(places.len() >= READS, "{} reads have ended", places.len());
    Ok(places.into_iter().filter(wanted).count())
}

fn ends_with_reader(connected: &ConnectedDisk) -> Result<usize> {
    ends(connected, 4 * KIB, |place| place.cpu == READER_CPU)
}

fn expect_most_elsewhere(connected: &ConnectedDisk) -> Result<()> {
    let count = ends_with_reader(connected)?;
    ensure!(
        count < READS / 2,
        "{count} reads followed the reader unbidden"
    );
    Ok(())
}

fn expect_all_with_reader(connected: &ConnectedDisk) -> Result<()> {
    let count = ends_with_reader(connected)?;
    ensure!(count >= READS, "only {count} reads followed the reader");
    Ok(())
}

fn rq_affinity(setup: Setup) -> Result<()> {
    let connected = connect_across_cpus(setup)?;
    expect_most_elsewhere(&connected)?;
    set_rq_affinity(&connected, 2)?;
    expect_all_with_reader(&connected)
}

fn worker(setup: Setup) -> Result<()> {
    let connected = connect_across_cpus(setup)?;
    Driver::Rust.set("softirq_budget", 0)?;
    expect_all_with_reader(&connected)
}

fn rfs(setup: Setup) -> Result<()> {
    let namespace = NetNamespace::create()?;
    let connected = namespace.enter(|| connect_across_cpus(setup))?;
    machine::pin_to(READER_CPU)?;
    expect_most_elsewhere(&connected)?;
    namespace.steer_flows()?;
    // RFS moves a flow once its next packet comes.
    connected.disk.exercise()?;
    expect_all_with_reader(&connected)
}

fn softirq_budget(setup: Setup) -> Result<()> {
    const SIZE: usize = 512 * KIB;

    let connected = ConnectedDisk::connect(setup, "")?;
    connected.wait_for_partition_scan()?;
    connected.target.port(0).set_service_delay(millis(20));
    let in_softirq = |budget: usize| {
        Driver::Rust.set("softirq_budget", budget)?;
        // Or an end that the worker passes to another CPU would count.
        set_rq_affinity(&connected, 0)?;
        ends(&connected, SIZE, |place| place.in_softirq)
    };
    connected.expect_no_reconnect(|| {
        let (least, most) = (in_softirq(1)?, in_softirq(16 * MIB)?);
        ensure!(least == 0, "{least} reads ended within a budget of 1 byte");
        ensure!(most > READS / 2, "only {most} reads ended in softirq");
        Ok(())
    })
}
