// SPDX-License-Identifier: GPL-2.0

//! Turning a request into a command.

use super::{
    complete::fail_over,
    special,
    PathDriver,
    Request,
    RequestData, //
};
use crate::{
    base::now,
    transport::{
        lba_range,
        PendingCommand,
        Submission, //
    },
};
use core::time::Duration;
use kernel_ext::block::{
    Failure,
    Operation,
    SECTOR_SHIFT, //
};
use nvmeof_proto::{
    command::{
        Command,
        DsmRange,
        Hints, //
    },
    opcode::nvm,
};

#[inline(always)]
fn hints(request: &Request) -> Hints {
    let placement = match (request.operation(), request.write_stream()) {
        (Operation::Write { .. }, stream @ 1..) => request.disk().placement_of(stream),
        _ => None,
    };
    Hints::default()
        .limited_retry(request.is_failfast())
        .prefetch(request.is_read_ahead())
        .placement(placement)
}

/// The command for a read or a write of the block layer, without its [`hints`].
#[inline(always)]
fn read_or_write(request: &Request) -> Option<Command> {
    let (nsid, (first, count)) = (request.disk().nsid, lba_range(request));
    match request.operation() {
        Operation::Read => Command::read(nsid, first, count),
        Operation::Write { force_unit_access } => {
            Command::write(nsid, first, count, force_unit_access)
        }
        _ => None,
    }
}

/// The command for a request, and the length of its data.
#[inline(always)]
fn command_for(request: &Request) -> Option<(Command, u32)> {
    if let Some(passthru) = request.passthru() {
        return Some((passthru.command(), request.bytes()));
    }
    let path = request.disk();
    let (nsid, (first, count)) = (path.nsid, lba_range(request));
    match request.operation() {
        Operation::Read | Operation::Write { .. } => {
            let command = read_or_write(request)?.with_hints(hints(request));
            Some((command, request.bytes()))
        }
        Operation::Append { force_unit_access } => Some((
            Command::append(nsid, first, count, force_unit_access)?.with_hints(hints(request)),
            request.bytes(),
        )),
        Operation::Zone(operation) => Some((special::zone_command(nsid, operation, first), 0)),
        Operation::Flush => Some((Command::flush(nsid), 0)),
        Operation::Discard => {
            let ranges = request.discarded().count();
            // CAST: There are at most 256, or else there is no command.
            Some((
                Command::deallocate(nsid, ranges)?,
                (ranges * DsmRange::SIZE) as u32,
            ))
        }
        Operation::WriteZeroes { may_unmap } => {
            let deallocate = may_unmap && path.zeroes_deallocate();
            Some((Command::write_zeroes(nsid, first, count, deallocate)?, 0))
        }
        Operation::Other => None,
    }
}

#[inline(always)]
fn start_metering(request: &mut Request) {
    if let Some(metering) = request.disk().start_metering() {
        request.set_data(RequestData {
            metering,
            ..request.data()
        });
    }
}

/// Why a request cannot be sent as it is.
enum Obstacle {
    Unverified,
    BackOff(Duration),
    PeerPages,
}

/// `is_admitted` may let the request use a path that is not verified for all I/O.
#[inline(always)]
fn obstacle(epoch: u64, request: &Request, is_admitted: impl FnOnce() -> bool) -> Option<Obstacle> {
    // The request may have sat in a plug or a scheduler since before a reconnect.
    if !request.disk().is_verified_on(epoch) && !is_admitted() {
        Some(Obstacle::Unverified)
    } else if let Some(time) = request.data().retries.wait(now) {
        Some(Obstacle::BackOff(time))
    } else if request.has_refused_peer_pages() {
        Some(Obstacle::PeerPages)
    } else {
        None
    }
}

/// What [`prepare`] makes of a read or a write that has no hints and needs nothing special. Other
/// requests are left as they are.
#[inline(always)]
pub(crate) fn prepare_plain(epoch: u64, request: &mut Request) -> Option<Command> {
    if request.is_passthrough()
        || obstacle(epoch, request, || false).is_some()
        || request.is_failfast()
        || special::applies_to(request)
    {
        return None;
    }
    let command = read_or_write(request)?;
    // Looking only now spares a read the test.
    if command.opcode == nvm::WRITE && request.write_stream() != 0 {
        return None;
    }
    start_metering(request);
    Some(command)
}

/// Makes the command for a request that has reached a queue of the association `epoch`, or else
/// disposes of the request.
#[inline(always)]
pub(crate) fn prepare(epoch: u64, mut request: Request) -> Option<Submission<PathDriver>> {
    if let Some(obstacle) = obstacle(epoch, &request, || was_admitted(epoch, &request)) {
        match obstacle {
            Obstacle::Unverified => fail_over(request),
            Obstacle::BackOff(time) => request.requeue(time),
            Obstacle::PeerPages => request.fail(Failure::NotSupported),
        }
        return None;
    }
    if request.operation() == Operation::Discard && !request.fits_discard_limits() {
        // Its bios are merged anew on their way back.
        request.steal().resubmit();
        return None;
    }
    let command = match command_for(&request) {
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
    start_metering(&mut request);
    Some(Submission {
        command,
        length,
        pending: PendingCommand::Block(request),
    })
}

/// Whether a request goes on a path that is not verified for all I/O: it has a `PassthruGuard` from
/// before the path was suspended, or lies within a path that is smaller than its head.
#[cold]
fn was_admitted(epoch: u64, request: &Request) -> bool {
    let path = request.disk();
    match request.bytes() >> SECTOR_SHIFT {
        _ if request.is_passthrough() => path.was_seen_on(epoch),
        _ if request.operation() == Operation::Discard => {
            path.is_verified_up_to(epoch, request.changed_sectors().end)
        }
        // A flush has no valid sector.
        0 => path.is_verified_up_to(epoch, 0),
        sectors => path.is_verified_up_to(epoch, request.sector().saturating_add(sectors.into())),
    }
}
