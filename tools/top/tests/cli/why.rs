// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top why`.

use crate::machine::{expect_phrases, Machine};

#[test]
fn each_wait_has_its_end_and_its_setting() {
    let machine = Machine::healthy("why-reasons");
    machine.remove("debug");
    for (reason, limit, ends, [what, until, setting]) in [
        (
            "fence",
            "fencing",
            "5800",
            [
                "a fence",
                "in 5.8 s, when the fence's timer runs out",
                "nvme1/fencing = auto",
            ],
        ),
        (
            "fence",
            "ctrl_loss_tmo",
            "9000",
            [
                "a fence",
                "packets of the old connection are stuck",
                "nvme0/kato = 5",
            ],
        ),
        (
            "fence",
            "fencing",
            "never",
            ["a fence", "timer is not running", "nvme0/kato = 5"],
        ),
        (
            "reconnect",
            "ctrl_loss_tmo",
            "594800",
            [
                "a controller to reconnect",
                "in 9 min 54 s, when ctrl_loss_tmo runs out. The controller is then deleted",
                "nvme0/fast_io_fail_tmo = off",
            ],
        ),
        (
            "reconnect",
            "io_deadline",
            "100",
            [
                "a controller",
                "when io_deadline runs out. The I/O then fails",
                "nvme0n1/io_deadline = off",
            ],
        ),
        (
            "identify",
            "admin_timeout",
            "never",
            [
                "the namespace",
                "No set time",
                "nvme0/admin_timeout = 60000",
            ],
        ),
        (
            "ana",
            "inaccessible_tmo",
            "never",
            [
                "the target to make",
                "it can wait for ever",
                "nvme0n1/inaccessible_tmo = off",
            ],
        ),
        (
            "drain",
            "inaccessible_tmo",
            "1000",
            [
                "a path to be undrained",
                "in 1 s, when inaccessible_tmo",
                "nvme0c1n1/drain = 0",
            ],
        ),
        (
            "no_path",
            "delayed_removal_secs",
            "1000",
            [
                "a new path",
                "The disk is then removed",
                "nvme0n1/delayed_removal_secs = 0",
            ],
        ),
        (
            "failover",
            "inaccessible_tmo",
            "never",
            [
                "a path to accept",
                "ANA transition time",
                "nvme0n1/inaccessible_tmo = off",
            ],
        ),
        (
            "retry",
            "max_retries",
            "never",
            [
                "a retry",
                "used up max_retries",
                "parameters/max_retries = 5",
            ],
        ),
        (
            "target",
            "io_timeout",
            "24800",
            [
                "the target's answer",
                "aborts the command",
                "nvme1/io_timeout = 30000",
            ],
        ),
        (
            "novel",
            "novel_tmo",
            "2000",
            [
                "the reason \"novel\"",
                "in 2 s, when novel_tmo runs out",
                "newer than this program",
            ],
        ),
    ] {
        let line = format!("reason={reason} count=3 oldest_ms=5200 limit={limit} ends_ms={ends}");
        machine.set("nvme0n1/waiting", &line);
        let (text, what) = (
            machine.run("why nvme0n1"),
            format!("3 I/Os wait for {what}"),
        );
        expect_phrases(&text, &[&what, "has waited 5.2 s", until, setting]);
        assert!(text.lines().all(|line| line.len() < 80), "{text}");
    }
}

#[test]
fn paths_and_events_come_with_it() {
    let machine = Machine::healthy("why-paths");
    machine.set("nvme1/state", "connecting");
    machine.set("nvme1/last_error", "connection refused");
    machine.set("nvme1/history", "1767146400.123 lost");
    machine.set("nvme0c1n1/state", "down");
    machine.set("nvme0c1n1/drain", "1");
    machine.set("nvme0c0n1/state", "inaccessible");
    expect_phrases(
        &machine.run("why nvme0n1"),
        &[
            "No I/O is stalled. But no path is usable",
            "nvme0c1n1 down and drained, through nvme1 (tcp 127.0.0.1 port 4421)",
            "nvme1 is connecting; last error: connection refused",
            "07:30:00.123 nvme1 lost",
        ],
    );
}

#[test]
fn without_a_name_only_stalled_disks_are_explained() {
    let machine = Machine::healthy("why-all");
    machine.add_disk(2, &[0]);
    let at_target =
        |age| format!("reason=target count=1 oldest_ms={age} limit=io_timeout ends_ms=9");
    machine.set("nvme0n1/waiting", &at_target(999));
    assert_eq!(
        machine.run("why"),
        "No I/O is stalled; looked at 2 disks.\n"
    );
    machine.set("nvme0n2/waiting", &at_target(1000));
    let text = machine.run("why");
    assert!(text.starts_with("nvme0n2 (uuid.2)") && !text.contains("nvme0n1"));
}

#[test]
fn a_module_that_cannot_say_is_named() {
    let machine = Machine::new("why-old", 1);
    machine.expect_complaint("why", 1, "is not loaded");
    machine.put("sys/module/nvmeof/refcnt", "0");
    for action in ["why", "history", "check"] {
        machine.expect_complaint(action, 1, "older than this program");
    }
}
