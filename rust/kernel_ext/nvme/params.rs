// SPDX-License-Identifier: GPL-2.0

//! The current values of the module parameters, which are declared and described in C.

use crate::bindings;
use kernel::error::{
    to_result,
    Result, //
};

/// Gives each parameter that `nvme_core` also has the value that it has there, unless ours has been
/// set. Sleeps.
pub fn follow_core() -> Result {
    // SAFETY: This takes the locks that it needs.
    to_result(unsafe { bindings::nvmeof_params_follow_core() })
}

macro_rules! parameters {
    ($($name:ident => $getter:ident,)*) => {$(
        #[doc = concat!("The parameter `", stringify!($name), "`.")]
        #[inline]
        pub fn $name() -> u32 {
            // SAFETY: The getter only reads a static variable.
            unsafe { bindings::$getter() }
        }
    )*};
}

parameters! {
    admin_timeout => nvmeof_param_admin_timeout,
    bulk_backlog_us => nvmeof_param_bulk_backlog_us,
    fence_probes => nvmeof_param_fence_probes,
    gather_us => nvmeof_param_gather_us,
    io_timeout => nvmeof_param_io_timeout,
    iopolicy => nvmeof_param_iopolicy,
    max_retries => nvmeof_param_max_retries,
    netns_fallback => nvmeof_param_netns_fallback,
    shutdown_timeout => nvmeof_param_shutdown_timeout,
    so_priority => nvmeof_param_so_priority,
    softirq_budget => nvmeof_param_softirq_budget,
    tls_handshake_timeout => nvmeof_param_tls_handshake_timeout,
    wq_unbound => nvmeof_param_wq_unbound,
    zero_copy_min => nvmeof_param_zero_copy_min,
}

/// The value of a parameter that is text, padded with zeros.
pub type Text = [u8; bindings::NVMEOF_PARAM_TEXT_SIZE as usize];

macro_rules! text_parameters {
    ($($name:ident => $getter:ident,)*) => {$(
        #[doc = concat!("The parameter `", stringify!($name), "`. Not for interrupt context.")]
        pub fn $name() -> Text {
            let mut text = Text::default();
            // SAFETY: The getter writes `NVMEOF_PARAM_TEXT_SIZE` bytes.
            unsafe { bindings::$getter(text.as_mut_ptr()) };
            text
        }
    )*};
}

text_parameters! {
    delayed_removal_secs => nvmeof_param_delayed_removal_secs,
    fence_margin_ms => nvmeof_param_fence_margin_ms,
    fencing => nvmeof_param_fencing,
    inaccessible_tmo => nvmeof_param_inaccessible_tmo,
    io_deadline => nvmeof_param_io_deadline,
}

/// Names the `fn(name: &str, value: &[u8]) -> bool` that rules on each new [`Text`]. It runs before
/// the module's init function too, so it cannot be registered there.
#[macro_export]
macro_rules! check_text_parameters {
    ($check:path) => {
        /// # Safety
        ///
        /// Both arguments must be C strings.
        #[no_mangle]
        unsafe extern "C" fn nvmeof_text_param_is_valid(
            name: *const ::kernel::ffi::c_char,
            text: *const ::kernel::ffi::c_char,
        ) -> bool {
            // SAFETY: Both are C strings, which the caller keeps during the call.
            let [name, text] = [name, text].map(|raw| unsafe {
                <::core::ffi::CStr as ::kernel::str::CStrExt>::from_char_ptr(raw)
            });
            // The type keeps it from holding on to the texts.
            let check: fn(&str, &[u8]) -> bool = $check;
            check(name.to_str().unwrap_or_default(), text.to_bytes())
        }
    };
}
