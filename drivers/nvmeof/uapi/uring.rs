// SPDX-License-Identifier: GPL-2.0

//! The io_uring commands of controllers and generic nodes.

use super::passthrough::{
    self,
    Caller,
    Destination,
    UserCommand, //
};
use crate::{
    controller::Controller,
    multipath::Head, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::uring::{
    Answer,
    UringCommand, //
};
use nvmeof_proto::{
    effects::Opened,
    ioctl::{
        self,
        Passthrough, //
    },
};

pub(super) fn on_controller(
    controller: &Arc<Controller>,
    ring: &mut UringCommand<'_>,
) -> Result<Option<Answer>> {
    match ring.operation {
        ioctl::URING_CMD_ADMIN => pass_through(Destination::Admin(controller), false, ring),
        ioctl::URING_CMD_ADMIN_VEC => pass_through(Destination::Admin(controller), true, ring),
        _ => Err(ENOTTY),
    }
}

pub(super) fn on_head(head: &Head, ring: &mut UringCommand<'_>) -> Result<Option<Answer>> {
    match ring.operation {
        ioctl::URING_CMD_IO => pass_through(Destination::Namespace(head), false, ring),
        ioctl::URING_CMD_IO_VEC => pass_through(Destination::Namespace(head), true, ring),
        _ => Err(ENOTTY),
    }
}

fn pass_through(
    destination: Destination<'_>,
    vectored: bool,
    ring: &mut UringCommand<'_>,
) -> Result<Option<Answer>> {
    let (request, _) = Passthrough::ref_from_prefix(&ring.payload).map_err(|_| EINVAL)?;
    let opened = Opened {
        for_writing: ring.writable,
        partition: false,
    };
    let user = UserCommand::new(request, destination, vectored, opened)?;
    passthrough::run(destination, &user, Caller::Ring(ring))
}
