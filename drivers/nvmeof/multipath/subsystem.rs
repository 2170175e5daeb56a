// SPDX-License-Identifier: GPL-2.0

//! A subsystem: the controllers that reach the same namespaces, and the heads of those.
//!
//! This is where paths are joined. Two lead to one head only if the NSID, every identifier and the
//! block size agree. Anything in between is refused, and the path that was there first stays.

mod exclusive;

pub(crate) use self::exclusive::Exclusive;

use super::{
    claims::Claims,
    controller_state::ControllerState,
    head::{
        Head,
        HeadRef, //
    },
    ns_info::NsInfo,
    ops::ControllerRef,
    subsystems::Subsystems, //
};
use crate::base::{
    Cause,
    Revision, //
};
use core::{
    fmt,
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
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    device::{
        self,
        Device,
        DeviceRef,
        Placement, //
    },
    ida::Ida,
    nvme::{
        core_names::Instance,
        params, //
    },
    wait::WaitQueue, //
};
use nvmeof_proto::{
    host::multipath::Policy,
    identify::ControllerInfo, //
};

/// How long a leaving controller waits for the disks that it was the last path to.
const DISK_REMOVAL_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Members {
    device: Option<Arc<Device<Subsystem>>>,
    controllers: KVec<ControllerRef>,
    /// By NSID. One NSID has several if they are private, or while a replaced namespace lingers.
    heads: RBTree<u32, KVec<Arc<Head>>>,
    /// Heads that are no longer listed, and whose disks have yet to go.
    departing: usize,
    /// Whether a namespace has been refused a head since the controllers were last told to scan.
    refused_some: bool,
}

impl Members {
    fn rescan_all(&self) {
        self.controllers
            .iter()
            .for_each(|member| member.ops().rescan());
    }

    fn revisit_refusals(&mut self) {
        if mem::take(&mut self.refused_some) {
            self.rescan_all();
        }
    }

    /// Checks that `controller`, which `info` describes, has a CNTLID of its own, and CMIC allows
    /// it. A reconnect is not checked: a node that restarts may hand out an ID of its partner's.
    fn check_id(&self, controller: &ControllerRef, info: &ControllerInfo) -> Result<(), Cause> {
        let others = self.controllers.iter().filter(|other| *other != controller);
        for id in others.filter_map(|other| other.ops().cntlid()) {
            if id == info.id {
                return Err(Cause::Other(
                    "the subsystem already has this controller ID",
                    EINVAL,
                ));
            } else if !info.multi_controller {
                return Err(Cause::Other(
                    "the subsystem allows only one controller",
                    EINVAL,
                ));
            }
        }
        Ok(())
    }
}

#[pin_data]
pub(crate) struct Subsystem {
    pub(super) registry: Arc<Subsystems>,
    /// That of its first controller.
    pub(super) number: Arc<Instance>,
    /// What its first controller said.
    pub(crate) info: ControllerInfo,
    pub(super) head_numbers: Arc<Ida>,
    pub(crate) firmware: Revision,
    policy: Atomic<u32>,
    exclusive_commands: Atomic<u32>,
    #[pin]
    members: Mutex<Members>,
    /// Held to drain a path, so that two users cannot each drain the last but one.
    #[pin]
    pub(crate) draining: Mutex<()>,
    #[pin]
    departures: WaitQueue,
}

