// SPDX-License-Identifier: GPL-2.0

//! What all controllers share: work queues, device classes, numbers and the registry.

use crate::{
    attributes,
    cause::Cause,
    controller::{
        self,
        Controller, //
    },
    head::Head,
    names,
    path::Path,
    subsystem::{
        self,
        Claims,
        Subsystem, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    debugfs,
    device::{
        self,
        Class,
        Device,
        Placement, //
    },
    ida::Ida,
    module::{
        wait_for_last_user,
        ModuleNotifier, //
    },
    published::Global,
    ratelimit::RateLimit,
    sysfs::{
        Attribute,
        Groups, //
    },
    system::random_u32,
    work::{
        Service,
        Workqueue, //
    },
};
use nvmeof_proto::{
    options,
    text::Uuid, //
};

static HOST: Global<Host> = Global::empty();

/// When memory is short a queue runs one item at a time, so no item waits for another of its own
/// queue, or for one of a queue further down this list.
pub(crate) struct Workqueues {
    /// Sending and receiving.
    pub(crate) transport: Arc<Workqueue>,
    /// The same, for the `wq_unbound` parameter.
    unbound: Arc<Workqueue>,
    /// Keep-alives, deadlines and fences.
    pub(crate) timers: Arc<Workqueue>,
    /// Scans, ANA logs and events, which end when their connection fails.
    pub(crate) admin: Arc<Workqueue>,
    /// Connecting and closing.
    pub(crate) recovery: Arc<Workqueue>,
    /// Forwarding bios that had to wait.
    pub(crate) requeue: Arc<Workqueue>,
    /// What no I/O depends on: uevents, adding and removing head disks, removing controllers.
    pub(crate) background: Arc<Workqueue>,
}

impl Workqueues {
    /// Where a new queue's worker runs.
    pub(crate) fn for_new_queue(&self) -> &Arc<Workqueue> {
        match kernel_ext::nvme::params::wq_unbound() {
            0 => &self.transport,
            _ => &self.unbound,
        }
    }
}

/// The attribute tables of each kind of device.
pub(crate) struct AttributeTables {
    pub(crate) controller: Arc<Groups<Controller>>,
    pub(crate) subsystem: Arc<Groups<Subsystem>>,
    pub(crate) head: Arc<Groups<Head>>,
    pub(crate) path: Arc<Groups<Path>>,
    pub(crate) generic: Arc<Groups<Head>>,
}

/// Everything that exists, so that duplicates can be found.
#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) controllers: KVec<Arc<Controller>>,
    pub(crate) subsystems: KVec<Arc<Subsystem>>,
    pub(crate) claims: Claims,
}

/// The module's one instance of shared state.
#[pin_data]
pub(crate) struct Host {
    /// Who the host is when a request does not say.
    pub(crate) default_identity: options::Host,
    pub(crate) workqueues: Workqueues,
    pub(crate) attributes: AttributeTables,
    pub(crate) controller_class: Arc<Class>,
    pub(crate) subsystem_class: Arc<Class>,
    pub(crate) generic_class: Arc<Class>,
    pub(crate) controller_numbers: Arc<Ida>,
    pub(crate) generic_minors: Arc<Ida>,
    pub(crate) debugfs: Arc<debugfs::Root>,
    /// The parent of every controller.
    pub(crate) root: Device<Refusals>,
    refusals: Arc<Refusals>,
    #[pin]
    pub(crate) registry: Mutex<Registry>,
}

impl Host {
    /// The host, while the module is loaded.
    pub(crate) fn get() -> Result<Arc<Self>> {
        HOST.get().ok_or(ENODEV)
    }

    /// Says why a request to connect failed. No controller is left to say it.
    pub(crate) fn report_refusal(&self, cause: Cause) {
        *self.refusals.last.lock() = Some(cause);
        log_limited!(pr_warn, self.refusals, "{cause}");
        controller::announce_failure(self.root.get(), "connect_failed", cause);
    }
}

/// The record of failed first connects.
#[pin_data]
pub(crate) struct Refusals {
    #[pin]
    last: Mutex<Option<Cause>>,
    #[pin]
    log_limit: RateLimit,
}

impl core::fmt::Display for Refusals {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("connect failed")
    }
}

impl device::Operations for Refusals {}

const ROOT_ATTRIBUTES: &[Attribute<Refusals>] =
    &[Attribute::read_only(c"last_error", |refusals, out| {
        attributes::show_or(out, *refusals.last.lock(), "none")
    })];

/// Keeps the host published for as long as the module is loaded.
pub(crate) struct Registration {
    host: Arc<Host>,
    /// Dropped last, when the names are free again.
    _notifier: ModuleNotifier,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        let (names, notifier) = names::claim()?;
        let refusals = pin_init!(Refusals {
            last <- new_mutex!(None),
            log_limit <- crate::log::rate_limit(),
        });
        let refusals = Arc::pin_init(refusals, GFP_KERNEL)?;
        let root = Placement {
            class: &Class::new(c"nvme-fabrics")?,
            parent: None,
            name: &"ctl",
            minor: None,
        };
        let root = Device::add(
            root,
            &Groups::new(&[(None, ROOT_ATTRIBUTES)])?,
            refusals.clone(),
        )?;
        let host = try_pin_init!(Host {
            default_identity: options::Host::from_id(random_uuid()),
            workqueues: Workqueues {
                transport: Workqueue::new(c"nvmeof-transport", Service::Urgent)?,
                unbound: Workqueue::new(c"nvmeof-unbound", Service::UrgentAnywhere)?,
                timers: Workqueue::new(c"nvmeof-timers", Service::Reclaim)?,
                admin: Workqueue::new(c"nvmeof-admin", Service::Reclaim)?,
                recovery: Workqueue::new(c"nvmeof-recovery", Service::Reclaim)?,
                requeue: Workqueue::new(c"nvmeof-requeue", Service::Reclaim)?,
                background: Workqueue::new(c"nvmeof-background", Service::Ordinary)?,
            },
            attributes: AttributeTables {
                controller: Groups::new(controller::ATTRIBUTES)?,
                subsystem: Groups::new(subsystem::ATTRIBUTES)?,
                head: Groups::new(crate::head::ATTRIBUTES)?,
                path: Groups::new(crate::head::PATH_ATTRIBUTES)?,
                generic: Groups::new(&[])?,
            },
            controller_class: names.controllers,
            subsystem_class: names.subsystems,
            generic_class: names.generic,
            controller_numbers: names.instances,
            generic_minors: Ida::new()?,
            debugfs: debugfs::Root::new(c"nvmeof")?,
            root,
            refusals,
            registry <- new_mutex!(Registry::default()),
        });
        let host = Arc::try_pin_init(host, GFP_KERNEL)?;
        HOST.set(Some(host.clone()));
        Ok(Self {
            host,
            _notifier: notifier,
        })
    }
}

impl Drop for Registration {
    /// Every object with work items holds the module, but may have let go from inside one of them.
    /// Waiting for those to return also leaves the last reference to the queues here.
    fn drop(&mut self) {
        HOST.set(None);
        let Workqueues {
            transport,
            unbound,
            timers,
            admin,
            recovery,
            requeue,
            background,
        } = &self.host.workqueues;
        for queue in [
            transport, unbound, timers, admin, recovery, requeue, background,
        ] {
            queue.drain();
        }
        wait_for_last_user();
    }
}

/// A version 4 UUID.
fn random_uuid() -> Uuid {
    let mut bytes = [0; 16];
    for word in bytes.chunks_exact_mut(4) {
        word.copy_from_slice(&random_u32().to_ne_bytes());
    }
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    Uuid(bytes)
}
