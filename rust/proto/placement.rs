// SPDX-License-Identifier: GPL-2.0

//! Flexible Data Placement (FDP), by which a write names the reclaim unit that is to hold it.
//!
//! An endurance group has a configuration, and each of its namespaces a list of Placement
//! Identifiers. Neither can change while the namespace exists.

use crate::{
    command::{
        Command,
        LogRequest, //
    },
    identify::{
        IdentifyController,
        IdentifyNamespace,
        IdentifyNamespaceIndependent, //
    },
    opcode::{
        feature,
        log,
        nvm, //
    },
};
use zerocopy::{
    little_endian::{
        U16,
        U32,
        U64, //
    },
    FromBytes,
    IntoBytes, //
};

/// In CTRATT: the controller has Flexible Data Placement (FDPS).
pub const CTRATT_FDP: u32 = 1 << 19;

/// In the value of the feature: it is enabled (FDPE). The next byte is the configuration's index.
pub const FEATURE_ENABLED: u64 = 1 << 0;

/// The Management Operation of I/O Management Receive that gives a [`StatusHeader`].
pub const HANDLE_STATUS: u8 = 1;

/// The Directive Type of a write that has a Placement Identifier.
pub const DIRECTIVE: u8 = 2;

/// Where Identify Namespace has the endurance group (ENDGID).
pub const GROUP_IN_NAMESPACE: usize = 102;

/// Where the I/O Command Set Independent Identify Namespace data has it.
pub const GROUP_IN_INDEPENDENT: usize = 12;

wire_struct! {
    /// The start of the FDP Configurations log. Each [`Configuration`] follows it.
    #[derive(Copy, Debug, Default)]
    pub struct LogHeader[16] {
        /// The number of configurations, zero-based.
        pub numfdpc: U16,
        /// The log's version, and a reserved byte.
        pub unused2: [u8; 2],
        /// The bytes in the whole log.
        pub size: U32,
        /// Reserved.
        pub unused8: [u8; 8],
    }
}

wire_struct! {
    /// An FDP Configuration Descriptor, without the list of handles that ends it.
    #[derive(Copy, Debug)]
    pub struct Configuration[64] {
        /// Its bytes, with that list.
        pub size: U16,
        /// Attributes.
        pub fdpa: u8,
        /// The bytes of its vendor-specific part.
        pub vss: u8,
        /// The number of reclaim groups.
        pub nrg: U32,
        /// The number of reclaim unit handles.
        pub nruh: U16,
        /// The most Placement Identifiers in an update, zero-based.
        pub maxpids: U16,
        /// The most namespaces.
        pub nns: U32,
        /// The nominal bytes in a reclaim unit.
        pub runs: U64,
        /// Reserved, or of no use to this host.
        pub unused24: [u8; 40],
    }
}

wire_struct! {
    /// The start of the Reclaim Unit Handle Status. Each [`HandleStatus`] follows it.
    #[derive(Copy, Debug, Default)]
    pub struct StatusHeader[16] {
        /// Reserved.
        pub unused0: [u8; 14],
        /// The number of descriptors.
        pub nruhsd: U16,
    }
}

wire_struct! {
    /// A Reclaim Unit Handle Status Descriptor.
    #[derive(Copy, Debug, Default)]
    pub struct HandleStatus[32] {
        /// The Placement Identifier.
        pub pid: U16,
        /// The reclaim unit handle that it stands for.
        pub ruhid: U16,
        /// The seconds for which the present reclaim unit may stay in use; 0 if unreported.
        pub earutr: U32,
        /// The blocks that it still has room for.
        pub ruamw: U64,
        /// Reserved.
        pub unused16: [u8; 16],
    }
}

/// Returns whether a controller has Flexible Data Placement, enabled or not.
pub fn is_offered(raw: &IdentifyController) -> bool {
    raw.ctratt.get() & CTRATT_FDP != 0
}

fn group_at(data: &[u8], offset: usize) -> u16 {
    let field = data.get(offset..).and_then(|rest| rest.first_chunk());
    field.map_or(0, |bytes| u16::from_le_bytes(*bytes))
}

/// Returns the endurance group of a namespace.
pub fn group_of(raw: &IdentifyNamespace) -> u16 {
    group_at(raw.as_bytes(), GROUP_IN_NAMESPACE)
}

/// As [`group_of`], from the data that is independent of the command set.
pub fn group_of_independent(raw: &IdentifyNamespaceIndependent) -> u16 {
    group_at(raw.as_bytes(), GROUP_IN_INDEPENDENT)
}

/// Asks which configuration the endurance group `group` uses. See [`index_in_use`].
pub fn get_feature(group: u16) -> Command {
    Command {
        cdw11: u32::from(group).into(),
        ..Command::get_features(feature::FLEXIBLE_DATA_PLACEMENT)
    }
}

/// Returns the index of the configuration from the `result` of [`get_feature`], if one is in use.
pub fn index_in_use(result: u64) -> Option<u8> {
    let [_, index, ..] = result.to_le_bytes();
    (result & FEATURE_ENABLED != 0).then_some(index)
}

/// Reads the first `len` bytes of the configurations of `group`. Returns `None` as
/// [`Command::get_log_page`] does.
pub fn get_log(group: u16, len: u32) -> Option<Command> {
    let mut command = Command::get_log_page(LogRequest {
        log: log::FDP_CONFIGURATIONS,
        len,
        ..LogRequest::default()
    })?;
    command.cdw11 |= u32::from(group) << 16;
    Some(command)
}

