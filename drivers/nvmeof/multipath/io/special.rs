// SPDX-License-Identifier: GPL-2.0

//! Requests that need more than a plain command: atomic ones, appends, and those with metadata.

use super::Request;
use crate::transport::lba_range;
use kernel::prelude::*;
use kernel_ext::block::{
    Completions,
    Failure,
    Operation,
    ZoneOperation,
    SECTOR_SHIFT, //
};
use nvmeof_proto::{
    command::Command,
    metadata::Protection,
    zoned::ZoneAction, //
};

/// Whether the command for `request` has to go through [`adjust`].
#[inline]
pub(super) fn applies_to(request: &Request) -> bool {
    request.is_atomic() || request.disk().head.format.blocks.metadata_size != 0
}

/// Checks a request, and adds what it needs to its command and to the length of its data.
#[cold]
pub(super) fn adjust(
    request: &Request,
    mut command: Command,
    length: u32,
) -> Result<(Command, u32), Failure> {
    if request.is_passthrough() {
        return Ok((command, length));
    }
    if request.is_atomic() && !request.fits_atomic_limits() {
        return Err(Failure::Invalid);
    }
    let format = &request.disk().head.format;
    let by_controller = Protection {
        by_controller: true,
        ..Protection::default()
    };
    let metadata = request.metadata().map_err(|_| Failure::Invalid)?;
    let protection = match (request.operation(), metadata) {
        _ if format.blocks.metadata_size == 0 => return Ok((command, length)),
        (_, Some(metadata)) => Protection {
            by_controller: false,
            guard: metadata.check_guard,
            reference_tag: metadata.check_reference_tag,
            application_tag: metadata.application_tag,
        },
        (Operation::WriteZeroes { .. }, _) => by_controller,
        (Operation::Flush | Operation::Discard | Operation::Zone(_), _) => {
            return Ok((command, length))
        }
        _ if !format.blocks.is_strippable() => return Err(Failure::NotSupported),
        // If the block layer could have verified it, the user has turned that off.
        (Operation::Read, _) if !format.has_integrity => Protection {
            guard: true,
            reference_tag: true,
            ..by_controller
        },
        _ => by_controller,
    };
    format.blocks.protect(&mut command, protection);
    Ok((command, length + metadata.map_or(0, |found| found.bytes)))
}

/// The command for `operation` on the zone that starts at `lba`.
pub(super) fn zone_command(nsid: u32, operation: ZoneOperation, lba: u64) -> Command {
    let (action, zone) = match operation {
        ZoneOperation::Open => (ZoneAction::Open, Some(lba)),
        ZoneOperation::Close => (ZoneAction::Close, Some(lba)),
        ZoneOperation::Finish => (ZoneAction::Finish, Some(lba)),
        ZoneOperation::Reset => (ZoneAction::Reset, Some(lba)),
        ZoneOperation::ResetAll => (ZoneAction::Reset, None),
    };
    Command::manage_zone(nsid, action, zone)
}

/// Ends an append whose data the target says that it has put at `lba`.
#[cold]
pub(super) fn finish_append(mut request: Request, lba: u64, done: &mut Completions) {
    let (path, (start, count)) = (request.disk(), lba_range(&request));
    let format = &path.head.format;
    if format
        .zones
        .is_some_and(|zones| zones.can_hold(start, count, lba))
    {
        let sector = lba << (u32::from(format.blocks.shift) - SECTOR_SHIFT);
        request.set_appended_at(sector);
        done.push(request);
    } else {
        log_limited!(
            pr_warn,
            path,
            "an append to the zone at {start} is said to be at {lba}, outside it"
        );
        path.errors.count();
        request.fail(Failure::Io);
    }
}
