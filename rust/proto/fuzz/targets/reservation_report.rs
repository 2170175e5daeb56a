// SPDX-License-Identifier: GPL-2.0

//! Fuzzes the check of the same name.

#![no_main]

#[expect(dead_code, reason = "each target uses one of the checks")]
#[path = "../../tests/checks/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    parsers::reservation_report(input);
});
