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
pub(crate) struct Seat(pub(super) Arc<Head>);

impl Seat {
    pub(crate) fn head(&self) -> &Arc<Head> {
        &self.0
    }

    /// Lets the head use `disk`.
    pub(crate) fn attach(self, disk: Arc<PathDisk>) -> Result<Attachment> {
        let attachment = Attachment { disk, seat: self };
        let head = attachment.seat.head();
        {
            let layout = head.layout.lock();
            head.paths.insert(attachment.disk.clone())?;
            head.link(&layout, &attachment.disk);
        }
        Ok(attachment)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.vacate_seat();
    }
}

/// A path in its seat. Dropping it, which must be done without I/O, removes the path.
///
/// The path's disk holds the head's, so it goes first, and the head's worker is left with the last
/// reference.
pub(crate) struct Attachment {
    disk: Arc<PathDisk>,
    seat: Seat,
}

impl Attachment {
    /// Stops the head from using the path, ahead of its removal.
    pub(crate) fn withdraw(&self) {
        let head = self.seat.head();
        // Requests that are already on the disk must not reach what has taken the volume's place.
        self.disk.data().disown();
        {
            let layout = head.layout.lock();
            if let Some(device) = layout.disk.as_ref().and_then(|upper| upper.device()) {
                device.unlink(Some(LINKS), self.disk.device());
            }
            head.paths.remove(&self.disk);
        }
        // The paths that disagreed with this one may now have their way.
        head.rescan_misfits(self.disk.data());
        head.reconsider();
    }
}

impl Deref for Attachment {
    type Target = Arc<PathDisk>;

    fn deref(&self) -> &Arc<PathDisk> {
        &self.disk
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.withdraw();
    }
}
