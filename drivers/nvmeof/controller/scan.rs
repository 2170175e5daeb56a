// SPDX-License-Identifier: GPL-2.0

//! Finding a controller's namespaces, and checking after each connect that they are still the same.
//!
//! A path is removed only on a definite answer. After any other failure it keeps waiting, and the
//! scan is repeated.

mod generic_only;

use super::{
    volumes,
    Controller, //
};
use crate::{
    association::{
        Association,
        ControllerIdentity, //
    },
    cause::Cause,
    head::PathLink,
    now,
    path::{
        NsInfo,
        Path,
        PathDisk, //
    },
};
use core::{
    mem,
    time::Duration, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        Arc, //
    },
};
use kernel_ext::{
    memalloc::with_noio,
    new_work,
    work::{
        Work,
        WorkItem,
        Workqueue, //
    },
};
use nvmeof_proto::{
    command::NSID_ALL,
    identify::{
        ActiveNamespaces,
        NamespaceIds,
        IDENTIFY_SIZE, //
    },
    opcode::cns,
    registers::Version,
    status::Status, //
};

/// The most namespaces on one controller.
const MAX_NAMESPACES: usize = 65536;

/// The wait after a scan that failed. It doubles with each further one.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);

#[pin_data]
pub(super) struct Scanner {
    /// How many scans have been asked for, and how many of those the last to end covered.
    requested: Atomic<u64>,
    served: Atomic<u64>,
    failures: Atomic<u32>,
    /// The epoch of the last association that outlived a scan.
    ended_on: Atomic<u64>,
    #[pin]
    work: Work<Scan>,
}

impl Scanner {
    pub(super) fn has_ended_on(&self, epoch: u64) -> bool {
        self.ended_on.load(Relaxed) == epoch
    }

    /// Gives the next association a fresh start.
    pub(super) fn forget_failures(&self) {
        self.failures.store(0, Relaxed);
    }

    pub(super) fn new(queue: &Arc<Workqueue>) -> impl PinInit<Self> + use<'_> {
        pin_init!(Self {
            requested: Atomic::new(0),
            served: Atomic::new(0),
            failures: Atomic::new(0),
            ended_on: Atomic::new(0),
            work <- new_work!(queue),
        })
    }
}

pub(super) struct Scan;

