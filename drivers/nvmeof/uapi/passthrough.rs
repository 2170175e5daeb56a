// SPDX-License-Identifier: GPL-2.0

//! Commands that a user has written: who may send them, and what goes on around them.
//!
//! Such a command is sent at most once. An I/O command is [`mapped`]; an admin command, or one with
//! a buffer for metadata, is [`copied`]. Touching user memory can wait for any disk, so it never
//! happens while the command holds something up.

mod copied;
mod mapped;

use self::copied::Copied;
use crate::{
    controller::Controller,
    multipath::{
        answer_for,
        log_user_failure,
        note_user_reply,
        ControllerRef,
        Head,
        Path,
        QueueKind, //
    },
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};
use kernel_ext::{
    block::SECTOR_SHIFT,
    system::is_administrator,
    uring::{
        Answer,
        UringCommand, //
    },
    user::{
        Access,
        Span,
        UserMemory, //
    },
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
    identify::MAX_TRANSFER,
    ioctl::{
        keep_alive_change,
        Passthrough, //
    },
    opcode::admin,
    reservation,
    time::millis, //
};

/// Where a user's command goes.
#[derive(Clone, Copy)]
pub(super) enum Destination<'a> {
    Admin(&'a Arc<Controller>),
    /// By the path that I/O would take.
    Namespace(&'a Head),
    Path(&'a Arc<Path>),
}

pub(super) struct UserCommand {
    pub(super) command: Command,
    pub(super) data: Span,
    pub(super) metadata: Option<Span>,
    pub(super) timeout: Option<Duration>,
    pub(super) opened: Opened,
}

impl UserCommand {
    pub(super) fn new(
        request: &Passthrough,
        destination: Destination<'_>,
        vectored: bool,
        opened: Opened,
    ) -> Result<Self> {
        let nsid = match destination {
            Destination::Admin(_) => None,
            Destination::Namespace(head) => Some(head.nsid),
            Destination::Path(path) => Some(path.nsid),
        };
        let metadata = Span {
            address: request.metadata.get(),
            length: request.metadata_len.get(),
            vectored: false,
        };
        Ok(Self {
            command: request.command(nsid).map_err(|_| EINVAL)?,
            data: Span {
                address: request.addr.get(),
                length: request.data_len.get(),
                vectored,
            },
            metadata: Some(metadata).filter(|span| span.address != 0 && span.length != 0),
            timeout: Some(millis(request.timeout_ms.get())).filter(|time| !time.is_zero()),
            opened,
        })
    }

    fn access(&self) -> Access {
        match self.command.direction() {
            Direction::ToTarget => Access::Read,
            Direction::ToHost | Direction::None => Access::Write,
        }
    }

    /// A timeout costs everyone the connection, so not everyone may shorten it.
    fn own_limit(&self, default: Duration) -> Option<Duration> {
        self.timeout
            .filter(|time| *time > default || is_administrator())
    }
}

/// Who waits for a command.
pub(super) enum Caller<'a, 'issue> {
    Task,
    Ring(&'a mut UringCommand<'issue>),
}

impl<'issue> Caller<'_, 'issue> {
    /// Fails if the caller cannot wait. A ring then calls again from a thread that can.
    fn insist_on_waiting(&self) -> Result {
        match self {
            Self::Ring(ring) if !ring.may_block() => Err(EAGAIN),
            _ => Ok(()),
        }
    }

    /// The error for a command that has no way to the target.
    fn no_path(&self) -> Error {
        match self {
            Self::Task => EAGAIN,
            Self::Ring(_) => EINVAL,
        }
    }

    fn data(&mut self, user: &UserCommand) -> Result<UserMemory<'issue>> {
        let memory = match self {
            Self::Task => UserMemory::new(user.data, user.access()),
            Self::Ring(ring) => ring.memory(user.data, user.access()),
        }?;
        if memory.remaining() > MAX_TRANSFER as usize {
            return Err(EINVAL);
        }
        Ok(memory)
    }

    /// Metadata is never in a registered buffer.
    fn metadata(&self, span: Span, access: Access) -> Result<UserMemory<'issue>> {
        match self {
            Self::Task => UserMemory::new(span, access),
            Self::Ring(ring) => ring.plain_memory(span, access),
        }
    }
}

/// Runs a command. Gives `None` if it goes on, and will complete the caller's ring entry.
pub(super) fn run(
    destination: Destination<'_>,
    user: &UserCommand,
    mut caller: Caller<'_, '_>,
) -> Result<Option<Answer>> {
    let (head, only) = match destination {
        Destination::Admin(controller) => return run_admin(controller, user, caller).map(Some),
        Destination::Namespace(head) => (head, None),
        Destination::Path(path) => (&*path.head, Some(path)),
    };
    let effects = head.format.effects_of(user.command.opcode);
    authorise(Permission::for_io(&user.command, effects, user.opened))?;
    if reservation::is_change(user.command.opcode) {
        head.volume.note_reservations();
    }
    if head.volume.is_fenced() && effects.needs_fence(&user.command) {
        caller.insist_on_waiting()?;
        head.wait_for_fence()?;
    }
    let data = caller.data(user)?;
    if needs_copy(head, user, &data) {
        run_copied(head, only, (user, data), effects, caller).map(Some)
    } else {
        mapped::run(head, only, (user, data), effects, caller)
    }
}

