// SPDX-License-Identifier: GPL-2.0

//! The work item that keeps a controller's time: Keep Alive, silence and deadlines. It never waits
//! for the target.

use super::{
    connect::ConnectWork,
    recovery::DeadlineEvent,
    Controller, //
};
use crate::base::now;
use kernel::sync::Arc;
use kernel_ext::work::{
    Work,
    WorkItem, //
};
use nvmeof_proto::{
    host::{
        lifecycle::State,
        recovery::Recovery, //
    },
    time::Instant,
};

pub(super) struct MonitorWork;

impl WorkItem for MonitorWork {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.monitor_work
    }

    fn run(controller: &Arc<Controller>) {
        let started = now();
        let idle_until = watch_association(controller);
        let io_waits = controller.recovery.state() == State::Connecting
            && controller
                .namespaces
                .any(|path| path.head.requeue.has_bios());
        let tick = controller.recovery.tick(io_waits, idle_until, started);
        if tick.enforce_deadlines {
            enforce_deadlines(controller);
        }
        if let Some(at) = tick.again_at {
            Self::ensure_in(controller.as_arc_borrow(), at - now());
        }
    }
}

/// Gives the time until which there is nothing to watch, if there is one.
fn watch_association(controller: &Controller) -> Option<Instant> {
    let association = controller.recovery.association();
    let association = association.filter(|current| current.failure().is_none())?;
    let silent = association.watch();
    if !controller.state.is_live_on(association.epoch()) {
        return None;
    }
    let was_silent = controller.state.set_silent(silent);
    if was_silent || silent {
        association.seek_proof();
    }
    match (was_silent, silent) {
        (false, true) => event!(pr_warn, controller, "the target has gone silent"),
        (true, false) => event!(pr_info, controller, "the target answers again"),
        _ => {}
    }
    if silent {
        association.abandon_reads();
    }
    association.idle_until()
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
