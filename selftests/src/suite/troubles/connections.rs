// SPDX-License-Identifier: GPL-2.0

//! Connections that would recover by themselves. Ending one starts a fence.

use nvmeof_target::Holder;

use super::{expect_within, start_io};
use crate::fixture::Transport;
use crate::host::fio;
use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp_both("all_packets_lost_briefly", |setup| {
        all_packets_lost(setup, millis(1800))
    });
    // A back-off that doubles would retransmit at 3.1 s, and then at 6.3 s.
    tests.tcp("all_packets_lost_for_longer", |setup| {
        all_packets_lost(setup, millis(3500))
    });
    tests.ours("target_pauses", target_pauses).debug();
    tests.ours("admin_queue_stalls", admin_queue_stalls);
    tests.tcp("keep_alive_refused_under_io", keep_alive_refused);
    tests
        .only(
            Backend::Nvmet,
            Transport::Tcp,
            "idle_class_on_a_slow_link",
            idle_class_on_a_slow_link,
        )
        .limit_secs(200);
}

/// Starts 96 writes and a read, which fill three quarters of a queue.
fn start_burst(disk: &Disk) -> Task<Result<()>> {
    let data = pattern(1, 4 * KIB);
    let writes: Vec<_> = (0..96)
        .map(|n| disk.start_write(MIB + n * 8 * KIB, &data))
        .collect();
    let read = disk.start_read(PROBE, 4 * KIB);
    Task::spawn(move || {
        writes
            .into_iter()
            .try_for_each(|write| anyhow::Ok(write.join("a write")??))?;
        Ok(read.join("the read")?.map(drop)?)
    })
}

fn all_packets_lost(setup: Setup, outage: Duration) -> Result<()> {
    let network = Network::new(2)?;
    let connected = ConnectedDisk::on(network.target(setup)?, Volume::new(1), "nr_io_queues=1")?;
    connected.wait_for_partition_scan()?;
    // Through a path that still worked, nvmet would be made to end the silent controller.
    let links = &network.links[..if setup.backend == Backend::Nvmet {
        2
    } else {
        1
    }];
    let impair = |settings| links.iter().try_for_each(|link| link.impair(settings));
    connected.expect_no_reconnect(|| {
        impair("loss 100%")?;
        let burst = start_burst(&connected.disk);
        sleep(outage);
        impair("")?;
        expect_within(burst, outage)
    })
}

/// The target answers not even Keep Alive, as SPDK does while it pauses a subsystem.
fn target_pauses(setup: Setup) -> Result<()> {
    const PAUSE: Duration = millis(2500);
    let connected = ConnectedDisk::with_standby(
        setup,
        &format!("nr_io_queues=1,keep_alive_tmo={}", scaled(5, 20)),
    )?;
    connected.wait_for_partition_scan()?;
    connected.expect_no_reconnect(|| {
        connected.target.port(0).silence();
        let burst = start_burst(&connected.disk);
        sleep(PAUSE);
        connected.target.port(0).wake();
        expect_within(burst, PAUSE)
    })
}

fn with_tbkas(setup: Setup) -> Result<ConnectedDisk> {
    let config = ControllerConfig {
        tbkas: true,
        ..TestTarget::config()
    };
    ConnectedDisk::on(
        TestTarget::configured(setup, 1, config)?,
        Volume::new(1),
        "",
    )
}

/// Does I/O, some of it slow enough to be probed, for `time`.
fn keep_busy(connected: &ConnectedDisk, time: Duration) -> Result<()> {
    let (hooks, started) = (connected.target.hooks(), Instant::now());
    let _slow = CommandCounter::applying(&hooks, is_probe_write, || Action::Delay(millis(900)));
    connected.expect_no_reconnect(|| {
        while started.elapsed() < time {
            expect_within(start_io(&connected.disk, 4 * KIB), secs(1))?;
        }
        Ok(())
    })
}

fn admin_queue_stalls(setup: Setup) -> Result<()> {
    let connected = with_tbkas(setup)?;
    connected.wait_for_namespace_scan()?;
    let (holder, hooks) = (Holder::new(), connected.target.hooks());
    let own = holder.clone();
    let stall = CommandCounter::applying(&hooks, |r| !r.is_io(), move || Action::Hold(own.clone()));
    keep_busy(&connected, secs(12))?;
    // The C driver sends no Keep Alive while I/O flows.
    if Driver::current() == Driver::Rust {
        stall.expect_injected("the stall")?;
    }
    drop(stall);
    holder.take_all().into_iter().for_each(Request::resume);
    keep_busy(&connected, secs(2))
}

fn keep_alive_refused(setup: Setup) -> Result<()> {
    let connected = with_tbkas(setup)?;
    let refusals = CommandCounter::failing(&connected.target.hooks(), is_keep_alive, RETRYABLE);
    keep_busy(&connected, secs(12))?;
    match Driver::current() {
        Driver::Rust => refusals.expect_injected("the refusal"),
        Driver::C => Ok(()),
    }
}

/// At a ninth of the link, the 24 MiB would outlast `io_timeout`.
fn idle_class_on_a_slow_link(setup: Setup) -> Result<()> {
    let namespace = NetNamespace::create()?;
    let volume = Volume::new(1).with_size(256 * MIB);
    let connected = namespace
        .enter(|| ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "nr_io_queues=1"))?;
    namespace.limit_rate("40mbit")?;
    let common = format!(
        "--filename={} --rw=write --direct=1 --ioengine=libaio --bs=1m",
        connected.disk.node().display()
    );
    let mut ordinary = command::prepare(&format!(
        "fio {common} --name=ordinary --iodepth=2 --offset=32m --output=/dev/null"
    ))
    .spawn()?;
    sleep(secs(1));
    let started = Instant::now();
    let idle = connected.expect_no_reconnect(|| {
        fio(&format!("{common} --name=idle --prioclass=3 --iodepth=24 --size=24m --verify_backlog=24 --verify_backlog_batch=1"))
    });
    let took = started.elapsed();
    let was_running = ordinary.try_wait()?.is_none();
    command::run(&format!("kill {}", ordinary.id()))?;
    ordinary.wait()?;
    idle?;
    ensure!(was_running, "the ordinary writer ended early");
    observe(format!(
        "the idle writer took {took:.1?} to write and verify"
    ));
    wait::within("the idle writer", took, secs(20))
}
