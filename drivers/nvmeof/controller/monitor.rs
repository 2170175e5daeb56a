// SPDX-License-Identifier: GPL-2.0

//! The work item that keeps a controller's time: Keep Alive, silence and deadlines. It never waits
//! for the target.

use super::{
    connect::ConnectWork,
    recovery::DeadlineEvent,
    Controller, //
};
use crate::{
    association::Identified,
    base::{
        now,
        Cause, //
    },
    multipath::Path,
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::work::{
    Work,
    WorkItem, //
};
use nvmeof_proto::host::recovery::{
    must_close_silent,
    Recovery, //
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
        let tick = controller.recovery.tick(started);
        if tick.enforce_deadlines {
            enforce_deadlines(controller);
        }
        if let Some(at) = tick.again_at {
            Self::ensure_in(controller.as_arc_borrow(), at - now());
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
    let Some(known) = Identified::new(&association) else {
        return;
    };
    let loads = known.queues.loads(known.identity().io_entries);
    let is_replaceable = |path: &Path| path.head.paths.has_responsive();
    if must_close_silent(loads, || controller.namespaces.all(is_replaceable)) {
        association.fail(Cause::Other(
            "the target has gone silent with a full queue",
            ETIMEDOUT,
        ));
    }
}

/// Acts on `ctrl_loss_tmo` and `fast_io_fail_tmo`, even while an attempt is stuck.
pub(super) fn enforce_deadlines(controller: &Arc<Controller>) {
    meet_deadlines(controller, Recovery::enforce_deadlines);
}

pub(super) fn begin_deletion(controller: &Arc<Controller>) {
    meet_deadlines(controller, Recovery::delete);
}

fn meet_deadlines(controller: &Arc<Controller>, event: DeadlineEvent) {
    if controller.recovery.meet_deadlines(event) {
        controller.namespaces.kick_requeue();
    }
    ConnectWork::start(controller.as_arc_borrow());
}
