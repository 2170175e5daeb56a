// SPDX-License-Identifier: GPL-2.0

//! Names, topology and sysfs files.

use std::fs;
use std::path::Path;

use rustix::io::Errno;

use crate::fixture::{dashed, hex, FIRMWARE, MODEL};
use crate::host::fabrics::{expect_errno, DISCOVERY_NQN, HOST_ID, HOST_NQN};
use crate::suite::prelude::*;
use crate::system::tracer::Tracer;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("administrative_controller", administrative_controller);
    tests.tcp_both("controller_attributes", controller_attributes);
    tests.ours("writable_attributes", writable_attributes);
    tests.ours("fencing_attributes", fencing_attributes);
    tests.both("disk_attributes", disk_attributes);
    tests.ours("usage_is_asked_for", usage_is_asked_for);
    tests.ours("topology", topology);
    tests.ours("names_are_reused", names_are_reused);
    tests.ours("wwid_fallbacks", wwid_fallbacks);
    tests.both("discovery_controller", discovery_controller);
    tests.ours("error_counters", error_counters);
    tests.ours("module_parameters", module_parameters);
    tests.tcp("unbound_workers", unbound_workers);
}

fn controller_attributes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (controller, target) = (connected.a(), &connected.target);
    let port = target.address(0).port();
    let identity = [
        ("subsysnqn", target.nqn.clone()),
        ("model", format!("{MODEL:40}")),
        ("serial", format!("{:20}", target.serial)),
        ("firmware_rev", format!("{FIRMWARE:8}")),
    ];
    let subsystem = controller.subsystem()?;
    for (name, value) in identity {
        controller.expect(name, &value)?;
        sysfs::expect(subsystem.join(name), &value)?;
    }
    sysfs::expect(subsystem.join("subsystype"), "nvm")?;
    sysfs::expect(subsystem.join("iopolicy"), "numa")?;

    let node = rustix::fs::stat(controller.node())?.st_rdev;
    for (name, value) in [
        ("transport", "tcp"),
        (
            "address",
            &format!("traddr=127.0.0.1,trsvcid={port},src_addr=127.0.0.1"),
        ),
        ("state", "live"),
        ("hostnqn", HOST_NQN),
        ("hostid", HOST_ID),
        ("cntrltype", "io"),
        ("dctype", "none"),
        ("numa_node", "-1"),
        ("queue_count", &(machine::cpus() + 1).to_string()),
        ("sqsize", "127"),
        ("kato", "5"),
        ("ctrl_loss_tmo", "600"),
        ("fast_io_fail_tmo", "off"),
        ("reconnect_delay", "10"),
        ("admin_timeout", "60000"),
        ("io_timeout", "30000"),
        ("passthru_err_log_enabled", "off"),
        ("quirks", "none"),
        ("diag/reset_count", "0"),
        ("diag/reconnect_count", "0"),
        (
            "dev",
            &format!("{}:{}", rustix::fs::major(node), rustix::fs::minor(node)),
        ),
    ] {
        controller.expect(name, value)?;
    }
    controller.number("cntlid")?;
    controller.number("diag/command_error_count").map(drop)
}

/// Writes each value and reads it back, then checks that bad values change nothing.
fn expect_settings(file: &Path, good: &[(&str, &str)], bad: &[&str]) -> Result<()> {
    for (written, shown) in good {
        sysfs::write(file, written)?;
        sysfs::expect(file, shown)?;
    }
    let kept = sysfs::read(file)?;
    for value in bad {
        expect_errno(sysfs::try_write(file, value), Errno::INVAL)
            .with_context(|| format!("writing {value:?} to {}", file.display()))?;
    }
    sysfs::expect(file, kept)
}