/// The path is chosen later, so the user's own pages must suit every path.
fn needs_copy(head: &Head, user: &UserCommand, data: &UserMemory<'_>) -> bool {
    // The block layer makes no copy for a gap that is within the first block.
    let refuses_gaps = |path: &Path| path.limits().virt_boundary_mask != 0;
    // A disk with metadata may take less than its transport does.
    let is_too_small =
        |path: &Path| data.remaining() > (path.limits().max_sectors as usize) << SECTOR_SHIFT;
    // A fabric has one buffer for data and metadata.
    user.metadata.is_some()
        || (user.data.vectored && head.paths.any(refuses_gaps))
        || (head.format.has_integrity && head.paths.any(is_too_small))
        || !data.can_be_mapped()
}

fn run_copied<'issue>(
    head: &Head,
    only: Option<&Arc<Path>>,
    (user, data): (&UserCommand, UserMemory<'issue>),
    effects: Effects,
    caller: Caller<'_, 'issue>,
) -> Result<Answer> {
    caller.insist_on_waiting()?;
    let format = user.metadata.map(|_| head.format.lba_format());
    let mut data = Copied::take(user, data, format, &caller)?;
    let (path, guard) = mapped::admit(head, only, &caller)?;
    let controller = &path.controller;
    let live = controller.ops().live_association();
    let association = live.filter(|live| path.was_seen_on(live.epoch()));
    let association = association.ok_or(caller.no_path())?;

    let default = controller.io_timeout();
    let limit = user.own_limit(default).unwrap_or(default);

    let reply = data.send(&*association, QueueKind::Io(&head.volume), effects, limit)?;
    drop(guard);
    let reply = note_user_reply(&path, &*association, &user.command, reply);
    follow_up(controller, effects);
    data.give_back()?;
    Ok(answer_for(reply))
}

fn authorise(permission: Permission) -> Result {
    match permission {
        Permission::Anyone => Ok(()),
        Permission::Administrator if is_administrator() => Ok(()),
        _ => Err(EACCES),
    }
}

/// A target need not have a Commands Supported and Effects log that says what these do.
fn is_namespace_management(opcode: u8) -> bool {
    [admin::NAMESPACE_MANAGEMENT, admin::NAMESPACE_ATTACHMENT].contains(&opcode)
}

fn run_admin(
    controller: &Arc<Controller>,
    user: &UserCommand,
    mut caller: Caller<'_, '_>,
) -> Result<Answer> {
    let command = &user.command;
    authorise(Permission::for_admin(command, user.opened))?;
    caller.insist_on_waiting()?;
    let mut data = Copied::take(user, caller.data(user)?, None, &caller)?;
    let association = controller
        .recovery
        .live_association()
        .ok_or(caller.no_path())?;
    let log = association
        .identity()
        .effects()
        .map_err(|cause| cause.errno())?;
    let effects = log.of_admin(command.opcode);
    let default = controller.config.admin_timeout();
    let limit = user.own_limit(default).unwrap_or(default);

    if effects.changes_volumes() || is_namespace_management(command.opcode) {
        controller.wait_for_fences()?;
    }
    let exclusive = effects.is_exclusive().then(|| controller.exclude_io());
    let exclusive = exclusive.transpose()?;
    let mut send = || data.send(&*association, QueueKind::Admin, effects, limit);
    let reply = match keep_alive_change(command) {
        Some(milliseconds) => {
            let reply = association.change_keep_alive(milliseconds, send);
            controller.fence_time_changed(&association);
            reply
        }
        None => send(),
    };
    drop(exclusive);

    let reply = reply?;
    if !reply.status.is_success() {
        controller.management.errors.count();
        let wanted = controller.management.log_passthrough_errors.load(Relaxed);
        log_user_failure(&controller.state, command, reply, wanted);
    }
    follow_up(&controller.to_ref(), effects);
    data.give_back()?;
    Ok(answer_for(reply))
}

/// Catches up with what a command may have changed, even one that failed half way.
fn follow_up(controller: &ControllerRef, effects: Effects) {
    if effects.changes_controller() {
        log_limited!(
            pr_info,
            controller,
            "a command may have changed the controller's capabilities; a reset reads them again"
        );
    }
    if effects.needs_scan() || effects.is_exclusive() {
        // The command has run, whatever becomes of the wait.
        let _ = controller.ops().rescan_and_wait();
    }
}
