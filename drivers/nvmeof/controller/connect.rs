// SPDX-License-Identifier: GPL-2.0

//! The work item that makes and closes a controller's associations.
//!
//! Writeback may be waiting for any of its steps, so none of its allocations starts I/O. Once the
//! controller has been live they do not wait for reclaim either, which may be waiting for it.

use super::{
    ana,
    monitor::MonitorWork,
    recovery::Recovery,
    remove::RemoveWork,
    temperatures,
    uevents::{
        announce,
        Uevent, //
    },
    Controller,
};
use crate::multipath::Path;
use crate::{
    association::{
        Association,
        Config,
        ControllerIdentity,
        Identified, //
    },
    base::Cause,
    multipath::ControllerOps as _, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::{
    memalloc::{
        with_noio,
        with_reserves, //
    },
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    event::NOTICE_DISCOVERY,
    host::{
        fence::Closing,
        lifecycle::State,
        recovery::{
            AfterFailure,
            Step, //
        },
    },
    identify::ControllerInfo,
    options::DEFAULT_KEEP_ALIVE,
};

pub(super) struct ConnectWork;

impl WorkItem for ConnectWork {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.connect_work
    }

    fn run(controller: &Arc<Controller>) {
        let (this, recovery) = (controller.as_arc_borrow(), &controller.recovery);
        let was_scanned = |epoch| controller.scanner.has_ended_on(epoch);
        let lost = |cause| announce(this, Uevent::Lost(cause));
        with_noio(|| {
            while let Some(step) = recovery.next_step(was_scanned, lost) {
                match step {
                    Step::Connect { epoch, is_first } if is_first || lacked_memory(recovery) => {
                        attempt(controller, epoch, is_first)
                    }
                    Step::Connect { epoch, .. } => {
                        with_reserves(|| attempt(controller, epoch, false))
                    }
                    Step::Disconnect(closing) => {
                        recovery.resets.count();
                        MonitorWork::start(this);
                        with_reserves(|| disconnect(controller, closing));
                        recovery.disconnected();
                    }
                    Step::Remove => RemoveWork::start(this),
                }
                controller.changed.wake_all();
                // The step may have set a deadline.
                MonitorWork::start(this);
            }
        });
    }
}

/// The reserves may be too small or too fragmented, and only reclaim and compaction can help then.
fn lacked_memory(recovery: &Recovery) -> bool {
    recovery
        .last_error()
        .is_some_and(|cause| [ENOMEM, ENOBUFS].contains(&cause.errno()))
}

fn attempt(controller: &Arc<Controller>, epoch: u64, is_first: bool) {
    let (config, recovery) = (&controller.config, &controller.recovery);
    if !is_first {
        recovery.reconnects.count();
        keep_discovery_alive(config, recovery);
    }
    let secret_changes = || config.credentials.as_ref().map(|secrets| secrets.changes());
    let changes_before = secret_changes();
    let cause = match associate(controller, epoch) {
        Ok(association) => {
            if !is_first {
                controller
                    .scanner
                    .reconnected(recovery.timeouts().reconnect_delay);
            }
            controller.fence_time_changed(&association);
            if recovery.connected() {
                go_live(controller.as_arc_borrow(), &association, is_first);
            }
            // Some queues may have used the old one. A later change finds the association live.
            if secret_changes() != changes_before {
                recovery.reset();
            }
            return;
        }
        Err(cause) => cause,
    };
    disconnect(controller, Closing::Abort);
    let (after, is_news) = recovery.connect_failed(cause);
    let verdict = match after {
        AfterFailure::Abandoned => return,
        AfterFailure::GiveUp => "giving up",
        AfterFailure::TryAgain => "will try again",
    };
    if !is_first && is_news {
        event!(pr_warn, controller, "reconnect failed: {cause}; {verdict}");
        announce(controller.as_arc_borrow(), Uevent::ConnectFailed(cause));
    }
}

/// A discovery controller that reconnects is meant to stay, and with a KATO of 0 would never notice
/// a dead target. One that offers no Discovery Log Page Change event may refuse any other KATO.
fn keep_discovery_alive(config: &Config, recovery: &Recovery) {
    let events = recovery
        .identity()
        .map_or(0, |found| found.info.optional_events);
    if config.keep_alive_secs() == 0 && events & NOTICE_DISCOVERY != 0 {
        config.set_keep_alive_secs(DEFAULT_KEEP_ALIVE);
    }
}

