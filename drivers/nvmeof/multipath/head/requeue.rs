// SPDX-License-Identifier: GPL-2.0

//! The bios of a head that wait for a path, and how long they and the head may wait.

use super::Head;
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
use kernel_ext::block::{
    RequeueList,
    RequeuedBio, //
};
use nvmeof_proto::host::{
    multipath::NoPathTimer,
    requeue::{
        Action,
        Outlook,
        Requeue, //
    },
};

struct State {
    bios: RequeueList<Head>,
    /// Its paths are the [`HeadRef`](super::HeadRef)s.
    machine: Requeue,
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
        machine.path_added(now());
        pin_init!(Self {
            requeues: Counter::new(),
            failures: Counter::new(),
            state <- new_spinlock_irq!(State {
                bios: RequeueList::default(),
                machine,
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

    /// Gives what to do with the bios, and takes them unless that is to wait and none `may_go`.
    pub(super) fn poll(&self, outlook: Outlook, may_go: bool) -> (Action, RequeueList<Head>) {
        let State { bios, machine } = &mut *self.state.lock();
        match machine.poll(outlook, bios.is_empty(), now()) {
            action @ Action::Wait(_) if !may_go => (action, RequeueList::default()),
            action => (action, mem::take(bios)),
        }
    }
}
