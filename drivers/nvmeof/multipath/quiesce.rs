// SPDX-License-Identifier: GPL-2.0

//! Keeping I/O from a controller, for an exclusive command or a firmware activation.
//!
//! No block queue is frozen. The paths only cease to be verified, so new I/O takes another path or
//! waits on its head, where it holds up nothing that recovery needs. It resumes after a scan that
//! began after the pause, and so never runs under an LBA format that has changed meanwhile.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Release, //
        },
        new_spinlock,
        SpinLock, //
    },
};

#[derive(Default)]
struct State {
    /// How many firmware activations are under way.
    pauses: u32,
    /// From the start of a pause or of an exclusive command until the first scan after it.
    closed: bool,
}

#[pin_data]
pub(crate) struct Quiesce {
    /// How many [`PassthruGuard`](super::PassthruGuard)s there are.
    passthru_commands: Atomic<u32>,
    #[pin]
    state: SpinLock<State>,
}

impl Quiesce {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            passthru_commands: Atomic::new(0),
            state <- new_spinlock!(State::default()),
        })
    }

    /// Makes [`open`](Self::open) fail until [`end_pause`](Self::end_pause).
    pub(crate) fn begin_pause(&self) {
        self.state.lock().pauses += 1;
    }

    pub(crate) fn end_pause(&self) {
        self.state.lock().pauses -= 1;
    }

    /// Keeps a scan that is under way from resuming I/O.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
    }

    /// Tells whether a scan may begin, which then resumes I/O. `is_exclusive` must not sleep.
    pub(crate) fn open(&self, is_exclusive: impl FnOnce() -> bool) -> bool {
        let mut state = self.state.lock();
        state.closed = state.pauses != 0 || is_exclusive();
        !state.closed
    }

    /// Tells `f`, which must not sleep, whether this has closed since the scan began. It cannot
    /// close until `f` returns.
    pub(super) fn with_closed<R>(&self, f: impl FnOnce(bool) -> R) -> R {
        let state = self.state.lock();
        f(state.closed)
    }

    pub(super) fn enter_passthru(&self) {
        self.passthru_commands.fetch_add(1, Full);
    }

    pub(super) fn exit_passthru(&self) {
        self.passthru_commands.fetch_sub(1, Release);
    }

    /// Whether a passthrough I/O command is on its way to a queue, or in one.
    pub(crate) fn has_passthru(&self) -> bool {
        self.passthru_commands.load(Acquire) != 0
    }
}
