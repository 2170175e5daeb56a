// SPDX-License-Identifier: GPL-2.0

//! Pausing a controller's I/O, for an exclusive command or a firmware activation.
//!
//! No queue is frozen. The paths only cease to be verified, so new I/O takes another path or waits
//! on its head, where it holds up nothing that recovery needs. It comes back by way of a scan that
//! began after the pause, and so never runs under a format that has changed meanwhile.

use super::Controller;
use crate::{
    now,
    subsystem::Exclusive, //
};
use core::time::Duration;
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
        Arc,
        SpinLock, //
    },
};
use nvmeof_proto::time::Instant;

/// How often a drain looks at the queues, which wake nobody as they empty.
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Default)]
struct State {
    /// How many [`Pause`]s there are.
    pauses: u32,
    /// From the start of a pause or of an exclusive command until the first scan after it.
    closed: bool,
}

#[pin_data]
pub(super) struct Quiesce {
    /// How many [`PassthruGuard`]s there are.
    admitted: Atomic<u32>,
    #[pin]
    state: SpinLock<State>,
}

impl Quiesce {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            admitted: Atomic::new(0),
            state <- new_spinlock!(State::default()),
        })
    }
}

/// Keeps new I/O from one controller.
pub(crate) struct Pause<'a>(&'a Arc<Controller>);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.gate.state.lock().pauses -= 1;
        self.0.rescan();
    }
}

/// Stands for a user's I/O command. That cannot go back to its head as block I/O does, so it is
/// sent even if a pause begins while it is on its way to a queue.
pub(crate) struct PassthruGuard(Arc<Controller>);

impl PassthruGuard {
    /// The path must be found verified after this, and not before.
    pub(crate) fn new(controller: &Arc<Controller>) -> Self {
        controller.gate.admitted.fetch_add(1, Full);
        Self(controller.clone())
    }
}

impl Drop for PassthruGuard {
    fn drop(&mut self) {
        self.0.gate.admitted.fetch_sub(1, Release);
    }
}

impl Controller {
    /// Sends no new I/O while the result exists.
    pub(crate) fn pause(self: &Arc<Self>) -> Pause<'_> {
        self.gate.state.lock().pauses += 1;
        self.close_gate();
        Pause(self)
    }

    /// Stops the I/O of the whole subsystem, and waits until none is outstanding.
    pub(crate) fn exclude_io(&self) -> Result<Exclusive<'_>> {
        // By then I/O has either ended or timed out, unless a user gave it longer.
        let deadline = now() + self.io_timeout() + self.admin_timeout();
        self.subsystem.as_ref().ok_or(ENODEV)?.exclude_io(deadline)
    }

    pub(crate) fn close_gate(&self) {
        self.gate.state.lock().closed = true;
        let paths = self.paths.lock();
        paths.values().for_each(|disk| disk.data().suspend_io());
    }

    /// Tells whether a scan may begin, which then lets I/O flow again.
    pub(super) fn open_gate(&self) -> bool {
        let mut state = self.gate.state.lock();
        let subsystem = self.subsystem.as_ref();
        state.closed = state.pauses != 0 || subsystem.is_some_and(|known| known.is_exclusive());
        !state.closed
    }

    /// Runs `resume_io`, which must not sleep, unless a pause has begun since the scan did.
    pub(crate) fn unless_paused(&self, resume_io: impl FnOnce()) {
        let state = self.gate.state.lock();
        if !state.closed {
            resume_io();
        }
    }

    /// Waits for the I/O that had passed the gate when it closed. Fails with `EBUSY` at `deadline`.
    pub(crate) fn drain(&self, deadline: Instant) -> Result {
        self.tags
            .as_ref()
            .inspect(|tags| tags.wait_for_submitters());
        let is_idle = || {
            let association = self.inner.lock().association.clone();
            let is_busy = self.gate.admitted.load(Acquire) != 0
                || association.is_some_and(|current| current.is_busy());
            (!is_busy).then_some(())
        };
        loop {
            match self.changed.wait_for(DRAIN_POLL_INTERVAL, is_idle) {
                Err(error) if error == ETIMEDOUT && now() < deadline => {}
                Err(error) if error == ETIMEDOUT => return Err(EBUSY),
                ended => return ended,
            }
        }
    }
}
