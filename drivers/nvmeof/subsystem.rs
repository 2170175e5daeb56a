// SPDX-License-Identifier: GPL-2.0

//! A subsystem: the controllers that reach the same namespaces, and the heads of those.
//!
//! This is where paths are joined. Two lead to one head only if the NSID, every identifier and the
//! block size agree. Anything in between is refused, and the path that was there first stays.

mod exclusive;

pub(crate) use self::exclusive::Exclusive;

use crate::{
    association::ControllerIdentity,
    attributes::show,
    cause::Cause,
    controller::Controller,
    head::{
        Head,
        HeadRef, //
    },
    host::Host,
    path::NsInfo, //
};
use core::{
    fmt,
    mem,
    time::Duration, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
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
        Placement, //
    },
    ida::{
        Id,
        Ida, //
    },
    nvme::params,
    sysfs::{
        Attribute,
        Group, //
    },
    wait::WaitQueue, //
};
use nvmeof_proto::{
    identify::{
        ControllerInfo,
        NamespaceIds, //
    },
    multipath::Policy, //
};

/// How long a leaving controller waits for the disks that it was the last path to.
const DISK_REMOVAL_TIME: Duration = Duration::from_secs(5);

/// The identifiers of every namespace that has a head, each with its kind.
#[derive(Default)]
pub(crate) struct Claims(RBTree<(u8, [u8; 16]), ()>);

impl Claims {
    fn keys(ids: &NamespaceIds) -> impl Iterator<Item = (u8, [u8; 16])> + Clone {
        let eui64 = ids
            .eui64
            .map(|id| u128::from(u64::from_be_bytes(id.0)).to_be_bytes());
        let all = [ids.uuid.map(|id| id.0), ids.nguid.map(|id| id.0), eui64];
        (0..).zip(all).filter_map(|(kind, id)| Some((kind, id?)))
    }

    fn claim(&mut self, ids: &NamespaceIds) -> Result<(), Cause> {
        if Self::keys(ids).any(|key| self.0.get(&key).is_some()) {
            return Err(conflict("another namespace has one of its identifiers"));
        }
        let insert = |key| self.0.try_create_and_insert(key, (), GFP_KERNEL).map(drop);
        let claimed = Self::keys(ids).try_for_each(insert);
        claimed
            .inspect_err(|_| self.release(ids))
            .map_err(Cause::system("add a namespace"))
    }

    fn release(&mut self, ids: &NamespaceIds) {
        for key in Self::keys(ids) {
            self.0.remove(&key);
        }
    }
}

fn conflict(text: &'static str) -> Cause {
    Cause::Other(text, EEXIST)
}

#[derive(Default)]
struct Members {
    device: Option<Arc<Device<Subsystem>>>,
    controllers: KVec<Arc<Controller>>,
    /// By NSID. One NSID has several if they are private, or while a replaced volume lingers.
    heads: RBTree<u32, KVec<Arc<Head>>>,
    /// Heads that are no longer listed, and whose disks have yet to go.
    departing: usize,
    /// Whether a namespace has been refused a head since the controllers were last told to scan.
    refused_some: bool,
}

impl Members {
    fn revisit_refusals(&mut self) {
        if mem::take(&mut self.refused_some) {
            self.controllers.iter().for_each(Controller::rescan);
        }
    }

