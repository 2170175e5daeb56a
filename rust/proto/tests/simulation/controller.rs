// SPDX-License-Identifier: GPL-2.0

//! Delivers a controller's events to [`Recovery`] and its watchdog, and performs their actions.

use crate::{
    agenda::Work,
    association::{Association, Job},
    namespace::Namespace,
    referee::{Invariant, Sight},
    target::Order,
    world::{Sabotage, World},
};
use nvmeof_proto::host::{
    fence::{CloseStep, Closing, Proof, Settings},
    lifecycle::State,
    proof::Prover,
    recovery::{ConnectError, Connection, Deadlines, Recovery, Step, NO_EPOCH},
    watchdog::{Alarm, Watchdog},
};
use std::{mem, time::Duration};

/// What the recovery worker sleeps for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sleep {
    Connect,
    Drain,
    Shutdown,
}

pub(crate) struct Controller {
    pub(crate) recovery: Recovery,
    /// The session, from the start of an attempt until it has been closed.
    pub(crate) association: Option<usize>,
    pub(crate) live_epoch: u64,
    pub(crate) silent: bool,
    pub(crate) namespace: Namespace,
    pub(crate) sleep: Option<Sleep>,
}

impl Controller {
    pub(crate) fn state(&self) -> State {
        self.recovery.lifecycle().state()
    }
}

impl World {
    /// The user connects.
    pub(crate) fn create_controller(&mut self, path: usize) {
        let mut timeouts = self.plan.timeouts;
        timeouts
            .loss
            .take_if(|_| self.suffers(Sabotage::LossTimeoutIgnored));
        timeouts
            .fast_fail
            .take_if(|_| self.suffers(Sabotage::FastFailIgnored));
        let controller = Controller {
            recovery: Recovery::new(timeouts, self.now),
            association: None,
            live_epoch: NO_EPOCH,
            silent: false,
            namespace: Namespace::default(),
            sleep: None,
        };
        match self.controllers.get_mut(path) {
            Some(dead) => *dead = controller,
            None => self.controllers.push(controller),
        }
        self.start(Work::Recover { path });
    }

    pub(crate) fn reset(&mut self, path: usize) {
        if self.controllers[path].recovery.reset().is_some() {
            self.start(Work::Recover { path });
        }
    }

    pub(crate) fn delete(&mut self, path: usize) {
        let deadlines = self.controllers[path].recovery.delete(self.now);
        self.meet_deadlines(path, deadlines);
    }

    pub(crate) fn recover(&mut self, path: usize) {
        let controller = &self.controllers[path];
        let has_failed = controller
            .association
            .is_some_and(|s| self.associations[s].failed);
        match (controller.sleep, has_failed) {
            (Some(Sleep::Connect), true) => self.fail_attempt(path, ConnectError::Transient),
            (Some(Sleep::Drain), _) | (Some(Sleep::Shutdown), true) => self.go_on_closing(path),
            _ => {}
        }
        while self.controllers[path].sleep.is_none() {
            match self.next_step(path) {
                None => break,
                Some(Step::Connect { epoch, .. }) => self.attempt(path, epoch),
                Some(Step::Disconnect(closing)) => {
                    self.start(Work::Monitor { path });
                    self.begin_close(path, closing);
                    self.go_on_closing(path);
                }
                Some(Step::Remove) => {
                    self.remove_path(path);
                    self.controllers[path].recovery.removed();
                }
            }
        }
    }

    fn next_step(&mut self, path: usize) -> Option<Step> {
        let controller = &mut self.controllers[path];
        let connection = match controller.association.map(|s| &self.associations[s]) {
            Some(association) if association.failed => Connection::Failed {
                after_scan: controller.namespace.scans.has_ended_on(association.epoch),
                given_up: association.given_up.is_some(),
            },
            _ => Connection::NotFailed,
        };
        let next = controller
            .recovery
            .next_step(connection, controller.silent, self.now);
        if next.lost {
            self.note_loss(path);
        }
        if next.gave_up {
            self.referee.saw(Sight::LossTimeout);
        }
        next.step
    }

