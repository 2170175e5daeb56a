// SPDX-License-Identifier: GPL-2.0

//! `nvmeof-top check`: a review of the running host.

mod echo;
mod mtu;
mod paths;
mod report;
mod route;
mod timers;

use crate::controller::Controller;
use crate::disk::Disk;
use crate::options::Options;
use crate::sample::Sample;
use crate::words::duration;

use report::{Remark, Report};
use route::Routes;

pub(crate) fn review(options: &Options, sample: &Sample) -> Report {
    // No I/O depends on a discovery controller.
    let controllers = sample.controllers.iter().filter(|c| !c.is_discovery);
    let controllers: Vec<&Controller> = controllers.collect();
    let mut report = Report::new(sample.disks.len(), controllers.len());
    for controller in &controllers {
        paths::of_controller(&mut report, controller);
        timers::of_controller(&mut report, controller);
    }
    let mut routes = Routes::new(&options.sysfs);
    for disk in &sample.disks {
        let controllers = sample.controllers_of(disk);
        stalls(&mut report, disk);
        paths::of_disk(&mut report, disk, &controllers);
        timers::of_disk(&mut report, disk, &controllers);
        // If only some controllers were named, the others may be what makes the disk safe.
        if controllers.len() == disk.paths.len() {
            paths::interfaces(&mut report, disk, &controllers, &mut routes);
        }
    }
    if options.probe {
        mtu::review(&mut report, &options.sysfs, &controllers);
    }
    report
}

fn stalls(report: &mut Report, disk: &Disk) {
    for wait in disk.stalls() {
        let text = format!("{}, for {} so far.", wait.summary(), duration(wait.oldest));
        let remedy = format!("nvmeof-top why {}", disk.name);
        report.add(disk.name, Remark::finding("stalled", text).run(remedy));
    }
    let text = match disk.latency.worst() {
        Some(worst) => format!("The slowest I/O since the disk appeared took {worst}."),
        None => "No I/O has been timed since the disk appeared.".into(),
    };
    report.add(disk.name, Remark::info("worst-stall", text));
}