fn writable_attributes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let file = |name| connected.a().attribute(name);
    for name in ["ctrl_loss_tmo", "fast_io_fail_tmo"] {
        expect_settings(&file(name), &[("-1", "off"), ("40", "40")], &["soon"])?;
    }
    expect_settings(&file("reconnect_delay"), &[("2", "2")], &["0", "soon"])?;
    for name in ["admin_timeout", "io_timeout"] {
        expect_settings(&file(name), &[("20000", "20000")], &["0", "soon"])?;
    }
    let switch = [("on", "on"), ("0", "off")];
    expect_settings(&file("passthru_err_log_enabled"), &switch, &["maybe"])?;
    expect_settings(
        &connected.disk.attribute("passthru_err_log_enabled"),
        &switch,
        &["maybe"],
    )?;
    expect_settings(&file("diag/reset_count"), &[("7", "7")], &["many"])?;
    let seconds = [("3", "3"), ("0", "0")];
    expect_settings(
        &connected.disk.attribute("delayed_removal_secs"),
        &seconds,
        &["soon"],
    )?;
    let policies = ["round-robin", "queue-depth", "numa"].map(|policy| (policy, policy));
    expect_settings(
        &connected.a().subsystem()?.join("iopolicy"),
        &policies,
        &["random"],
    )?;
    let path_timeout = connected.a().path(1)?.directory.join("queue/io_timeout");
    expect_settings(&path_timeout, &[("9000", "9000")], &["0"])?;
    connected.disk.exercise()
}

fn fencing_attributes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let controller = connected.a();
    controller.expect("fencing", "auto")?;
    controller.expect("fence_margin_ms", 1000)?;
    controller.expect("last_error", "none")?;
    let modes = ["off", "2500", "range", "strict", "auto"].map(|mode| (mode, mode));
    expect_settings(
        &controller.attribute("fencing"),
        &modes,
        &["sometimes", "-5", "1.5"],
    )?;
    expect_settings(
        &controller.attribute("fence_margin_ms"),
        &[("250", "250")],
        &["wide"],
    )?;
    let bound = connected.disk.attribute("inaccessible_tmo");
    sysfs::expect(&bound, "off")?;
    expect_settings(&bound, &[("30", "30"), ("off", "off")], &["soon"])?;
    let policy = controller.subsystem()?.join("iopolicy");
    expect_settings(&policy, &[("latency", "latency")], &["latencies"])
}

fn disk_attributes(setup: Setup) -> Result<()> {
    let mut volume = Volume::new(7);
    volume.nguid = fastrand::u128(1..).to_be_bytes();
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "")?;
    let (volume, path) = (&connected.volume, connected.a().path(7)?);
    for directory in [connected.disk.attribute(""), path.directory.clone()] {
        for (name, value) in [
            ("wwid", volume.wwid().as_str()),
            ("uuid", &dashed(&volume.uuid)),
            ("nguid", &dashed(&volume.nguid)),
            ("nsid", "7"),
            ("csi", "0"),
            ("metadata_bytes", "0"),
            ("size", &(volume.size / 512).to_string()),
            ("ro", "0"),
            ("queue/logical_block_size", "4096"),
        ] {
            sysfs::expect(directory.join(name), value)?;
        }
        ensure!(!directory.join("eui").exists(), "a zero EUI-64 is shown");
    }
    sysfs::number(connected.disk.attribute("nuse"))?;
    let geometry = command::run(&format!(
        "sfdisk --show-geometry /dev/{}",
        connected.disk.name
    ))?;
    ensure!(geometry.contains("64 heads, 32 sectors"), "{geometry}");
    sysfs::expect(connected.disk.attribute("delayed_removal_secs"), 0)?;
    for counter in [
        "io_requeue_no_usable_path_count",
        "io_fail_no_available_path_count",
    ] {
        sysfs::number(connected.disk.attribute("diag").join(counter))?;
    }
    for (name, value) in [
        ("ana_state", "optimized"),
        ("ana_grpid", "1"),
        ("hidden", "1"),
        ("queue/io_timeout", "30000"),
        ("diag/command_retries_count", "0"),
        ("diag/command_error_count", "0"),
        ("diag/multipath_failover_count", "0"),
    ] {
        sysfs::expect(path.directory.join(name), value)?;
    }
    let shown = |name| sysfs::read(path.directory.join(name)).map(|text| !text.is_empty());
    connected.disk.exercise()?;
    ensure!(
        shown("numa_nodes")? && !shown("queue_depth")?,
        "wrong files for the numa policy"
    );
    connected.a().set_policy("queue-depth")?;
    ensure!(
        shown("queue_depth")? && !shown("numa_nodes")?,
        "wrong files for queue-depth"
    );
    Ok(())
}

