// SPDX-License-Identifier: GPL-2.0

//! Waits with a time limit.
//!
//! C header: `include/linux/wait.h`

use crate::{
    bindings,
    system::{
        to_jiffies,
        uptime, //
    },
};
use core::{
    ptr,
    time::Duration, //
};
use kernel::{
    prelude::*,
    types::Opaque, //
};

/// Tasks that wait for conditions which they check themselves.
#[pin_data]
pub struct WaitQueue {
    #[pin]
    head: Opaque<bindings::wait_queue_head>,
}

// SAFETY: A wait queue is not tied to a thread.
unsafe impl Send for WaitQueue {}
// SAFETY: A wait queue has its own lock.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    /// A queue with nobody waiting.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and the helper initialises all of it.
            head <- Opaque::ffi_init(|slot| unsafe { bindings::ext_init_waitqueue_head(slot) }),
        })
    }

    /// Makes every waiter check its condition again. Any context.
    pub fn wake_all(&self) {
        // SAFETY: The queue is initialised.
        unsafe { bindings::__wake_up(self.head.get(), bindings::TASK_NORMAL, 0, ptr::null_mut()) };
    }

    /// Sleeps until `check`, which may itself sleep, gives a value.
    ///
    /// Fails with `ETIMEDOUT` after `limit`, and with `EINTR` if the task is being killed. Other
    /// signals do not end the wait.
    pub fn wait_for<R>(&self, limit: Duration, check: impl FnMut() -> Option<R>) -> Result<R> {
        self.wait_in(bindings::TASK_KILLABLE, limit, check)
    }

    /// As [`wait_for`](Self::wait_for), but no signal ends the wait.
    pub fn wait_unkillably<R>(
        &self,
        limit: Duration,
        check: impl FnMut() -> Option<R>,
    ) -> Result<R> {
        self.wait_in(bindings::TASK_IDLE, limit, check)
    }

    fn wait_in<R>(
        &self,
        state: u32,
        limit: Duration,
        mut check: impl FnMut() -> Option<R>,
    ) -> Result<R> {
        let deadline = uptime().saturating_add(limit);
        let entry = Opaque::<bindings::wait_queue_entry>::zeroed();
        // SAFETY: `entry` stays in place until it is removed from the queue below.
        unsafe {
            bindings::ext_init_woken_wait(entry.get());
            bindings::add_wait_queue(self.head.get(), entry.get());
        }
        let result = loop {
            if let Some(value) = check() {
                break Ok(value);
            }
            // SAFETY: This only reads the current task.
            if state == bindings::TASK_KILLABLE && unsafe { bindings::ext_fatal_signal_pending() } {
                break Err(EINTR);
            }
            let left = deadline.saturating_sub(uptime());
            if left.is_zero() {
                break Err(ETIMEDOUT);
            }
            // CAST: `to_jiffies` stays far below `isize::MAX`.
            let left = to_jiffies(left) as isize;
            // SAFETY: `entry` belongs to this task and is on the queue.
            unsafe { bindings::wait_woken(entry.get(), state, left) };
        };
        // SAFETY: `entry` was added to this queue above.
        unsafe { bindings::remove_wait_queue(self.head.get(), entry.get()) };
        result
    }
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_wait)]
mod tests {
    use super::*;

    #[test]
    fn ends_with_a_value_or_at_the_limit() -> Result {
        let queue = KBox::pin_init(WaitQueue::new(), GFP_KERNEL)?;
        assert_eq!(queue.wait_for(Duration::ZERO, || Some(7)), Ok(7));
        let (start, limit) = (uptime(), Duration::from_millis(20));
        assert_eq!(queue.wait_for(limit, || None::<()>), Err(ETIMEDOUT));
        assert!(uptime() >= start + limit);
        Ok(())
    }
}
