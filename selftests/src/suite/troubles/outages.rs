// SPDX-License-Identifier: GPL-2.0

//! What a host finds when a target, or the way to it, comes back.

use std::fs;
use std::io::Write;

use nvmeof_target::proto::opcode::log;
use nvmeof_target::Kind;
use rustix::io::Errno;
use rustix::thread::{capabilities, set_capabilities, CapabilitySet};

use super::{expect_within, has_logged, start_io};
use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;
use crate::system::stack::FileSystem;

pub(super) fn register(tests: &mut Registry) {
    tests
        .both("namespace_comes_late", namespace_comes_late)
        .debug();
    tests.tcp_both("other_volume_comes_first", other_volume_comes_first);
    tests.tcp("namespace_stays_away", namespace_stays_away);
    tests.tcp(
        "unidentified_volume_is_deleted",
        unidentified_volume_is_deleted,
    );
    tests.tcp("missing_namespace_fails_fast", missing_namespace_fails_fast);
    tests.tcp_both("target_returns_after_9_s", target_returns);
    tests.tcp("changed_list_fails", changed_list_fails).debug();
    tests.ours("ana_log_refused", ana_log_refused);
    tests.tcp_both("container_goes", container_goes).debug();
    tests
        .tcp("container_stays", container_stays)
        .limit_secs(200);
}

/// Takes the target down for a second, and brings it back without its namespace.
fn restart_empty(connected: &ConnectedDisk) -> Result<()> {
    connected.target.set_port_up(0, false)?;
    connected.target.remove(&connected.volume)?;
    sleep(secs(1));
    connected.target.set_port_up(0, true)
}

fn namespace_comes_late(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    FileSystem::Ext4.make(&connected.disk.node())?;
    let mount = FileSystem::Ext4.mount(&connected.disk.node())?;
    let mut file = fs::File::create(mount.point.join("file"))?;
    file.sync_all()?;
    restart_empty(&connected)?;
    let io = Task::spawn(move || {
        file.write_all(&pattern(1, 64 * KIB))?;
        Ok(file.sync_all()?)
    });
    sleep(secs(4));
    connected.target.add(connected.volume.clone())?;
    // That is when the C driver looks.
    expect_within(io, secs(if Driver::current() == Driver::C { 9 } else { 4 }))?;
    mount.unmount()?;
    FileSystem::Ext4.check(&connected.disk.node())
}

fn other_volume_comes_first(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.wait_for_partition_scan()?;
    restart_empty(&connected)?;
    let other = connected.target.add(Volume::new(1))?;
    let io = start_io(&connected.disk, 4 * KIB);
    sleep(secs(4));
    connected.target.remove(&other)?;
    connected.target.add(connected.volume.clone())?;
    expect_within(io, secs(9))?;
    other.expect(PROBE, &[0; 4 * KIB])
}

fn namespace_stays_away(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let mut log = KernelLog::from_now()?;
    restart_empty(&connected)?;
    let (result, took) = connected
        .disk
        .start_read(0, 4 * KIB)
        .join_timed("the read")?;
    ensure!(
        result.is_err() && took >= secs(8),
        "the read gave {result:?} after {took:.1?}"
    );
    wait::within("failing the read", took, secs(18))?;
    wait::until("the disk to go", || !connected.disk.exists())?;
    ensure!(
        has_logged(&mut log, "not using namespace 1"),
        "the disk went without a word"
    );
    Ok(())
}

/// It gets no grace period, in which the next volume with its NSID would pass for it.
fn unidentified_volume_is_deleted(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume {
        uuid: [0; 16],
        ..Volume::new(1)
    })?;
    let controller = target.connect(0, "")?;
    controller.path(1)?;
    controller.reset()?;
    sleep(secs(1));
    let removed = Instant::now();
    target.remove(&volume)?;
    wait::until("the path to go", || controller.find_path(1).is_none())?;
    wait::within("removing the path", removed.elapsed(), secs(1))
}

fn missing_namespace_fails_fast(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "fast_io_fail_tmo=4")?;
    restart_empty(&connected)?;
    let (result, took) = connected
        .disk
        .start_read(0, 4 * KIB)
        .join_timed("the read")?;
    ensure!(
        result.is_err() && took >= millis(2500),
        "the read gave {result:?} after {took:.1?}"
    );
    wait::within("failing the read", took, secs(5))?;
    connected.target.add(connected.volume.clone())?;
    wait::until("the disk to work again", || {
        connected.disk.exercise().is_ok()
    })
}

/// The C driver tries at 10 s. A back-off that doubles would try at 8 s, and then at 16 s.
fn target_returns(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.wait_for_partition_scan()?;
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    let io = start_io(&connected.disk, 4 * KIB);
    sleep(secs(9));
    connected.target.set_port_up(0, true)?;
    expect_within(io, secs(9))
}

