// SPDX-License-Identifier: GPL-2.0

//! Setting up and taking down what the whole module shares.

use super::{
    debugfs,
    ioctl,
    names,
    sysfs::{
        CONTROLLER_ATTRIBUTES,
        HEAD_ATTRIBUTES,
        PATH_ATTRIBUTES,
        ROOT_ATTRIBUTES,
        SUBSYSTEM_ATTRIBUTES, //
    },
    uring, //
};
use crate::{
    base::{
        Cause,
        Removed,
        UserOps,
        Workqueues, //
    },
    controller::{
        ControllerInterface,
        Controllers,
        Refusals, //
    },
    multipath::{
        SubsystemInterface,
        Subsystems, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    debugfs::{
        Directory,
        Root, //
    },
    device::{
        Class,
        Device,
        Placement, //
    },
    module::{
        wait_for_last_user,
        ModuleNotifier, //
    },
    nvme::{
        core_names::Names,
        params, //
    },
    published::Global,
    sysfs::Groups,
    system::random_uuid, //
};
use nvmeof_proto::{
    options,
    text::Uuid, //
};

static HOST: Global<Host> = Global::empty();

/// The module's one instance of shared state.
pub(super) struct Host {
    pub(super) workqueues: Arc<Workqueues>,
    pub(super) controllers: Arc<Controllers>,
    refusals: Arc<Refusals>,
    _removed: Directory<Removed>,
}

impl Host {
    fn new(names: Names) -> Result<Arc<Self>> {
        let refusals = Refusals::new()?;
        let root = Placement {
            class: &Class::new(c"nvme-fabrics")?,
            parent: None,
            name: &"ctl",
            minor: None,
        };
        let root = Device::add(root, &Groups::new(ROOT_ATTRIBUTES)?, refusals.clone())?;
        let workqueues = Workqueues::new()?;
        let (directory, removed) = (Root::new(c"nvmeof")?, Removed::new()?);
        let _removed = Directory::new(&directory, &"removed", debugfs::REMOVED_FILES, &removed)?;
        let subsystems = SubsystemInterface {
            removed,
            subsystem_class: names.subsystems,
            generic_class: names.generic,
            subsystem_attributes: Groups::new(SUBSYSTEM_ATTRIBUTES)?,
            head_attributes: Groups::new(HEAD_ATTRIBUTES)?,
            path_attributes: Groups::new(PATH_ATTRIBUTES)?,
            generic_attributes: Groups::new(&[])?,
            head_ops: UserOps {
                ioctl: |head, call| ioctl::on_head(head, call),
                uring_command: |head, ring| uring::on_head(head, ring),
            },
        };
        let subsystems = Subsystems::new(subsystems, workqueues.clone())?;
        let controllers = ControllerInterface {
            class: names.controllers,
            numbers: names.instances,
            attributes: Groups::new(CONTROLLER_ATTRIBUTES)?,
            ops: UserOps {
                ioctl: ioctl::on_controller,
                uring_command: uring::on_controller,
            },
            debugfs: directory,
            debugfs_files: debugfs::FILES,
            root,
        };
        let identity = KBox::new(options::Host::from_id(Uuid(random_uuid())), GFP_KERNEL)?;
        let host = Self {
            workqueues,
            controllers: Controllers::new(identity, subsystems, controllers)?,
            refusals,
            _removed,
        };
        Ok(Arc::new(host, GFP_KERNEL)?)
    }

    /// The host, while the module is loaded.
    pub(super) fn get() -> Result<Arc<Self>> {
        HOST.get().ok_or(ENODEV)
    }

    /// Says why a request to connect failed.
    pub(super) fn report_refusal(&self, cause: Cause, request: Option<&options::ConnectOptions>) {
        self.refusals
            .report(self.controllers.interface.root.get(), cause, request);
    }
}

/// Keeps the host published for as long as the module is loaded.
pub(crate) struct Registration {
    host: Arc<Host>,
    /// Dropped last, when the names are free again.
    _notifier: ModuleNotifier,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        let (names, notifier) = names::claim()?;
        params::follow_core()?;
        let host = Host::new(names)?;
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
        self.host.workqueues.drain();
        wait_for_last_user();
    }
}
