// SPDX-License-Identifier: GPL-2.0

//! One pass over a controller's namespaces.

use super::{
    active,
    generic_only,
    identify,
    lookup::{
        Lookup,
        WINDOW, //
    },
    order::Order,
    Scanner, //
};
use crate::{
    association::Identified,
    base::Cause,
    controller::{
        namespaces::Namespaces,
        recovery::Recovery, //
    },
    multipath::{
        ControllerRef,
        NsInfo,
        Path,
        PathDisk, //
    },
};
use core::{
    cell::Cell,
    fmt::Display, //
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNodeReservation,
    sync::Arc, //
};
use kernel_ext::{
    device::DeviceRef,
    memalloc::with_reserves, //
};
use nvmeof_proto::{
    host::path::ChangeCount,
    status::Status, //
};

/// Why a namespace gets no path.
pub(super) enum Refusal {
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

/// Whatever I/O may wait for is done [`with_reserves`]. Making new disks is not.
pub(super) struct Pass<'a> {
    pub(super) controller: ControllerRef,
    /// The parent of the paths' disks.
    pub(super) device: DeviceRef<'a>,
    pub(super) namespaces: &'a Namespaces,
    pub(super) recovery: &'a Recovery,
    pub(super) scanner: &'a Scanner,
    pub(super) association: &'a Identified,
    /// The last request for a scan that this one serves.
    pub(super) request: u64,
    /// See [`Scans::may_remove`](nvmeof_proto::host::scan::Scans::may_remove).
    pub(super) may_remove: bool,
    /// Set once a path has been kept without a definite answer.
    pub(super) stranded: Cell<bool>,
}

impl<'a> Pass<'a> {
    pub(super) fn run(&self) -> Result<(), Cause> {
        let planned = with_reserves(|| self.plan());
        let (mut order, mut window) = planned.inspect_err(|_| {
            let too_late = self.recovery.has_outlasted_fast_fail();
            self.namespaces.for_each(|path| {
                path.not_identified(self.association.epoch(), too_late);
                self.stranded.set(true);
            })
        })?;
        let mut result = Ok(());
        loop {
            with_reserves(|| self.fill(&mut window, &mut order));
            let Ok(mut lookup) = window.remove(0) else {
                return result;
            };
            let updated = match lookup.changes {
                Some(changes) => with_reserves(|| self.update_path(&mut lookup, changes)),
                None => self.identify(&mut lookup).map(Some),
            };
            let updated =
                updated.and_then(|new| new.map_or(Ok(()), |ns| self.use_new(&ns, lookup.notices)));
            let nsid = lookup.nsid;
            match updated {
                Ok(()) => {}
                Err(Refusal::Absent) => self.lose(nsid, &"it has gone"),
                Err(Refusal::Unusable(cause)) if self.namespaces.get(nsid).is_some() => {
                    self.lose(nsid, &cause)
                }
                Err(Refusal::Unusable(cause)) => self.remove(nsid, &cause),
                Err(Refusal::Unknown(cause)) if self.association.failure().is_some() => {
                    return Err(cause)
                }
                Err(Refusal::Unknown(cause)) => {
                    self.namespaces.get(nsid).inspect(|disk| {
                        self.strand(disk.data());
                    });
                    result = Err(cause);
                }
            }
        }
    }

    fn plan(&self) -> Result<(Order, KVec<Lookup<'a>>), Cause> {
        let known = self.namespaces.nsids()?;
        let active = active::nsids(self.association, &known)?;
        // Gone ones give their identifiers back before new ones ask for them.
        for nsid in known {
            if active.binary_search(&nsid).is_err() {
                self.lose(nsid, &"it has gone");
            }
        }
        let window = KVec::with_capacity(WINDOW, GFP_KERNEL)?;
        Ok((Order::new(&active, self.namespaces)?, window))
    }

    /// Starts lookups until `window` is full or none is left.
    fn fill(&self, window: &mut KVec<Lookup<'a>>, order: &mut Order) {
        while window.len() < WINDOW {
            let Some(nsid) = self.wanted(window, order).or_else(|| order.next()) else {
                return;
            };
            // There is room, so this cannot fail.
            let _ =
                window.push_within_capacity(Lookup::start(self.association, self.namespaces, nsid));
        }
    }

