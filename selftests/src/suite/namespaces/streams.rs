// SPDX-License-Identifier: GPL-2.0

//! Write streams on a namespace with Flexible Data Placement.

use std::io;

use nvmeof_passthrough::{run_together, BlockIo, Region};
use nvmeof_target::proto::opcode::{feature, log, nvm};
use nvmeof_target::proto::placement::directive_of;
use nvmeof_target::{Kind, Placement};
use rustix::io::Errno;

use super::limits::expect_queue;
use super::{connect, target_with};
use crate::host::fabrics::expect_errno;
use crate::suite::prelude::*;

/// Not the numbers of their streams, so that a host must have read them.
const IDENTIFIERS: [u16; 3] = [0x0102, 0, 0x8007];
const UNIT: usize = 8 * MIB;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("write_streams", streams).debug();
    tests.tcp("write_streams_are_capped", capped);
    tests.both("write_streams_need_fdp", without_fdp);
    tests.tcp("write_streams_of_odd_targets", odd_targets);
    tests.ours("write_streams_fail_over", failover).debug();
    tests.tcp("write_streams_beside_a_plain_path", plain_path);
    tests.tcp("write_streams_after_a_reconnect", reconnect);
    tests.tcp("write_streams_of_an_inaccessible_path", inaccessible);
}

fn target_with_fdp(setup: Setup, paths: usize) -> Result<TestTarget> {
    let target = target_with(setup, paths)?;
    let placement = Placement::new(IDENTIFIERS, UNIT as u64)?;
    target.subsystem().set_placement(Some(placement));
    Ok(target)
}

fn start_write(disk: &Disk, stream: u8, data: &[u8]) -> Task<io::Result<()>> {
    let write = BlockIo::Write(PROBE as u64, Region::copy_of(data), stream);
    let disk = disk.clone();
    Task::spawn(move || run_together(disk.file(), &[write]))
}

/// Checks the Placement Identifier of the last write that has run.
fn expect_last(target: &TestTarget, wanted: Option<u16>) -> Result<()> {
    let records = target.userspace_target().records();
    let last = records.iter().rfind(|record| record.kind == Kind::Write);
    let found = directive_of(&last.context("no write has run")?.command);
    let wanted = wanted.map_or((0, 0), |identifier| (2, identifier));
    ensure!(
        found == wanted,
        "the directive is {found:x?}, not {wanted:x?}"
    );
    Ok(())
}

fn expect_placed(connected: &ConnectedDisk, stream: u8, wanted: Option<u16>) -> Result<()> {
    let data = pattern(fastrand::u64(..), 8 * KIB);
    start_write(&connected.disk, stream, &data).join("a write")??;
    connected.volume.expect(PROBE, &data)?;
    expect_last(&connected.target, wanted).with_context(|| format!("stream {stream}"))
}

fn expect_streams(disk: &Disk, count: usize, granularity: usize) -> Result<()> {
    let limits = [
        ("max_write_streams", count),
        ("write_stream_granularity", granularity),
    ];
    expect_queue(disk, &limits)
}

fn streams(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::on(target_with_fdp(setup, 1)?, Volume::new(1), "")?;
    expect_streams(&connected.disk, 3, UNIT)?;
    let path = connected.a().path(1)?;
    sysfs::expect(path.directory.join("queue/max_write_streams"), 3)?;
    expect_placed(&connected, 0, None)?;
    for (stream, identifier) in (1..).zip(IDENTIFIERS) {
        expect_placed(&connected, stream, Some(identifier))?;
    }
    let beyond = start_write(&connected.disk, 4, &[1; 4 * KIB]);
    expect_errno(beyond.join("a write")?, Errno::INVAL)?;

    // The target has counted one write for the last handle, as nvme-cli sees it.
    let status = command::run(&format!(
        "nvme fdp status {}",
        connected.disk.node().display()
    ))?;
    let room = format!("(RUAMW): {}", UNIT / (4 * KIB) - 2);
    ensure!(status.contains(&room), "no {room:?} in {status}");
    Ok(())
}

fn capped(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    let placement = Placement::new(1000..1300, 1 << 40)?;
    target.subsystem().set_placement(Some(placement));
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    expect_streams(&connected.disk, 255, u32::MAX as usize)?;
    expect_placed(&connected, 255, Some(1254))
}

fn without_fdp(setup: Setup) -> Result<()> {
    let disk = &ConnectedDisk::connect(setup, "")?.disk;
    expect_streams(disk, 0, 0)?;
    let write = start_write(disk, 1, &[1; 4 * KIB]);
    expect_errno(write.join("a write")?, Errno::INVAL)
}

fn is_feature(request: &Request) -> bool {
    request.kind() == Kind::GetFeatures(feature::FLEXIBLE_DATA_PLACEMENT)
}

fn is_log(request: &Request) -> bool {
    request.kind() == Kind::GetLog(log::FDP_CONFIGURATIONS)
}

fn is_status(request: &Request) -> bool {
    request.is_io() && request.command().opcode == nvm::IO_MANAGEMENT_RECEIVE
}

