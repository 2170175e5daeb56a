// SPDX-License-Identifier: GPL-2.0

//! Ending a request: it succeeds, fails, is retried, fails over or waits behind the fence.

use super::{
    passthru,
    special,
    submit::opcode_of,
    PathDriver,
    Request, //
};
use crate::{
    base::{
        now,
        Cause, //
    },
    multipath::{
        faults::inject_fault,
        ops::{
            AssociationOps,
            Suspect,
            Unanswered, //
        },
        path::Metering,
    },
    transport::{
        lba_range,
        PendingCommand, //
    },
};
use core::time::Duration;
use kernel::error::code::EACCES;
use kernel_ext::{
    block::{
        Completions,
        Failure,
        Operation, //
    },
    nvme::{
        params,
        trace::{
            self,
            Text, //
        },
    },
};
use nvmeof_proto::{
    command::Outcome,
    host::{
        deadline::CHECK_INTERVAL,
        path::{
            Loss,
            Transfer, //
        },
        retry::{
            Action,
            Attempt,
            Effect,
            NoRoom,
            NoRoomAction,
            Ruling, //
        },
        suspects::Repeat,
    },
    status::BlockError,
};

/// Takes back a prepared request for which its queue had no room.
#[cold]
pub(crate) fn requeue(pending: PendingCommand<PathDriver>) {
    let PendingCommand::Block(mut request) = pending else {
        return;
    };
    stop_metering(&mut request, false);
    let (path, mut data) = (request.disk(), request.data());
    let refusal = NoRoom {
        timeout: path.controller.io_timeout(),
        max_retries: params::max_retries(),
        is_passthrough: request.is_passthrough(),
    };
    let other = || path.head.paths.best_rank_without(path);
    let (action, times_out) = data.retries.no_room(refusal, other, now());
    if times_out {
        let name = operation_name(&request);
        log_limited!(
            pr_warn,
            path,
            "{name} has timed out waiting for a queue entry or memory"
        );
        path.command_lost(transfer_of(&request), Loss::Timeout);
    }
    match action {
        NoRoomAction::Requeue(delay) => {
            request.set_data(data);
            request.requeue(delay);
        }
        NoRoomAction::Fail if !may_still_change(&request) => {
            path.errors.count();
            request.fail(Failure::Io);
        }
        NoRoomAction::Fail | NoRoomAction::FailOver => fail_over(request),
    }
}

/// Whether `request` is a read that another path would serve better than its own.
pub(crate) fn can_fail_over(request: &Request) -> bool {
    request.operation() == Operation::Read
        && !request.is_passthrough()
        && request.disk().head.paths.has_responsive()
}

/// Whether `request` would be fenced, were its queue closed.
pub(crate) fn needs_fence(request: &Request) -> bool {
    effect_of(request) != Effect::Harmless
}

/// Whether `request` would be sent again at once, were its controller proved gone.
pub(crate) fn can_be_repeated(request: &Request) -> bool {
    effect_of(request) != Effect::Appends
        && !request.is_passthrough()
        && request.disk().head.paths.has_responsive()
}

pub(super) fn suspect_of(request: &Request) -> Suspect {
    let (head, sectors) = (&request.disk().head, request.changed_sectors());
    let repeat = if request.is_passthrough() || head.format.zones.is_some() {
        Repeat::AfterFence
    } else if !head.volume.has_reservations()
        && request.openers().has_local_file_system(sectors.clone())
    {
        Repeat::InLocalFileSystem
    } else {
        Repeat::IfOnlyHost
    };
    Suspect {
        volume: head.volume.clone(),
        sectors,
        repeat,
    }
}

/// Whether `request` must not fail yet, as it overlaps a change that is in doubt.
fn may_still_change(request: &Request) -> bool {
    let volume = &request.disk().head.volume;
    match request.operation() {
        // Every range is asked about, as that also holds back the retries of what it overlaps.
        Operation::Discard => {
            let ranges = request.discarded();
            ranges.fold(false, |found, range| volume.may_still_change(range) | found)
        }
        _ => volume.may_still_change(request.changed_sectors()),
    }
}

