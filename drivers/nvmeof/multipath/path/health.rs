// SPDX-License-Identifier: GPL-2.0

//! A path's [`PathHealth`], and the copy of its results that I/O reads without a lock.

use crate::base::now;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed, //
        },
        new_spinlock_irq, SpinLockIrq,
    },
};
use nvmeof_proto::{
    ana::AnaState,
    host::{
        path::{
            is_faulty,
            PathHealth,
            Published,
            Transfer, //
        },
        recovery::NO_EPOCH,
    },
};

/// In `Health::ana`: no [`AnaState`] has this number.
const ANA_UNKNOWN: u32 = 0;

/// The atomics are those of [`Published`].
#[pin_data]
pub(super) struct Health {
    verified_on: Atomic<u64>,
    ana: Atomic<u32>,
    /// Cleared by I/O once it has passed, so that later I/O need not read the clock.
    faulty_until: Atomic<u64>,
    lost: Atomic<u32>,
    last_trouble: Atomic<u64>,
    #[pin]
    machine: SpinLockIrq<PathHealth>,
}

impl Health {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            verified_on: Atomic::new(NO_EPOCH),
            ana: Atomic::new(ANA_UNKNOWN),
            faulty_until: Atomic::new(0),
            lost: Atomic::new(Transfer::to_bits(None)),
            last_trouble: Atomic::new(0),
            machine <- new_spinlock_irq!(PathHealth::default()),
        })
    }

    /// Reports an event, whose effect I/O sees when this returns. Any context.
    pub(super) fn update<R>(&self, event: impl FnOnce(&mut PathHealth) -> R) -> R {
        let mut machine = self.machine.lock();
        let action = event(&mut machine);
        let published = machine.published();
        let ana = published.ana.map_or(ANA_UNKNOWN, |state| state as u32);
        self.ana.store(ana, Relaxed);
        self.faulty_until.store(published.faulty_until, Relaxed);
        self.lost.store(Transfer::to_bits(published.lost), Relaxed);
        self.last_trouble.store(published.last_trouble, Relaxed);
        // The full barrier pairs with that in `Quiesce::enter_passthru`.
        self.verified_on.xchg(published.verified_on, Full);
        action
    }

    /// Any context.
    pub(super) fn get(&self) -> PathHealth {
        *self.machine.lock()
    }

    #[inline]
    pub(super) fn verified_on(&self) -> u64 {
        self.verified_on.load(Acquire)
    }

    #[inline]
    pub(super) fn ana_state(&self) -> Option<AnaState> {
        // CAST: `update` stores a byte.
        AnaState::from_wire(self.ana.load(Relaxed) as u8)
    }

    #[inline]
    pub(super) fn lost(&self) -> Option<Transfer> {
        Transfer::from_bits(self.lost.load(Relaxed))
    }

    #[inline]
    pub(super) fn troubled_at(&self) -> u64 {
        let published = Published {
            lost: self.lost(),
            last_trouble: self.last_trouble.load(Relaxed),
            ..Default::default()
        };
        published.troubled_at(self.is_faulty())
    }

    #[inline]
    pub(super) fn is_faulty(&self) -> bool {
        self.faulty_until.load(Relaxed) != 0 && self.is_still_faulty()
    }

    #[cold]
    fn is_still_faulty(&self) -> bool {
        let until = self.faulty_until.load(Relaxed);
        let faulty = is_faulty(until, now());
        if !faulty {
            // It fails if another path error has come meanwhile.
            let _ = self.faulty_until.cmpxchg(until, 0, Relaxed);
        }
        faulty
    }
}