type Fault = fn(&nvmeof_target::Hooks) -> CommandCounter;

fn edit_log(hooks: &nvmeof_target::Hooks, offset: usize, value: u8) -> CommandCounter {
    CommandCounter::editing(hooks, is_log, move |log| {
        log.iter_mut()
            .skip(offset)
            .take(1)
            .for_each(|at| *at = value);
    })
}

fn report_feature(hooks: &nvmeof_target::Hooks, value: u64) -> CommandCounter {
    let reply = move || Action::Reply(nvmeof_target::Reply::result(value));
    CommandCounter::applying(hooks, is_feature, reply)
}

const FAULTS: &[(&str, Fault)] = &[
    ("disabled", |hooks| report_feature(hooks, 0)),
    ("an index beyond the log", |hooks| {
        report_feature(hooks, 0x101)
    }),
    ("no feature", |h| {
        CommandCounter::failing(h, is_feature, FINAL)
    }),
    ("no log", |h| CommandCounter::failing(h, is_log, FINAL)),
    ("no status", |h| {
        CommandCounter::failing(h, is_status, FINAL)
    }),
    ("a log of no size", |hooks| edit_log(hooks, 4, 0)),
    ("a log that is cut short", |hooks| edit_log(hooks, 4, 40)),
    ("two reclaim groups", |hooks| edit_log(hooks, 20, 2)),
    ("units of no size", |hooks| edit_log(hooks, 34, 0)),
    ("no handles", |h| {
        CommandCounter::editing(h, is_status, |status| status[14] = 0)
    }),
];

/// Each leaves a disk that works, without streams.
fn odd_targets(setup: Setup) -> Result<()> {
    for (name, fault) in FAULTS {
        let target = target_with_fdp(setup, 1)?;
        let fault = fault(&target.hooks());
        let connected =
            ConnectedDisk::on(target, Volume::new(1), "nr_io_queues=1").context(name)?;
        fault.expect_injected(name)?;
        expect_streams(&connected.disk, 0, 0).context(name)?;
        connected.disk.exercise().context(name)?;
    }
    Ok(())
}

/// B was inaccessible when it was scanned, and so has never listed the identifiers.
fn failover(setup: Setup) -> Result<()> {
    let target = target_with_fdp(setup, 2)?;
    target.set_ana(1, 1, Ana::Inaccessible)?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    connected.b().path(1)?.wait_for_ana("inaccessible")?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    let write = start_write(&connected.disk, 3, &[3; 4 * KIB]);
    let request = held.caught()?;
    connected.set_ana(1, Ana::Optimized)?;
    connected.set_ana(0, Ana::Inaccessible)?;
    request.reply(Status::ANA_INACCESSIBLE);
    write.join("the write")??;
    connected.volume.expect(PROBE, &[3; 4 * KIB])?;
    expect_last(&connected.target, Some(IDENTIFIERS[2]))?;
    expect_streams(&connected.disk, 3, UNIT)
}

/// The plain path would refuse the directive. It may come first or last.
fn plain_path(setup: Setup) -> Result<()> {
    for plain in [1, 0] {
        let target = target_with_fdp(setup, 2)?;
        target.view(plain).set_placement(None);
        let volume = target.add(Volume::new(1))?;
        let connected = connect(target, volume, "")?;
        expect_streams(&connected.disk, 3, UNIT)?;
        let on = |port| (port != plain).then_some(IDENTIFIERS[0]);
        expect_placed(&connected, 1, on(0))?;
        connected.set_ana(0, Ana::Inaccessible)?;
        expect_placed(&connected, 1, on(1))?;
    }
    Ok(())
}

/// The target restarts with fewer identifiers, with none, and with more. No write fails.
fn reconnect(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::on(target_with_fdp(setup, 1)?, Volume::new(1), "")?;
    let restart_with = |identifiers: Option<&[u16]>| {
        let placement = identifiers.map(|list| Placement::new(list.to_vec(), UNIT as u64));
        (connected.target.subsystem()).set_placement(placement.transpose()?);
        connected.a().reset()?;
        connected.disk.exercise()
    };
    restart_with(Some(&[5]))?;
    expect_placed(&connected, 1, Some(5))?;
    expect_placed(&connected, 3, None)?;
    restart_with(None)?;
    expect_placed(&connected, 1, None)?;
    restart_with(Some(&[1, 2, 3, 4]))?;
    expect_placed(&connected, 4, Some(4))
}

fn inaccessible(setup: Setup) -> Result<()> {
    let target = target_with_fdp(setup, 1)?;
    target.set_ana(0, 1, Ana::Inaccessible)?;
    let volume = target.add(Volume::new(1))?;
    let path = target.connect(0, "")?.path(1)?;
    path.wait_for_ana("inaccessible")?;
    sleep(secs(1));
    target.set_ana(0, 1, Ana::Optimized)?;
    let disk = volume.disk()?;
    wait::until("the streams", || expect_streams(&disk, 3, UNIT).is_ok())?;
    start_write(&disk, 1, &[1; 4 * KIB]).join("a write")??;
    expect_last(&target, Some(IDENTIFIERS[0]))
}
