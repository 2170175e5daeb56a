// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top why` and `history` during and after real stalls.

use std::io;

use super::{connect_quiet, Printed, NOBODY};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("top_explains_a_fence", fence);
    tests.tcp("top_explains_inaccessible_paths", inaccessible_paths);
    tests.tcp("top_explains_a_reconnect", reconnect);
    tests.tcp("top_explains_a_stuck_command", stuck_command);
    tests.tcp("top_takes_any_name", any_name);
    tests.tcp("top_remembers_a_removed_disk", removed_disk);
}

/// Long enough to tell a stall from healthy I/O.
const STALL: Duration = secs(2);

fn two_quiet_paths(setup: Setup, options: &str) -> Result<ConnectedDisk> {
    let connected = ConnectedDisk::with_standby(setup, options)?;
    connected.wait_for_partition_scan().map(|()| connected)
}

/// Starts a write, which path A takes and does not answer until the request is resumed.
fn stuck_write(connected: &ConnectedDisk) -> Result<(Task<io::Result<()>>, Request)> {
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    let write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    Ok((write, held.caught()?))
}

/// Checks that every output shows the one I/O that has waited for `reason` since `started`, and
/// returns what `why` says to a user who cannot read debugfs.
fn expect_stall(connected: &ConnectedDisk, reason: &str, started: Instant) -> Result<Printed> {
    sleep(STALL);
    let (name, wwid) = (&connected.disk.name, connected.volume.wwid());
    let report = command::json(&format!("nvmeof-top -o json -n 1 -i 0.01 {name}"))?;
    let (disk, wait) = (&report["disks"][0], &report["disks"][0]["waiting"][0]);
    let age = millis(wait["oldest_ms"].as_u64().unwrap_or(0));
    // The driver may count in jiffies.
    let plausible = STALL - millis(100)..started.elapsed() + millis(100);
    ensure!(
        disk["state"] == "stalled"
            && wait["reason"] == reason
            && wait["count"] == 1
            && plausible.contains(&age),
        "the disk is {disk}"
    );
    Printed::by("-o prometheus")?.expect(&[&format!(
        "nvmeof_disk_waiting{{disk=\"{name}\",wwid=\"{wwid}\",reason=\"{reason}\"}} 1 "
    )])?;
    Printed::by("-n 1 -i 0.01")?.expect(&[
        &format!("{name} stalled"),
        &format!("see nvmeof-top why {name}"),
    ])?;
    Printed::for_user(NOBODY, &format!("why {name}"))
}

fn expect_calm(connected: &ConnectedDisk, phrases: &[&str]) -> Result<()> {
    let why = Printed::by(&format!("why {}", connected.disk.name))?;
    why.expect(&["No I/O is stalled"])?
        .expect(phrases)
        .map(drop)
}

fn fence(setup: Setup) -> Result<()> {
    let connected = two_quiet_paths(setup, "")?;
    let started = Instant::now();
    let (write, _lost) = stuck_write(&connected)?;
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    let (a, path) = (connected.a(), connected.a().path(1)?.name());
    expect_stall(&connected, "fence", started)?.expect(&[
        "1 I/O waits for a fence to end",
        "when the fence's timer runs out",
        &format!("/sys/class/nvme/{a}/fencing = auto"),
        &format!("{path} down, through {a}"),
    ])?;
    write.join("the write")??;
    // The timer is 11 s, none of which the paths' own histograms have seen.
    expect_calm(&connected, &["took between 8.6 s and 17.2 s"])?;
    let history = Printed::for_user(NOBODY, &format!("history {}", connected.disk.name))?;
    history
        .expect(&["fence", &format!(" {a} "), &path])
        .map(drop)
}

