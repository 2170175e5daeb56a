// SPDX-License-Identifier: GPL-2.0

//! The command, on directories that stand in for sysfs and debugfs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// Bytes that would end a line, a label or a string, steer a terminal, or not be UTF-8.
const HOSTILE: &[u8] = b"a\"} 1\n\\\x1b[2J\xff\xe2\x80\xaez";
const HOSTILE_SHOWN: &str = r#"a"} 1\x0a\\x1b[2J\xff\xe2\x80\xaez"#;

struct Machine(PathBuf);

impl Machine {
    fn empty(name: &str) -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("top-{name}"));
        let _ = fs::remove_dir_all(&root);
        Self(root)
    }

    /// One controller with `paths` paths, whose target has given hostile names.
    fn new(name: &str, paths: u32) -> Self {
        let machine = Self::empty(name);
        machine.put(
            "debug/nvmeof/nvme3/queues",
            "queue=0 in_flight=1 others=9\nqueue=1 in_flight=2 reads=3\nqueue=2 reads=4\n",
        );
        machine.put(
            "debug/nvmeof/nvme3/latency",
            "queue=1 op=read total_ns=300000 114688=3\nqueue=2 op=read total_ns=700000 4096=3 inf=1\n",
        );
        let put = |name: &str, text: &[u8]| {
            machine.put(
                &format!("sys/class/nvme/nvme3/{name}"),
                [text, b"\n"].concat(),
            )
        };
        for name in ["subsysnqn", "model", "serial", "firmware_rev"] {
            put(name, HOSTILE);
        }
        put("address", b"traddr=::1,trsvcid=4420,host_traddr=::2");
        put("state", b"connecting");
        put("last_error", b"cannot connect: connection refused");
        put("transport", b"tcp");
        put("diag/reset_count", b"1");
        put("diag/reconnect_count", b"5");
        for nsid in 1..=paths {
            let put = |name, text| put(&format!("nvme0c3n{nsid}/{name}"), text);
            put("nsid", nsid.to_string().leak().as_bytes());
            put("stat", b"   7 0 56 1 2 0 16 1 3 0 0 1 0 0 0 4 0");
            put("ana_state", b"non-optimized");
            put("diag/command_error_count", b"0");
            put("diag/command_retries_count", b"0");
            put("diag/multipath_failover_count", b"6");
        }
        machine
    }

    fn put(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn attempt(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nvmeof-top"));
        command.arg("--sysfs").arg(self.0.join("sys"));
        command.arg("--debugfs").arg(self.0.join("debug"));
        command.args(["-n1", "-i10ms"]);
        command.args(arguments.split_whitespace()).output().unwrap()
    }

    fn run(&self, arguments: &str) -> String {
        let output = self.attempt(arguments);
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)));
        text
    }

    fn expect_complaint(&self, arguments: &str, status: i32, words: &str) {
        let output = self.attempt(arguments);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(words), "{arguments}: {message}");
        assert_eq!(output.status.code(), Some(status), "{arguments}");
    }
}

#[test]
fn the_table_has_a_line_for_each_thing() {
    let machine = Machine::new("table", 1);
    let wanted = format!(
        "\
NAME        STATE         IOPS READ/s WRITE/s FLIGHT P50 P99 P99.9 ERRORS IO/SEND
nvme3       connecting       0      0       0      2   -   -     -      0       -
  tcp ::1 port 4420, {HOSTILE_SHOWN}, {HOSTILE_SHOWN}
  last error: cannot connect: connection refused
  nvme0c3n1 non-optimized    0      0       0      3                    0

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
        r#"nvmeof_path_failovers_total{controller="nvme3",path="nvme0c3n1"} 6"#,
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
        ("nvme0n1", "such as nvme0"),
        ("--fast", "--fast"),
    ] {
        machine.expect_complaint(arguments, 2, words);
    }
}
