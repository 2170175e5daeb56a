// SPDX-License-Identifier: GPL-2.0

//! A controller's device and debugfs directory, which refer back to it until they are removed.

use super::Controller;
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
    device::Device, //
};

struct Inner {
    device: Option<Arc<Device<Controller>>>,
    debugfs: Option<Directory<Controller>>,
}

/// Removing either waits for the callbacks that use it, so that happens with the mutex released.
#[pin_data]
pub(super) struct Handles {
    #[pin]
    inner: Mutex<Inner>,
}

impl Handles {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            inner <- new_mutex!(Inner { device: None, debugfs: None }),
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

    pub(super) fn remove_device(&self) {
        let device = self.inner.lock().device.take();
        drop(device);
    }

    pub(super) fn add_debugfs(&self, directory: Option<Directory<Controller>>) {
        self.inner.lock().debugfs = directory;
    }

    pub(super) fn remove_debugfs(&self) {
        let directory = self.inner.lock().debugfs.take();
        drop(directory);
    }
}
