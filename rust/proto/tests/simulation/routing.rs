// SPDX-License-Identifier: GPL-2.0

//! Delivers the head's requests to its policy and to [`Requeue`], and performs their actions.

use crate::{
    agenda::Work,
    application::{Failure, Request},
    association::SHUTDOWN_TIMEOUT,
    controller::Controller,
    namespace::Path,
    plan::Plan,
    referee::Sight,
    world::{Sabotage, World},
};
use nvmeof_proto::host::{
    deadline::{recovery_time, Deadline, CHECK_INTERVAL},
    failover::{self, refusal_limit},
    lifecycle::State,
    multipath::{Availability, Candidate, PathState, Rank},
    requeue::{self, Action, Member, Outlook, Requeue, SECOND_LOOK_DELAY},
    retry::Retries,
    suspects::Origin,
};
use std::{mem, time::Duration};

#[derive(Default)]
pub(crate) struct Head {
    /// The requeue list.
    pub(crate) waiting: Vec<Request>,
    pub(crate) requeue: Requeue,
    turn: u32,
}

impl Head {
    pub(crate) fn new(plan: &Plan) -> Self {
        let mut head = Self::default();
        head.requeue.timer.inaccessible_limit = plan.inaccessible_limit;
        head.requeue.timer.removal_delay = plan.removal_delay;
        head
    }
}

struct Choice<'a> {
    index: usize,
    world: &'a World,
    controller: &'a Controller,
    path: &'a Path,
}

impl Member for Choice<'_> {
    fn state(&self) -> PathState {
        self.controller.path_state(self.world.now)
    }

    fn availability(&self) -> Availability {
        let (state, lifecycle) = (self.state(), self.controller.recovery.lifecycle());
        let mut in_time = lifecycle.is_worth_waiting_for(self.world.now);
        in_time &= state.verified || !self.world.suffers(Sabotage::NoWaitForReconnect);
        self.path.health.availability(state, true, in_time)
    }

    fn is_leaving(&self) -> bool {
        matches!(self.controller.state(), State::Deleting | State::Dead)
    }
}

impl Candidate for Choice<'_> {
    fn rank(&self) -> Option<Rank> {
        self.state().rank()
    }

    fn distance(&self) -> u32 {
        self.index as u32
    }

    fn in_flight(&self) -> u32 {
        let session = self.controller.association;
        session.map_or(0, |session| self.world.associations[session].in_flight)
    }

    fn service_time(&self) -> u32 {
        self.path.service_time
    }

    fn troubled_at(&self) -> u64 {
        let published = self.path.health.published();
        published.troubled_at(self.state().faulty)
    }
}

