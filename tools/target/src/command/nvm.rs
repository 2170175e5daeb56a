// SPDX-License-Identifier: GPL-2.0

//! The NVM command set, and the zoned one that extends it.

use std::ops::Range;
use std::{io, iter};

use zerocopy::FromBytes;

use super::{expect_len, placement, Outcome, INVALID_NAMESPACE, INVALID_OPCODE};
use crate::proto::command::{DsmRange, NSID_ALL};
use crate::proto::opcode::nvm;
use crate::{AnaState, Command, Controller, Kind, Namespace, Reply, Request, Reservations, Status};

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
    if request.command().opcode == nvm::IO_MANAGEMENT_RECEIVE {
        let status = placement::receive(request, controller, &namespace)?;
        return reply_with(request, request.command().cdw11.get(), status);
    }
    let mut reservations = namespace.reservations.as_ref().map(Reservations::lock);
    let (command, host) = (request.command(), &controller.host_id());
    match (request.kind(), &mut reservations) {
        (Kind::ChangeReservation, Some(state)) => {
            state.change(host, command, request.data())?;
            Ok(Reply::success())
        }
        (Kind::ReportReservation, Some(state)) => {
            reply_with(request, command.cdw10.get(), state.report(command)?)
        }
        (Kind::ChangeReservation | Kind::ReportReservation, None) => Err(INVALID_OPCODE),
        (kind, state) => {
            let only_reads = matches!(kind, Kind::Read | Kind::Compare | Kind::ReportZones);
            state
                .iter()
                .try_for_each(|state| state.admit(host, only_reads))?;
            access(request, controller, &namespace)
        }
    }
}

fn access(request: &Request, controller: &Controller, namespace: &Namespace) -> Outcome {
    let has_long_guard = namespace
        .metadata
        .as_ref()
        .is_some_and(|found| found.long_guard);
    let [_, _, knows_extended_formats] = controller.state().host_behavior;
    if has_long_guard && knows_extended_formats == 0 {
        return Err(INVALID_NAMESPACE);
    }
    match request.kind() {
        Kind::Other => return Err(INVALID_OPCODE),
        Kind::Read => return read(request, namespace).map(Reply::with_data),
        Kind::Compare if read(request, namespace)? != request.data() => {
            return Err(Status::COMPARE_FAILED.with_dnr());
        }
        Kind::Compare => {}
        Kind::Flush => namespace.medium.flush().map_err(write_error)?,
        Kind::ReportZones => {
            let (command, zones) = (
                request.command(),
                namespace.zones.as_ref().ok_or(INVALID_OPCODE)?,
            );
            extent(namespace, command.lba(), 1)?;
            let report = zones.report(command, namespace.blocks(), request.transfer_len())?;
            return reply_with(request, command.cdw12.get(), report);
        }
        Kind::Write => {
            let write = || change(request, controller, namespace).map(Reply::result);
            return placement::write(request, controller, namespace, write);
        }
        _ => return change(request, controller, namespace).map(Reply::result),
    }
    Ok(Reply::success())
}

/// Answers with as much of `data` as is asked for, in dwords and zero-based.
fn reply_with(request: &Request, dwords: u32, mut data: Vec<u8>) -> Outcome {
    expect_len(request, (dwords as usize + 1) * 4)?;
    data.resize(request.transfer_len(), 0);
    Ok(Reply::with_data(data))
}

pub(super) fn flush_all(controller: &Controller) -> Result<(), Status> {
    let namespaces = controller.subsystem().list(1, usize::MAX);
    (namespaces.iter())
        .try_for_each(|(_, namespace)| namespace.medium.flush())
        .map_err(write_error)
}

/// Returns the bytes that travel for each block of `command`.
fn stride(namespace: &Namespace, command: &Command) -> usize {
    let metadata = namespace.metadata.as_ref();
    namespace.block_size as usize + metadata.map_or(0, |found| found.wire_size(command))
}

