// SPDX-License-Identifier: GPL-2.0

//! Asymmetric namespace access: how well each controller reaches each group of namespaces (Base
//! Specification 2.2, section 8.1.1).

use core::fmt;
use zerocopy::{
    little_endian::{
        U16,
        U32,
        U64, //
    },
    FromBytes, //
};

/// The most bytes of ANA log that the host reads, enough for over 100,000 namespaces.
pub const MAX_LOG_SIZE: u32 = 1 << 20;

/// The state of a group on one controller, with its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnaState {
    /// ANA Optimized: the path is among the best.
    Optimized = 0x1,
    /// ANA Non-Optimized: the path works, but may be slower.
    NonOptimized = 0x2,
    /// ANA Inaccessible: the path does not work now.
    Inaccessible = 0x3,
    /// ANA Persistent Loss: the path will never work again.
    PersistentLoss = 0x4,
    /// ANA Change: the state is changing, for at most ANATT.
    Change = 0xf,
}

impl AnaState {
    /// Decodes a state, ignoring the reserved high bits.
    #[inline]
    pub const fn from_wire(byte: u8) -> Option<Self> {
        Some(match byte & 0xf {
            0x1 => Self::Optimized,
            0x2 => Self::NonOptimized,
            0x3 => Self::Inaccessible,
            0x4 => Self::PersistentLoss,
            0xf => Self::Change,
            _ => return None,
        })
    }

    /// Returns whether the path takes I/O.
    #[inline]
    pub const fn is_usable(self) -> bool {
        matches!(self, Self::Optimized | Self::NonOptimized)
    }

    /// Returns the name that sysfs shows.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Optimized => "optimized",
            Self::NonOptimized => "non-optimized",
            Self::Inaccessible => "inaccessible",
            Self::PersistentLoss => "persistent-loss",
            Self::Change => "change",
        }
    }
}

/// What Identify Controller says about ANA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnaLimits {
    /// The longest that [`AnaState::Change`] lasts (ANATT). A target may leave it 0.
    pub transition_secs: u8,
    /// The states that can be reported, and whether group IDs are fixed (ANACAP).
    pub capabilities: u8,
    /// The highest group ID (ANAGRPMAX).
    pub max_group_id: u32,
    /// The most groups (NANAGRPID, or else ANAGRPMAX).
    pub max_groups: u32,
    /// The most namespaces (MNAN, or else NN).
    pub max_namespaces: u32,
}

impl AnaLimits {
    /// Returns the bytes to read for the whole log: whole dwords, and at most [`MAX_LOG_SIZE`].
    pub fn log_size(&self) -> u32 {
        (AnaLogHeader::SIZE as u32)
            .saturating_add(self.max_groups.saturating_mul(AnaGroupHeader::SIZE as u32))
            .saturating_add(self.max_namespaces.saturating_mul(4))
            .min(MAX_LOG_SIZE)
    }
}

wire_struct! {
    /// The start of the ANA log.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct AnaLogHeader[16] {
        /// Changes whenever the log does, so it shows whether pieces read apart belong together.
        pub change_count: U64,
        /// How many groups follow.
        pub groups: U16,
        /// Reserved.
        pub reserved: [u8; 6],
    }
}

wire_struct! {
    /// The start of a group in the ANA log.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct AnaGroupHeader[32] {
        /// The group's ID.
        pub id: U32,
        /// How many NSIDs follow.
        pub nsids: U32,
        /// Changes whenever the group does.
        pub change_count: U64,
        /// An [`AnaState`].
        pub state: u8,
        /// Reserved.
        pub reserved: [u8; 15],
    }
}

/// Why an ANA log cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnaError {
    /// The groups or their NSIDs run past the end of the log.
    Truncated,
    /// There are this many groups, more than the controller allows.
    TooManyGroups(u16),
    /// This group ID is 0 or above the controller's highest.
    GroupId(u32),
    /// The group with this ID has this unknown state.
    State(u32, u8),
}

impl fmt::Display for AnaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("the ANA log lists more than it has room for"),
            Self::TooManyGroups(count) => {
                write!(f, "the ANA log has {count} groups, more than announced")
            }
            Self::GroupId(id) => write!(f, "ANA group ID {id} is out of range"),
            Self::State(id, state) => write!(f, "ANA group {id} has unknown state {state:#x}"),
        }
    }
}

/// One group of a checked log.
#[derive(Clone, Copy, Debug)]
pub struct AnaGroup<'a> {
    /// The group's ID, above 0.
    pub id: u32,
    /// Its state on this controller.
    pub state: AnaState,
    nsids: &'a [U32],
}

impl<'a> AnaGroup<'a> {
    /// Returns the namespaces in the group, in the target's order.
    pub fn nsids(&self) -> impl Iterator<Item = u32> + 'a {
        self.nsids.iter().map(|nsid| nsid.get())
    }

    /// Removes a group from the front of `bytes`, also if its state is unknown.
    fn take(bytes: &mut &'a [u8]) -> Result<Self, AnaError> {
        let (header, rest) =
            AnaGroupHeader::ref_from_prefix(bytes).map_err(|_| AnaError::Truncated)?;
        let (nsids, rest) = <[U32]>::ref_from_prefix_with_elems(rest, header.nsids.get() as usize)
            .map_err(|_| AnaError::Truncated)?;
        let id = header.id.get();
        *bytes = rest;
        let state = AnaState::from_wire(header.state).ok_or(AnaError::State(id, header.state))?;
        Ok(Self { id, state, nsids })
    }
}

