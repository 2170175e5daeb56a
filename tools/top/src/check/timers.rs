// SPDX-License-Identifier: GPL-2.0

//! Timers that contradict each other, and fences that do not protect.

use std::time::Duration;

use super::report::{Remark, Report};
use crate::controller::Controller;
use crate::disk::Disk;
use crate::words::{duration, list};

const RISK: &str = "After a lost connection, an old write can then land on top of a newer one.";

pub(super) fn of_controller(report: &mut Report, controller: &Controller) {
    let remarks = [fence, fast_fail_after_loss, failure_within_fence];
    for remark in remarks.iter().filter_map(|check| check(controller)) {
        report.add(controller.name, remark);
    }
}

fn fence(controller: &Controller) -> Option<Remark> {
    let timers = &controller.timers;
    let restore = format!("echo auto > /sys/class/nvme/{}/fencing", controller.name);
    if timers.fencing == "off" {
        let text = format!("The fence is turned off, so unanswered writes are not held. {RISK}");
        return Some(Remark::finding("fence-off", text).run(restore));
    }
    if timers.kato == Some(Duration::ZERO) {
        let text = format!(
            "There is no keep-alive, so the target may never notice that this host has gone, and \
             no fence's timer is long enough. {RISK} Connect with a --keep-alive-tmo above 0."
        );
        return Some(Remark::finding("fence-short", text));
    }
    match timers.fence.zip(timers.fence_needed) {
        Some((time, needed)) if time < needed => {
            let (time, needed) = (duration(time), duration(needed));
            let text = format!(
                "The fence's timer is {time}, but the target may go on writing for {needed}. {RISK}"
            );
            Some(Remark::finding("fence-short", text).run(restore))
        }
        None if timers.fencing.parse::<u64>().is_ok() => {
            let text = "The fence has a fixed timer. What the target needs is known only while \
                        the controller is live.";
            Some(Remark::unknown("fence-short", text))
        }
        _ => None,
    }
}

fn fast_fail_after_loss(controller: &Controller) -> Option<Remark> {
    let (fast, loss) = (
        controller.timers.fast_io_fail?,
        controller.timers.ctrl_loss?,
    );
    let text = format!(
        "fast_io_fail_tmo ({}) never acts, because ctrl_loss_tmo ({}) deletes the controller \
         first. Lower the first, or raise the second.",
        duration(fast),
        duration(loss)
    );
    (fast > loss).then(|| Remark::finding("timers", text))
}

fn failure_within_fence(controller: &Controller) -> Option<Remark> {
    let timers = &controller.timers;
    let limits = [
        timers.fast_io_fail.zip(Some("fast_io_fail_tmo")),
        timers.ctrl_loss.zip(Some("ctrl_loss_tmo")),
    ];
    let ((limit, name), fence) = (limits.into_iter().flatten().min()?, timers.fence?);
    let text = format!(
        "{name} asks for I/O to fail {} after a connection is lost, but the fence can hold an \
         unanswered write for {}. Raise {name}, or shorten the fence, whose timer follows fencing and \
         --keep-alive-tmo.",
        duration(limit),
        duration(fence)
    );
    (limit < fence).then(|| Remark::finding("timers", text))
}

pub(super) fn of_disk(report: &mut Report, disk: &Disk, controllers: &[&Controller]) {
    for remark in [deadline(disk), unequal_fast_fail(controllers)] {
        remark.into_iter().for_each(|r| report.add(disk.name, r));
    }
}

fn deadline(disk: &Disk) -> Option<Remark> {
    let (deadline, least) = (disk.io_deadline?, disk.min_io_deadline?);
    let text = format!(
        "io_deadline is {}, but the fences of its paths allow no less than {}, which applies \
         instead. Raise io_deadline, or shorten the fences, whose timers follow fencing and \
         --keep-alive-tmo.",
        duration(deadline),
        duration(least)
    );
    (deadline < least).then(|| Remark::finding("timers", text))
}

/// I/O waits for as long as any controller of its disk lets it.
fn unequal_fast_fail(controllers: &[&Controller]) -> Option<Remark> {
    let limit = |controller: &&Controller| controller.timers.fast_io_fail;
    let first = limit(controllers.first()?);
    let shown = |controller: &&Controller| {
        let value = limit(controller).map_or("off".into(), duration);
        format!("{value} on {}", controller.name)
    };
    let text = format!(
        "fast_io_fail_tmo is {}. When all paths are lost, I/O waits for the longest of them. Set \
         the same on each.",
        list(controllers.iter().map(shown))
    );
    (controllers.iter().any(|other| limit(other) != first)).then(|| Remark::finding("timers", text))
}
