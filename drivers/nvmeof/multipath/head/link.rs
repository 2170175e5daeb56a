// SPDX-License-Identifier: GPL-2.0

//! A path's hold on its head, from before its disk is made until after that has gone.

use super::Head;
use crate::multipath::path::PathDisk;
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::nvme::fault_inject::FaultFiles;

/// The right to give a head one more path. The head stays while this exists.
pub(crate) struct HeadRef(pub(super) Arc<Head>);

impl HeadRef {
    pub(crate) fn head(&self) -> &Arc<Head> {
        &self.0
    }

    /// Lets the head use `disk`.
    pub(crate) fn attach(self, disk: Arc<PathDisk>) -> Result<PathLink> {
        let link = PathLink {
            _fault_files: disk.data().faults.add_files(&**disk.data()),
            disk,
            head_ref: self,
        };
        let head = link.head_ref.head();
        {
            let layout = head.disk.lock();
            head.paths.insert(link.disk.clone())?;
            head.link(&layout, &link.disk);
        }
        record!(link.data(), "added");
        Ok(link)
    }
}

impl Drop for HeadRef {
    fn drop(&mut self) {
        self.0.put_ref();
    }
}

/// A path that its head may use. Dropping it, which must be done without I/O, removes the path.
///
/// The path's disk holds the head's, so it goes first, and the head's worker is left with the last
/// reference.
pub(crate) struct PathLink {
    _fault_files: Option<FaultFiles>,
    disk: Arc<PathDisk>,
    head_ref: HeadRef,
}

impl PathLink {
    /// Stops the head from using the path, ahead of its removal.
    pub(crate) fn withdraw(&self) {
        let head = self.head_ref.head();
        // Requests that are already on the disk must not reach what has taken the namespace's
        // place.
        self.disk.data().mark_removed();
        {
            let layout = head.disk.lock();
            layout.unlink(&self.disk);
            head.paths.remove(&self.disk);
        }
        // With this path gone, the head may take the capacity or LBA size of another.
        head.paths
            .rescan_unlike(self.disk.data(), head.format.geometry());
        head.kick_requeue();
    }
}

impl Deref for PathLink {
    type Target = Arc<PathDisk>;

    fn deref(&self) -> &Arc<PathDisk> {
        &self.disk
    }
}

impl Drop for PathLink {
    fn drop(&mut self) {
        self.withdraw();
        event!(pr_info, self.data(), "removed");
    }
}
