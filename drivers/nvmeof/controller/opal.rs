// SPDX-License-Identifier: GPL-2.0

//! The SED Opal ioctls, whose messages travel in Security Send and Security Receive.

use super::Controller;
use crate::association::{
    Association,
    Data,
    ADMIN, //
};
use kernel::prelude::*;
use kernel_ext::{
    device::Ioctl,
    opal::{
        Channel,
        Opal, //
    },
    secret::wipe,
    system::is_administrator, //
};
use nvmeof_proto::{
    command::Command,
    ioctl::reply_for_user,
    opcode::admin,
    retry::Outcome, //
};

impl Controller {
    /// The device is first asked about Opal here, so a connect costs nothing more.
    pub(crate) fn opal_ioctl(&self, call: &Ioctl) -> Result<i32> {
        if !is_administrator() {
            return Err(EACCES);
        }
        let association = self.live_association().ok_or(EAGAIN)?;
        let identity = association.identity.as_ref();
        if !identity.is_some_and(|found| found.info.has_security) {
            return Err(EOPNOTSUPP);
        }
        match &mut *self.opal.lock() {
            Some(opal) => opal,
            unknown => unknown.insert(Opal::discover(&*association)?),
        }
        .ioctl(&*association, call)
    }
}

impl Association {
    /// Runs the security command `opcode` once, and gives its status and its data.
    fn run_security(
        &self,
        opcode: u8,
        (protocol, specific): (u8, u16),
        data: Data,
    ) -> Result<(u16, Data)> {
        let command = Command::security(opcode, protocol, specific, data.len().try_into()?);
        let is_send = opcode == admin::SECURITY_SEND;
        let limit = self.controller.admin_timeout();
        match self.call(ADMIN, (command, data), is_send, limit) {
            Ok((Outcome::Answered(reply), data)) => {
                Ok((reply_for_user(&command, None, reply).status.value(), data))
            }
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

impl Channel for Association {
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
