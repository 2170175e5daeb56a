// SPDX-License-Identifier: GPL-2.0

//! The block layer's reservation ioctls.

use nvmeof_target::proto::opcode::nvm;
use nvmeof_target::Reply;
use rustix::io::Errno;

use super::python::Python;
use super::{connect, target_with};
use crate::host::fabrics::{expect_errno, NQN_PREFIX};
use crate::suite::prelude::*;

const CONFLICT: i64 = 0x18;
const PATH_FAILED: i64 = 0x1_0000;
const EINVAL: i64 = -22;
const IGNORE_KEY: u64 = 1;
const WRITE_EXCLUSIVE: u64 = 1;
const EXCLUSIVE_ACCESS: u64 = 2;

pub(super) fn register(tests: &mut Registry) {
    tests.both("reservation_of_two_hosts", two_hosts).debug();
    tests.ours("reservation_faults", faults);
    tests.tcp("reservation_report_is_short", short_report);
}

fn reservable(target: &TestTarget) -> Result<Volume> {
    target.add(Volume {
        reservable: true,
        ..Volume::new(1)
    })
}

/// A report is only as long as its registrants make it, however large the buffer.
fn short_report(setup: Setup) -> Result<()> {
    let target = target_with(setup, 1)?;
    let volume = reservable(&target)?;
    let is_report = |r: &Request| r.kind() == nvmeof_target::Kind::ReportReservation;
    let fault = CommandCounter::editing(&target.hooks(), is_report, |data| data.truncate(128));
    target.connect(0, "")?;
    let mut python = Python::open(&volume.disk()?)?;
    python.expect("register", &[0, 0xa], &[0])?;
    python.expect("reserve", &[0xa, WRITE_EXCLUSIVE], &[0])?;
    python.expect("reservation", &[], &[0, 0xa, 1, 1])?;
    python.expect("keys", &[4], &[0, 1, 0xa])?;
    fault.expect_injected("a short report")
}

/// The two paths are two hosts. They share the disk, so ANA decides which of them acts.
fn two_hosts(setup: Setup) -> Result<()> {
    let target = target_with(setup, 2)?;
    let volume = reservable(&target)?;
    let other = format!("hostnqn={NQN_PREFIX}other,hostid=5e1f7e57-0000-4000-8000-0000000000b2");
    let connected = ConnectedDisk {
        controllers: vec![target.connect(0, "")?, target.connect(1, &other)?],
        disk: volume.disk()?,
        volume,
        target,
    };
    let act_as = |host: usize| {
        connected.set_ana(host, Ana::Optimized)?;
        connected.set_ana(1 - host, Ana::NonOptimized)
    };
    let mut python = Python::open(&connected.disk)?;

    act_as(0)?;
    python.expect("keys", &[4], &[0, 0])?;
    python.expect("register", &[0, 0xa0], &[0])?;
    python.expect("register", &[0xbad, 0xa1], &[CONFLICT])?;
    python.expect("register", &[0xbad, 0xa1, IGNORE_KEY], &[0])?;
    python.expect("register", &[0xa1, 0xa], &[0])?;
    python.expect("reserve", &[0xa, 7], &[EINVAL])?;
    python.expect("reserve", &[0xa, WRITE_EXCLUSIVE], &[0])?;
    python.expect("reservation", &[], &[0, 0xa, 3, 1])?;
    connected.disk.exercise()?;
    // Only our target can keep a write back until its host has been preempted.
    let mut late = None;
    if connected.target.is_scriptable() {
        let held = HeldCommand::set(&connected.target.hooks(), is_probe_write);
        late = Some((
            connected.disk.start_write(PROBE, &[0xa; 4 * KIB]),
            held.caught()?,
        ));
    }

    act_as(1)?;
    python.expect("register", &[0, 0xb], &[0])?;
    python.expect("keys", &[4], &[0, 2, 0xa, 0xb])?;
    python.expect("keys", &[0], &[0, 2])?;
    python.expect("reserve", &[0xb, WRITE_EXCLUSIVE], &[CONFLICT])?;
    expect_errno(connected.disk.write(PROBE, &[0xb; 4 * KIB]), Errno::BADE)?;
    python.expect("preempt", &[0xb, 0xa, EXCLUSIVE_ACCESS, 1], &[0])?;
    python.expect("reservation", &[], &[0, 0xb, 5, 2])?;
    connected.disk.write(PROBE, &[0xb; 4 * KIB])?;
    if let Some((write, request)) = late {
        request.resume();
        expect_errno(write.join("the late write")?, Errno::BADE)?;
    }

    act_as(0)?;
    expect_errno(connected.disk.write(PROBE, &[0xa; 4 * KIB]), Errno::BADE)?;
    expect_errno(connected.disk.read(PROBE, 4 * KIB), Errno::BADE)?;
    connected.volume.expect(PROBE, &[0xb; 4 * KIB])?;
    python.expect("register", &[0, 0xa], &[0])?;
    python.expect("preempt", &[0xa, 0xb, WRITE_EXCLUSIVE], &[0])?;
    python.expect("keys", &[4], &[0, 1, 0xa])?;
    python.expect("release", &[0xa, WRITE_EXCLUSIVE], &[0])?;
    python.expect("reservation", &[], &[0, 0, 7, 0])?;
    python.expect("register", &[0xa, 0], &[0])?;
    python.expect("register", &[0, 0xa], &[0])?;
    python.expect("clear", &[0xa], &[0])?;
    python.expect("keys", &[4], &[0, 0])?;
    connected.disk.exercise()
}

