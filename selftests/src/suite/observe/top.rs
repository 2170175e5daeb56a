// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top` on the real driver, and what becomes of hostile text on its way there.

mod check;
mod why;

use std::fs;
use std::os::unix::process::CommandExt;

use super::{connect_quiet, debugfs};
use crate::suite::prelude::*;
use crate::system::uevent::Uevents;
use crate::system::{kmsg, scratch};

const NOBODY: u32 = 65534;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("top_shows_load", shows_load);
    tests.tcp("top_says_what_it_lacks", says_what_it_lacks);
    tests.tcp("hostile_text", hostile_text);
    why::register(tests);
    check::register(tests);
}

/// What a run of `nvmeof-top` has printed.
struct Printed {
    text: String,
    status: Option<i32>,
}

impl Printed {
    fn by(arguments: &str) -> Result<Self> {
        Self::for_user(0, arguments)
    }

    fn for_user(user: u32, arguments: &str) -> Result<Self> {
        let mut top = command::prepare(&format!("nvmeof-top {arguments}"));
        let output = top.uid(user).gid(user).output()?;
        let status = output.status.code();
        // 3 is that of a review with findings.
        ensure!(
            matches!(status, Some(0 | 3)),
            "`nvmeof-top {arguments}` said {}",
            command::text(&output)
        );
        let text = expect_text(arguments, &output.stdout)?;
        Ok(Self { text, status })
    }

    /// Wherever the lines are broken.
    fn has(&self, phrase: &str) -> bool {
        let words = Vec::from_iter(self.text.split_whitespace());
        words.join(" ").contains(phrase)
    }

    fn expect(&self, phrases: &[&str]) -> Result<&Self> {
        match phrases.iter().find(|phrase| !self.has(phrase)) {
            Some(phrase) => bail!("no {phrase:?} in\n{}", self.text),
            None => Ok(self),
        }
    }
}

fn shows_load(setup: Setup) -> Result<()> {
    const DELAY: Duration = millis(5);

    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.target.port(0).set_service_delay(DELAY);
    let load = Load::start(&connected.disk)?;
    let report = wait::for_value("a report with reads and writes", || {
        let report = command::json("nvmeof-top -o json -n 1 -i 0.3").ok()?;
        let timed = |op: &str| report["controllers"][0]["io"]["latency_ns"][op]["p50"].is_u64();
        (timed("read") && timed("write")).then_some(report)
    })?;
    load.finish()?;
    let (busy, standby) = (&report["controllers"][0], &report["controllers"][1]);
    let positive = |value: &serde_json::Value| value.as_f64().is_some_and(|rate| rate > 0.0);
    let median = busy["io"]["latency_ns"]["write"]["p50"].as_u64();
    ensure!(
        busy["name"] == connected.a().to_string()
            && busy["state"] == "live"
            && busy["nqn"] == connected.target.nqn
            && positive(&busy["io"]["iops"])
            && positive(&busy["paths"][0]["iops"])
            && median.map(Duration::from_nanos) > Some(DELAY)
            && busy["paths"][0]["disk"] == connected.disk.name,
        "the busy controller is {busy}"
    );
    let disk = &report["disks"][0];
    let slowest = disk["latency_ns"]["max"].as_u64();
    ensure!(
        disk["name"] == connected.disk.name
            && disk["usable_paths"] == 2
            && positive(&disk["iops"])
            && slowest.map(Duration::from_nanos) > Some(DELAY),
        "the disk is {disk}"
    );
    ensure!(
        standby["io"]["totals"]["writes"] == 0
            && standby["paths"][0]["ana_state"] == "non-optimized",
        "the standby controller is {standby}"
    );

    let metrics = command::run("nvmeof-top -o prometheus")?;
    let (controller, path) = (connected.a(), connected.a().path(1)?.name());
    let (served, owner) = (
        connected.target.port(0).counters(),
        format!("\"{controller}\""),
    );
    let (writes, bytes) = (served.writes, served.bytes_written);
    let labels = format!("path=\"{path}\",wwid=\"{}\"", connected.volume.wwid());
    for line in [
        format!("nvmeof_latency_seconds_count{{controller={owner},op=\"write\"}} {writes}"),
        format!("nvmeof_path_write_bytes_total{{controller={owner},{labels}}} {bytes}"),
    ] {
        let is_there = metrics.lines().any(|found| found == line);
        ensure!(is_there, "no {line} in {metrics}");
    }

    connected.target.set_port_up(0, false)?;
    wait::until("the reconnect to be refused", || {
        let error = controller.get("last_error").unwrap_or_default();
        error.contains("refused") || error.contains("rejected")
    })?;
    let (path, disk) = (
        format!("{path} down"),
        format!("{} degraded 1/2", connected.disk.name),
    );
    Printed::by("-n 1 -i 0.01")?
        .expect(&["connecting", "last error: ", &path, "non-optimized", &disk])
        .map(drop)
}

