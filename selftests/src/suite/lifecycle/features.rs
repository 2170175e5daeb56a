// SPDX-License-Identifier: GPL-2.0

//! Optional things that a controller offers as it connects.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::SystemTime;

use nvmeof_target::proto::opcode::{feature, log};
use nvmeof_target::{Kind, Reply};

use crate::suite::prelude::*;

/// Offsets in Identify Controller.
const RTD3E: usize = 88;
const WCTEMP: usize = 266;
const ONCS: usize = 520;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("timestamp_is_set", timestamp);
    tests.tcp("shutdown_gets_rtd3e", slow_shutdown);
    (tests
        .ours("more_queues_after_reconnect", more_queues)
        .cpus(2))
    .debug();
    (tests.tcp("hwmon", hwmon).needs(Feature::Hwmon)).debug();
    tests
        .on(Backend::Nvmet, "hwmon_without_sensors", no_sensors)
        .needs(Feature::Hwmon);
    (tests
        .tcp("injected_errors", injected)
        .needs(Feature::FaultInjection))
    .debug();
}

/// A target that refuses the feature is used all the same.
fn timestamp(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let _offered = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        id[ONCS] |= 1 << 6
    });
    let (sender, times) = mpsc::channel();
    let _hook = target.hooks().on_command(move |request| {
        if request.kind() != Kind::SetFeatures(feature::TIMESTAMP) {
            return Action::Pass;
        }
        let _ = sender.send((request.data().to_vec(), SystemTime::now()));
        Action::Reply(Reply::success())
    });
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    connected.a().reset()?;
    let times: Vec<_> = times.try_iter().collect();
    ensure!(
        times.len() == 2,
        "{} timestamps for two connects",
        times.len()
    );
    for (data, received) in times {
        let sent = Duration::from_millis(u64::from_le_bytes(data[..].try_into()?));
        let age = received.duration_since(SystemTime::UNIX_EPOCH + sent)?;
        wait::within("the timestamp's journey", age, secs(2))?;
    }
    if Driver::current() == Driver::Rust {
        drop(_hook);
        connected.a().reset()?;
    }
    connected.disk.exercise()
}

fn slow_shutdown(setup: Setup) -> Result<()> {
    const CSTS: u32 = 0x1c;
    const SHST: u64 = 0b11 << 2;

    let target = TestTarget::new(setup, 1)?;
    let _rtd3e = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        id[RTD3E..][..4].copy_from_slice(&8_000_000_u32.to_le_bytes())
    });
    let controller = target.connect(0, "keep_alive_tmo=30")?;
    let _never_complete = target.hooks().on_reply(|request, reply| {
        if request.kind() == Kind::PropertyGet(CSTS) {
            reply.result &= !SHST;
        }
        Action::Pass
    });
    let took = controller.delete()?;
    ensure!(took >= secs(8), "the host waited for {took:?}");
    wait::within("the disconnect", took, secs(10))
}

fn more_queues(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        io_queues: 1,
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 1, config)?;
    let options = "nr_io_queues=2,nr_write_queues=1,nr_poll_queues=1,reconnect_delay=1";
    let connected = ConnectedDisk::on(target, Volume::new(1), options)?;
    let (controller, target) = (connected.a(), &connected.target);
    let path = controller.path(1)?.name();
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    for granted in [1, 2, 4] {
        target
            .subsystem()
            .configure(|all| all.io_queues = granted)?;
        controller.reset()?;
        load.advance()?;
        controller.expect("queue_count", granted + 1)?;
        let contexts = sysfs::list(format!("/sys/block/{path}/mq")).len();
        ensure!(
            contexts == usize::from(granted),
            "{contexts} hardware queues of {granted}"
        );
    }
    load.finish()?;
    let reads = CommandCounter::watching(&target.hooks(), is_probe_read);
    for cpu in 0..machine::cpus() {
        machine::pin_to(cpu)?;
        connected.disk.read(PROBE, 4 * KIB)?;
    }
    ensure!(
        reads.queues() == [2, 3].into(),
        "reads on {:?}",
        reads.queues()
    );
    Ok(())
}

fn hwmon_of(controller: Controller) -> Result<PathBuf> {
    let names = sysfs::list(controller.directory());
    let name = names.iter().find(|name| name.starts_with("hwmon"));
    Ok(controller.attribute(name.context("there is no hwmon device")?))
}

fn files_of(device: &Path) -> String {
    let mut files = sysfs::list(device);
    files.retain(|name| name.starts_with("temp"));
    files.join(" ")
}

