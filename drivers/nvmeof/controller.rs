// SPDX-License-Identifier: GPL-2.0

//! A controller: what the user connected, under one name for as long as it keeps reconnecting.
//!
//! [`Controller`] only holds its parts and its work items. A part owns its state and its lock, and
//! never sees the controller. A work item takes the parts that it needs: [`connect`] makes and
//! closes associations, which may block, and [`monitor`] keeps the time, so no stuck connect can
//! delay a deadline.

mod ana;
#[cfg(all(CONFIG_NVMEOF_AUTH, CONFIG_NVMEOF_TLS))]
mod concat;
mod connect;
mod controllers;
mod drain;
mod events;
mod handles;
mod management;
mod monitor;
mod namespaces;
mod ops;
mod recovery;
mod refusals;
mod remove;
mod scan;
mod temperatures;
mod uevents;

pub(crate) use self::{
    controllers::{
        ControllerInterface,
        Controllers, //
    },
    refusals::Refusals, //
};

use self::{
    ana::{
        AnaReader,
        AnaWork, //
    },
    connect::ConnectWork,
    handles::Handles,
    management::Management,
    monitor::{
        begin_deletion,
        enforce_deadlines,
        MonitorWork, //
    },
    namespaces::Namespaces,
    recovery::Recovery,
    remove::RemoveWork,
    scan::{
        ScanWork,
        Scanner, //
    },
    uevents::{
        UeventWork,
        Uevents, //
    },
};
use crate::{
    association::{
        Association,
        Config, //
    },
    base::{
        Cause,
        HasHistory,
        Subject, //
    },
    multipath::{
        ControllerRef,
        ControllerState,
        Exclusive, //
    },
};
use core::{
    fmt,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    memalloc::with_noio,
    module::InUse,
    new_work,
    ratelimit::RateLimit,
    wait::WaitQueue,
    work::{
        Work,
        WorkItem as _, //
    },
};
use nvmeof_proto::{
    host::{
        fence::Settings,
        lifecycle::{
            State,
            Timeouts, //
        },
    },
    text::Padded, //
};

/// How long a request to delete waits. Whatever is left by then goes on in the background.
const DELETE_TIME: Duration = Duration::from_millis(9000);

#[pin_data]
pub(crate) struct Controller {
    registry: Arc<Controllers>,
    pub(crate) state: Arc<ControllerState>,
    pub(crate) config: Arc<Config>,
    #[pin]
    pub(crate) recovery: Recovery,
    #[pin]
    pub(crate) namespaces: Namespaces,
    #[pin]
    scanner: Scanner,
    #[pin]
    ana: AnaReader,
    #[pin]
    pub(crate) management: Management,
    #[pin]
    uevents: Uevents,
    #[pin]
    handles: Handles,
    /// Woken when the state changes or a scan ends.
    #[pin]
    changed: WaitQueue,
    #[pin]
    connect_work: Work<ConnectWork>,
    #[pin]
    remove_work: Work<RemoveWork>,
    #[pin]
    monitor_work: Work<MonitorWork>,
    #[pin]
    scan_work: Work<ScanWork>,
    #[pin]
    ana_work: Work<AnaWork>,
    #[pin]
    uevent_work: Work<UeventWork>,
    _module: InUse,
}

impl Controller {
    /// Creates a controller, and waits until it is live or has failed. Can be killed.
    pub(crate) fn connect(
        registry: &Arc<Controllers>,
        config: Arc<Config>,
    ) -> Result<Arc<Self>, Cause> {
        let this = Self::new(registry, &config).map_err(Cause::system("create a controller"))?;
        // Before anyone can find the controller and delete it.
        let faults = config.faults.add_files(&*this);
        this.handles
            .add_debugfs(registry.debugfs_directory(&this), faults);
        with_noio(|| registry.insert(&this)).inspect_err(|_| this.handles.remove_debugfs())?;
        ConnectWork::start(this.as_arc_borrow());
        MonitorWork::start(this.as_arc_borrow());

        let settled = this
            .changed
            .wait_for(Duration::MAX, || this.recovery.first_outcome());
        settled.unwrap_or_else(|_| {
            begin_deletion(&this);
            Err(Cause::Killed("the connecting process was killed"))
        })?;
        Ok(this)
    }

