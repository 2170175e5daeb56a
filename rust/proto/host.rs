// SPDX-License-Identifier: GPL-2.0

//! The host's decisions on recovery and multipath, which the driver and the simulation both run.

pub mod fence;
pub mod lifecycle;
pub mod multipath;
pub mod retry;
pub mod watchdog;
