// SPDX-License-Identifier: GPL-2.0

//! Finding a controller's namespaces, and checking after each connect that they are still the same.
//!
//! A path is removed only on a definite answer. After any other failure it keeps waiting, and the
//! scan is repeated.

mod generic_only;
mod identify;
mod limits;

use super::{
    namespaces::Namespaces,
    Controller, //
};
use crate::{
    association::Identified,
    base::Cause,
    multipath::{
        ControllerRef,
        NsInfo,
        Path,
        PathDisk, //
    },
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNodeReservation,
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
    device::DeviceRef,
    memalloc::with_noio,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    host::{
        path::ChangeCount,
        scan::Scans, //
    },
    status::Status,
};

#[pin_data]
pub(super) struct Scanner {
    /// How many scans have been asked for, and how many of those the last to end covered.
    requested: Atomic<u64>,
    served: Atomic<u64>,
    #[pin]
    machine: SpinLock<Scans>,
}

impl Scanner {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            requested: Atomic::new(0),
            served: Atomic::new(0),
            machine <- new_spinlock!(Scans::default()),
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
            match with_noio(|| scan(controller, &association)) {
                Err(_) if association.failure().is_some() => {}
                Ok(()) => scanner.machine.lock().succeeded(association.epoch()),
                Err(cause) => {
                    let delay = scanner.machine.lock().failed(association.epoch());
                    log_limited!(pr_warn, controller, "cannot scan the namespaces: {cause}");
                    namespaces.kick_requeue();
                    Self::ensure_in(controller.as_arc_borrow(), delay);
                }
            }
        }
        scanner.served.store(requested, Release);
        controller.changed.wake_all();
    }
}

/// Why a namespace gets no path.
enum Refusal {
    /// The target says that it is not there.
    Absent,
    /// It is there, and cannot be used as it is.
    Unusable(Cause),
    /// No definite answer came.
    Unknown(Cause),
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Command(_, reply) if reply.status.kind() == Status::INVALID_NAMESPACE => {
                Self::Absent
            }
            Cause::Namespace(_) | Cause::Unsupported(_) | Cause::Conflict(_) => {
                Self::Unusable(cause)
            }
            _ => Self::Unknown(cause),
        }
    }
}

fn scan(controller: &Arc<Controller>, association: &Identified) -> Result<(), Cause> {
    let device = controller.handles.device().ok_or(Cause::CLOSED)?;
    let scan = Scan {
        controller: controller.to_ref(),
        device: device.get(),
        namespaces: &controller.namespaces,
        association,
    };
    scan.run()
}

/// One pass over the namespaces.
struct Scan<'a> {
    controller: ControllerRef,
    /// The parent of the paths' disks.
    device: DeviceRef<'a>,
    namespaces: &'a Namespaces,
    association: &'a Identified,
}

impl Scan<'_> {
    fn run(&self) -> Result<(), Cause> {
        let namespaces = self.namespaces;
        let lists = identify::active_nsids(self.association)
            .and_then(|active| Ok((active, namespaces.nsids()?)));
        let (active, known) = lists.inspect_err(|_| namespaces.for_each(Path::scan_failed))?;
        let is_in = |list: &[u32], nsid: &u32| list.binary_search(nsid).is_ok();
        // Gone ones give their identifiers back first. I/O waits for known ones, so they are next.
        known
            .iter()
            .filter(|nsid| !is_in(&active, nsid))
            .for_each(|nsid| namespaces.remove(*nsid));
        let old = active.iter().filter(|nsid| is_in(&known, nsid));
        let new = active.iter().filter(|nsid| !is_in(&known, nsid));

        let mut result = Ok(());
        for &nsid in Iterator::chain(old, new) {
            match self.update_path(nsid) {
                Ok(()) => {}
                Err(Refusal::Absent) => namespaces.remove(nsid),
                Err(Refusal::Unusable(cause)) => {
                    log_limited!(
                        pr_warn,
                        self.controller,
                        "not using namespace {nsid}: {cause}"
                    );
                    namespaces.remove(nsid);
                }
                Err(Refusal::Unknown(cause)) if self.association.failure().is_some() => {
                    return Err(cause)
                }
                Err(Refusal::Unknown(cause)) => {
                    namespaces
                        .get(nsid)
                        .inspect(|disk| disk.data().scan_failed());
                    result = Err(cause);
                }
            }
        }
        result
    }

    fn identify(&self, nsid: u32) -> Result<NsInfo, Refusal> {
        let cause = match identify::describe(self.association, nsid) {
            Ok(ns) => return ns.ok_or(Refusal::Absent),
            Err(cause) if generic_only::applies_to(self.association, cause) => cause,
            Err(cause) => return Err(cause.into()),
        };
        let ns = generic_only::describe(self.association, nsid)?;
        if self
            .namespaces
            .get(nsid)
            .is_none_or(|disk| disk.data().head.format.has_blocks())
        {
            log_limited!(
                pr_info,
                self.controller,
                "namespace {nsid} gets only a generic node: {cause}"
            );
        }
        Ok(ns)
    }

    fn update_path(&self, nsid: u32) -> Result<(), Refusal> {
        let association = self.association;
        let known = self
            .namespaces
            .get(nsid)
            .map(|disk| (disk.data().changes(), disk));
        let ns = &self.identify(nsid)?;
        let same = known.filter(|(_, disk)| disk.data().leads_to(ns, association.epoch()));
        let (changes, disk) = match same {
            Some(same) => same,
            // An event follows when it is ready. A path that exists stays, and its I/O is retried.
            None if !ns.info.attributes.ready => return Err(Refusal::Absent),
            None => {
                if self.namespaces.get(nsid).is_some() {
                    log_limited!(
                        pr_warn,
                        self.controller,
                        "namespace {nsid} is now another volume"
                    );
                    self.namespaces.remove(nsid);
                }
                (ChangeCount::default(), self.add_path(ns)?)
            }
        };
        let format = &disk.data().head.format;
        let learnt = format.learn_effects(|| association.effects_of(ns.ids.csi));
        let verified = learnt
            .map_err(|cause| cause.errno())
            .and_then(|()| Path::verify(&disk, &**association, ns, changes));
        Ok(verified.map_err(Cause::system("update a disk"))?)
    }

    fn add_path(&self, ns: &NsInfo) -> Result<Arc<PathDisk>, Refusal> {
        let (subsystem, tags) = self
            .namespaces
            .subsystem()
            .zip(self.namespaces.tags())
            .ok_or(Cause::CLOSED)?;
        let failed = Cause::system("add a disk");
        let node = RBTreeNodeReservation::new(GFP_KERNEL).map_err(&failed)?;
        let head_ref = subsystem.head_for(&self.controller, ns)?;
        let has_ana = self.association.identity().info.ana.is_some();
        let link = Path::create(&self.controller, self.device, tags, head_ref, has_ana, ns);
        let link = link.map_err(&failed)?;
        let disk = Arc::clone(&link);
        self.namespaces.insert(node, link);
        Ok(disk)
    }
}
