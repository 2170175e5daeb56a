// SPDX-License-Identifier: GPL-2.0

//! Reservations: the commands that change them, and the report of who holds what (Base
//! Specification 2.2, section 8.1.22).

use crate::{
    command::Command,
    opcode::nvm, //
};

/// In dword 10: the host's current key is not checked (IEKEY).
pub const IGNORE_KEY: u32 = 1 << 3;
/// In dword 10 of Reservation Register: reservations outlast a loss of power.
pub const PERSIST: u32 = 0b11 << 30;
/// In dword 11 of Reservation Report: the form with 128-bit host identifiers.
pub const EXTENDED_REPORT: u32 = 1 << 0;

/// What a host does with its registration or with the reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Become a registrant, under the other key.
    Register,
    /// Cease to be one.
    Unregister,
    /// Change to the other key.
    Replace,
    /// Take the reservation.
    Acquire,
    /// Remove the registrants that have the other key, and take their reservation.
    Preempt,
    /// As `Preempt`, and abort their commands.
    PreemptAndAbort,
    /// Give the reservation up.
    Release,
    /// Remove the reservation and all registrants.
    Clear,
}

impl Action {
    /// Every action.
    pub const ALL: [Self; 8] = [
        Self::Register,
        Self::Unregister,
        Self::Replace,
        Self::Acquire,
        Self::Preempt,
        Self::PreemptAndAbort,
        Self::Release,
        Self::Clear,
    ];

    /// Returns the opcode, and the action's number in dword 10.
    pub const fn codes(self) -> (u8, u8) {
        match self {
            Self::Register => (nvm::RESERVATION_REGISTER, 0),
            Self::Unregister => (nvm::RESERVATION_REGISTER, 1),
            Self::Replace => (nvm::RESERVATION_REGISTER, 2),
            Self::Acquire => (nvm::RESERVATION_ACQUIRE, 0),
            Self::Preempt => (nvm::RESERVATION_ACQUIRE, 1),
            Self::PreemptAndAbort => (nvm::RESERVATION_ACQUIRE, 2),
            Self::Release => (nvm::RESERVATION_RELEASE, 0),
            Self::Clear => (nvm::RESERVATION_RELEASE, 1),
        }
    }
}

/// An action with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// What to do.
    pub action: Action,
    /// The key under which this host is registered.
    pub key: u64,
    /// The new key, or the one to preempt.
    pub other_key: u64,
    /// The type of reservation, from 1 to 6, or 0 where none applies.
    pub kind: u8,
    /// Whether the controller is to accept any `key`.
    pub ignore_key: bool,
}

impl Change {
    /// Returns the command.
    pub fn command(&self, nsid: u32) -> Command {
        let (opcode, action) = self.action.codes();
        let mut command = Command::new(opcode, nsid);
        command.cdw10 = u32::from_le_bytes([action, self.kind, 0, 0]).into();
        if self.ignore_key {
            command.cdw10 |= IGNORE_KEY;
        }
        if opcode == nvm::RESERVATION_REGISTER {
            command.cdw10 |= PERSIST;
        }
        command
    }

    /// Returns the command's data.
    pub fn data(&self) -> impl Iterator<Item = u8> {
        let has_other = self.action.codes().0 != nvm::RESERVATION_RELEASE;
        let other = has_other.then_some(self.other_key);
        [Some(self.key), other]
            .into_iter()
            .flatten()
            .flat_map(u64::to_le_bytes)
    }
}

/// The two forms of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportForm {
    /// With 128-bit host identifiers, which are those that a fabric has.
    Extended,
    /// With 64-bit host identifiers.
    Short,
}

impl ReportForm {
    /// The size of the header, and of each registrant's entry.
    const fn unit(self) -> usize {
        match self {
            Self::Extended => 64,
            Self::Short => 24,
        }
    }

    const fn key_offset(self) -> usize {
        match self {
            Self::Extended => 8,
            Self::Short => 16,
        }
    }

