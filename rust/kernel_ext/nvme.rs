// SPDX-License-Identifier: GPL-2.0

//! The kernel's NVMe libraries, and this module's own parameters and trace events.

#[cfg(CONFIG_NVMEOF_AUTH)]
pub mod auth;
pub mod core_names;
pub mod fault_inject;
#[cfg(CONFIG_NVMEOF_TLS)]
pub mod keys;
pub mod params;
pub mod trace;
