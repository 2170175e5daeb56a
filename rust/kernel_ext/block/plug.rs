// SPDX-License-Identifier: GPL-2.0

//! Plugging.
//!
//! C header: `include/linux/blkdev.h`

use crate::bindings;
use kernel::types::Opaque;

/// Runs `f`, gathering the I/O that it submits into batches. Sleeps.
pub fn plugged<R>(f: impl FnOnce() -> R) -> R {
    let plug = Opaque::<bindings::blk_plug>::zeroed();
    // SAFETY: `plug` stays in place until it is finished below.
    unsafe { bindings::blk_start_plug(plug.get()) };
    let result = f();
    // SAFETY: This task started `plug`.
    unsafe { bindings::blk_finish_plug(plug.get()) };
    result
}
