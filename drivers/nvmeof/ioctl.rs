// SPDX-License-Identifier: GPL-2.0

//! The ioctls of controllers and disks, most of which pass a user's command through.
//!
//! Such a command is never retried or failed over. Its data is copied, so a reply can never touch
//! user memory late, and a short one exposes only zeroes.

use crate::{
    association::{
        Association,
        Data,
        ADMIN, //
    },
    cause::Cause,
    controller::Controller,
    head::Head,
    path::Path,
};
use core::time::Duration;
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    uaccess::UserSlice,
};
use kernel_ext::{
    device::Ioctl,
    system::is_administrator, //
};
use nvmeof_proto::{
    command::{
        Command,
        Direction, //
    },
    effects::{
        Effects,
        Opened,
        Permission, //
    },
    ioctl::{
        self,
        Passthrough,
        Passthrough32,
        Passthrough64,
        UserIo, //
    },
    opcode::{
        admin,
        feature, //
    },
    registers::{
        Property,
        SUBSYSTEM_RESET, //
    },
    retry::{
        Outcome,
        Reply, //
    },
    time::millis,
};

pub(crate) fn on_controller(controller: &Arc<Controller>, call: &Ioctl) -> Result<i32> {
    let privileged = || is_administrator().then_some(()).ok_or(EACCES);
    match call.command {
        ioctl::ADMIN_CMD | ioctl::ADMIN64_CMD => pass_through(Target::Admin(controller), call),
        ioctl::IO_CMD => pass_through(Target::Io(&*controller.sole_path()?), call),
        ioctl::RESET => privileged().and_then(|()| controller.reset()).map(|()| 0),
        ioctl::SUBSYS_RESET => privileged()
            .and_then(|()| reset_subsystem(controller))
            .map(|()| 0),
        ioctl::RESCAN => privileged().map(|()| controller.rescan()).map(|()| 0),
        _ => Err(ENOTTY),
    }
}

pub(crate) fn on_head(head: &Head, call: &Ioctl) -> Result<i32> {
    let path = || head.current_path().ok_or(EAGAIN);
    match call.command {
        // CAST: User space takes the result as unsigned again.
        ioctl::ID => Ok(head.nsid as i32),
        ioctl::ADMIN_CMD | ioctl::ADMIN64_CMD => {
            pass_through(Target::Admin(&path()?.controller), call)
        }
        ioctl::IO_CMD | ioctl::IO64_CMD => pass_through(Target::Io(&*path()?), call),
        ioctl::SUBMIT_IO | ioctl::SUBMIT_IO32 => submit_io(&*path()?, call),
        _ => Err(ENOTTY),
    }
}

