// SPDX-License-Identifier: GPL-2.0

//! Drives the target over loopback TCP.

mod admin;
mod bad_host;
mod cli;
mod data;
mod discovery;
mod faults;
mod host;
mod stopping;
mod tls;
