// SPDX-License-Identifier: GPL-2.0

//! A target that sends what it should not. The connection may fail, but the kernel must not warn,
//! hang or pass wrong data on, and it must work again afterwards.

mod floods;
mod oddities;
mod pdus;
mod structures;
pub(crate) mod variations;

use crate::harness::Registry;

pub(super) fn register(tests: &mut Registry) {
    pdus::register(tests);
    structures::register(tests);
    oddities::register(tests);
    floods::register(tests);
    variations::register(tests);
}

/// Overwrites part of a structure.
fn put<const N: usize>(bytes: &mut [u8], offset: usize, value: [u8; N]) {
    bytes[offset..offset + N].copy_from_slice(&value);
}
