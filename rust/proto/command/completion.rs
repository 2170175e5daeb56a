// SPDX-License-Identifier: GPL-2.0

//! A target's answer to a command.

use super::split;
use crate::status::Status;
use zerocopy::little_endian::{
    U16,
    U64, //
};

wire_struct! {
    /// A completion queue entry (Base Specification 2.2, section 4.2).
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct Completion[16] {
        /// The command's result. Most commands define only the low 32 bits.
        pub result: U64,
        /// How far the target has consumed the submission queue (SQHD).
        pub sq_head: U16,
        /// The queue that the command came on.
        pub sq_id: U16,
        /// The command that has completed.
        pub command_id: U16,
        /// The status, above the phase bit.
        pub status: U16,
    }
}

impl Completion {
    /// Returns a completion whose queue fields are zero.
    #[inline]
    pub fn new(command_id: u16, status: Status, result: u64) -> Self {
        Self {
            result: result.into(),
            command_id: command_id.into(),
            status: status.to_wire().into(),
            ..Self::default()
        }
    }

    /// Returns the status.
    #[inline]
    pub fn status(&self) -> Status {
        Status::from_wire(self.status.get())
    }

    /// Returns the low dword of the result.
    #[inline]
    pub fn result32(&self) -> u32 {
        split(self.result.get()).0
    }

    /// Returns how many queue pairs a request for a number of queues was granted.
    pub fn granted_queues(&self) -> u32 {
        let result = self.result32();
        (result & 0xffff).min(result >> 16) + 1
    }

    /// Decodes the result of a Connect command that succeeded.
    pub fn connected(&self) -> Connected {
        let [low, high, auth, ..] = self.result.to_bytes();
        Connected {
            controller_id: u16::from_le_bytes([low, high]),
            needs_authentication: auth & 0b110 != 0,
            needs_secure_channel: auth & 0b100 != 0,
        }
    }
}

/// What a target says when it accepts a Connect command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connected {
    /// The controller that the queue belongs to.
    pub controller_id: u16,
    /// The host must authenticate before it uses the queue.
    pub needs_authentication: bool,
    /// Authentication must go on to set up TLS (secure concatenation).
    pub needs_secure_channel: bool,
}
