// SPDX-License-Identifier: GPL-2.0

//! Connect and the properties.

use std::mem::offset_of;
use std::time::Duration;

use zerocopy::FromBytes;

use super::{expect_len, nvm, Outcome, INVALID_FIELD, OUT_OF_SEQUENCE};
use crate::config::RDMA_IO_ENTRIES;
use crate::controller::Host;
use crate::proto::command::ConnectData;
use crate::proto::registers::{Capabilities, Configuration, Property, Version};
use crate::proto::status::ConnectFailure;
use crate::queue::Binding;
use crate::{Command, Controller, Reply, Request, Status, Subsystem, Transport};

/// The most entries in an admin queue.
pub(crate) const ADMIN_ENTRIES: u16 = 4096;

/// CAP.TO, in units of 500 ms.
const READY_TIMEOUT: u64 = 15 << 24;
const CONTIGUOUS_QUEUES: u64 = 1 << 16;

const QUEUE_ID_OFFSET: usize = offset_of!(Command, cdw10) + 2;
const QUEUE_SIZE_OFFSET: usize = offset_of!(Command, cdw11);

/// Immediate aborts came with revision 2.1.
pub(super) fn version(controller: &Controller) -> Version {
    Version::new(
        2,
        controller.subsystem().recovery().immediate_abort.into(),
        0,
    )
}

pub(super) fn connect(request: &Request, queue_id: u16) -> Outcome {
    let queue = request.queue();
    if queue.binding().is_some() {
        return Err(OUT_OF_SEQUENCE);
    }
    expect_len(request, ConnectData::SIZE)?;
    let data = ConnectData::ref_from_bytes(request.data()).map_err(|_| INVALID_FIELD)?;
    let (nqn, host_nqn) = (text(&data.subsysnqn), text(&data.hostnqn));
    let core = request.port().core();
    match join(request, queue_id, data) {
        Ok(id) => {
            core.log(format_args!("{queue}: {host_nqn:?} connected to {nqn:?}"));
            Ok(Reply::result(id.into()))
        }
        Err(reply) => {
            let cause = ConnectFailure {
                status: reply.status,
                result: reply.result as u32,
            };
            core.log(format_args!(
                "{queue}: {host_nqn:?} cannot connect to {nqn:?}: {cause}"
            ));
            Ok(reply)
        }
    }
}

/// Makes the connection a queue of a new or an existing controller, and returns its ID.
fn join(request: &Request, queue_id: u16, data: &ConnectData) -> Result<u16, Reply> {
    let (command, port) = (request.command(), request.port());
    if command.cdw10.get() & 0xffff != 0 {
        return Err(Status::CONNECT_FORMAT.with_dnr().into());
    }
    let nqn = text(&data.subsysnqn);
    let subsystem = (port.core().subsystem(&nqn))
        .filter(|found| found.is_discovery() || port.config().serves(&nqn))
        .ok_or_else(|| bad_data(offset_of!(ConnectData, subsysnqn)))?
        .on_port(port);
    let host = Host {
        nqn: text(&data.hostnqn),
        id: data.hostid,
    };
    let entries = (command.cdw11.get() & 0xffff) + 1;
    let controller = match queue_id {
        0 => create(request, subsystem, host, data.cntlid.get(), entries)?,
        _ => find(&subsystem, &host, data.cntlid.get(), queue_id, entries)?,
    };
    let no_flow_control = command.cdw11.get() & Command::CONNECT_DISABLE_SQFLOW != 0;
    let binding = Binding {
        flow_control: !(no_flow_control && controller.config().optional_sq_flow),
        controller: controller.clone(),
        id: queue_id,
        entries,
    };
    if !request.queue().bind(binding) {
        if queue_id == 0 {
            controller.leave(0);
        }
        return Err(OUT_OF_SEQUENCE.into());
    }
    Ok(controller.id())
}

