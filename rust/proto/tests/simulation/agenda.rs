// SPDX-License-Identifier: GPL-2.0

//! Virtual time: what is to happen, in order.

use crate::{
    application::Request,
    target::{Answer, Command},
};
use nvmeof_proto::time::Instant;
use std::{cmp::Reverse, collections::BinaryHeap};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    FaultBegins { fault: usize },
    FaultEnds { fault: usize },
    Submit { task: usize },
    Recover { path: usize },
    Monitor { path: usize },
    ReadAna { path: usize },
    Requeue,
    Retry { path: usize, request: Request },
    FenceEnds(Request),
    ReachesTarget(Command),
    Runs(Command),
    ReachesHost { session: usize, answer: Answer },
    KeepAliveTimer { session: usize },
}

/// Events that are due at the same time happen in the order in which they were added.
#[derive(Default)]
pub(crate) struct Agenda {
    order: BinaryHeap<Reverse<(Instant, u32)>>,
    events: Vec<Event>,
}

impl Agenda {
    pub(crate) fn add(&mut self, at: Instant, event: Event) {
        self.order.push(Reverse((at, self.events.len() as u32)));
        self.events.push(event);
    }

    /// Adds the event of a worker unless it is `due` sooner. See [`is_due`].
    pub(crate) fn ensure(&mut self, due: &mut Option<Instant>, at: Instant, event: Event) {
        if due.is_none_or(|due| at < due) {
            *due = Some(at);
            self.add(at, event);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<(Instant, Event)> {
        let Reverse((at, index)) = self.order.pop()?;
        Some((at, self.events[index as usize]))
    }

    pub(crate) fn total(&self) -> usize {
        self.events.len()
    }
}

/// Whether a worker is to run now, and its event has not been overtaken by a sooner one.
pub(crate) fn is_due(due: &mut Option<Instant>, now: Instant) -> bool {
    due.take_if(|due| *due == now).is_some()
}
