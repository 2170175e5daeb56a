// SPDX-License-Identifier: GPL-2.0

//! Counting without sharing a cache line between CPUs.
//!
//! C header: `include/linux/percpu.h`

use crate::bindings;
use kernel::prelude::*;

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