fn effect_of(request: &Request) -> Effect {
    match request.operation() {
        Operation::Read | Operation::Flush => Effect::Harmless,
        Operation::Append { .. } => Effect::Appends,
        _ => Effect::Overwrites,
    }
}

fn transfer_of(request: &Request) -> Transfer {
    match request.operation() {
        Operation::Read => Transfer::new(request.bytes(), false),
        Operation::Write { .. } | Operation::Append { .. } => Transfer::new(request.bytes(), true),
        _ => Transfer::new(0, false),
    }
}

#[inline]
fn stop_metering(request: &mut Request, served: bool) {
    if request.data().metering != Metering::None {
        let mut data = request.data();
        request
            .disk()
            .stop_metering(core::mem::take(&mut data.metering), served);
        request.set_data(data);
    }
}

/// Takes a request back from its queue. Any context.
#[inline]
pub(crate) fn complete(
    association: &impl AssociationOps,
    request: Request,
    outcome: Outcome,
    done: &mut Completions,
) {
    match request.disk().faults.is_armed() {
        true => complete_with_fault(association, request, outcome, done),
        false => complete_as_is(association, request, outcome, done),
    }
}

#[cold]
#[inline(never)]
fn complete_with_fault(
    association: &impl AssociationOps,
    request: Request,
    outcome: Outcome,
    done: &mut Completions,
) {
    let outcome = inject_fault(&request.disk().faults, || opcode_of(&request), outcome);
    complete_as_is(association, request, outcome, done);
}

#[inline(always)]
fn complete_as_is(
    association: &impl AssociationOps,
    mut request: Request,
    outcome: Outcome,
    done: &mut Completions,
) {
    let succeeded = matches!(outcome, Outcome::Answered(reply) if reply.status.is_success());
    stop_metering(&mut request, succeeded);
    if request.is_passthrough() {
        passthru::complete_passthru(association, request, outcome, done);
    } else if succeeded && !is_append(&request) {
        if request.disk().is_unproven() {
            note_success(&request);
        }
        record_latency(&request, done);
        done.push(request);
    } else {
        recover(association, request, outcome, done);
    }
}

/// Counts a request that ends its I/O. A requeued bio is counted when it ends, with its waits.
#[inline(always)]
fn record_latency(request: &Request, done: &Completions) {
    if let Some(start) = request.start_time_ns().filter(|_| !request.is_requeued()) {
        request
            .disk()
            .head
            .record_latency(done.time_ns().saturating_sub(start));
    }
}

/// Has `request` submitted again on its path. Under a deadline `prepare` must see it meanwhile.
pub(super) fn retry_in(request: Request, delay: Duration) {
    match request.disk().head.deadline.is_set() {
        true => request.requeue(delay.min(CHECK_INTERVAL)),
        false => request.requeue(delay),
    }
}

#[inline]
fn is_append(request: &Request) -> bool {
    matches!(request.operation(), Operation::Append { .. })
}

#[cold]
fn note_success(request: &Request) {
    request.disk().command_succeeded(transfer_of(request));
}

