// SPDX-License-Identifier: GPL-2.0

//! The controllers' part of the table, the JSON and the metrics.

use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::Value;

use crate::machine::{Machine, HOSTILE_SHOWN};

#[test]
fn the_table_has_a_line_for_each_thing() {
    let machine = Machine::new("table", 1);
    let wanted = format!(
        "\
NAME        STATE      IOPS READ/s WRITE/s FLIGHT P50 P99 P99.9 ERRORS IO/SEND
nvme3       connecting    0      0       0      2   -   -     -      0       -
  tcp ::1 port 4420, {HOSTILE_SHOWN}, {HOSTILE_SHOWN}
  last error: cannot connect: connection refused
  nvme0c3n1 down          0      0       0      3                    0

"
    );
    assert_eq!(machine.run(""), wanted);
    let table = machine.run("--queues /dev/nvme3");
    assert_eq!(table.lines().count(), 9);
    for queue in 0..3 {
        assert!(table.contains(&format!("\n  queue {queue} ")), "{table}");
    }
}

#[test]
fn rates_are_the_change_over_the_interval() {
    let machine = Machine::new("rates", 1);
    let queues = machine.0.join("debug/nvmeof/nvme3/queues");
    let later = machine.0.join("later");
    machine.put("later", "queue=1 reads=130 writes=10\n");
    // The first sample reads a FIFO, which the later totals replace as soon as it is open.
    fs::remove_file(&queues).unwrap();
    assert!(Command::new("mkfifo")
        .arg(&queues)
        .status()
        .unwrap()
        .success());
    std::thread::spawn(move || {
        let mut first = fs::File::create(&queues).unwrap();
        fs::rename(later, queues).unwrap();
        first.write_all(b"queue=1 reads=100\n").unwrap();
    });
    let report: Value = serde_json::from_str(&machine.run("-o json")).unwrap();
    let io = &report["controllers"][0]["io"];
    let commands = io["iops"].as_f64().unwrap() * report["interval"].as_f64().unwrap();
    assert_eq!(
        (commands.round(), &io["totals"]["reads"]),
        (40.0, &130.into())
    );
}

#[test]
fn many_paths_are_cut_short() {
    let machine = Machine::new("many", 20);
    let shown = |arguments| machine.run(arguments).matches("nvme0c3n").count();
    assert_eq!((shown(""), shown("--all-paths")), (8, 20));
    assert!(machine.run("").contains("and 12 more"));
}

#[test]
fn json_is_one_object_on_a_line() {
    let text = Machine::new("json", 1).run("-o json -n 2");
    assert_eq!(text.lines().count(), 2);
    let report: Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    let controller = &report["controllers"][0];
    for name in ["nqn", "model", "serial", "firmware"] {
        assert_eq!(controller[name], HOSTILE_SHOWN);
    }
    assert_eq!(controller["io"]["totals"]["reads"], 7);
    assert_eq!(controller["io"]["iops"], 0.0);
    assert_eq!(controller["io"]["latency_ns"]["read"]["p99"], Value::Null);
    assert_eq!(controller["queues"][0]["totals"]["others"], 9);
    assert_eq!(controller["paths"][0]["state"], "down");
    assert_eq!(controller["paths"][0]["ana_state"], "non-optimized");
    assert_eq!(controller["paths"][0]["disk"], "nvme0n1");
    assert_eq!(controller["paths"][0]["totals"]["read_bytes"], 56 * 512);
}

#[test]
fn prometheus_gets_totals_and_escaped_labels() {
    let text = Machine::new("prometheus", 1).run("-o prometheus");
    assert!(text.contains(r#",model="a\"} 1\\x0a\\\\x1b[2J\\xff\\xe2\\x80\\xaez",serial="#));
    for line in [
        r#"nvmeof_controller_state{controller="nvme3",state="connecting"} 1"#,
        r#"nvmeof_controller_state{controller="nvme3",state="live"} 0"#,
        r#"nvmeof_queue_reads_total{controller="nvme3",queue="2"} 4"#,
        r#"nvmeof_latency_seconds_bucket{controller="nvme3",op="read",le="0.000065536"} 3"#,
        r#"nvmeof_latency_seconds_bucket{controller="nvme3",op="read",le="0.000131072"} 6"#,
        r#"nvmeof_latency_seconds_bucket{controller="nvme3",op="read",le="+Inf"} 7"#,
        r#"nvmeof_latency_seconds_sum{controller="nvme3",op="read"} 0.001"#,
        r#"nvmeof_latency_seconds_count{controller="nvme3",op="read"} 7"#,
        r#"nvmeof_path_failovers_total{controller="nvme3",path="nvme0c3n1",wwid="eui.1"} 6"#,
        r#"nvmeof_path_state{controller="nvme3",path="nvme0c3n1",wwid="eui.1",state="down"} 1"#,
    ] {
        assert!(text.lines().any(|found| found == line), "{line}\n{text}");
    }
}

#[test]
fn a_controller_that_is_going_is_left_out() {
    let machine = Machine::new("going", 1);
    fs::remove_file(machine.0.join("sys/class/nvme/nvme3/state")).unwrap();
    assert_eq!(machine.run(""), "no controllers\n\n");
}

#[test]
fn what_is_missing_is_named() {
    let machine = Machine::empty("missing");
    machine.expect_complaint("", 1, "the nvmeof module is not loaded");
    machine.put("sys/module/nvmeof/refcnt", "0");
    machine.expect_complaint("", 1, "mount -t debugfs none");
    machine.put("debug/other", "");
    machine.expect_complaint("", 1, "has no nvmeof directory");
    machine.put("debug/nvmeof/nvme0/queues", "what\x1b\n");
    machine.put("debug/nvmeof/nvme0/latency", "");
    machine.expect_complaint("", 1, "sys/class/nvme: No such file");
    machine.put("sys/class/nvme/nvme0/state", "");
    machine.expect_complaint("", 1, r#"cannot understand "what\u{1b}""#);
    machine.expect_complaint("nvme7", 1, "nvme7 is not a controller");
}

#[test]
fn mistakes_are_named() {
    let machine = Machine::empty("mistakes");
    for (arguments, words) in [
        ("-o xml", "table, json or prometheus"),
        ("-i 0", "from 0.01 to 86400"),
        ("-i nan", "from 0.01 to 86400"),
        ("-n 0", "a number from 1"),
        ("-o prometheus -n 2", "printed once"),
        ("chekc", "such as nvme0"),
        ("nvme0 why", "such as nvme0"),
        ("why -o json", "only words"),
        ("check -o prometheus", "table or json"),
        ("check -n 2", "print once"),
        ("--fast", "--fast"),
    ] {
        machine.expect_complaint(arguments, 2, words);
    }
}
