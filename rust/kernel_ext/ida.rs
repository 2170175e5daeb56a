// SPDX-License-Identifier: GPL-2.0

//! Allocation of small numbers.
//!
//! C header: `include/linux/idr.h`

use crate::bindings;
use core::ops::RangeInclusive;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// A set of numbers in use.
#[pin_data(PinnedDrop)]
pub struct Ida {
    #[pin]
    raw: Opaque<bindings::ida>,
}

// SAFETY: An IDA is not tied to a thread.
unsafe impl Send for Ida {}
// SAFETY: An IDA has its own lock.
unsafe impl Sync for Ida {}

impl Ida {
    /// An empty set.
    pub fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and the helper initialises all of it.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::ext_ida_init(slot) }),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Takes the lowest free number in `range`, or fails with `ENOSPC`. Sleeps.
    pub fn take(self: &Arc<Self>, range: RangeInclusive<u32>) -> Result<Id> {
        let (min, max) = range.into_inner();
        // SAFETY: The IDA is initialised.
        let number =
            unsafe { bindings::ida_alloc_range(self.raw.get(), min, max, bindings::GFP_KERNEL) };
        to_result(number)?;
        Ok(Id {
            ida: self.clone(),
            number: number.unsigned_abs(),
        })
    }
}

#[pinned_drop]
impl PinnedDrop for Ida {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The IDA is initialised and is not used again.
        unsafe { bindings::ida_destroy(self.raw.get()) };
    }
}

/// A number that is in use until this is dropped.
pub struct Id {
    ida: Arc<Ida>,
    number: u32,
}

impl Id {
    /// The number.
    pub fn get(&self) -> u32 {
        self.number
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: `take` allocated this number from this IDA.
        unsafe { bindings::ida_free(self.ida.raw.get(), self.number) };
    }
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_ida)]
mod tests {
    use super::*;

    #[test]
    fn hands_out_the_lowest_free_number() -> Result {
        let ida = Ida::new()?;
        let (first, second) = (ida.take(1..=2)?, ida.take(1..=2)?);
        assert_eq!((first.get(), second.get()), (1, 2));
        assert_eq!(ida.take(1..=2).err(), Some(ENOSPC));
        drop(first);
        assert_eq!(ida.take(1..=2)?.get(), 1);
        Ok(())
    }
}