    /// An NSID for which I/O waits, unless looking at it now would tell nothing new.
    fn wanted(&self, window: &[Lookup<'_>], order: &mut Order) -> Option<u32> {
        core::iter::from_fn(|| self.scanner.take_wanted()).find(|&nsid| {
            let path = self.namespaces.get(nsid);
            path.is_some_and(|disk| !disk.data().is_identified())
                && window.iter().all(|lookup| lookup.nsid != nsid)
                && order.take(nsid, self.scanner.has_request_after(self.request))
        })
    }

    /// Keeps a path that has not been identified, and tells whether that is new.
    fn strand(&self, path: &Path) -> bool {
        self.stranded.set(true);
        path.not_identified(
            self.association.epoch(),
            self.recovery.has_outlasted_fast_fail(),
        )
    }

    /// Acts on the answer that the volume of the path to `nsid`, if there is one, is not there.
    fn lose(&self, nsid: u32, why: &dyn Display) {
        let Some(path) = self.namespaces.get(nsid).map(|disk| disk.data().clone()) else {
            return;
        };
        let was_deleted = path.was_seen_on(self.association.epoch());
        // Without identifiers, the next volume with this NSID would pass for the deleted one.
        if self.may_remove || (was_deleted && path.head.ids.is_empty()) {
            return self.remove(nsid, why);
        }
        if was_deleted {
            path.mark_removed();
        }
        if self.strand(&path) {
            event!(
                pr_warn,
                self.controller,
                "waiting for namespace {nsid}: {why}"
            );
        }
    }

    fn remove(&self, nsid: u32, why: &dyn Display) {
        event!(
            pr_warn,
            self.controller,
            "not using namespace {nsid}: {why}"
        );
        self.namespaces.remove(nsid);
    }

    fn identify(&self, lookup: &mut Lookup<'_>) -> Result<NsInfo, Refusal> {
        let cause = match identify::describe(lookup) {
            Ok(ns) => return ns.ok_or(Refusal::Absent),
            Err(cause) if generic_only::applies_to(self.association, cause) => cause,
            Err(cause) => return Err(cause.into()),
        };
        let (ns, nsid) = (generic_only::describe(lookup)?, lookup.nsid);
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

    /// Checks a namespace that has a path. Gives it back if it has lost that and needs a new one.
    fn update_path(
        &self,
        lookup: &mut Lookup<'_>,
        changes: ChangeCount,
    ) -> Result<Option<NsInfo>, Refusal> {
        let (ns, epoch) = (self.identify(lookup)?, self.association.epoch());
        let disk = self.namespaces.get(ns.nsid).ok_or(Refusal::Absent)?;
        // What a target shows before it has shown the volume may not be its last word.
        let is_final = self.may_remove || disk.data().was_seen_on(epoch);
        match (disk.data().leads_to(&ns, epoch), ns.info.attributes.ready) {
            (true, false) if !is_final => self.lose(ns.nsid, &"it is not ready"),
            // While it is not ready, its I/O is retried.
            (true, _) => self.verify(&disk, &ns, changes)?,
            (false, _) if !is_final => self.lose(ns.nsid, &"it is another volume"),
            (false, _) => {
                event!(
                    pr_warn,
                    self.controller,
                    "namespace {} is now another volume",
                    ns.nsid
                );
                drop(disk);
                self.namespaces.remove(ns.nsid);
                return Ok(Some(ns));
            }
        }
        Ok(None)
    }

    fn use_new(&self, ns: &NsInfo, notices: u64) -> Result<(), Refusal> {
        // An event follows when it is ready.
        if !ns.info.attributes.ready {
            return Err(Refusal::Absent);
        }
        let disk = self.add_path(ns)?;
        // An event since the Identify commands has found no path to stop.
        if self.namespaces.notices() != notices {
            disk.data().mark_changed();
        }
        self.verify(&disk, ns, ChangeCount::default())
    }

    fn verify(&self, disk: &PathDisk, ns: &NsInfo, changes: ChangeCount) -> Result<(), Refusal> {
        let (association, format) = (self.association, &disk.data().head.format);
        let learnt = format.learn_effects(|| association.effects_of(ns.ids.csi));
        let verified = learnt
            .map_err(|cause| cause.errno())
            .and_then(|()| Path::verify(disk, &**association, ns, changes));
        Ok(verified.map_err(Cause::system("update a disk"))?)
    }

    // Inlined, it would take the frame of `run` past 2 KiB.
    #[inline(never)]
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
