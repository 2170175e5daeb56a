// SPDX-License-Identifier: GPL-2.0

//! The SED Opal ioctls, whose messages travel in Security Send and Security Receive.

use crate::{
    association::{
        Association,
        Config, //
    },
    controller::Controller,
    multipath::{
        AssociationOps as _,
        QueueKind, //
    },
    transport::Data, //
};
use kernel::prelude::*;
use kernel_ext::{
    device::Ioctl,
    opal::Channel,
    secret::wipe,
    system::is_administrator, //
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome, //
    },
    opcode::admin, //
};

pub(super) fn ioctl(controller: &Controller, call: &Ioctl) -> Result<i32> {
    if !is_administrator() {
        return Err(EACCES);
    }
    let association = controller.recovery.live_association().ok_or(EAGAIN)?;
    if !association.identity().info.has_security {
        return Err(EOPNOTSUPP);
    }
    let channel = SecurityChannel {
        association: &association,
        config: &controller.config,
    };
    controller.management.opal_ioctl(&channel, call)
}

struct SecurityChannel<'a> {
    association: &'a Association,
    config: &'a Config,
}

impl SecurityChannel<'_> {
    /// Runs the security command `opcode` once, and gives its status and its data.
    fn run_security(
        &self,
        opcode: u8,
        (protocol, specific): (u8, u16),
        data: Data,
    ) -> Result<(u16, Data)> {
        let command = Command::security(opcode, protocol, specific, data.len().try_into()?);
        let is_send = opcode == admin::SECURITY_SEND;
        let limit = self.config.admin_timeout();
        match self
            .association
            .execute(QueueKind::Admin, (command, data), is_send, limit)
        {
            Ok((Outcome::Answered(reply), data)) => Ok((reply.status.value(), data)),
            Ok((outcome, mut data)) => {
                wipe(&mut data);
                Err(if outcome == Outcome::NotSent {
                    EAGAIN
                } else {
                    EINTR
                })
            }
            Err(cause) => Err(cause.errno()),
        }
    }
}

impl Channel for SecurityChannel<'_> {
    fn send(&self, protocol: u8, specific: u16, message: &[u8]) -> Result<u16> {
        let mut data = Data::new();
        data.extend_from_slice(message, GFP_KERNEL)?;
        let (status, mut data) =
            self.run_security(admin::SECURITY_SEND, (protocol, specific), data)?;
        wipe(&mut data);
        Ok(status)
    }

    fn receive(&self, protocol: u8, specific: u16, message: &mut [u8]) -> Result<u16> {
        let data = Data::from_elem(0, message.len(), GFP_KERNEL)?;
        let (status, mut data) =
            self.run_security(admin::SECURITY_RECEIVE, (protocol, specific), data)?;
        message
            .iter_mut()
            .zip(&data)
            .for_each(|(to, from)| *to = *from);
        wipe(&mut data);
        Ok(status)
    }
}