#[cold]
fn recover(
    association: &impl AssociationOps,
    mut request: Request,
    outcome: Outcome,
    done: &mut Completions,
) {
    let (path, mut data) = (request.disk(), request.data());
    let attempt = Attempt {
        effect: effect_of(&request),
        outcome,
        has_secret: association.has_secret(),
        timed_out: association.is_aborting(request.id()),
        is_stopped: association.has_stopped(request.id()),
    };
    let Ruling {
        fault,
        aborted,
        rescan_later,
        action,
    } = data
        .retries
        .judge(association.retry_rules(), attempt, now());
    if let Some(fault) = fault {
        path.command_failed(fault, association);
    }
    let loss = match outcome {
        _ if aborted => Some(Loss::Timeout),
        Outcome::Unknown => association.loss(),
        _ => None,
    };
    if let Some(loss) = loss {
        path.command_lost(transfer_of(&request), loss);
    } else if action == Action::Complete {
        note_success(&request);
    }
    if rescan_later {
        path.controller.ops().rescan_later();
    }
    if action != Action::Reauthenticate {
        log_error(&request, outcome);
    }
    match action {
        Action::Complete => match outcome {
            Outcome::Answered(reply) if is_append(&request) => {
                special::finish_append(request, reply.result, done)
            }
            _ => done.push(request),
        },
        Action::Fail(_) if may_still_change(&request) => fail_over(request),
        Action::Fail(error) => {
            if error == BlockError::ReservationConflict {
                path.head.volume.note_reservations();
            }
            path.errors.count();
            record_latency(&request, done);
            request.fail(failure_for(error));
        }
        Action::Retry(time) => {
            path.retries.count();
            request.set_data(data);
            retry_in(request, time);
        }
        Action::FailOver => fail_over(request),
        Action::Reauthenticate => {
            association.fail(Cause::Other(
                "the target demands authentication anew",
                EACCES,
            ));
            fail_over(request);
        }
        Action::Fence(doubt) => {
            if doubt.may_resubmit() {
                path.failovers.count();
                trace_failover(&request, operation_name(&request), true);
            } else {
                log_limited!(pr_warn, path, "failing an append of unknown outcome");
                path.errors.count();
            }
            record!(path, "a write got no answer, and is fenced");
            let suspect = suspect_of(&request);
            let mut bios = request.steal();
            bios.mark_unanswered();
            association.hold(suspect, Unanswered::Bios(doubt, bios));
        }
    }
}

/// An ANA status is part of an ordinary failover, and is not logged.
fn log_error(request: &Request, outcome: Outcome) {
    let Outcome::Answered(reply) = outcome else {
        return;
    };
    if !reply.status.is_success() && !reply.status.is_ana_error() {
        let (name, (first, count)) = (operation_name(request), lba_range(request));
        log_limited!(
            pr_warn,
            request.disk(),
            "{name} of {count} blocks at {first} failed: {reply}"
        );
    }
}

pub(super) fn fail_over(mut request: Request) {
    if let Some(passthru) = request.passthru_mut() {
        passthru.release_guard();
    }
    request.disk().failovers.count();
    trace_failover(&request, operation_name(&request), false);
    request.steal().resubmit();
}

/// Traces a request that leaves its path unfinished.
#[inline]
fn trace_failover(request: &Request, operation: &str, fenced: bool) {
    trace::failover(|| trace::Failover {
        controller: request.disk().controller.instance(),
        path: Text::of(&**request.disk()),
        operation: Text::of(operation),
        // A flush has no range, and no valid sector.
        sector: match request.bytes() {
            0 => 0,
            _ => request.sector(),
        },
        bytes: request.bytes(),
        fenced,
    });
}

fn operation_name(request: &Request) -> &'static str {
    match request.operation() {
        Operation::Read => "read",
        Operation::Write { .. } => "write",
        Operation::Append { .. } => "append",
        Operation::Zone(_) => "zone management",
        Operation::Flush => "flush",
        Operation::Discard => "discard",
        Operation::WriteZeroes { .. } => "zeroing",
        Operation::Other => "request",
    }
}

fn failure_for(error: BlockError) -> Failure {
    match error {
        BlockError::NoSpace => Failure::NoSpace,
        BlockError::Medium => Failure::Medium,
        BlockError::NotSupported => Failure::NotSupported,
        BlockError::Protection => Failure::Protection,
        BlockError::ReservationConflict => Failure::ReservationConflict,
        BlockError::Target => Failure::Target,
        BlockError::ZoneOpen => Failure::ZonesOpen,
        BlockError::ZoneActive => Failure::ZonesActive,
        BlockError::Transport | BlockError::Io => Failure::Io,
    }
}
