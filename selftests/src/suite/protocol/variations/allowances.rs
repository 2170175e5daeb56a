// SPDX-License-Identifier: GPL-2.0

//! The differences from the C driver that Documentation/targets.md lists, by their names there.
//!
//! Each asks for its cause in the target, and where it can for the value that we must then have.

use super::variation::{Layout, Variation};
use super::view::{Difference, ABSENT, EXISTS};

const MAX_TRANSFER: u64 = 4 << 20;

type Allowance = (&'static str, fn(&Case<'_>) -> bool);

const ALLOWANCES: &[Allowance] = &[
    ("More disks", |case| {
        case.is(EXISTS) && case.difference.ours == "yes"
    }),
    ("Zones not described", |case| {
        let is_unknown = case.has("zoned CNS 05h fails")
            || case.target.get("zoned CNS 06h fails").is_some_and(|status| status & DNR == 0)
            // The C driver gives up on the zones before it sees that they are unusable.
            || (case.has("zoned CNS 06h fails") && (case.has("ZOC") || case.has("FLBAS")));
        case.is_zoned() && case.is(EXISTS) && is_unknown
    }),
    ("No append limit", |case| {
        let names = [
            "zone",
            "max_open_zones",
            "max_active_zones",
            "nr_zones",
            "chunk_sectors",
        ];
        case.is_zoned() && case.has("zoned CNS 06h fails") && case.is_any(&names)
    }),
    ("Partial zone", |case| {
        case.is_zoned()
            && case.has("NSZE")
            && case.is_any(&["size", "nr_zones", "max_open_zones", "max_active_zones"])
            && (case.is_lower() || (case.is("nr_zones") && case.c() == Some(0)))
    }),
    ("No Zone Append", |case| {
        case.is_zoned() && case.has("effects.ZoneAppend") && case.is("ro") && case.is_lower()
    }),
    ("Long ANA log", |case| {
        let is_long = case.target.get("NANAGRPID") == Some(1024)
            && matches!(case.target.get("MDTS"), Some(1..=3));
        let bars_io =
            case.has("ANA log fails") || case.has_no_ana_group() || case.has_unusable_ana_state();
        is_long
            && ((case.is_any(&["ana_"]) && case.difference.c == ABSENT)
                || (case.is(EXISTS) && bars_io))
    }),
    ("One controller", |case| {
        let is_assumed =
            case.is("ana_state") && case.difference.ours == "optimized" && case.has_no_ana_group();
        case.target.get("CMIC.MCTRS") == Some(0)
            && (is_assumed || (case.is(EXISTS) && case.has_unusable_ana_state()))
    }),
    ("No subsystem NQN", |case| {
        case.is("subsysnqn")
            && matches!(case.target.get("SUBNQN"), Some(0 | 2))
            && case.difference.ours == "as connected"
    }),
    ("More identifiers", |case| {
        let is_hidden_from_c = case.has("NGUID")
            || case.has("EUI64")
            || case.has("descriptors")
            || case.version() < 0x1_0200;
        let is_extra = case.is_any(&["uuid", "nguid", "eui"]) && case.difference.c == ABSENT;
        is_hidden_from_c
            && (is_extra || (case.is("wwid") && case.difference.ours.starts_with("eui.")))
    }),
    ("Higher version", |case| {
        // Where VS is 0, VER is the target's own.
        let ver = case
            .target
            .get("VER")
            .or((case.version() == 0).then_some(VERSION));
        ver > Some(case.version()) && case.target.shape(case.difference.nsid).is_some()
    }),
    ("Transfer size", |case| {
        let is_capped = |unit| case.ours().is_some_and(|ours| ours * unit == MAX_TRANSFER);
        case.is_lower()
            && ((case.is_any(&["max_hw_sectors_kb", "max_sectors_kb"]) && is_capped(1024))
                || (case.is("zone_append_max_bytes") && is_capped(1)))
    }),
    ("Segments", |case| {
        let is_short_of_segments = matches!(case.target.get("MDTS"), Some(1..=8) | None)
            && case.c().map(|c| 2 * c) == case.ours();
        (case.is("max_segments") && case.ours() == Some(u16::MAX.into()))
            || (case.is("atomic_write_unit_max_bytes") && is_short_of_segments)
    }),
    ("Write Zeroes size", |case| {
        case.is_any(&["write_zeroes_"])
            && case.is_lower()
            && case.ours() == Some(case.block_size() << 16)
    }),
    ("Discard size", |case| {
        let by_dmsl = case
            .target
            .get("DMSL")
            .map(|blocks| blocks.saturating_mul(case.block_size()));
        let is_bounded =
            case.ours() == Some((1 << 32) - case.block_size()) || case.ours() == by_dmsl;
        // The C driver ignores a DMRSL of 2 TiB or more, also as a sign that there are discards.
        let is_huge = case.target.get("DMRSL") == Some(u32::MAX.into()) && case.c() == Some(0);
        (case.is("discard_max_hw_bytes") && is_bounded)
            || (case.is("discard_granularity") && is_huge)
    }),
    ("Discard granularity", |case| {
        let has_long_sizes = case.has("NPDGL") || case.has("NPDAL");
        let has_both = case
            .target
            .get("NSFEAT")
            .is_some_and(|bits| bits & 0x30 == 0x30);
        let limit = [case.target.get("DMRSL"), case.target.get("DMSL")]
            .into_iter()
            .flatten()
            .min();
        let limit = limit.map(|blocks| blocks.saturating_mul(case.block_size()));
        let is_over_limit = limit.is_some_and(|limit| case.c() > Some(limit));
        let has_no_room = case.has("NAWUPF")
            && case.has("NPWG")
            && case.target.get("DMRSL") == Some(8)
            && case.ours() == Some(0);
        (case.is("discard_granularity") && ((has_long_sizes && has_both) || is_over_limit))
            || (case.is("discard_max_hw_bytes") && has_no_room)
    }),
    ("Atomic offset", |case| {
        case.is_any(&["atomic_write_"])
            && case.has("NABO")
            && case.ours() == Some(case.block_size())
    }),
];

