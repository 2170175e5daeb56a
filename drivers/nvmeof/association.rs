// SPDX-License-Identifier: GPL-2.0

//! One connection to a target: an admin queue, I/O queues, and the controller that the target
//! creates for them.
//!
//! An association never recovers. The first failure of any part is recorded, ends every wait on it,
//! and goes to its [`Listener`], which closes it and makes another.

mod abort;
#[cfg(CONFIG_NVMEOF_AUTH)]
mod authentication;
mod close;
mod commands;
mod config;
#[cfg_attr(not(CONFIG_NVMEOF_AUTH), path = "association/no_credentials.rs")]
mod credentials;
mod effects;
mod events;
mod fence;
mod identified;
mod io_queues;
mod keep_alive;
#[cfg(CONFIG_NVMEOF_TLS)]
mod keys;
mod oddities;
mod ops;
mod placement;
mod probe;
mod proof;
mod queues;
mod setup;
mod statistics;

#[cfg(CONFIG_NVMEOF_AUTH)]
pub(crate) use self::credentials::Credential;
pub(crate) use self::{
    commands::{
        IdentifyData,
        Started, //
    },
    config::Config,
    identified::{
        ControllerIdentity,
        Identified, //
    },
    oddities::Oddity,
};

use self::{
    abort::Aborts,
    close::FenceWork,
    effects::EffectsLogs,
    events::{
        AcknowledgeWork,
        EventWork,
        Events, //
    },
    fence::Fence,
    keep_alive::KeepAlive,
    proof::{
        Proof,
        ProofWork, //
    },
    queues::Queues, //
};
use crate::{
    base::Cause,
    multipath::ControllerState,
    transport::{
        PendingCommand,
        Waiter, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex,
        SetOnce, //
    },
};
#[cfg(CONFIG_NVMEOF_TLS)]
use kernel_ext::nvme::keys::Key;
use kernel_ext::{
    new_work,
    work::Work, //
};
use nvmeof_proto::{
    command::Command,
    event::AsyncEvent,
    host::{
        recovery::may_close_for_reads,
        watchdog::Alarm, //
    },
    time::Instant,
};

