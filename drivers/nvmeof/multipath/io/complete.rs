// SPDX-License-Identifier: GPL-2.0

//! Ending a request: it succeeds, fails, is retried, fails over or waits behind the fence.

use super::{
    passthru,
    special,
    PathDriver,
    Request,
    RETRY_POLL_INTERVAL, //
};
use crate::{
    base::now,
    multipath::{
        ops::{
            AssociationOps,
            Unanswered, //
        },
        path::Metering, //
    },
    transport::{
        lba_range,
        PendingCommand, //
    },
};
use core::time::Duration;
use kernel_ext::{
    block::{
        Completions,
        Failure,
        Operation, //
    },
    nvme::trace::{
        self,
        Text, //
    },
};
use nvmeof_proto::{
    command::Outcome,
    host::retry::{
        for_append,
        Disposition, //
    },
    status::{
        BlockError,
        Status, //
    },
};

/// How long a request waits for room in a queue that it shares.
const FULL_QUEUE_DELAY: Duration = Duration::from_millis(3);

/// Takes back a prepared request for which its queue had no room.
pub(crate) fn requeue(pending: PendingCommand<PathDriver>) {
    if let PendingCommand::Block(mut request) = pending {
        stop_metering(&mut request, false);
        request.requeue(FULL_QUEUE_DELAY);
    }
}

/// Whether `request` is a read that another path would serve better than its own.
pub(crate) fn can_fail_over(request: &Request) -> bool {
    request.operation() == Operation::Read
        && !request.is_passthrough()
        && request.disk().head.paths.has_responsive()
}

#[inline]
fn stop_metering(request: &mut Request, served: bool) {
    let mut data = request.data();
    if data.metering != Metering::None {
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
    mut request: Request,
    outcome: Outcome,
    done: &mut Completions,
) {
    let succeeded = matches!(outcome, Outcome::Answered(reply) if reply.status.is_success());
    stop_metering(&mut request, succeeded);
    if request.is_passthrough() {
        passthru::complete_passthru(association, request, outcome, done);
    } else if succeeded && !is_append(&request) {
        done.push(request);
    } else {
        recover(association, request, outcome, done);
    }
}

#[inline]
fn is_append(request: &Request) -> bool {
    matches!(request.operation(), Operation::Append { .. })
}

#[cold]
fn recover(
    association: &impl AssociationOps,
    mut request: Request,
    outcome: Outcome,
    done: &mut Completions,
) {
    if association.credentials_lapsed(outcome) {
        return fail_over(request);
    }
    let (path, mut data) = (request.disk(), request.data());
    let changes_medium = !matches!(request.operation(), Operation::Read | Operation::Flush);
    let mut disposition = association
        .retry_rules()
        .decide(outcome, changes_medium, data.retries);
    if is_append(&request) {
        if disposition == Disposition::FailOverForPathError {
            path.mark_faulty();
        }
        disposition = for_append(disposition, outcome);
    }
    if let Outcome::Answered(reply) = outcome {
        if reply.status.is_success() && is_append(&request) {
            return special::finish_append(request, reply.result, done);
        }
        if reply.status.kind() == Status::WRITE_PROTECTED {
            // The target need not have raised Namespace Attribute Changed.
            path.controller.ops().rescan_later();
        }
        if !reply.status.is_ana_error() {
            let (name, (first, count)) = (operation_name(&request), lba_range(&request));
            log_limited!(
                pr_warn,
                path,
                "{name} of {count} blocks at {first} failed: {reply}"
            );
        }
    }
    match disposition {
        Disposition::Succeed => done.push(request),
        Disposition::Fail(error) => {
            path.errors.count();
            request.fail(failure_for(error));
        }
        Disposition::Retry(delay) => {
            path.retries.count();
            (data.retries, data.not_before) = (data.retries + 1, now() + delay);
            request.set_data(data);
            request.requeue(RETRY_POLL_INTERVAL.min(delay));
        }
        Disposition::FailOver => fail_over(request),
        Disposition::FailOverForAna => {
            path.mark_ana_stale(association);
            fail_over(request);
        }
        Disposition::FailOverForPathError => {
            path.mark_faulty();
            fail_over(request);
        }
        Disposition::Fence if is_append(&request) => {
            log_limited!(pr_warn, path, "failing an append of unknown outcome");
            path.errors.count();
            association.hold(Unanswered::Appends(request.steal()));
        }
        Disposition::Fence => {
            path.failovers.count();
            trace_failover(&request, operation_name(&request), true);
            association.hold(Unanswered::Writes(request.steal()));
        }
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
