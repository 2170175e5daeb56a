// SPDX-License-Identifier: GPL-2.0

//! A controller's workers, as in the driver's `controller/recovery.rs`, `controller/monitor.rs` and
//! `association/fence.rs`.

use crate::{
    agenda::{is_due, Event},
    association::{Association, Job, Stage},
    plan::MARGIN,
    referee::{Invariant, Sight},
    target::Order,
    world::{Sabotage, World},
};
use nvmeof_proto::{
    ana::AnaState,
    fence::Fencing,
    lifecycle::{Lifecycle, State, Step, Timeouts},
    multipath::PathState,
    time::{seconds, Instant},
    watchdog::{Alarm, Watchdog, POLL_INTERVAL},
};
use std::time::Duration;

const DRAIN_TIME: Duration = seconds(2);

/// A controller with its path to the one namespace.
pub(crate) struct Controller {
    pub(crate) lifecycle: Lifecycle,
    pub(crate) association: Option<Association>,
    /// The path belongs to the disk.
    pub(crate) attached: bool,
    /// The namespace has been seen on the association, which is live.
    pub(crate) verified: bool,
    pub(crate) ana: Option<AnaState>,
    pub(crate) silent: bool,
    pub(crate) faulty_until: Instant,
    pub(crate) service_time: u32,
    awaited: bool,
    monitor_due: Option<Instant>,
}

impl Controller {
    pub(crate) fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            lifecycle: Lifecycle::new(timeouts, now),
            association: None,
            attached: false,
            verified: false,
            ana: None,
            silent: false,
            faulty_until: now,
            service_time: 0,
            awaited: true,
            monitor_due: None,
        }
    }

    pub(crate) fn state(&self) -> State {
        self.lifecycle.state()
    }

    pub(crate) fn path_state(&self, now: Instant) -> PathState {
        PathState {
            verified: self.verified,
            ana: self.ana,
            faulty: now < self.faulty_until,
            silent: self.silent,
        }
    }

    /// Whether the controller is as it should be once every fault is over.
    pub(crate) fn is_settled(&self) -> bool {
        self.state() == State::Dead
            || self.verified && !self.silent && self.ana == Some(AnaState::Optimized)
    }
}

impl World {
    pub(crate) fn recover(&mut self, path: usize) {
        self.resume_step(path);
        while let Some(step) = self.next_step(path) {
            match step {
                Step::Connect => self.attempt(path),
                Step::Disconnect { orderly } => self.begin_close(path, orderly),
                Step::Remove => {
                    self.controllers[path].lifecycle.removed();
                    self.detach(path);
                }
            }
        }
    }

    fn next_step(&mut self, path: usize) -> Option<Step> {
        let controller = &mut self.controllers[path];
        let (lifecycle, record) = (&mut controller.lifecycle, &mut self.referee.paths[path]);
        match controller.association.as_ref().filter(|a| a.failed) {
            Some(failed) if failed.scanned && lifecycle.lost(self.now) => record.lost(self.now),
            Some(failed) if !failed.scanned && lifecycle.relapsed(self.now) => {
                record.relapsed(self.now);
                self.referee.saw(Sight::Relapse);
            }
            _ => {}
        }
        self.check_loss_timeout(path);
        self.controllers[path].lifecycle.next_step(self.now)
    }

    fn check_loss_timeout(&mut self, path: usize) {
        if !self.suffers(Sabotage::LossTimeoutIgnored)
            && self.controllers[path].lifecycle.expire(self.now)
        {
            self.referee.saw(Sight::LossTimeout);
        }
    }

    /// Goes on with a step in which the driver's worker would be asleep.
    fn resume_step(&mut self, path: usize) {
        let Some(association) = &mut self.controllers[path].association else {
            return;
        };
        match association.stage {
            Stage::Connecting if association.failed => self.fail_attempt(path, false),
            Stage::Draining { .. } | Stage::ShuttingDown if association.failed => {
                self.finish_close(path, false);
            }
            Stage::Draining { until } if association.in_flight == 0 || self.now >= until => {
                association.stage = Stage::ShuttingDown;
                self.take_back_io(path);
                self.send_admin(path, Order::Shutdown);
            }
            _ => {}
        }
    }

    fn attempt(&mut self, path: usize) {
        let due = self.referee.paths[path].attempt_due;
        self.require(Invariant::DeadlinesHold, due.is_none_or(|d| self.now <= d));
        self.referee.paths[path].attempting(self.now, self.plan.timeouts.loss);
        let session = self.target.open(path, self.now);
        self.controllers[path].association = Some(Association::new(session));
        self.send_admin(path, Order::Connect);
        self.start_monitor(path, self.now);
    }

    pub(crate) fn fail_attempt(&mut self, path: usize, is_refusal: bool) {
        self.disconnect(path, false);
        let random = self.random.below(1 << 16) as u32;
        let lifecycle = &mut self.controllers[path].lifecycle;
        let record = &mut self.referee.paths[path];
        record.attempt_failed(self.now, is_refusal, self.plan.timeouts.reconnect_delay);
        match is_refusal {
            true => lifecycle.connect_refused(self.now),
            false => lifecycle.connect_failed(self.now, false, random),
        }
    }