fn hwmon(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let hooks = target.hooks();
    let _limits = CommandCounter::editing(&hooks, is_identify_controller, |id| {
        id[WCTEMP..][..4].copy_from_slice([343_u16, 358].map(u16::to_le_bytes).as_flattened())
    });
    let is_health = |request: &Request| request.kind() == Kind::GetLog(log::SMART);
    let _readings = CommandCounter::editing(&hooks, is_health, |log| {
        log[..3].copy_from_slice(&[0b10, 0x36, 0x01]);
        log[202..204].copy_from_slice(&300_u16.to_le_bytes());
    });
    let mut thresholds = std::collections::BTreeMap::new();
    let _thresholds = hooks.on_command(move |request| {
        let value = request.command().cdw11.get();
        let threshold = thresholds.entry(value >> 16).or_insert(273);
        match request.kind() {
            Kind::SetFeatures(feature::TEMPERATURE_THRESHOLD) => *threshold = value & 0xffff,
            Kind::GetFeatures(feature::TEMPERATURE_THRESHOLD) => {}
            _ => return Action::Pass,
        }
        Action::Reply(Reply::result((*threshold).into()))
    });
    let controller = target.connect(0, "")?;
    let device = hwmon_of(controller)?;
    let files = files_of(&device);
    ensure!(
        files
            == "temp1_alarm temp1_crit temp1_input temp1_label temp1_max temp1_min \
                  temp3_input temp3_label temp3_max temp3_min",
        "the files are {files}"
    );
    sysfs::write(device.join("temp3_max"), 70_000)?;
    sysfs::write(device.join("temp1_min"), -999_000)?;
    controller.reset()?;
    for (name, value) in [
        ("name", "nvme"),
        ("temp1_label", "Composite"),
        ("temp1_input", "36850"),
        ("temp1_crit", "84850"),
        ("temp1_alarm", "1"),
        ("temp1_min", "-273150"),
        ("temp1_max", "-150"),
        ("temp3_label", "Sensor 2"),
        ("temp3_input", "26850"),
        ("temp3_min", "-150"),
        ("temp3_max", "69850"),
    ] {
        sysfs::expect(device.join(name), value)?;
    }

    // A reader that waits for the target does not hold up the disconnect.
    let held = HeldCommand::set(&hooks, is_health);
    let input = device.join("temp1_input");
    let reader = Task::spawn(move || sysfs::read(input));
    let _request = held.caught()?;
    controller.delete()?;
    ensure!(
        reader.join("the reader")?.is_err(),
        "a temperature came from nowhere"
    );
    ensure!(!device.exists(), "the hwmon device has stayed");
    Ok(())
}

fn no_sensors(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let device = hwmon_of(connected.a())?;
    let files = files_of(&device);
    ensure!(
        files == "temp1_alarm temp1_input temp1_label",
        "the files are {files}"
    );
    sysfs::expect(device.join("temp1_alarm"), 0)
}

fn injected(setup: Setup) -> Result<()> {
    const UNRECOVERED_READ_ERROR: &str = "0x281";

    let connected = ConnectedDisk::connect(setup, "")?;
    connected.wait_for_partition_scan()?;
    let (controller, disk) = (connected.a(), &connected.disk);
    let directories = [controller.to_string(), controller.path(1)?.name()]
        .map(|name| PathBuf::from(format!("/sys/kernel/debug/{name}/fault_inject")));
    let [admin, io] = &directories;
    let arm = |directory: &Path, opcode: &str, dont_retry: &str| {
        [
            ("verbose", "0"),
            ("opcode", opcode),
            ("status", UNRECOVERED_READ_ERROR),
            ("dont_retry", dont_retry),
            ("times", "1"),
            ("probability", "100"),
        ]
        .iter()
        .try_for_each(|(name, value)| sysfs::write(directory.join(name), value))
    };
    let data = pattern(1, 4 * KIB);
    arm(io, "0x02", "1")?;
    disk.write(PROBE, &data)?;
    fabrics::expect_errno(disk.read(PROBE, data.len()), rustix::io::Errno::NODATA)?;
    disk.expect(PROBE, &data)?;

    let reads = CommandCounter::watching(&connected.target.hooks(), is_probe_read);
    arm(io, "0x02", "0")?;
    disk.expect(PROBE, &data)?;
    ensure!(reads.count() == 2, "{} reads with one retry", reads.count());

    let identify = || command::attempt(&format!("nvme id-ctrl {}", controller.node()));
    arm(admin, "0x06", "1")?;
    let text = command::text(&identify()?);
    ensure!(text.contains("0x4281"), "nvme id-ctrl said: {text:.200}");
    ensure!(identify()?.status.success(), "a second command failed");

    drop(connected);
    wait::until("the files to go", || {
        directories.iter().all(|path| !path.exists())
    })
}
