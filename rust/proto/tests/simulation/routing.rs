// SPDX-License-Identifier: GPL-2.0

//! Choosing a path and waiting for one, as in the driver's `head/routing.rs`.

use crate::{
    agenda::{is_due, Event},
    application::{Failure, Request},
    controller::Controller,
    plan::Plan,
    world::{Sabotage, World},
};
use nvmeof_proto::{
    lifecycle::State,
    multipath::{Availability, Candidate, NoPathTimer, Rank, Verdict},
    retry::failover_delay,
    time::Instant,
};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Head {
    /// Requests without a path, each with the time at which it is to be looked at.
    pub(crate) waiting: Vec<(Request, Instant)>,
    timer: NoPathTimer,
    turn: u32,
    requeue_due: Option<Instant>,
}

impl Head {
    pub(crate) fn new(plan: &Plan) -> Self {
        let mut head = Self::default();
        head.timer.inaccessible_limit = plan.inaccessible_limit;
        head.timer.removal_delay = plan.removal_delay;
        head
    }

    fn is_retired(&self, now: Instant) -> bool {
        self.timer.removal_time().is_some_and(|at| now >= at)
    }
}

struct Choice<'a> {
    path: usize,
    controller: &'a Controller,
    now: Instant,
}

impl Candidate for Choice<'_> {
    fn rank(&self) -> Option<Rank> {
        self.controller.path_state(self.now).rank()
    }

    fn distance(&self) -> u32 {
        self.path as u32
    }

    fn in_flight(&self) -> u32 {
        let association = self.controller.association.as_ref();
        association.map_or(0, |association| association.in_flight)
    }

    fn service_time(&self) -> u32 {
        self.controller.service_time
    }
}

impl World {
    fn choices(&self) -> impl Iterator<Item = Choice<'_>> + Clone {
        let paths = self.controllers.iter().enumerate();
        let attached = paths.filter(|(_, controller)| controller.attached);
        attached.map(|(path, controller)| Choice {
            path,
            controller,
            now: self.now,
        })
    }

    fn best_rank(&self) -> Option<Rank> {
        self.choices().filter_map(|choice| choice.rank()).min()
    }

    pub(crate) fn has_responsive_path(&self) -> bool {
        self.best_rank().is_some_and(|rank| rank < Rank::Silent)
    }

    pub(crate) fn route(&mut self, request: Request) {
        self.head.turn += 1;
        let choice = self.plan.policy.select(self.choices(), || self.head.turn);
        match choice.map(|choice| choice.path) {
            Some(path) => {
                self.check_choice(path);
                self.dispatch(path, request);
            }
            None => self.park(request, Duration::ZERO),
        }
    }

    pub(crate) fn fail_over(&mut self, mut request: Request) {
        request.retries = 0;
        request.failovers += 1;
        match failover_delay(request.failovers) {
            Some(delay) => self.park(request, delay),
            None => self.end(request, Err(Failure::TooManyFailovers)),
        }
    }

    fn park(&mut self, request: Request, delay: Duration) {
        self.head.waiting.push((request, self.now + delay));
        self.start_requeue(self.now + delay);
    }

    pub(crate) fn reconsider(&mut self) {
        self.start_requeue(self.now);
    }

    fn start_requeue(&mut self, at: Instant) {
        let due = &mut self.head.requeue_due;
        self.agenda.ensure(due, at, Event::Requeue);
    }

    pub(crate) fn requeue(&mut self) {
        if !is_due(&mut self.head.requeue_due, self.now) {
            return;
        }
        if self.best_rank().is_some() {
            self.head.timer.served();
            for (request, _) in std::mem::take(&mut self.head.waiting) {
                self.route(request);
            }
        } else if !self.head.waiting.is_empty() {
            self.wait_or_fail();
        }
    }

    fn wait_or_fail(&mut self) {
        let (mut best, mut leaving) = (Availability::Failed, true);
        for Choice { controller, .. } in self.choices() {
            let is_leaving = controller.state() == State::Deleting;
            let mut in_time = controller.lifecycle.is_worth_waiting_for(self.now);
            in_time |= self.suffers(Sabotage::FastFailIgnored) && !is_leaving;
            in_time &= !self.suffers(Sabotage::NoWaitForReconnect) || controller.verified;
            best = best.max(controller.path_state(self.now).availability(in_time));
            leaving &= is_leaving;
        }
        match self.head.timer.verdict(best, leaving, self.now) {
            Verdict::Wait(None) => {}
            Verdict::Wait(Some(at)) => self.start_requeue(at),
            Verdict::Fail => {
                for (request, _) in std::mem::take(&mut self.head.waiting) {
                    self.end(request, Err(Failure::NoPath));
                }
            }
        }
    }

    /// The scan has found the namespace. If the disk has gone, the path belongs to a new one.
    pub(crate) fn verify(&mut self, path: usize) {
        self.controllers[path].verified = true;
        if !self.head.is_retired(self.now) {
            self.controllers[path].attached = true;
            self.head.timer.set_pathless(false, self.now);
            self.referee.pathless_since = None;
            self.reconsider();
        }
    }

    pub(crate) fn detach(&mut self, path: usize) {
        if std::mem::take(&mut self.controllers[path].attached) {
            let pathless = self.choices().next().is_none();
            self.head.timer.set_pathless(pathless, self.now);
            self.referee.pathless_since = pathless.then_some(self.now);
            self.reconsider();
        }
    }
}
