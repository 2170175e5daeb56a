// SPDX-License-Identifier: GPL-2.0

//! The ioctls of controllers, disks and generic nodes.

use super::{
    host::Host,
    opal,
    passthrough::{
        self,
        Caller,
        Destination,
        UserCommand, //
    },
};
use crate::{
    base::Cause,
    controller::Controller,
    multipath::{
        ControllerOps as _,
        Head, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc,
    uaccess::UserSlice, //
};
use kernel_ext::{
    device::Ioctl,
    opal::Opal,
    system::is_administrator,
    user::Span, //
};
use nvmeof_proto::{
    effects::Opened,
    ioctl::{
        self,
        Passthrough32,
        Passthrough64,
        UserIo, //
    },
    registers::{
        Property,
        SUBSYSTEM_RESET, //
    },
};

pub(super) fn on_controller(controller: &Arc<Controller>, call: &Ioctl) -> Result<i32> {
    let privileged = || is_administrator().then_some(()).ok_or(EACCES);
    match call.command {
        ioctl::ADMIN_CMD | ioctl::ADMIN64_CMD => pass_through(Destination::Admin(controller), call),
        ioctl::IO_CMD => pass_through(Destination::Path(&controller.namespaces.sole_path()?), call),
        ioctl::RESET => privileged().and_then(|()| controller.reset()).map(|()| 0),
        ioctl::SUBSYS_RESET => privileged()
            .and_then(|()| reset_subsystem(controller))
            .map(|()| 0),
        ioctl::RESCAN => privileged()
            .map(|()| controller.as_arc_borrow().rescan())
            .map(|()| 0),
        _ => Err(ENOTTY),
    }
}

pub(super) fn on_head(head: &Head, call: &Ioctl) -> Result<i32> {
    let controller = || {
        let path = head.await_path()?.ok_or(EAGAIN)?;
        Host::get()?
            .controllers
            .find(&path.controller)
            .ok_or(EAGAIN)
    };
    match call.command {
        // CAST: User space takes the result as unsigned again.
        ioctl::ID => Ok(head.nsid as i32),
        ioctl::ADMIN_CMD | ioctl::ADMIN64_CMD => {
            pass_through(Destination::Admin(&controller()?), call)
        }
        ioctl::IO_CMD | ioctl::IO64_CMD | ioctl::IO64_CMD_VEC => {
            pass_through(Destination::Namespace(head), call)
        }
        ioctl::SUBMIT_IO | ioctl::SUBMIT_IO32 => submit_io(head, call),
        _ if Opal::serves(call) => opal::ioctl(&*controller()?, call),
        _ => Err(ENOTTY),
    }
}

fn reset_subsystem(controller: &Controller) -> Result {
    let association = controller.recovery.live_association().ok_or(EBUSY)?;
    if !association.identity().capabilities.has_subsystem_reset() {
        return Err(ENOTTY);
    }
    let sent = association.set_property(Property::SubsystemReset, SUBSYSTEM_RESET);
    sent.map_err(|cause| cause.errno())?;
    association.fail(Cause::Other("the subsystem was reset", ECONNRESET));
    Ok(())
}

fn read_user<T: FromBytes + IntoBytes>(address: UserPtr) -> Result<T> {
    let mut value = T::new_zeroed();
    UserSlice::new(address, size_of::<T>())
        .reader()
        .read_slice(value.as_mut_bytes())?;
    Ok(value)
}

fn opened(call: &Ioctl) -> Opened {
    Opened {
        for_writing: call.writable,
        partition: call.on_partition,
    }
}

fn pass_through(destination: Destination<'_>, call: &Ioctl) -> Result<i32> {
    let (request, vectored) = (
        read_user(call.argument)?,
        call.command == ioctl::IO64_CMD_VEC,
    );
    let mut user = UserCommand::new(&request, destination, vectored, opened(call))?;
    if user.data.address == 0 {
        user.data.length = 0;
    }
    let answer = passthrough::run(destination, &user, Caller::Task)?.ok_or(EIO)?;

    // The result is the last field of either structure.
    let write_result = |size: usize, result: &[u8]| {
        let address = call.argument.wrapping_byte_add(size - result.len());
        UserSlice::new(address, result.len())
            .writer()
            .write_slice(result)
    };
    match call.command {
        // CAST: This form takes the low dword.
        ioctl::ADMIN_CMD | ioctl::IO_CMD => {
            write_result(Passthrough32::SIZE, (answer.result as u32).as_bytes())
        }
        _ => write_result(Passthrough64::SIZE, answer.result.as_bytes()),
    }?;
    Ok(answer.status.into())
}

fn submit_io(head: &Head, call: &Ioctl) -> Result<i32> {
    let request: UserIo = read_user(call.argument)?;
    let command = request.command(head.nsid).map_err(|_| EINVAL)?;
    // A fabric carries each block's metadata right behind it.
    let format = head.format.lba_format();
    let block_size = format.size() + format.wire_metadata(&command);
    let length = command.blocks().checked_mul(block_size);
    let user = UserCommand {
        command,
        data: Span {
            address: request.addr.get(),
            length: length.filter(|_| head.format.has_blocks()).ok_or(EINVAL)?,
            vectored: false,
        },
        metadata: None,
        timeout: None,
        opened: opened(call),
    };
    let answer = passthrough::run(Destination::Namespace(head), &user, Caller::Task)?;
    Ok(answer.ok_or(EIO)?.status.into())
}