/// Returns the bytes in a reclaim unit of the configuration `index` in `log`, or else in words why
/// that gives no write streams.
pub fn reclaim_unit(log: &[u8], index: u8) -> Result<u64, &'static str> {
    const MALFORMED: &str = "the FDP Configurations log is malformed";

    let (header, mut rest) = LogHeader::ref_from_prefix(log).map_err(|_| MALFORMED)?;
    if u16::from(index) > header.numfdpc.get() {
        return Err("the FDP configuration in use is not in the log");
    }
    let first = |bytes| Configuration::read_from_prefix(bytes).map_err(|_| MALFORMED);
    for _ in 0..index {
        let size = usize::from(first(rest)?.0.size.get());
        let next = rest.get(size..).filter(|_| size >= Configuration::SIZE);
        rest = next.ok_or(MALFORMED)?;
    }
    let (configuration, _) = first(rest)?;
    match (configuration.nrg.get(), configuration.runs.get()) {
        (2.., _) => Err("the FDP configuration has several reclaim groups"),
        (_, 0) => Err("the FDP configuration has reclaim units of no size"),
        (_, bytes) => Ok(bytes),
    }
}

/// Asks an I/O queue for the status of the first `count` handles of a namespace. Returns the
/// command and the length of its data.
pub fn get_handles(nsid: u32, count: u8) -> (Command, usize) {
    let length = StatusHeader::SIZE + usize::from(count) * HandleStatus::SIZE;
    let command = Command {
        cdw10: u32::from(HANDLE_STATUS).into(),
        // CAST: It is below 8 KiB.
        cdw11: (length as u32 / 4 - 1).into(),
        ..Command::new(nvm::IO_MANAGEMENT_RECEIVE, nsid)
    };
    (command, length)
}

/// Returns the Placement Identifiers in the data of [`get_handles`].
pub fn identifiers(status: &[u8]) -> impl Iterator<Item = u16> + '_ {
    let (count, list) = StatusHeader::ref_from_prefix(status)
        .map_or((0, &[][..]), |(header, list)| (header.nruhsd.get(), list));
    let descriptors = list.chunks_exact(HandleStatus::SIZE).take(count.into());
    descriptors.filter_map(|bytes| Some(HandleStatus::ref_from_bytes(bytes).ok()?.pid.get()))
}

/// Returns the Directive Type and the Directive Specific field of a write.
pub fn directive_of(command: &Command) -> (u8, u16) {
    let ([_, _, control, _], [_, _, specific @ ..]) =
        (command.cdw12.to_bytes(), command.cdw13.to_bytes());
    (control >> 4, u16::from_le_bytes(specific))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Hints;

    /// A log of configurations, each given as its size, its reclaim groups and its unit.
    fn log_of(configurations: &[(u16, u32, u64)]) -> Vec<u8> {
        let mut log = vec![0; 16];
        log[0] = configurations.len() as u8 - 1;
        for (size, groups, unit) in configurations {
            let mut bytes = vec![0; usize::from(*size).max(64)];
            bytes[..2].copy_from_slice(&size.to_le_bytes());
            bytes[4..8].copy_from_slice(&groups.to_le_bytes());
            bytes[16..24].copy_from_slice(&unit.to_le_bytes());
            log.extend(bytes);
        }
        log
    }

    #[test]
    fn the_configuration_in_use_is_found_by_the_sizes_of_those_before() {
        let log = log_of(&[(72, 2, 5), (104, 1, 0), (64, 1, 1 << 40)]);
        assert_eq!(reclaim_unit(&log, 2), Ok(1 << 40));
        for (index, why) in [(0, "several"), (1, "no size"), (3, "not in the log")] {
            assert!(reclaim_unit(&log, index).unwrap_err().contains(why));
        }
    }

    #[test]
    fn a_malformed_log_gives_no_unit() {
        let log = log_of(&[(72, 1, 5), (64, 1, 7)]);
        assert!((0..log.len()).all(|length| reclaim_unit(&log[..length], 1).is_err()));
        assert!(reclaim_unit(&log_of(&[(0, 1, 5), (64, 1, 7)]), 1).is_err());
    }

    #[test]
    fn identifiers_end_with_their_count_or_with_the_data() {
        let mut status = [0; 16 + 3 * 32 + 5];
        (status[16], status[49], status[80]) = (9, 1, 4);
        for (count, wanted) in [(2, &[9, 256][..]), (200, &[9, 256, 4])] {
            status[14] = count;
            assert_eq!(identifiers(&status).collect::<Vec<_>>(), wanted);
        }
        assert_eq!(identifiers(&status[..15]).count(), 0);
    }

    #[test]
    fn commands_have_their_fields_where_the_specification_says() {
        let dwords = |command: Command| [command.cdw10.get(), command.cdw11.get()];
        assert_eq!(dwords(get_feature(7)), [0x1d, 7]);
        assert_eq!(dwords(get_log(7, 16).unwrap()), [0x3_0020, 0x7_0000]);
        assert_eq!(dwords(get_handles(1, 255).0), [1, 2043]);
        assert_eq!([index_in_use(0x301), index_in_use(0x300)], [Some(3), None]);

        let hints = Hints::default().placement(Some(0x1234));
        let write = Command::write(1, 0, 8, false).unwrap().with_hints(hints);
        assert_eq!([write.cdw12, write.cdw13], [0x20_0007, 0x1234_0000]);
        assert_eq!(directive_of(&write), (DIRECTIVE, 0x1234));
    }
}
