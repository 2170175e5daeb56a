// SPDX-License-Identifier: GPL-2.0

//! Finding a controller's namespaces, and checking after each connect that they are still the same.
//!
//! A path is removed only on a definite answer, and not in the grace period after a reconnect.
//! Otherwise it keeps waiting, and the scan is repeated.

mod active;
mod generic_only;
mod identify;
mod limits;
mod lookup;
mod order;
mod pass;

use self::{
    order::Wanted,
    pass::Pass, //
};
use super::Controller;
use crate::{
    association::Identified,
    base::now, //
};
use core::{
    cell::Cell,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Release, //
        },
        new_spinlock, Arc, SpinLock,
    },
};
use kernel_ext::{
    memalloc::with_noio,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::host::scan::Scans;

#[pin_data]
pub(super) struct Scanner {
    /// How many scans have been asked for, and how many of those the last to end covered.
    requested: Atomic<u64>,
    served: Atomic<u64>,
    #[pin]
    machine: SpinLock<Scans>,
    #[pin]
    wanted: SpinLock<Wanted>,
}

impl Scanner {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            requested: Atomic::new(0),
            served: Atomic::new(0),
            machine <- new_spinlock!(Scans::default()),
            wanted <- new_spinlock!(Wanted::NONE),
        })
    }

    /// Counts a request for a scan, and gives its number. Any context.
    pub(super) fn request(&self) -> u64 {
        self.requested.fetch_add(1, Full) + 1
    }

    /// Whether a scan that began after `request` has ended.
    pub(super) fn has_served(&self, request: u64) -> bool {
        self.served.load(Acquire) >= request
    }

    fn has_request_after(&self, request: u64) -> bool {
        self.requested.load(Acquire) > request
    }

    /// Notes that I/O waits for `nsid`.
    pub(super) fn want(&self, nsid: u32) {
        self.wanted.lock().add(nsid);
    }

    fn take_wanted(&self) -> Option<u32> {
        self.wanted.lock().take()
    }

    /// Starts the grace period.
    pub(super) fn reconnected(&self, reconnect_delay: Duration) {
        self.machine.lock().reconnected(reconnect_delay, now());
    }

    pub(super) fn has_ended_on(&self, epoch: u64) -> bool {
        self.machine.lock().has_ended_on(epoch)
    }

    pub(super) fn disconnected(&self) {
        self.machine.lock().disconnected();
    }
}

pub(super) struct ScanWork;

impl WorkItem for ScanWork {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.scan_work
    }

    fn run(controller: &Arc<Controller>) {
        let (scanner, namespaces) = (&controller.scanner, &controller.namespaces);
        let requested = scanner.requested.load(Acquire);
        // The end of a pause asks for another scan.
        let is_exclusive = || {
            namespaces
                .subsystem()
                .is_some_and(|known| known.is_exclusive())
        };
        if !controller.state.quiesce.open(is_exclusive) {
            return;
        }
        if let Some(association) = controller.recovery.live_association() {
            with_noio(|| scan(controller, &association, requested));
        }
        scanner.served.store(requested, Release);
        controller.changed.wake_all();
    }
}

fn scan(controller: &Arc<Controller>, association: &Identified, request: u64) {
    let (scanner, epoch) = (&controller.scanner, association.epoch());
    let Some(device) = controller.handles.device() else {
        return;
    };
    let may_remove = scanner.machine.lock().may_remove(now());
    let pass = Pass {
        controller: controller.to_ref(),
        device: device.get(),
        namespaces: &controller.namespaces,
        recovery: &controller.recovery,
        scanner,
        association,
        request,
        may_remove,
        stranded: Cell::new(false),
    };
    match pass.run() {
        Err(_) if association.failure().is_some() => return,
        Err(cause) => event!(pr_warn, controller, "cannot scan the namespaces: {cause}"),
        Ok(()) if pass.stranded.get() => {}
        Ok(()) => return scanner.machine.lock().succeeded(epoch),
    }
    let delay = scanner.machine.lock().failed(epoch, pass.stranded.get());
    controller.namespaces.kick_requeue();
    ScanWork::ensure_in(controller.as_arc_borrow(), delay);
}
