// SPDX-License-Identifier: GPL-2.0

//! Controller properties, which are what a fabric has in place of registers (Base Specification
//! 2.2, section 3.1.4).

use core::fmt;

/// A property, with its offset as its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    /// See [`Capabilities`].
    Capabilities = 0x00,
    /// See [`Version`].
    Version = 0x08,
    /// See [`Configuration`].
    Configuration = 0x14,
    /// See [`ControllerStatus`].
    Status = 0x1c,
    /// Resets the whole subsystem when written with [`SUBSYSTEM_RESET`].
    SubsystemReset = 0x20,
}

/// The value that [`Property::SubsystemReset`] acts on.
pub const SUBSYSTEM_RESET: u32 = u32::from_be_bytes(*b"NVMe");

/// The offset of the property [`ReadyTimeouts`].
pub const READY_TIMEOUTS: u32 = 0x68;

impl Property {
    /// Returns the offset by which commands name the property.
    pub const fn offset(self) -> u32 {
        self as u32
    }

    /// Returns whether the property has 64 bits and not 32.
    pub const fn is_64_bit(self) -> bool {
        matches!(self, Self::Capabilities)
    }
}

/// The controller's capabilities (CAP).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(pub u64);

impl Capabilities {
    /// The subsystem can be reset.
    pub const SUBSYSTEM_RESET: u64 = 1 << 36;
    /// The NVM command set is supported.
    pub const NVM_COMMAND_SET: u64 = 1 << 37;
    /// Command sets are selected by identifier.
    pub const COMMAND_SETS: u64 = 1 << 43;

    /// Returns the `width` bits, at most 16, from bit `shift` on.
    const fn field(self, shift: u32, width: u32) -> u32 {
        // CAST: The bits dropped lie outside the field.
        (self.0 >> shift) as u32 & ((1 << width) - 1)
    }

    /// Returns the most entries in an I/O queue (MQES, plus one).
    pub const fn max_queue_depth(self) -> u32 {
        self.field(0, 16) + 1
    }

    /// Returns how long the controller may take to become ready, in milliseconds.
    ///
    /// This is one unit more than it reports, so that a report of 0 still allows some time.
    pub const fn ready_timeout_ms(self) -> u32 {
        (self.field(24, 8) + 1) * 500
    }

    /// Returns the smallest page size as a power of two, from 12 to 27.
    pub const fn min_page_shift(self) -> u32 {
        self.field(48, 4) + 12
    }

    /// Returns whether [`Property::SubsystemReset`] exists.
    pub const fn has_subsystem_reset(self) -> bool {
        self.0 & Self::SUBSYSTEM_RESET != 0
    }

    /// Returns whether the controller may have command sets other than NVM.
    pub const fn has_command_sets(self) -> bool {
        self.0 & Self::COMMAND_SETS != 0
    }

    /// Returns whether the controller has [`ReadyTimeouts`] (CRWMS).
    pub const fn has_ready_timeouts(self) -> bool {
        self.field(59, 1) != 0
    }

    /// Returns whether the controller can be ready before its namespaces are (CRIMS).
    pub const fn may_be_ready_without_media(self) -> bool {
        self.field(60, 1) != 0
    }
}

/// The controller's ready timeouts (CRTO), which can be longer than CAP.TO has room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadyTimeouts(pub u32);

impl ReadyTimeouts {
    /// As [`Capabilities::ready_timeout_ms`], by CRWMT.
    pub const fn with_media_ms(self) -> u32 {
        ((self.0 & 0xffff) + 1) * 500
    }
}

/// The controller's configuration (CC).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Configuration(pub u32);

impl Configuration {
    const ENABLE: u32 = 1 << 0;
    const ALL_COMMAND_SETS: u32 = 0b110 << 4;
    const SHUTDOWN: u32 = 0b11 << 14;
    const SHUTDOWN_NORMAL: u32 = 0b01 << 14;
    /// Commands of 2^6 bytes and completions of 2^4.
    const ENTRY_SIZES: u32 = (6 << 16) | (4 << 20);

