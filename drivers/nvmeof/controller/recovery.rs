// SPDX-License-Identifier: GPL-2.0

//! The worker that takes a controller through the steps of its life.
//!
//! Writeback may be waiting for any of them, so none of its allocations starts I/O.

use super::{
    Announce,
    Controller,
    Monitor,
    ReadAna,
    Scan,
    Uevent,
    DOWN, //
};
use crate::{
    association::{
        Association,
        ControllerIdentity, //
    },
    cause::Cause,
    now,
    subsystem::Subsystem, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Full,
            Relaxed, //
        },
        Arc, //
    },
};
use kernel_ext::{
    block::TagSet,
    memalloc::with_noio,
    system::random_u32,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    event::NOTICE_DISCOVERY,
    identify::ControllerInfo,
    lifecycle::{
        State,
        Step, //
    },
    options::DEFAULT_KEEP_ALIVE, //
};

pub(super) struct Recover;

impl WorkItem for Recover {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.recover
    }

    fn run(controller: &Arc<Controller>) {
        with_noio(|| {
            while let Some(step) = controller.next_step() {
                match step {
                    Step::Connect => controller.attempt(),
                    Step::Disconnect { orderly } => {
                        controller.resets.count();
                        controller.disconnect(orderly && !controller.is_silent());
                        controller.inner.lock().lifecycle.disconnected();
                    }
                    Step::Remove => Remove::start(controller.as_arc_borrow()),
                }
                controller.changed.wake_all();
                // The step may have set a deadline.
                Monitor::start(controller.as_arc_borrow());
            }
        });
    }
}

/// Removal waits for disks, and so for other controllers' recovery, whose queue it must not block.
pub(super) struct Remove;

impl WorkItem for Remove {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.remove
    }

    fn run(controller: &Arc<Controller>) {
        with_noio(|| controller.remove());
        controller.changed.wake_all();
        Monitor::cancel_and_wait(controller);
    }
}

impl Controller {
    fn next_step(self: &Arc<Self>) -> Option<Step> {
        let mut inner = self.inner.lock();
        self.trace_state(&mut inner);
        let current = inner.association.as_ref();
        let failure = current.and_then(|current| Some((current.failure()?, current.epoch)));
        let mut begins_outage = |epoch| match self.scan.has_ended_on(epoch) {
            true => inner.lifecycle.lost(now()),
            false => inner.lifecycle.relapsed(now()),
        };
        if let Some((cause, _)) = failure.filter(|(_, epoch)| begins_outage(*epoch)) {
            inner.last_error = Some(cause);
            log_limited!(pr_warn, self, "connection lost: {cause}");
            self.announce(Uevent::Lost(cause));
        }
        self.check_loss_timeout(&mut inner.lifecycle);
        self.trace_state(&mut inner);
        inner.lifecycle.next_step(now())
    }

    fn attempt(self: &Arc<Self>) {
        let is_first = !self.inner.lock().lifecycle.has_been_live();
        if !is_first {
            self.reconnects.count();
            self.keep_discovery_alive();
        }
        let secret_changes = || self.credentials.as_ref().map(|secrets| secrets.changes());
        let changes_before = secret_changes();
        let cause = match self.associate() {
            Ok(association) => {
                self.go_live(&association, is_first);
                // Some queues may have used the old one. A later change finds the association live.
                if secret_changes() != changes_before {
                    self.inner.lock().lifecycle.reset();
                }
                return;
            }
            Err(cause) => cause,
        };
        self.disconnect(false);
        let mut inner = self.inner.lock();
        let was_abandoned = inner.lifecycle.must_abandon_attempt();
        let lifecycle = &mut inner.lifecycle;
        match cause.is_refusal() {
            true => lifecycle.connect_refused(now()),
            false => lifecycle.connect_failed(now(), cause.is_final(), random_u32()),
        }
        if was_abandoned {
            return;
        }
        inner.last_error = Some(cause);
        if !is_first {
            let verdict = match inner.lifecycle.state() {
                State::Deleting => "giving up",
                _ => "will try again",
            };
            log_limited!(pr_warn, self, "reconnect failed: {cause}; {verdict}");
            self.announce(Uevent::ConnectFailed(cause));
        }
    }

    /// A discovery controller that reconnects is meant to stay, and without a keep-alive would never
    /// notice a dead target. One that has no change event may refuse to be kept alive.
    fn keep_discovery_alive(&self) {
        let events = self.identity().map_or(0, |d| d.info.optional_events);
        if self.keep_alive_secs() == 0 && events & NOTICE_DISCOVERY != 0 {
            self.keep_alive_secs.store(DEFAULT_KEEP_ALIVE, Relaxed);
        }
    }

