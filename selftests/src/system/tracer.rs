// SPDX-License-Identifier: GPL-2.0

//! The kernel's trace events.

use std::fs;

use anyhow::{Context, Result};

use super::sysfs;

const INSTANCE: &str = "/sys/kernel/tracing/instances/nvmeof-selftests";

/// Where an event was raised.
pub(crate) struct Place {
    pub(crate) cpu: usize,
    pub(crate) in_softirq: bool,
}

impl Place {
    /// From a line such as `fio-12 [001] ..s1. 3.5: event`.
    fn of(line: &str) -> Option<Self> {
        let (cpu, flags) = line.split_once(" [")?.1.split_once("] ")?;
        Some(Self {
            cpu: cpu.parse().ok()?,
            in_softirq: flags.chars().nth(2)? == 's',
        })
    }
}

/// A trace buffer of the test's own. Events are named `system/event`.
pub(crate) struct Tracer(());

impl Tracer {
    pub(crate) fn start(events: &[&str]) -> Result<Self> {
        // One that a killed test has left goes first.
        let _ = fs::remove_dir(INSTANCE);
        fs::create_dir(INSTANCE).context("cannot make a trace instance")?;
        let tracer = Self(());
        tracer.switch(events, true)?;
        Ok(tracer)
    }

    pub(crate) fn switch(&self, events: &[&str], on: bool) -> Result<()> {
        let switch =
            |event| sysfs::write(format!("{INSTANCE}/events/{event}/enable"), u8::from(on));
        events.iter().try_for_each(switch)
    }

    /// The places of the events so far whose lines have `text`.
    pub(crate) fn places(&self, text: &str) -> Result<Vec<Place>> {
        let trace = sysfs::read(format!("{INSTANCE}/trace"))?;
        let place = |line| Place::of(line).with_context(|| format!("cannot parse {line:?}"));
        (trace.lines().filter(|line| line.contains(text)).map(place)).collect()
    }

    /// What follows `start` in each line so far that has it.
    pub(crate) fn after(&self, start: &str) -> Result<Vec<String>> {
        let trace = sysfs::read(format!("{INSTANCE}/trace"))?;
        let rest = |line: &str| Some(line.split_once(start)?.1.to_owned());
        Ok(trace.lines().filter_map(rest).collect())
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(INSTANCE) {
            eprintln!("# cannot remove the trace instance: {error}");
        }
    }
}
