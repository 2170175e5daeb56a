// SPDX-License-Identifier: GPL-2.0

//! A path's hold on its head, from before its disk is made until after that has gone.

use super::{
    Head,
    LINKS, //
};
use crate::path::PathDisk;
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The right to give a head one more path. The head stays while this exists.
pub(crate) struct HeadRef(pub(super) Arc<Head>);

impl HeadRef {
    pub(crate) fn head(&self) -> &Arc<Head> {
        &self.0
    }

    /// Lets the head use `disk`.
    pub(crate) fn attach(self, disk: Arc<PathDisk>) -> Result<PathLink> {
        let link = PathLink {
            disk,
            head_ref: self,
        };
        let head = link.head_ref.head();
        {
            let layout = head.layout.lock();
            head.paths.insert(link.disk.clone())?;
            head.link(&layout, &link.disk);
        }
        Ok(link)
    }
}

impl Drop for HeadRef {
    fn drop(&mut self) {
        self.0.put_ref();
    }
}

/// A path in its seat. Dropping it, which must be done without I/O, removes the path.
///
/// The path's disk holds the head's, so it goes first, and the head's worker is left with the last
/// reference.
pub(crate) struct PathLink {
    disk: Arc<PathDisk>,
    head_ref: HeadRef,
}

impl PathLink {
    /// Stops the head from using the path, ahead of its removal.
    pub(crate) fn withdraw(&self) {
        let head = self.head_ref.head();
        // Requests that are already on the disk must not reach what has taken the volume's place.
        self.disk.data().mark_removed();
        {
            let layout = head.layout.lock();
            if let Some(device) = layout
                .disk
                .as_ref()
                .and_then(|head_disk| head_disk.device())
            {
                device.unlink(Some(LINKS), self.disk.device());
            }
            head.paths.remove(&self.disk);
        }
        // The paths that disagreed with this one may now have their way.
        head.rescan_mismatched(self.disk.data());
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
    }
}
