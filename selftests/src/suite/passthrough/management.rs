// SPDX-License-Identifier: GPL-2.0

//! Firmware, telemetry, NVMe-MI and Opal, with the stock nvme-cli where it has a command.

use std::fs;
use std::sync::Mutex;

use nvmeof_passthrough::{opal_stack_reset, opal_status, Control};
use nvmeof_target::proto::opcode::admin;
use nvmeof_target::{Kind, Reply};

use super::*;
use crate::system::scratch;

const NEW_FIRMWARE: &str = "2.0-new!";

pub(super) fn register(tests: &mut Registry) {
    tests.ours("firmware_activation", firmware_activation);
    tests.ours("firmware_overruns_mtfa", overruns_mtfa).debug();
    tests.ours("telemetry_and_nvme_mi", telemetry_and_nvme_mi);
    tests.ours("opal", opal).debug();
    tests.ours("subsystem_reset", subsystem_reset);
}

fn subsystem_reset(setup: Setup) -> Result<()> {
    const CAP_NSSRS: u64 = 1 << 36;
    let connected = ConnectedDisk::connect(setup, "")?;
    let node = open(&connected.a().node())?;
    expect_errno(Control::SubsystemReset.run(&node), Errno::NOTTY)?;

    let _capable = connected.target.hooks().on_reply(|request, reply| {
        if request.kind() == Kind::PropertyGet(0) {
            reply.result |= CAP_NSSRS;
        }
        Action::Pass
    });
    connected.a().reset()?;
    let is_reset = |request: &Request| {
        request.kind() == Kind::PropertySet(0x20) && request.command().cdw12.get() == 0x4e56_4d65
    };
    let resets = CommandCounter::applying(&connected.target.hooks(), is_reset, || {
        Action::Reply(Reply::success())
    });
    let old_id = connected.a().number("cntlid")?;
    Control::SubsystemReset.run(&node)?;
    connected.a().wait_for_reconnect(old_id)?;
    ensure!(resets.count() == 1, "{} resets came", resets.count());
    connected.disk.exercise()
}

fn pausing_for(setup: Setup, firmware_pause: Duration, mtfa: u16) -> Result<TestTarget> {
    let config = ControllerConfig {
        firmware_pause,
        mtfa,
        ..TestTarget::config()
    };
    TestTarget::configured(setup, 1, config)
}

/// The pause is longer than both the keep-alive timeout and the I/O timeout.
fn firmware_activation(setup: Setup) -> Result<()> {
    let target = pausing_for(setup, short_kato() * 2, 600)?;
    let connected = ConnectedDisk::on(target, Volume::new(1), &short_timers())?;
    let (node, image) = (connected.a().node(), scratch::path("image"));
    fs::write(
        &image,
        [NEW_FIRMWARE.as_bytes(), &pattern(1, 8184)].concat(),
    )?;
    command::run(&format!("nvme fw-download {node} --fw={}", image.display()))?;
    connected.a().set("io_timeout", short_kato().as_millis())?;
    let data = connected.fill_probe(BLOCK)?;
    let (mut load, mut log) = (Load::start(&connected.disk)?, KernelLog::from_now()?);

    connected.expect_no_reconnect(|| {
        let commit = format!("nvme fw-commit {node} --slot=1 --action=3");
        let commit = Task::spawn(move || command::run(&commit));
        wait::until("the notice", || {
            let lines = log.take_driver_lines();
            lines.iter().any(|line| line.contains("activating"))
        })?;
        let controller = connected.target.subsystem().controllers().remove(0);
        ensure!(
            controller.status().is_paused(),
            "the pause has ended before the reads"
        );
        let is_early =
            move |request: &Request| is_probe_read(request) && controller.status().is_paused();
        let early = CommandCounter::watching(&connected.target.hooks(), is_early);
        let read = start(
            &generic(&connected)?,
            Form::Io,
            read_into(Region::new(BLOCK)),
        );
        connected.disk.expect(PROBE, &data)?;
        succeeded(read.join("a user's read")?)?;
        ensure!(early.count() == 0, "I/O was sent during the pause");
        commit.join("fw-commit")??;
        load.advance()
    })?;
    connected.a().expect("firmware_rev", NEW_FIRMWARE)?;
    sysfs::expect(
        connected.a().subsystem()?.join("firmware_rev"),
        NEW_FIRMWARE,
    )?;
    load.finish()
}

