// SPDX-License-Identifier: GPL-2.0

//! A head's generic node, `ngSnH`, and the way from a head to a path for users' commands.

use super::{
    Geometry,
    Head, //
};
use crate::{
    association::{
        view,
        Association, //
    },
    cause::{
        Cause,
        InWords, //
    },
    ioctl,
    path::{
        Path,
        PathDisk, //
    },
    uring, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    device::{
        self,
        Device,
        DeviceRef,
        Ioctl,
        Placement, //
    },
    ida::Id,
    uring::{
        Answer,
        UringCommand, //
    },
};
use nvmeof_proto::{
    effects::{
        Effects,
        EffectsLog, //
    },
    multipath::Prospect, //
};

/// The highest minor number.
const LAST_MINOR: u32 = (1 << 20) - 1;

/// How often a command that waits for a path looks again.
const SETTLE_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The fields are dropped in order, so the number is free only when the node has gone.
pub(super) struct Node {
    _device: Device<Head>,
    _minor: Id,
}

impl device::Operations for Head {
    fn ioctl(this: &Arc<Self>, call: &Ioctl) -> Result<i32> {
        ioctl::on_head(this, call)
    }

    fn uring_command(this: &Arc<Self>, command: &mut UringCommand<'_>) -> Result<Option<Answer>> {
        uring::on_head(this, command)
    }
}

impl Head {
    /// The disk is still of use if this fails.
    pub(super) fn add_node(self: &Arc<Self>, parent: DeviceRef<'_>) {
        let host = &self.subsystem.host;
        let node = host.generic_minors.take(0..=LAST_MINOR).and_then(|minor| {
            let (subsystem, head) = (self.subsystem.number.get(), self.number.get());
            let device = Device::add(
                Placement {
                    class: &host.generic_class,
                    parent: Some(parent),
                    name: &format_args!("ng{subsystem}n{head}"),
                    minor: Some(minor.get()),
                },
                &host.attributes.generic,
                self.clone(),
            );
            Ok(Node {
                _device: device?,
                _minor: minor,
            })
        });
        match node {
            Ok(node) => self.layout.lock().node = Some(node),
            Err(error) => log!(pr_err, self, "no generic node: {}", InWords(error)),
        }
    }

    pub(super) fn remove_node(&self) {
        let node = self.layout.lock().node.take();
        drop(node);
    }

    pub(crate) fn has_blocks(&self) -> bool {
        Geometry::from_bits(self.geometry_bits()).sectors != 0
    }

    /// Takes the effects of the namespace's commands from the first path to be verified.
    pub(crate) fn learn_effects(&self, association: &Association) -> Result<(), Cause> {
        if self.effects.as_ref().is_none() {
            self.effects.populate(association.effects_of(self.ids.csi)?);
        }
        Ok(())
    }

    pub(crate) fn effects_of(&self, opcode: u8) -> Effects {
        let log = self.effects.as_ref();
        log.and_then(|log| view::<EffectsLog>(log).ok())
            .map_or(Effects::default(), |log| log.of_io(opcode))
    }

    /// Runs `f` with the disk of `path`, unless that has been withdrawn. Its removal waits for `f`.
    pub(crate) fn with_disk_of<R>(
        &self,
        path: &Arc<Path>,
        f: impl FnOnce(&PathDisk) -> R,
    ) -> Option<R> {
        let paths = self.paths.read();
        let disk = paths.iter().find(|disk| Arc::ptr_eq(disk.data(), path));
        disk.map(|disk| f(&disk))
    }

    /// Sleeps a little if some path, or the path `only`, is connected and is just being checked or
    /// is paused. Tells whether one is, or is usable by now. Can be killed.
    pub(crate) fn let_paths_settle(&self, only: Option<&Arc<Path>>) -> Result<bool> {
        let promising = |path: &Arc<Path>| {
            let state = path.state();
            let is_undecided = match path.prospect() {
                Prospect::Hopeless => false,
                Prospect::Inaccessible => state.ana.is_none() || state.rank().is_some(),
                Prospect::Returning => true,
            };
            let is_wanted = only.is_none_or(|only| Arc::ptr_eq(only, path));
            (is_wanted && is_undecided).then(|| path.controller.live_association())?
        };
        let found = self.paths.read().iter().find_map(|d| promising(d.data()));
        match found.map(|association| association.pause(SETTLE_POLL_INTERVAL)) {
            Some(Err(cause)) if cause.errno() == EINTR => Err(EINTR),
            paused => Ok(paused.is_some()),
        }
    }

    /// As [`current_path`](Self::current_path), once pauses and checks have ended. Can be killed.
    pub(crate) fn await_path(&self) -> Result<Option<Arc<Path>>> {
        loop {
            let path = self.current_path();
            if path.is_some() || !self.let_paths_settle(None)? {
                return Ok(path);
            }
        }
    }
}
