// SPDX-License-Identifier: GPL-2.0

//! A controller's devices and debugfs directories, which refer back to it until they are removed.

use super::{
    temperatures::Temperatures,
    Controller, //
};
use crate::base::Cause;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex,
        UniqueArc, //
    },
};
use kernel_ext::{
    debugfs::Directory,
    device::Device,
    hwmon::Hwmon,
    nvme::fault_inject::FaultFiles, //
};

struct Inner {
    device: Option<Arc<Device<Controller>>>,
    hwmon: Option<Hwmon<Temperatures>>,
    debugfs: (Option<Directory<Controller>>, Option<FaultFiles>),
}

/// Removing one waits for the callbacks that use it, so that happens with the mutex released.
#[pin_data]
pub(super) struct Handles {
    #[pin]
    inner: Mutex<Inner>,
}

impl Handles {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            inner <- new_mutex!(Inner { device: None, hwmon: None, debugfs: (None, None) }),
        })
    }

    /// A write to the new device's files can start a work item, whose [`device`](Self::device) then
    /// waits for `add` to return. Runs without I/O.
    pub(super) fn add_device(
        &self,
        add: impl FnOnce() -> Result<Device<Controller>, Cause>,
    ) -> Result<(), Cause> {
        let room = UniqueArc::new_uninit(GFP_KERNEL)?;
        let mut inner = self.inner.lock();
        inner.device = Some(room.write(add()?).into());
        Ok(())
    }

    pub(super) fn device(&self) -> Option<Arc<Device<Controller>>> {
        self.inner.lock().device.clone()
    }

    pub(super) fn add_hwmon(&self, hwmon: Hwmon<Temperatures>) {
        self.inner.lock().hwmon = Some(hwmon);
    }

    pub(super) fn remove_device(&self) {
        let child = self.inner.lock().hwmon.take();
        drop(child);
        let device = self.inner.lock().device.take();
        drop(device);
    }

    pub(super) fn add_debugfs(
        &self,
        own: Option<Directory<Controller>>,
        faults: Option<FaultFiles>,
    ) {
        self.inner.lock().debugfs = (own, faults);
    }

    pub(super) fn remove_debugfs(&self) {
        let directories = core::mem::take(&mut self.inner.lock().debugfs);
        drop(directories);
    }
}