/// NUSE changes with no event, so reading `nuse` sends Identify, but not at each read.
fn usage_is_asked_for(setup: Setup) -> Result<()> {
    const NUSE: std::ops::Range<usize> = 16..24;
    let connected = ConnectedDisk::connect(setup, "")?;
    let asked = CommandCounter::editing(&connected.target.hooks(), is_identify_namespace, |id| {
        id[NUSE].copy_from_slice(&1234_u64.to_le_bytes())
    });
    let file = connected.disk.attribute("nuse");
    wait::until("nuse to change", || sysfs::expect(&file, 1234).is_ok())?;
    (0..50).try_for_each(|_| sysfs::expect(&file, 1234))?;
    ensure!(asked.count() <= 3, "it asked {} times", asked.count());
    Ok(())
}

fn topology(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::on(TestTarget::new(setup, 2)?, Volume::new(5), "")?;
    let first = connected.a().instance;
    // The number of a disk counts from 1, whatever its NSID.
    ensure!(
        connected.disk.name == format!("nvme{first}n1"),
        "the disk is {}",
        connected.disk.name
    );
    let subsystem = format!("/sys/devices/virtual/nvme-subsystem/nvme-subsys{first}");
    let disk = format!("{subsystem}/nvme{first}n1");
    expect_link(connected.disk.attribute(""), &disk)?;
    for controller in [connected.a(), connected.b()] {
        let home = format!("/sys/devices/virtual/nvme-fabrics/ctl/{controller}");
        expect_link(controller.directory(), &home)?;
        expect_link(format!("{}/{controller}", fabrics::CONTROL), &home)?;
        expect_link(format!("{subsystem}/{controller}"), &home)?;
        let path = format!("nvme{first}c{}n1", controller.instance);
        let link = format!("{disk}/multipath/{path}");
        wait::until(&link, || Path::new(&link).exists())?;
        expect_link(&link, &format!("{home}/{path}"))?;
        ensure!(
            !Path::new("/dev").join(&path).exists(),
            "the path {path} has a node"
        );
    }
    Ok(())
}

fn expect_link(link: impl AsRef<Path>, wanted: &str) -> Result<()> {
    let link = link.as_ref();
    let found = fs::canonicalize(link).with_context(|| link.display().to_string())?;
    ensure!(
        found == Path::new(wanted),
        "{link:?} leads to {found:?}, not {wanted}"
    );
    Ok(())
}

fn names_are_reused(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::two_paths(setup, "")?;
    let (first, second) = (connected.a(), connected.b());
    first.delete()?;
    // The subsystem is still named after the first controller's instance number.
    let other = TestTarget::new(setup, 1)?;
    let third = other.connect(0, "")?;
    ensure!(
        third != first,
        "{first} was reused while its subsystem lives"
    );
    third.delete()?;
    second.delete()?;
    drop(connected);
    wait::until("a low number to be free again", || {
        let reused = other
            .connect(0, "")
            .and_then(|new| new.delete().map(|_| new));
        reused.is_ok_and(|new| new.instance < second.instance.max(first.instance))
    })
}

fn wwid_fallbacks(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let (nguid, eui64) = (
        fastrand::u128(1..).to_be_bytes(),
        fastrand::u64(1..).to_be_bytes(),
    );
    for (nsid, nguid, eui64) in [
        (1, nguid, [0; 8]),
        (2, [0; 16], eui64),
        (3, [0; 16], [0; 8]),
    ] {
        let mut namespace = nvmeof_target::Namespace::memory(MIB as u64);
        namespace.identity = nvmeof_target::Identity {
            uuid: [0; 16],
            nguid,
            eui64,
        };
        target.subsystem().add_namespace(nsid, namespace)?;
    }
    let controller = target.connect(0, "")?;
    let file = |nsid, name| controller.path(nsid).map(|path| path.directory.join(name));

    sysfs::expect(file(1, "wwid")?, format!("eui.{}", hex(&nguid)))?;
    sysfs::expect(file(1, "uuid")?, dashed(&nguid))?;
    sysfs::expect(file(2, "wwid")?, format!("eui.{}", hex(&eui64)))?;
    sysfs::expect(file(2, "eui")?, eui64.map(|byte| hex(&[byte])).join(" "))?;
    ensure!(!file(2, "uuid")?.exists(), "a zero UUID is shown");
    let (serial, model) = (hex(target.serial.as_bytes()), hex(MODEL.as_bytes()));
    sysfs::expect(
        file(3, "wwid")?,
        format!("nvme.0000-{serial}-{model}-00000003"),
    )
}

