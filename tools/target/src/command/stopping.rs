// SPDX-License-Identifier: GPL-2.0

//! Abort and Cross-Controller Reset, by which a host stops commands that it has given up.

use zerocopy::{FromZeros, IntoBytes};

use super::{Outcome, INVALID_FIELD, INVALID_OPCODE};
use crate::controller::Controller;
use crate::proto::reset::{Instance, LogEntry, LOG_REMOVE_ENDED, RESULT_DONE};
use crate::queue::Mail;
use crate::{Reply, Request, Status};

/// CCRL: how many resets one controller may have under way.
pub(super) const RESET_LIMIT: u8 = 4;

const LOG_SIZE: usize = 4096;

/// In the result of Abort: the command was not aborted immediately.
const NOT_IMMEDIATE: u64 = 1 << 0;

pub(super) fn abort(request: &Request, controller: &Controller) -> Reply {
    let [a, b, c, d] = request.command().cdw10.to_bytes();
    let (queue_id, id) = (u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d]));
    let is_offered = controller.subsystem().recovery().immediate_abort;
    if !(is_offered && controller.abort(queue_id, id)) {
        return Reply::result(NOT_IMMEDIATE);
    }
    let queue = controller.state().queues.get(&queue_id).cloned();
    queue.inspect(|queue| queue.post(Mail::Aborted(id)));
    Reply::success()
}

pub(super) fn reset(request: &Request, source: &Controller) -> Outcome {
    if !source.subsystem().recovery().cross_controller_reset {
        return Err(INVALID_OPCODE);
    }
    let named = Instance::named_by(request.command());
    let is_named =
        |found: &Controller| found.instance() == named && found.host_nqn() == source.host_nqn();
    let Some(impacted) = source
        .subsystem()
        .unfinished_controllers()
        .into_iter()
        .find(is_named)
    else {
        return Ok(Reply::result(RESULT_DONE));
    };
    if impacted == *source {
        return Err(INVALID_FIELD);
    }
    let logged = source.state().resets.clone();
    if logged.contains(&named) {
        return Err(Status::RESET_IN_PROGRESS);
    } else if logged.len() >= LOG_SIZE / LogEntry::SIZE - 1 {
        return Err(Status::RESET_LOG_FULL);
    } else if logged
        .iter()
        .filter(|own| is_under_way(source, **own))
        .count()
        >= RESET_LIMIT.into()
    {
        return Err(Status::RESET_LIMIT);
    }
    source.state().resets.push(named);
    impacted.stop();
    Ok(Reply::success())
}

fn is_under_way(source: &Controller, instance: Instance) -> bool {
    let unfinished = source.subsystem().unfinished_controllers();
    unfinished.iter().any(|found| found.instance() == instance)
}

/// The Cross-Controller Reset log. `specific` is LSP.
pub(super) fn reset_log(source: &Controller, specific: u8) -> Vec<u8> {
    let logged = source.state().resets.clone();
    let mut page = (logged.len() as u64).to_le_bytes().to_vec();
    for instance in logged {
        let mut entry = LogEntry::new_zeroed();
        (entry.cntlid, entry.ciu) = (instance.cntlid.into(), instance.ciu);
        entry.alternate = u16::MAX.into();
        if !is_under_way(source, instance) {
            entry.state = LogEntry::DONE;
            if specific & LOG_REMOVE_ENDED != 0 {
                source.state().resets.retain(|other| *other != instance);
            }
        }
        page.extend(entry.as_bytes());
    }
    page.resize(LOG_SIZE, 0);
    page
}
