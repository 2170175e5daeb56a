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
        Suspect,
        Unanswered,
        Volume, //
    },
};
use core::{
    mem,
    ops::Range, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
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
    Held,
    RangeUse,
    Settings, //
};

#[derive(Default)]
struct State {
    machine: fence::Fence<Stolen<Head>>,
    /// Their users hear of them when the fence ends.
    commands: Withheld<PathDriver>,
    /// Those that list suspects of this fence.
    volumes: KVec<Arc<Volume>>,
}

impl State {
    /// Has the volume of `suspect` list `sectors`, and tells whether there was memory for that.
    fn list(&mut self, number: u64, suspect: &Suspect, sectors: Range<u64>) -> bool {
        let volume = &suspect.volume;
        let is_known = self.volumes.iter().any(|other| Arc::ptr_eq(other, volume));
        (is_known || (self.volumes.push(volume.clone(), GFP_ATOMIC | __GFP_NOWARN)).is_ok())
            && volume.add_suspect(number, sectors, suspect.repeat)
    }
}

/// Volumes know it by the `number` that its methods take.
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
    pub(super) fn hold(&self, number: u64, suspect: Suspect, commands: Unanswered) {
        let mut state = self.state.lock();
        let mut list = |sectors| state.list(number, &suspect, sectors);
        let is_listed = match &commands {
            // What lies between the ranges of a discard need not wait.
            Unanswered::Bios(_, bios) if bios.discarded().next().is_some() => {
                bios.discarded().fold(true, |all, range| list(range) & all)
            }
            _ => list(suspect.sectors.clone()),
        };
        match commands {
            Unanswered::Bios(doubt, bios) => match state.machine.hold(doubt, is_listed) {
                Some(list) => list.append(bios),
                None => {
                    drop(state);
                    bios.resubmit();
                }
            },
            Unanswered::Passthrough(commands) => {
                state.machine.require();
                state.commands.append(commands);
            }
        }
    }

    /// Holds later changes behind a command whose caller waits, unless the fence has ended.
    pub(super) fn hold_behind(&self, number: u64, suspect: Suspect) {
        let mut state = self.state.lock();
        if !state.machine.has_ended() {
            state.list(number, &suspect, suspect.sectors.clone());
        }
    }

    /// Reports an event to the machine, or asks it something. Any context.
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut fence::Fence<Stolen<Head>>) -> R) -> R {
        f(&mut self.state.lock().machine)
    }

    pub(super) fn poll(
        &self,
        number: u64,
        settings: Settings,
        has_packets: bool,
    ) -> Action<Stolen<Head>> {
        let state = &mut *self.state.lock();
        let action = state.machine.poll(settings, has_packets, now());
        if matches!(action, Action::Wait(_)) {
            let forecast = state.machine.forecast(settings, now());
            state
                .volumes
                .iter()
                .for_each(|volume| volume.set_forecast(number, forecast));
        }
        action
    }

    /// Performs [`Action::RetryRanges`].
    pub(super) fn retry_ranges(&self, number: u64, ranges: RangeUse) {
        for volume in &self.state.lock().volumes {
            volume.retry_ranges(number, ranges);
        }
    }

    /// Performs [`Action::Release`].
    pub(super) fn release(&self, number: u64, held: Held<Stolen<Head>>) {
        let (commands, volumes) = {
            let mut state = self.state.lock();
            (
                mem::take(&mut state.commands),
                mem::take(&mut state.volumes),
            )
        };
        held.resubmit.resubmit();
        volumes.iter().for_each(|volume| volume.fence_ended(number));
        held.fail.fail();
        commands.deliver();
    }
}
