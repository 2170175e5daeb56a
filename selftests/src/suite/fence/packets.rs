// SPDX-License-Identifier: GPL-2.0

//! A write whose packet is still in a queue of this host when its connection is closed.

use std::os::unix::fs::FileExt;

use super::expect_logged;
use crate::host::Aligned;
use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("sent_pages_are_not_reused", sent_pages_are_not_reused);
    tests.tcp("fence_waits_for_copied_packets", copied_packets);
    tests.tcp("stuck_packets_without_fencing", |setup| {
        stuck_packets(setup, "off", secs(10))
    });
    tests
        .tcp("stuck_packets_without_proof", |setup| {
            stuck_packets(setup, "auto", secs(50))
        })
        .limit_secs(150);
}

/// Path A, whose packets go through the loopback device of `namespace`, and a healthy standby.
fn connect(setup: Setup, namespace: &NetNamespace, options: &str) -> Result<ConnectedDisk> {
    let mut target = namespace.enter(|| TestTarget::new(setup, 1))?;
    target.add_port(target.address(0).ip())?;
    target.set_ana(1, 1, Ana::NonOptimized)?;
    let volume = target.add(Volume::new(1))?;
    let a = namespace.enter(|| target.connect(0, options))?;
    let (disk, b) = (volume.disk()?, target.connect(1, "")?);
    b.path(1)?.wait_for_ana("non-optimized")?;
    Ok(ConnectedDisk {
        disk,
        controllers: vec![a, b],
        volume,
        target,
    })
}

/// A write's packet sits in a slow queue while the write times out and succeeds elsewhere.
fn sent_pages_are_not_reused(setup: Setup) -> Result<()> {
    Driver::current().set("io_timeout", 1)?;
    let namespace = NetNamespace::create()?;
    let connected = connect(setup, &namespace, "keep_alive_tmo=60,ctrl_loss_tmo=0")?;
    connected.a().shorten_fence(millis(1))?;

    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    namespace.delay_packets(secs(4))?;
    let (disk, data) = (connected.disk.clone(), pattern(1, 16 * KIB));
    let mut buffer = Aligned::copy_of(&data);
    let write = Task::spawn(move || {
        disk.file().write_all_at(&buffer, PROBE as u64)?;
        // If the packet has just been delivered, let the target read it.
        sleep(millis(500));
        buffer.fill(0xee);
        anyhow::Ok(buffer)
    });
    let late = held.caught()?;
    let _buffer = write.join("the write")??;
    expect_same(late.data(), &data).context("the network sent a page that had been given back")
}

fn copied_packets(setup: Setup) -> Result<()> {
    Driver::current().set("io_timeout", 1)?;
    if Driver::current() == Driver::Rust {
        Driver::current().set("zero_copy_min", MIB)?;
    }
    let namespace = NetNamespace::create()?;
    let connected = connect(setup, &namespace, "keep_alive_tmo=60")?;
    connected.a().shorten_fence(stretch(millis(300)))?;
    let late = CommandCounter::watching(&connected.target.port(0).hooks(), is_probe_write);
    namespace.delay_packets(secs(6))?;
    let newer = pattern(2, 4 * KIB);
    for data in [&pattern(1, 4 * KIB), &newer] {
        connected.disk.start_write(PROBE, data).join("a write")??;
    }
    late.wait_for(1)?;
    sleep(millis(200));
    connected.volume.expect(PROBE, &newer)
}

fn stuck_packets(setup: Setup, fencing: &str, limit: Duration) -> Result<()> {
    let namespace = NetNamespace::create()?;
    let connected = connect(setup, &namespace, "ctrl_loss_tmo=30")?;
    if Driver::current() == Driver::Rust {
        connected.a().set("fencing", fencing)?;
    }
    let (mut log, data) = (KernelLog::from_now()?, pattern(1, 16 * KIB));
    namespace.delay_packets(secs(250))?;
    let write = connected.disk.start_write(PROBE, &data);
    let (result, took) = write.finish_timed(limit * 2, "the write")?;
    result?;
    observe(format!("the write took {took:.1?}"));
    wait::within("the write", took, limit)?;
    expect_logged(&mut log, &["packets were still queued"])?;
    connected.volume.expect(PROBE, &data)
}
