// SPDX-License-Identifier: GPL-2.0

//! Counting without sharing a cache line between CPUs.
//!
//! C header: `include/linux/percpu.h`

use crate::{
    bindings,
    system::cpu_numbers, //
};
use core::mem;
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};

/// A `T` for each possible CPU. A task may move at any time, so any CPU can reach any of them.
///
/// # Invariants
///
/// We own the per-CPU allocation, in which each possible CPU has an initialised `T`.
pub struct PerCpu<T>(*mut T);

// SAFETY: Per-CPU memory may be freed on any thread, and no `T` is ever moved out or dropped.
unsafe impl<T: Sync> Send for PerCpu<T> {}
// SAFETY: It gives out only shared references.
unsafe impl<T: Sync> Sync for PerCpu<T> {}

impl<T: Sync> PerCpu<T> {
    /// Allocates the values.
    pub fn new(initial: impl Fn() -> T) -> Result<Self> {
        const { assert!(!mem::needs_drop::<T>() && size_of::<T>() != 0) };
        // SAFETY: Allocating has no preconditions.
        let area = unsafe { bindings::ext_alloc_percpu(size_of::<T>(), align_of::<T>()) };
        if area.is_null() {
            return Err(ENOMEM);
        }
        let this = Self(area.cast());
        for slot in cpu_numbers().map(|cpu| this.slot(cpu)) {
            if !slot.is_null() {
                // SAFETY: The slot has the size and alignment of a `T`, and is not shared yet.
                unsafe { slot.write(initial()) };
            }
        }
        // INVARIANT: Established above.
        Ok(this)
    }

    #[inline]
    fn slot(&self, cpu: u32) -> *mut T {
        // SAFETY: We own the allocation, and the helper checks `cpu`.
        unsafe { bindings::ext_per_cpu_ptr(self.0.cast(), cpu) }.cast()
    }

    /// That of `cpu`, if the machine can have such a CPU.
    #[inline]
    pub fn get(&self, cpu: u32) -> Option<&T> {
        // SAFETY: A slot is null, or initialised by the type invariant.
        unsafe { self.slot(cpu).as_ref() }
    }

    /// The CPU that this runs on, and its value. Any context.
    #[inline]
    pub fn local(&self) -> (u32, &T) {
        let cpu = CpuId::current().as_u32();
        // SAFETY: A CPU that runs is possible, so its slot is initialised.
        (cpu, unsafe { &*self.slot(cpu) })
    }

    /// Those of all CPUs, whether or not they are online.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        cpu_numbers().filter_map(|cpu| self.get(cpu))
    }
}

impl<T> Drop for PerCpu<T> {
    fn drop(&mut self) {
        // SAFETY: We own the allocation, and do not use it again.
        unsafe { bindings::free_percpu(self.0.cast()) };
    }
}

struct Samples<const N: usize> {
    sum: Atomic<u64>,
    counts: [Atomic<u64>; N],
}

/// A histogram of `N` buckets, to which each CPU adds without a locked instruction.
pub struct Histogram<const N: usize>(PerCpu<Samples<N>>);

impl<const N: usize> Histogram<N> {
    /// Allocates the counts.
    pub fn new() -> Result<Self> {
        let empty = || Samples {
            sum: Atomic::new(0),
            counts: [const { Atomic::new(0) }; N],
        };
        PerCpu::new(empty).map(Self)
    }

    /// Counts `sample` in `bucket`, if there is such a one. Any context.
    #[inline]
    pub fn record(&self, bucket: usize, sample: u64) {
        if bucket < N {
            let counts = self
                .0
                 .0
                .wrapping_byte_add(mem::offset_of!(Samples<N>, counts));
            let sum = self
                .0
                 .0
                .wrapping_byte_add(mem::offset_of!(Samples<N>, sum));
            let count = counts.cast::<u64>().wrapping_add(bucket);
            // SAFETY: Both are words of our per-CPU allocation. Only this writes them, each CPU its
            // own, in a step that cannot be interrupted.
            unsafe { bindings::ext_this_cpu_record(count, sum.cast(), sample) };
        }
    }

    /// The sum of the samples of all CPUs, and their counts. They wrap.
    pub fn totals(&self) -> (u64, [u64; N]) {
        let (mut sum, mut counts) = (0u64, [0u64; N]);
        for own in self.0.iter() {
            sum = sum.wrapping_add(own.sum.load(Relaxed));
            for (total, count) in counts.iter_mut().zip(&own.counts) {
                *total = total.wrapping_add(count.load(Relaxed));
            }
        }
        (sum, counts)
    }
}

/// Gives each CPU a sequence of numbers of its own.
///
/// # Invariants
///
/// We own the per-CPU allocation.
pub struct Sequence(*mut u32);

// SAFETY: Per-CPU memory may be freed on any thread.
unsafe impl Send for Sequence {}
// SAFETY: Each CPU changes only its own count, in a step that cannot be interrupted.
unsafe impl Sync for Sequence {}

impl Sequence {
    /// Allocates the counts.
    pub fn new() -> Result<Self> {
        // SAFETY: Allocating has no preconditions.
        let counts = unsafe { bindings::ext_alloc_percpu_u32() };
        if counts.is_null() {
            return Err(ENOMEM);
        }
        Ok(Self(counts))
    }

    /// The next number on this CPU, which wraps. Any context.
    #[inline]
    pub fn advance(&self) -> u32 {
        // SAFETY: The allocation is valid by the type invariant.
        unsafe { bindings::ext_this_cpu_inc_return_u32(self.0) }
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        // SAFETY: We own the allocation, and do not use it again.
        unsafe { bindings::free_percpu(self.0.cast()) };
    }
}