fn inaccessible_paths(setup: Setup) -> Result<()> {
    let connected = two_quiet_paths(setup, "")?;
    (0..2).try_for_each(|port| connected.set_ana(port, Ana::Inaccessible))?;
    let started = Instant::now();
    let read = connected.disk.start_read(PROBE, 4 * KIB);
    expect_stall(&connected, "ana", started)?.expect(&[
        "1 I/O waits for the target to make a path accessible",
        "it can wait for ever",
        "inaccessible_tmo = off",
    ])?;
    // Following the advice gives the wait the end that `why` then foretells.
    sysfs::write(connected.disk.attribute("inaccessible_tmo"), 15)?;
    Printed::by("why")?.expect(&["when inaccessible_tmo runs out. The I/O then fails"])?;
    let report = command::json("nvmeof-top -o json -n 1 -i 0.01")?;
    let left = report["disks"][0]["waiting"][0]["ends_ms"].as_u64();
    let foretold = Instant::now() + millis(left.context("the wait has no end")?);
    ensure!(read.join("the read")?.is_err(), "the read succeeded");
    let now = Instant::now();
    wait::within(
        "the error of the forecast",
        now.max(foretold) - now.min(foretold),
        secs(1),
    )?;
    expect_calm(&connected, &["no path is usable"])
}

fn reconnect(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    let started = Instant::now();
    let read = connected.disk.start_read(PROBE, 4 * KIB);
    expect_stall(&connected, "reconnect", started)?.expect(&[
        "1 I/O waits for a controller to reconnect",
        "in 9 min",
        "when ctrl_loss_tmo runs out",
        "fast_io_fail_tmo = off",
        &format!("{} is connecting; last error: ", connected.a()),
    ])?;
    connected.target.set_port_up(0, true)?;
    read.join("the read")??;
    expect_calm(&connected, &["optimized"])
}

fn stuck_command(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let started = Instant::now();
    let (write, request) = stuck_write(&connected)?;
    expect_stall(&connected, "target", started)?.expect(&[
        "1 I/O waits for the target's answer",
        "when io_timeout runs out",
        "io_timeout = 30000",
    ])?;
    request.resume();
    write.join("the write")??;
    expect_calm(&connected, &[])
}

/// The names that udev gives a disk or a partition.
fn by_id(device: &str) -> Vec<String> {
    let leads_there = |name: &String| {
        std::fs::read_link(format!("/dev/disk/by-id/{name}")).is_ok_and(|to| to.ends_with(device))
    };
    let names = sysfs::list("/dev/disk/by-id").into_iter();
    names.filter(leads_there).collect()
}

fn any_name(setup: Setup) -> Result<()> {
    udev::start()?;
    let _other = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let name = &connected.disk.name;
    let script = format!("echo ,1M | sfdisk --lock /dev/{name}");
    let output = command::prepare("sh -c").arg(script).output()?;
    ensure!(output.status.success(), "{}", command::text(&output));
    let partition = format!("{name}p1");
    wait::until("udev's links", || {
        !by_id(name).is_empty() && !by_id(&partition).is_empty()
    })?;
    let mut names = [by_id(name), by_id(&partition)].concat();
    names.push(format!("/dev/disk/by-id/{}", names[0]));
    names.extend([format!("/dev/{partition}"), connected.volume.wwid()]);
    for argument in names {
        let report = command::json(&format!("nvmeof-top -o json -n 1 -i 0.01 {argument}"))?;
        ensure!(
            report["disks"][0]["name"] == **name
                && report["disks"][1].is_null()
                && report["controllers"][0]["name"] == connected.a().to_string(),
            "{argument} gives {report}"
        );
    }
    Ok(())
}

fn removed_disk(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "ctrl_loss_tmo=2")?;
    let (name, a) = (connected.disk.name.clone(), connected.a());
    let ConnectedDisk {
        disk,
        volume,
        target,
        ..
    } = connected;
    drop(disk);
    target.set_port_up(0, false)?;
    a.wait_until_gone()?;
    let (disk, controller) = (format!("{name} (removed)"), format!("{a} (removed)"));
    let by_id = format!("history /dev/disk/by-id/nvme-{}", volume.wwid());
    wait::until("both histories to be kept", || {
        Printed::by(&by_id).is_ok_and(|history| history.has(&disk) && history.has(&controller))
    })?;
    Printed::by(&by_id)?.expect(&["ctrl_loss_tmo", &volume.wwid()])?;
    Printed::by(&format!("history {name}"))?.expect(&[&volume.wwid()])?;
    Printed::by(&format!("history {a}"))?.expect(&["ctrl_loss_tmo"])?;

    // Another volume takes the same names, and must not be given the first one's past.
    let next = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let history = Printed::by(&format!("history {}", next.volume.wwid()))?;
    ensure!(
        !history.has("(removed)"),
        "the history is\n{}",
        history.text
    );
    Ok(())
}
