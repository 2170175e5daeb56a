// SPDX-License-Identifier: GPL-2.0

//! The list of controllers, and what all of them share.

use super::{
    refusals::Refusals,
    Controller, //
};
use crate::{
    base::{
        Cause,
        UserOps, //
    },
    multipath::{
        ControllerState,
        Subsystems, //
    },
};
use kernel::{
    alloc::AllocError,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    debugfs,
    device::{
        Class,
        Device,
        Placement, //
    },
    nvme::core_names::{
        Instance,
        Instances, //
    },
    sysfs::Groups, //
};
use nvmeof_proto::{
    options,
    text::Nqn, //
};

/// The most controllers at once.
const MAX_CONTROLLERS: u32 = 4096;

/// How controllers appear to user space.
pub(crate) struct ControllerInterface {
    pub(crate) class: Arc<Class>,
    /// Gives the N of `nvmeN`.
    pub(crate) numbers: Arc<Instances>,
    pub(crate) attributes: Arc<Groups<Controller>>,
    pub(crate) ops: UserOps<Controller>,
    pub(crate) debugfs: Arc<debugfs::Root>,
    pub(crate) debugfs_files: &'static [debugfs::File<Controller>],
    /// The parent of every controller.
    pub(crate) root: Device<Refusals>,
}

#[pin_data]
pub(crate) struct Controllers {
    /// Who the host is when a request does not say.
    pub(crate) default_identity: KBox<options::Host>,
    pub(super) subsystems: Arc<Subsystems>,
    pub(crate) interface: ControllerInterface,
    /// By the N of `nvmeN`.
    #[pin]
    list: Mutex<RBTree<u32, Arc<Controller>>>,
}

impl Controllers {
    pub(crate) fn new(
        default_identity: KBox<options::Host>,
        subsystems: Arc<Subsystems>,
        interface: ControllerInterface,
    ) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            default_identity,
            subsystems,
            interface,
            list <- new_mutex!(RBTree::new()),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(super) fn take_number(&self) -> Result<Instance> {
        self.interface.numbers.take(0..=MAX_CONTROLLERS - 1)
    }

    /// A controller that cannot have a directory works all the same.
    pub(super) fn debugfs_directory(
        &self,
        controller: &Arc<Controller>,
    ) -> Option<debugfs::Directory<Controller>> {
        let (root, files) = (&self.interface.debugfs, self.interface.debugfs_files);
        debugfs::Directory::new(root, &**controller, files, controller).ok()
    }

    /// Lists `controller` and adds its device, unless it clashes with another. Runs without I/O.
    pub(super) fn insert(&self, controller: &Arc<Controller>) -> Result<(), Cause> {
        let (options, instance) = (&controller.config.options, controller.state.instance());
        let mut list = self.list.lock();
        let clashes =
            |other: &Arc<Controller>| other.config.options.host.clashes_with(&options.host);
        if self.default_identity.clashes_with(&options.host) || list.values().any(clashes) {
            return Err(Cause::Other(
                "hostnqn or hostid is in use with another partner",
                EINVAL,
            ));
        }
        let duplicates = |other: &Arc<Controller>| {
            other.config.options.duplicates(options) && !other.recovery.is_leaving()
        };
        let wants_own = options.duplicate_connect || options.discovery;
        if !wants_own && list.values().any(duplicates) {
            return Err(Cause::Other("already connected", EALREADY));
        }

        let node = RBTreeNodeReservation::new(GFP_KERNEL).map_err(|_| AllocError)?;
        let place = Placement {
            class: &self.interface.class,
            parent: Some(self.interface.root.get()),
            name: &**controller,
            minor: Some(instance),
        };
        controller.handles.add_device(|| {
            let device = Device::add(place, &self.interface.attributes, controller.clone());
            device.map_err(Cause::system("add the controller's device"))
        })?;
        list.insert(node.into_node(instance, controller.clone()));
        Ok(())
    }

    pub(super) fn remove(&self, controller: &Controller) {
        self.list.lock().remove(&controller.state.instance());
    }

    /// The controllers that `host` has in `subsystem`, or is connecting to it. Runs without I/O.
    pub(super) fn of_subsystem(
        &self,
        subsystem: &Nqn,
        host: &Nqn,
    ) -> Result<KVec<Arc<Controller>>> {
        let mut found = KVec::new();
        for controller in self.list.lock().values() {
            let (options, joined) = (
                &controller.config.options,
                controller.namespaces.subsystem(),
            );
            let nqn = joined.map_or(&options.nqn, |joined| &joined.info.subsystem);
            if nqn == subsystem && options.host.nqn == *host {
                found.push(controller.clone(), GFP_KERNEL)?;
            }
        }
        Ok(found)
    }

    /// The controller that `state` belongs to, unless it has been removed.
    pub(crate) fn find(&self, state: &ControllerState) -> Option<Arc<Controller>> {
        self.list.lock().get(&state.instance()).cloned()
    }
}
