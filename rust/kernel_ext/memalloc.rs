// SPDX-License-Identifier: GPL-2.0

//! Scopes that limit what allocations may do to find memory.
//!
//! C header: `include/linux/sched/mm.h`

use crate::bindings;

/// Runs `f` with every allocation treated as `GFP_NOIO`.
pub fn with_noio<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: This only sets a flag of the current task.
    restore_after(unsafe { bindings::ext_memalloc_noio_save() }, f)
}

/// As [`with_noio`], and when memory is short `f` takes it from the emergency reserves.
///
/// That is for bounded work on which reclaim itself may wait. Without I/O, reclaim can find nothing
/// to free, and the allocator then loops for ever.
pub fn with_reserves<R>(f: impl FnOnce() -> R) -> R {
    with_noio(|| without_reclaim(f))
}

/// The scopes that a task is in, so that work done for it can enter the same.
#[derive(Clone, Copy)]
pub struct Scope(u32);

impl Scope {
    /// Those of the current task.
    pub fn current() -> Self {
        // SAFETY: This only reads the flags of the current task.
        Self(unsafe { bindings::ext_memalloc_flags() })
    }

    /// Runs `f` in these scopes.
    pub fn enter<R>(self, f: impl FnOnce() -> R) -> R {
        // SAFETY: This only sets flags of the current task that `with_reserves` sets too.
        restore_after(unsafe { bindings::ext_memalloc_flags_save(self.0) }, f)
    }
}

/// Runs `f` with allocations served from the reserves instead of by reclaim.
#[inline]
pub(crate) fn without_reclaim<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: This only sets a flag of the current task.
    restore_after(unsafe { bindings::ext_memalloc_noreclaim_save() }, f)
}

#[inline]
fn restore_after<R>(saved: u32, f: impl FnOnce() -> R) -> R {
    let result = f();
    // SAFETY: This only clears the flag that the caller set on the same task.
    unsafe { bindings::ext_memalloc_flags_restore(saved) };
    result
}
