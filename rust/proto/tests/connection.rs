// SPDX-License-Identifier: GPL-2.0

//! Runs a TCP connection on seeded random scripts.

#[path = "checks/connection/mod.rs"]
mod connection;
#[path = "checks/random.rs"]
mod random;

use nvmeof_proto::{
    opcode::nvm,
    tcp::connection::Priority, //
};
use random::Random;
use std::collections::HashSet;

fn run<T>(seeds: u64, check: fn(&[u8]) -> T) -> impl Iterator<Item = T> {
    (0..seeds).map(move |seed| {
        let script = Random(seed).bytes(1500);
        std::panic::catch_unwind(|| check(&script)).unwrap_or_else(|_| panic!("seed {seed} fails"))
    })
}

#[test]
fn a_correct_target_gets_and_gives_the_right_data() {
    let jobs: usize = run(500, connection::with_correct_target).sum();
    assert!(jobs > 5000, "only {jobs} jobs ran");
}

#[test]
fn each_job_ends_once_whatever_the_target_sends() {
    let violations = run(3000, connection::with_any_target).flatten();
    let kinds: HashSet<_> = violations.map(|v| std::mem::discriminant(&v)).collect();
    // All but the failure to copy, which the target cannot cause.
    assert_eq!(kinds.len(), 8);
}

#[test]
fn priorities_order_a_slow_link_and_starve_nothing() {
    for room in [31, 100, 144, 200] {
        let [high, normal, low] =
            [Priority::High, Priority::Normal, Priority::Low].map(|priority| {
                connection::rounds_of_a_large_write_among_small_ones(priority, room, false)
            });
        assert!(
            high < normal && normal < low && normal <= 100,
            "{room}: {high} {normal} {low}"
        );
    }
}

#[test]
fn a_low_priority_holds_a_command_up_only_briefly() {
    for room in [31, 100, 144, 200] {
        let [normal, low] = [Priority::Normal, Priority::Low].map(|priority| {
            connection::rounds_of_a_large_write_among_small_ones(priority, room, true)
        });
        // The commands that were ahead of it when it was raised take a few rounds too.
        assert!(low <= normal + 2 + 600 / room, "{room}: {normal} {low}");
    }
}

#[test]
fn only_urgent_commands_make_a_link_shared() {
    assert!(connection::is_shared_with(Priority::Normal, nvm::READ, 255));
    assert!(connection::is_shared_with(Priority::Normal, nvm::WRITE, 64));
    assert!(connection::is_shared_with(Priority::High, nvm::WRITE, 255));
    assert!(!connection::is_shared_with(
        Priority::Normal,
        nvm::WRITE,
        255
    ));
}
