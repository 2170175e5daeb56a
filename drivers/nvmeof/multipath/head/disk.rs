// SPDX-License-Identifier: GPL-2.0

//! A head's gendisk and generic node, from hidden to visible to removed.

use super::{
    generic::GenericNode,
    Head, //
};
use crate::multipath::path::PathDisk;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex,
        MutexGuard, //
    },
};
use kernel_ext::{
    block::{
        HeadDisk,
        Limits, //
    },
    device::DeviceRef, //
};

/// The directory in sysfs that links to the paths.
pub(crate) const PATH_LINKS: &CStr = c"multipath";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visibility {
    /// No path has been usable yet.
    Hidden,
    /// The disk is being added, or could not be.
    Appearing,
    /// The disk is in sysfs, with a link to each path.
    Visible,
}

/// What changes as paths come and go.
pub(super) struct Layout {
    /// Until the head is retired and its worker removes it.
    disk: Option<Arc<HeadDisk<Head>>>,
    node: Option<GenericNode>,
    limits: Limits,
    /// The largest append that every path takes. That in `limits` may be larger.
    common_append_sectors: u32,
    visibility: Visibility,
}

impl Layout {
    pub(super) fn disk(&self) -> Option<Arc<HeadDisk<Head>>> {
        self.disk.clone()
    }

    pub(super) fn set_limits(&mut self, mut limits: Limits) -> Result {
        // A path that has gone may have left writes in its volatile write cache.
        limits.write_cache |= self.limits.write_cache;
        let disk = self.disk.as_ref().ok_or(ENODEV)?;
        if let Some((zones, before)) = limits.zones.as_mut().zip(self.limits.zones) {
            self.common_append_sectors = zones.max_append_sectors;
            // Whoever has the disk open may have read the limit, and cannot split an append.
            if !disk.openers().is_empty() {
                zones.max_append_sectors = zones.max_append_sectors.max(before.max_append_sectors);
            }
        }
        if limits != self.limits {
            disk.set_limits(limits)?;
            self.limits = limits;
        }
        Ok(())
    }

    /// Lowers the limit on appends to that of every path, unless the disk is open.
    pub(super) fn settle_append_limit(&mut self) -> Result {
        let mut limits = self.limits;
        if let Some(zones) = &mut limits.zones {
            zones.max_append_sectors = self.common_append_sectors;
        }
        self.set_limits(limits)
    }

    pub(super) fn set_visible(&mut self) {
        self.visibility = Visibility::Visible;
    }

    fn device(&self) -> Option<DeviceRef<'_>> {
        self.disk.as_ref()?.device()
    }

    /// Links to `path` in sysfs, if the disk is visible.
    pub(super) fn link(&self, path: &PathDisk) -> Result {
        let visible = self
            .device()
            .filter(|_| self.visibility == Visibility::Visible);
        visible.map_or(Ok(()), |from| from.link_to(Some(PATH_LINKS), path.device()))
    }

    pub(super) fn unlink(&self, path: &PathDisk) {
        if let Some(from) = self.device() {
            from.unlink(Some(PATH_LINKS), path.device());
        }
    }
}

#[pin_data]
pub(crate) struct Disk {
    /// Whether `visibility` is `Hidden`, so that `RequeueWork` need not take the mutex.
    hidden: AtomicFlag,
    /// Whether user space has yet to hear that a path is back.
    path_returned: AtomicFlag,
    #[pin]
    layout: Mutex<Layout>,
}

impl Disk {
    pub(super) fn new(limits: &Limits) -> impl PinInit<Self> + use<'_> {
        pin_init!(Self {
            hidden: AtomicFlag::new(true),
            path_returned: AtomicFlag::new(false),
            layout <- new_mutex!(Layout {
                disk: None,
                node: None,
                limits: *limits,
                common_append_sectors: limits.zones.map_or(0, |zones| zones.max_append_sectors),
                visibility: Visibility::Hidden,
            }),
        })
    }

    /// Keeps paths from joining or leaving, and the limits from changing.
    pub(super) fn lock(&self) -> MutexGuard<'_, Layout> {
        self.layout.lock()
    }

    /// The disk refers back to its head, until [`remove`](Self::remove).
    pub(super) fn install(&self, disk: Arc<HeadDisk<Head>>) {
        self.lock().disk = Some(disk);
    }

    pub(crate) fn get(&self) -> Option<Arc<HeadDisk<Head>>> {
        self.lock().disk()
    }

    pub(super) fn is_hidden(&self) -> bool {
        self.hidden.load(Relaxed)
    }

    /// Tells whether the caller is the first to try.
    pub(super) fn begin_adding(&self) -> bool {
        let mut layout = self.lock();
        let is_first = layout.visibility == Visibility::Hidden;
        if is_first {
            layout.visibility = Visibility::Appearing;
            self.hidden.store(false, Relaxed);
        }
        is_first
    }

    pub(super) fn keep_node(&self, node: GenericNode) {
        self.lock().node = Some(node);
    }

    pub(super) fn note_path_returned(&self) {
        self.path_returned.store(true, Relaxed);
    }

    pub(super) fn take_path_returned(&self) -> bool {
        self.path_returned.xchg(false, Relaxed)
    }

    /// Removes the node and the disk, and tells whether this call did. `del_gendisk` can wait for
    /// I/O, so the mutex is released first.
    pub(super) fn remove(&self) -> bool {
        let node = self.lock().node.take();
        drop(node);
        let disk = self.lock().disk.take();
        disk.is_some()
    }
}
