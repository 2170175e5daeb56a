// SPDX-License-Identifier: GPL-2.0

//! What controllers and namespaces say about themselves.
//!
//! The `Identify` structures are the raw data. The driver uses only what `parse` makes of them.

mod command_sets;
mod controller;
mod ids;
mod namespace;
mod raw;
#[cfg(test)]
mod tests;

pub use command_sets::*;
pub use controller::*;
pub use ids::*;
pub use namespace::*;
pub use raw::*;

/// The size in bytes of the data of every Identify command.
pub const IDENTIFY_SIZE: usize = 4096;

/// Identify data uses all zeros to mean that a limit or an identifier is absent.
fn nonzero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
