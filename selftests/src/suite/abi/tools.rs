// SPDX-License-Identifier: GPL-2.0

//! The stock nvme-cli and udev rules, and through them the ioctls.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use serde_json::Value;

use crate::fixture::MODEL;
use crate::suite::prelude::*;
use crate::system::{scratch, stack};

const NOBODY: u32 = 65534;

pub(super) fn register(tests: &mut Registry) {
    tests.both("nvme_connect_and_list", connect_and_list);
    tests.both("nvme_identify", identify).debug();
    tests.both("nvme_get_property", get_property);
    tests.both("nvme_discover", discover);
    tests.ours("nvme_reset_and_rescan", reset_and_rescan);
    tests.both("io_passthrough", io_passthrough).debug();
    tests.ours("passthrough_errors", passthrough_errors);
    tests.ours("unprivileged_passthrough", unprivileged_passthrough);
    tests.both("by_id_links", by_id_links);
}

fn address_flags(target: &TestTarget, port: usize) -> String {
    let address = target.address(port);
    let transport = target.setup.transport.option();
    format!("-t {transport} -a {} -s {}", address.ip(), address.port())
}

/// Every object in `value`, at any depth, whose `key` is `wanted`.
fn objects_with<'a>(value: &'a Value, key: &str, wanted: &str) -> Vec<&'a Value> {
    let children: Vec<&Value> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(members) => members.values().collect(),
        _ => Vec::new(),
    };
    let below = children
        .into_iter()
        .flat_map(|child| objects_with(child, key, wanted));
    (value[key] == wanted)
        .then_some(value)
        .into_iter()
        .chain(below)
        .collect()
}

fn expect_members(object: &Value, members: &[(&str, Value)]) -> Result<()> {
    for (key, wanted) in members {
        let found = &object[key];
        let trimmed = found.as_str().map(|text| Value::from(text.trim_end()));
        ensure!(
            trimmed.as_ref().unwrap_or(found) == wanted,
            "{key} is {found}, not {wanted}"
        );
    }
    Ok(())
}

/// Fabrics commands pass through too.
fn get_property(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let node = connected.a().node();
    let status = command::run(&format!("nvme get-property {node} --offset 0x1c"))?;
    ensure!(status.trim_end().ends_with("value: 0x1"), "CSTS: {status}");
    Ok(())
}

fn connect_and_list(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    let volume = target.add(Volume::new(3))?;
    target.set_ana(1, 1, Ana::NonOptimized)?;
    let connect = |port| {
        format!(
            "nvme connect {} -n {}",
            address_flags(&target, port),
            target.nqn
        )
    };
    command::run(&connect(0))?;
    command::run(&connect(1))?;
    let again = command::text(&command::attempt(&connect(0))?);
    ensure!(
        again.contains("already connected"),
        "a second connect said {again:?}"
    );
    let disk = volume.disk()?;
    let controllers = Controller::all();
    ensure!(
        controllers.len() == 2,
        "there are {} controllers",
        controllers.len()
    );
    controllers[1].path(3)?.wait_for_ana("non-optimized")?;

    let node = disk.node().display().to_string();
    let list = command::json("nvme list -o json")?;
    let [entry] = objects_with(&list, "DevicePath", &node)[..] else {
        bail!("`nvme list` does not show {node} once: {list}");
    };
    expect_members(
        entry,
        &[
            ("NameSpace", 3.into()),
            ("ModelNumber", MODEL.into()),
            ("SerialNumber", target.serial.clone().into()),
            ("PhysicalSize", volume.size.into()),
            ("SectorSize", 4096.into()),
        ],
    )?;

    let subsystems = command::json(&format!("nvme list-subsys {node} -o json"))?;
    for (controller, ana) in controllers.iter().zip(["optimized", "non-optimized"]) {
        let paths = objects_with(&subsystems, "Name", &controller.to_string());
        let path = paths
            .first()
            .with_context(|| format!("no {controller} in {subsystems}"))?;
        expect_members(
            path,
            &[
                ("Transport", setup.transport.option().into()),
                ("State", "live".into()),
                ("ANAState", ana.into()),
            ],
        )?;
    }
    command::run(&format!("nvme disconnect -n {}", target.nqn))?;
    ensure!(
        Controller::all().is_empty() && !disk.exists(),
        "the disconnect left something"
    );
    Ok(())
}

fn identify(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (controller, disk) = (
        connected.a().node(),
        connected.disk.node().display().to_string(),
    );
    expect_members(
        &command::json(&format!("nvme id-ctrl {controller} -o json"))?,
        &[
            ("mn", MODEL.into()),
            ("sn", connected.target.serial.clone().into()),
            ("subnqn", connected.target.nqn.clone().into()),
            ("cntlid", connected.a().number("cntlid")?.into()),
        ],
    )?;
    let namespace = command::json(&format!("nvme id-ns {disk} -o json"))?;
    expect_members(
        &namespace,
        &[("nsze", (connected.volume.size / 4096).into())],
    )?;
    expect_members(&namespace["lbafs"][0], &[("ds", 12.into())])?;
    let health = command::json(&format!("nvme smart-log {controller} -o json"))?;
    expect_members(&health, &[("critical_warning", 0.into())])
}

fn discover(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    let host = format!("-q {} -I {}", fabrics::HOST_NQN, fabrics::HOST_ID);
    let flags = format!("{} {host}", address_flags(&target, 0));
    let log = command::json(&format!("nvme discover {flags} -o json"))?;
    let records = objects_with(&log, "subnqn", &target.nqn);
    let record = records
        .first()
        .with_context(|| format!("no record in {log}"))?;
    expect_members(
        record,
        &[("trsvcid", target.address(0).port().to_string().into())],
    )?;
    ensure!(
        Controller::all().is_empty(),
        "the discovery controller was left behind"
    );
    command::run(&format!("nvme connect-all {flags}"))?;
    volume.disk()?.exercise()
}

