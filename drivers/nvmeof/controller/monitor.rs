// SPDX-License-Identifier: GPL-2.0

//! The work item that keeps a controller's time: Keep Alive, silence and deadlines. It never waits
//! for the target.

use super::{
    connect::ConnectWork,
    Controller, //
};
use crate::{
    association::Identified,
    base::{
        now,
        Cause, //
    },
    multipath::Path, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::work::{
    Work,
    WorkItem, //
};
use nvmeof_proto::host::{
    lifecycle::State,
    watchdog::POLL_INTERVAL, //
};

pub(super) struct MonitorWork;

impl WorkItem for MonitorWork {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.monitor_work
    }

    fn run(controller: &Arc<Controller>) {
        let started = now();
        watch_association(controller);
        let (state, deadline) = controller.recovery.next_deadline(started);
        if state != State::Live {
            enforce_deadlines(controller);
        }
        if state != State::Dead {
            let delay = deadline.map_or(POLL_INTERVAL, |at| POLL_INTERVAL.min(at - now()));
            Self::ensure_in(controller.as_arc_borrow(), delay);
        }
    }
}

fn watch_association(controller: &Controller) {
    let association = controller.recovery.association();
    let Some(association) = association.filter(|current| current.failure().is_none()) else {
        return;
    };
    let silent = association.watch();
    if !controller.state.is_live_on(association.epoch()) {
        return;
    }
    match (controller.state.set_silent(silent), silent) {
        (false, true) => log_limited!(pr_warn, controller, "the target has gone silent"),
        (true, false) => log_limited!(pr_info, controller, "the target answers again"),
        _ => {}
    }
    if !silent {
        return;
    }
    association.queues.abandon_reads();
    // Reads that wait for the tags of stuck writes can be freed only by closing the connection.
    let is_crowded = |known: Identified| known.queues.is_crowded(known.identity().io_entries);
    let is_replaceable = |path: &Path| path.head.paths.has_responsive();
    if Identified::new(&association).is_some_and(is_crowded)
        && controller.namespaces.all(is_replaceable)
    {
        association.fail(Cause::Other(
            "the target has gone silent with a full queue",
            ETIMEDOUT,
        ));
    }
}

/// Acts on `ctrl_loss_tmo`, `fast_io_fail_tmo` and a deletion, even while an attempt is stuck.
pub(super) fn enforce_deadlines(controller: &Arc<Controller>) {
    if controller.recovery.enforce_deadlines() {
        controller.namespaces.kick_requeue();
    }
    ConnectWork::start(controller.as_arc_borrow());
}
