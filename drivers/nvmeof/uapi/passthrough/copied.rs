// SPDX-License-Identifier: GPL-2.0

//! Users' commands whose data goes through a kernel buffer, while a task waits.

use super::{
    Caller,
    UserCommand, //
};
use crate::{
    base::Cause,
    multipath::{
        AssociationOps,
        QueueKind, //
    },
    transport::Data, //
};
use core::{
    mem,
    time::Duration, //
};
use kernel::prelude::*;
use kernel_ext::{
    memalloc::with_noio,
    user::{
        Access,
        UserMemory, //
    },
};
use nvmeof_proto::{
    command::{
        Outcome,
        Reply, //
    },
    effects::Effects,
    identify::{
        BlockFormat,
        MAX_TRANSFER, //
    },
    metadata::{
        Interleaving,
        Part, //
    },
};

pub(super) struct Copied<'a, 'issue> {
    user: &'a UserCommand,
    data: UserMemory<'issue>,
    metadata: Option<(UserMemory<'issue>, Interleaving)>,
    /// As on the wire. Zeroes at first, so a short answer exposes nothing.
    buffer: Data,
    not_sent: Error,
}

impl<'a, 'issue> Copied<'a, 'issue> {
    /// Copies in what a command sends. One on blocks of some `format` may have metadata.
    pub(super) fn take(
        user: &'a UserCommand,
        data: UserMemory<'issue>,
        format: Option<BlockFormat>,
        caller: &Caller<'_, 'issue>,
    ) -> Result<Self> {
        let (mut length, mut metadata) = (data.remaining(), None);
        if let Some(span) = user.metadata {
            let format = format.ok_or(EINVAL)?;
            let (block, extra) = (format.size() as usize, usize::from(format.metadata_size));
            if length % block != 0 || length / block * extra != span.length as usize {
                return Err(EINVAL);
            }
            // If the target makes or strips all of it, the user's buffer goes unused.
            let on_wire = format.wire_metadata(&user.command);
            length += length / block * on_wire as usize;
            let layout = Interleaving::new(format.size(), on_wire);
            metadata = Some((caller.metadata(span, user.access())?, layout));
        }
        if length > MAX_TRANSFER as usize {
            return Err(EINVAL);
        }
        let mut this = Self {
            user,
            data,
            metadata,
            buffer: Data::from_elem(0, length, GFP_KERNEL_ACCOUNT)?,
            not_sent: caller.no_path(),
        };
        if user.access() == Access::Read {
            this.each_part(|memory, part| memory.read(part))?;
        }
        Ok(this)
    }

    /// Pairs each part of the buffer, in order, with the user's memory for it.
    fn each_part(&mut self, copy: fn(&mut UserMemory<'_>, &mut [u8]) -> Result) -> Result {
        let Some((metadata, layout)) = &mut self.metadata else {
            return copy(&mut self.data, &mut self.buffer);
        };
        let mut rest = self.buffer.as_mut_slice();
        for part in layout.parts(0..rest.len().try_into()?) {
            let (memory, range) = match part {
                Part::Data(range) => (&mut self.data, range),
                Part::Metadata(range) => (&mut *metadata, range),
            };
            let bytes;
            (bytes, rest) = rest.split_at_mut_checked(range.len()).ok_or(EINVAL)?;
            copy(memory, bytes)?;
        }
        Ok(())
    }

    /// Runs the command on `queue`. Fails with `EINTR` if its outcome is unknown.
    pub(super) fn send(
        &mut self,
        association: &dyn AssociationOps,
        queue: QueueKind<'_>,
        effects: Effects,
        limit: Duration,
    ) -> Result<Reply> {
        if self.buffer.len() > association.max_transfer() as usize {
            return Err(EINVAL);
        }
        let command = self.user.command;
        let (sent, fenced) = (
            (command, mem::take(&mut self.buffer)),
            effects.needs_fence(&command),
        );
        // Writeback may be paused for this very command.
        match with_noio(|| association.execute(queue, sent, fenced, limit)) {
            Ok((Outcome::Answered(reply), buffer)) => {
                self.buffer = buffer;
                Ok(reply)
            }
            Ok((Outcome::NotSent, _)) => Err(self.not_sent),
            Err(cause) if cause.errno() == ENOMEM => Err(ENOMEM),
            Err(cause @ Cause::Timeout(_)) => {
                association.fail(cause);
                Err(EINTR)
            }
            Ok((Outcome::Unknown, _)) | Err(_) => Err(EINTR),
        }
    }

    /// Copies out the data of a command that receives some.
    pub(super) fn give_back(mut self) -> Result {
        if self.user.access() == Access::Write {
            self.each_part(|memory, part| memory.write(part))?;
        }
        Ok(())
    }
}
