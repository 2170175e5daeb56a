// SPDX-License-Identifier: GPL-2.0

//! A command on its way through the target.

use std::time::Instant;
use std::{fmt, mem};

use crate::controller::Runnable;
use crate::proto::command::Direction;
use crate::proto::opcode::{admin, fabrics, nvm};
use crate::queue::Mail;
use crate::{command, Command, Controller, Port, Queue, Status};

/// What a command is. The numbers inside are those of [`proto::opcode`](crate::proto::opcode).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Connect, with the queue ID.
    Connect(u16),
    /// Property Get, with the offset.
    PropertyGet(u32),
    /// Property Set, with the offset.
    PropertySet(u32),
    /// Identify, with the CNS.
    Identify(u8),
    /// Get Log Page, with the log identifier.
    GetLog(u8),
    /// Get Features, with the feature identifier.
    GetFeatures(u8),
    /// Set Features, with the feature identifier.
    SetFeatures(u8),
    /// Asynchronous Event Request.
    AsyncEvent,
    /// Keep Alive.
    KeepAlive,
    /// Abort.
    Abort,
    /// Read.
    Read,
    /// Write.
    Write,
    /// Flush.
    Flush,
    /// Compare.
    Compare,
    /// Write Zeroes.
    WriteZeroes,
    /// Dataset Management.
    Discard,
    /// Zone Append.
    Append,
    /// Zone Management Send.
    ManageZones,
    /// Zone Management Receive.
    ReportZones,
    /// Reservation Register, Acquire or Release.
    ChangeReservation,
    /// Reservation Report.
    ReportReservation,
    /// Something that the target does not implement, though a hook may.
    Other,
}

impl Kind {
    fn of(command: &Command, io_queue: bool) -> Self {
        let [low, _, queue @ ..] = command.cdw10.to_bytes();
        match (command.fabrics_type(), io_queue, command.opcode) {
            (Some(fabrics::CONNECT), ..) => Self::Connect(u16::from_le_bytes(queue)),
            (Some(fabrics::PROPERTY_GET), false, _) => Self::PropertyGet(command.cdw11.get()),
            (Some(fabrics::PROPERTY_SET), false, _) => Self::PropertySet(command.cdw11.get()),
            (None, false, admin::IDENTIFY) => Self::Identify(low),
            (None, false, admin::GET_LOG_PAGE) => Self::GetLog(low),
            (None, false, admin::GET_FEATURES) => Self::GetFeatures(low),
            (None, false, admin::SET_FEATURES) => Self::SetFeatures(low),
            (None, false, admin::ASYNC_EVENT_REQUEST) => Self::AsyncEvent,
            (None, false, admin::KEEP_ALIVE) => Self::KeepAlive,
            (None, false, admin::ABORT) => Self::Abort,
            (None, true, nvm::READ) => Self::Read,
            (None, true, nvm::WRITE) => Self::Write,
            (None, true, nvm::FLUSH) => Self::Flush,
            (None, true, nvm::COMPARE) => Self::Compare,
            (None, true, nvm::WRITE_ZEROES) => Self::WriteZeroes,
            (None, true, nvm::DATASET_MANAGEMENT) => Self::Discard,
            (None, true, nvm::ZONE_APPEND) => Self::Append,
            (None, true, nvm::ZONE_MANAGEMENT_SEND) => Self::ManageZones,
            (None, true, nvm::ZONE_MANAGEMENT_RECEIVE) => Self::ReportZones,
            (
                None,
                true,
                nvm::RESERVATION_REGISTER | nvm::RESERVATION_ACQUIRE | nvm::RESERVATION_RELEASE,
            ) => Self::ChangeReservation,
            (None, true, nvm::RESERVATION_REPORT) => Self::ReportReservation,
            _ => Self::Other,
        }
    }
}