fn discovery_controller(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let options = format!("nqn={DISCOVERY_NQN}");
    let controller = target.connect(0, &options)?;
    for (name, value) in [
        ("cntrltype", "discovery"),
        ("queue_count", "1"),
        ("kato", "0"),
    ] {
        controller.expect(name, value)?;
    }
    sysfs::expect(controller.subsystem()?.join("subsystype"), "discovery")?;
    // A discovery controller needs no `duplicate_connect`.
    target
        .connect(0, &format!("{options},keep_alive_tmo=30"))?
        .expect("kato", 30)
}

fn error_counters(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let path = connected.a().path(1)?;
    let _retry = connected
        .target
        .hooks()
        .once(is_probe_read, Action::Fail(RETRYABLE));
    let _error = connected
        .target
        .hooks()
        .once(is_probe_read, Action::Fail(FINAL));
    ensure!(
        connected.disk.read(PROBE, 4 * KIB).is_err(),
        "the read succeeded"
    );
    sysfs::expect(path.directory.join("diag/command_retries_count"), 1)?;
    sysfs::expect(path.directory.join("diag/command_error_count"), 1)?;
    connected.a().reset()?;
    connected.a().expect("diag/reset_count", 1)
}

fn module_parameters(setup: Setup) -> Result<()> {
    let driver = Driver::current();
    for (name, default) in [
        ("io_timeout", "30"),
        ("admin_timeout", "60"),
        ("shutdown_timeout", "5"),
        ("max_retries", "5"),
        ("iopolicy", "numa"),
    ] {
        sysfs::expect(driver.parameter(name), default)?;
    }
    driver.set("io_timeout", 17)?;
    driver.set("admin_timeout", 23)?;
    expect_settings(
        &driver.parameter("iopolicy"),
        &[("round-robin", "round-robin")],
        &["random"],
    )?;
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.a().expect("io_timeout", 17000)?;
    connected.a().expect("admin_timeout", 23000)?;
    sysfs::expect(connected.a().subsystem()?.join("iopolicy"), "round-robin")
}

fn unbound_workers(setup: Setup) -> Result<()> {
    let tracer = Tracer::start(&["workqueue/workqueue_queue_work"])?;
    let used = || Ok::<_, anyhow::Error>(!tracer.after("workqueue=nvmeof-unbound ")?.is_empty());
    let connected = ConnectedDisk::connect(setup, "")?;
    ensure!(!used()?, "the workers are unbound by default");
    Driver::Rust.set("wq_unbound", "Y")?;
    let reset = connected.a().reset();
    Driver::Rust.set("wq_unbound", "N")?;
    reset?;
    // Data that an R2T asks for is sent by the worker.
    connected.disk.exercise()?;
    ensure!(used()?, "the new queues have bound workers");
    Ok(())
}

fn administrative_controller(setup: Setup) -> Result<()> {
    const CNTRLTYPE: usize = 111;
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    let _kind = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        id[CNTRLTYPE] = 3
    });
    let lists = CommandCounter::watching(&target.hooks(), is_namespace_list);
    let controller = target.connect(0, "")?;
    controller.expect("cntrltype", "admin")?;
    controller.expect("queue_count", 1)?;
    command::run(&format!("nvme id-ctrl {}", controller.node()))?;
    ensure!(lists.count() == 0, "its namespaces were scanned");
    ensure!(!volume.has_disk(), "it has a disk");
    Ok(())
}
