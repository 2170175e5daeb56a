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
