// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top check`. The selftests have its probe, which needs a network.

use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::machine::{expect_phrases, Machine};

type Settings<'a> = &'a [(&'a str, &'a str)];

/// A machine whose `ip` says that a route's interface is the controller's `host_iface`.
fn host(name: &str, interfaces: [&str; 2]) -> Machine {
    let machine = Machine::healthy(name);
    machine.remove("debug");
    let programs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/bin");
    symlink(programs, machine.0.join("bin")).unwrap();
    for (number, interface) in interfaces.into_iter().enumerate() {
        let address = format!("traddr=127.0.0.1,trsvcid=4420,host_iface={interface}");
        machine.set(&format!("nvme{number}/address"), &address);
    }
    machine
}

fn run(machine: &Machine, arguments: &str) -> (String, Option<i32>) {
    let mut command = machine.command(&format!("check --no-probe {arguments}"));
    let output = command.env("PATH", machine.0.join("bin")).output().unwrap();
    (
        String::from_utf8(output.stdout).unwrap(),
        output.status.code(),
    )
}

/// Expects exactly these findings, each as its check and its subjects.
#[track_caller]
fn expect_findings(machine: &Machine, wanted: &[&str], phrase: &str) {
    let (text, status) = run(machine, "");
    let found: Vec<_> = text
        .lines()
        .filter_map(|l| l.strip_prefix("FINDING "))
        .collect();
    assert_eq!(found, wanted, "{text}");
    assert_eq!(status, Some(if wanted.is_empty() { 0 } else { 3 }));
    expect_phrases(&text, &[phrase]);
}

#[test]
fn each_fault_is_one_finding() {
    let stall = "reason=ana count=1 oldest_ms=9000 limit=inaccessible_tmo ends_ms=never";
    let cases: &[(Settings<'_>, &[&str], &str)] = &[
        (&[], &[], "Checked 1 disk and 2 controllers: 0 findings."),
        (
            &[("nvme0n1/latency", "total_ns=1 17179869184=1")],
            &[],
            "took between 8.6 s and 17.2 s",
        ),
        (&[("nvme0c1n1/state", "inaccessible")], &[], "0 findings"),
        (
            &[("nvme0/fencing", "20000"), ("nvme0/fence_time_ms", "20000")],
            &[],
            "0 findings",
        ),
        (&[("nvme0n1/io_deadline", "45")], &[], "0 findings"),
        (
            &[("nvme0/fencing", "off"), ("nvme0/fence_time_ms", "0")],
            &["fence-off: nvme0"],
            "Run: echo auto > /sys/class/nvme/nvme0/fencing",
        ),
        (
            &[("nvme1/fencing", "5"), ("nvme1/fence_time_ms", "5")],
            &["fence-short: nvme1"],
            "is 5 ms, but the target may go on writing for 11 s",
        ),
        (
            &[("nvme1/kato", "0")],
            &["fence-short: nvme1"],
            "no keep-alive",
        ),
        (
            &[("nvme0n1/io_deadline", "10")],
            &["timers: nvme0n1"],
            "io_deadline is 10 s, but the fences of its paths allow no less than 45 s",
        ),
        (
            &[("nvme0/fast_io_fail_tmo", "20")],
            &["timers: nvme0n1"],
            "20 s on nvme0 and off on nvme1",
        ),
        (
            &[
                ("nvme0/fast_io_fail_tmo", "700"),
                ("nvme1/fast_io_fail_tmo", "700"),
            ],
            &["timers: nvme0 and nvme1"],
            "never acts",
        ),
        (
            &[("nvme0/ctrl_loss_tmo", "3")],
            &["timers: nvme0"],
            "ctrl_loss_tmo asks for I/O to fail 3 s after",
        ),
        (
            &[("nvme0c1n1/state", "drained"), ("nvme0c1n1/drain", "1")],
            &["drained: nvme0c1n1"],
            "Run: echo 0 > /sys/block/nvme0c1n1/drain",
        ),
        (
            &[("nvme1/drain", "1"), ("nvme0c1n1/drain", "1")],
            &["drained: nvme1"],
            "Run: echo 0 > /sys/class/nvme/nvme1/drain",
        ),
        (
            &[
                ("nvme1/state", "connecting"),
                ("nvme1/last_error", "refused"),
                ("nvme0c1n1/state", "down"),
            ],
            &["path-down: nvme1"],
            "The last error was: refused.",
        ),
        (
            &[("nvme0c0n1/state", "silent")],
            &["path-unwell: nvme0c0n1"],
            "stopped answering",
        ),
        (
            &[
                ("nvme0c0n1/state", "change"),
                ("nvme0c1n1/state", "change"),
                ("nvme0n1/waiting", stall),
            ],
            &["no-path: nvme0n1", "stalled: nvme0n1"],
            "Run: nvmeof-top why nvme0n1",
        ),
    ];
    for (settings, findings, phrase) in cases {
        let machine = host("check-faults", ["eth0", "eth1"]);
        settings
            .iter()
            .for_each(|(name, value)| machine.set(name, value));
        expect_findings(&machine, findings, phrase);
    }
}

#[test]
fn interfaces_are_followed_down() {
    let shared = ["one-interface: nvme0n1"];
    let machine = host("check-same", ["eth0", "eth0"]);
    expect_findings(&machine, &shared, "through eth0, so");

    let machine = host("check-vlans", ["vlan1", "vlan2"]);
    machine.put("sys/class/net/vlan1/lower_bond0", "");
    machine.put("sys/class/net/vlan2/lower_bond0", "");
    machine.put("sys/class/net/bond0/lower_eth0", "");
    expect_findings(&machine, &shared, "eth0 (by way of vlan1 and vlan2)");
    machine.put("sys/class/net/bond0/lower_eth1", "");
    expect_findings(&machine, &[], "0 findings.");

    machine.remove("bin");
    expect_findings(&machine, &[], "cannot run ip, of iproute2");
}

#[test]
fn disks_with_one_fault_are_listed_together() {
    let machine = host("check-many", ["eth0", "eth1"]);
    (2..=20).for_each(|head| machine.add_disk(head, &[1]));
    let subjects = "one-path: nvme0n2, nvme0n3, nvme0n4, nvme0n5, nvme0n6, nvme0n7 and 13 more";
    expect_findings(&machine, &[subjects], "only one path");
    assert_eq!(run(&machine, "nvme0n1").1, Some(0));

    let (text, status) = run(&machine, "-o json");
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((status, &report["findings"]), (Some(3), &1.into()));
    assert_eq!(report["remarks"][0]["subjects"][18], "nvme0n20");
}