fn changed_list_fails(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.set_ana(0, Ana::Inaccessible)?;
    let is_list = |r: &Request| r.kind() == Kind::GetLog(log::CHANGED_NAMESPACES);
    let failures = CommandCounter::failing(&connected.target.hooks(), is_list, RETRYABLE);
    connected.target.add(Volume::new(2))?;
    failures.wait_for(1)?;
    wait::until("the new path", || connected.a().find_path(2).is_some())?;
    // Only an event can tell the host of this.
    connected.target.set_ana(0, 1, Ana::Optimized)?;
    expect_within(start_io(&connected.disk, 4 * KIB), Duration::ZERO)?;
    drop(failures);
    // The C driver never reads the list again, and so hears of no more namespaces.
    if Driver::current() == Driver::Rust {
        connected.target.add(Volume::new(3))?.disk()?;
        sleep(secs(1));
        let added = Instant::now();
        connected.target.add(Volume::new(4))?.disk()?;
        wait::within("finding a namespace", added.elapsed(), secs(1))?;
    }
    Ok(())
}

fn ana_log_refused(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "ctrl_loss_tmo=4,reconnect_delay=1")?;
    let refusals = CommandCounter::failing(&connected.target.hooks(), is_ana_log, RETRYABLE);
    let request = connected.target.options(0, "duplicate_connect");
    fabrics::expect_documented_errno(fabrics::request(request)?, Errno::IO)?;
    refusals.expect_injected("the refusal")?;
    if Driver::current() == Driver::Rust {
        let reason = sysfs::read("/sys/class/nvme-fabrics/ctl/last_error")?;
        ensure!(reason.contains("ANA log"), "the reason is {reason:?}");
    }
    let lost = Instant::now();
    connected.target.port(0).reset_connections();
    connected.a().wait_until_gone()?;
    wait::within("giving up", lost.elapsed(), secs(7))
}

/// Connects from a network namespace to a target in the initial one, with or without
/// `CAP_NET_ADMIN`, and takes the namespace's cable away.
fn strand(setup: Setup, is_admin: bool) -> Result<(NetNamespace, ConnectedDisk)> {
    let namespace = NetNamespace::create()?;
    let link = namespace.add_link(0)?;
    // The initial namespace keeps this address when the link goes.
    let address = link.outer_address();
    command::run(&format!("ip address replace {address}/32 dev lo"))?;
    let mut target = TestTarget::new(setup, 0)?;
    target.add_port(address)?;
    let connected = namespace.enter(|| {
        let mut own = capabilities(None)?;
        own.effective.set(CapabilitySet::NET_ADMIN, is_admin);
        set_capabilities(None, own)?;
        ConnectedDisk::on(target, Volume::new(1), "")
    })?;
    connected.wait_for_partition_scan()?;
    link.remove()?;
    Ok((namespace, connected))
}

fn release_address(connected: ConnectedDisk) -> Result<()> {
    let address = connected.target.address(0).ip();
    connected.a().delete()?;
    command::run(&format!("ip address del {address}/32 dev lo")).map(drop)
}

fn container_goes(setup: Setup) -> Result<()> {
    let (namespace, connected) = strand(setup, true)?;
    let mut log = KernelLog::from_now()?;
    namespace.delete()?;
    // The keep-alive timeout, and then the C driver's `reconnect_delay`.
    let (read, took) = connected
        .disk
        .start_read(0, 4 * KIB)
        .join_timed("the read")?;
    read.context("the read failed")?;
    wait::within("the read", took, secs(20))?;
    if Driver::current() == Driver::Rust {
        ensure!(
            has_logged(&mut log, "using the initial one"),
            "the move was not logged"
        );
    }
    connected.disk.exercise()?;
    release_address(connected)
}

/// Each of three things keeps a controller in its namespace.
fn container_stays(setup: Setup) -> Result<()> {
    for (what, is_deleted, is_admin, is_allowed) in [
        ("its namespace is in use", false, true, true),
        ("its creator lacked CAP_NET_ADMIN", true, false, true),
        ("netns_fallback is off", true, true, false),
    ] {
        Driver::current().set("netns_fallback", u8::from(is_allowed))?;
        let (namespace, connected) = strand(setup, is_admin)?;
        let kept = match is_deleted {
            true => namespace.delete().map(|()| None)?,
            false => Some(namespace),
        };
        let mut read = connected.disk.start_read(0, 4 * KIB);
        ensure!(
            !read.ends_within(secs(15)),
            "the controller moved although {what}"
        );
        connected.a().expect("state", "connecting")?;
        release_address(connected)?;
        kept.map_or(Ok(()), NetNamespace::delete)?;
    }
    Ok(())
}
