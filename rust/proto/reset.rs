// SPDX-License-Identifier: GPL-2.0

//! Cross-Controller Reset (TP8028), by which one controller of a subsystem stops another.

use crate::{
    command::{
        Command,
        LogRequest, //
    },
    identify::IdentifyController,
    opcode::{
        admin,
        log, //
    },
};
use zerocopy::{
    little_endian::U16,
    FromBytes, //
};

/// In the command's result: the controller has stopped already.
pub const RESULT_DONE: u64 = 1 << 0;

/// In the LSP of the log: remove the entries that have ended.
pub const LOG_REMOVE_ENDED: u8 = 1 << 0;

/// Reads the whole log, and keeps it from filling up.
pub const LOG_REQUEST: LogRequest = LogRequest {
    log: log::CROSS_CONTROLLER_RESET,
    nsid: 0,
    csi: 0,
    specific: LOG_REMOVE_ENDED,
    retain_event: false,
    offset: 0,
    len: 4096,
};

wire_struct! {
    /// An entry of the log. The entries follow a header of this size, which starts with their
    /// count.
    pub struct LogEntry[8] {
        /// The controller that is reset.
        pub cntlid: U16,
        /// Its instance.
        pub ciu: u8,
        /// Reserved.
        pub reserved: u8,
        /// Another controller through which to try, or FFFFh.
        pub alternate: U16,
        /// [`UNDER_WAY`](Self::UNDER_WAY), [`DONE`](Self::DONE), or else it has failed.
        pub state: u8,
        /// Flags that the host does not use.
        pub flags: u8,
    }
}

impl LogEntry {
    /// In `state`: the controller may still run commands.
    pub const UNDER_WAY: u8 = 0;
    /// In `state`: the controller has stopped.
    pub const DONE: u8 = 1;
}

/// One instance of a controller. A later one with the same CNTLID has another CIU and CIRN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// CNTLID.
    pub cntlid: u16,
    /// CIU, which is 0 if the controller cannot be reset.
    pub ciu: u8,
    /// CIRN.
    pub cirn: u64,
}

impl Instance {
    /// Reads it from Identify Controller.
    pub fn of(raw: &IdentifyController) -> Self {
        let [_, ciu, a, b, c, d, e, f, g, h, ..] = raw.unused134;
        Self {
            cntlid: raw.cntlid.get(),
            ciu,
            cirn: u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        }
    }

    /// Writes CIU and CIRN to Identify Controller, with `limit` as CCRL.
    pub fn describe(self, limit: u8, raw: &mut IdentifyController) {
        raw.unused134[1] = self.ciu;
        raw.unused134[2..10].copy_from_slice(&self.cirn.to_le_bytes());
        raw.unused1807[0] = limit;
    }

    /// The command that resets it, to be sent to another controller.
    pub fn command(self) -> Command {
        // CAST: The halves of CIRN.
        Command {
            cdw10: (u32::from(self.cntlid) | (u32::from(self.ciu) << 16)).into(),
            cdw12: (self.cirn as u32).into(),
            cdw13: ((self.cirn >> 32) as u32).into(),
            ..Command::new(admin::CROSS_CONTROLLER_RESET, 0)
        }
    }

    /// The instance that `command` names.
    pub fn named_by(command: &Command) -> Self {
        let [low, high, ciu, _] = command.cdw10.to_bytes();
        Self {
            cntlid: u16::from_le_bytes([low, high]),
            ciu,
            cirn: u64::from(command.cdw12.get()) | (u64::from(command.cdw13.get()) << 32),
        }
    }

    /// Whether `log` says that its reset has succeeded.
    pub fn is_done_in(self, log: &[u8]) -> bool {
        let count = log.first_chunk().map_or(0, |n| u16::from_le_bytes(*n));
        let entries = log.chunks_exact(LogEntry::SIZE).skip(1).take(count.into());
        entries
            .filter_map(|bytes| LogEntry::ref_from_bytes(bytes).ok())
            .filter(|entry| entry.cntlid == self.cntlid && entry.ciu == self.ciu)
            .any(|entry| entry.state == LogEntry::DONE)
    }
}

/// Whether a controller takes the command, as its CCRL says.
pub fn is_offered(raw: &IdentifyController) -> bool {
    raw.unused1807[0] != 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    const INSTANCE: Instance = Instance {
        cntlid: 0x0102,
        ciu: 3,
        cirn: 0x0807_0605_0403_0201,
    };

    #[test]
    fn the_fields_are_where_tp8028_has_them() {
        let mut bytes = [0; 4096];
        (bytes[78], bytes[79], bytes[135], bytes[1807]) = (2, 1, 3, 4);
        bytes[136..144].copy_from_slice(&[1, 2, 3, 4, 5, 6, 7, 8]);
        let raw = IdentifyController::ref_from_bytes(&bytes).unwrap();
        assert_eq!((Instance::of(raw), is_offered(raw)), (INSTANCE, true));

        let command = INSTANCE.command();
        assert_eq!(command.opcode, 0x38);
        assert_eq!(
            command.as_bytes()[40..56],
            [2, 1, 3, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]
        );
        assert_eq!(Instance::named_by(&command), INSTANCE);
    }

    #[test]
    fn only_a_counted_entry_of_this_instance_that_is_done_counts() {
        let is_done = |count, ciu, state| {
            let header = [count, 0, 0, 0, 0, 0, 0, 0];
            INSTANCE.is_done_in(&[header, [2, 1, ciu, 0, 0xff, 0xff, state, 0]].concat())
        };
        assert!(is_done(1, 3, 1) && is_done(200, 3, 1));
        assert!(!is_done(0, 3, 1) && !is_done(1, 4, 1) && !is_done(1, 3, 0) && !is_done(1, 3, 2));
    }
}
