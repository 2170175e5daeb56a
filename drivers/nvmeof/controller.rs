// SPDX-License-Identifier: GPL-2.0

//! A controller: what the user connected, under one name for as long as it keeps reconnecting.
//!
//! Its life follows [`Lifecycle`]. [`recovery`] takes the steps, which may block, and [`monitor`]
//! keeps the time, so no stuck connect can delay a deadline.

mod ana;
#[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
mod concat;
#[cfg_attr(not(CONFIG_NVMEOF_AUTH), path = "controller/no_credentials.rs")]
mod credentials;
mod monitor;
mod observe;
mod opal;
mod pause;
mod recovery;
mod scan;
mod sysfs;
#[cfg(CONFIG_NVMEOF_TLS)]
mod tls;
mod uevents;
mod volumes;

#[cfg(CONFIG_NVMEOF_AUTH)]
pub(crate) use self::credentials::SecretPair;
pub(crate) use self::{
    credentials::Credentials,
    pause::{
        PassthruGuard,
        Pause, //
    },
    sysfs::ATTRIBUTES,
    uevents::{
        announce_failure,
        Uevent, //
    },
};

use self::{
    ana::ReadAna,
    monitor::Monitor,
    recovery::{
        Recover,
        Remove, //
    },
    scan::Scan,
    uevents::Announce, //
};
use crate::{
    association::{
        Association,
        ControllerIdentity, //
    },
    attributes::{
        Counter,
        Revision, //
    },
    cause::Cause,
    head::PathLink,
    host::Host,
    io::PathDriver,
    now,
    subsystem::Subsystem,
    transport::{
        self,
        Transport, //
    },
};
use core::{
    fmt,
    time::Duration, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex,
        SetOnce, //
    },
};
use kernel_ext::{
    block::TagSet,
    device::{
        Device,
        Placement, //
    },
    ida::Id,
    memalloc::with_noio,
    module::InUse,
    new_work,
    nvme::params,
    opal::Opal,
    ratelimit::RateLimit,
    wait::WaitQueue,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    fence::{
        Fencing,
        TargetTimers,
        DEFAULT_MARGIN_MS, //
    },
    lifecycle::{
        Lifecycle,
        State,
        Timeouts, //
    },
    options::{
        ConnectOptions,
        Secrets, //
    },
    text::Padded,
    time::{
        millis,
        seconds, //
    },
};

/// The most controllers at once.
const MAX_CONTROLLERS: u32 = 4096;

/// How long a request to delete waits. Whatever is left by then goes on in the background.
const DELETE_TIME: Duration = Duration::from_millis(9000);

/// The epoch of no association.
const DOWN: u64 = 0;

/// What changes as a controller lives.
struct Inner {
    lifecycle: Lifecycle,
    /// From the start of an attempt to connect until it has been closed.
    association: Option<Arc<Association>>,
    epochs: u64,
    /// From the latest association that got as far as Identify.
    identity: Option<Arc<ControllerIdentity>>,
    last_error: Option<Cause>,
    traced_state: Option<State>,
    fencing: Fencing,
    fence_margin: Duration,
    /// Whether waiting I/O was last told that this controller is worth waiting for.
    awaited: bool,
    device: Option<Arc<Device<Controller>>>,
}