fn says_what_it_lacks(_setup: Setup) -> Result<()> {
    let expect = |command: &mut std::process::Command, words: &str| {
        let output = command.output()?;
        let text = command::text(&output);
        ensure!(
            output.status.code() == Some(1) && text.contains(words),
            "it said {text:?}, not {words:?}"
        );
        Ok(())
    };
    let mut unprivileged = command::prepare("nvmeof-top -n 1");
    expect(unprivileged.uid(NOBODY).gid(NOBODY), "run this as root")?;
    let unmounted = scratch::path("debug");
    fs::create_dir(&unmounted)?;
    let mut elsewhere = command::prepare("nvmeof-top -n 1 --debugfs");
    expect(elsewhere.arg(unmounted), "mount -t debugfs")
}

/// Fails if `bytes` has anything but lines of printable ASCII, or a line that the target began.
fn expect_text(what: &str, bytes: &[u8]) -> Result<String> {
    let text = String::from_utf8_lossy(bytes);
    ensure!(
        text.chars().all(|c| c == '\n' || (' '..='~').contains(&c))
            && !text.lines().any(|line| line.starts_with("X=")),
        "{what} is {text:?}"
    );
    Ok(text.into())
}

fn hostile_text(setup: Setup) -> Result<()> {
    const MODEL: &[u8] = b"m\"} 1\nX=1\\\x1b[2J%s%n\xff\xc2\x9b\xe2\x80\xae$(id)";
    const MODEL_SHOWN: &str = r#"m"} 1\x0aX=1\\x1b[2J%s%n\xff\xc2\x9b\xe2\x80\xae$(id)"#;
    const NQN_END: &[u8] = b"\nX=2\x07\",\xfe";

    let (events, mut log) = (Uevents::listen()?, KernelLog::from_now()?);
    let target = TestTarget::new(setup, 1)?;
    let _fault = CommandCounter::editing(&target.hooks(), is_identify_controller, |id| {
        let nqn = [fabrics::NQN_PREFIX.as_bytes(), NQN_END].concat();
        for (field, padding, text) in [
            (4..24, b' ', &b"\r\nX=3'\x7f"[..]),
            (24..64, b' ', MODEL),
            (64..72, b' ', b"\x80\t\\\nX=4\""),
            (768..1024, 0, &nqn),
        ] {
            id[field.clone()].fill(padding);
            id[field][..text.len()].copy_from_slice(text);
        }
    });
    let connected = connect_quiet(target, "")?;
    let (controller, subsystem) = (connected.a(), connected.a().subsystem()?);
    let shown = [
        ("model", "model", MODEL_SHOWN),
        ("serial", "serial", r"\x0d\x0aX=3'\x7f"),
        ("firmware_rev", "firmware", r#"\x80\x09\\x0aX=4""#),
        (
            "subsysnqn",
            "nqn",
            &format!(r#"{}\x0aX=2\x07",\xfe"#, fabrics::NQN_PREFIX),
        ),
    ];
    let top = |arguments: &str| {
        let output = command::attempt(&format!("nvmeof-top -n 1 -i 0.01 {arguments}"))?;
        expect_text(arguments, &output.stdout)
    };
    let (table, metrics) = (top("--queues")?, top("-o prometheus")?);
    let report: serde_json::Value = serde_json::from_str(&top("-o json")?)?;
    for action in ["why", "history", "check"] {
        Printed::by(&format!("{action} {}", connected.disk.name))?;
    }
    ensure!(table.contains(MODEL_SHOWN), "the table is {table}");
    for (attribute, key, wanted) in shown {
        for file in [controller.attribute(attribute), subsystem.join(attribute)] {
            let found = expect_text(attribute, &fs::read(file)?)?;
            ensure!(found.trim_end() == wanted, "{attribute} is {found:?}");
        }
        ensure!(report["controllers"][0][key] == wanted, "{key} in {report}");
        let label = format!(
            ",{key}=\"{}\"",
            wanted.replace('\\', r"\\").replace('"', "\\\"")
        );
        ensure!(metrics.contains(&label), "no {label} in {metrics:.600}");
    }
    for file in [
        debugfs(controller, "queues"),
        debugfs(controller, "latency"),
        controller.attribute("uevent"),
        subsystem.join("uevent"),
        connected.disk.attribute("uevent"),
        connected.disk.attribute("wwid"),
    ] {
        expect_text(&file.display().to_string(), &fs::read(&file)?)?;
    }

    // A loss and a reconnect, for their uevents and their lines in the log.
    let name = controller.to_string();
    let mut raised = vec![events.expect(&name, "NVME_EVENT", "connected")?];
    connected.target.port(0).reset_connections();
    for event in ["connection_lost", "connected"] {
        raised.push(events.expect(&name, "NVME_EVENT", event)?);
    }
    let raised = format!("{raised:?}");
    ensure!(
        !raised.contains(['\\', '\u{fffd}']),
        "the uevents are {raised}"
    );
    let lines = log.take();
    ensure!(
        lines.iter().any(|line| line.contains("reconnected")),
        "the log is {lines:?}"
    );
    // /dev/kmsg shows each control character as \xNN, and the driver's own backslashes as \x5c.
    let is_raw = |line: &&String| kmsg::message(line).replace(r"\x5c", "").contains(r"\x");
    let raw = lines.iter().find(is_raw);
    ensure!(raw.is_none(), "the log has {raw:?}");
    Ok(())
}
