// SPDX-License-Identifier: GPL-2.0

//! Keeping I/O off paths for planned work on a target, while their connection stays.

use super::Controller;
use crate::{
    base::now,
    multipath::Path, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};

/// How often to look at the queues, which raise no event as they empty.
const POLL_INTERVAL: Duration = Duration::from_millis(8);

/// Drains the path to `nsid` or every path, or undoes that.
pub(super) fn set(controller: &Controller, nsid: Option<u32>, is_drained: bool) -> Result {
    let namespaces = &controller.namespaces;
    let is_meant = |path: &Path| nsid.is_none_or(|nsid| nsid == path.nsid);
    let is_needed = |path: &Path| {
        let is_last =
            is_meant(path) && !path.is_drained() && !path.head.paths.has_responsive_besides(path);
        if is_last {
            log_limited!(
                pr_warn,
                path,
                "not drained: {} has no other usable path",
                *path.head
            );
        }
        is_last
    };
    {
        let _draining = namespaces.subsystem().ok_or(ENODEV)?.draining.lock();
        if is_drained && namespaces.any(is_needed) {
            return Err(EBUSY);
        }
        if nsid.is_none() || !is_drained {
            controller.state.is_drained.store(is_drained, Relaxed);
        }
        namespaces.for_each(|path| {
            if is_meant(path) {
                path.set_drained(is_drained);
            }
        });
    }
    let verb = if is_drained { "draining" } else { "undraining" };
    match nsid {
        Some(nsid) => event!(pr_info, controller, "{verb} the path to namespace {nsid}"),
        None => event!(pr_info, controller, "{verb} every path"),
    }
    match is_drained {
        true => wait_until_idle(controller, &is_meant),
        false => Ok(()),
    }
}

/// Waits until the target can go without leaving a write of unknown outcome.
fn wait_until_idle(controller: &Controller, is_meant: &dyn Fn(&Path) -> bool) -> Result {
    let deadline = now() + controller.state.io_timeout();
    let is_busy = || {
        let association = controller.recovery.association();
        let namespaces = &controller.namespaces;
        association.is_some_and(|current| current.queues.has_request(&|own| is_meant(own.disk())))
            || namespaces.any_disk(|disk| is_meant(disk.data()) && disk.requeued().count != 0)
    };
    loop {
        // The first pause lets a submitter that has just chosen the path reach a queue.
        match controller.changed.wait_for(POLL_INTERVAL, || None::<()>) {
            Err(error) if error != ETIMEDOUT => return Err(error),
            _ if !is_busy() => return Ok(()),
            _ if now() < deadline => {}
            _ => {
                event!(
                    pr_warn,
                    controller,
                    "drained, but I/O is outstanding after io_timeout"
                );
                return Err(ETIMEDOUT);
            }
        }
    }
}
