// SPDX-License-Identifier: GPL-2.0

//! Block requests: from a path's hardware queue to a command, and from its outcome to an end.
//!
//! A path never keeps a request while it has no connection. The request gives its bios back to the
//! head, which holds them without a tag.

mod special;

use crate::{
    association::Association,
    cause::Cause,
    head::Head,
    meter::trace_failover,
    now,
    passthrough,
    path::{
        Metering,
        Path, //
    },
    transport::{
        PendingCommand,
        Queue,
        Submission, //
    }, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};
use kernel_ext::block::{
    self,
    Batch,
    Completions,
    Failure,
    Operation,
    PathOperations,
    SECTOR_SHIFT, //
};
use nvmeof_proto::{
    command::{
        Command,
        DsmRange, //
    },
    retry::{
        Disposition,
        Outcome, //
    },
    status::{
        BlockError,
        Status, //
    },
    time::Instant,
    zoned, //
};

pub(crate) type Request = block::Request<PathDriver>;
pub(crate) type Requests<'a> = Batch<'a, PathDriver>;

pub(crate) const TIMED_OUT: Cause = Cause::Timeout("the reply to an I/O command");

/// A request that waits to be retried is looked at this often, so that it leaves a path that fails.
const RETRY_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How long a request waits for room in a queue that it shares.
const FULL_QUEUE_DELAY: Duration = Duration::from_millis(3);

/// The I/O queues of a live association.
pub(crate) struct Route(KVec<Arc<dyn Queue>>);

impl Route {
    pub(crate) fn new(queues: KVec<Arc<dyn Queue>>) -> Self {
        Self(queues)
    }

    /// The queue for a hardware queue. They share if a reconnect was granted fewer.
    #[inline]
    fn queue(&self, index: usize) -> Option<ArcBorrow<'_, dyn Queue>> {
        let queue = self
            .0
            .get(index)
            .or_else(|| self.0.get(index.checked_rem(self.0.len())?));
        queue.map(Arc::as_arc_borrow)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RequestData {
    retries: u32,
    /// When a retry may be sent.
    not_before: Instant,
    metering: Metering,
}

/// The blk-mq driver of path disks.
pub(crate) struct PathDriver;

impl PathOperations for PathDriver {
    type Head = Head;
    type Disk = Path;
    type Route = Route;
    type RequestData = RequestData;
    type PassthruData = passthrough::PassthruData;

    #[inline]
    fn submit(route: Option<&Route>, index: usize, requests: Requests<'_>, last: bool) {
        match route.and_then(|route| route.queue(index)) {
            Some(queue) => queue.submit_requests(requests, last),
            None => requests.for_each(fail_over),
        }
    }

    fn commit(route: &Route, index: usize) {
        if let Some(queue) = route.queue(index) {
            queue.commit();
        }
    }

    fn poll(route: &Route, index: usize) -> bool {
        route.queue(index).is_none_or(|queue| queue.poll())
    }

