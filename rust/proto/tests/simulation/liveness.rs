// SPDX-License-Identifier: GPL-2.0

//! The invariants that keep the host from doing worse than the trouble requires.

use crate::{
    application::Request,
    plan::{Fault, Trouble},
    referee::{Invariant, Sight},
    world::World,
};
use nvmeof_proto::{
    host::{fence::Outstanding, lifecycle::State},
    time::{seconds, Instant},
};
use std::time::Duration;

// The limits that `Documentation/failures.md` promises.
const RESUME_LIMIT: Duration = seconds(2);
const WRITE_DRAIN_TIME: Duration = seconds(1);
const SHORTEST_DEMOTION: Duration = seconds(59);

/// How long a reset may take to drain and shut down.
const RESET_TIME: Duration = seconds(7);

/// What has happened on one path.
#[derive(Default)]
pub(crate) struct ProgressRecord {
    /// From when nothing keeps the path from working.
    works_from: Instant,
    reconnected_at: Option<Instant>,
    pub(crate) last_heard: Instant,
    pub(crate) last_success: Instant,
    pub(crate) last_loss: Option<Instant>,
    /// The first loss, if it was by a timeout.
    demoted_at: Option<Instant>,
}

impl ProgressRecord {
    pub(crate) fn connected(&mut self, is_reconnect: bool, now: Instant) {
        (self.reconnected_at, self.last_heard) = (is_reconnect.then_some(now), now);
    }

    /// Until a scan has made the path, its controller cannot know that I/O waits for it.
    pub(crate) fn attached(&mut self, now: Instant) {
        self.troubled_until(now);
    }

    pub(crate) fn forget_losses(&mut self) {
        (self.last_loss, self.demoted_at) = (None, None);
    }

    fn troubled_until(&mut self, time: Instant) {
        self.works_from = self.works_from.max(time);
    }
}

impl World {
    pub(crate) fn note_fault(&mut self, fault: Fault) {
        let aftermath = match fault.trouble {
            Trouble::UserReset => RESET_TIME,
            // The target's keep-alive timer may have run out, and take a command with it.
            Trouble::Silence | Trouble::Backlog => self.plan.timers.keep_alive * 3 / 2,
            // Only Keep Alive or a command's timeout finds that out.
            Trouble::Takeover => self.plan.timers.keep_alive * 2 + self.plan.command_timeout,
            _ => Duration::ZERO,
        };
        self.referee.progress[fault.path].troubled_until(fault.until + aftermath);
    }

    /// Only its timeout, and the closing that follows, can free whoever waits for such a command.
    pub(crate) fn note_stuck_command(&mut self, path: usize) {
        let freed = self.now + self.plan.command_timeout + RESUME_LIMIT;
        self.referee.progress[path].troubled_until(freed);
    }

    pub(crate) fn note_lost_command(&mut self, path: usize, request: Request, timed_out: bool) {
        let record = &mut self.referee.progress[path];
        if record.last_loss.replace(self.now).is_none() && timed_out {
            record.demoted_at = Some(self.now);
        }
        self.tasks[request.task].history.lost_on = Some((path, self.now));
    }

    /// No request stays on the requeue list while a path could serve it. The state lasts to `next`.
    pub(crate) fn check_progress(&mut self, next: Instant) {
        let may_serve = |path: &usize| {
            let controller = &self.controllers[*path];
            controller.is_attached() && !matches!(controller.state(), State::Deleting | State::Dead)
        };
        let paths = (0..self.plan.paths).filter(may_serve);
        let works_from = paths.map(|p| self.referee.progress[p].works_from).min();
        let requests = self.head.waiting.iter();
        let oldest = requests
            .map(|r| self.tasks[r.task].history.parked_since)
            .min();
        if let Some((works_from, oldest)) = works_from.zip(oldest) {
            let in_time = next - works_from.max(oldest) <= RESUME_LIMIT;
            self.require(Invariant::WaitingIoResumes, in_time);
        }
    }

    /// A scan removes the path.
    pub(crate) fn check_removal(&mut self, path: usize) {
        self.referee.saw(Sight::RemovedByScan);
        let since = self.referee.progress[path].reconnected_at;
        let is_late = since.is_none_or(|at| self.now - at >= self.plan.timeouts.reconnect_delay);
        self.require(Invariant::DisksOutlastShortTrouble, is_late);
    }

    /// The watchdog ends the connection for an unanswered Keep Alive.
    pub(crate) fn check_keep_alive_timeout(&mut self, path: usize) {
        self.referee.saw(Sight::WatchdogAlarm);
        let quiet = self.now - self.referee.progress[path].last_heard;
        let is_dead = quiet >= self.plan.timers.keep_alive * 3 / 2;
        self.require(Invariant::ConnectionsOutlastShortTrouble, is_dead);
    }

    /// The I/O queues are closed, which must not fence writes that had no time to finish.
    pub(crate) fn check_drain(&mut self, path: usize, session: usize) {
        let association = &self.associations[session];
        let is_hasty = association.outstanding() == Outstanding::Writes
            && !self.controllers[path].silent
            && self.controllers[path].state() == State::Resetting
            && association.given_up.is_some()
            && self.now - association.closing_since < WRITE_DRAIN_TIME;
        self.require(Invariant::ConnectionsOutlastShortTrouble, !is_hasty);
    }

    /// `path` has been chosen for `request`.
    pub(crate) fn check_avoidance(&mut self, path: usize, request: Request) {
        let (records, now) = (&self.referee.progress, self.now);
        let is_unproven = |since: Instant| {
            records[path].last_loss.is_some() && records[path].last_success < since
        };
        let has_alternative = |since: Instant| {
            (0..self.plan.paths)
                .filter(|other| *other != path)
                .any(|other| {
                    let trouble = records[other]
                        .last_loss
                        .max(self.referee.paths[other].last_path_error);
                    self.controllers[other].is_responsive(now)
                        && trouble.is_none_or(|at| at < since)
                })
        };
        let lost_here = self.tasks[request.task].history.lost_on;
        let returns = lost_here.is_some_and(|(lost_on, at)| {
            // Commands that are lost within a second count as lost with the first.
            let first = Instant(at - Instant(seconds(1)));
            lost_on == path && is_unproven(first) && has_alternative(first)
        });
        let is_demoted = records[path].demoted_at.is_some_and(|at| {
            now - at < SHORTEST_DEMOTION && is_unproven(at) && has_alternative(Instant::default())
        });
        self.require(Invariant::IoAvoidsPathsThatLoseIt, !returns && !is_demoted);
    }
}
