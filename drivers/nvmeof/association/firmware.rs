// SPDX-License-Identifier: GPL-2.0

//! Firmware activation, during which a controller answers only for its properties.

use super::Association;
use crate::{
    cause::Cause,
    controller::Pause,
    now, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use nvmeof_proto::{
    firmware::active_revision,
    registers::{
        ControllerStatus,
        Property, //
    },
    time::millis, //
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// While this exists no I/O starts, and what is outstanding does not time out.
pub(super) struct Activation<'a> {
    association: &'a Association,
    _pause: Pause<'a>,
}

impl Drop for Activation<'_> {
    fn drop(&mut self) {
        self.association.activating.store(false, Relaxed);
    }
}

impl Association {
    /// Any context.
    pub(crate) fn is_activating(&self) -> bool {
        self.activating.load(Relaxed)
    }

    /// Waits until the controller runs commands again, or fails the association.
    pub(super) fn sit_out_activation(&self) -> Activation<'_> {
        let controller = &self.controller;
        self.activating.store(true, Relaxed);
        let activation = Activation {
            association: self,
            _pause: controller.pause(),
        };
        log_limited!(pr_info, controller, "the target is activating firmware");
        if let Err(cause) = self.wait_until_processing() {
            self.fail(cause);
        }
        activation
    }

    fn wait_until_processing(&self) -> Result<(), Cause> {
        let info = &self.identity.as_ref().ok_or(Cause::CLOSED)?.info;
        let limit = Some(millis(info.activation_time_ms)).filter(|time| !time.is_zero());
        let deadline = now() + limit.unwrap_or(self.controller.admin_timeout());
        loop {
            // Only an answer to a question that was asked too late shows that the time is up.
            let is_late = now() > deadline;
            // CAST: The property has 32 bits.
            let status = ControllerStatus(self.property(Property::Status)? as u32);
            if status.is_fatal() {
                return Err(Cause::Other("the firmware activation failed", EIO));
            } else if !status.is_paused() {
                return Ok(());
            } else if is_late {
                return Err(Cause::Timeout("the firmware activation"));
            }
            self.pause(POLL_INTERVAL)?;
        }
    }

    /// Takes in the Firmware Slot Information log.
    pub(super) fn note_firmware(&self, log: &[u8]) {
        let controller = &self.controller;
        match active_revision(log) {
            Some(revision) => {
                controller.set_firmware(revision);
                log_limited!(pr_info, controller, "the firmware is now {revision}");
            }
            None => log_limited!(pr_info, controller, "the new firmware waits for a reset"),
        }
    }
}