impl Subsystem {
    pub(super) fn new(
        registry: &Arc<Subsystems>,
        first: &ControllerState,
        info: &ControllerInfo,
    ) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            registry: registry.clone(),
            number: first.number().clone(),
            info: info.clone(),
            head_numbers: Ida::new()?,
            firmware: Revision::new(info.firmware),
            policy: Atomic::new(params::iopolicy()),
            exclusive_commands: Atomic::new(0),
            members <- new_mutex!(Members::default()),
            draining <- new_mutex!(()),
            departures <- WaitQueue::new(),
        });
        let this = Arc::try_pin_init(init, GFP_KERNEL)?;
        let place = Placement {
            class: &registry.interface.subsystem_class,
            parent: None,
            name: &*this,
            minor: None,
        };
        let device = Device::add(
            place,
            &registry.interface.subsystem_attributes,
            this.clone(),
        )?;
        this.members.lock().device = Some(Arc::new(device, GFP_KERNEL)?);
        Ok(this)
    }

    pub(super) fn admit(
        &self,
        controller: &ControllerRef,
        device: DeviceRef<'_>,
        info: &ControllerInfo,
    ) -> Result<(), Cause> {
        let mut members = self.members.lock();
        members.check_id(controller, info)?;
        members.controllers.reserve(1, GFP_KERNEL)?;
        let ours = members.device.as_ref().ok_or(Cause::CLOSED)?;
        ours.get()
            .link_to(None, device)
            .map_err(Cause::system("link the controller"))?;
        Ok(members.controllers.push(controller.clone(), GFP_KERNEL)?)
    }

    /// Takes out a controller that has no paths left. Runs without I/O.
    pub(crate) fn leave(self: &Arc<Self>, controller: &ControllerRef, device: DeviceRef<'_>) {
        // A disk can be held up by writes behind a fence, and then goes later by itself.
        let settled = || (self.members.lock().departing == 0).then_some(());
        let _ = self.departures.wait_for(DISK_REMOVAL_TIME, settled);
        {
            let mut members = self.members.lock();
            members.controllers.retain(|other| other != controller);
            if let Some(ours) = &members.device {
                ours.get().unlink(None, device);
            }
        }
        self.registry.remove_if_empty(self);
    }

    pub(super) fn is_empty(&self) -> bool {
        let members = self.members.lock();
        members.controllers.is_empty() && members.heads.is_empty() && members.departing == 0
    }

    pub(super) fn device(&self) -> Option<Arc<Device<Self>>> {
        self.members.lock().device.clone()
    }

    pub(super) fn remove_device(&self) {
        // Removal waits for sysfs callbacks, so the lock is released first.
        let device = self.members.lock().device.take();
        drop(device);
    }

    #[inline]
    pub(crate) fn policy(&self) -> Policy {
        Policy::from_number(self.policy.load(Relaxed))
    }

    pub(crate) fn set_policy(&self, policy: Policy) {
        self.policy.store(policy as u32, Relaxed);
    }

    /// Finds or makes the head for a new path of `controller`, unless there is a
    /// [`Cause::Conflict`]. Runs without I/O.
    pub(crate) fn head_for(
        self: &Arc<Self>,
        controller: &ControllerRef,
        ns: &NsInfo,
    ) -> Result<HeadRef, Cause> {
        self.registry.with_claims(|claims| {
            let mut members = self.members.lock();
            let found = self.find_head(claims, &mut members, controller, ns);
            members.refused_some |= matches!(found, Err(Cause::Conflict(_)));
            found
        })
    }

    fn find_head(
        self: &Arc<Self>,
        claims: &mut Claims,
        members: &mut Members,
        controller: &ControllerRef,
        ns: &NsInfo,
    ) -> Result<HeadRef, Cause> {
        let listed = members.heads.get(&ns.nsid).map_or(&[][..], |heads| heads);
        let shared = ns.info.attributes.shared;
        let mut outdated = None;
        for head in listed {
            let same_ids = head.ids == ns.ids && (shared || !ns.ids.is_empty());
            if same_ids {
                match head.format.objection_to(ns) {
                    None => return head.get_ref(controller, shared).map_err(Cause::Conflict),
                    Some(_) if head.requeue.is_pathless() => outdated = Some(head.clone()),
                    Some(objection) => return Err(Cause::Conflict(objection)),
                }
            } else if (shared || head.shared) && head.paths.has_verified() {
                return Err(Cause::Conflict(
                    "another path reports other identifiers for it",
                ));
            }
        }
        if let Some(head) = outdated {
            self.unlist(claims, members, &head);
        }

        let failed = Cause::system("add a namespace");
        let mut heads = KVec::new();
        heads.extend_from_slice(
            members.heads.get(&ns.nsid).map_or(&[], |heads| heads),
            GFP_KERNEL,
        )?;
        heads.reserve(1, GFP_KERNEL)?;
        let node = RBTreeNodeReservation::new(GFP_KERNEL).map_err(|_| failed(ENOMEM))?;
        claims.claim(&ns.ids)?;
        let head_ref = Head::create(self, ns);
        let head_ref = head_ref
            .inspect_err(|_| claims.release(&ns.ids))
            .map_err(&failed)?;
        // The room was reserved above.
        let _ = heads.push_within_capacity(head_ref.head().clone());
        members.heads.insert(node.into_node(ns.nsid, heads));
        Ok(head_ref)
    }

    /// Removes `head` if `is_due`, which is asked while no path can join. Runs without I/O.
    pub(super) fn retire_if(&self, head: &Arc<Head>, is_due: impl FnOnce() -> bool) {
        self.registry.with_claims(|claims| {
            let mut members = self.members.lock();
            if is_due() {
                self.unlist(claims, &mut members, head);
            }
        });
    }

    fn unlist(&self, claims: &mut Claims, members: &mut Members, head: &Arc<Head>) {
        if let Some(heads) = members.heads.get_mut(&head.nsid) {
            heads.retain(|other| !Arc::ptr_eq(other, head));
            if heads.is_empty() {
                members.heads.remove(&head.nsid);
            }
        }
        claims.release(&head.ids);
        if self.registry.orphan(&head.volume).is_err() {
            log!(
                pr_err,
                head,
                "no memory: a new disk will not know of the fence"
            );
        }
        members.departing += 1;
        head.retire();
        members.revisit_refusals();
    }

    /// Has refused namespaces tried again, now that a path has gone.
    pub(super) fn revisit_refusals(&self) {
        self.members.lock().revisit_refusals();
    }

    /// Notes that the disk of a retired head has gone. Runs without I/O.
    pub(super) fn head_departed(self: &Arc<Self>) {
        self.members.lock().departing -= 1;
        self.registry.remove_if_empty(self);
        self.departures.wake_all();
    }
}

impl fmt::Display for Subsystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvme-subsys{}", self.number.get())
    }
}

impl device::Operations for Subsystem {}