/// Whoever owns an association.
pub(crate) trait Listener: Send + Sync {
    /// The association `epoch` has failed. Any context.
    fn failed(self: ArcBorrow<'_, Self>, epoch: u64);

    /// Calls [`Association::watch`] after `delay`, whenever that was due. Any context.
    fn watch_in(self: ArcBorrow<'_, Self>, delay: Duration);

    /// The associations that this host has with the same subsystem, in whatever state.
    fn associations_of_subsystem(&self) -> Result<KVec<Arc<Association>>>;

    /// Acts on an asynchronous event, and tells whether the controller will raise its kind again.
    /// Runs without I/O.
    fn handle_event(self: ArcBorrow<'_, Self>, association: &Identified, event: AsyncEvent)
        -> bool;

    /// Tries again to have the controller raise the kind of `event`, and tells as `handle_event`.
    fn acknowledge_event(
        self: ArcBorrow<'_, Self>,
        association: &Identified,
        event: AsyncEvent,
    ) -> bool;
}

#[pin_data]
pub(crate) struct Association {
    controller: Arc<ControllerState>,
    config: Arc<Config>,
    /// Tells this association from the controller's others. Never 0.
    epoch: u64,
    waiter: Arc<Waiter>,
    /// Whether the connection is known not to carry commands, so that draining it is pointless.
    broken: AtomicFlag,
    /// Set by Identify Controller. See [`Identified`].
    identity: SetOnce<Arc<ControllerIdentity>>,
    /// Once it is set, new queues use TLS with this key.
    #[cfg(CONFIG_NVMEOF_TLS)]
    psk: SetOnce<Key>,
    #[pin]
    pub(crate) queues: Queues,
    /// The queues that have authenticated. The lock is held while they do so again.
    #[pin]
    authenticated: Mutex<KVec<usize>>,
    #[pin]
    keep_alive: KeepAlive,
    #[pin]
    pub(crate) events: Events,
    #[pin]
    effects: EffectsLogs,
    #[pin]
    aborts: Aborts,
    #[pin]
    fence: Fence,
    #[pin]
    proof: Proof,
    #[pin]
    event_work: Work<EventWork>,
    #[pin]
    acknowledge_work: Work<AcknowledgeWork>,
    #[pin]
    fence_work: Work<FenceWork>,
    #[pin]
    proof_work: Work<ProofWork>,
    /// Dropped last, as it holds the module.
    listener: Arc<dyn Listener>,
}

impl Association {
    /// Makes an association that has no queues yet.
    pub(crate) fn new(
        controller: &Arc<ControllerState>,
        config: &Arc<Config>,
        listener: Arc<dyn Listener>,
        epoch: u64,
    ) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            controller: controller.clone(),
            config: config.clone(),
            epoch,
            waiter: Waiter::new()?,
            broken: AtomicFlag::new(false),
            identity: SetOnce::new(),
            #[cfg(CONFIG_NVMEOF_TLS)]
            psk: SetOnce::new(),
            queues <- Queues::new(),
            authenticated <- new_mutex!(KVec::new()),
            keep_alive <- KeepAlive::new(),
            events <- Events::new(),
            effects <- EffectsLogs::new(),
            aborts <- Aborts::new(),
            fence <- Fence::new(),
            proof <- Proof::new(),
            event_work <- new_work!(&config.workqueues.admin),
            acknowledge_work <- new_work!(&config.workqueues.admin),
            fence_work <- new_work!(&config.workqueues.timers),
            proof_work <- new_work!(&config.workqueues.proof),
            listener,
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Records that the association is of no more use, unless that is known. Its writes get a
    /// moment to finish before it is closed. Any context.
    pub(crate) fn fail(&self, cause: Cause) {
        if self.waiter.record_failure(cause) {
            self.listener.as_arc_borrow().failed(self.epoch);
        }
    }

    /// As [`fail`](Self::fail), for a connection on which nothing will finish.
    fn break_off(&self, cause: Cause) {
        self.broken.store(true, Relaxed);
        self.fail(cause);
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    /// The first failure. Any context.
    pub(crate) fn failure(&self) -> Option<Cause> {
        self.waiter.failure()
    }

    #[cfg(CONFIG_NVMEOF_TLS)]
    pub(crate) fn psk(&self) -> Option<&Key> {
        self.psk.as_ref()
    }

    /// Has the queues use TLS. It must come before the first is made.
    #[cfg(CONFIG_NVMEOF_TLS)]
    pub(crate) fn set_psk(&self, psk: Key) {
        self.psk.populate(psk);
    }

    /// Sends Keep Alive when it is due, and tells whether the target has gone silent.
    pub(crate) fn watch(&self) -> bool {
        let (activity, io_timeout) = (self.queues.activity(), self.controller.io_timeout());
        let (alarm, silent) = self.keep_alive.poll(activity, io_timeout);
        let applies =
            |alarm: &Alarm| alarm.applies_during_activation() || !self.events.is_activating();
        match alarm.filter(applies) {
            None => {}
            Some(Alarm::SendKeepAlive) => {
                self.send_reserved(Command::keep_alive(), PendingCommand::KeepAlive)
            }
            Some(Alarm::KeepAliveUnanswered) => {
                self.break_off(Cause::Timeout("a keep-alive reply"))
            }
            Some(Alarm::KeepAliveRefused) => {
                self.fail(Cause::Other("the target refuses keep-alive commands", EIO))
            }
            Some(Alarm::ReadUnanswered) => self.fail(Cause::IO_TIMEOUT),
        }
        silent
    }

    /// Until when [`watch`](Self::watch) can wait, as the listener is told of any change.
    pub(crate) fn idle_until(&self) -> Option<Instant> {
        self.keep_alive.idle_until()
    }

    /// Ends the wait for [`idle_until`](Self::idle_until), if one may have begun. Any context.
    #[inline]
    fn wake_watchdog(&self) {
        if let Some(delay) = self.keep_alive.wake() {
            self.listener.as_arc_borrow().watch_in(delay);
        }
    }

    /// Fails over the outstanding reads that have a responsive path.
    pub(crate) fn abandon_reads(&self) {
        if self.queues.abandon_reads() && may_close_for_reads(self.queues.outstanding()) {
            self.break_off(Cause::Other(
                "the target is silent, and reads have another path",
                EIO,
            ));
        }
    }
}
