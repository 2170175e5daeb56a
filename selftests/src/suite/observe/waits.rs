// SPDX-License-Identifier: GPL-2.0

//! What a disk says of its waits: now, in its latencies, in its history and in the log.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::{connect_quiet, fields};
use crate::suite::prelude::*;

const BLOCK: usize = 4 * KIB;

pub(super) fn register(tests: &mut Registry) {
    tests.both("waits_for_ana", ana).debug();
    tests.ours("waits_for_a_reconnect", reconnect);
    tests
        .ours("waits_for_target_and_fence", target_and_fence)
        .debug();
    tests.tcp("waits_for_a_retry", retry);
    tests.tcp("history_outlives_the_disk", removal);
    tests.tcp("failed_connects_name_the_cause", failed_connects);
}

/// A line of `waiting`.
#[derive(Debug)]
struct Wait {
    count: u64,
    oldest: Duration,
    limit: String,
    ends: Option<Duration>,
}

fn wait_now(disk: &Disk, reason: &str) -> Option<Wait> {
    let text = sysfs::read(disk.attribute("waiting")).ok()?;
    let line = text
        .lines()
        .map(fields)
        .find(|line| line["reason"] == reason)?;
    let time = |key| line[key].parse().ok().map(Duration::from_millis);
    Some(Wait {
        count: line["count"].parse().ok()?,
        oldest: time("oldest_ms")?,
        limit: line["limit"].into(),
        ends: time("ends_ms"),
    })
}

fn wait_for(disk: &Disk, reason: &str, count: u64) -> Result<Wait> {
    wait::for_value(&format!("{count} to wait for {reason}"), || {
        wait_now(disk, reason).filter(|wait| wait.count == count)
    })
}

/// Checks that `wait` has lasted `lasted`, and that `setting` ends it `total` after its start.
fn expect_wait(wait: Wait, lasted: u64, setting: &str, total: Option<u64>) -> Result<()> {
    let is_about = |time: Duration, wanted| time.abs_diff(secs(wanted)) < stretch(secs(1));
    let has_end = match (wait.ends, total) {
        (Some(ends), Some(total)) => is_about(wait.oldest + ends, total),
        (ends, total) => ends.is_none() && total.is_none(),
    };
    ensure!(
        wait.oldest >= secs(lasted) && wait.limit == setting && has_end,
        "{wait:?}, not {lasted} s of {total:?} by {setting}"
    );
    Ok(())
}

/// How many I/Os the disk has counted, and how many of those in buckets that end above `time`.
fn latencies(disk: &Disk, time: Duration) -> Result<(u64, u64)> {
    let text = sysfs::read(disk.attribute("latency"))?;
    let (mut all, mut slow) = (0, 0);
    for (bound, count) in fields(&text)
        .into_iter()
        .filter(|(key, _)| *key != "total_ns")
    {
        let count: u64 = count.parse()?;
        all += count;
        slow += count * u64::from(bound.parse().map_or(true, |ns: u128| ns > time.as_nanos()));
    }
    Ok((all, slow))
}

fn expect_in_order(text: &str, events: &[&str]) -> Result<()> {
    let mut lines = text.lines();
    for event in events {
        ensure!(
            lines.any(|line| line.contains(event)),
            "no {event:?} in turn in:\n{text}"
        );
    }
    Ok(())
}

fn ana(setup: Setup) -> Result<()> {
    let _udev = udev::Pause::begin()?;
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let (disk, mut log) = (&connected.disk, KernelLog::from_now()?);
    let (before, _) = latencies(disk, secs(3))?;
    (0..10).try_for_each(|_| disk.read(PROBE, BLOCK).map(drop))?;
    sysfs::expect(disk.attribute("waiting"), "")?;

    connected.set_ana(0, Ana::Inaccessible)?;
    let state = connected
        .a()
        .attribute(&connected.a().path(1)?.name())
        .join("state");
    sysfs::expect(&state, "inaccessible")?;
    let writers = [0, 2, 4].map(|index| disk.start_write(PROBE + index * BLOCK, &[1; BLOCK]));
    wait_for(disk, "ana", 3)?;
    sleep(secs(5));
    expect_wait(wait_for(disk, "ana", 3)?, 5, "inaccessible_tmo", None)?;
    sysfs::write(disk.attribute("inaccessible_tmo"), "2m")?;
    let limited = || wait_now(disk, "ana").filter(|wait| wait.ends.is_some());
    expect_wait(
        wait::for_value("the limit", limited)?,
        5,
        "inaccessible_tmo",
        Some(120),
    )?;

    connected.set_ana(0, Ana::Optimized)?;
    writers
        .into_iter()
        .try_for_each(|writer| anyhow::Ok(writer.join("a write")??))?;
    sysfs::expect(&state, "optimized")?;
    sysfs::expect(disk.attribute("waiting"), "")?;
    let (all, slow) = latencies(disk, secs(5))?;
    ensure!(
        (all - before, slow) == (13, 3),
        "{} I/Os, {slow} slow",
        all - before
    );
    let events = [
        "ANA state inaccessible, was optimized",
        "I/O waits for a path: the target has made every connected path inaccessible",
        "ANA state optimized, was inaccessible",
        "I/O has stopped waiting for a path",
    ];
    expect_in_order(&log.take_driver_lines().join("\n"), &events)?;
    expect_in_order(&sysfs::read(disk.attribute("history"))?, &events)?;
    expect_in_order(
        &connected.a().get("history")?,
        &["connected to", "is inaccessible"],
    )
}