fn reset_and_rescan(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let before = connected.a().number("cntlid")?;
    command::run(&format!("nvme reset {}", connected.a().node()))?;
    connected.a().expect("state", "live")?;
    let controllers = connected.target.port(0).controllers();
    let id = controllers
        .last()
        .context("the target has no controller")?
        .id();
    ensure!(u64::from(id) != before, "the reset made no new controller");

    // Without events, only a rescan can find a new namespace.
    connected.wait_for_namespace_scan()?;
    let events = CommandCounter::dropping_replies(&connected.target.hooks(), is_event_request);
    let second = connected.target.add(Volume::new(2))?;
    events.wait_for(1)?;
    command::run(&format!("nvme ns-rescan {}", connected.a().node()))?;
    second.disk()?;
    let third = connected.target.add(Volume::new(3))?;
    connected.a().set("rescan_controller", 1)?;
    third.disk()?.exercise()
}

fn io_passthrough(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let disk = connected.disk.node().display().to_string();
    let (data, file) = (pattern(1, 64 * KIB), scratch::path("data"));
    fs::write(&file, &data)?;
    let file = file.display().to_string();
    command::run(&format!("nvme write {disk} -s 8 -c 15 -z 65536 -d {file}"))?;
    connected.volume.expect(32 * KIB, &data)?;
    for node in [disk, connected.a().node()] {
        let read =
            format!("nvme io-passthru {node} --opcode=2 -n 1 -r -b -l 65536 --cdw10=8 --cdw12=15");
        let output = command::attempt(&read)?;
        expect_same(&output.stdout, &data)
            .with_context(|| format!("{read}: {}", String::from_utf8_lossy(&output.stderr)))?;
    }
    Ok(())
}

fn expect_complaint(line: &str, complaint: &str) -> Result<()> {
    let output = command::attempt(line)?;
    let text = command::text(&output);
    ensure!(
        !output.status.success() && text.contains(complaint),
        "`{line}` said {text:?}, not {complaint:?}"
    );
    Ok(())
}

fn passthrough_errors(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let (controller, disk) = (
        connected.a().node(),
        connected.disk.node().display().to_string(),
    );
    expect_complaint(
        &format!("nvme admin-passthru {controller} --opcode=0xf0"),
        "Invalid Command Opcode",
    )?;
    expect_complaint(
        &format!("nvme admin-passthru {controller} --opcode=0x18 --flags=1"),
        "Invalid argument",
    )?;
    expect_complaint(
        &format!("nvme io-passthru {disk} --opcode=0 -n 2"),
        "Invalid argument",
    )?;

    // A status that block I/O would retry goes straight to the caller.
    let flushes = CommandCounter::failing(&connected.target.hooks(), is_flush, RETRYABLE);
    expect_complaint(
        &format!("nvme io-passthru {disk} --opcode=0 -n 1"),
        "NVMe status",
    )?;
    ensure!(
        flushes.count() == 1,
        "the command was sent {} times",
        flushes.count()
    );

    // The driver manages the Number of Queues feature, so users may not set it.
    let changes = CommandCounter::watching(&connected.target.hooks(), is_set_features);
    expect_complaint(
        &format!("nvme admin-passthru {controller} --opcode=9 --cdw10=7"),
        "Permission denied",
    )?;
    ensure!(
        changes.count() == 0,
        "Set Features for the number of queues reached the target"
    );

    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    fabrics::expect_errno(fs::File::open(&controller), rustix::io::Errno::AGAIN)
}

fn unprivileged_passthrough(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let node = scratch::path("node");
    stack::copy_node(&connected.disk.node(), &node)?;
    fs::set_permissions(&node, Permissions::from_mode(0o444))?;

    let writes = CommandCounter::watching(&connected.target.hooks(), changes_medium);
    for (verb, flags, allowed) in [
        ("admin-passthru", "--opcode=6 --cdw10=1 -r -l 4096", true),
        ("admin-passthru", "--opcode=0xf0", false),
        ("admin-passthru", "--opcode=0x80 -n 1", false),
        ("io-passthru", "--opcode=8 -n 1", false),
    ] {
        let line = format!("nvme {verb} {} {flags}", node.display());
        let output = command::prepare(&line).uid(NOBODY).gid(NOBODY).output()?;
        let text = command::text(&output);
        let as_expected = match allowed {
            true => output.status.success(),
            false => text.contains("Permission denied"),
        };
        ensure!(as_expected, "`{line}` said {text:.200}");
    }
    ensure!(
        writes.count() == 0,
        "a read-only descriptor changed the medium"
    );
    Ok(())
}

fn by_id_links(setup: Setup) -> Result<()> {
    udev::start()?;
    let connected = ConnectedDisk::connect(setup, "")?;
    let by_serial = format!("{}_{}", MODEL.replace(' ', "_"), connected.target.serial);
    let links = [connected.volume.wwid(), format!("{by_serial}_1"), by_serial]
        .map(|name| format!("/dev/disk/by-id/nvme-{name}"));
    for link in &links {
        wait::until(link, || {
            fs::canonicalize(link).is_ok_and(|node| node == connected.disk.node())
        })?;
    }
    connected.a().delete()?;
    wait::until("the links to go", || {
        links.iter().all(|link| fs::symlink_metadata(link).is_err())
    })
}