fn reset_subsystem(controller: &Controller) -> Result {
    let association = controller.live_association().ok_or(EBUSY)?;
    let description = association.description.as_ref();
    if !description.is_some_and(|found| found.capabilities.has_subsystem_reset()) {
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

fn user_address(address: u64) -> Result<UserPtr> {
    Ok(UserPtr::from_addr(address.try_into()?))
}

fn pass_through(target: Target<'_>, call: &Ioctl) -> Result<i32> {
    let request: Passthrough = read_user(call.argument)?;
    if request.metadata_len != 0 && request.metadata != 0 {
        return Err(EINVAL);
    }
    let nsid = match target {
        Target::Admin(_) => None,
        Target::Io(path) => Some(path.nsid),
    };
    let reply = target.run(
        call,
        UserCommand {
            command: request.command(nsid).map_err(|_| EINVAL)?,
            address: user_address(request.addr.get())?,
            length: if request.addr == 0 {
                0
            } else {
                request.data_len.get()
            },
            timeout: Some(millis(request.timeout_ms.get())).filter(|time| !time.is_zero()),
        },
    )?;

    // The result is the last field of either structure.
    let write_result = |size: usize, result: &[u8]| {
        let address = call.argument.wrapping_byte_add(size - result.len());
        UserSlice::new(address, result.len())
            .writer()
            .write_slice(result)
    };
    match call.command {
        ioctl::ADMIN64_CMD | ioctl::IO64_CMD => {
            write_result(Passthrough64::SIZE, reply.result.as_bytes())
        }
        // CAST: This form takes the low dword.
        _ => write_result(Passthrough32::SIZE, (reply.result as u32).as_bytes()),
    }?;
    Ok(reply.status.value().into())
}

fn submit_io(path: &Path, call: &Ioctl) -> Result<i32> {
    let request: UserIo = read_user(call.argument)?;
    let command = request.command(path.nsid).map_err(|_| EINVAL)?;
    let command = UserCommand {
        command,
        address: user_address(request.addr.get())?,
        length: command
            .blocks()
            .checked_mul(1 << path.head.block_shift())
            .ok_or(EINVAL)?,
        timeout: None,
    };
    Ok(Target::Io(path).run(call, command)?.status.value().into())
}

struct UserCommand {
    command: Command,
    address: UserPtr,
    length: u32,
    timeout: Option<Duration>,
}

/// Where a user's command goes.
#[derive(Clone, Copy)]
enum Target<'a> {
    Admin(&'a Arc<Controller>),
    Io(&'a Path),
}

impl Target<'_> {
    fn controller(&self) -> &Arc<Controller> {
        match self {
            Self::Admin(controller) => controller,
            Self::Io(path) => &path.controller,
        }
    }

    /// Checks that the caller may send `command`, and gives its effects.
    fn authorise(
        self,
        association: &Association,
        call: &Ioctl,
        command: &Command,
    ) -> Result<Effects> {
        let description = association.description.as_ref().ok_or(EAGAIN)?;
        let log = description.effects().map_err(|cause| cause.errno())?;
        let opened = Opened {
            for_writing: call.writable,
            partition: call.on_partition,
        };
        let (effects, permission) = match self {
            Self::Admin(_) => (
                log.of_admin(command.opcode),
                Permission::for_admin(command, opened),
            ),
            Self::Io(_) => {
                let effects = log.of_io(command.opcode);
                (effects, Permission::for_io(command, effects, opened))
            }
        };
        // The fence's length rests on the timeout that was agreed when connecting.
        let moves_timer = matches!(self, Self::Admin(_))
            && command.opcode == admin::SET_FEATURES
            && command.cdw10.to_bytes()[0] == feature::KEEP_ALIVE_TIMER;
        match permission {
            Permission::Anyone => Ok(effects),
            Permission::Administrator if is_administrator() && !moves_timer => Ok(effects),
            _ => Err(EACCES),
        }
    }

    /// The queue for a command, and the time that it has by default.
    fn queue(self, association: &Association) -> Result<(usize, Duration)> {
        let Self::Io(path) = self else {
            return Ok((ADMIN, association.controller.admin_timeout()));
        };
        let io_queues = association.queue_count().saturating_sub(1);
        let index = (CpuId::current().as_u32() as usize).checked_rem(io_queues);
        let index = index
            .filter(|_| path.is_verified_on(association.epoch))
            .ok_or(EAGAIN)?;
        Ok((ADMIN + 1 + index, path.controller.io_timeout()))
    }

    fn run(self, call: &Ioctl, user: UserCommand) -> Result<Reply> {
        let (controller, command) = (self.controller(), user.command);
        let association = controller.live_association().ok_or(EAGAIN)?;
        let effects = self.authorise(&association, call, &command)?;
        let (queue, default_limit) = self.queue(&association)?;
        // A timeout costs everyone the connection, so not everyone may shorten it.
        let limit = user
            .timeout
            .filter(|time| *time > default_limit || is_administrator());
        if association
            .description
            .as_ref()
            .is_none_or(|found| user.length > found.transfer.max_bytes)
        {
            return Err(EINVAL);
        }

        let memory = || UserSlice::new(user.address, user.length as usize);
        let mut data = Data::from_elem(0, user.length as usize, GFP_KERNEL_ACCOUNT)?;
        if command.direction() == Direction::ToTarget {
            memory().reader().read_slice(&mut data)?;
        }
        let may_change_medium = command.direction() != Direction::ToHost;
        let ended = association.call(
            queue,
            (command, data),
            may_change_medium,
            limit.unwrap_or(default_limit),
        );
        let (reply, data) = match ended {
            Ok((Outcome::Answered(reply), data)) => (reply, data),
            Ok((Outcome::NotSent, _)) => return Err(EAGAIN),
            Err(cause) if cause.errno() == ENOMEM => return Err(ENOMEM),
            Err(cause @ Cause::Timeout(_)) => {
                association.fail(cause);
                return Err(EINTR);
            }
            Ok((Outcome::Unknown, _)) | Err(_) => return Err(EINTR),
        };
        if command.direction() == Direction::ToHost {
            memory().writer().write_slice(&data)?;
        }
        if !reply.status.is_success() {
            self.note_error(&command, reply);
        } else if effects.needs_scan() {
            // The command has run, whatever becomes of the wait.
            let _ = controller.rescan_and_wait();
        }
        Ok(reply)
    }

    fn note_error(self, command: &Command, reply: Reply) {
        let (counter, wanted) = match self {
            Self::Admin(controller) => (&controller.errors, &controller.log_passthrough_errors),
            Self::Io(path) => (&path.errors, &path.head.log_passthrough_errors),
        };
        counter.count();
        if wanted.load(Relaxed) || reply.defect.is_some() {
            log_limited!(
                pr_warn,
                self.controller(),
                "user command {:#04x} failed: {reply}",
                command.opcode
            );
        }
    }
}
