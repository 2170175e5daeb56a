// SPDX-License-Identifier: GPL-2.0

//! The commands, and the parts of commands, that belong to Flexible Data Placement.

use std::sync::Arc;

use zerocopy::IntoBytes;

use super::{Outcome, INVALID_FIELD, INVALID_OPCODE};
use crate::placement::ENDURANCE_GROUP;
use crate::proto::identify::IdentifyController;
use crate::proto::opcode::cns;
use crate::proto::placement::{
    directive_of, CTRATT_FDP, DIRECTIVE, FEATURE_ENABLED, GROUP_IN_INDEPENDENT, GROUP_IN_NAMESPACE,
    HANDLE_STATUS,
};
use crate::{Controller, Namespace, Placement, Reply, Request, Status};

const CTRATT_ENDURANCE_GROUPS: u32 = 1 << 4;
const ENDGIDMAX: usize = 340;

pub(super) fn describe_controller(controller: &Controller, id: &mut IdentifyController) {
    if controller.subsystem().placement().is_some() {
        id.ctratt |= CTRATT_FDP | CTRATT_ENDURANCE_GROUPS;
        put_group(id.as_mut_bytes(), ENDGIDMAX);
    }
}

/// Adds the endurance group to the Identify `data` of `nsid`, if that is active.
pub(super) fn describe_namespace(controller: &Controller, nsid: u32, cns: u8, data: &mut [u8]) {
    let offset = match cns {
        cns::NAMESPACE => GROUP_IN_NAMESPACE,
        cns::INDEPENDENT_NAMESPACE => GROUP_IN_INDEPENDENT,
        _ => return,
    };
    let subsystem = controller.subsystem();
    if subsystem.placement().is_some() && subsystem.lookup(nsid).is_some() {
        put_group(data, offset);
    }
}

fn put_group(data: &mut [u8], offset: usize) {
    data[offset..][..2].copy_from_slice(&ENDURANCE_GROUP.to_le_bytes());
}

fn of_group(controller: &Controller, group: u32) -> Result<Arc<Placement>, Status> {
    let placement = controller.subsystem().placement();
    (placement.filter(|_| group == ENDURANCE_GROUP.into())).ok_or(INVALID_FIELD)
}

pub(super) fn get_feature(request: &Request, controller: &Controller) -> Outcome {
    of_group(controller, request.command().cdw11.get() & 0xffff)?;
    Ok(Reply::result(FEATURE_ENABLED))
}

pub(super) fn log(request: &Request, controller: &Controller) -> Result<Vec<u8>, Status> {
    let placement = of_group(controller, request.command().cdw11.get() >> 16)?;
    Ok(placement.log(controller.config().max_nsid))
}

/// The whole answer to I/O Management Receive.
pub(super) fn receive(
    request: &Request,
    controller: &Controller,
    namespace: &Namespace,
) -> Result<Vec<u8>, Status> {
    let placement = controller.subsystem().placement().ok_or(INVALID_OPCODE)?;
    match request.command().cdw10.to_bytes() {
        [HANDLE_STATUS, ..] => Ok(placement.status(request.nsid(), namespace.block_size)),
        _ => Err(INVALID_FIELD),
    }
}

/// Has `write` run a Write, unless that has a directive which is not enabled, and counts it.
pub(super) fn write(
    request: &Request,
    controller: &Controller,
    namespace: &Namespace,
    write: impl FnOnce() -> Outcome,
) -> Outcome {
    let (command, placement) = (request.command(), controller.subsystem().placement());
    let identifier = match directive_of(command) {
        (0, _) => None,
        (DIRECTIVE, identifier) if placement.is_some() => Some(identifier),
        _ => return Err(INVALID_FIELD),
    };
    let reply = write()?;
    if let Some(placement) = placement {
        let bytes = u64::from(command.blocks()) * u64::from(namespace.block_size);
        placement.place(request.nsid(), identifier, bytes);
    }
    Ok(reply)
}