fn reconnect(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "ctrl_loss_tmo=100s")?;
    let (disk, controller) = (&connected.disk, connected.a());
    connected.target.set_port_up(0, false)?;
    controller.wait_for("connecting")?;
    let reader = disk.start_read(PROBE, BLOCK);
    wait_for(disk, "reconnect", 1)?;
    sleep(secs(2));
    expect_wait(
        wait_for(disk, "reconnect", 1)?,
        2,
        "ctrl_loss_tmo",
        Some(100),
    )?;
    controller.set("fast_io_fail_tmo", 50)?;
    expect_wait(
        wait_for(disk, "reconnect", 1)?,
        2,
        "fast_io_fail_tmo",
        Some(50),
    )?;
    controller.expect(&format!("{}/state", controller.path(1)?.name()), "down")?;
    connected.target.set_port_up(0, true)?;
    reader.join("the read")??;
    let events = ["connection lost", "reconnect failed", "reconnected to"];
    expect_in_order(&controller.get("history")?, &events)
}

/// The write's age and its latency count from its submission, through both waits.
fn target_and_fence(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "reconnect_delay=1")?;
    let (disk, controller) = (&connected.disk, connected.a());
    let held = HeldCommand::set(&connected.target.hooks(), is_probe_write);
    let first = disk.start_write(PROBE, &[1; BLOCK]);
    let request = held.caught()?;
    sleep(secs(7));
    expect_wait(wait_for(disk, "target", 1)?, 7, "io_timeout", Some(30))?;

    connected.target.port(0).reset_connections();
    drop(request);
    wait_for(disk, "fence", 1)?;
    let second = disk.start_write(PROBE, &[2; BLOCK]);
    sleep(secs(2));
    expect_wait(wait_for(disk, "fence", 2)?, 9, "fencing", Some(7 + 11))?;
    first.join("the first write")??;
    second.join("the second write")??;
    // The bucket before ends at 17.2 s.
    let (_, slowest) = latencies(disk, secs(18))?;
    ensure!(slowest >= 1, "no latency has both waits");
    let events = [
        "connection lost",
        "holding unanswered writes",
        "the fence has ended",
    ];
    expect_in_order(&controller.get("history")?, &events)?;
    expect_in_order(
        &sysfs::read(disk.attribute("history"))?,
        &["is fenced", "is back"],
    )
}

fn retry(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        crdt: [60, 0, 0],
        ..TestTarget::config()
    };
    let connected = connect_quiet(TestTarget::configured(setup, 1, config)?, "")?;
    let status = Action::Fail(RETRYABLE.with_crd(1));
    let _busy = CommandCounter::once(&connected.target.hooks(), is_probe_read, status);
    let reader = connected.disk.start_read(PROBE, BLOCK);
    wait_for(&connected.disk, "retry", 1)?;
    sleep(secs(2));
    expect_wait(
        wait_for(&connected.disk, "retry", 1)?,
        2,
        "max_retries",
        None,
    )?;
    Ok(reader.join("the read")?.map(drop)?)
}

fn removal(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "ctrl_loss_tmo=2")?;
    let (disk, controller, mut log) = (&connected.disk, connected.a(), KernelLog::from_now()?);
    let (name, path) = (&disk.name, controller.path(1)?.name());
    let wwid = sysfs::read(disk.attribute("wwid"))?;
    connected.target.set_port_up(0, false)?;
    disk.expect_read_error()?;
    controller.wait_until_gone()?;
    let last = format!("{controller}: removed");
    let text = wait::for_value("the history", || {
        let text = sysfs::read("/sys/kernel/debug/nvmeof/removed/history").ok()?;
        let own = &text[text.find(&format!("{name}: wwid {wwid}"))?..];
        own.contains(&last).then(|| own.to_owned())
    })?;
    let (path_gone, disk_gone) = (format!("{path}: removed"), format!("{name}: removed"));
    expect_in_order(&text, &["I/O waits", "failing I/O", &disk_gone])?;
    expect_in_order(
        &text,
        &["connection lost", "ctrl_loss_tmo has passed", &last],
    )?;
    expect_in_order(
        &log.take_driver_lines().join("\n"),
        &[&path_gone, &disk_gone],
    )
}

fn failed_connects(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let expect = |extra: &str, words: &[&str]| -> Result<()> {
        let mut log = KernelLog::from_now()?;
        ensure!(
            fabrics::request(target.options(0, extra))?.is_err(),
            "{extra} connected"
        );
        let lines = log.take_driver_lines();
        let all = || {
            words
                .iter()
                .copied()
                .chain([&*target.nqn, fabrics::HOST_NQN])
        };
        let is_right = |line: &String| all().all(|word| line.contains(word));
        ensure!(
            lines.iter().any(is_right),
            "for {extra} the log has {lines:?}"
        );
        Ok(())
    };
    expect("traddr=fe80::1", &["tcp fe80::1 port", "fe80::1%eth0"])?;

    let long_banner = [b'H'; 200];
    let answers: [(Option<&[u8]>, &str); 5] = [
        (Some(b"SSH-2.0-OpenSSH\r\n"), "does not speak NVMe/TCP"),
        (Some(&long_banner), "does not speak NVMe/TCP"),
        (Some(&[0x15, 3, 3, 0, 2, 2, 70]), "connect with --tls"),
        (Some(b""), "may require --tls"),
        (None, "may not speak NVMe/TCP"),
    ];
    for (answer, words) in answers {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        std::thread::scope(|scope| {
            scope.spawn(|| -> std::io::Result<()> {
                let (mut stream, _) = listener.accept()?;
                stream.read_exact(&mut [0; 128])?;
                match answer {
                    Some(answer) => stream.write_all(answer),
                    None => stream.read(&mut [0]).map(drop),
                }
            });
            expect(
                &format!("trsvcid={port}"),
                &[&format!("127.0.0.1 port {port}"), words],
            )
        })?;
    }
    Ok(())
}