#[pin_data]
pub(crate) struct Controller {
    pub(crate) host: Arc<Host>,
    /// The N of `nvmeN`, which a subsystem may share.
    pub(crate) number: Arc<Id>,
    pub(crate) options: ConnectOptions,
    pub(crate) transport: KBox<dyn Transport>,
    #[cfg(CONFIG_NVMEOF_TLS)]
    pub(crate) keys: tls::Keys,
    pub(crate) credentials: Option<Pin<KBox<Credentials>>>,
    /// The epoch of the association that takes I/O, or `DOWN`.
    live_epoch: Atomic<u64>,
    /// See [`Watchdog::is_silent`](nvmeof_proto::watchdog::Watchdog::is_silent).
    silent: AtomicFlag,
    /// The I/O outstanding, counted only under the policy that needs it.
    pub(crate) in_flight: Atomic<u32>,
    /// That of the adapter of the latest association.
    pub(crate) numa_node: Atomic<i32>,
    io_timeout_ms: Atomic<u32>,
    admin_timeout_ms: Atomic<u32>,
    /// That of the options, until a user sets the feature.
    keep_alive_secs: Atomic<u32>,
    firmware: Revision,
    pub(crate) log_passthrough_errors: AtomicFlag,
    pub(crate) errors: Counter,
    resets: Counter,
    reconnects: Counter,
    /// Set by the first connect.
    subsystem: SetOnce<Arc<Subsystem>>,
    /// Set by the first connect of a controller that has I/O queues.
    tags: SetOnce<Arc<TagSet<PathDriver>>>,
    #[pin]
    inner: Mutex<Inner>,
    /// By NSID. Only the scan and the controller's removal change it.
    #[pin]
    paths: Mutex<RBTree<u32, PathLink>>,
    /// Woken when the state changes or a scan ends.
    #[pin]
    changed: WaitQueue,
    #[pin]
    recover: Work<Recover>,
    #[pin]
    remove: Work<Remove>,
    #[pin]
    monitor: Work<Monitor>,
    #[pin]
    scan: scan::Scanner,
    #[pin]
    ana: ana::Reader,
    #[pin]
    uevents: uevents::Outbox,
    #[pin]
    observer: observe::Observer,
    #[pin]
    gate: pause::Quiesce,
    /// Made by the first ioctl that needs it. It keeps the keys that users have saved.
    #[pin]
    opal: Mutex<Option<Opal>>,
    #[pin]
    pub(crate) log_limit: RateLimit,
    _module: InUse,
}

impl Controller {
    /// Creates a controller, and waits until it is live or has failed. Can be killed.
    pub(crate) fn connect(
        host: &Arc<Host>,
        options: ConnectOptions,
        secrets: Secrets<'_>,
    ) -> Result<Arc<Self>, Cause> {
        // These are listed as supported so that no tool drops them and connects unprotected.
        if options.security.mentions_tls() && !cfg!(CONFIG_NVMEOF_TLS) {
            return Err(Cause::Other("this build has no TLS", EOPNOTSUPP));
        }
        let transport = transport::select(&options)?;
        #[cfg(CONFIG_NVMEOF_TLS)]
        let keys = tls::Keys::new(&options.security)?;
        let this = Self::new(
            host,
            options,
            transport,
            #[cfg(CONFIG_NVMEOF_TLS)]
            keys,
            Credentials::new(secrets)?,
        );
        let this = this.map_err(Cause::system("create a controller"))?;
        // Before anyone can find the controller and delete it.
        this.enter_debugfs();
        with_noio(|| this.register()).inspect_err(|_| this.leave_debugfs())?;
        Recover::start(this.as_arc_borrow());
        Monitor::start(this.as_arc_borrow());

        let settled = || {
            let inner = this.inner.lock();
            if inner.lifecycle.has_been_live() {
                return Some(Ok(()));
            }
            let failed = inner.lifecycle.state() == State::Dead;
            failed.then(|| Err(inner.last_error.unwrap_or(Cause::CLOSED)))
        };
        this.changed
            .wait_for(Duration::MAX, settled)
            .unwrap_or_else(|error| {
                this.begin_deletion();
                Err(Cause::Other("the connecting process was killed", error))
            })?;
        Ok(this)
    }