    /// Checks that `controller`, which `info` describes, can be told from the others.
    fn check_id(&self, controller: &Arc<Controller>, info: &ControllerInfo) -> Result<(), Cause> {
        let others = self
            .controllers
            .iter()
            .filter(|other| !Arc::ptr_eq(other, controller));
        for id in others.filter_map(|other| other.current_id()) {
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
    pub(crate) host: Arc<Host>,
    /// That of its first controller.
    pub(crate) number: Arc<Id>,
    /// What its first controller said.
    pub(crate) info: ControllerInfo,
    pub(crate) head_numbers: Arc<Ida>,
    pub(crate) firmware: crate::attributes::Revision,
    policy: Atomic<u32>,
    exclusive_commands: Atomic<u32>,
    #[pin]
    members: Mutex<Members>,
    #[pin]
    departures: WaitQueue,
}

impl Subsystem {
    /// Adds `controller` to the subsystem that it describes. Runs without I/O.
    pub(crate) fn join(
        controller: &Arc<Controller>,
        info: &ControllerInfo,
    ) -> Result<Arc<Self>, Cause> {
        let mut registry = controller.host.registry.lock();
        // All discovery subsystems may have the same NQN.
        let same =
            |known: &&Arc<Self>| !info.is_discovery && known.info.subsystem == info.subsystem;
        if let Some(known) = registry.subsystems.iter().find(same) {
            known.admit(controller, info)?;
            return Ok(known.clone());
        }
        registry.subsystems.reserve(1, GFP_KERNEL)?;
        let new = Self::new(controller, info).map_err(Cause::system("add the subsystem"))?;
        new.admit(controller, info)
            .inspect_err(|_| drop(new.device_taken()))?;
        registry.subsystems.push(new.clone(), GFP_KERNEL)?;
        Ok(new)
    }

    fn new(first: &Controller, info: &ControllerInfo) -> Result<Arc<Self>> {
        let host = &first.host;
        let init = try_pin_init!(Self {
            host: host.clone(),
            number: first.number.clone(),
            info: info.clone(),
            head_numbers: Ida::new()?,
            firmware: crate::attributes::Revision::new(info.firmware),
            policy: Atomic::new(params::iopolicy()),
            exclusive_commands: Atomic::new(0),
            members <- new_mutex!(Members::default()),
            departures <- WaitQueue::new(),
        });
        let this = Arc::try_pin_init(init, GFP_KERNEL)?;
        let place = Placement {
            class: &host.subsystem_class,
            parent: None,
            name: &*this,
            minor: None,
        };
        let device = Device::add(place, &host.attributes.subsystem, this.clone())?;
        this.members.lock().device = Some(Arc::new(device, GFP_KERNEL)?);
        Ok(this)
    }

    fn admit(&self, controller: &Arc<Controller>, info: &ControllerInfo) -> Result<(), Cause> {
        let mut members = self.members.lock();
        members.check_id(controller, info)?;
        members.controllers.reserve(1, GFP_KERNEL)?;
        let (ours, theirs) = members
            .device
            .as_ref()
            .zip(controller.device())
            .ok_or(Cause::CLOSED)?;
        ours.get()
            .link_to(None, theirs.get())
            .map_err(Cause::system("link the controller"))?;
        Ok(members.controllers.push(controller.clone(), GFP_KERNEL)?)
    }

    /// Checks the new ID of a controller that has reconnected.
    pub(crate) fn check_id(
        &self,
        controller: &Arc<Controller>,
        info: &ControllerInfo,
    ) -> Result<(), Cause> {
        self.members.lock().check_id(controller, info)
    }

    /// Takes out a controller that has no paths left. Runs without I/O.
    pub(crate) fn leave(self: &Arc<Self>, controller: &Arc<Controller>) {
        // A disk can be held up by writes behind a fence, and then goes later by itself.
        let settled = || (self.members.lock().departing == 0).then_some(());
        let _ = self.departures.wait_for(DISK_REMOVAL_TIME, settled);
        {
            let mut members = self.members.lock();
            members
                .controllers
                .retain(|other| !Arc::ptr_eq(other, controller));
            if let Some((ours, theirs)) = members.device.as_ref().zip(controller.device()) {
                ours.get().unlink(None, theirs.get());
            }
        }
        self.dissolve_if_empty();
    }

    fn dissolve_if_empty(self: &Arc<Self>) {
        let mut registry = self.host.registry.lock();
        let members = self.members.lock();
        if members.controllers.is_empty() && members.heads.is_empty() && members.departing == 0 {
            drop(members);
            registry
                .subsystems
                .retain(|other| !Arc::ptr_eq(other, self));
            drop(self.device_taken());
        }
    }

    pub(crate) fn device(&self) -> Option<Arc<Device<Self>>> {
        self.members.lock().device.clone()
    }

    fn device_taken(&self) -> Option<Arc<Device<Self>>> {
        self.members.lock().device.take()
    }

    #[inline]
    pub(crate) fn policy(&self) -> Policy {
        Policy::from_number(self.policy.load(Relaxed))
    }

    /// Finds or makes the head for a new path of `controller`. A conflict has the errno `EEXIST`.
    /// Runs without I/O.
    pub(crate) fn ref_for(
        self: &Arc<Self>,
        controller: &Controller,
        identity: &ControllerIdentity,
        ns: &NsInfo,
    ) -> Result<HeadRef, Cause> {
        let mut registry = self.host.registry.lock();
        let mut members = self.members.lock();
        let head_ref = self.find_head(
            &mut registry.claims,
            &mut members,
            controller,
            (identity, ns),
        );
        members.refused_some |= head_ref
            .as_ref()
            .is_err_and(|cause| cause.errno() == EEXIST);
        head_ref
    }

    fn find_head(
        self: &Arc<Self>,
        claims: &mut Claims,
        members: &mut Members,
        controller: &Controller,
        (identity, ns): (&ControllerIdentity, &NsInfo),
    ) -> Result<HeadRef, Cause> {
        let listed = members.heads.get(&ns.nsid).map_or(&[][..], |heads| heads);
        let shared = ns.info.attributes.shared;
        let mut outdated = None;
        for head in listed {
            let same_ids = head.ids == ns.ids && (shared || !ns.ids.is_empty());
            if same_ids {
                match head.objection_to(ns) {
                    None => return head.ref_for(controller, shared).map_err(conflict),
                    Some(_) if head.is_pathless() => outdated = Some(head.clone()),
                    Some(objection) => return Err(conflict(objection)),
                }
            } else if (shared || head.shared) && head.has_verified_path() {
                return Err(conflict("another path reports other identifiers for it"));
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
        let node =
            kernel::rbtree::RBTreeNodeReservation::new(GFP_KERNEL).map_err(|_| failed(ENOMEM))?;
        claims.claim(&ns.ids)?;
        let head_ref = Head::create(self, identity, ns);
        let head_ref = head_ref
            .inspect_err(|_| claims.release(&ns.ids))
            .map_err(&failed)?;
        // The room was reserved above.
        let _ = heads.push_within_capacity(head_ref.head().clone());
        members.heads.insert(node.into_node(ns.nsid, heads));
        Ok(head_ref)
    }

    /// Removes `head` if `is_due`, which is asked while no path can join. Runs without I/O.
    pub(crate) fn retire_if(&self, head: &Arc<Head>, is_due: impl FnOnce() -> bool) {
        let mut registry = self.host.registry.lock();
        let mut members = self.members.lock();
        if is_due() {
            self.unlist(&mut registry.claims, &mut members, head);
        }
    }

    fn unlist(&self, claims: &mut Claims, members: &mut Members, head: &Arc<Head>) {
        if let Some(heads) = members.heads.get_mut(&head.nsid) {
            heads.retain(|other| !Arc::ptr_eq(other, head));
            if heads.is_empty() {
                members.heads.remove(&head.nsid);
            }
        }
        claims.release(&head.ids);
        members.departing += 1;
        head.retire();
        members.revisit_refusals();
    }

    /// Has refused namespaces tried again, now that a path has gone.
    pub(crate) fn revisit_refusals(&self) {
        self.members.lock().revisit_refusals();
    }

    /// Notes that the disk of a retired head has gone. Runs without I/O.
    pub(crate) fn head_departed(self: &Arc<Self>) {
        self.members.lock().departing -= 1;
        self.dissolve_if_empty();
        self.departures.wake_all();
    }
}

impl fmt::Display for Subsystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvme-subsys{}", self.number.get())
    }
}

impl device::Operations for Subsystem {}

pub(crate) const ATTRIBUTES: &[Group<Subsystem>] = &[(
    None,
    &[
        Attribute::read_only(c"subsysnqn", |s, out| show(out, s.info.subsystem)),
        Attribute::read_only(c"model", |s, out| show(out, s.info.model)),
        Attribute::read_only(c"serial", |s, out| show(out, s.info.serial)),
        Attribute::read_only(c"firmware_rev", |s, out| show(out, s.firmware.get())),
        Attribute::read_only(c"subsystype", |s, out| {
            show(
                out,
                if s.info.is_discovery {
                    "discovery"
                } else {
                    "nvm"
                },
            )
        }),
        Attribute::read_write(
            c"iopolicy",
            |s, out| show(out, s.policy().name()),
            |s, text| {
                Policy::parse(text)
                    .map(|new| s.policy.store(new as u32, Relaxed))
                    .ok_or(EINVAL)
            },
        ),
    ],
)];
