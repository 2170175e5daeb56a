// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top history`.

use serde_json::{json, Value};

use crate::machine::Machine;

/// The number of `nvme2`, which was a path of `nvme0n1`, has since gone to a controller of
/// `nvme2n1`.
fn eventful(name: &str) -> Machine {
    let machine = Machine::healthy(name);
    machine.set("nvme0/history", "1767146400.001 up\n1767146405.500 lost");
    machine.set("nvme1/history", "1767146401.000 up too");
    machine.set(
        "nvme0n1/history",
        "1767146403.000 path nvme0c2n1: removed\n1767146405.500 waits",
    );
    machine.put(
        "debug/nvmeof/removed/history",
        "1767146402.000 nvme2: first\n\
         1767146403.100 nvme2: deleted\n\
         1767146500.000 nvme2: ::1 port 4420, nqn.other\n\
         1767146500.900 nvme2: removed\n\
         1767146500.100 nvme2n1: wwid uuid.9\n\
         1767146500.200 nvme2n1: path nvme2c2n1: added\n",
    );
    machine
}

#[test]
fn a_disk_is_merged_with_its_controllers_in_local_time() {
    let machine = eventful("history-merged");
    let wanted = "\
2025-12-31 07:30:00.001  nvme0            up
2025-12-31 07:30:01.000  nvme1            up too
2025-12-31 07:30:02.000  nvme2 (removed)  first
2025-12-31 07:30:03.000  nvme0n1          path nvme0c2n1: removed
2025-12-31 07:30:03.100  nvme2 (removed)  deleted
2025-12-31 07:30:05.500  nvme0            lost
2025-12-31 07:30:05.500  nvme0n1          waits
";
    assert_eq!(machine.run("history nvme0n1"), wanted);
    assert_eq!(machine.run("history").lines().count(), 11);
    assert_eq!(
        serde_json::from_str::<Value>(&machine.run("history nvme1 -o json")).unwrap(),
        json!({"time": 1767146401.0, "name": "nvme1", "removed": false, "text": "up too"})
    );
}

#[test]
fn a_removed_disk_is_found_by_any_of_its_names() {
    let machine = eventful("history-removed");
    let wanted = "\
2025-12-31 07:31:40.000  nvme2 (removed)    ::1 port 4420, nqn.other
2025-12-31 07:31:40.100  nvme2n1 (removed)  wwid uuid.9
2025-12-31 07:31:40.200  nvme2n1 (removed)  path nvme2c2n1: added
2025-12-31 07:31:40.900  nvme2 (removed)    removed
";
    for name in [
        "/dev/nvme2n1",
        "uuid.9",
        "/dev/disk/by-id/nvme-uuid.9-part1",
    ] {
        assert_eq!(machine.run(&format!("history {name}")), wanted);
    }
    machine.expect_complaint("history nvme5n1", 1, "nor one that it remembers");
}

#[test]
fn without_debugfs_only_the_removed_are_missing() {
    let machine = eventful("history-sysfs");
    machine.remove("debug");
    assert_eq!(machine.run("history nvme0n1").lines().count(), 5);
    machine.expect_complaint(
        "history nvme0n1",
        0,
        "removed disks and controllers are left out",
    );
    machine.expect_complaint("history nvme2n1", 1, "mount -t debugfs");
}
