// SPDX-License-Identifier: GPL-2.0

//! The Commands Supported and Effects log of each I/O command set.

use super::identified::Identified;
use crate::{
    base::Cause,
    transport::Data, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use nvmeof_proto::{
    command::LogRequest,
    effects::EffectsLog,
    opcode::{
        csi,
        log, //
    },
};

#[pin_data]
pub(super) struct EffectsLogs {
    /// Those that the scan has needed, each with its CSI.
    #[pin]
    by_command_set: Mutex<KVec<(u8, Arc<Data>)>>,
}

impl EffectsLogs {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            by_command_set <- new_mutex!(KVec::new()),
        })
    }

    /// The [`EffectsLog`] of `command_set`, which all of its namespaces share. Only the scan asks.
    pub(super) fn get(
        &self,
        association: &Identified,
        command_set: u8,
    ) -> Result<Arc<Data>, Cause> {
        let mut known = self.by_command_set.lock();
        if let Some((_, log)) = known.iter().find(|(set, _)| *set == command_set) {
            return Ok(log.clone());
        }
        let log = Arc::new(read(association, command_set)?, GFP_KERNEL)?;
        known.push((command_set, log.clone()), GFP_KERNEL)?;
        Ok(log)
    }
}

/// Without a log no command is known to be harmless, and only an administrator may send any.
fn read(association: &Identified, command_set: u8) -> Result<Data, Cause> {
    let identity = association.identity();
    let mut effects = Data::from_elem(0, EffectsLog::SIZE, GFP_KERNEL)?;
    if command_set == csi::NVM {
        effects.copy_from_slice(identity.effects()?.as_bytes());
    } else if identity.info.has_effects_log {
        match association.read_log(LogRequest {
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
