// SPDX-License-Identifier: GPL-2.0

//! What a passthrough command may do, and so who may send it.

use crate::{
    command::{
        Command,
        Direction, //
    },
    opcode::{
        self,
        admin,
        cns,
        feature,
        nvm, //
    }, //
};
use zerocopy::little_endian::U32;

wire_struct! {
    /// The Commands Supported and Effects log. All zeros stands in where a controller has none.
    pub struct EffectsLog[4096] {
        /// The [`Effects`] of each admin opcode.
        pub admin: [U32; 256],
        /// The [`Effects`] of each I/O opcode.
        pub io: [U32; 256],
        /// Reserved.
        pub reserved: [u8; 2048],
    }
}

impl EffectsLog {
    /// Returns the effects of an admin command, with those that the specification implies.
    pub fn of_admin(&self, opcode: u8) -> Effects {
        let mut bits = entry(&self.admin, opcode);
        // Security Receive is marked exclusive against Security Send, not against I/O.
        if bits & Effects::RELAXATIONS != 0 || opcode == admin::SECURITY_RECEIVE {
            bits &= !Effects::EXCLUSIVE;
        }
        let destructive = Effects::CHANGES_BLOCKS | Effects::EXCLUSIVE;
        Effects(match opcode {
            admin::FORMAT_NVM => bits | destructive | Effects::CHANGES_NAMESPACE,
            admin::SANITIZE => bits | destructive,
            _ => bits,
        })
    }

    /// Returns the effects of an I/O command, with those that the specification implies.
    ///
    /// None is exclusive: it would wait for the queue that it is itself on to drain.
    pub fn of_io(&self, opcode: u8) -> Effects {
        let bits = entry(&self.io, opcode) & !Effects::EXCLUSIVE;
        Effects(match opcode {
            nvm::WRITE | nvm::WRITE_ZEROES | nvm::WRITE_UNCORRECTABLE => {
                bits | Effects::CHANGES_BLOCKS
            }
            _ => bits,
        })
    }
}

fn entry(table: &[U32; 256], opcode: u8) -> u32 {
    table.get(usize::from(opcode)).map_or(0, |bits| bits.get())
}

/// One command's entry in the [`EffectsLog`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects(pub u32);

impl Effects {
    /// The command is supported.
    pub const SUPPORTED: u32 = 1 << 0;
    /// It may change the contents of blocks.
    pub const CHANGES_BLOCKS: u32 = 1 << 1;
    /// It may change a namespace's size or format.
    pub const CHANGES_NAMESPACE: u32 = 1 << 2;
    /// It may add or remove namespaces.
    pub const CHANGES_INVENTORY: u32 = 1 << 3;
    /// It may change the controller's capabilities.
    pub const CHANGES_CONTROLLER: u32 = 1 << 4;
    const RELAXATIONS: u32 = 0b11 << 14;
    const EXCLUSIVE: u32 = 0b111 << 16;
    /// UUID selection and scope, which describe the command and are not effects.
    const DESCRIPTIVE: u32 = !0 << 19;

    /// Returns whether I/O must be frozen while the command runs.
    pub const fn is_exclusive(self) -> bool {
        self.0 & Self::EXCLUSIVE != 0
    }

    /// Returns whether what `command` does could undo a later command, were it to run late.
    pub fn needs_fence(self, command: &Command) -> bool {
        command.direction() != Direction::ToHost || self.changes_volumes()
    }

    /// Returns whether the command may change what namespaces hold, or which there are.
    pub const fn changes_volumes(self) -> bool {
        self.0 & Self::CHANGES_BLOCKS != 0 || self.needs_scan() || self.is_exclusive()
    }

    /// Returns whether the namespaces must be scanned afterwards.
    pub const fn needs_scan(self) -> bool {
        self.0 & (Self::CHANGES_NAMESPACE | Self::CHANGES_INVENTORY) != 0
    }

    /// Returns whether what Identify Controller said may be stale afterwards.
    pub const fn changes_controller(self) -> bool {
        self.0 & Self::CHANGES_CONTROLLER != 0
    }
}

/// The descriptor through which a command arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opened {
    /// It is open for writing.
    pub for_writing: bool,
    /// It is a partition, whose bounds passthrough would escape.
    pub partition: bool,
}

/// Who may send a command. Everyone else gets `EACCES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// Whoever could open the descriptor.
    Anyone,
    /// Those with `CAP_SYS_ADMIN`.
    Administrator,
    /// Nobody: the command would change state that the driver manages.
    Nobody,
}