fn read(request: &Request, namespace: &Namespace) -> Result<Vec<u8>, Status> {
    let command = request.command();
    let (offset, len) = extent(namespace, command.lba(), command.blocks())?;
    expect_len(
        request,
        command.blocks() as usize * stride(namespace, command),
    )?;
    let data = (namespace.medium.read(offset, len as usize)).map_err(|_| Status::READ_ERROR)?;
    match &namespace.metadata {
        Some(metadata) => metadata.attach(command, &data, namespace.block_size as usize),
        None => Ok(data),
    }
}

/// Runs a command that changes the medium, and returns its result.
fn change(
    request: &Request,
    controller: &Controller,
    namespace: &Namespace,
) -> Result<u64, Status> {
    if namespace.write_protected {
        return Err(Status::WRITE_PROTECTED.with_dnr());
    }
    let command = request.command();
    let mut result = 0;
    match (request.kind(), &namespace.zones) {
        (Kind::Discard, _) => discard(request, namespace)?,
        (Kind::Append | Kind::ManageZones, None) => return Err(INVALID_OPCODE),
        (Kind::ManageZones, Some(zones)) => {
            extent(namespace, command.lba(), 1)?;
            zones.manage(command, |blocks| erase(namespace, blocks))?;
        }
        (kind, Some(zones)) => {
            extent(namespace, command.lba(), 1)?;
            let lba = zones.write(command, |lba| write(request, namespace, lba))?;
            result = if kind == Kind::Append { lba } else { 0 };
        }
        (_, None) => write(request, namespace, command.lba())?,
    }
    if command.cdw12.get() & Command::FORCE_UNIT_ACCESS != 0 || !controller.state().write_cache {
        namespace.medium.flush().map_err(write_error)?;
    }
    Ok(result)
}

/// Stores the blocks of a write, or its zeroes, from `lba` on.
fn write(request: &Request, namespace: &Namespace, lba: u64) -> Result<(), Status> {
    let (command, medium) = (request.command(), &namespace.medium);
    let (offset, len) = extent(namespace, lba, command.blocks())?;
    let (count, size) = (command.blocks() as usize, namespace.block_size as usize);
    if request.kind() == Kind::WriteZeroes {
        if let Some(metadata) = &namespace.metadata {
            let zeroes = vec![0; size];
            let all =
                metadata.accept(command, lba, iter::repeat_n((&zeroes[..], &[][..]), count))?;
            metadata.write(lba, all).map_err(write_error)?;
        }
        return medium.zero(offset, len).map_err(write_error);
    }
    let stride = stride(namespace, command);
    expect_len(request, count * stride)?;
    let Some(metadata) = &namespace.metadata else {
        return medium.write(offset, request.data()).map_err(write_error);
    };
    let blocks = request
        .data()
        .chunks_exact(stride)
        .map(|block| block.split_at(size));
    let all = metadata.accept(command, lba, blocks.clone())?;
    let data: Vec<_> = blocks.map(|(data, _)| data).collect();
    medium.write(offset, &data.concat()).map_err(write_error)?;
    metadata.write(lba, all).map_err(write_error)
}

/// Deallocates blocks that are within the namespace.
fn erase(namespace: &Namespace, blocks: Range<u64>) -> Result<(), Status> {
    let size = u64::from(namespace.block_size);
    let zeroed = (namespace.medium).zero(blocks.start * size, (blocks.end - blocks.start) * size);
    zeroed.map_err(write_error)?;
    (namespace.metadata.iter())
        .try_for_each(|metadata| metadata.forget(blocks.clone()))
        .map_err(write_error)
}

fn discard(request: &Request, namespace: &Namespace) -> Result<(), Status> {
    let command = request.command();
    let count = usize::from(command.cdw10.to_bytes()[0]) + 1;
    // Linux always sends room for 256 ranges, so a longer buffer is no error.
    let (ranges, _) = <[DsmRange]>::ref_from_prefix_with_elems(request.data(), count)
        .map_err(|_| Status::SGL_INVALID_LENGTH.with_dnr())?;
    // All are checked first, so that a refused command changes nothing.
    for range in ranges {
        extent(namespace, range.lba.get(), range.blocks.get())?;
    }
    if command.cdw11.get() & Command::DSM_DEALLOCATE != 0 {
        for range in ranges {
            let first = range.lba.get();
            erase(namespace, first..first + u64::from(range.blocks.get()))?;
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
