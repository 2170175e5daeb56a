// SPDX-License-Identifier: GPL-2.0

//! Disks in the table, the JSON and the metrics, and the names that choose them.

use std::os::unix::fs::symlink;

use serde_json::{json, Value};

use crate::machine::{Machine, HOSTILE, HOSTILE_SHOWN};

fn stalled(name: &str) -> Machine {
    let machine = Machine::healthy(name);
    machine.set(
        "nvme0n1/waiting",
        "reason=fence count=3 novel=1 oldest_ms=5200 limit=fencing ends_ms=5800\n\
         reason=novel count=1 oldest_ms=7 limit=novel_tmo ends_ms=never\n\
         reason=target count=2 oldest_ms=1 limit=io_timeout ends_ms=29999",
    );
    machine.set("nvme0c0n1/state", "down");
    machine
}

#[test]
fn a_disk_has_a_row_that_shows_its_waits() {
    let table = stalled("disk-row").run("");
    let wanted = "\
DISK    STATE   PATHS IOPS READ/s WRITE/s FLIGHT HELD OLDEST P50 P99 MAX
nvme0n1 stalled   1/2    0      0       0      2    4   5.2s   -   -   -
  uuid.1
  3 I/Os wait for a fence to end, 5.2 s so far; see nvmeof-top why nvme0n1
  1 I/O waits for the reason \"novel\", 7 ms so far; see nvmeof-top why nvme0n1

";
    assert!(table.ends_with(wanted), "{table}");
    assert!(table.contains("  nvme0c0n1 down "), "{table}");
}

#[test]
fn a_disk_is_as_well_as_its_paths() {
    let machine = Machine::healthy("disk-states");
    for (a, b, wanted) in [
        ("optimized", "inaccessible", "ok"),
        ("non-optimized", "drained", "degraded"),
        ("demoted", "down", "degraded"),
        ("inaccessible", "down", "no-path"),
    ] {
        machine.set("nvme0c0n1/state", a);
        machine.set("nvme0c1n1/state", b);
        let report: Value = serde_json::from_str(&machine.run("-o json")).unwrap();
        assert_eq!(report["disks"][0]["state"], wanted, "{a} and {b}");
    }
}

#[test]
fn json_has_the_waits() {
    let report: Value = serde_json::from_str(&stalled("disk-json").run("-o json")).unwrap();
    let disk = &report["disks"][0];
    assert_eq!(
        disk["waiting"][0],
        json!({"reason": "fence", "count": 3, "oldest_ms": 5200, "limit": "fencing", "ends_ms": 5800})
    );
    assert_eq!(disk["waiting"][1]["ends_ms"], Value::Null);
    assert_eq!(
        disk["paths"][0],
        json!({"name": "nvme0c0n1", "controller": "nvme0", "state": "down", "drain": false})
    );
    assert_eq!(disk["wwid"], "uuid.1");
    assert_eq!(disk["totals"]["write_bytes"], 16 * 512);
    assert_eq!(disk["latency_ns"]["samples"], 0);
}

#[test]
fn prometheus_has_the_waits_and_the_latency() {
    let text = stalled("disk-metrics").run("-o prometheus");
    for (metric, labels, value) in [
        ("usable_paths", "", "1"),
        ("waiting", r#",reason="fence""#, "3"),
        ("waiting", r#",reason="novel""#, "1"),
        ("waiting", r#",reason="ana""#, "0"),
        ("waiting_oldest_seconds", r#",reason="fence""#, "5.2"),
        ("latency_seconds_bucket", r#",le="0.000131072""#, "0"),
        ("latency_seconds_bucket", r#",le="0.000262144""#, "5"),
        ("latency_seconds_bucket", r#",le="1099.511627776""#, "7"),
        ("latency_seconds_count", "", "7"),
        ("latency_seconds_sum", "", "0.001894113"),
    ] {
        let line =
            format!(r#"nvmeof_disk_{metric}{{disk="nvme0n1",wwid="uuid.1"{labels}}} {value}"#);
        assert!(text.lines().any(|found| found == line), "{line}\n{text}");
    }
}

/// promtool tests the rules on series that are written by hand, so it would miss a renamed one.
#[test]
fn the_alerts_use_only_what_is_printed() {
    let metrics = Machine::healthy("alerts").run("-o prometheus");
    let rules = include_str!("../../alerts/nvmeof.rules.yml");
    let words = rules.split(|c: char| !c.is_ascii_graphic() || "(){}[],~!".contains(c));
    let is_used = |word: &&str| word.starts_with("nvmeof_") || word.contains("=\"");
    let used: Vec<_> = words
        .filter(is_used)
        .filter(|w| !w.starts_with('='))
        .collect();
    assert!(used.len() > 10, "{used:?}");
    for word in used {
        let whole = word.to_owned() + if word.contains('=') { "" } else { "{" };
        assert!(metrics.contains(&whole), "{word} is not printed");
    }
}

#[test]
fn a_disk_goes_by_many_names() {
    let machine = Machine::healthy("names");
    machine.add_disk(2, &[1]);
    for file in [
        "dev/nvme0n2p1",
        "dev/dm-4",
        "dev/sda",
        "sys/block/dm-4/slaves/md0",
    ] {
        machine.put(file, "");
    }
    for slave in ["nvme0n2p1", "nvme9n1", "sda"] {
        machine.put(&format!("sys/block/md0/slaves/{slave}"), "");
    }
    let dev = machine.0.join("dev");
    symlink("nvme0n2p1", dev.join("nvme-model_1-part1")).unwrap();
    let dev = dev.display();
    for name in [
        "nvme0n2",
        "/dev/nvme0n2",
        "/dev/nvme0n2p3",
        "ng0n2",
        "nvme0c1n2",
        "uuid.2",
        "nvme-uuid.2",
        &format!("{dev}/nvme-model_1-part1"),
        &format!("{dev}/dm-4"),
    ] {
        let table = machine.run(name);
        let rows = table
            .lines()
            .filter_map(|row| row.split_whitespace().next());
        let rows: Vec<_> = rows.filter(|name| name.starts_with("nvme")).collect();
        assert_eq!(rows, ["nvme1", "nvme0c1n2", "nvme0n2"], "{name}");
    }
    assert!(!machine.run("nvme0").contains("nvme0n2"));
    machine.expect_complaint("nvme0n3", 1, "nvme0n3 is not a disk of the nvmeof driver");
    machine.expect_complaint(
        &format!("{dev}/sda"),
        1,
        "sda is not a disk or a controller",
    );
}

#[test]
fn text_from_a_target_stays_text() {
    let machine = stalled("disk-hostile");
    machine.put("sys/block/nvme0n1/wwid", HOSTILE);
    machine.put("sys/block/nvme0n1/history", [b"1.000 ", HOSTILE].concat());
    for arguments in ["", "why"] {
        assert!(machine.run(arguments).contains(HOSTILE_SHOWN));
    }
    assert!(machine.run("history").ends_with("nvme0n1  a\"} 1\n"));
    assert!(machine
        .run("-o prometheus")
        .contains(r#"wwid="a\"} 1\\x0a"#));
}
