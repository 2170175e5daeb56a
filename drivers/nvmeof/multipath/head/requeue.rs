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
use nvmeof_proto::{
    host::multipath::{
        Availability,
        NoPathTimer,
        Verdict, //
    },
    time::Instant, //
};

struct State {
    bios: RequeueList<Head>,
    timer: NoPathTimer,
    /// How many [`HeadRef`](super::HeadRef)s there are: the paths, and those that are being made.
    refs: usize,
    /// The head is no longer listed, and will get no path again.
    retired: bool,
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
        pin_init!(Self {
            requeues: Counter::new(),
            failures: Counter::new(),
            state <- new_spinlock_irq!(State {
                bios: RequeueList::default(),
                timer: NoPathTimer::default(),
                refs: 1,
                retired: false,
            }),
        })
    }

    /// Counts another path, unless there are `limit`.
    pub(super) fn add_path(&self, limit: usize) -> bool {
        let mut state = self.state.lock();
        if state.refs == limit {
            return false;
        }
        state.refs += 1;
        state.timer.set_pathless(false, now());
        true
    }

    pub(super) fn remove_path(&self) {
        let mut state = self.state.lock();
        state.refs -= 1;
        let pathless = state.refs == 0;
        state.timer.set_pathless(pathless, now());
    }

    pub(crate) fn is_pathless(&self) -> bool {
        self.state.lock().refs == 0
    }

    pub(crate) fn timer(&self) -> NoPathTimer {
        self.state.lock().timer
    }

    pub(super) fn change_timer(&self, change: impl FnOnce(&mut NoPathTimer)) {
        change(&mut self.state.lock().timer);
    }

    pub(super) fn is_due_for_removal(&self) -> bool {
        let state = self.state.lock();
        !state.retired && state.timer.removal_time().is_some_and(|time| time <= now())
    }

    pub(super) fn retire(&self) {
        self.state.lock().retired = true;
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.state.lock().retired
    }

    /// Any context.
    pub(super) fn push(&self, bio: RequeuedBio<Head>) {
        self.state.lock().bios.push(bio);
    }

    /// Takes the bios, now that there is a usable path.
    pub(super) fn take_to_forward(&self) -> RequeueList<Head> {
        let mut state = self.state.lock();
        state.timer.served();
        mem::take(&mut state.bios)
    }

    /// Takes the bios if they have waited enough, or else tells when to ask again. `best` is the
    /// availability of the best path, and `leaving` whether every controller is being deleted.
    pub(super) fn take_to_fail(
        &self,
        best: Availability,
        leaving: bool,
    ) -> Result<RequeueList<Head>, Option<Instant>> {
        let mut state = self.state.lock();
        if state.bios.is_empty() {
            return Err(None);
        }
        match state.timer.verdict(best, leaving, now()) {
            Verdict::Wait(until) if !state.retired => Err(until),
            _ => Ok(mem::take(&mut state.bios)),
        }
    }
}