/// The answer to a command. Its data is sent whatever the status, and whatever its length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The status.
    pub status: Status,
    /// The first two dwords of the completion.
    pub result: u64,
    /// The data for the host.
    pub data: Vec<u8>,
}

impl Reply {
    /// Success, and nothing else.
    pub fn success() -> Self {
        Status::SUCCESS.into()
    }

    /// Success with a result.
    pub fn result(result: u64) -> Self {
        Self {
            result,
            ..Self::success()
        }
    }

    /// Success with data.
    pub fn with_data(data: Vec<u8>) -> Self {
        Self {
            data,
            ..Self::success()
        }
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        Self {
            status,
            result: 0,
            data: Vec::new(),
        }
    }
}

/// A command that has not been answered. Dropping it means that it never will be.
pub struct Request {
    queue: Queue,
    command: Command,
    kind: Kind,
    io: bool,
    pub(crate) data: Vec<u8>,
    pub(crate) stage: Stage,
}

pub(crate) enum Stage {
    /// Data may be missing.
    Capsule,
    /// It is ready to run. An I/O command has no `Runnable` if its controller had stopped.
    Command(Option<Runnable>),
    Reply(Reply),
}

impl Request {
    pub(crate) fn new(queue: Queue, command: Command, data: Vec<u8>) -> Self {
        let io_queue = queue.id().is_some_and(|id| id > 0);
        Self {
            kind: Kind::of(&command, io_queue),
            io: io_queue && command.fabrics_type().is_none(),
            queue,
            command,
            data,
            stage: Stage::Capsule,
        }
    }

    /// Returns what the command is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Returns whether it is neither an admin nor a Fabrics command.
    pub fn is_io(&self) -> bool {
        self.io
    }

    /// Returns the command as the host sent it.
    pub fn command(&self) -> &Command {
        &self.command
    }

    /// Returns the command identifier.
    pub fn id(&self) -> u16 {
        self.command.command_id.get()
    }

    /// Returns the NSID.
    pub fn nsid(&self) -> u32 {
        self.command.nsid.get()
    }

    /// Returns the data that the host has sent with it so far.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Returns the connection that it came on.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Returns the port that it came through.
    pub fn port(&self) -> &Port {
        self.queue.port()
    }

    /// Returns its controller, which a Connect has only after it has run.
    pub fn controller(&self) -> Option<&Controller> {
        self.queue.controller()
    }

    /// Lets a held request go on from where it was held.
    ///
    /// One held by [`Hooks::on_command`](crate::Hooks::on_command) has run when this returns, even
    /// if its connection is gone or its controller's keep-alive has expired.
    pub fn resume(self) {
        let queue = self.queue.clone();
        if !matches!(self.stage, Stage::Command(_)) {
            queue.post(Mail::Proceed(self));
        } else if let Some(answered) = command::run(self, Instant::now()) {
            queue.post(Mail::Enter(answered));
        }
    }

    /// Answers a held request with a [`Reply`] or a [`Status`]. If it has not run, it never will.
    pub fn reply(mut self, reply: impl Into<Reply>) {
        let queue = self.queue.clone();
        match mem::replace(&mut self.stage, Stage::Reply(reply.into())) {
            Stage::Reply(_) => queue.post(Mail::Proceed(self)),
            _ => queue.post(Mail::Enter(self)),
        }
    }

    /// Returns the length of the data, as the data pointer gives it.
    pub(crate) fn transfer_len(&self) -> usize {
        self.command.dptr.length() as usize
    }

    /// Returns how many bytes the host has yet to send.
    pub(crate) fn missing(&self) -> usize {
        match self.command.direction() {
            Direction::ToTarget => self.transfer_len().saturating_sub(self.data.len()),
            _ => 0,
        }
    }

    pub(crate) fn answered(mut self, reply: impl Into<Reply>) -> Self {
        self.stage = Stage::Reply(reply.into());
        self
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:#x} on {}", self.kind, self.id(), self.queue)
    }
}
