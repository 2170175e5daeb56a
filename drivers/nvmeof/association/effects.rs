// SPDX-License-Identifier: GPL-2.0

//! The effects of each command set's I/O commands.

use super::{
    Association,
    Data, //
};
use crate::cause::Cause;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use nvmeof_proto::{
    command::LogRequest,
    effects::EffectsLog,
    opcode::{
        csi,
        log, //
    },
};

impl Association {
    /// The [`EffectsLog`] of `command_set`, which all of its namespaces share. Only the scan asks.
    pub(crate) fn effects_of(&self, command_set: u8) -> Result<Arc<Data>, Cause> {
        let mut known = self.effects.lock();
        if let Some((_, log)) = known.iter().find(|(set, _)| *set == command_set) {
            return Ok(log.clone());
        }
        let log = Arc::new(self.read_effects(command_set)?, GFP_KERNEL)?;
        known.push((command_set, log.clone()), GFP_KERNEL)?;
        Ok(log)
    }

    /// Without a log no command is known to be harmless, and only an administrator may send any.
    fn read_effects(&self, command_set: u8) -> Result<Data, Cause> {
        let identity = self.identity.as_ref().ok_or(Cause::CLOSED)?;
        let mut effects = Data::from_elem(0, EffectsLog::SIZE, GFP_KERNEL)?;
        if command_set == csi::NVM {
            effects.copy_from_slice(identity.effects()?.as_bytes());
        } else if identity.info.has_effects_log {
            match self.read_log(LogRequest {
                log: log::COMMAND_EFFECTS,
                csi: command_set,
                len: EffectsLog::SIZE as u32,
                ..Default::default()
            }) {
                Err(Cause::Command(..)) => {}
                read => effects = read?,
            }
        }
        Ok(effects)
    }
}
