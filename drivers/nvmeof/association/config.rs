// SPDX-License-Identifier: GPL-2.0

//! What the associations of one controller have in common: the user's settings, and the totals.

#[cfg(CONFIG_NVMEOF_TLS)]
use super::keys::Keys;
use super::{
    credentials::Credentials,
    oddities::Oddities,
    statistics::Totals,
    Association, //
};
use crate::{
    base::{
        Cause,
        Workqueues, //
    },
    transport::Transport,
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock, Arc, SpinLock,
    },
};
use kernel_ext::nvme::{
    fault_inject::FaultInjector,
    params, //
};
use nvmeof_proto::{
    host::fence::{
        Mode,
        Settings,
        DEFAULT_MARGIN_MS, //
    },
    options::{
        ConnectOptions,
        Secrets, //
    },
    time::{
        millis,
        seconds, //
    },
    value::{
        self,
        Unit, //
    },
};

#[pin_data]
pub(crate) struct Config {
    pub(crate) options: KBox<ConnectOptions>,
    pub(super) transport: KBox<dyn Transport<Association>>,
    #[cfg(CONFIG_NVMEOF_TLS)]
    pub(crate) keys: Keys,
    pub(crate) credentials: Option<Pin<KBox<Credentials>>>,
    pub(crate) workqueues: Arc<Workqueues>,
    /// For admin commands.
    pub(crate) faults: FaultInjector,
    admin_timeout_ms: Atomic<u32>,
    /// The KATO of the options, until a user sets the Keep Alive Timer feature.
    keep_alive_secs: Atomic<u32>,
    pub(super) oddities: Oddities,
    #[pin]
    fence: SpinLock<Settings>,
    #[pin]
    pub(crate) totals: Totals,
}

impl Config {
    /// Finds the keys that `options` name, and decodes `secrets`.
    pub(crate) fn new(
        options: KBox<ConnectOptions>,
        secrets: Secrets<'_>,
        transport: KBox<dyn Transport<Association>>,
        workqueues: &Arc<Workqueues>,
    ) -> Result<Arc<Self>, Cause> {
        #[cfg(CONFIG_NVMEOF_TLS)]
        let keys = Keys::new(&options.security)?;
        let credentials = Credentials::new(secrets)?;
        let faults = FaultInjector::new().map_err(Cause::system("create a controller"))?;
        let margin = value::time(&params::fence_margin_ms(), Unit::Milliseconds);
        let fence = Settings {
            mode: Mode::parse(&params::fencing()).unwrap_or_default(),
            margin: millis(margin.unwrap_or(DEFAULT_MARGIN_MS)),
            loss: options.ctrl_loss_tmo.map(seconds),
        };
        let init = pin_init!(Self {
            keep_alive_secs: Atomic::new(options.keep_alive_tmo),
            options,
            transport,
            #[cfg(CONFIG_NVMEOF_TLS)]
            keys,
            credentials,
            workqueues: workqueues.clone(),
            faults,
            admin_timeout_ms: Atomic::new(params::admin_timeout().saturating_mul(1000)),
            oddities: Oddities::new(),
            fence <- new_spinlock!(fence),
            totals <- Totals::new(),
        });
        Arc::pin_init(init, GFP_KERNEL).map_err(Cause::system("create a controller"))
    }

    pub(crate) fn admin_timeout(&self) -> Duration {
        millis(self.admin_timeout_ms.load(Relaxed))
    }

    pub(crate) fn set_admin_timeout_ms(&self, count: u32) {
        self.admin_timeout_ms.store(count, Relaxed);
    }

    /// The KATO to ask for, or 0 for none.
    pub(crate) fn keep_alive_secs(&self) -> u32 {
        self.keep_alive_secs.load(Relaxed)
    }

    pub(crate) fn set_keep_alive_secs(&self, secs: u32) {
        self.keep_alive_secs.store(secs, Relaxed);
    }

    pub(crate) fn fence_settings(&self) -> Settings {
        *self.fence.lock()
    }

    pub(crate) fn change_fence_settings(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.fence.lock());
    }
}