    fn end_step(&mut self, path: usize) {
        self.controllers[path].sleep = None;
        self.start(Work::Recover { path });
        self.start(Work::Monitor { path });
    }

    fn attempt(&mut self, path: usize, epoch: u64) {
        self.note_attempt(path);
        let session = self.target.open(path, self.now);
        self.associations.push(Association::new(path, epoch));
        let controller = &mut self.controllers[path];
        (controller.association, controller.sleep) = (Some(session), Some(Sleep::Connect));
        self.send_admin(session, Order::Connect, Job::Connect);
        self.agenda.ensure(self.now, Work::Monitor { path });
    }

    pub(crate) fn fail_attempt(&mut self, path: usize, error: ConnectError) {
        self.begin_close(path, Closing::Abort);
        assert!(self.take_close_steps(path).is_none());
        let (random, delay) = (
            self.random.below(1 << 16),
            self.plan.timeouts.reconnect_delay,
        );
        self.referee.paths[path].attempt_failed(self.now, error == ConnectError::Refused, delay);
        // The answer only chooses a log message.
        let _ = self.controllers[path]
            .recovery
            .connect_failed(error, self.now, random as u32);
        self.end_step(path);
    }

    pub(crate) fn go_live(&mut self, path: usize, session: usize) {
        let mut timers = self.plan.timers;
        timers.traffic_based &= !self.suffers(Sabotage::FenceIgnoresTbkas);
        if self.suffers(Sabotage::FenceIgnoresQuiesceTime) {
            timers.quiesce = Duration::ZERO;
        }
        let number = self.associations.iter().map(|other| other.number).max();
        let (association, controller) =
            (&mut self.associations[session], &mut self.controllers[path]);
        association.fence.set_timers(timers);
        association.number = number.unwrap_or(0) + 1;
        let lingering = association.fence.timer(Settings::default());
        association.prover = Some(Prover::new(self.target.instance(session), lingering));
        association.watchdog = Some(Watchdog::new(timers.keep_alive, self.now));
        let is_reconnect = controller.recovery.lifecycle().has_been_live();
        if let Some(epoch) = controller.recovery.connected() {
            if is_reconnect {
                let delay = self.plan.timeouts.reconnect_delay;
                controller.namespace.scans.reconnected(delay, self.now);
            }
            self.referee.progress[path].connected(is_reconnect, self.now);
            (controller.live_epoch, controller.silent) = (epoch, false);
            self.referee.paths[path].connected();
            self.kick_requeue(path);
            self.start(Work::Scan { path });
            self.start(Work::ReadAna { path });
            self.start_provers();
        }
        self.end_step(path);
    }

    fn begin_close(&mut self, path: usize, closing: Closing) {
        let on_trust = closing == Closing::ShutDown && self.suffers(Sabotage::ShutdownTakenOnTrust);
        let controller = &mut self.controllers[path];
        controller.live_epoch = NO_EPOCH;
        let association = &mut self.associations[controller.association.unwrap()];
        association.fence.close(closing, self.now);
        association.closing_since = self.now;
        if on_trust {
            association.fence.proved(Proof::Shutdown);
        }
        self.kick_requeue(path);
    }

    pub(crate) fn go_on_closing(&mut self, path: usize) {
        self.controllers[path].sleep = self.take_close_steps(path);
        if self.controllers[path].sleep.is_none() {
            self.controllers[path].recovery.disconnected();
            self.referee.paths[path].closed(self.now, self.plan.timeouts.reconnect_delay);
            self.end_step(path);
        }
    }

