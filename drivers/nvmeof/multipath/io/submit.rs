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
use kernel_ext::block::{
    Failure,
    Operation,
    SECTOR_SHIFT, //
};
use nvmeof_proto::command::{
    Command,
    DsmRange, //
};

/// The command for a request, and the length of its data.
#[inline(always)]
fn command_for(request: &Request) -> Option<(Command, u32)> {
    if let Some(passthru) = request.passthru() {
        return Some((passthru.command(), request.bytes()));
    }
    let path = request.disk();
    let (nsid, (first, count)) = (path.nsid, lba_range(request));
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

/// What [`prepare`] makes of a read or a write that needs nothing special. Other requests are left
/// as they are.
#[inline(always)]
pub(crate) fn prepare_plain(epoch: u64, request: &mut Request) -> Option<Command> {
    if request.is_passthrough()
        || !request.disk().is_verified_on(epoch)
        || request.data().retries.wait(now).is_some()
        || request.has_refused_peer_pages()
        || special::applies_to(request)
    {
        return None;
    }
    let (nsid, (first, count)) = (request.disk().nsid, lba_range(request));
    let command = match request.operation() {
        Operation::Read => Command::read(nsid, first, count),
        Operation::Write { force_unit_access } => {
            Command::write(nsid, first, count, force_unit_access)
        }
        _ => None,
    }?;
    start_metering(request);
    Some(command)
}

/// Makes the command for a request that has reached a queue of the association `epoch`, or else
/// disposes of the request.
#[inline(always)]
pub(crate) fn prepare(epoch: u64, mut request: Request) -> Option<Submission<PathDriver>> {
    // The request may have sat in a plug or a scheduler since before a reconnect.
    if !request.disk().is_verified_on(epoch) && !was_admitted(epoch, &request) {
        fail_over(request);
        return None;
    }
    if let Some(time) = request.data().retries.wait(now) {
        request.requeue(time);
        return None;
    }
    if request.operation() == Operation::Discard && !request.fits_discard_limits() {
        // Its bios are merged anew on their way back.
        request.steal().resubmit();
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