impl Permission {
    /// Rules on a command for the admin queue.
    pub fn for_admin(command: &Command, opened: Opened) -> Self {
        let [selector, ..] = command.cdw10.to_bytes();
        match (command.opcode, selector) {
            (
                admin::SET_FEATURES,
                feature::NUMBER_OF_QUEUES
                | feature::HOST_BEHAVIOR
                | feature::HOST_MEMORY_BUFFER
                | feature::AUTONOMOUS_POWER_STATES,
            ) => Self::Nobody,
            (
                admin::IDENTIFY,
                cns::NAMESPACE
                | cns::CONTROLLER
                | cns::COMMAND_SET_NAMESPACE
                | cns::COMMAND_SET_CONTROLLER
                | cns::INDEPENDENT_NAMESPACE,
            ) if !opened.partition => Self::Anyone,
            _ => Self::Administrator,
        }
    }

    /// Rules on a command for an I/O queue, given [`EffectsLog::of_io`].
    pub fn for_io(command: &Command, effects: Effects, opened: Opened) -> Self {
        let standard = command.opcode != opcode::FABRICS && command.opcode < nvm::VENDOR_START;
        let ordinary =
            effects.0 & !(Effects::CHANGES_BLOCKS | Effects::DESCRIPTIVE) == Effects::SUPPORTED;
        let writes =
            command.direction() == Direction::ToTarget || effects.0 & Effects::CHANGES_BLOCKS != 0;
        if standard && ordinary && !opened.partition && (opened.for_writing || !writes) {
            Self::Anyone
        } else {
            Self::Administrator
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::FromZeros;
    use Permission::*;

    const READER: Opened = Opened {
        for_writing: false,
        partition: false,
    };
    const WRITER: Opened = Opened {
        for_writing: true,
        partition: false,
    };
    const PARTITION: Opened = Opened {
        for_writing: true,
        partition: true,
    };

    #[test]
    fn known_effects_apply_without_a_log() {
        let log = EffectsLog::new_zeroed();
        let format = log.of_admin(admin::FORMAT_NVM);
        assert!(format.is_exclusive() && format.needs_scan());
        assert!(log.of_admin(admin::SANITIZE).is_exclusive());
        assert_eq!(log.of_admin(admin::IDENTIFY), Effects(0));
    }

    #[test]
    fn only_real_exclusion_freezes_io() {
        let mut log = EffectsLog::new_zeroed();
        log.admin.fill(0x2_0001.into());
        log.io.fill(0x2_0001.into());
        log.admin[0xc1] = 0x2_4001.into();
        assert!(log.of_admin(0xc0).is_exclusive());
        assert!(!log.of_admin(0xc1).is_exclusive());
        assert!(!log.of_admin(admin::SECURITY_RECEIVE).is_exclusive());
        assert!(!log.of_io(nvm::READ).is_exclusive());
    }

    #[test]
    fn only_pure_reads_need_no_fence() {
        let needs = |opcode, bits| Effects(bits).needs_fence(&Command::new(opcode, 1));
        assert!(!needs(nvm::READ, Effects::SUPPORTED));
        assert!(needs(0x82, Effects::CHANGES_BLOCKS));
        assert!(needs(nvm::WRITE, 0) && needs(nvm::WRITE_ZEROES, 0));
    }

    #[test]
    fn admin_permissions() {
        for cns in 0..=u8::MAX {
            let identify = Command::identify(cns, 1, 0);
            let open = Permission::for_admin(&identify, READER) == Anyone;
            assert_eq!(open, [0, 1, 5, 6, 8].contains(&cns), "{cns}");
            assert_eq!(Permission::for_admin(&identify, PARTITION), Administrator);
        }
        for feature in 0..=u8::MAX {
            let mut set = Command::set_features(feature, 0);
            set.cdw10 |= 1 << 31;
            let managed = [0x07, 0x0c, 0x0d, 0x16].contains(&feature);
            for opened in [WRITER, PARTITION] {
                let expected = if managed { Nobody } else { Administrator };
                assert_eq!(Permission::for_admin(&set, opened), expected, "{feature}");
            }
        }
    }

    #[test]
    fn io_permissions() {
        for (opcode, entry, opened, expected) in [
            (nvm::READ, 0x01, READER, Anyone),
            (nvm::READ, 0xfff8_0001, READER, Anyone),
            (nvm::READ, 0x00, WRITER, Administrator),
            (nvm::READ, 0x05, WRITER, Administrator),
            (nvm::READ, 0x21, WRITER, Administrator),
            (nvm::READ, 0x01, PARTITION, Administrator),
            (nvm::WRITE, 0x01, WRITER, Anyone),
            (nvm::WRITE, 0x01, READER, Administrator),
            (nvm::WRITE_ZEROES, 0x01, READER, Administrator),
            (nvm::RESERVATION_ACQUIRE, 0x01, READER, Administrator),
            (0x7f, 0x01, WRITER, Administrator),
            (0x82, 0x01, WRITER, Administrator),
        ] {
            let mut log = EffectsLog::new_zeroed();
            log.io.fill(U32::new(entry));
            let permission =
                Permission::for_io(&Command::new(opcode, 1), log.of_io(opcode), opened);
            assert_eq!(permission, expected, "{opcode:#x} {entry:#x} {opened:?}");
        }
    }
}