impl World {
    fn choices(&self) -> impl Iterator<Item = Choice<'_>> + Clone {
        let controllers = self.controllers.iter().enumerate();
        controllers.filter_map(|(index, controller)| {
            Some(Choice {
                index,
                world: self,
                controller,
                path: controller.namespace.path.as_ref()?,
            })
        })
    }

    pub(crate) fn has_responsive_path(&self) -> bool {
        requeue::has_responsive_path(self.choices())
    }

    pub(crate) fn set_drained(&mut self, path: usize, is_drained: bool) {
        let others = self.choices().filter(|choice| choice.index != path);
        let is_allowed = requeue::has_responsive_path(others) || !is_drained;
        if let Some(own) = (self.controllers[path].namespace.path.as_mut()).filter(|_| is_allowed) {
            own.health.set_drained(is_drained);
            own.is_drained = is_drained;
            self.referee.saw(Sight::Drain);
            self.start(Work::Requeue);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Deadline> {
        let recovery = recovery_time(self.plan.fence_timer(), SHUTDOWN_TIMEOUT);
        Some(Deadline::new(self.plan.deadline?, recovery))
    }

    pub(crate) fn is_overdue(&self, request: Request) -> bool {
        let age = self.now - self.tasks[request.task].history.submitted;
        let has_passed =
            |deadline: Deadline| deadline.has_passed(age, request.operation.is_write());
        self.deadline().is_some_and(has_passed)
    }

    /// Sends a request on the policy's path, and tells whether there was one.
    fn forward(&mut self, request: Request, has_waited: bool) -> bool {
        self.head.turn += 1;
        let (policy, turn) = (self.plan.policy, || self.head.turn);
        let choice = match has_waited {
            true => policy.select_again(self.choices(), turn),
            false => policy.select(self.choices(), turn),
        };
        let Some(path) = choice.map(|choice| choice.index) else {
            return false;
        };
        self.check_choice(path);
        self.check_avoidance(path, request);
        self.dispatch(path, request);
        true
    }

    pub(crate) fn route(&mut self, request: Request) {
        let admitted = self.admit(request, Origin::Head);
        if let Some(request) = admitted.filter(|request| !self.forward(*request, false)) {
            self.park(request, Duration::ZERO);
        }
    }

    pub(crate) fn fail_over(&mut self, mut request: Request) {
        request.retries = Retries::default();
        let Some(mut request) = self.admit(request, Origin::Path) else {
            return;
        };
        if self.is_overdue(request) {
            return self.fail_request(request, Failure::Overdue);
        }
        let limit = refusal_limit(self.plan.inaccessible_limit, self.plan.transition_secs);
        match request.failovers.returned(limit, self.now) {
            failover::Action::Requeue(delay) => self.park(request, delay),
            failover::Action::Fail => self.fail_request(request, Failure::Refused),
        }
    }

    fn park(&mut self, request: Request, delay: Duration) {
        self.head.waiting.push(request);
        self.note_backoff(request, delay);
        match delay.is_zero() {
            true => self.start(Work::Requeue),
            false => self.agenda.ensure(self.now + delay, Work::Requeue),
        }
    }

    /// Runs the requeue work, if this controller has a path to the head.
    pub(crate) fn kick_requeue(&mut self, path: usize) {
        if self.controllers[path].namespace.path.is_some() {
            self.start(Work::Requeue);
        }
    }

    pub(crate) fn requeue(&mut self) {
        for request in mem::take(&mut self.head.waiting) {
            match self.is_overdue(request) {
                true => self.fail_request(request, Failure::Overdue),
                false => self.head.waiting.push(request),
            }
        }
        let mut suspects = mem::take(&mut self.suspects);
        let overdue = suspects.take_harmless(|request| self.is_overdue(*request));
        self.suspects = suspects;
        for request in overdue {
            self.start(Work::Release);
            self.fail_request(request, Failure::Overdue);
        }
        self.poll_requeue();
        let has_waiting = !self.head.waiting.is_empty() || self.suspects.is_active();
        if self.plan.deadline.is_some() && has_waiting {
            self.agenda.ensure(self.now + CHECK_INTERVAL, Work::Requeue);
        }
    }

    fn poll_requeue(&mut self) {
        let (outlook, is_empty) = (Outlook::of(self.choices()), self.head.waiting.is_empty());
        match self.head.requeue.poll(outlook, is_empty, self.now) {
            Action::Forward => {
                let mut waits = Vec::new();
                for request in mem::take(&mut self.head.waiting) {
                    let Some(request) = self.admit(request, Origin::Head) else {
                        continue;
                    };
                    let wait = request.failovers.wait(self.now);
                    if !(wait.is_zero() && self.forward(request, true)) {
                        self.head.waiting.push(request);
                        waits.push(wait.max(SECOND_LOOK_DELAY));
                    }
                }
                if let Some(wait) = waits.into_iter().min() {
                    self.agenda.ensure(self.now + wait, Work::Requeue);
                }
            }
            Action::Wait(None) => {}
            Action::Wait(Some(time)) => self.agenda.ensure(self.now + time, Work::Requeue),
            Action::Fail => {
                for request in mem::take(&mut self.head.waiting) {
                    self.fail_request(request, Failure::NoPath);
                }
            }
        }
    }

    /// If the head has been retired, the path belongs to a new one, which the tasks do not use.
    pub(crate) fn add_path(&mut self, path: usize) {
        if !self.head.requeue.is_retired() {
            self.controllers[path].namespace.path = Some(Path::default());
            self.head.requeue.path_added(self.now);
            self.referee.pathless_since = None;
            self.referee.progress[path].attached(self.now);
        }
    }

    pub(crate) fn remove_path(&mut self, path: usize) {
        if self.controllers[path].namespace.path.take().is_some() {
            self.head.requeue.path_removed(self.now);
            let is_pathless = self.choices().next().is_none();
            self.referee.pathless_since = is_pathless.then_some(self.now);
            self.referee.paths[path].last_path_error = None;
            self.referee.progress[path].forget_losses();
            self.remove_head_if_due();
            self.start(Work::Requeue);
        }
    }

    pub(crate) fn remove_head_if_due(&mut self) {
        if self.head.requeue.is_due_for_removal(self.now) {
            self.head.requeue.retire();
            self.start(Work::Requeue);
        } else if let Some(at) = self
            .head
            .requeue
            .timer
            .removal_time()
            .filter(|at| *at > self.now)
        {
            self.agenda.start(at, Work::RemoveHead);
        }
    }
}
