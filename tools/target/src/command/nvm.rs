// SPDX-License-Identifier: GPL-2.0

//! The NVM command set.

use std::io;

use zerocopy::FromBytes;

use super::{expect_len, Outcome, INVALID_NAMESPACE, INVALID_OPCODE};
use crate::proto::command::{DsmRange, NSID_ALL};
use crate::{AnaState, Command, Controller, Kind, Namespace, Reply, Request, Status};

pub(super) fn run(request: &Request, controller: &Controller) -> Outcome {
    if request.kind() == Kind::Flush && request.nsid() == NSID_ALL {
        return flush_all(controller).map(|()| Reply::success());
    }
    let (namespace, ana_state) =
        (controller.subsystem().lookup(request.nsid())).ok_or(INVALID_NAMESPACE)?;
    match ana_state {
        _ if !controller.config().ana => {}
        AnaState::Optimized | AnaState::NonOptimized => {}
        AnaState::Inaccessible => return Err(Status::ANA_INACCESSIBLE),
        AnaState::PersistentLoss => return Err(Status::ANA_PERSISTENT_LOSS),
        AnaState::Change => return Err(Status::ANA_TRANSITION),
    }
    if let Some(store) = &namespace.key_value {
        return super::key_value::run(request, &namespace, store);
    }
    match request.kind() {
        Kind::Other => return Err(INVALID_OPCODE),
        Kind::Read => return read(request, &namespace).map(Reply::with_data),
        Kind::Compare if read(request, &namespace)? != request.data() => {
            return Err(Status::COMPARE_FAILED.with_dnr());
        }
        Kind::Compare => {}
        Kind::Flush => namespace.medium.flush().map_err(write_error)?,
        _ => change(request, controller, &namespace)?,
    }
    Ok(Reply::success())
}

pub(super) fn flush_all(controller: &Controller) -> Result<(), Status> {
    let namespaces = controller.subsystem().list(1, usize::MAX);
    (namespaces.iter())
        .try_for_each(|(_, namespace)| namespace.medium.flush())
        .map_err(write_error)
}

fn read(request: &Request, namespace: &Namespace) -> Result<Vec<u8>, Status> {
    let command = request.command();
    let (offset, len) = extent(namespace, command.lba(), command.blocks())?;
    expect_len(request, len as usize)?;
    (namespace.medium.read(offset, len as usize)).map_err(|_| Status::READ_ERROR)
}

fn change(request: &Request, controller: &Controller, namespace: &Namespace) -> Result<(), Status> {
    if namespace.write_protected {
        return Err(Status::WRITE_PROTECTED.with_dnr());
    }
    let (command, medium) = (request.command(), &namespace.medium);
    if request.kind() == Kind::Discard {
        discard(request, namespace)?;
    } else {
        let (offset, len) = extent(namespace, command.lba(), command.blocks())?;
        if request.kind() == Kind::Write {
            expect_len(request, len as usize)?;
            medium.write(offset, request.data()).map_err(write_error)?;
        } else {
            medium.zero(offset, len).map_err(write_error)?;
        }
    }
    if command.cdw12.get() & Command::FORCE_UNIT_ACCESS != 0 || !controller.state().write_cache {
        medium.flush().map_err(write_error)?;
    }
    Ok(())
}

fn discard(request: &Request, namespace: &Namespace) -> Result<(), Status> {
    let command = request.command();
    let count = usize::from(command.cdw10.to_bytes()[0]) + 1;
    // Linux always sends room for 256 ranges, so a longer buffer is no error.
    let (ranges, _) = <[DsmRange]>::ref_from_prefix_with_elems(request.data(), count)
        .map_err(|_| Status::SGL_INVALID_LENGTH.with_dnr())?;
    // All are checked first, so that a refused command changes nothing.
    let extents = (ranges.iter())
        .map(|range| extent(namespace, range.lba.get(), range.blocks.get()))
        .collect::<Result<Vec<_>, _>>()?;
    if command.cdw11.get() & Command::DSM_DEALLOCATE != 0 {
        for (offset, len) in extents {
            namespace.medium.zero(offset, len).map_err(write_error)?;
        }
    }
    Ok(())
}

/// Returns the offset and the length in bytes of a range of blocks.
fn extent(namespace: &Namespace, lba: u64, blocks: u32) -> Result<(u64, u64), Status> {
    let (blocks, size) = (u64::from(blocks), u64::from(namespace.block_size));
    match lba.checked_add(blocks) {
        Some(end) if end <= namespace.blocks() => Ok((lba * size, blocks * size)),
        _ => Err(Status::LBA_OUT_OF_RANGE.with_dnr()),
    }
}

fn write_error(error: io::Error) -> Status {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Status::CAPACITY_EXCEEDED.with_dnr()
        }
        _ => Status::WRITE_FAULT,
    }
}