fn overruns_mtfa(setup: Setup) -> Result<()> {
    const MTFA: u16 = 10;
    let connected = ConnectedDisk::on(pausing_for(setup, secs(3600), MTFA)?, Volume::new(1), "")?;
    let (node, old_id) = (
        open(&connected.a().node())?,
        connected.a().number("cntlid")?,
    );
    let command = |opcode, cdw10: u32| Command {
        cdw10: cdw10.into(),
        ..Command::new(opcode, 0)
    };
    let image = Region::copy_of(NEW_FIRMWARE.as_bytes());
    let download = Order::flat(command(admin::FIRMWARE_DOWNLOAD, 1), image);
    succeeded(run(&node, Form::Admin, download)?)?;
    let commit = Order::new(command(admin::FIRMWARE_COMMIT, 3 << 3), Data::None);
    let started = Instant::now();
    succeeded(run(&node, Form::Admin, commit)?)?;
    connected.a().wait_for_reconnect(old_id)?;
    let (took, mtfa) = (started.elapsed(), millis(100) * MTFA.into());
    ensure!(took >= mtfa, "the host gave up after {took:.1?}");
    wait::within("giving up", took, mtfa + secs(5))?;
    let reason = connected.a().get("last_error")?;
    ensure!(reason.contains("firmware"), "last_error is {reason:?}");
    connected.a().expect("firmware_rev", NEW_FIRMWARE)?;
    connected.disk.exercise()
}

fn telemetry_and_nvme_mi(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.disk.exercise()?;
    let (node, path) = (connected.a().node(), scratch::path("log"));
    let file = path.display();
    command::run(&format!("nvme telemetry-log {node} --output-file={file}"))?;
    let log = fs::read(&path)?;
    let blocks = usize::from(u16::from_le_bytes([log[12], log[13]]));
    let is_whole = log[0] == 7 && blocks >= 2 && log.len() == (blocks + 1) * 512;
    ensure!(is_whole, "{} bytes came for {blocks} blocks", log.len());
    let text = String::from_utf8_lossy(&log[512..]);
    ensure!(text.contains("Write: success"), "the log is {text:.300}");

    let (sent, received) = (pattern(1, 32), scratch::path("received"));
    fs::write(&path, &sent)?;
    let range = "--nmimt=1 --nmd0=16 --nmd1=32 --data-len=32";
    command::run(&format!(
        "nvme nvme-mi-send {node} --opcode=6 {range} --input-file={file}"
    ))?;
    command::run(&format!(
        "nvme nvme-mi-recv {node} --opcode=5 {range} --input-file={}",
        received.display()
    ))?;
    expect_same(&fs::read(&received)?, &sent)
}

/// Level 0 discovery data: a synchronous TPer, locking that is enabled, and Opal 2 on ComID 0x1234.
fn discovery() -> Vec<u8> {
    let mut data = vec![0; 48];
    for (code, body) in [(0x001, [1, 0]), (0x002, [3, 0]), (0x203_u16, [0x12, 0x34])] {
        data.extend([code.to_be_bytes(), [0x10, 12], body].concat());
        data.extend([0; 10]);
    }
    data[3] = data.len() as u8;
    data
}

fn opal(setup: Setup) -> Result<()> {
    const SUPPORTED_AND_ENABLED: u32 = 0b111;
    let connected = ConnectedDisk::connect(setup, "")?;
    let node = generic(&connected)?;
    expect_errno(opal_status(&node), Errno::OPNOTSUPP)?;

    let _security =
        CommandCounter::editing(&connected.target.hooks(), is_identify_controller, |id| {
            id[256] |= 1
        });
    let sent = Arc::new(Mutex::new(Vec::new()));
    let record = sent.clone();
    let _drive = connected.target.hooks().on_command(move |request| {
        let command = request.command();
        match (request.is_io(), command.opcode, command.cdw10.get()) {
            (false, admin::SECURITY_RECEIVE, 0x0100_0100) => {
                Action::Reply(Reply::with_data(discovery()))
            }
            (false, admin::SECURITY_SEND, 0x0212_3400) => {
                record.lock().unwrap().extend(&request.data()[..8]);
                Action::Reply(Reply::success())
            }
            // The answer to a stack reset: four bytes that say it is done.
            (false, admin::SECURITY_RECEIVE, 0x0212_3400) => {
                Action::Reply(Reply::with_data([&[0; 11][..], &[4; 1], &[0; 4]].concat()))
            }
            _ => Action::Pass,
        }
    });
    connected.a().reset()?;
    for node in [&*node, connected.disk.file()] {
        let flags = opal_status(node)?;
        ensure!(flags == SUPPORTED_AND_ENABLED, "the flags are {flags:#x}");
    }
    ensure!(opal_stack_reset(&node)? == 0, "the stack reset failed");
    expect_same(&sent.lock().unwrap(), &[0x12, 0x34, 0, 0, 0, 0, 0, 2])?;
    expect_errno(opal_status(&*open(&connected.a().node())?), Errno::NOTTY)?;
    as_nobody(move || expect_errno(opal_status(&node), Errno::ACCESS))
}
