// SPDX-License-Identifier: GPL-2.0

//! An association whose controller has been identified.

use super::{
    Association,
    Oddity, //
};
use crate::{
    base::{
        now,
        Cause, //
    },
    transport::{
        view,
        Data,
        TransferLimits, //
    },
};
use core::{
    ops::Deref,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use nvmeof_proto::{
    command::Reply,
    effects::EffectsLog,
    identify::{
        ControllerInfo,
        NvmLimits, //
    },
    registers::{
        Capabilities,
        ControllerStatus,
        Property, //
    },
    reset::Instance,
    temperature,
    time::millis,
};

/// What an association has learnt about its controller.
pub(crate) struct ControllerIdentity {
    pub(crate) info: ControllerInfo,
    pub(crate) capabilities: Capabilities,
    pub(crate) nvm: NvmLimits,
    /// Whether VS or CAP, and not VER alone, says that Identify has descriptor lists.
    pub(crate) promises_descriptors: bool,
    pub(super) instance: Instance,
    /// Whether it takes Cross-Controller Reset.
    pub(super) offers_reset: bool,
    /// Whether it has the Timestamp feature.
    pub(super) has_timestamp: bool,
    /// RTD3E.
    pub(super) shutdown_time: Duration,
    pub(crate) temperatures: temperature::Limits,
    /// Whether it has Flexible Data Placement.
    pub(super) offers_placement: bool,
    /// The transport's limits, lowered to MDTS.
    pub(crate) transfer: TransferLimits,
    /// The entries of each I/O queue.
    pub(crate) io_entries: u16,
    /// Whether queues for polled I/O were asked for.
    pub(crate) polling: bool,
    pub(super) effects: Data,
}

impl ControllerIdentity {
    pub(crate) fn effects(&self) -> Result<&EffectsLog, Cause> {
        view(&self.effects)
    }
}

/// A counted reference to an association, with its [`ControllerIdentity`].
#[derive(Clone)]
pub(crate) struct Identified {
    association: Arc<Association>,
    identity: Arc<ControllerIdentity>,
}

impl Identified {
    /// Gives `None` until [`Association::open_admin`] has run Identify Controller.
    pub(crate) fn new(association: &Arc<Association>) -> Option<Self> {
        Some(Self {
            identity: association.identity.as_ref()?.clone(),
            association: association.clone(),
        })
    }

    pub(crate) fn identity(&self) -> &Arc<ControllerIdentity> {
        &self.identity
    }

    pub(crate) fn association(&self) -> &Arc<Association> {
        &self.association
    }

    /// The Commands Supported and Effects log for the CSI `command_set`.
    pub(crate) fn effects_of(&self, command_set: u8) -> Result<Arc<Data>, Cause> {
        self.effects.get(self, command_set)
    }

    /// Has `send` run a user's Set Features that sets KATO to `milliseconds`.
    pub(crate) fn change_keep_alive(
        &self,
        milliseconds: u32,
        send: impl FnOnce() -> Result<Reply>,
    ) -> Result<Reply> {
        self.keep_alive.change(self, milliseconds, send)
    }

    /// Waits until CSTS.PP is clear, for MTFA or else the admin timeout (section 3.11).
    pub(crate) fn wait_for_activation(&self) -> Result<(), Cause> {
        let info = &self.identity.info;
        let limit = Some(millis(info.activation_time_ms)).filter(|time| !time.is_zero());
        let deadline = now() + limit.unwrap_or(self.config.admin_timeout());
        loop {
            // Only a Property Get that was sent after the deadline shows that the time is up.
            let is_late = now() > deadline;
            let status = match self.property(Property::Status) {
                Err(cause @ Cause::Command(..)) => {
                    self.tolerate(Oddity::StatusRefused, format_args!("{cause}"));
                    return Ok(());
                }
                // CAST: The property has 32 bits.
                status => ControllerStatus(status? as u32),
            };
            if status.is_fatal() {
                return Err(Cause::Other("the firmware activation failed", EIO));
            } else if !status.is_paused() {
                return Ok(());
            } else if is_late {
                return Err(Cause::Timeout("the firmware activation"));
            }
            self.waiter.sleep(ACTIVATION_POLL_INTERVAL)?;
        }
    }
}

const ACTIVATION_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Deref for Identified {
    type Target = Association;

    fn deref(&self) -> &Association {
        &self.association
    }
}