    /// Returns the settings for a controller, not yet enabled.
    ///
    /// No data on a fabric is addressed by page, so the page size is just the smallest allowed.
    pub const fn new(capabilities: Capabilities) -> Self {
        let command_sets = if capabilities.has_command_sets() {
            Self::ALL_COMMAND_SETS
        } else {
            0
        };
        Self(Self::ENTRY_SIZES | command_sets | ((capabilities.min_page_shift() - 12) << 7))
    }

    /// Returns these settings with the controller enabled.
    pub const fn enable(self) -> Self {
        Self(self.0 | Self::ENABLE)
    }

    /// Returns these settings with the controller disabled, which resets it.
    pub const fn disable(self) -> Self {
        Self(self.0 & !(Self::ENABLE | Self::SHUTDOWN))
    }

    /// Returns these settings with an orderly shutdown requested.
    pub const fn shut_down(self) -> Self {
        Self((self.0 & !Self::SHUTDOWN) | Self::SHUTDOWN_NORMAL)
    }

    /// Returns whether the controller is enabled.
    pub const fn is_enabled(self) -> bool {
        self.0 & Self::ENABLE != 0
    }

    /// Returns whether a shutdown of any kind is requested.
    pub const fn is_shutting_down(self) -> bool {
        self.0 & Self::SHUTDOWN != 0
    }
}

/// The controller's status (CSTS).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ControllerStatus(pub u32);

impl ControllerStatus {
    /// The controller takes commands.
    pub const READY: u32 = 1 << 0;
    /// The controller has failed.
    pub const FATAL: u32 = 1 << 1;
    /// The shutdown has finished (SHST).
    pub const SHUTDOWN_COMPLETE: u32 = 0b10 << 2;
    /// The controller has paused, to activate firmware (PP).
    pub const PAUSED: u32 = 1 << 5;
    const SHUTDOWN: u32 = 0b11 << 2;

    /// Returns whether the controller takes commands.
    pub const fn is_ready(self) -> bool {
        self.0 & Self::READY != 0
    }

    /// Returns whether the controller has failed.
    pub const fn is_fatal(self) -> bool {
        self.0 & Self::FATAL != 0
    }

    /// Returns whether the shutdown has finished.
    pub const fn is_shut_down(self) -> bool {
        self.0 & Self::SHUTDOWN == Self::SHUTDOWN_COMPLETE
    }

    /// Returns whether the controller has paused.
    pub const fn is_paused(self) -> bool {
        self.0 & Self::PAUSED != 0
    }
}

/// The version of the specification that a controller follows (VS).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    /// Returns version `major.minor.tertiary`.
    pub const fn new(major: u16, minor: u8, tertiary: u8) -> Self {
        let [high, low] = major.to_be_bytes();
        Self(u32::from_be_bytes([high, low, minor, tertiary]))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [_, _, minor, tertiary] = self.0.to_be_bytes();
        write!(f, "{}.{minor}.{tertiary}", self.0 >> 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_decide_the_configuration() {
        let nvmet = Capabilities(0x0000_0820_0f00_03ff);
        assert_eq!(nvmet.max_queue_depth(), 1024);
        assert_eq!(nvmet.ready_timeout_ms(), 8000);
        assert_eq!(Configuration::new(nvmet).enable().0, 0x0046_0061);
        assert_eq!(
            Configuration::new(nvmet).enable().shut_down().0,
            0x0046_4061
        );
        assert_eq!(Configuration::new(Capabilities(2 << 48)).0, 0x0046_0100);

        let extreme = Capabilities(u64::MAX);
        assert_eq!(
            (extreme.max_queue_depth(), extreme.min_page_shift()),
            (65536, 27)
        );
    }

    #[test]
    fn a_shutdown_in_progress_is_not_complete() {
        assert!(!ControllerStatus(0b0101).is_shut_down());
        assert!(ControllerStatus(0b1001).is_shut_down());
        assert!(!ControllerStatus(u32::MAX).is_shut_down());
    }

    #[test]
    fn versions_are_ordered() {
        assert_eq!(Version(0x0001_0201).to_string(), "1.2.1");
        assert!(Version::new(1, 4, 0) < Version(0x0002_0000));
    }
}
