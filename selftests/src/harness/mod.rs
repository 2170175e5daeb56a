// SPDX-License-Identifier: GPL-2.0

//! Chooses tests, runs each in a process of its own and reports in KTAP.

mod cleanup;
mod leaks;
mod registry;
mod runner;

pub(crate) use registry::{Group, Registry, Test};
pub(crate) use runner::{run_child, Report, Runner};

/// Starts the line by which a test's process tells the runner what it observed.
const OUTCOME_PREFIX: &str = "outcome: ";

/// Records what the driver did, in words. The last call describes a test that passes.
pub(crate) fn observe(outcome: impl std::fmt::Display) {
    println!("{OUTCOME_PREFIX}{outcome}");
}