    /// Makes an association without queues, and puts it where a deletion finds it.
    pub(super) fn begin_association(
        self: &Arc<Self>,
        epoch: u64,
    ) -> Result<Arc<Association>, Cause> {
        let mut inner = self.inner.lock();
        if inner.lifecycle.must_abandon_attempt() {
            return Err(Cause::CLOSED);
        }
        inner.epochs = epoch;
        let association = Association::new(self, epoch).map_err(Cause::system("connect"))?;
        Ok(inner.association.insert(association).clone())
    }

    /// Makes a new association, complete but not yet taking I/O.
    fn associate(self: &Arc<Self>) -> Result<Arc<Association>, Cause> {
        let epoch = self.inner.lock().epochs + 1;
        let association = self.begin_association(epoch)?;
        #[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
        let association = self.concatenate(association)?;
        #[cfg(CONFIG_NVMEOF_TLS)]
        if self.options.security.starts_with_tls() {
            association.psk.populate(self.keys.choose(&self.options)?);
        }
        let identity = association.open_admin()?;
        self.adopt(&identity)?;

        if identity.info.is_io {
            let existing = self.tags.as_ref().map(|tags| tags.shape());
            let (route, shape) = association.open_io(&identity, existing)?;
            if existing.is_none() {
                self.tags
                    .populate(TagSet::new(shape).map_err(Cause::system("allocate tags"))?);
            }
            let route = Arc::new(route, GFP_KERNEL)?;
            self.tags
                .as_ref()
                .inspect(|tags| tags.route_to(Some(route)));
        }
        association.enable_events(&identity)?;
        Ok(association)
    }

    /// Joins the subsystem that the first connect found, and insists on it from then on.
    fn adopt(self: &Arc<Self>, identity: &Arc<ControllerIdentity>) -> Result<(), Cause> {
        let info = &identity.info;
        // A discovery service holds no data, and may take a unique NQN, or another, at any time.
        let is_other = |known: &ControllerInfo| match known.is_discovery {
            true => !info.is_discovery,
            false => known.subsystem != info.subsystem,
        };
        if self.subsystem.as_ref().is_some_and(|s| is_other(&s.info)) {
            return Err(Cause::Other("the target is now another subsystem", EINVAL));
        }
        self.set_firmware(info.firmware);
        self.inner.lock().identity = Some(identity.clone());
        match self.subsystem.as_ref() {
            Some(subsystem) => subsystem.check_id(self, info),
            None => {
                self.subsystem.populate(Subsystem::join(self, info)?);
                Ok(())
            }
        }
    }

    /// No path takes I/O yet: each waits for the scan to see the same volume on this association.
    fn go_live(self: &Arc<Self>, association: &Association, is_first: bool) {
        {
            let mut inner = self.inner.lock();
            if !inner.lifecycle.connected() {
                return;
            }
            self.trace_state(&mut inner);
            inner.awaited = true;
            self.silent.store(false, Relaxed);
            self.live_epoch.xchg(association.epoch, Full);
        }
        let (options, queues) = (&self.options, association.queue_count().saturating_sub(1));
        let (verb, nqn) = (
            if is_first { "connected" } else { "reconnected" },
            options.nqn,
        );
        let (transport, address, port) =
            (options.transport.name(), options.traddr, options.trsvcid);
        log_limited!(
            pr_info,
            self,
            "{verb} to {nqn} at {transport} {address} port {port}, {queues} I/O queues"
        );
        let identity = association.identity.as_ref();
        if !is_first && identity.is_some_and(|found| found.info.is_discovery) {
            self.announce(Uevent::Rediscover);
        }
        self.announce(Uevent::Connected);
        self.kick_requeue();
        self.rescan();
        self.reread_ana();
    }

    fn disconnect(&self, orderly: bool) {
        self.live_epoch.xchg(DOWN, Full);
        self.kick_requeue();
        let association = self.inner.lock().association.clone();
        if let Some(association) = association {
            association.close(orderly);
            #[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
            self.drop_generated_key(&association);
        }
        self.tags.as_ref().inspect(|tags| tags.route_to(None));
        self.inner.lock().association = None;
        self.scan.forget_failures();
        for disk in self.paths.lock().values() {
            disk.data().forget_ana_state();
            disk.data().forget_failed_scans();
        }
        self.kick_requeue();
    }

    fn remove(self: &Arc<Self>) {
        // Neither does anything without a live association, so they may still be started.
        Scan::cancel_and_wait(self);
        ReadAna::cancel_and_wait(self);
        self.remove_all_paths();
        if let Some(subsystem) = self.subsystem.as_ref() {
            subsystem.leave(self);
        }
        self.host
            .registry
            .lock()
            .controllers
            .retain(|other| !Arc::ptr_eq(other, self));

        Announce::cancel_and_wait(self);
        Announce::run(self);
        let device = self.inner.lock().device.take();
        drop(device);
        self.leave_debugfs();
        if self.inner.lock().lifecycle.has_been_live() {
            log!(pr_info, self, "removed");
        }
        let mut inner = self.inner.lock();
        inner.lifecycle.removed();
        self.trace_state(&mut inner);
    }
}