fn is_report(request: &Request) -> bool {
    request.is_io() && request.command().opcode == nvm::RESERVATION_REPORT
}

fn is_acquire(request: &Request) -> bool {
    request.is_io() && request.command().opcode == nvm::RESERVATION_ACQUIRE
}

fn faults(setup: Setup) -> Result<()> {
    let target = target_with(setup, 2)?;
    let volume = reservable(&target)?;
    let connected = connect(target, volume, "")?;
    connected.shorten_fences()?;
    let mut python = Python::open(&connected.disk)?;
    python.expect("register", &[0, 1], &[0])?;

    // More registrants than the first report has room for, and than any has.
    let claim = |count: u16| {
        CommandCounter::editing(&connected.target.hooks(), is_report, move |data| {
            data[5..7].copy_from_slice(&count.to_le_bytes());
        })
    };
    let reports = claim(100);
    python.expect("keys", &[1], &[0, 100, 1])?;
    ensure!(reports.count() == 2, "{} reports", reports.count());
    drop(reports);
    let reports = claim(u16::MAX);
    python.expect("keys", &[1], &[-7])?;
    drop(reports);

    // A controller with 64-bit host identifiers.
    let short = connected
        .target
        .hooks()
        .on_command(|request| match request.command() {
            _ if !is_report(request) => Action::Pass,
            command if command.cdw11 != 0 => Action::Fail(Status::HOST_ID_INCONSISTENT.with_dnr()),
            command => {
                let mut data = vec![0; (command.cdw10.get() as usize + 1) * 4];
                (data[0], data[4], data[5], data[26], data[40]) = (9, 3, 1, 1, 0x77);
                Action::Reply(Reply::with_data(data))
            }
        });
    python.expect("reservation", &[], &[0, 0x77, 9, 3])?;
    drop(short);

    // A Reservation Acquire that may have run is not sent again, and fails only after the fence.
    let acquires =
        CommandCounter::applying(&connected.target.hooks(), is_acquire, || Action::Disconnect);
    python.expect("reserve", &[1, WRITE_EXCLUSIVE], &[PATH_FAILED])?;
    let times = acquires.times();
    ensure!(times.len() == 1, "it was sent {} times", times.len());
    ensure!(
        times[0].elapsed() + millis(20) >= SHORT_FENCE,
        "it was not fenced"
    );
    python.expect("keys", &[1], &[0, 1, 1])
}
