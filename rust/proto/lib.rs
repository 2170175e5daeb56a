// SPDX-License-Identifier: GPL-2.0

//! NVMe over Fabrics wire formats and host state machines.
//!
//! This crate does no I/O, reads no clock and allocates nothing, so the same source runs in the
//! kernel, in the userspace target and under `cargo test`.
//!
//! [`host`] holds the decisions of recovery and multipath. It uses the other modules, which
//! describe the wire, and they do not use it.

// Kbuild passes `no_std` itself.
#![cfg_attr(not(any(MODULE, test)), no_std)]
#![forbid(unsafe_code)]

#[macro_use]
mod wire;

pub mod ana;
pub mod auth;
pub mod command;
pub mod effects;
pub mod event;
pub mod firmware;
pub mod history;
pub mod host;
pub mod identify;
pub mod ioctl;
pub mod metadata;
pub mod opcode;
pub mod options;
pub mod placement;
pub mod rdma;
pub mod registers;
pub mod reservation;
pub mod reset;
pub mod shutdown;
pub mod slots;
pub mod statistics;
pub mod status;
pub mod tcp;
pub mod temperature;
pub mod text;
pub mod time;
pub mod timestamp;
pub mod value;

mod compat;
mod zns;

pub use compat::*;