    /// Returns the command that has room for `registrants`, and the length of its data.
    pub fn command(self, nsid: u32, registrants: u16) -> (Command, u32) {
        // CAST: The unit is at most 64.
        let length = (u32::from(registrants) + 1) * self.unit() as u32;
        let mut command = Command::new(nvm::RESERVATION_REPORT, nsid);
        command.cdw10 = (length / 4 - 1).into();
        if self == Self::Extended {
            command.cdw11 = EXTENDED_REPORT.into();
        }
        (command, length)
    }
}

/// A host that is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registrant {
    /// Its key.
    pub key: u64,
    /// Whether it holds the reservation.
    pub is_holder: bool,
}

/// A reservation report, which may be cut short.
#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    /// Counts the changes to the registrations.
    pub generation: u32,
    /// The type of the reservation, from 1 to 6, or 0 if there is none that is understood.
    pub kind: u8,
    /// How many registrants there are, whether or not they fit.
    pub count: u16,
    form: ReportForm,
    entries: &'a [u8],
}

impl<'a> Report<'a> {
    /// Decodes a report, unless `data` is shorter than its header.
    pub fn parse(form: ReportForm, data: &'a [u8]) -> Option<Self> {
        let (header, entries) = data.split_at_checked(form.unit())?;
        let [generation @ .., kind, low, high] = *header.first_chunk::<7>()?;
        Some(Self {
            generation: u32::from_le_bytes(generation),
            kind: if kind <= 6 { kind } else { 0 },
            count: u16::from_le_bytes([low, high]),
            form,
            entries,
        })
    }

    /// Returns whether every registrant is in it.
    pub fn is_complete(&self) -> bool {
        self.entries.len() / self.form.unit() >= self.count.into()
    }

    /// Returns the registrants that are in it.
    pub fn registrants(&self) -> impl Iterator<Item = Registrant> + 'a {
        const HOLDS: u8 = 1 << 0;

        let key_offset = self.form.key_offset();
        let entries = self.entries.chunks_exact(self.form.unit());
        entries.take(self.count.into()).filter_map(move |entry| {
            Some(Registrant {
                key: u64::from_le_bytes(*entry.get(key_offset..)?.first_chunk()?),
                is_holder: entry.get(2)? & HOLDS != 0,
            })
        })
    }
}

/// Whether the I/O command `opcode` registers, acquires or releases.
pub fn is_change(opcode: u8) -> bool {
    matches!(
        opcode,
        nvm::RESERVATION_REGISTER | nvm::RESERVATION_ACQUIRE | nvm::RESERVATION_RELEASE
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_encoded() {
        let encode = |action, kind, ignore_key| {
            let change = Change {
                action,
                key: 1,
                other_key: 2,
                kind,
                ignore_key,
            };
            let (command, data) = (change.command(7), change.data().collect::<Vec<_>>());
            assert_eq!((data[0], *data.get(8).unwrap_or(&2)), (1, 2));
            (command.opcode, command.cdw10.get(), data.len())
        };
        assert_eq!(encode(Action::Replace, 0, true), (0x0d, 0xc000_000a, 16));
        assert_eq!(encode(Action::PreemptAndAbort, 5, false), (0x11, 0x502, 16));
        assert_eq!(encode(Action::Clear, 0, false), (0x15, 1, 8));
    }

    #[test]
    fn a_report_is_bounded_by_its_count_and_by_its_data() {
        for (form, unit, key) in [(ReportForm::Extended, 64, 8), (ReportForm::Short, 24, 16)] {
            let (command, length) = form.command(1, 2);
            assert_eq!((length, command.cdw10.get()), (3 * unit, 3 * unit / 4 - 1));
            let mut data = vec![0; length as usize];
            data[..7].copy_from_slice(&[9, 0, 0, 0, 3, 1, 0]);
            (data[unit as usize + 2], data[unit as usize + key]) = (1, 0xaa);
            let report = Report::parse(form, &data).unwrap();
            let holder = Registrant {
                key: 0xaa,
                is_holder: true,
            };
            assert_eq!((report.generation, report.kind), (9, 3));
            assert!(report.is_complete() && report.registrants().eq([holder]));

            data[4..7].fill(0xff);
            let report = Report::parse(form, &data).unwrap();
            assert!(!report.is_complete() && report.kind == 0);
            assert_eq!(report.registrants().count(), 2);
            assert!(Report::parse(form, &data[..23]).is_none());
        }
    }
}
