// SPDX-License-Identifier: GPL-2.0

//! Keeping all I/O from a subsystem, for a command such as Format NVM.

use super::Subsystem;
use crate::{
    base::now,
    multipath::Volume, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Full, //
        },
        Arc,
    },
};
use kernel_ext::memalloc::with_noio;
use nvmeof_proto::time::Instant;

/// How often I/O is stopped for one command.
const MAX_DRAINS: u32 = 3;

/// No controller of the subsystem starts I/O while this exists, not even one that joins meanwhile.
pub(crate) struct Exclusive<'a>(&'a Subsystem);

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        self.0.exclusive_commands.fetch_sub(1, Full);
        self.0.members.lock().rescan_all();
    }
}

impl Subsystem {
    /// Stops new I/O, and waits until none is outstanding or in doubt. Apart from fences, each wait
    /// may take `limit`. Can be killed.
    pub(crate) fn exclude_io(&self, limit: Duration) -> Result<Exclusive<'_>> {
        // The retries of suspects need I/O, and draining can lose more writes.
        for _ in 0..MAX_DRAINS {
            self.wait_for_fences(limit)?;
            let exclusive = self.drain(now() + limit)?;
            if self.fenced_volume().is_none() {
                return Ok(exclusive);
            }
        }
        Err(EBUSY)
    }

    /// Waits for each volume in turn, as [`Volume::wait_for_fence`] does.
    pub(crate) fn wait_for_fences(&self, limit: Duration) -> Result {
        while let Some(volume) = self.fenced_volume() {
            volume.wait_for_fence(limit)?;
        }
        Ok(())
    }

    fn fenced_volume(&self) -> Option<Arc<Volume>> {
        let members = self.members.lock();
        let mut volumes = members.heads.values().flatten().map(|head| &head.volume);
        let fenced = volumes.find(|volume| volume.is_fenced()).cloned();
        fenced.or_else(|| self.registry.fenced_orphan(&self.info.subsystem))
    }

    fn drain(&self, deadline: Instant) -> Result<Exclusive<'_>> {
        self.exclusive_commands.fetch_add(1, Full);
        let (exclusive, mut controllers) = (Exclusive(self), KVec::new());
        with_noio(|| controllers.extend_from_slice(&self.members.lock().controllers, GFP_KERNEL))?;
        controllers
            .iter()
            .for_each(|member| member.ops().suspend_io());
        controllers
            .iter()
            .try_for_each(|member| member.ops().drain(deadline))?;
        Ok(exclusive)
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.exclusive_commands.load(Acquire) != 0
    }
}
