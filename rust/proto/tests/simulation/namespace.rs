// SPDX-License-Identifier: GPL-2.0

//! Delivers scans, ANA logs and failed commands to [`PathHealth`], [`Scans`] and [`AnaReads`], and
//! performs their actions.

use crate::{
    agenda::Work,
    application::Request,
    association::Job,
    controller::Controller,
    referee::{Invariant, Sight},
    target::{Order, OWN_VOLUME},
    world::World,
};
use nvmeof_proto::{
    ana::AnaState,
    host::{
        ana::{Action, AnaReads, Unsettled},
        multipath::PathState,
        path::{is_faulty, ChangeCount, Identified, Loss, PathHealth, Remedy},
        recovery::is_live,
        retry::PathFault,
        scan::Scans,
    },
    time::Instant,
};
use std::mem;

const ANA_GROUP: u32 = 1;

#[derive(Default)]
pub(crate) struct Path {
    pub(crate) health: PathHealth,
    pub(crate) service_time: u32,
    /// For the referee.
    pub(crate) is_drained: bool,
}

/// A work item that sleeps on a command. If it is started meanwhile, it runs again afterwards.
#[derive(Default)]
struct Sleeper {
    asleep: bool,
    restarted: bool,
}

impl Sleeper {
    fn is_busy(&mut self) -> bool {
        self.restarted |= self.asleep;
        self.asleep
    }

    /// Tells whether the work item is to run again.
    fn wake(&mut self) -> bool {
        mem::take(self).restarted
    }
}

/// What one controller knows of the one namespace.
#[derive(Default)]
pub(crate) struct Namespace {
    pub(crate) path: Option<Path>,
    pub(crate) scans: Scans,
    ana_reads: AnaReads,
    scanner: Sleeper,
    ana_reader: Sleeper,
}

impl Controller {
    /// What I/O reads of the path.
    pub(crate) fn path_state(&self, now: Instant) -> PathState {
        let path = self.namespace.path.as_ref();
        let published = path.map(|path| path.health.published()).unwrap_or_default();
        PathState {
            verified: is_live(published.verified_on, || self.live_epoch),
            ana: published.ana,
            faulty: is_faulty(published.faulty_until, now),
            silent: self.silent,
        }
    }
}

impl World {
    fn health(&mut self, path: usize) -> Option<&mut PathHealth> {
        let path = self.controllers[path].namespace.path.as_mut();
        path.map(|path| &mut path.health)
    }

    pub(crate) fn scan(&mut self, path: usize) {
        if self.controllers[path].namespace.scanner.is_busy() {
            return;
        }
        if let Some(session) = self.live_session(path) {
            let changes = self.health(path).map(|h| h.changes()).unwrap_or_default();
            let namespace = &mut self.controllers[path].namespace;
            namespace.scanner.asleep = true;
            let job = Job::Scan(changes, namespace.scans.may_remove(self.now));
            self.send_admin(session, Order::Identify, job);
        }
    }

    /// Takes the `volume` that Identify has found, if it succeeded.
    pub(crate) fn end_scan(
        &mut self,
        path: usize,
        epoch: u64,
        changes: ChangeCount,
        may_remove: bool,
        volume: Option<u32>,
    ) {
        let has_path = self.health(path).is_some();
        let is_definite =
            volume == Some(OWN_VOLUME) || volume.is_some() && (may_remove || !has_path);
        let lifecycle = self.controllers[path].recovery.lifecycle();
        let too_late = lifecycle.has_outlasted_fast_fail(self.now);
        match (volume, self.health(path)) {
            (Some(OWN_VOLUME), _) => self.verify(path, epoch, changes),
            (_, None) => {}
            (Some(_), _) if may_remove => {
                self.check_removal(path);
                self.remove_path(path);
            }
            (Some(_), Some(health)) => {
                health.mark_removed();
                health.not_identified(epoch, too_late);
                self.referee.saw(Sight::KeptInGrace);
            }
            (None, Some(health)) => {
                health.not_identified(epoch, too_late);
            }
        }
        let scans = &mut self.controllers[path].namespace.scans;
        if is_definite {
            scans.succeeded(epoch);
        } else {
            let delay = scans.failed(epoch, has_path);
            self.agenda.ensure(self.now + delay, Work::Scan { path });
            self.kick_requeue(path);
        }
        if self.controllers[path].namespace.scanner.wake() {
            self.start(Work::Scan { path });
        }
    }