    fn timed_out(path: &Path) {
        let association = path.controller.live_association();
        if let Some(association) = association.filter(|live| !live.is_activating()) {
            association.fail(TIMED_OUT);
        }
    }
}

/// The first block of a request and the number of its blocks.
#[inline]
fn blocks(request: &Request) -> (u64, u32) {
    let shift = request.block_size().trailing_zeros();
    (
        request.sector() >> (shift - SECTOR_SHIFT),
        request.bytes() >> shift,
    )
}

/// The data of a discard's command.
pub(crate) fn discard_range(request: &Request) -> DsmRange {
    let (first, count) = blocks(request);
    DsmRange::new(first, count)
}

/// The command for a request, and the length of its data.
#[inline(always)]
fn command_for(request: &Request) -> Option<(Command, u32)> {
    if let Some(passthru) = request.passthru() {
        return Some((passthru.command, request.bytes()));
    }
    let path = request.disk();
    let (nsid, (first, count)) = (path.nsid, blocks(request));
    match request.operation() {
        Operation::Read => Some((Command::read(nsid, first, count)?, request.bytes())),
        Operation::Write { force_unit_access } => Some((
            Command::write(nsid, first, count, force_unit_access)?,
            request.bytes(),
        )),
        Operation::Append { force_unit_access } => Some((
            Command::append(nsid, first, count, force_unit_access)?,
            request.bytes(),
        )),
        Operation::Zone(operation) => Some((special::zone_command(nsid, operation, first), 0)),
        Operation::Flush => Some((Command::flush(nsid), 0)),
        Operation::Discard => Some((Command::deallocate(nsid, 1)?, DsmRange::SIZE as u32)),
        Operation::WriteZeroes { may_unmap } => {
            let deallocate = may_unmap && path.zeroes_deallocate();
            Some((Command::write_zeroes(nsid, first, count, deallocate)?, 0))
        }
        Operation::Other => None,
    }
}

/// Makes the command for a request that has reached a queue of `association`, or else disposes of
/// the request.
#[inline(always)]
pub(crate) fn prepare(association: &Association, mut request: Request) -> Option<Submission> {
    // The request may have sat in a plug or a scheduler since before a reconnect.
    if !request.disk().is_verified_on(association.epoch) && !was_admitted(association, &request) {
        fail_over(request);
        return None;
    }
    let mut data = request.data();
    if data.retries != 0 && now() < data.not_before {
        request.requeue(RETRY_POLL_INTERVAL.min(data.not_before - now()));
        return None;
    }
    let command = command_for(&request).filter(|_| !request.has_refused_peer_pages());
    let command = match command {
        Some((command, length)) if special::applies_to(&request) => {
            special::adjust(&request, command, length)
        }
        command => command.ok_or(Failure::NotSupported),
    };
    let (command, length) = match command {
        Ok(made) => made,
        Err(failure) => {
            request.fail(failure);
            return None;
        }
    };
    if let Some(metering) = request.disk().start_metering() {
        data.metering = metering;
        request.set_data(data);
    }
    Some(Submission {
        command,
        length,
        pending: PendingCommand::Block(request),
    })
}

/// Whether a request is a user's, which goes although its path has just been paused or doubted.
#[cold]
fn was_admitted(association: &Association, request: &Request) -> bool {
    request.is_passthrough() && request.disk().was_seen_on(association.epoch)
}

/// Takes back a prepared request for which its queue had no room.
pub(crate) fn defer(pending: PendingCommand) {
    if let PendingCommand::Block(mut request) = pending {
        stop_metering(&mut request, false);
        request.requeue(FULL_QUEUE_DELAY);
    }
}

/// Whether `pending` is a read that another path could serve better than its own.
pub(crate) fn can_move(pending: &PendingCommand) -> bool {
    matches!(pending, PendingCommand::Block(request) if is_movable_read(request))
}

/// As [`can_move`], for a request.
pub(crate) fn is_movable_read(request: &Request) -> bool {
    request.operation() == Operation::Read
        && !request.is_passthrough()
        && request.disk().head.has_responsive_path()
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
pub(crate) fn finish(
    association: &Association,
    mut request: Request,
    outcome: Outcome,
    done: &mut Completions,
) {
    let succeeded = matches!(outcome, Outcome::Answered(reply) if reply.status.is_success());
    stop_metering(&mut request, succeeded);
    if request.is_passthrough() {
        passthrough::finish(association, request, outcome, done);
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
    association: &Association,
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
        disposition = zoned::for_append(disposition, outcome);
    }
    if let Outcome::Answered(reply) = outcome {
        if reply.status.is_success() && is_append(&request) {
            return special::finish_append(request, reply.result, done);
        }
        if reply.status.kind() == Status::WRITE_PROTECTED {
            // No event need have told of it.
            path.controller.rescan_later();
        }
        if !reply.status.is_ana_error() {
            let (name, (first, count)) = (operation_name(&request), blocks(&request));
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
            association.hold_to_fail(request.steal());
        }
        Disposition::Fence => {
            path.failovers.count();
            trace_failover(&request, operation_name(&request), true);
            association.hold(request.steal());
        }
    }
}

fn fail_over(mut request: Request) {
    if let Some(passthru) = request.passthru_mut() {
        passthru.release_guard();
    }
    request.disk().failovers.count();
    trace_failover(&request, operation_name(&request), false);
    request.steal().resubmit();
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
