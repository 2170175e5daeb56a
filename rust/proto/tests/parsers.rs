// SPDX-License-Identifier: GPL-2.0

//! Runs the parsers' checks on seeded random input.

#[path = "checks/parsers.rs"]
mod parsers;
#[path = "checks/random.rs"]
mod random;

use nvmeof_proto::options::SUPPORTED_OPTIONS;
use random::Random;

const CASES: u64 = 4000;

/// Also fails if the inputs fall nearly all on one side, as they would then prove little.
fn run(check: fn(&[u8]) -> bool, generate: impl Fn(&mut Random) -> Vec<u8>) {
    let mut accepted = 0;
    for seed in 0..CASES {
        let input = generate(&mut Random(seed));
        match std::panic::catch_unwind(|| check(&input)) {
            Ok(outcome) => accepted += u64::from(outcome),
            Err(_) => panic!("seed {seed} fails, with the input {input:?}"),
        }
    }
    assert!(
        (CASES / 20..CASES - CASES / 20).contains(&accepted),
        "{accepted} of {CASES} accepted"
    );
}

fn awkward_value(random: &mut Random) -> Vec<u8> {
    const VALUES: &str =
        "0 1 -1 -0 +7 16 1024 65536 0x20 010 2147483648 4294967295 off Y tcp rdma \
        99999999999999999999 DHHC-1:00:AAAA: 00112233-4455-6677-8899-aabbccddeeff";
    let values: Vec<&str> = VALUES.split(' ').collect();
    match values.get(random.below(values.len() + 3)) {
        Some(value) => value.as_bytes().to_vec(),
        None => random.bytes(250),
    }
}

#[test]
fn options() {
    let patterns: Vec<&str> = SUPPORTED_OPTIONS.split(',').collect();
    run(parsers::options, |random| {
        let mut request = Vec::new();
        for _ in 0..=random.below(5) {
            let pattern = patterns[random.below(patterns.len())];
            match pattern.split_once('%') {
                Some((name, _)) => request.extend(name.bytes().chain(awkward_value(random))),
                None => request.extend(pattern.bytes()),
            }
            request.push(b",\n"[random.below(2)]);
        }
        request
    });
}

#[test]
fn sysfs_value() {
    run(parsers::sysfs_value, |random| {
        let ending = ["", "\n", " \r\n", "s\n"][random.below(4)];
        [awkward_value(random), ending.into()].concat()
    });
}

/// Defines a test for each check that takes any bytes, up to the given number.
macro_rules! on_random_bytes {
    ($($check:ident: $max:literal,)*) => {$(
        #[test]
        fn $check() {
            run(parsers::$check, |random| random.bytes($max));
        }
    )*};
}

on_random_bytes! {
    controller: 900,
    namespace: 400,
    descriptors: 60,
    active_list: 16,
    ana_log: 30,
    zone_report: 20,
    reservation_report: 200,
    authentication: 24,
    completion: 24,
    passthrough: 120,
    pdu_header: 24,
}
