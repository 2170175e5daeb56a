// SPDX-License-Identifier: GPL-2.0

//! Keeping all I/O from a subsystem, for a command such as Format NVM.

use super::Subsystem;
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Full, //
    },
};
use kernel_ext::memalloc::with_noio;
use nvmeof_proto::time::Instant;

/// No controller of the subsystem starts I/O while this exists, not even one that joins meanwhile.
pub(crate) struct Exclusive<'a>(&'a Subsystem);

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        self.0.exclusive_commands.fetch_sub(1, Full);
        self.0.members.lock().rescan_all();
    }
}

impl Subsystem {
    /// Stops new I/O, and waits for the rest until `deadline`. Can be killed.
    pub(crate) fn exclude_io(&self, deadline: Instant) -> Result<Exclusive<'_>> {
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