impl WorkItem for Scan {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.scan.work
    }

    fn run(controller: &Arc<Controller>) {
        let scanner = &controller.scan;
        let requested = scanner.requested.load(Acquire);
        // The end of a pause asks for another scan.
        if !controller.open_gate() {
            return;
        }
        if let Some(association) = controller.live_association() {
            match with_noio(|| controller.scan_all(&association)) {
                Err(_) if association.failure().is_some() => {}
                Ok(()) => {
                    scanner.ended_on.store(association.epoch, Relaxed);
                    scanner.failures.store(0, Relaxed);
                }
                Err(cause) => {
                    scanner.ended_on.store(association.epoch, Relaxed);
                    log_limited!(pr_warn, controller, "cannot scan the namespaces: {cause}");
                    let failures = scanner.failures.load(Relaxed);
                    scanner.failures.store(failures.saturating_add(1), Relaxed);
                    controller.kick_requeue();
                    let delay =
                        LONGEST_RETRY_DELAY.min(FIRST_RETRY_DELAY * (1 << failures.min(16)));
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
            Cause::Namespace(_) => Self::Unusable(cause),
            Cause::Other(_, error) if error == EOPNOTSUPP => Self::Unusable(cause),
            _ => Self::Unknown(cause),
        }
    }
}

/// The active NSIDs, in ascending order.
fn list(association: &Association) -> Result<KVVec<u32>, Cause> {
    let (mut nsids, mut next) = (KVVec::new(), Some(0));
    while let Some(after) = next {
        let page = association.identify::<[u8; IDENTIFY_SIZE]>(cns::ACTIVE_NAMESPACES, after)?;
        let page = ActiveNamespaces::parse(page.get()?, after).map_err(Cause::Namespace)?;
        for nsid in page.nsids() {
            nsids.push(nsid, GFP_KERNEL)?;
        }
        if nsids.len() > MAX_NAMESPACES {
            return Err(Cause::Other(
                "the controller has more than 65536 namespaces",
                E2BIG,
            ));
        }
        next = page.next_page();
    }
    Ok(nsids)
}

fn identify(
    association: &Association,
    identity: &ControllerIdentity,
    nsid: u32,
) -> Result<NsInfo, Refusal> {
    let mut ids = NamespaceIds::default();
    if identity.info.version >= Version::new(1, 3, 0) {
        let list = association.identify::<[u8; IDENTIFY_SIZE]>(cns::NAMESPACE_DESCRIPTORS, nsid)?;
        ids = NamespaceIds::parse(list.get()?, identity.capabilities).map_err(Cause::Namespace)?;
    }
    volumes::describe(association, identity, nsid, ids)?.ok_or(Refusal::Absent)
}

impl Controller {
    /// Any context.
    pub(crate) fn rescan(self: &Arc<Self>) {
        self.scan.requested.fetch_add(1, Full);
        Scan::start(self.as_arc_borrow());
    }

    /// Scans after a pause, so that a failure that repeats does not spin.
    pub(crate) fn rescan_later(self: &Arc<Self>) {
        Scan::ensure_in(self.as_arc_borrow(), Duration::from_secs(1));
    }

    /// Scans, and stops I/O to the namespaces `changed` until they are known to be the same.
    pub(crate) fn recheck(self: &Arc<Self>, changed: impl Iterator<Item = u32>) {
        for nsid in changed.take_while(|nsid| *nsid != 0) {
            let paths = self.paths.lock();
            if nsid == NSID_ALL {
                paths.values().for_each(|disk| disk.data().mark_changed());
                break;
            }
            paths.get(&nsid).inspect(|disk| disk.data().mark_changed());
        }
        self.rescan();
    }

    /// Scans, and waits until that has ended, however it did.
    pub(crate) fn rescan_and_wait(self: &Arc<Self>) -> Result {
        self.rescan();
        let (wanted, deadline) = (
            self.scan.requested.load(Relaxed),
            now() + self.admin_timeout(),
        );
        let served =
            || (self.scan.served.load(Acquire) >= wanted || self.is_leaving()).then_some(());
        self.changed.wait_for(deadline - now(), served)
    }

    fn scan_all(self: &Arc<Self>, association: &Association) -> Result<(), Cause> {
        let identity = association.identity.as_ref().ok_or(Cause::CLOSED)?;
        let (active, known) = self.list_nsids(association, identity).inspect_err(|_| {
            let paths = self.paths.lock();
            paths.values().for_each(|disk| disk.data().scan_failed());
        })?;
        let is_in = |list: &[u32], nsid: &u32| list.binary_search(nsid).is_ok();
        // Gone ones give their identifiers back first. I/O waits for known ones, so they are next.
        known
            .iter()
            .filter(|nsid| !is_in(&active, nsid))
            .for_each(|nsid| self.remove_path(*nsid));
        let old = active.iter().filter(|nsid| is_in(&known, nsid));
        let new = active.iter().filter(|nsid| !is_in(&known, nsid));

        let mut result = Ok(());
        for &nsid in Iterator::chain(old, new) {
            match self.update_path(association, identity, nsid) {
                Ok(()) => {}
                Err(Refusal::Absent) => self.remove_path(nsid),
                Err(Refusal::Unusable(cause)) => {
                    log_limited!(pr_warn, self, "not using namespace {nsid}: {cause}");
                    self.remove_path(nsid);
                }
                Err(Refusal::Unknown(cause)) if association.failure().is_some() => {
                    return Err(cause)
                }
                Err(Refusal::Unknown(cause)) => {
                    let paths = self.paths.lock();
                    paths.get(&nsid).inspect(|disk| disk.data().scan_failed());
                    result = Err(cause);
                }
            }
        }
        result
    }

    /// The NSIDs that are active and those that have a path, both in ascending order.
    fn list_nsids(
        &self,
        association: &Association,
        identity: &ControllerIdentity,
    ) -> Result<(KVVec<u32>, KVVec<u32>), Cause> {
        let active = match identity.info.is_io {
            true => list(association)?,
            // It may have been an I/O controller before a reconnect.
            false => KVVec::new(),
        };
        let mut known = KVVec::new();
        for nsid in self.paths.lock().keys() {
            known.push(*nsid, GFP_KERNEL)?;
        }
        Ok((active, known))
    }

    fn update_path(
        self: &Arc<Self>,
        association: &Association,
        identity: &ControllerIdentity,
        nsid: u32,
    ) -> Result<(), Refusal> {
        let with_changes = |disk: &PathLink| (Arc::clone(disk), disk.data().changes());
        let known = self.paths.lock().get(&nsid).map(with_changes);
        let ns = &identify(association, identity, nsid)
            .or_else(|refusal| generic_only::identify(association, identity, nsid, refusal))?;
        let same = known.filter(|(disk, _)| disk.data().leads_to(ns, association.epoch));
        let (disk, changes) = match same {
            Some(same) => same,
            // An event follows when it is ready. A path that exists stays, and its I/O is retried.
            None if !ns.info.attributes.ready => return Err(Refusal::Absent),
            None => {
                if self.paths.lock().get(&nsid).is_some() {
                    log_limited!(pr_warn, self, "namespace {nsid} is now another volume");
                    self.remove_path(nsid);
                }
                (self.add_path(identity, ns)?, 0)
            }
        };
        Ok(Path::verify(&disk, association, identity, ns, changes)
            .map_err(Cause::system("update a disk"))?)
    }

    fn add_path(
        self: &Arc<Self>,
        identity: &ControllerIdentity,
        ns: &NsInfo,
    ) -> Result<Arc<PathDisk>, Refusal> {
        let (Some(subsystem), Some(tags)) = (self.subsystem.as_ref(), self.tags.as_ref()) else {
            return Err(Cause::CLOSED.into());
        };
        let node = RBTreeNodeReservation::new(GFP_KERNEL).map_err(Cause::system("add a disk"))?;
        let head_ref = subsystem
            .ref_for(self, identity, ns)
            .map_err(|cause| match cause {
                Cause::Other(_, error) if error == EEXIST => Refusal::Unusable(cause),
                _ => Refusal::Unknown(cause),
            })?;
        let link = Path::create(self, tags, head_ref, identity, ns);
        let link = link.map_err(Cause::system("add a disk"))?;
        let disk = Arc::clone(&link);
        self.paths.lock().insert(node.into_node(ns.nsid, link));
        Ok(disk)
    }

    fn remove_path(&self, nsid: u32) {
        let link = self.paths.lock().remove(&nsid);
        drop(link);
    }

    pub(super) fn remove_all_paths(&self) {
        let paths = mem::replace(&mut *self.paths.lock(), RBTree::new());
        // Every head hears first, as deleting a disk is slow.
        paths.values().for_each(|path| path.withdraw());
    }
}
