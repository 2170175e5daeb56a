// SPDX-License-Identifier: GPL-2.0

//! Which tests need real CPUs, and which are left to `make test-all`.
//!
//! A test that no list names runs in `make test` on Debian's kernel, on one CPU in virtual time.
//! An entry covers the variants of a test too, such as `.nvmet`, and `*` stands for any text.

use anyhow::{bail, ensure, Result};

use super::registry::matches;
use super::{Registry, Test};
use crate::system::machine;

/// Tests with `.cpus(n)` need no entry.
const REAL_CPUS: &[&str] = &[
    // Races between I/O, recovery and removal.
    "*_under_load",
    "*::simultaneous_connects",
    "lifecycle::reset_races_delete",
    "lifecycle::target_restarts",
    "lifecycle::unload",
    "multipath::paths_come_and_go",
    "multipath::namespaces_come_and_go",
    "faults::row13_*",
    "faults::row15_*",
    "faults::row18_*",
    "protocol::random_corruption",
    "observe::reading_through_resets",
    "passthrough::delete_in_flight",
    "passthrough::resets_and_removal",
    "*::auth_rotation*",
    "security::tls_rotation",
    "security::tls_interruptions",
    "security::concat_renewal",
    "rdma::device_removal",
    "rdma::mixed_paths",
    "dma::unknown_adapter",
    "soak::*",
    // Several I/O queues.
    "data::a_queue_for_each_cpu",
    "data::write_queues*",
    "lifecycle::one_queue_lost",
    "lifecycle::limits_change_on_reconnect",
    "abi::controller_attributes",
    "abi::option_values",
    "*::counts_are_exact",
    "multipath::policy_queue_depth",
    "*::auth_every_queue",
    "dma::regions_for_one_queue",
    // These keep the CPU busy for a set time, which passes more slowly when it is virtual.
    "data::fio_*",
    "*::full_queues",
    "*::polled",
    "dma::poll_queues_do_not_interrupt",
    "data::priority_classes",
    "passthrough::fio",
    "namespaces::zone_writes_keep_their_order",
    "observe::top_shows_load",
];

/// Long on either kernel.
const LONG: &[&str] = &[
    "data::fio_*_digests",
    "data::fio_xfs",
    "multipath::failover_under_load.nvmet",
    "passthrough::resets_and_removal.nvmet",
    "rdma::device_removal",
    "troubles::scan_of_1000_namespaces",
];

/// Every test takes seconds on the debug kernel, so `make test` runs only these there: some of each
/// group, and most of all teardown.
const QUICK_ON_DEBUG: &[&str] = &[
    "data::small_pdus",
    "data::discard",
    "data::gathering_meets_resets",
    "lifecycle::connect_and_disconnect",
    "lifecycle::connect_without_memory",
    "lifecycle::connection_lost_at_each_step",
    "lifecycle::delete_during_scan",
    "lifecycle::delete_under_load",
    "lifecycle::delete_while_reconnecting",
    "lifecycle::hwmon",
    "lifecycle::injected_errors",
    "lifecycle::unload",
    "abi::mangled_options",
    "multipath::ana_changes_under_load",
    "multipath::deadline_with_stuck_commands",
    "multipath::delayed_removal_*",
    "multipath::drain_under_load",
    "multipath::failover_under_load",
    "multipath::fence_ends_by_probe",
    "multipath::fence_outlives_its_disk",
    "multipath::fence_survives_disconnect",
    "multipath::late_data_is_dropped",
    "faults::row01_*",
    "faults::row03_*",
    "faults::row13_*",
    "troubles::split_bio_outlives_its_path",
    "troubles::stuck_write_is_aborted",
    "protocol::pdu_types",
    "security::concat_mutual",
    "discovery::rediscover",
    "observe::reading_through_resets",
    "observe::waits_for_target_and_fence",
    "namespaces::zone_writes_fail_over",
    "passthrough::ring",
    "passthrough::resets_and_removal",
    "stacks::dm_crypt_inline",
    "stacks::writeback_throttling",
    "rdma::metadata_without_memory",
    "rdma::mixed_paths",
];

/// The time that the guest keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    /// One CPU, which skips to its next timer when idle: `tools/vm --virtual-time`.
    Virtual,
    /// CPUs that run in parallel.
    Real,
}

impl Clock {
    pub(crate) fn named(name: &str) -> Result<Self> {
        match name {
            "virtual" => Ok(Self::Virtual),
            "real" => Ok(Self::Real),
            _ => bail!("there is no clock {name:?}; use virtual or real"),
        }
    }

    fn of(test: &Test) -> Self {
        match test.min_cpus > 1 || is_listed(REAL_CPUS, test) {
            true => Self::Real,
            false => Self::Virtual,
        }
    }
}

/// A share of the tests. The default is all of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) clock: Option<Clock>,
    pub(crate) quick: bool,
}

impl Part {
    /// Keeps those of `tests` that are in this part.
    pub(crate) fn narrow(self, registry: &Registry, tests: &mut Vec<&Test>) -> Result<()> {
        if self != Self::default() {
            check_entries(&[REAL_CPUS, LONG, QUICK_ON_DEBUG].concat(), registry)?;
            tests.retain(|test| self.contains(test, machine::is_debug()));
            ensure!(!tests.is_empty(), "--clock and --quick leave no test");
        }
        Ok(())
    }

    fn contains(self, test: &Test, is_debug: bool) -> bool {
        let is_long = is_listed(LONG, test) || (is_debug && !is_listed(QUICK_ON_DEBUG, test));
        self.clock.is_none_or(|clock| clock == Clock::of(test)) && !(self.quick && is_long)
    }
}

fn covers(entry: &str, name: &str) -> bool {
    // No name contains `^`, and a variant starts with a dot.
    matches(&format!("^{entry}."), &format!("^{name}."))
}

fn is_listed(list: &[&str], test: &Test) -> bool {
    list.iter().any(|entry| covers(entry, &test.name))
}

/// A renamed test must not change its part unnoticed.
fn check_entries(entries: &[&str], registry: &Registry) -> Result<()> {
    let tests = registry.select(&[], &[], None, true)?;
    for entry in entries {
        ensure!(
            tests.iter().any(|test| covers(entry, &test.name)),
            "harness/schedule.rs lists {entry:?}, but there is no such test"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite;

    #[test]
    fn an_entry_covers_whole_names_and_their_variants() {
        assert!(covers("data::sizes", "data::sizes"));
        assert!(covers("data::sizes", "data::sizes.nvmet.rxe"));
        assert!(covers("*::sizes*.nvmet", "data::sizes_4k_blocks.nvmet"));
        assert!(!covers("data::sizes", "data::sizes_4k_blocks"));
        assert!(!covers("sizes", "data::sizes"));
        assert!(!covers("data::sizes.nvmet", "data::sizes"));
    }

    #[test]
    fn a_stale_entry_is_an_error() {
        let registry = suite::registry();
        check_entries(&[REAL_CPUS, LONG, QUICK_ON_DEBUG].concat(), &registry).unwrap();
        let error = check_entries(&["data::sizes", "data::size"], &registry).unwrap_err();
        assert!(error.to_string().contains("\"data::size\""), "{error}");
    }

    #[test]
    fn a_test_that_needs_several_cpus_gets_real_ones() {
        let mut test = Test::new(crate::harness::Group::Data, "unlisted", || Ok(()));
        assert_eq!(Clock::of(&test), Clock::Virtual);
        test.min_cpus = 2;
        assert_eq!(Clock::of(&test), Clock::Real);
    }
}
