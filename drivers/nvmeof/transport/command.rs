// SPDX-License-Identifier: GPL-2.0

//! A command while it is in a queue: who waits for it, and where its data is.

use super::ranges::DsmRanges;
use crate::base::Cause;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    },
};
use kernel_ext::block::{
    Operation,
    PathOperations,
    PriorityClass,
    Request,
    Sink,
    Source,
    SECTOR_SHIFT, //
};
use nvmeof_proto::{
    command::{
        Command,
        Outcome, //
    },
    tcp::connection::Priority, //
};
use zerocopy::{
    Immutable,
    KnownLayout,
    Unaligned, //
};

/// The data of a [`SyncCommand`].
pub(crate) type Data = KVVec<u8>;

/// Where the task that waits for a [`SyncCommand`] finds its outcome and its data.
pub(crate) type SyncResult = SpinLockIrq<Option<(Outcome, LentData)>>;

/// Data that its task has parted with. It may hold a password or a key, so it is wiped unless the
/// task takes it back.
pub(crate) struct LentData(pub(crate) Data);

impl LentData {
    pub(crate) fn take_back(mut self) -> Data {
        core::mem::take(&mut self.0)
    }
}

impl Drop for LentData {
    fn drop(&mut self) {
        kernel_ext::secret::wipe(&mut self.0);
    }
}

/// Reads a structure from the start of a command's data.
pub(crate) fn view<T>(data: &[u8]) -> Result<&T, Cause>
where
    T: FromBytes + Immutable + KnownLayout + Unaligned,
{
    let parsed = T::ref_from_prefix(data).map(|(value, _)| value);
    parsed.map_err(|_| Cause::Other("a buffer is too short", EINVAL))
}

/// How much of its buffer a command must have filled to succeed. The rest reads as zeroes.
#[derive(Clone, Copy)]
pub(crate) enum LeastData {
    None,
    /// None at all would pass for a namespace that has gone.
    Some,
    All,
}

/// A command that a task waits for. It owns its data, so the task need not stay until the end.
pub(crate) struct SyncCommand {
    pub(crate) data: LentData,
    /// Its opcode, if it is an admin command.
    pub(crate) admin_opcode: Option<u8>,
    /// Whether an unknown outcome must be fenced.
    pub(crate) may_change_medium: bool,
    pub(crate) least_data: LeastData,
    pub(crate) result: Arc<SyncResult>,
}

/// A command, ready for a queue.
pub(crate) struct Submission<D: PathOperations> {
    pub(crate) command: Command,
    /// The bytes of data.
    pub(crate) length: u32,
    pub(crate) pending: PendingCommand<D>,
}

/// Whoever waits for a command, with its data.
pub(crate) enum PendingCommand<D: PathOperations> {
    Block(Request<D>),
    Sync(KBox<SyncCommand>),
    KeepAlive,
    AsyncEvent,
}

/// The data that a command sends.
pub(crate) enum Payload<'a> {
    Pages(Source<'a>),
    Bytes(&'a [u8]),
    Ranges(DsmRanges<'a>),
}

/// Where a command receives data.
pub(crate) enum Buffer<'a> {
    Pages(Sink<'a>),
    Bytes(&'a mut [u8]),
}

impl<D: PathOperations> PendingCommand<D> {
    #[inline]
    pub(crate) fn request(&self) -> Option<&Request<D>> {
        match self {
            Self::Block(request) => Some(request),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn priority(&self) -> Priority {
        match self {
            Self::Block(request) => match request.priority_class() {
                PriorityClass::RealTime => Priority::High,
                PriorityClass::BestEffort => Priority::Normal,
                PriorityClass::Idle => Priority::Low,
            },
            _ => Priority::Normal,
        }
    }

    #[inline]
    pub(crate) fn payload(&self) -> Payload<'_> {
        match self {
            Self::Block(request) if request.operation() == Operation::Discard => {
                Payload::Ranges(DsmRanges::of(request))
            }
            Self::Block(request) => request.source().map_or(Payload::Bytes(&[]), Payload::Pages),
            Self::Sync(call) => Payload::Bytes(&call.data.0),
            Self::KeepAlive | Self::AsyncEvent => Payload::Bytes(&[]),
        }
    }

    #[inline]
    pub(crate) fn buffer(&mut self) -> Buffer<'_> {
        match self {
            Self::Block(request) => request.sink().map_or(Buffer::Bytes(&mut []), Buffer::Pages),
            Self::Sync(call) => Buffer::Bytes(&mut call.data.0),
            Self::KeepAlive | Self::AsyncEvent => Buffer::Bytes(&mut []),
        }
    }
}

/// The first LBA of a request and the number of its blocks.
#[inline]
pub(crate) fn lba_range<D: PathOperations>(request: &Request<D>) -> (u64, u32) {
    let shift = request.block_size().trailing_zeros();
    (
        request.sector() >> (shift - SECTOR_SHIFT),
        request.bytes() >> shift,
    )
}
