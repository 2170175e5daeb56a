// SPDX-License-Identifier: GPL-2.0

//! Runs commands. Nothing here knows how they travel.

mod fabrics;
mod features;
mod identify;
mod key_value;
mod logs;
mod management;
mod nvm;
mod placement;
mod stopping;

use std::time::Instant;

pub use self::key_value::KeyValueStore;
pub(crate) use self::management::Management;
use crate::events::MAX_EVENT_REQUESTS;
use crate::proto::opcode;
use crate::request::Stage;
use crate::{Controller, Kind, Record, Reply, Request, Status};

pub(crate) use fabrics::ADMIN_ENTRIES;

type Outcome = Result<Reply, Status>;

const INVALID_FIELD: Status = Status::INVALID_FIELD.with_dnr();
const INVALID_OPCODE: Status = Status::INVALID_OPCODE.with_dnr();
const INVALID_NAMESPACE: Status = Status::INVALID_NAMESPACE.with_dnr();
const OUT_OF_SEQUENCE: Status = Status::COMMAND_SEQUENCE_ERROR.with_dnr();

/// The most data that a command may bring before its queue has a controller.
const MAX_UNBOUND_TRANSFER: usize = 4096;

/// Refuses a command that is too large, before any room is made for its data.
pub(crate) fn check_size(request: &Request) -> Result<(), Status> {
    let limit = request
        .controller()
        .map_or(MAX_UNBOUND_TRANSFER, |found| found.config().max_transfer());
    if request.transfer_len() > limit {
        return Err(INVALID_FIELD);
    }
    Ok(())
}

/// Runs a request and returns it with its reply, unless it now waits for an event.
pub(crate) fn run(request: Request, now: Instant) -> Option<Request> {
    let reply = dispatch(&request, now).unwrap_or_else(Reply::from);
    record(&request, reply.status, now);
    if request.kind() == Kind::AsyncEvent && reply.status.is_success() {
        let controller = request.controller()?.clone();
        let mut state = controller.state();
        if !state.ended {
            state.events.requests.push_back(request);
        }
        drop(state);
        controller.deliver_events();
        return None;
    }
    Some(request.answered(reply))
}

fn dispatch(request: &Request, now: Instant) -> Outcome {
    if let Kind::Connect(queue_id) = request.kind() {
        return fabrics::connect(request, queue_id);
    }
    let controller = request.controller().ok_or(OUT_OF_SEQUENCE)?;
    match request.kind() {
        Kind::PropertyGet(offset) => fabrics::property_get(request, controller, offset),
        Kind::PropertySet(offset) => fabrics::property_set(request, controller, offset),
        _ if !request.is_io() => admin(request, controller, now),
        _ => match &request.stage {
            Stage::Command(Some(runnable)) if runnable.begin() => nvm::run(request, controller),
            Stage::Command(Some(_)) => Err(Status::ABORT_REQUESTED),
            _ => Err(Status::ABORTED_QUEUE_DELETED),
        },
    }
}

fn admin(request: &Request, controller: &Controller, now: Instant) -> Outcome {
    if !controller.state().configuration.is_enabled() {
        return Err(OUT_OF_SEQUENCE);
    }
    match request.kind() {
        Kind::Identify(cns) => identify::run(request, controller, cns),
        Kind::GetLog(log) => logs::run(request, controller, log),
        Kind::GetFeatures(feature) => features::get(request, controller, feature),
        Kind::SetFeatures(feature) => features::set(request, controller, feature, now),
        Kind::KeepAlive => {
            controller.state().restart_keep_alive(now);
            Ok(Reply::success())
        }
        Kind::AsyncEvent if controller.state().events.requests.len() >= MAX_EVENT_REQUESTS => {
            Err(Status::ASYNC_EVENT_LIMIT.with_dnr())
        }
        Kind::AsyncEvent => Ok(Reply::success()),
        Kind::Abort => Ok(stopping::abort(request, controller)),
        Kind::Other if request.command().opcode == opcode::admin::CROSS_CONTROLLER_RESET => {
            stopping::reset(request, controller)
        }
        Kind::Other if management::COMMANDS.contains(&request.command().opcode) => {
            management::run(request, controller, now)
        }
        _ => Err(INVALID_OPCODE),
    }
}

fn record(request: &Request, status: Status, at: Instant) {
    let (port, controller) = (request.port(), request.controller());
    let record = Record {
        at,
        port: port.id(),
        association: controller.map_or(0, Controller::association),
        controller: controller.map(Controller::id),
        queue: request.queue().id(),
        kind: request.kind(),
        command: *request.command(),
        status,
    };
    port.core().journal.add(record);
    port.count(|counters| counters.add(&record));
    if let Some(controller) = controller {
        controller.state().note(&record);
    }
}

/// Checks that the data pointer covers exactly what the command's other fields ask for.
fn expect_len(request: &Request, len: usize) -> Result<(), Status> {
    if request.transfer_len() != len {
        return Err(Status::SGL_INVALID_LENGTH.with_dnr());
    }
    Ok(())
}

/// Copies as much of `text` as fits into `field`, and fills the rest with `padding`.
pub(crate) fn put_text(field: &mut [u8], text: &str, padding: u8) {
    field.fill(padding);
    let len = text.len().min(field.len());
    field[..len].copy_from_slice(&text.as_bytes()[..len]);
}
