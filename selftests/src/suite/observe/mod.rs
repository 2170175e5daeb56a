// SPDX-License-Identifier: GPL-2.0

//! Observability: debugfs, trace events and `nvmeof-top`.

mod counters;
mod top;
mod tracing;
mod waits;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub(super) use counters::counter;

use super::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    counters::register(tests);
    tracing::register(tests);
    waits::register(tests);
    top::register(tests);
}

fn debugfs(controller: Controller, file: &str) -> PathBuf {
    format!("/sys/kernel/debug/nvmeof/{controller}/{file}").into()
}

/// The `key=value` words of a line.
fn fields(line: &str) -> BTreeMap<&str, &str> {
    line.split(' ')
        .filter_map(|word| word.split_once('='))
        .collect()
}

/// Connects, and waits until the kernel has read the partition table, so that all later I/O is the
/// test's own.
fn connect_quiet(target: TestTarget, options: &str) -> Result<ConnectedDisk> {
    let connected = ConnectedDisk::on(target, Volume::new(1), options)?;
    connected.wait_for_partition_scan()?;
    Ok(connected)
}
