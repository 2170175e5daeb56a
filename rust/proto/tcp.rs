// SPDX-License-Identifier: GPL-2.0

//! The NVMe/TCP transport.

pub mod connection;
pub mod gathering;
pub mod pdu;
pub mod tls;
