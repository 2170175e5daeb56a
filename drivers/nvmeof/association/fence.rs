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
use nvmeof_proto::host::fence::{
    self,
    Action,
    Settings, //
};

#[derive(Default)]
struct State {
    machine: fence::Fence<Stolen<Head>>,
    /// Their users hear of them when the fence ends.
    commands: Withheld<PathDriver>,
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
            Unanswered::Bios(doubt, bios) => state.machine.hold(doubt).append(bios),
            Unanswered::Passthrough(commands) => {
                state.machine.require();
                state.commands.append(commands);
            }
        }
    }

    /// Reports an event to the machine, or asks it something. Any context.
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut fence::Fence<Stolen<Head>>) -> R) -> R {
        f(&mut self.state.lock().machine)
    }

    /// Ends the fence if its time has come, or else tells when to ask again.
    pub(super) fn poll(&self, settings: Settings, holds_pages: bool) -> Option<Duration> {
        let (held, commands) = {
            let mut state = self.state.lock();
            match state.machine.poll(settings, holds_pages, now()) {
                Action::Wait(time) => return Some(time),
                Action::Release(held) => (held, mem::take(&mut state.commands)),
            }
        };
        held.resubmit.resubmit();
        held.fail.fail();
        commands.deliver();
        None
    }
}