fn create(
    request: &Request,
    subsystem: Subsystem,
    host: Host,
    wanted_id: u16,
    entries: u32,
) -> Result<Controller, Reply> {
    let config = subsystem.config();
    if wanted_id != ConnectData::ANY_CONTROLLER {
        return Err(bad_data(offset_of!(ConnectData, cntlid)));
    }
    if !config.admits(&host.nqn) {
        return Err(Status::CONNECT_INVALID_HOST.with_dnr().into());
    }
    if !(2..=ADMIN_ENTRIES.into()).contains(&entries) {
        return Err(bad_field(QUEUE_SIZE_OFFSET));
    }
    let keep_alive = Duration::from_millis(request.command().cdw12.get().into());
    let controller = subsystem.attach(config.controller_id, |id| {
        let subsystem = subsystem.clone();
        Controller::new(id, request.queue(), subsystem, host, config, keep_alive)
    });
    controller.ok_or(Status::CONNECT_BUSY.into())
}

fn find(
    subsystem: &Subsystem,
    host: &Host,
    id: u16,
    queue_id: u16,
    entries: u32,
) -> Result<Controller, Reply> {
    let is_clustered = subsystem.recovery().clustered;
    let controller = (subsystem.unfinished_controllers().into_iter())
        .filter(|found| !is_clustered || subsystem.is_seen_through(found.port()))
        .rfind(|found| found.id() == id && found.host() == host)
        .ok_or_else(|| bad_data(offset_of!(ConnectData, cntlid)))?;
    let config = controller.config();
    if subsystem.is_discovery() || queue_id > config.io_queues || !controller.is_connected() {
        return Err(bad_field(QUEUE_ID_OFFSET));
    }
    if !(2..=u32::from(config.mqes) + 1).contains(&entries) {
        return Err(bad_field(QUEUE_SIZE_OFFSET));
    }
    if !controller.state().takes_commands() {
        return Err(OUT_OF_SEQUENCE.into());
    }
    Ok(controller)
}

fn bad_field(offset: usize) -> Reply {
    Reply {
        result: offset as u64,
        ..Status::CONNECT_INVALID_PARAMETER.with_dnr().into()
    }
}

fn bad_data(offset: usize) -> Reply {
    bad_field(offset | ConnectFailure::IN_DATA as usize)
}

fn text(field: &[u8]) -> String {
    let text = field.split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into()
}

/// Returns the property at `offset`, if the command gives its size rightly.
fn property(request: &Request, offset: u32) -> Result<Property, Status> {
    use Property::{Capabilities, Configuration, Status, Version};

    let size = request.command().cdw10.get() & 0b111;
    [Capabilities, Version, Configuration, Status]
        .into_iter()
        .find(|found| found.offset() == offset && u32::from(found.is_64_bit()) == size)
        .ok_or(INVALID_FIELD)
}

pub(super) fn property_get(request: &Request, controller: &Controller, offset: u32) -> Outcome {
    Ok(Reply::result(match property(request, offset)? {
        Property::Capabilities => {
            let fixed = Capabilities::NVM_COMMAND_SET
                | Capabilities::COMMAND_SETS
                | READY_TIMEOUT
                | CONTIGUOUS_QUEUES;
            let limit = match request.queue().config().transport {
                Transport::Tcp => u16::MAX,
                Transport::Rdma => RDMA_IO_ENTRIES - 1,
            };
            fixed | u64::from(controller.config().mqes.min(limit))
        }
        Property::Version => version(controller).0.into(),
        Property::Configuration => controller.state().configuration.0.into(),
        Property::Status => {
            let status = controller.status();
            if status.is_shut_down() {
                nvm::flush_all(controller)?;
            }
            status.0.into()
        }
        _ => return Err(INVALID_FIELD),
    }))
}

pub(super) fn property_set(request: &Request, controller: &Controller, offset: u32) -> Outcome {
    if property(request, offset)? != Property::Configuration {
        return Err(INVALID_FIELD);
    }
    controller.state().configuration = Configuration(request.command().cdw12.get());
    Ok(Reply::success())
}
