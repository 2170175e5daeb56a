// SPDX-License-Identifier: GPL-2.0

//! Keeping the completion poller off this CPU.

use crate::bindings;

/// Runs `f`, which must not sleep, so that it may take locks that a
/// [`Handler`](super::Handler) takes. Interrupts must be on.
#[inline]
pub fn without_softirqs<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: This is undone below, on the same CPU.
    unsafe { bindings::ext_local_bh_disable() };
    let result = f();
    // SAFETY: This undoes the call above.
    unsafe { bindings::ext_local_bh_enable() };
    result
}
