// SPDX-License-Identifier: GPL-2.0

//! Commands that arrive through io_uring, with large submission and completion entries.
//!
//! C header: `include/linux/io_uring/cmd.h`

use crate::{
    bindings,
    user::{
        Access,
        Span,
        UserMemory, //
    },
};
use core::{
    marker::PhantomData,
    mem,
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The bytes of a large submission entry that are the driver's.
const PAYLOAD_SIZE: usize = 80;

/// What a completion entry carries.
#[derive(Clone, Copy)]
pub struct Answer {
    /// Its `res`, which is not an errno.
    pub status: u16,
    /// Its first extra word.
    pub result: u64,
}

/// A command that is being issued during `'a`.
///
/// # Invariants
///
/// Until it is taken, `raw` is the command, and `flags` are those that it is issued with. `lent`
/// tells whether its registered buffer has been imported.
pub struct UringCommand<'a> {
    raw: Option<NonNull<bindings::io_uring_cmd>>,
    flags: i32,
    lent: bool,
    /// The driver's own number for what to do.
    pub operation: u32,
    /// A copy of the driver's part of the entry.
    pub payload: [u8; PAYLOAD_SIZE],
    /// Whether the file is open for writing.
    pub writable: bool,
    _issue: PhantomData<&'a mut &'a ()>,
}

impl<'a> UringCommand<'a> {
    /// Whether waiting is allowed. If not, `EAGAIN` has the command issued again where it is.
    pub fn may_block(&self) -> bool {
        self.flags & bindings::IO_URING_F_NONBLOCK == 0
    }

    pub(crate) fn is_polled(&self) -> bool {
        self.flags & bindings::IO_URING_F_IOPOLL != 0
    }

    /// The memory at `span` in the submitter's address space.
    pub fn plain_memory(&self, span: Span, access: Access) -> Result<UserMemory<'a>> {
        UserMemory::import(span, access, self.flags & bindings::IO_URING_F_COMPAT != 0)
    }

    /// The memory at `span`, in the registered buffer if the command names one. That is lent once.
    pub fn memory(&mut self, span: Span, access: Access) -> Result<UserMemory<'a>> {
        let raw = self.raw.ok_or(EINVAL)?.as_ptr();
        // SAFETY: The command is valid by the type invariant.
        if unsafe { (*raw).flags } & bindings::IORING_URING_CMD_FIXED == 0 || span.length == 0 {
            return self.plain_memory(span, access);
        }
        if mem::replace(&mut self.lent, true) {
            return Err(EINVAL);
        }
        let mut iter = bindings::iov_iter::default();
        // SAFETY: The command names a buffer and is being issued with these flags. It keeps the
        // pages and their list until it completes, and `take` lets that happen during `'a` only in
        // exchange for this memory.
        unsafe {
            to_result(bindings::ext_uring_cmd_import_fixed(
                raw,
                span.address,
                span.length,
                span.vectored,
                access.direction() as c_int,
                &mut iter,
                self.flags as c_uint,
            ))?;
            Ok(UserMemory::registered(iter, access))
        }
    }

    /// Whether [`take`](Self::take) will succeed, for a caller that has the registered memory or
    /// not.
    pub(crate) fn can_be_taken(&self, with_registered_memory: bool) -> bool {
        self.raw.is_some() && self.lent == with_registered_memory
    }

    /// Makes the command the caller's, to pass once to `ext_uring_cmd_finish_in_task`.
    ///
    /// # Safety
    ///
    /// [`can_be_taken`](Self::can_be_taken) must hold. The callbacks in `pending` must accept its
    /// data until `finish` has been called, which is the last call and never runs beside `poll`.
    pub(crate) unsafe fn take(
        &mut self,
        pending: bindings::ext_uring_pending,
    ) -> Option<NonNull<bindings::io_uring_cmd>> {
        let raw = self.raw.take()?;
        // SAFETY: The command is valid, and its private bytes are the driver's.
        unsafe { bindings::ext_uring_cmd_set_pending(raw.as_ptr(), &pending, self.is_polled()) };
        Some(raw)
    }
}

/// Serves a `uring_cmd` callback with `serve`, which gives `None` if it has queued the command.
///
/// # Safety
///
/// The arguments must be those of the callback.
pub(crate) unsafe fn issue(
    raw: *mut bindings::io_uring_cmd,
    issue_flags: c_uint,
    serve: impl FnOnce(&mut UringCommand<'_>) -> Result<Option<Answer>>,
) -> c_int {
    const LARGE_ENTRIES: i32 = bindings::IO_URING_F_SQE128 | bindings::IO_URING_F_CQE32;

    // CAST: These are bits, of which C declares the highest as negative.
    let flags = issue_flags as i32;
    if flags & LARGE_ENTRIES != LARGE_ENTRIES {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: The command and its file are valid, and its entry is a large one. User space may be
    // changing that, so it is read once, as volatile.
    let mut command = unsafe {
        let payload = bindings::ext_uring_cmd_payload(raw).cast::<[u64; PAYLOAD_SIZE / 8]>();
        UringCommand {
            raw: NonNull::new(raw),
            flags,
            lent: false,
            operation: (*raw).cmd_op,
            payload: zerocopy::transmute!(payload.read_volatile()),
            writable: (*(*raw).file).f_mode & bindings::FMODE_WRITE != 0,
            _issue: PhantomData,
        }
    };
    match (serve(&mut command), command.raw) {
        (_, None) => {}
        // SAFETY: The command has not been taken, and no memory that it lent is left.
        (Ok(Some(answer)), _) => unsafe {
            bindings::ext_uring_cmd_done(raw, answer.status.into(), answer.result, issue_flags)
        },
        (Err(error), _) if error != EIOCBQUEUED => return error.to_errno(),
        _ => return EIO.to_errno(),
    }
    EIOCBQUEUED.to_errno()
}