    fn new(registry: &Arc<Controllers>, config: &Arc<Config>) -> Result<Arc<Self>> {
        let shared = ControllerState::new(registry.take_number()?)?;
        let workqueues = &config.workqueues;
        let init = try_pin_init!(Self {
            registry: registry.clone(),
            state: shared.clone(),
            config: config.clone(),
            recovery <- Recovery::new(shared, &config.options),
            namespaces <- Namespaces::new(),
            scanner <- Scanner::new(),
            ana <- AnaReader::new(),
            management <- Management::new(),
            uevents <- Uevents::new(),
            handles <- Handles::new(),
            changed <- WaitQueue::new(),
            connect_work <- new_work!(&workqueues.recovery),
            remove_work <- new_work!(&workqueues.background),
            monitor_work <- new_work!(&workqueues.timers),
            scan_work <- new_work!(&workqueues.admin),
            ana_work <- new_work!(&workqueues.admin),
            uevent_work <- new_work!(&workqueues.background),
            _module: InUse::new(),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    /// The reference that paths and subsystems hold.
    pub(crate) fn to_ref(self: &Arc<Self>) -> ControllerRef {
        ControllerRef::new(self.state.clone(), self.clone())
    }

    /// Replaces the association, and waits for the first attempt at a new one.
    pub(crate) fn reset(self: &Arc<Self>) -> Result {
        let reset = self.recovery.reset().ok_or(EBUSY)?;
        record!(self, "reset requested");
        ConnectWork::start(self.as_arc_borrow());
        self.changed
            .wait_for(Duration::MAX, || self.recovery.reset_outcome(reset))?
    }

    /// Deletes the controller, and waits for that for a bounded time.
    pub(crate) fn delete(self: &Arc<Self>) -> Result {
        begin_deletion(self);
        let gone = || (self.recovery.state() == State::Dead).then_some(());
        match self.changed.wait_for(DELETE_TIME, gone) {
            Err(error) if error == ETIMEDOUT => {
                log!(pr_info, self, "removal goes on in the background")
            }
            other => other?,
        }
        Ok(())
    }

    /// Changes `reconnect_delay`, `ctrl_loss_tmo` or `fast_io_fail_tmo`, also for an outage that
    /// has begun.
    pub(crate) fn change_timeouts(self: &Arc<Self>, change: impl FnOnce(&mut Timeouts)) {
        self.recovery.change_timeouts(change);
        let loss = self.recovery.timeouts().loss;
        self.config.change_fence_settings(|all| all.loss = loss);
        enforce_deadlines(self);
    }

    pub(crate) fn set_io_timeout_ms(&self, count: u32) {
        self.state.set_io_timeout_ms(count);
        self.namespaces.set_timeouts();
    }

    /// Changes `fencing` or `fence_margin_ms`, also for a fence that stands.
    pub(crate) fn change_fence_settings(&self, change: impl FnOnce(&mut Settings)) {
        self.config.change_fence_settings(change);
        if let Some(association) = self.recovery.live_association() {
            self.fence_time_changed(&association);
            self.warn_of_short_fence(&association);
        }
    }

    /// Lets the disks' deadlines follow the fence's timer.
    pub(crate) fn fence_time_changed(&self, association: &Association) {
        self.state.set_recovery_time(association.recovery_time());
        self.namespaces.for_each(|path| path.head.refit_deadline());
    }

    fn warn_of_short_fence(&self, association: &Association) {
        let [set, needed] = [association.fence_time(), association.needed_fence_time()]
            .map(|time| time.as_millis());
        if set < needed {
            event!(
                pr_warn,
                self,
                "fencing holds a lost write for {set} ms, but the target may run it for {needed} \
                 ms, over newer data; a number without a unit is milliseconds, and 5s is seconds"
            );
        }
    }

    /// Stops the I/O of the whole subsystem, and waits until none is outstanding or in doubt.
    pub(crate) fn exclude_io(&self) -> Result<Exclusive<'_>> {
        let subsystem = self.namespaces.subsystem().ok_or(ENODEV)?;
        subsystem.exclude_io(self.drain_time())
    }

    /// Waits until no write to any volume of the subsystem is in doubt.
    pub(crate) fn wait_for_fences(&self) -> Result {
        let subsystem = self.namespaces.subsystem().ok_or(ENODEV)?;
        subsystem.wait_for_fences(self.drain_time())
    }

    /// By then I/O has either ended or timed out, unless a user gave it longer.
    fn drain_time(&self) -> Duration {
        self.state.io_timeout() + self.config.admin_timeout()
    }

    /// Records the firmware that runs now, which the subsystem then shows too.
    fn set_firmware(&self, revision: Padded<8>) {
        self.management.firmware.set(revision);
        if let Some(subsystem) = self.namespaces.subsystem() {
            subsystem.firmware.set(revision);
        }
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&*self.state, f)
    }
}

impl HasHistory for Controller {
    fn record(&self, event: fmt::Arguments<'_>) {
        self.state.record(event);
    }
}

impl Subject for Controller {
    fn log_limit(&self) -> &RateLimit {
        self.state.log_limit()
    }
}
