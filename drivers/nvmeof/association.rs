// SPDX-License-Identifier: GPL-2.0

//! One connection to a target: an admin queue, I/O queues, and the controller that the target
//! creates for them.
//!
//! An association never recovers. The first failure of any part is recorded, ends every wait on it,
//! and goes to its [`Listener`], which closes it and makes another.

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
mod keep_alive;
#[cfg(CONFIG_NVMEOF_TLS)]
mod keys;
mod ops;
mod queues;
mod setup;
mod statistics;

#[cfg(CONFIG_NVMEOF_AUTH)]
pub(crate) use self::credentials::Credential;
pub(crate) use self::{
    config::Config,
    identified::{
        ControllerIdentity,
        Identified, //
    },
};

use self::{
    close::FenceWork,
    effects::EffectsLogs,
    events::{
        EventWork,
        Events, //
    },
    fence::Fence,
    keep_alive::KeepAlive,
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
use kernel::{
    prelude::*,
    sync::{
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
    host::watchdog::Alarm, //
};

/// Whoever owns an association.
pub(crate) trait Listener: Send + Sync {
    /// The association `epoch` has failed. Any context.
    fn failed(self: ArcBorrow<'_, Self>, epoch: u64);

    /// Acts on an asynchronous event, and tells whether the controller will raise its kind again.
    /// If not, this is called again later. Runs without I/O.
    fn handle_event(self: ArcBorrow<'_, Self>, association: &Identified, event: AsyncEvent)
        -> bool;
}

#[pin_data]
pub(crate) struct Association {
    controller: Arc<ControllerState>,
    config: Arc<Config>,
    /// Tells this association from the controller's others. Never 0.
    epoch: u64,
    waiter: Arc<Waiter>,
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
    fence: Fence,
    #[pin]
    event_work: Work<EventWork>,
    #[pin]
    fence_work: Work<FenceWork>,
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
            identity: SetOnce::new(),
            #[cfg(CONFIG_NVMEOF_TLS)]
            psk: SetOnce::new(),
            queues <- Queues::new(),
            authenticated <- new_mutex!(KVec::new()),
            keep_alive <- KeepAlive::new(),
            events <- Events::new(),
            effects <- EffectsLogs::new(),
            fence <- Fence::new(),
            event_work <- new_work!(&config.workqueues.admin),
            fence_work <- new_work!(&config.workqueues.timers),
            listener,
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Records that the association is of no more use, unless that is known. Any context.
    pub(crate) fn fail(&self, cause: Cause) {
        if self.waiter.record_failure(cause) {
            self.listener.as_arc_borrow().failed(self.epoch);
        }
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
            Some(Alarm::KeepAliveUnanswered) => self.fail(Cause::Timeout("a keep-alive reply")),
            Some(Alarm::KeepAliveRefused) => {
                self.fail(Cause::Other("the target refuses keep-alive commands", EIO))
            }
            Some(Alarm::ReadUnanswered) => self.fail(Cause::IO_TIMEOUT),
        }
        silent
    }
}
