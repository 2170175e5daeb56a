// SPDX-License-Identifier: GPL-2.0

//! The commands that a closed association may still run (section 9.6).
//!
//! Retrying such a write, or failing it, would let its owner write the same blocks again, and the
//! old data could then land on top. The fence outlives the controller if it has to.

use crate::{
    base::now,
    multipath::{
        Head,
        PathDriver,
        Unanswered, //
    },
};
use core::{
    mem,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
};
use kernel_ext::block::{
    Stolen,
    Withheld, //
};
use nvmeof_proto::time::Instant;

/// How soon a standing fence notices that the user has changed its length.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    writes: Stolen<Head>,
    /// These fail when the fence ends, as a second attempt would store their data twice.
    appends: Stolen<Head>,
    commands: Withheld<PathDriver>,
    /// Whether anything waits for the fence.
    required: bool,
    /// CSTS.SHST has said that the shutdown is complete.
    shut_down: bool,
    /// When the last packet that could carry a write was freed.
    quiet_since: Option<Instant>,
    ended: bool,
}

#[pin_data]
pub(super) struct Fence {
    #[pin]
    state: SpinLockIrq<State>,
}

impl Fence {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_spinlock_irq!(State::default()),
        })
    }

    /// Any context.
    pub(super) fn hold(&self, commands: Unanswered) {
        let mut state = self.state.lock();
        match commands {
            Unanswered::Writes(writes) => state.writes.append(writes),
            Unanswered::Appends(appends) => state.appends.append(appends),
            Unanswered::Passthrough(commands) => state.commands.append(commands),
        }
        state.required = true;
    }

    /// As [`hold`](Self::hold), for a task that waits for [`has_ended`](Self::has_ended).
    pub(super) fn require(&self) {
        self.state.lock().required = true;
    }

    pub(super) fn note_shutdown(&self) {
        self.state.lock().shut_down = true;
    }

    /// How long the fence stands, if anything waits for it. Without a shutdown, that is
    /// `by_timers`.
    pub(super) fn length(&self, by_timers: Duration) -> Option<Duration> {
        let state = self.state.lock();
        let length = if state.shut_down {
            Duration::ZERO
        } else {
            by_timers
        };
        state.required.then_some(length)
    }

    /// How much longer to wait before asking again, if any. The first call starts the timer.
    pub(super) fn remaining(&self, length: Duration) -> Option<Duration> {
        let now = now();
        let end = *self.state.lock().quiet_since.get_or_insert(now) + length;
        (now < end).then(|| RECHECK_INTERVAL.min(end - now))
    }

    pub(super) fn end(&self) {
        let (writes, appends, commands) = {
            let state = &mut *self.state.lock();
            state.ended = true;
            (
                mem::take(&mut state.writes),
                mem::take(&mut state.appends),
                mem::take(&mut state.commands),
            )
        };
        writes.resubmit();
        appends.fail();
        commands.deliver();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().ended
    }
}
