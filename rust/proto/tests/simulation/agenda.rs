// SPDX-License-Identifier: GPL-2.0

//! Virtual time: what is to happen, in order.

use crate::{
    application::Request,
    target::{Answer, Command},
};
use nvmeof_proto::{host::proof, time::Instant};
use std::{cmp::Reverse, collections::BinaryHeap};

/// One of the driver's work items, each of which is pending at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Recover { path: usize },
    Monitor { path: usize },
    Scan { path: usize },
    ReadAna { path: usize },
    Fence { session: usize },
    AbortDeadline { session: usize },
    Prove { session: usize },
    Release,
    Requeue,
    RemoveHead,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    FaultBegins {
        fault: usize,
    },
    FaultEnds {
        fault: usize,
    },
    Submit {
        task: usize,
    },
    Work(Work),
    Dispatch {
        path: usize,
        request: Request,
    },
    ReachesTarget(Command),
    Runs(Command),
    ReachesHost {
        session: usize,
        answer: Answer,
    },
    KeepAliveTimer {
        session: usize,
    },
    /// The target hears that the host has closed the connection.
    Stops {
        session: usize,
    },
    /// A question about `session` reaches the port of the session `via`.
    Asked {
        session: usize,
        via: usize,
        question: proof::Question,
    },
    Answered {
        session: usize,
        answer: proof::Answer,
    },
}

/// Events that are due at the same time happen in the order in which they were added.
#[derive(Default)]
pub(crate) struct Agenda {
    order: BinaryHeap<Reverse<(Instant, usize)>>,
    /// `None` for an event that has been cancelled.
    events: Vec<Option<Event>>,
    /// Each work item that is pending, with the index of its event.
    pending: Vec<(Work, usize)>,
}

impl Agenda {
    pub(crate) fn add(&mut self, at: Instant, event: Event) {
        self.order.push(Reverse((at, self.events.len())));
        self.events.push(Some(event));
    }

    /// As `queue_delayed_work`: does nothing if `work` is pending.
    pub(crate) fn ensure(&mut self, at: Instant, work: Work) {
        if self.pending.iter().all(|(other, _)| *other != work) {
            self.pending.push((work, self.events.len()));
            self.add(at, Event::Work(work));
        }
    }

    /// As `mod_delayed_work`: runs `work` at this time, whenever it was due before.
    pub(crate) fn start(&mut self, at: Instant, work: Work) {
        self.cancel(work);
        self.ensure(at, work);
    }

    fn cancel(&mut self, work: Work) {
        if let Some(place) = self.pending.iter().position(|(other, _)| *other == work) {
            self.events[self.pending.swap_remove(place).1] = None;
        }
    }

    pub(crate) fn pop(&mut self) -> Option<(Instant, Event)> {
        loop {
            let Reverse((at, index)) = self.order.pop()?;
            if let Some(event) = self.events[index] {
                if let Event::Work(work) = event {
                    self.cancel(work);
                }
                return Some((at, event));
            }
        }
    }

    pub(crate) fn total(&self) -> usize {
        self.events.len()
    }
}
