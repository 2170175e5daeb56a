// SPDX-License-Identifier: GPL-2.0

//! Chooses tests, runs each in a process of its own and reports in KTAP.

mod cleaner;
mod cleanup;
mod leaks;
mod registry;
mod runner;
mod schedule;

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result};

pub(crate) use cleaner::{run_cleaner, CLEANER_FLAG};
pub(crate) use registry::{Added, Group, Registry, Test};
pub(crate) use runner::{run_child, Report, Runner};
pub(crate) use schedule::{Clock, Part};

/// Starts the line by which a test's process tells the runner what it observed.
const OUTCOME_PREFIX: &str = "outcome: ";

/// Records what the driver did, in words. The last call describes a test that passes.
pub(crate) fn observe(outcome: impl std::fmt::Display) {
    println!("{OUTCOME_PREFIX}{outcome}");
}

/// What `child` prints, in a form that can be waited for with a timeout.
fn read_lines(child: &mut Child) -> Result<Receiver<String>> {
    let output = child
        .stdout
        .take()
        .context("the child has no output pipe")?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(output)
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    });
    Ok(receiver)
}