    /// Goes on until the association is closed, or the worker has to sleep.
    fn take_close_steps(&mut self, path: usize) -> Option<Sleep> {
        let session = self.controllers[path].association.unwrap();
        loop {
            let association = &mut self.associations[session];
            let (outstanding, failed) = (association.outstanding(), association.failed);
            match association
                .fence
                .next_close_step(outstanding, failed, self.now)
            {
                Some(CloseStep::Drain(time)) => {
                    self.agenda.start(self.now + time, Work::Recover { path });
                    return Some(Sleep::Drain);
                }
                Some(CloseStep::CloseIoQueues) => self.close_io_queues(session),
                Some(CloseStep::ShutDown) => {
                    self.send_admin(session, Order::Shutdown, Job::Shutdown);
                    return Some(Sleep::Shutdown);
                }
                Some(CloseStep::CloseAdminQueue) => {
                    self.fail(session);
                    self.cut(session);
                }
                None => break,
            }
        }
        self.poll_fence(session);
        self.start(Work::Prove { session });
        self.controllers[path].association = None;
        self.forget_association(path);
        None
    }

    pub(crate) fn monitor(&mut self, path: usize) {
        self.watch(path);
        let controller = &mut self.controllers[path];
        let io_waits = controller.namespace.path.is_some() && !self.head.waiting.is_empty();
        let association = controller
            .association
            .map(|session| &self.associations[session]);
        let idle_until = association.and_then(Association::idle_until);
        let recovery = &mut controller.recovery;
        let tick = recovery.idle_tick(io_waits, idle_until, self.now, self.now);
        if tick.enforce_deadlines {
            let deadlines = recovery.enforce_deadlines(self.now);
            self.meet_deadlines(path, deadlines);
        }
        if let Some(at) = tick.again_at {
            self.agenda.ensure(at, Work::Monitor { path });
        }
    }

    fn meet_deadlines(&mut self, path: usize, deadlines: Deadlines) {
        if deadlines.gave_up {
            self.referee.saw(Sight::LossTimeout);
        }
        if deadlines.abandon_attempt {
            self.fail(self.controllers[path].association.unwrap());
        }
        if deadlines.kick_requeue {
            self.kick_requeue(path);
        }
        self.start(Work::Recover { path });
    }

    fn watch(&mut self, path: usize) {
        let association = self.controllers[path].association;
        let Some(session) = association.filter(|s| !self.associations[*s].failed) else {
            return;
        };
        self.check_timeouts(session);
        let association = &mut self.associations[session];
        if association.failed {
            return;
        }
        let activity = association.activity();
        let Some(watchdog) = &mut association.watchdog else {
            return;
        };
        if !association.is_idle {
            watchdog.woken();
        }
        let alarm = watchdog.poll(self.now, activity, self.plan.command_timeout);
        let silent = watchdog.is_silent();
        association.is_idle = watchdog.is_idle();
        match alarm {
            None => {}
            Some(Alarm::SendKeepAlive) if self.suffers(Sabotage::NoKeepAlive) => {}
            Some(Alarm::SendKeepAlive) => {
                self.send(session, Order::KeepAlive, Job::KeepAlive, None)
            }
            Some(Alarm::KeepAliveUnanswered) => {
                self.check_keep_alive_timeout(path);
                self.associations[session].timed_out = true;
                self.fail(session);
            }
            Some(alarm) => self.give_up(session, alarm == Alarm::ReadUnanswered),
        }
        if self.live_session(path).is_some() {
            if mem::replace(&mut self.controllers[path].silent, silent) || silent {
                self.start(Work::Prove { session });
            }
            if silent {
                self.leave_silent_path(session);
            }
        }
    }

    fn leave_silent_path(&mut self, session: usize) {
        let with_cause = self.target.is_disturbed(session);
        self.require(Invariant::HealthyPathsStay, with_cause);
        let replaceable =
            self.has_responsive_path() && !self.suffers(Sabotage::ReadsStayOnSilentPath);
        if replaceable {
            self.move_reads(session);
        }
    }
}
