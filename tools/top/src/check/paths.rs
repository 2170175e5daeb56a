// SPDX-License-Identifier: GPL-2.0

//! Whether each disk would outlast the loss of a path.

use std::collections::BTreeSet;

use super::report::{Remark, Report};
use super::route::Routes;
use crate::controller::Controller;
use crate::disk::Disk;
use crate::words::list;

const DRAINED: &str = "It is drained, so it takes no I/O even if every other path fails. Undrain \
                       it once the work on the target is done.";

pub(super) fn of_controller(report: &mut Report, controller: &Controller) {
    let name = controller.name;
    if !controller.is_live() {
        let error = (controller.error()).map(|error| format!(" The last error was: {error}."));
        let text = format!(
            "The controller for {} is {}, so its paths are down.{}",
            controller.address(),
            controller.state,
            error.unwrap_or_default()
        );
        let remark = Remark::finding("path-down", text);
        report.add(name, remark.run(format!("nvmeof-top history {name}")));
    }
    if controller.is_drained {
        let undrain = format!("echo 0 > /sys/class/nvme/{name}/drain");
        report.add(name, Remark::finding("drained", DRAINED).run(undrain));
    }
}

pub(super) fn of_disk(report: &mut Report, disk: &Disk, controllers: &[&Controller]) {
    if disk.usable_paths() == 0 {
        let text = "No path is usable, so I/O waits or fails.";
        report.add(disk.name, Remark::finding("no-path", text));
    }
    if disk.paths.len() == 1 {
        let text = "There is only one path. I/O stops whenever that fails, and unanswered writes \
                    then wait for the fence's whole timer. Connect to a second address of the \
                    target.";
        report.add(disk.name, Remark::finding("one-path", text));
    }
    for path in &disk.paths {
        let name = path.name;
        // What holds for a whole controller has been said of that.
        let Some(controller) = controllers.iter().find(|c| c.name == name.controller) else {
            continue;
        };
        if path.is_drained && !controller.is_drained {
            let undrain = format!("echo 0 > /sys/block/{name}/drain");
            report.add(name, Remark::finding("drained", DRAINED).run(undrain));
        }
        if let Some(text) = ailment(&path.state.0).filter(|_| controller.is_live()) {
            report.add(name, Remark::finding("path-unwell", text));
        }
    }
}

fn ailment(state: &str) -> Option<&'static str> {
    Some(match state {
        "demoted" => "It is demoted: it has lately failed or lost I/O, so other paths go first.",
        "silent" => "It is silent: it is connected, but the target has stopped answering.",
        "persistent-loss" => "The target reports that it has lost the volume for good on it.",
        "too-small" => "The target reports a smaller size on it than on the disk's other paths.",
        "identifying" | "down" => {
            "Its controller is live, but the namespace is missing there or has not been identified."
        }
        _ => return None,
    })
}

/// Finds a disk whose paths all leave this host through one interface.
pub(super) fn interfaces(
    report: &mut Report,
    disk: &Disk,
    controllers: &[&Controller],
    routes: &mut Routes<'_>,
) {
    if controllers.len() < 2 {
        return;
    }
    let (mut devices, mut unknown) = (BTreeSet::new(), None);
    for controller in controllers {
        match routes.interface(controller) {
            Ok(device) => drop(devices.insert(device)),
            Err(error) => unknown = Some((controller.name, error)),
        }
    }
    let ports: BTreeSet<_> = devices.iter().flat_map(|d| routes.ports(d)).collect();
    let remark = match (unknown, Vec::from_iter(&ports).as_slice()) {
        (_, [_, _, ..]) => return,
        (Some((name, error)), _) => {
            let text = format!("Cannot tell which interface {name} uses: {error}.");
            Remark::unknown("one-interface", text)
        }
        (None, _) => {
            let by_way_of = match devices == ports {
                true => String::new(),
                false => format!(" (by way of {})", list(&devices)),
            };
            let text = format!(
                "All paths leave this host through {}{by_way_of}, so one cable or adapter takes \
                 them all down. Connect a path through another interface. If two interfaces are \
                 on one subnet, name each with --host-iface.",
                list(&ports)
            );
            Remark::finding("one-interface", text)
        }
    };
    report.add(disk.name, remark);
}
