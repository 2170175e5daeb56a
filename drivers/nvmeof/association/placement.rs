// SPDX-License-Identifier: GPL-2.0

//! The commands that find out about Flexible Data Placement in a namespace.

use super::{
    Association,
    ControllerIdentity, //
};
use crate::{
    base::Cause,
    multipath::Placement,
    transport::{
        view,
        Data, //
    },
};
use core::time::Duration;
use kernel::prelude::*;
use nvmeof_proto::{
    command::Outcome,
    opcode::cns,
    placement::{
        self,
        LogHeader, //
    },
    registers::Version,
    status::Status,
};

/// How long a scan waits for the list of identifiers. I/O that waits for the scan can do without.
const LIST_TIME: Duration = Duration::from_secs(2);

impl Association {
    pub(super) fn read_placement(
        &self,
        identity: &ControllerIdentity,
        nsid: u32,
    ) -> Result<Placement, Cause> {
        let group = self.endurance_group(identity, nsid)?;
        let feature = self.ask("Get Features", placement::get_feature(group))?;
        let Some(index) = placement::index_in_use(feature) else {
            return Ok(Placement::Disabled);
        };
        let header = self.read_configurations(group, LogHeader::SIZE as u32)?;
        let size = view::<LogHeader>(&header)?.size.get();
        let size = size.min(identity.transfer.max_bytes).next_multiple_of(4);
        let log = self.read_configurations(group, size)?;
        let unit_bytes = placement::reclaim_unit(&log, index).map_err(Cause::Unsupported)?;

        let Some(queue) = self.queues.for_current_cpu() else {
            return Ok(Placement::Unlisted);
        };
        // The block layer numbers streams in a byte.
        let (command, length) = placement::get_handles(nsid, u8::MAX);
        let data = Data::from_elem(0, length, GFP_KERNEL)?;
        match self.execute_on(queue, (command, data), false, LIST_TIME) {
            Ok((Outcome::Answered(reply), status)) if reply.status.is_success() => {
                Ok(Placement::Listed { status, unit_bytes })
            }
            Ok((Outcome::Answered(reply), _)) if !may_pass(reply.status) => {
                Err(Cause::Command("I/O Management Receive", reply))
            }
            // It stays in its queue, so asking again would use that up.
            Err(Cause::Timeout(_)) => Err(Cause::Unsupported("the target does not list them")),
            _ => Ok(Placement::Unlisted),
        }
    }

    fn endurance_group(&self, identity: &ControllerIdentity, nsid: u32) -> Result<u16, Cause> {
        if identity.info.version >= Version::new(2, 0, 0) {
            match self.identify(cns::INDEPENDENT_NAMESPACE, nsid) {
                Ok(raw) => return Ok(placement::group_of_independent(raw.get()?)),
                Err(Cause::Command(..)) => {}
                Err(cause) => return Err(cause),
            }
        }
        let raw = self.identify(cns::NAMESPACE, nsid)?;
        Ok(placement::group_of(raw.get()?))
    }

    fn read_configurations(&self, group: u16, length: u32) -> Result<Data, Cause> {
        let command = placement::get_log(group, length);
        let command = command.ok_or(Cause::Unsupported("the FDP Configurations log is empty"))?;
        let data = Data::from_elem(0, length as usize, GFP_KERNEL)?;
        Ok(self.admin("Get Log Page", command, data)?.1)
    }
}

/// Whether `status` tells of the state of the path or the namespace, and not of the command.
fn may_pass(status: Status) -> bool {
    status.is_path_error() || status.kind() == Status::NAMESPACE_NOT_READY
}
