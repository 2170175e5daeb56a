// SPDX-License-Identifier: GPL-2.0

//! Rate limits for log lines.
//!
//! C header: `include/linux/ratelimit.h`

use crate::{
    bindings,
    system::to_jiffies, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    types::Opaque, //
};

/// Allows a burst of events in each interval.
#[pin_data]
pub struct RateLimit {
    #[pin]
    state: Opaque<bindings::ratelimit_state>,
}

// SAFETY: The state is not tied to a thread.
unsafe impl Send for RateLimit {}
// SAFETY: The state has its own lock.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// Allows `burst` events in each `interval`.
    pub fn new(burst: u16, interval: Duration) -> impl PinInit<Self> {
        let interval = i32::try_from(to_jiffies(interval)).unwrap_or(i32::MAX);
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and the helper initialises all of it.
            state <- Opaque::ffi_init(move |slot| unsafe {
                bindings::ext_ratelimit_state_init(slot, interval, burst.into())
            }),
        })
    }

    /// Counts an event and tells whether it is within the limit. Any context.
    pub fn allows(&self) -> bool {
        // SAFETY: The state is initialised, and the name is a static C string.
        unsafe { bindings::___ratelimit(self.state.get(), c"nvmeof".as_char_ptr()) != 0 }
    }
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_ratelimit)]
mod tests {
    use super::*;

    #[test]
    fn allows_one_burst() -> Result {
        let limit = KBox::pin_init(RateLimit::new(3, Duration::from_secs(600)), GFP_KERNEL)?;
        assert_eq!((0..10).filter(|_| limit.allows()).count(), 3);
        Ok(())
    }
}
