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
