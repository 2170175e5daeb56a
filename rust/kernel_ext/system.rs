// SPDX-License-Identifier: GPL-2.0

//! Single kernel functions that need no type of their own.

use crate::bindings;
use core::{
    ffi::CStr,
    fmt,
    ops::Range,
    time::Duration, //
};
use kernel::time::{
    msecs_to_jiffies,
    Jiffies, //
};

/// The time since boot, on the monotonic clock.
#[inline]
pub fn uptime() -> Duration {
    Duration::from_nanos(uptime_ns())
}

/// As [`uptime`], in nanoseconds.
#[inline]
pub fn uptime_ns() -> u64 {
    // SAFETY: `ktime_get` has no preconditions.
    // CAST: The monotonic clock is never negative.
    unsafe { bindings::ktime_get() as u64 }
}

/// The time since 1970, on the clock that users set.
pub fn real_time() -> Duration {
    // SAFETY: Reading the clock has no preconditions.
    // CAST: The kernel refuses to set it to before 1970.
    Duration::from_nanos(unsafe { bindings::ext_ktime_get_real_ns() } as u64)
}

/// A clock that is cheap to read, advances once a tick, and wraps.
#[inline]
pub fn jiffies_in_millis() -> u32 {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::ext_jiffies_in_msecs() }
}

/// Rounds `duration` up to jiffies, and down to 24 days.
pub(crate) fn to_jiffies(duration: Duration) -> Jiffies {
    let millis = duration
        .as_secs()
        .saturating_mul(1000)
        .saturating_add(duration.subsec_nanos().div_ceil(1_000_000).into());
    // CAST: Clamped to a positive `int`, beyond which C would wait for ever.
    msecs_to_jiffies(millis.min(i32::MAX as u64) as u32)
}

/// Continues the CRC32C register `crc` over `bytes`, with no inversion at either end.
#[inline]
pub fn crc32c(crc: u32, bytes: &[u8]) -> u32 {
    // SAFETY: The pointer and length come from one slice.
    unsafe { bindings::crc32c(crc, bytes.as_ptr().cast(), bytes.len()) }
}

/// A random number.
pub fn random_u32() -> u32 {
    // SAFETY: `get_random_u32` has no preconditions.
    unsafe { bindings::get_random_u32() }
}

/// A version 4 UUID.
pub fn random_uuid() -> [u8; 16] {
    let mut uuid = [0; 16];
    // SAFETY: The function writes 16 bytes.
    unsafe { bindings::generate_random_uuid(uuid.as_mut_ptr()) };
    uuid
}

/// How many CPUs are online.
pub fn online_cpus() -> u32 {
    // SAFETY: `num_online_cpus` has no preconditions.
    unsafe { bindings::ext_num_online_cpus() }
}

/// The numbers that CPUs of this machine can have.
pub(crate) fn cpu_numbers() -> Range<u32> {
    // SAFETY: The helper only reads `nr_cpu_ids`.
    0..unsafe { bindings::ext_nr_cpu_ids() }
}

/// The NUMA distance from this CPU to `node`. A node that does not exist counts as local.
#[inline]
pub fn node_distance(node: i32) -> u32 {
    // SAFETY: The helper checks the range of `node`.
    unsafe { bindings::ext_node_distance_from_here(node) }.unsigned_abs()
}

/// Displays the NUMA nodes that are online, as a list of ranges.
pub struct OnlineNodes;

impl fmt::Display for OnlineNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: The helper writes no more than the length that it is given.
        display_c_text(f, |text| unsafe {
            bindings::ext_print_online_nodes(text.as_mut_ptr(), text.len());
        })
    }
}

/// Displays the short, terminated text that `print` leaves in a buffer.
pub(crate) fn display_c_text(
    f: &mut fmt::Formatter<'_>,
    print: impl FnOnce(&mut [u8]),
) -> fmt::Result {
    let mut text = [0; 128];
    print(&mut text);
    let text = CStr::from_bytes_until_nul(&text).map_err(|_| fmt::Error)?;
    f.write_str(text.to_str().map_err(|_| fmt::Error)?)
}

/// Whether the current task is of a real-time class, and so can keep workers off its CPU.
#[inline]
pub fn is_real_time() -> bool {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::ext_current_is_rt_or_dl() }
}

/// Whether the current task has `CAP_SYS_ADMIN`.
pub fn is_administrator() -> bool {
    // SAFETY: The argument is a valid capability.
    unsafe { bindings::capable(bindings::CAP_SYS_ADMIN as i32) }
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kernel::prelude::kunit_tests(nvmeof_system)]
mod tests {
    use super::*;

    #[test]
    fn crc32c_gives_the_check_value() {
        assert_eq!(!crc32c(crc32c(!0, b"1234"), b"56789"), 0xe306_9283);
    }

    #[test]
    fn jiffies_round_up_and_saturate() {
        assert_eq!(to_jiffies(Duration::ZERO), 0);
        assert_eq!(to_jiffies(Duration::from_nanos(1)), 1);
        assert_eq!(to_jiffies(Duration::MAX), msecs_to_jiffies(0x7fff_ffff));
    }
}