/// In a status: Do Not Retry.
const DNR: u64 = 0x4000;

/// That of our target, unless it is varied.
const VERSION: u64 = 0x2_0000;

struct Case<'a> {
    target: &'a Variation,
    difference: &'a Difference<'a>,
}

impl Case<'_> {
    fn is(&self, name: &str) -> bool {
        self.difference.name == name
    }

    fn is_any(&self, prefixes: &[&str]) -> bool {
        let name = self.difference.name;
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    fn has(&self, field: &str) -> bool {
        self.target.get(field).is_some()
    }

    fn ours(&self) -> Option<u64> {
        self.difference.ours.parse().ok()
    }

    fn c(&self) -> Option<u64> {
        self.difference.c.parse().ok()
    }

    fn is_lower(&self) -> bool {
        self.ours().is_some() && self.ours() < self.c()
    }

    fn version(&self) -> u64 {
        self.target.get("VS").unwrap_or(VERSION)
    }

    fn has_no_ana_group(&self) -> bool {
        let has_other_id = self.has("ANAGRPID") || self.has("08h.ANAGRPID");
        self.has("ANA.NGRPS") || (self.has("ANA.group.NSID") && has_other_id)
    }

    fn has_unusable_ana_state(&self) -> bool {
        self.target.get("ANA.group.ANAS") > Some(2)
    }

    fn is_zoned(&self) -> bool {
        let shape = self.target.shape(self.difference.nsid);
        shape.is_some_and(|shape| shape.layout == Layout::Zoned)
    }

    fn block_size(&self) -> u64 {
        let shape = self.target.shape(self.difference.nsid);
        shape.map_or(0, |shape| shape.block_size.into())
    }
}

pub(super) fn entry_for(target: &Variation, difference: &Difference<'_>) -> Option<&'static str> {
    let case = Case { target, difference };
    let found = ALLOWANCES.iter().find(|(_, applies)| applies(&case));
    found.map(|(entry, _)| *entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_each_entry() {
        let manual = include_str!("../../../../../Documentation/targets.md");
        for (entry, _) in ALLOWANCES {
            assert!(manual.contains(&format!("\n| {entry} |")), "{entry}");
        }
    }
}