/// An ANA log that was checked whole, so that a bad one changes no path. It yields its groups, but
/// for those whose state is unknown: their namespaces get no I/O.
#[derive(Clone, Debug)]
pub struct AnaLog<'a> {
    /// See [`AnaLogHeader::change_count`].
    pub change_count: u64,
    unknown_state: Option<AnaError>,
    /// The number of groups, if that is more than announced.
    excess: Option<u16>,
    remaining: u16,
    bytes: &'a [u8],
}

impl<'a> AnaLog<'a> {
    /// Checks a log.
    pub fn parse(log: &'a [u8], limits: &AnaLimits) -> Result<Self, AnaError> {
        let (header, bytes) =
            AnaLogHeader::ref_from_prefix(log).map_err(|_| AnaError::Truncated)?;
        let count = header.groups.get();
        let (mut unchecked, mut unknown_state) = (bytes, None);
        for _ in 0..count {
            let id = match AnaGroup::take(&mut unchecked) {
                // A state of 0 is more likely the end of what the target has filled in.
                Err(error @ AnaError::State(id, 1..)) => {
                    unknown_state.get_or_insert(error);
                    id
                }
                taken => taken?.id,
            };
            if id == 0 || id > limits.max_group_id {
                return Err(AnaError::GroupId(id));
            }
        }
        Ok(Self {
            change_count: header.change_count.get(),
            unknown_state,
            excess: (u32::from(count) > limits.max_groups).then_some(count),
            remaining: count,
            bytes,
        })
    }

    /// The first group that is left out, as an [`AnaError::State`].
    pub fn unknown_state(&self) -> Option<AnaError> {
        self.unknown_state
    }

    /// [`AnaError::TooManyGroups`], if that applies. They all fit in the log, and are used.
    pub fn excess_groups(&self) -> Option<AnaError> {
        self.excess.map(AnaError::TooManyGroups)
    }
}

impl<'a> Iterator for AnaLog<'a> {
    type Item = AnaGroup<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.remaining = self.remaining.checked_sub(1)?;
            if let Ok(group) = AnaGroup::take(&mut self.bytes) {
                return Some(group);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    const LIMITS: AnaLimits = AnaLimits {
        transition_secs: 10,
        capabilities: 0x1f,
        max_group_id: 128,
        max_groups: 2,
        max_namespaces: 1024,
    };

    /// Returns a log of two groups, as little-endian dwords, after `change` has edited it.
    fn log(change: impl FnOnce(&mut Vec<u32>)) -> Vec<u8> {
        let mut dwords = vec![9, 0, 2, 0];
        dwords.extend([1, 2, 0, 0, 0x01, 0, 0, 0, 5, 7]);
        dwords.extend([128, 0, 0, 0, 0x0f, 0, 0, 0]);
        change(&mut dwords);
        let dwords: Vec<U32> = dwords.into_iter().map(U32::new).collect();
        dwords.as_bytes().to_vec()
    }

    #[test]
    fn groups_come_with_their_namespaces() {
        let bytes = log(|dwords| dwords.extend([0xff; 20]));
        let log = AnaLog::parse(&bytes, &LIMITS).unwrap();
        assert_eq!(log.change_count, 9);
        let groups: Vec<_> = log.map(|g| (g.id, g.state, g.nsids().collect())).collect();
        assert_eq!(
            groups,
            [
                (1, AnaState::Optimized, vec![5, 7]),
                (128, AnaState::Change, vec![])
            ]
        );
    }

    #[test]
    fn a_group_with_an_unknown_state_is_left_out() {
        let bytes = log(|dwords| dwords[8] = 5);
        let log = AnaLog::parse(&bytes, &LIMITS).unwrap();
        assert_eq!(log.unknown_state(), Some(AnaError::State(1, 5)));
        assert!(log.map(|group| group.id).eq([128]));
    }

    #[test]
    fn more_groups_than_announced_are_used() {
        let (bytes, mut limits) = (log(|_| ()), LIMITS);
        limits.max_groups = 1;
        let log = AnaLog::parse(&bytes, &limits).unwrap();
        assert_eq!(log.excess_groups(), Some(AnaError::TooManyGroups(2)));
        assert_eq!(log.count(), 2);
    }

    #[test]
    fn one_bad_group_refuses_the_whole_log() {
        for (index, value, error) in [
            (2, 3, AnaError::Truncated),
            (14, 0, AnaError::GroupId(0)),
            (14, 129, AnaError::GroupId(129)),
            (15, 1, AnaError::Truncated),
            (15, 1 << 30, AnaError::Truncated),
            (15, u32::MAX, AnaError::Truncated),
            (18, 0, AnaError::State(128, 0)),
        ] {
            let bytes = log(|dwords| dwords[index] = value);
            assert_eq!(AnaLog::parse(&bytes, &LIMITS).err(), Some(error));
        }
        let bytes = log(|_| ());
        for len in 0..bytes.len() {
            assert_eq!(
                AnaLog::parse(&bytes[..len], &LIMITS).err(),
                Some(AnaError::Truncated)
            );
        }
    }

    #[test]
    fn the_log_size_is_capped() {
        assert_eq!(LIMITS.log_size(), 16 + 2 * 32 + 1024 * 4);
        for (max_groups, max_namespaces) in [(1 << 27, 0), (1, 1 << 30), (u32::MAX, u32::MAX)] {
            let limits = AnaLimits {
                max_groups,
                max_namespaces,
                ..LIMITS
            };
            assert_eq!(limits.log_size(), MAX_LOG_SIZE);
        }
    }
}
