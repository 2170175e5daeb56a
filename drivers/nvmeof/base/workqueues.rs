// SPDX-License-Identifier: GPL-2.0

//! The module's work queues.

use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    nvme::params,
    work::{
        Service,
        Workqueue, //
    },
};

/// Under memory pressure only the rescuer of a queue runs, one item at a time. So no item may wait
/// for another of its own queue, or for one of a queue further down this list.
pub(crate) struct Workqueues {
    /// Sending and receiving.
    transport: Arc<Workqueue>,
    /// The same, for the `wq_unbound` parameter.
    unbound: Arc<Workqueue>,
    /// Keep-alives, deadlines and fences.
    pub(crate) timers: Arc<Workqueue>,
    /// Scans, ANA logs, events, and opening and closing queues. All end when their connection
    /// fails.
    pub(crate) admin: Arc<Workqueue>,
    /// Asking other paths about a controller, which may wait for a connection.
    pub(crate) proof: Arc<Workqueue>,
    /// Connecting and closing.
    pub(crate) recovery: Arc<Workqueue>,
    /// Forwarding bios that had to wait.
    pub(crate) requeue: Arc<Workqueue>,
    /// What no I/O depends on: uevents, adding and removing head disks, removing controllers.
    pub(crate) background: Arc<Workqueue>,
}

impl Workqueues {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let queues = Self {
            transport: Workqueue::new(c"nvmeof-transport", Service::Urgent)?,
            unbound: Workqueue::new(c"nvmeof-unbound", Service::UrgentAnywhere)?,
            timers: Workqueue::new(c"nvmeof-timers", Service::Reclaim)?,
            admin: Workqueue::new(c"nvmeof-admin", Service::Reclaim)?,
            proof: Workqueue::new(c"nvmeof-proof", Service::Reclaim)?,
            recovery: Workqueue::new(c"nvmeof-recovery", Service::Reclaim)?,
            requeue: Workqueue::new(c"nvmeof-requeue", Service::Reclaim)?,
            background: Workqueue::new(c"nvmeof-background", Service::Ordinary)?,
        };
        Ok(Arc::new(queues, GFP_KERNEL)?)
    }

    /// Where a new queue's worker runs.
    pub(crate) fn for_new_queue(&self) -> &Arc<Workqueue> {
        match params::wq_unbound() {
            0 => &self.transport,
            _ => &self.unbound,
        }
    }

    /// Waits for the items that are running. No more may be queued.
    pub(crate) fn drain(&self) {
        let Self {
            transport,
            unbound,
            timers,
            admin,
            proof,
            recovery,
            requeue,
            background,
        } = self;
        for queue in [
            transport, unbound, timers, admin, proof, recovery, requeue, background,
        ] {
            queue.drain();
        }
    }
}
