// SPDX-License-Identifier: GPL-2.0

//! What controllers and namespaces say about themselves.

mod raw;

pub use raw::*;

/// The size in bytes of the data of every Identify command.
pub const IDENTIFY_SIZE: usize = 4096;