    fn new(
        host: &Arc<Host>,
        options: ConnectOptions,
        transport: KBox<dyn Transport>,
        #[cfg(CONFIG_NVMEOF_TLS)] keys: tls::Keys,
        credentials: Option<Pin<KBox<Credentials>>>,
    ) -> Result<Arc<Self>> {
        let timeouts = Timeouts {
            reconnect_delay: seconds(options.reconnect_delay),
            loss: options.ctrl_loss_tmo.map(seconds),
            fast_fail: options.fast_io_fail_tmo.map(seconds),
        };
        let workqueues = &host.workqueues;
        let init = try_pin_init!(Self {
            host: host.clone(),
            number: Arc::new(host.controller_numbers.take(0..=MAX_CONTROLLERS - 1)?, GFP_KERNEL)?,
            keep_alive_secs: Atomic::new(options.keep_alive_tmo),
            firmware: Revision::new(Padded([0; 8])),
            options,
            transport,
            #[cfg(CONFIG_NVMEOF_TLS)]
            keys,
            credentials,
            live_epoch: Atomic::new(DOWN),
            silent: AtomicFlag::new(false),
            in_flight: Atomic::new(0),
            numa_node: Atomic::new(transport::NO_NUMA_NODE),
            io_timeout_ms: Atomic::new(params::io_timeout().saturating_mul(1000)),
            admin_timeout_ms: Atomic::new(params::admin_timeout().saturating_mul(1000)),
            log_passthrough_errors: AtomicFlag::new(false),
            errors: Counter::new(),
            resets: Counter::new(),
            reconnects: Counter::new(),
            subsystem: SetOnce::new(),
            tags: SetOnce::new(),
            inner <- new_mutex!(Inner {
                lifecycle: Lifecycle::new(timeouts, now()),
                association: None,
                epochs: DOWN,
                identity: None,
                last_error: None,
                traced_state: None,
                fencing: Fencing::default(),
                fence_margin: millis(DEFAULT_MARGIN_MS),
                awaited: true,
                device: None,
            }),
            paths <- new_mutex!(RBTree::new()),
            changed <- WaitQueue::new(),
            recover <- new_work!(&workqueues.recovery),
            remove <- new_work!(&workqueues.background),
            monitor <- new_work!(&workqueues.timers),
            scan <- scan::Scanner::new(&workqueues.admin),
            ana <- ana::Reader::new(&workqueues.admin),
            uevents <- uevents::Outbox::new(&workqueues.background),
            observer <- observe::Observer::new(),
            gate <- pause::Quiesce::new(),
            opal <- new_mutex!(None),
            log_limit <- crate::log::rate_limit(),
            _module: InUse::new(),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    /// Enters the registry and sysfs, unless the request clashes with a controller that exists.
    fn register(self: &Arc<Self>) -> Result<(), Cause> {
        let (host, options) = (&self.host, &self.options);
        let mut registry = host.registry.lock();
        let others = registry.controllers.iter();
        let clashes = |other: &Arc<Self>| other.options.host.clashes_with(&options.host);
        if host.default_identity.clashes_with(&options.host) || others.clone().any(clashes) {
            return Err(Cause::Other(
                "hostnqn or hostid is in use with another partner",
                EINVAL,
            ));
        }
        let mut same = others.filter(|other| other.options.duplicates(options));
        let wants_own = options.duplicate_connect || options.discovery;
        if !wants_own && same.any(|other| !other.is_leaving()) {
            return Err(Cause::Other("already connected", EALREADY));
        }

        registry.controllers.reserve(1, GFP_KERNEL)?;
        let place = Placement {
            class: &host.controller_class,
            parent: Some(host.root.get()),
            name: &**self,
            minor: Some(self.number.get()),
        };
        let device = Device::add(place, &host.attributes.controller, self.clone());
        let device = device.map_err(Cause::system("add the controller's device"))?;
        self.inner.lock().device = Some(Arc::new(device, GFP_KERNEL)?);
        Ok(registry.controllers.push(self.clone(), GFP_KERNEL)?)
    }

    pub(crate) fn state(&self) -> State {
        self.inner.lock().lifecycle.state()
    }

    /// Whether the controller is being deleted, or has been.
    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.state(), State::Deleting | State::Dead)
    }

    /// Whether I/O with no other path should wait for this controller.
    pub(crate) fn is_worth_waiting_for(&self) -> bool {
        self.inner.lock().lifecycle.is_worth_waiting_for(now())
    }

    /// Whether the association `epoch` takes I/O. Any context.
    #[inline]
    pub(crate) fn is_live_on(&self, epoch: u64) -> bool {
        epoch != DOWN && self.live_epoch.load(Acquire) == epoch
    }

    /// Any context.
    #[inline]
    pub(crate) fn is_silent(&self) -> bool {
        self.silent.load(Relaxed)
    }

    /// The association that takes I/O, if one does.
    pub(crate) fn live_association(&self) -> Option<Arc<Association>> {
        let inner = self.inner.lock();
        inner
            .association
            .as_ref()
            .filter(|current| self.is_live_on(current.epoch))
            .cloned()
    }

    /// The ID that the target has given this controller, while it holds.
    pub(crate) fn current_id(&self) -> Option<u16> {
        let inner = self.inner.lock();
        let association = inner
            .association
            .as_ref()
            .filter(|current| current.failure().is_none())?;
        association.identity.as_ref().map(|found| found.info.id)
    }

    pub(crate) fn identity(&self) -> Option<Arc<ControllerIdentity>> {
        self.inner.lock().identity.clone()
    }

    pub(crate) fn device(&self) -> Option<Arc<Device<Self>>> {
        self.inner.lock().device.clone()
    }

    pub(crate) fn io_timeout(&self) -> Duration {
        millis(self.io_timeout_ms.load(Relaxed))
    }

    pub(crate) fn admin_timeout(&self) -> Duration {
        millis(self.admin_timeout_ms.load(Relaxed))
    }

    /// The keep-alive timeout to ask for, or 0 for none.
    pub(crate) fn keep_alive_secs(&self) -> u32 {
        self.keep_alive_secs.load(Relaxed)
    }

    pub(crate) fn set_keep_alive_secs(&self, secs: u32) {
        self.keep_alive_secs.store(secs, Relaxed);
    }

    /// Records the firmware that runs now, which the subsystem then shows too.
    pub(crate) fn set_firmware(&self, revision: Padded<8>) {
        self.firmware.set(revision);
        if let Some(subsystem) = self.subsystem.as_ref() {
            subsystem.firmware.set(revision);
        }
    }

    /// How long to hold the writes of an association whose target had these timers.
    pub(crate) fn fence_length(&self, timers: TargetTimers) -> Duration {
        let inner = self.inner.lock();
        inner.fencing.hold(timers, inner.fence_margin)
    }

    /// Stops I/O to an association that has failed, and has it replaced. Any context.
    pub(crate) fn association_failed(self: &Arc<Self>, epoch: u64) {
        // It has no effect if that association is not the live one.
        let _ = self.live_epoch.cmpxchg(epoch, DOWN, Full);
        Recover::start(self.as_arc_borrow());
    }

    /// Replaces the connection, and waits for the first attempt at a new one.
    pub(crate) fn reset(self: &Arc<Self>) -> Result {
        let epochs = {
            let mut inner = self.inner.lock();
            if !inner.lifecycle.reset() {
                return Err(EBUSY);
            }
            inner.epochs
        };
        Recover::start(self.as_arc_borrow());
        self.changed.wait_for(Duration::MAX, || {
            let inner = self.inner.lock();
            match inner.lifecycle.state() {
                State::Live => Some(Ok(())),
                State::Resetting | State::Connecting
                    if inner.lifecycle.failures() == 0 && inner.epochs <= epochs + 1 =>
                {
                    None
                }
                _ => Some(Err(ENETRESET)),
            }
        })?
    }

    /// Deletes the controller, and waits for that for a bounded time.
    pub(crate) fn delete(self: &Arc<Self>) -> Result {
        self.begin_deletion();
        let gone = || (self.state() == State::Dead).then_some(());
        match self.changed.wait_for(DELETE_TIME, gone) {
            Err(error) if error == ETIMEDOUT => {
                log!(pr_info, self, "removal goes on in the background")
            }
            other => other?,
        }
        Ok(())
    }

    fn begin_deletion(self: &Arc<Self>) {
        self.inner.lock().lifecycle.delete();
        self.enforce_deadlines();
    }

    /// Has the heads look again at the I/O that waits for a path.
    fn kick_requeue(&self) {
        self.paths
            .lock()
            .values()
            .for_each(|disk| disk.data().head.kick_requeue());
    }

    /// The only path, if there is exactly one.
    pub(crate) fn sole_path(&self) -> Result<Arc<crate::path::Path>> {
        let paths = self.paths.lock();
        let mut paths = paths.values();
        match (paths.next(), paths.next()) {
            (Some(disk), None) => Ok(disk.data().clone()),
            (None, _) => Err(ENOTTY),
            _ => Err(EINVAL),
        }
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvme{}", self.number.get())
    }
}
