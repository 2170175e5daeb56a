// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top check` on real faults.

use super::{Printed, NOBODY};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("top_checks_settings", settings);
    tests.tcp("top_checks_paths", paths);
    tests.tcp("top_checks_interfaces", interfaces);
    tests.tcp("top_checks_the_mtu", mtu);
}

/// Two paths, each on a cable of its own.
fn sound_host(setup: Setup) -> Result<(Network, ConnectedDisk)> {
    let network = Network::new(2)?;
    let connected = ConnectedDisk::on(network.target(setup)?, Volume::new(1), "")?;
    connected.wait_for_partition_scan()?;
    expect_findings(&[])?.expect(&["Packets of 9000 bytes", "The slowest I/O", "0 findings."])?;
    Ok((network, connected))
}

/// Expects exactly these findings, each as its check and its subjects.
fn expect_findings(wanted: &[String]) -> Result<Printed> {
    let printed = Printed::by("check")?;
    let lines = printed.text.lines();
    let found: Vec<_> = lines.filter_map(|l| l.strip_prefix("FINDING ")).collect();
    ensure!(
        found == wanted && printed.status == Some(if wanted.is_empty() { 0 } else { 3 }),
        "wanted {wanted:?}, but the status is {:?} after\n{}",
        printed.status,
        printed.text
    );
    Ok(printed)
}

/// Runs the commands that a review gives, which must leave nothing to find.
fn follow(review: &Printed) -> Result<()> {
    for line in review.text.lines() {
        if let Some(remedy) = line.strip_prefix("  Run: ") {
            let status = command::prepare("sh -c").arg(remedy).status()?;
            ensure!(status.success(), "`{remedy}` ended with {status}");
        }
    }
    expect_findings(&[]).map(drop)
}

fn settings(setup: Setup) -> Result<()> {
    let (_network, connected) = sound_host(setup)?;
    let (a, b, disk) = (connected.a(), connected.b(), &connected.disk);
    a.set("fencing", "off")?;
    b.set("fencing", 5)?;
    let review = expect_findings(&[format!("fence-off: {a}"), format!("fence-short: {b}")])?;
    follow(review.expect(&["is 5 ms, but the target may go on writing for 11 s"])?)?;

    a.set("fast_io_fail_tmo", 5)?;
    expect_findings(&[format!("timers: {a}"), format!("timers: {}", disk.name)])?
        .expect(&["fail 5 s after", &format!("5 s on {a} and off on {b}")])?;
    a.set("fast_io_fail_tmo", "off")?;

    let least = sysfs::read(disk.attribute("min_io_deadline"))?;
    sysfs::write(disk.attribute("io_deadline"), &least)?;
    expect_findings(&[])?;
    a.set("fencing", "90s")?;
    expect_findings(&[format!("timers: {}", disk.name)])?
        .expect(&[&format!("io_deadline is {least} s")])
        .map(drop)
}

fn paths(setup: Setup) -> Result<()> {
    let (network, connected) = sound_host(setup)?;
    let (b, path) = (connected.b(), connected.b().path(1)?.name());
    b.set(&format!("{path}/drain"), 1)?;
    follow(&expect_findings(&[format!("drained: {path}")])?)?;
    b.set("drain", 1)?;
    follow(&expect_findings(&[format!("drained: {b}")])?)?;

    network.set_port_up(&connected.target, 1, false)?;
    b.wait_for("connecting")?;
    expect_findings(&[format!("path-down: {b}")])?;
    b.delete()?;
    expect_findings(&[format!("one-path: {}", connected.disk.name)]).map(drop)
}

/// The second path has the address of one interface, but is routed through the other.
fn interfaces(setup: Setup) -> Result<()> {
    let network = Network::new(2)?;
    let connected = ConnectedDisk::on(network.target_on(setup, 1)?, Volume::new(1), "")?;
    let options = format!("host_traddr={}", network.links[1].outer_address());
    connected.target.connect(0, &options)?.path(1)?;
    expect_findings(&[format!("one-interface: {}", connected.disk.name)])?
        .expect(&["through nvmeof-link0,"])
        .map(drop)
}

fn mtu(setup: Setup) -> Result<()> {
    let (network, connected) = sound_host(setup)?;
    let (a, link) = (connected.a(), network.links[0]);
    link.drop_jumbo_frames()?;
    let address = link.inner_address();
    expect_findings(&[format!("mtu: {a}")])?.expect(&[&format!(
        "{address} answers packets of 1500 bytes, but not of 9000"
    )])?;
    Printed::by("check --no-probe")?.expect(&["0 findings."])?;
    Printed::for_user(NOBODY, "check")?.expect(&["run this as root", "0 findings, and"])?;

    // A target that ignores pings gives no verdict.
    let ignore = "sysctl net.ipv4.icmp_echo_ignore_all=1";
    command::run(&format!("ip netns exec nvmeof-selftests {ignore}"))?;
    expect_findings(&[])?
        .expect(&[&format!("UNKNOWN mtu: {a} Cannot tell"), "small pings"])
        .map(drop)
}