/// Makes an association without queues.
pub(super) fn begin_association(
    controller: &Arc<Controller>,
    epoch: u64,
) -> Result<Arc<Association>, Cause> {
    let (state, config) = (&controller.state, &controller.config);
    let association = Association::new(state, config, controller.clone(), epoch);
    let association = association.map_err(Cause::system("connect"))?;
    controller.recovery.begin_association(&association)?;
    Ok(association)
}

/// Makes a new association, complete but not yet taking I/O.
fn associate(controller: &Arc<Controller>, epoch: u64) -> Result<Identified, Cause> {
    let association = begin_association(controller, epoch)?;
    #[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
    let association = super::concat::concatenate(controller, association)?;
    #[cfg(CONFIG_NVMEOF_TLS)]
    if controller.config.options.security.starts_with_tls() {
        association.set_psk(controller.config.keys.choose(&controller.config.options)?);
    }
    let association = association.open_admin()?;
    join_subsystem(controller, association.identity())?;

    if association.identity().info.is_io {
        ana::check_log(&association)?;
        let namespaces = &controller.namespaces;
        let (route, shape) = association.open_io(namespaces.tags().map(|tags| tags.shape()))?;
        namespaces.route_to(route, shape)?;
    }
    if !controller.recovery.has_been_live() {
        temperatures::register(controller, &association);
    }
    association.enable_events()?;
    association.prepare_proof();
    Ok(association)
}

/// Joins the subsystem that the first connect found, and insists on it from then on.
fn join_subsystem(
    controller: &Arc<Controller>,
    identity: &Arc<ControllerIdentity>,
) -> Result<(), Cause> {
    let (info, namespaces) = (&identity.info, &controller.namespaces);
    // A discovery service holds no data, and may take a unique NQN, or another, at any time.
    let is_other = |known: &ControllerInfo| match known.is_discovery {
        true => !info.is_discovery,
        false => known.subsystem != info.subsystem,
    };
    if namespaces
        .subsystem()
        .is_some_and(|known| is_other(&known.info))
    {
        return Err(Cause::Other("the target is now another subsystem", EINVAL));
    }
    controller.set_firmware(info.firmware);
    controller.recovery.set_identity(identity);
    if namespaces.subsystem().is_some() {
        return Ok(());
    }
    let device = controller.handles.device().ok_or(Cause::CLOSED)?;
    let subsystems = &controller.registry.subsystems;
    namespaces.set_subsystem(subsystems.join(&controller.to_ref(), device.get(), info)?);
    Ok(())
}

/// No path takes I/O yet: each waits for the scan to see the same namespace on this association.
fn go_live(controller: ArcBorrow<'_, Controller>, association: &Identified, is_first: bool) {
    let (options, queues) = (
        &controller.config.options,
        association.queues.count().saturating_sub(1),
    );
    let verb = if is_first { "connected" } else { "reconnected" };
    let (nqn, transport) = (&options.nqn, options.transport.name());
    let (address, port) = (&options.traddr, &options.trsvcid);
    event!(
        pr_info,
        controller,
        "{verb} to {nqn} at {transport} {address} port {port}, {queues} I/O queue{}",
        if queues == 1 { "" } else { "s" }
    );
    if is_first && association.identity().info.is_io {
        controller.warn_of_short_fence(association);
    }
    if !is_first && association.identity().info.is_discovery {
        announce(controller, Uevent::Rediscover);
    }
    announce(controller, Uevent::Connected);
    association.request_first_event();
    controller.namespaces.kick_requeue();
    controller.rescan();
    controller.reread_ana();
    if association.identity().info.is_io {
        association.find_witnesses();
    }
}

fn disconnect(controller: &Controller, closing: Closing) {
    let namespaces = &controller.namespaces;
    controller.state.set_down();
    if controller.recovery.state() == State::Resetting {
        namespaces.for_each(|path| record!(path, "its controller is reconnecting"));
    }
    namespaces.kick_requeue();
    if let Some(association) = controller.recovery.association() {
        association.close(closing);
        #[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
        super::concat::revoke_generated_key(&controller.config, &association);
    }
    namespaces.tags().inspect(|tags| tags.route_to(None));
    controller.recovery.end_association();
    controller.scanner.disconnected();
    namespaces.for_each(Path::disconnected);
    namespaces.kick_requeue();
}