    pub(crate) fn go_live(&mut self, path: usize) {
        let controller = &mut self.controllers[path];
        let watchdog = Watchdog::new(self.plan.timers.keep_alive, self.now);
        let association = controller.association.as_mut().unwrap();
        (association.stage, association.watchdog) = (Stage::Live, Some(watchdog));
        if controller.lifecycle.connected() {
            controller.silent = false;
            self.referee.paths[path].connected();
            self.send_admin(path, Order::Identify);
            self.read_ana(path);
        }
    }

    fn begin_close(&mut self, path: usize, orderly: bool) {
        let controller = &mut self.controllers[path];
        controller.verified = false;
        if orderly && !controller.silent {
            let until = self.now + DRAIN_TIME;
            controller.association.as_mut().unwrap().stage = Stage::Draining { until };
            self.resume_step(path);
        } else {
            self.finish_close(path, false);
        }
    }

    pub(crate) fn finish_close(&mut self, path: usize, shut_down: bool) {
        self.disconnect(path, shut_down);
        self.controllers[path].lifecycle.disconnected();
        self.referee.paths[path].closed(self.now, self.plan.timeouts.reconnect_delay);
    }

    fn disconnect(&mut self, path: usize, shut_down: bool) {
        self.take_back_io(path);
        let controller = &mut self.controllers[path];
        let association = controller.association.take().unwrap();
        controller.ana = None;
        self.target.cut(association.session);
        let on_trust =
            self.suffers(Sabotage::ShutdownTakenOnTrust) && association.stage != Stage::Live;
        let (hold, sight) = if shut_down || on_trust {
            (Duration::ZERO, Sight::FenceLiftedByShutdown)
        } else {
            (self.fence_length(), Sight::Fence)
        };
        for request in association.fenced {
            self.referee.saw(sight);
            self.agenda.add(self.now + hold, Event::FenceEnds(request));
        }
        self.reconsider();
        self.start_monitor(path, self.now);
    }

    fn fence_length(&self) -> Duration {
        let mut timers = self.plan.timers;
        timers.traffic_based &= !self.suffers(Sabotage::FenceIgnoresTbkas);
        if self.suffers(Sabotage::FenceIgnoresQuiesceTime) {
            timers.quiesce = Duration::ZERO;
        }
        if self.suffers(Sabotage::FencingOff) {
            Fencing::Off.hold(timers, MARGIN)
        } else {
            Fencing::Auto.hold(timers, MARGIN)
        }
    }

    fn start_monitor(&mut self, path: usize, at: Instant) {
        let due = &mut self.controllers[path].monitor_due;
        self.agenda.ensure(due, at, Event::Monitor { path });
    }

    pub(crate) fn monitor(&mut self, path: usize) {
        if !is_due(&mut self.controllers[path].monitor_due, self.now) {
            return;
        }
        self.watch(path);
        let lifecycle = &self.controllers[path].lifecycle;
        let (state, deadline) = (lifecycle.state(), lifecycle.next_deadline(self.now));
        if state != State::Live {
            self.enforce_deadlines(path);
        }
        if state != State::Dead {
            let poll = self.now + POLL_INTERVAL;
            self.start_monitor(path, deadline.map_or(poll, |at| at.min(poll)));
        }
    }

    fn watch(&mut self, path: usize) {
        let controller = &mut self.controllers[path];
        let Some(association) = controller.association.as_mut().filter(|a| !a.failed) else {
            return;
        };
        if association.has_timed_out(self.now) {
            self.referee.saw(Sight::CommandTimeout);
            return self.fail(path);
        }
        let (activity, is_live) = (association.activity(), association.is_live());
        let Some(watchdog) = &mut association.watchdog else {
            return;
        };
        let alarm = watchdog.poll(self.now, activity, self.plan.command_timeout);
        let (silent, session) = (watchdog.is_silent(), association.session);
        match alarm {
            None => {}
            Some(Alarm::SendKeepAlive) if self.suffers(Sabotage::NoKeepAlive) => {}
            Some(Alarm::SendKeepAlive) => self.send(path, Order::KeepAlive, Job::KeepAlive, None),
            Some(_) => {
                self.referee.saw(Sight::WatchdogAlarm);
                return self.fail(path);
            }
        }
        if is_live {
            self.controllers[path].silent = silent;
        }
        if is_live && silent {
            let with_cause = self.target.is_disturbed(session);
            self.require(Invariant::HealthyPathsStay, with_cause);
            if self.has_responsive_path() && !self.suffers(Sabotage::ReadsStayOnSilentPath) {
                self.move_reads(path);
            }
        }
    }

    pub(crate) fn enforce_deadlines(&mut self, path: usize) {
        self.check_loss_timeout(path);
        let controller = &mut self.controllers[path];
        let abandon = controller.lifecycle.must_abandon_attempt();
        let awaited = controller.lifecycle.is_worth_waiting_for(self.now);
        if std::mem::replace(&mut controller.awaited, awaited) != awaited {
            self.reconsider();
        }
        if abandon {
            self.fail(path);
        }
        self.recover(path);
    }
}
