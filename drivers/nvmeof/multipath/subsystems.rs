// SPDX-License-Identifier: GPL-2.0

//! The list of subsystems, and what all of them share.

use super::{
    claims::Claims,
    head::Head,
    ops::ControllerRef,
    path::Path,
    subsystem::Subsystem,
    volume::Volume, //
};
use crate::base::{
    Cause,
    Removed,
    UserOps,
    Workqueues, //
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
    device::{
        Class,
        DeviceRef, //
    },
    ida::Ida,
    memalloc::with_reserves,
    sysfs::Groups, //
};
use nvmeof_proto::{
    identify::{
        ControllerInfo,
        NamespaceIds, //
    },
    text::Nqn,
};

/// How subsystems, heads and paths appear to user space.
pub(crate) struct SubsystemInterface {
    pub(crate) subsystem_class: Arc<Class>,
    pub(crate) generic_class: Arc<Class>,
    pub(crate) subsystem_attributes: Arc<Groups<Subsystem>>,
    pub(crate) head_attributes: Arc<Groups<Head>>,
    pub(crate) path_attributes: Arc<Groups<Path>>,
    pub(crate) generic_attributes: Arc<Groups<Head>>,
    pub(crate) removed: Arc<Removed>,
    /// For head disks and generic nodes.
    pub(crate) head_ops: UserOps<Head>,
}

#[derive(Default)]
struct List {
    subsystems: KVec<Arc<Subsystem>>,
    claims: Claims,
}

#[pin_data]
pub(crate) struct Subsystems {
    pub(crate) interface: SubsystemInterface,
    pub(super) workqueues: Arc<Workqueues>,
    pub(super) generic_minors: Arc<Ida>,
    #[pin]
    list: Mutex<List>,
    /// The volumes that were fenced when their heads were retired.
    #[pin]
    orphans: Mutex<KVec<Arc<Volume>>>,
}

impl Subsystems {
    pub(crate) fn new(
        interface: SubsystemInterface,
        workqueues: Arc<Workqueues>,
    ) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            interface,
            workqueues,
            generic_minors: Ida::new()?,
            list <- new_mutex!(List::default()),
            orphans <- new_mutex!(KVec::new()),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    /// Adds `controller`, whose directory is `device`, to the subsystem that `info` describes. Runs
    /// without I/O.
    pub(crate) fn join(
        self: &Arc<Self>,
        controller: &ControllerRef,
        device: DeviceRef<'_>,
        info: &ControllerInfo,
    ) -> Result<Arc<Subsystem>, Cause> {
        let mut list = self.list.lock();
        // All discovery subsystems may have the same NQN.
        let same =
            |known: &&Arc<Subsystem>| !info.is_discovery && known.info.subsystem == info.subsystem;
        if let Some(known) = list.subsystems.iter().find(same) {
            known.admit(controller, device, info)?;
            return Ok(known.clone());
        }
        list.subsystems.reserve(1, GFP_KERNEL)?;
        let new = Subsystem::new(self, controller, info);
        let new = new.map_err(Cause::system("add the subsystem"))?;
        new.admit(controller, device, info)
            .inspect_err(|_| new.remove_device())?;
        list.subsystems.push(new.clone(), GFP_KERNEL)?;
        Ok(new)
    }

    pub(super) fn remove_if_empty(&self, subsystem: &Arc<Subsystem>) {
        let mut list = self.list.lock();
        if subsystem.is_empty() {
            list.subsystems
                .retain(|other| !Arc::ptr_eq(other, subsystem));
            subsystem.remove_device();
        }
    }

    /// The volume for a new head. Runs without I/O.
    pub(super) fn volume(&self, nqn: &Nqn, name: (u32, NamespaceIds)) -> Result<Arc<Volume>> {
        let mut orphans = self.orphans.lock();
        orphans.retain(|volume| volume.is_fenced());
        match orphans.iter().find(|volume| volume.is(nqn, name)) {
            Some(volume) => Ok(volume.clone()),
            None => Volume::new(nqn, name, &self.workqueues.requeue),
        }
    }

    /// Keeps the volume of a head that is retired for the next head, if it is fenced.
    pub(super) fn orphan(&self, volume: &Arc<Volume>) -> Result {
        let mut orphans = self.orphans.lock();
        orphans.retain(|other| other.is_fenced() && !Arc::ptr_eq(other, volume));
        if volume.is_fenced() {
            with_reserves(|| orphans.push(volume.clone(), GFP_KERNEL))?;
        }
        Ok(())
    }

    /// A volume of the subsystem `nqn` that has no head, and is still fenced.
    pub(super) fn fenced_orphan(&self, nqn: &Nqn) -> Option<Arc<Volume>> {
        let orphans = self.orphans.lock();
        let is_wanted = |volume: &&Arc<Volume>| volume.subsystem == *nqn && volume.is_fenced();
        orphans.iter().find(is_wanted).cloned()
    }

    /// Runs `f` while no head can be made or retired in any subsystem.
    pub(super) fn with_claims<R>(&self, f: impl FnOnce(&mut Claims) -> R) -> R {
        f(&mut self.list.lock().claims)
    }
}
