// SPDX-License-Identifier: GPL-2.0

//! The worker that keeps a controller's time: keep-alives, silence and deadlines. It never waits
//! for the target.

use super::{
    Controller,
    Recover, //
};
use crate::{
    cause::Cause,
    head::PathLink,
    now, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};
use kernel_ext::work::{
    Work,
    WorkItem, //
};
use nvmeof_proto::{
    lifecycle::{
        Lifecycle,
        State, //
    },
    watchdog::POLL_INTERVAL, //
};

pub(super) struct Monitor;

impl WorkItem for Monitor {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.monitor
    }

    fn run(controller: &Arc<Controller>) {
        let started = now();
        controller.watch_association();
        let (state, deadline) = {
            let lifecycle = &controller.inner.lock().lifecycle;
            (lifecycle.state(), lifecycle.next_deadline(started))
        };
        if state != State::Live {
            controller.enforce_deadlines();
        }
        if state != State::Dead {
            let delay = deadline.map_or(POLL_INTERVAL, |at| POLL_INTERVAL.min(at - now()));
            Self::ensure_in(controller.as_arc_borrow(), delay);
        }
    }
}

impl Controller {
    fn watch_association(&self) {
        let association = self.inner.lock().association.clone();
        let Some(association) = association.filter(|current| current.failure().is_none()) else {
            return;
        };
        let silent = association.watch();
        if !self.is_live_on(association.epoch) {
            return;
        }
        match (self.silent.xchg(silent, Relaxed), silent) {
            (false, true) => log_limited!(pr_warn, self, "the target has gone silent"),
            (true, false) => log_limited!(pr_info, self, "the target answers again"),
            _ => {}
        }
        if !silent {
            return;
        }
        association.move_reads();
        // Reads that wait for the tags of stuck writes can be freed only by closing the connection.
        let is_replaceable = |path: &PathLink| path.data().head.has_responsive_path();
        if association.is_crowded() && self.paths.lock().values().all(is_replaceable) {
            association.fail(Cause::Other(
                "the target has gone silent with a full queue",
                ETIMEDOUT,
            ));
        }
    }

    pub(super) fn check_loss_timeout(&self, lifecycle: &mut Lifecycle) {
        if lifecycle.expire(now()) {
            log!(pr_warn, self, "giving up: ctrl_loss_tmo has passed");
        }
    }

    /// Acts on the loss and fast-fail deadlines and on a deletion, even while an attempt is stuck.
    pub(super) fn enforce_deadlines(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        self.check_loss_timeout(&mut inner.lifecycle);
        if inner.lifecycle.must_abandon_attempt() {
            inner
                .association
                .as_ref()
                .inspect(|attempt| attempt.fail(Cause::CLOSED));
        }
        let awaited = inner.lifecycle.is_worth_waiting_for(now());
        let changed = mem::replace(&mut inner.awaited, awaited) != awaited;
        drop(inner);
        if changed {
            self.kick_requeue();
        }
        Recover::start(self.as_arc_borrow());
    }
}
