// SPDX-License-Identifier: GPL-2.0

//! Get Features and Set Features.

use std::time::{Duration, Instant};

use super::{expect_len, placement, Outcome, INVALID_FIELD, OUT_OF_SEQUENCE};
use crate::proto::command::HostBehavior;
use crate::proto::opcode::feature;
use crate::{Controller, Reply, Request, Status};

const SELECT: u32 = 0b111 << 8;
const SAVE: u32 = 1 << 31;

pub(super) fn get(request: &Request, controller: &Controller, id: u8) -> Outcome {
    if request.command().cdw10.get() & SELECT != 0 {
        return Err(INVALID_FIELD);
    }
    if id == feature::FLEXIBLE_DATA_PLACEMENT {
        return placement::get_feature(request, controller);
    }
    let state = controller.state();
    Ok(Reply::result(match id {
        feature::VOLATILE_WRITE_CACHE if controller.config().write_cache => {
            state.write_cache.into()
        }
        feature::NUMBER_OF_QUEUES => granted_queues(controller),
        feature::ASYNC_EVENTS => state.events.enabled.into(),
        feature::KEEP_ALIVE_TIMER => state.keep_alive.as_millis() as u64,
        feature::HOST_BEHAVIOR => {
            expect_len(request, HostBehavior::SIZE)?;
            let mut data = state.host_behavior.to_vec();
            data.resize(HostBehavior::SIZE, 0);
            return Ok(Reply::with_data(data));
        }
        _ => return Err(INVALID_FIELD),
    }))
}

pub(super) fn set(request: &Request, controller: &Controller, id: u8, now: Instant) -> Outcome {
    if request.command().cdw10.get() & SAVE != 0 {
        return Err(Status::FEATURE_NOT_SAVEABLE.with_dnr());
    }
    let value = request.command().cdw11.get();
    let mut state = controller.state();
    match id {
        feature::VOLATILE_WRITE_CACHE if controller.config().write_cache => {
            state.write_cache = value & 1 != 0;
        }
        feature::NUMBER_OF_QUEUES if value & 0xffff == 0xffff || value >> 16 == 0xffff => {
            return Err(INVALID_FIELD);
        }
        feature::NUMBER_OF_QUEUES if state.queues.len() > 1 => return Err(OUT_OF_SEQUENCE),
        feature::NUMBER_OF_QUEUES => return Ok(Reply::result(granted_queues(controller))),
        feature::ASYNC_EVENTS => state.events.enabled = value,
        feature::KEEP_ALIVE_TIMER => {
            state.keep_alive = Duration::from_millis(value.into());
            state.restart_keep_alive(now);
        }
        feature::HOST_BEHAVIOR => {
            expect_len(request, HostBehavior::SIZE)?;
            state.host_behavior = *request.data().first_chunk().ok_or(INVALID_FIELD)?;
        }
        _ => return Err(INVALID_FIELD),
    }
    Ok(Reply::success())
}

fn granted_queues(controller: &Controller) -> u64 {
    let count = u64::from(controller.config().io_queues - 1);
    count | (count << 16)
}