    fn verify(&mut self, path: usize, epoch: u64, changes: ChangeCount) {
        if self.health(path).is_none() {
            self.add_path(path);
        }
        let Some(health) = self.health(path) else {
            return;
        };
        let scan = Identified {
            epoch,
            changes,
            paused: false,
            overruled: false,
        };
        // The answer only raises a uevent.
        let _ = health.identified(scan);
        if health.identified_ana_group(ANA_GROUP) {
            self.start(Work::ReadAna { path });
        }
        self.kick_requeue(path);
    }

    pub(crate) fn read_ana(&mut self, path: usize) {
        if self.controllers[path].namespace.ana_reader.is_busy() {
            return;
        }
        let Some(session) = self.live_session(path) else {
            return;
        };
        let namespace = &mut self.controllers[path].namespace;
        match namespace
            .ana_reads
            .begin(self.associations[session].epoch, self.now)
        {
            Some(wait) => self.agenda.ensure(self.now + wait, Work::ReadAna { path }),
            None => {
                namespace.ana_reader.asleep = true;
                self.send_admin(session, Order::AnaLog, Job::AnaLog);
            }
        }
    }

    /// Takes the `state` that the log gave, if it could be read.
    pub(crate) fn end_ana_read(&mut self, path: usize, session: usize, state: Option<AnaState>) {
        let mut log = state.map(|_| Unsettled::default());
        if let Some((log, health)) = log.as_mut().zip(self.health(path)) {
            log.note(state);
            if health.set_ana_state(state) {
                self.kick_requeue(path);
            }
        }
        let serves = self.controllers[path].path_state(self.now).rank().is_some();
        let namespace = &mut self.controllers[path].namespace;
        let restarted = namespace.ana_reader.wake();
        match namespace
            .ana_reads
            .ended(log, self.plan.transition_secs, serves, self.now)
        {
            Action::Rest => {}
            Action::ReadAgain(wait) => self.agenda.ensure(self.now + wait, Work::ReadAna { path }),
            Action::FailUnreadable => {
                self.referee.saw(Sight::UnreadableAnaLog);
                self.require(Invariant::HealthyPathsStay, !serves);
                self.give_up(session, false);
            }
            Action::FailTransition => {
                self.referee.saw(Sight::AnaTransitionTimeout);
                self.give_up(session, true);
            }
        }
        if restarted {
            self.start(Work::ReadAna { path });
        }
    }

    pub(crate) fn report_fault(&mut self, path: usize, fault: PathFault) {
        let now = self.now;
        match self
            .health(path)
            .map(|health| health.command_failed(fault, true, now))
        {
            Some(Remedy::ReadAna) => {
                self.referee.saw(Sight::AnaError);
                self.start(Work::ReadAna { path });
            }
            Some(Remedy::Rescan) => self.start(Work::Scan { path }),
            None => {}
        }
    }

    pub(crate) fn report_loss(&mut self, path: usize, request: Request, loss: Loss) {
        let (transfer, now) = (request.operation.transfer(), self.now);
        let demotion = self
            .health(path)
            .and_then(|h| h.command_lost(transfer, loss, now));
        if demotion.is_some() {
            self.referee.saw(Sight::Demotion);
        }
    }

    /// The association has been closed, which ends each wait for its commands.
    pub(crate) fn forget_association(&mut self, path: usize) {
        let namespace = &mut self.controllers[path].namespace;
        (namespace.scanner, namespace.ana_reader) = Default::default();
        namespace.scans.disconnected();
        self.health(path)
            .into_iter()
            .for_each(PathHealth::disconnected);
        self.referee.paths[path].connection = Default::default();
        self.kick_requeue(path);
    }
}
