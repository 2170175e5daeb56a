// SPDX-License-Identifier: GPL-2.0

//! The bios of a head that wait for a path, and how long they and the head may wait.

use super::{
    waiting::Reason,
    Head, //
};
use crate::base::{
    now,
    Counter, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    block::{
        Backlog,
        RequeueList,
        RequeuedBio, //
    },
    nvme::params,
};
use nvmeof_proto::{
    host::{
        multipath::NoPathTimer,
        requeue::{
            Action,
            Outlook,
            Requeue, //
        },
    },
    time::{
        seconds,
        Instant, //
    },
    value::{
        self,
        Unit, //
    },
};

struct State {
    bios: RequeueList<Head>,
    /// Its paths are the [`HeadRef`](super::HeadRef)s.
    machine: Requeue,
    /// Why the bios wait for a path, and since when some have.
    waiting: Option<(Reason, Instant)>,
    /// From the last [`Action::Wait`].
    until: Option<Instant>,
}

#[pin_data]
pub(crate) struct RequeueQueue {
    /// Bios that found no usable path.
    pub(crate) requeues: Counter,
    /// Bios that were failed for want of one.
    pub(crate) failures: Counter,
    #[pin]
    state: SpinLockIrq<State>,
}

impl RequeueQueue {
    /// Counts the path for which the head is being made.
    pub(super) fn new() -> impl PinInit<Self> {
        let mut machine = Requeue::default();
        let limit = value::time_or_off(&params::inaccessible_tmo(), Unit::Seconds);
        machine.timer.inaccessible_limit = limit.unwrap_or_default().map(seconds);
        let delay = value::time(&params::delayed_removal_secs(), Unit::Seconds);
        machine.timer.removal_delay = seconds(delay.unwrap_or_default());
        machine.path_added(now());
        pin_init!(Self {
            requeues: Counter::new(),
            failures: Counter::new(),
            state <- new_spinlock_irq!(State {
                bios: RequeueList::default(),
                machine,
                waiting: None,
                until: None,
            }),
        })
    }

    /// Counts another path, unless there are `limit`.
    pub(super) fn add_path(&self, limit: usize) -> bool {
        let mut state = self.state.lock();
        let has_room = state.machine.paths() < limit;
        if has_room {
            state.machine.path_added(now());
        }
        has_room
    }

    pub(super) fn remove_path(&self) {
        self.state.lock().machine.path_removed(now());
    }

    pub(crate) fn is_pathless(&self) -> bool {
        self.state.lock().machine.paths() == 0
    }

    pub(crate) fn timer(&self) -> NoPathTimer {
        self.state.lock().machine.timer
    }

    pub(super) fn change_timer(&self, change: impl FnOnce(&mut NoPathTimer)) {
        change(&mut self.state.lock().machine.timer);
    }

    pub(super) fn is_due_for_removal(&self) -> bool {
        self.state.lock().machine.is_due_for_removal(now())
    }

    pub(super) fn retire(&self) {
        self.state.lock().machine.retire();
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.state.lock().machine.is_retired()
    }

    /// Any context.
    pub(super) fn push(&self, bio: RequeuedBio<Head>) {
        self.state.lock().bios.push(bio);
    }

    pub(crate) fn has_bios(&self) -> bool {
        !self.state.lock().bios.is_empty()
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.state.lock().bios.backlog()
    }

    pub(super) fn wait_until(&self) -> Option<Instant> {
        self.state.lock().until
    }

    /// Notes why bios wait for a path, if any do. Gives the reason before, and when the wait began.
    pub(super) fn note_reason(&self, reason: Option<Reason>) -> Option<(Reason, Instant)> {
        let waiting = &mut self.state.lock().waiting;
        let since = waiting.map_or_else(now, |(_, since)| since);
        mem::replace(waiting, reason.map(|reason| (reason, since)))
    }

    /// Gives what to do with the bios, and takes them unless that is to wait and none `may_go`.
    pub(super) fn poll(&self, outlook: Outlook, may_go: bool) -> (Action, RequeueList<Head>) {
        let state = &mut *self.state.lock();
        let action = state.machine.poll(outlook, state.bios.is_empty(), now());
        if let Action::Wait(time) = action {
            state.until = time.map(|time| now() + time);
        }
        match action {
            Action::Wait(_) if !may_go => (action, RequeueList::default()),
            _ => (action, mem::take(&mut state.bios)),
        }
    }

    pub(super) fn take(&self) -> RequeueList<Head> {
        mem::take(&mut self.state.lock().bios)
    }
}
