// SPDX-License-Identifier: GPL-2.0

//! Fuzzes a TCP connection, against a correct target and against one that sends anything.

#![no_main]

#[expect(dead_code, reason = "some of the checks take no input")]
#[path = "../../tests/checks/connection/mod.rs"]
mod connection;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    connection::with_correct_target(script);
    connection::with_any_target(script);
});
