// SPDX-License-Identifier: GPL-2.0

//! Asynchronous events (Base Specification 2.2, section 5.1.2).
//!
//! A target reports each kind of event once, and then no more until its log page has been read.

use crate::{
    command::{
        LogRequest,
        NSID_ALL, //
    },
    opcode::log, //
};
use core::fmt;

/// In OAES and the events feature: namespaces were added, removed or changed.
pub const NOTICE_NAMESPACES: u32 = 1 << 8;
/// In OAES and the events feature: firmware is being activated.
pub const NOTICE_FIRMWARE: u32 = 1 << 9;
/// In OAES and the events feature: an ANA state changed.
pub const NOTICE_ANA: u32 = 1 << 11;
/// In OAES and the events feature: the discovery log changed.
pub const NOTICE_DISCOVERY: u32 = 1 << 31;
/// The optional events that the host enables where a controller has them.
pub const WANTED_NOTICES: u32 = NOTICE_NAMESPACES | NOTICE_FIRMWARE | NOTICE_ANA | NOTICE_DISCOVERY;

/// The result of an Asynchronous Event Request. It displays as the value of `NVME_AEN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent(pub u32);

/// What an event asks of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// Scan the namespaces.
    NamespacesChanged,
    /// Expect a pause while the controller activates firmware.
    FirmwareActivating,
    /// Read the ANA log.
    AnaChanged,
    /// Reset the controller, which has a lasting internal error.
    PersistentError,
    /// Raise a uevent: this is a discovery, error, health, command set or vendor event.
    ForUserSpace,
    /// Nothing; the host did not ask for this event and does not know it.
    Unknown,
}

impl AsyncEvent {
    /// The event that a target sends when namespaces change.
    pub const NAMESPACES_CHANGED: Self = Self::notice(0x00, log::CHANGED_NAMESPACES);
    /// The event that a target sends when an ANA state changes.
    pub const ANA_CHANGED: Self = Self::notice(0x03, log::ANA);
    /// The event that a target sends when its discovery log changes.
    pub const DISCOVERY_CHANGED: Self = Self::notice(0xf0, log::DISCOVERY);

    const ERROR: u8 = 0;
    const HEALTH: u8 = 1;
    const NOTICE: u8 = 2;
    const COMMAND_SET: u8 = 6;
    const VENDOR: u8 = 7;

    const fn notice(information: u8, log: u8) -> Self {
        Self(u32::from_le_bytes([Self::NOTICE, information, log, 0]))
    }

    /// Returns what the event asks of the host.
    pub const fn kind(self) -> EventKind {
        let [event_type, information, ..] = self.0.to_le_bytes();
        match (event_type & 0b111, information) {
            (Self::NOTICE, 0x00) => EventKind::NamespacesChanged,
            (Self::NOTICE, 0x01) => EventKind::FirmwareActivating,
            (Self::NOTICE, 0x03) => EventKind::AnaChanged,
            (Self::ERROR, 0x03) => EventKind::PersistentError,
            (Self::NOTICE, 0xf0)
            | (Self::ERROR | Self::HEALTH | Self::COMMAND_SET | Self::VENDOR, _) => {
                EventKind::ForUserSpace
            }
            _ => EventKind::Unknown,
        }
    }
}

impl fmt::Display for AsyncEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

impl EventKind {
    /// Returns the read that lets the event be reported again, if the driver must make one for
    /// that purpose alone.
    ///
    /// Reading the ANA log does it for [`EventKind::AnaChanged`], and user space reads its own.
    pub fn clearing_read(self) -> Option<LogRequest> {
        let (log, len) = match self {
            Self::NamespacesChanged => (log::CHANGED_NAMESPACES, 4096),
            Self::FirmwareActivating => (log::FIRMWARE_SLOT, 512),
            _ => return None,
        };
        Some(LogRequest {
            log,
            nsid: NSID_ALL,
            len,
            ..LogRequest::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_told_apart() {
        for (result, kind) in [
            (0x04_0002, EventKind::NamespacesChanged),
            (0x03_0102, EventKind::FirmwareActivating),
            (0x0c_0302, EventKind::AnaChanged),
            (0x01_0300, EventKind::PersistentError),
            (0x70_f002, EventKind::ForUserSpace),
            (0x02_0101, EventKind::ForUserSpace),
            (0x80_0006, EventKind::ForUserSpace),
            (0x08_0202, EventKind::Unknown),
            (0x00_0005, EventKind::Unknown),
        ] {
            assert_eq!(AsyncEvent(result).kind(), kind, "{result:#x}");
        }
    }

    #[test]
    fn uevents_have_the_form_that_udev_rules_match() {
        assert_eq!(AsyncEvent::DISCOVERY_CHANGED.to_string(), "0x70f002");
        assert_eq!(AsyncEvent(0x101).to_string(), "0x000101");
    }

    #[test]
    fn a_clearing_read_does_not_retain_the_event() {
        let read = EventKind::NamespacesChanged.clearing_read().unwrap();
        assert_eq!((read.log, read.len, read.retain_event), (4, 4096, false));
        assert_eq!(EventKind::ForUserSpace.clearing_read(), None);
    }
}
