// SPDX-License-Identifier: GPL-2.0

//! Delivers scans, ANA logs and failed commands to [`PathHealth`], [`Scans`] and [`AnaReads`], and
//! performs their actions.

use crate::{
    agenda::Work,
    association::Job,
    controller::Controller,
    referee::Sight,
    target::{Order, OWN_VOLUME},
    world::World,
};
use nvmeof_proto::{
    ana::AnaState,
    host::{
        ana::{Action, AnaReads, Unsettled},
        multipath::PathState,
        path::{is_faulty, ChangeCount, Identified, PathHealth, Remedy},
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
            self.controllers[path].namespace.scanner.asleep = true;
            self.send_admin(session, Order::Identify, Job::Scan(changes));
        }
    }

    /// Takes the `volume` that Identify has found, if it succeeded.
    pub(crate) fn end_scan(
        &mut self,
        path: usize,
        epoch: u64,
        changes: ChangeCount,
        volume: Option<u32>,
    ) {
        match volume {
            Some(OWN_VOLUME) => self.verify(path, epoch, changes),
            Some(_) => {
                self.referee.saw(Sight::OtherVolume);
                self.remove_path(path);
            }
            None => self
                .health(path)
                .into_iter()
                .for_each(PathHealth::scan_failed),
        }
        let scans = &mut self.controllers[path].namespace.scans;
        if volume.is_some() {
            scans.succeeded(epoch);
        } else {
            self.agenda
                .ensure(self.now + scans.failed(epoch), Work::Scan { path });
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
        let namespace = &mut self.controllers[path].namespace;
        let restarted = namespace.ana_reader.wake();
        match namespace
            .ana_reads
            .ended(log, self.plan.transition_secs, self.now)
        {
            Action::Rest => {}
            Action::ReadAgain(wait) => self.agenda.ensure(self.now + wait, Work::ReadAna { path }),
            Action::FailUnreadable => {
                self.referee.saw(Sight::UnreadableAnaLog);
                self.fail(session);
            }
            Action::FailTransition => {
                self.referee.saw(Sight::AnaTransitionTimeout);
                self.fail(session);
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
