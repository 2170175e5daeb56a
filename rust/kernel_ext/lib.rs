// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions over the kernel interfaces that the `kernel` crate does not cover.
//!
//! All of the module's `unsafe` code is here. None of the NVMe protocol is, and the interfaces
//! that only an NVMe driver has a use for are under [`nvme`].
//!
//! As in the `kernel` crate, the types do not track whether the caller may sleep. Functions and
//! destructors that sleep say so, and every callback names the context that it runs in.

use ext_bindings as bindings;

pub mod block;
pub mod debugfs;
pub mod device;
pub mod hwmon;
pub mod ida;
pub mod memalloc;
pub mod module;
pub mod net;
pub mod nvme;
pub mod opal;
pub mod percpu;
pub mod published;
pub mod ratelimit;
#[cfg(CONFIG_NVMEOF_RDMA)]
pub mod rdma;
pub mod secret;
pub mod sysfs;
pub mod system;
pub mod uring;
pub mod user;
pub mod wait;
pub mod work;

// Request pages are reached through the direct map.
#[cfg(any(not(CONFIG_64BIT), CONFIG_HIGHMEM))]
compile_error!("nvmeof needs a 64-bit kernel");

const __LOG_PREFIX: &[u8] = b"nvmeof\0";
