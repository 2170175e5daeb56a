// SPDX-License-Identifier: GPL-2.0

//! Commands of the driver's own that go to a namespace by whichever path I/O would take.

use super::Head;
use crate::{
    association::{
        Data,
        ADMIN, //
    },
    cause::Cause,
    path::Path, //
};
use kernel::{
    cpu::CpuId,
    prelude::*, //
};
use nvmeof_proto::{
    command::{
        Command,
        Direction, //
    },
    retry::{
        Outcome,
        Reply, //
    },
};

/// How many times a command is sent, to one path or to several.
const MAX_ATTEMPTS: u32 = 4;

impl Head {
    /// Runs `command`, which sends `data` or fills it. Sleeps, but does not wait for a path.
    ///
    /// Unless it only reads, it is sent again only if it cannot have run, and an unknown outcome
    /// comes after the fence.
    pub(crate) fn call(&self, command: Command, data: &[u8]) -> Result<(Outcome, Data)> {
        let only_reads = command.direction() == Direction::ToHost;
        let mut ended = (Outcome::NotSent, Data::new());
        for _ in 0..MAX_ATTEMPTS {
            let path = self.current_path().ok_or(EAGAIN)?;
            let mut copy = Data::new();
            copy.extend_from_slice(data, GFP_KERNEL)?;
            ended = path.call_once((command, copy), only_reads)?;
            let may_repeat = match ended.0 {
                Outcome::NotSent => true,
                Outcome::Unknown => only_reads,
                Outcome::Answered(Reply { status, .. }) => {
                    !status.dnr() && !status.is_success() && (only_reads || status.is_ana_error())
                }
            };
            if !may_repeat {
                break;
            }
        }
        Ok(ended)
    }

    /// The most data that [`call`](Self::call) can move now.
    pub(crate) fn max_transfer(&self) -> Result<u32> {
        let association = self
            .current_path()
            .and_then(|path| path.controller.live_association());
        let association = association.ok_or(EAGAIN)?;
        let identity = association.identity.as_ref().ok_or(EAGAIN)?;
        Ok(identity.transfer.max_bytes)
    }
}

impl Path {
    fn call_once(&self, command: (Command, Data), only_reads: bool) -> Result<(Outcome, Data)> {
        let live = self.controller.live_association();
        let Some(association) = live.filter(|live| self.is_verified_on(live.epoch)) else {
            return Ok((Outcome::NotSent, command.1));
        };
        let io_queues = association.queue_count().saturating_sub(1).max(1);
        let queue = ADMIN + 1 + CpuId::current().as_u32() as usize % io_queues;
        let (outcome, data) =
            match association.call(queue, command, !only_reads, self.controller.io_timeout()) {
                Ok(ended) => ended,
                Err(cause)
                    if association.failure().is_some() || matches!(cause, Cause::Timeout(_)) =>
                {
                    association.fail(cause);
                    (Outcome::Unknown, Data::new())
                }
                Err(cause) => return Err(cause.errno()),
            };
        match outcome {
            Outcome::Answered(reply) if reply.status.is_ana_error() => {
                self.mark_ana_stale(&association)
            }
            Outcome::Answered(reply) if reply.status.is_path_error() => self.mark_faulty(),
            _ => {}
        }
        Ok((outcome, data))
    }
}
