// SPDX-License-Identifier: GPL-2.0

//! The longest write when one of two paths fails, with default timers. These run on either driver.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::fixture::Transport;
use crate::suite::prelude::*;
use crate::system::stack::FileSystem;

/// Each way on each link, so that the writers have writes in flight nearly all the time.
const LINK: &str = "delay 5ms";
const WRITERS: usize = 4;

pub(super) fn register(tests: &mut Registry) {
    tests.only(Backend::Nvmet, Transport::Tcp, "stall_when_closed", closed);
    tests.only(
        Backend::Nvmet,
        Transport::Tcp,
        "stall_when_cable_is_pulled",
        |setup| impaired(setup, "loss 100%", "probe", secs(3)),
    );
    tests.only(
        Backend::Nvmet,
        Transport::Tcp,
        "stall_when_packets_are_stuck",
        |setup| impaired(setup, "delay 250s", "probe", secs(3)),
    );
    tests.tcp("stall_with_cross_controller_reset", |setup| {
        impaired(setup, "loss 100%", "reset", secs(2))
    });
    tests.tcp("stall_of_ext4_without_proof", ext4_without_proof);
}

fn connect(network: &Network, target: TestTarget, volume: Volume) -> Result<ConnectedDisk> {
    network
        .links
        .iter()
        .try_for_each(|link| link.impair(LINK))?;
    target.set_ana(1, 1, Ana::NonOptimized)?;
    ConnectedDisk::on(target, volume, "")
}

/// Has each of `count` threads call `write` with its number and its round, from before `event`
/// until `time` after it, and checks the longest call.
fn expect_stall(
    (count, write): (usize, impl Fn(usize, usize) -> Result<()> + Sync),
    (event, time): (impl FnOnce() -> Result<()>, Duration),
    goal: Duration,
) -> Result<()> {
    let is_over = AtomicBool::new(false);
    let repeat = |writer| {
        let mut longest = Duration::ZERO;
        for round in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let started = Instant::now();
            write(writer, round)?;
            longest = longest.max(started.elapsed());
        }
        anyhow::Ok(longest)
    };
    let longest = thread::scope(|scope| {
        let writers: Vec<_> = (0..count).map(|n| scope.spawn(move || repeat(n))).collect();
        sleep(millis(500));
        let happened = event();
        sleep(time);
        is_over.store(true, Ordering::Relaxed);
        let mut ended = writers.into_iter().map(|writer| writer.join().unwrap());
        ended.try_fold(happened.map(|()| Duration::ZERO)?, |most, own| {
            anyhow::Ok(most.max(own?))
        })
    })?;
    observe(format!("the longest write took {longest:.2?}"));
    wait::within("the longest write", longest, goal)
}

fn expect_raw_stall(disk: &Disk, event: impl FnOnce() -> Result<()>, goal: Duration) -> Result<()> {
    let write = |writer, round| Ok(disk.write(writer * MIB, &pattern(round as u64, 4 * KIB))?);
    expect_stall((WRITERS, write), (event, secs(1)), goal)
}

fn closed(setup: Setup) -> Result<()> {
    let network = Network::new(2)?;
    let connected = connect(&network, network.target(setup)?, Volume::new(1))?;
    connected.a().wait_for_proof("probe")?;
    let close = || connected.target.set_port_up(0, false);
    expect_raw_stall(&connected.disk, close, millis(1500))
}

fn impaired(setup: Setup, netem: &str, proof: &str, goal: Duration) -> Result<()> {
    let network = Network::new(2)?;
    let target = network.target(setup)?;
    if target.is_scriptable() {
        (target.subsystem()).configure_recovery(|recovery| recovery.cross_controller_reset = true);
    }
    let connected = connect(&network, target, Volume::new(1))?;
    connected.a().wait_for_proof(proof)?;
    let stall = expect_raw_stall(&connected.disk, || network.links[0].impair(netem), goal);
    network.links[0].impair("").and(stall)
}

/// The target drops the connection on a write, and files are created until the fence has ended.
fn ext4_without_proof(setup: Setup) -> Result<()> {
    let network = Network::new(2)?;
    let connected = connect(
        &network,
        network.target(setup)?,
        Volume::new(1).with_size(512 * MIB),
    )?;
    FileSystem::Ext4.make(&connected.disk.node())?;
    let mount = FileSystem::Ext4.mount(&connected.disk.node())?;
    let create = |_, round| {
        let mut file = File::create(mount.point.join(format!("{round}")))?;
        file.write_all(&pattern(round as u64, 4 * KIB))?;
        Ok(file.sync_all()?)
    };
    let hooks = connected.target.port(0).hooks();
    let lose_a_write = || CommandCounter::once(&hooks, is_write, Action::Disconnect).wait_for(1);
    expect_stall((1, create), (lose_a_write, secs(12)), millis(1500))?;
    mount.unmount()
}
