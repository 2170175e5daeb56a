// SPDX-License-Identifier: GPL-2.0

//! Log pages.

use super::{despite, despite_warning};
use crate::suite::prelude::*;
use crate::suite::protocol::put;

/// In Identify Controller.
const NANAGRPID: usize = 348;

/// In the ANA log: after the header, and the first group with its one namespace.
const SECOND_GROUP: usize = 16 + 32 + 4;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("short_logs_and_lists", short_structures);
    tests.tcp("unknown_state_of_another_group", unknown_state);
    tests.tcp("more_ana_groups_than_announced", more_groups);
    tests.tcp("no_count_of_ana_groups", no_group_count);
    tests.tcp("only_controller_lists_no_ana_group", no_groups);
    tests.tcp("ana_log_only_for_all_namespaces", ana_log_nsid);
}

/// The target sends what it has to say, and not the zeros that would fill the buffer.
fn short_structures(setup: Setup) -> Result<()> {
    let is_list = |r: &Request| is_ana_log(r) || is_namespace_list(r) || is_descriptor_list(r);
    let cut = |data: &mut Vec<u8>| {
        let used = data.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 1;
        data.truncate(used.next_multiple_of(4));
    };
    despite(setup, |target| {
        CommandCounter::editing(&target.hooks(), is_list, cut)
    })
    .map(drop)
}

/// Gives the ANA log a second group, without namespaces.
fn add_group(target: &TestTarget, state: u8) -> CommandCounter {
    CommandCounter::editing(&target.hooks(), is_ana_log, move |log| {
        log[SECOND_GROUP..].fill(0);
        put(log, 8, 2_u16.to_le_bytes());
        put(log, SECOND_GROUP, 2_u32.to_le_bytes());
        log[SECOND_GROUP + 16] = state;
    })
}

fn unknown_state(setup: Setup) -> Result<()> {
    let (connected, _fault) =
        despite_warning(setup, "unknown state", |target| add_group(target, 9))?;
    connected.set_ana(0, Ana::NonOptimized)
}

fn announce_groups(target: &TestTarget, count: u32) -> CommandCounter {
    CommandCounter::editing(&target.hooks(), is_identify_controller, move |id| {
        put(id, NANAGRPID, count.to_le_bytes())
    })
}

fn more_groups(setup: Setup) -> Result<()> {
    let mut announcement = None;
    let (connected, _fault) = despite_warning(setup, "more than announced", |target| {
        announcement = Some(announce_groups(target, 1));
        add_group(target, 1)
    })?;
    connected.set_ana(0, Ana::NonOptimized)
}

fn no_group_count(setup: Setup) -> Result<()> {
    let (connected, _fault) = despite(setup, |target| announce_groups(target, 0))?;
    connected.set_ana(0, Ana::NonOptimized)
}

fn no_groups(setup: Setup) -> Result<()> {
    const NGRPS: usize = 8;

    let config = ControllerConfig {
        cmic: 0,
        ..TestTarget::config()
    };
    let target = TestTarget::configured(setup, 1, config)?;
    let fault = CommandCounter::editing(&target.hooks(), is_ana_log, |log| put(log, NGRPS, [0; 2]));
    ConnectedDisk::on(target, Volume::new(1), "")?
        .disk
        .exercise()?;
    fault.expect_injected("an empty log")
}

fn ana_log_nsid(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let is_other = |request: &Request| is_ana_log(request) && request.nsid() != u32::MAX;
    let _refusals =
        CommandCounter::failing(&target.hooks(), is_other, Status::INVALID_FIELD.with_dnr());
    ConnectedDisk::on(target, Volume::new(1), "")?
        .disk
        .exercise()
}
