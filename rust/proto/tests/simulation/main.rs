// SPDX-License-Identifier: GPL-2.0

//! Drives the recovery and multipath state machines through seeded schedules of faults, in virtual
//! time. See `Documentation/simulation.md`.

mod agenda;
mod application;
mod association;
mod controller;
mod fencing;
mod liveness;
mod namespace;
mod plan;
#[expect(dead_code, reason = "only the parsers' tests need random bytes")]
#[path = "../checks/random.rs"]
mod random;
mod referee;
mod routing;
mod target;
mod world;

use plan::FIRST_STEERED;
use referee::{Invariant, Referee, SIGHTS};
use std::{env, panic};
use world::{Sabotage, World};

/// Enough to bring about every sight, and to expose every sabotage.
const DEFAULT_SCHEDULES: u64 = 3000;

fn number_from(variable: &str) -> Option<u64> {
    let text = env::var_os(variable).filter(|text| !text.is_empty())?;
    let number = text.to_str().and_then(|text| text.trim().parse().ok());
    Some(number.unwrap_or_else(|| panic!("{variable} must be a whole number, not {text:?}")))
}

fn run(seed: u64, sabotage: Option<Sabotage>, trace: bool) -> Referee {
    let mut world = World::new(seed, sabotage);
    world.run(trace);
    world.referee
}

fn check(seed: u64, trace: bool) -> Referee {
    let what = match panic::catch_unwind(|| run(seed, None, trace)) {
        Ok(referee) => match referee.broken {
            None => return referee,
            Some((invariant, at)) => format!("breaks {invariant:?} at {:?}", at.0),
        },
        Err(_) => "panics".to_owned(),
    };
    panic!("seed {seed} {what}; to replay it with a trace, run: make simulate SEED={seed}");
}

#[test]
fn every_schedule_keeps_the_invariants() {
    if let Some(seed) = number_from("NVMEOF_SEED") {
        check(seed, true);
        return;
    }
    let schedules = number_from("NVMEOF_SCHEDULES").unwrap_or(DEFAULT_SCHEDULES);
    assert!(schedules > 0, "NVMEOF_SCHEDULES must be at least 1");
    let mut totals = [0; SIGHTS.len()];
    for seed in (0..schedules).chain(FIRST_STEERED..FIRST_STEERED + schedules / 3) {
        for (total, count) in totals.iter_mut().zip(check(seed, false).seen.0) {
            *total += count;
        }
    }
    println!("{schedules} schedules, and a third as many steered, kept every invariant, and brought about:");
    for (sight, total) in SIGHTS.iter().zip(totals) {
        println!("{total:12} {sight:?}");
        assert!(total > 0 || schedules < DEFAULT_SCHEDULES, "no {sight:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    let summary = |seed| {
        let mut world = World::new(seed, None);
        world.run(false);
        (world.now, world.agenda.total(), world.referee.seen)
    };
    for seed in 0..20 {
        assert_eq!(summary(seed), summary(seed));
        assert_ne!(summary(seed), summary(seed + 1));
    }
}

/// Makes a test that some schedule breaks an invariant once a protection is removed.
macro_rules! exposes {
    ($($test:ident: $sabotage:ident => $invariant:ident,)*) => {$(
        #[test]
        fn $test() {
            let runs = (0..DEFAULT_SCHEDULES).map(|s| run(s, Some(Sabotage::$sabotage), false));
            let mut broken = runs.filter_map(|referee| referee.broken);
            assert!(broken.any(|(invariant, _)| invariant == Invariant::$invariant));
        }
    )*};
}

exposes! {
    exposes_fencing_off: FencingOff => AcknowledgedWritesStand,
    exposes_a_fence_too_short_for_tbkas: FenceIgnoresTbkas => AcknowledgedWritesStand,
    exposes_a_fence_too_short_for_cqt: FenceIgnoresQuiesceTime => AcknowledgedWritesStand,
    exposes_an_unconfirmed_shutdown: ShutdownTakenOnTrust => AcknowledgedWritesStand,
    exposes_a_node_that_is_no_witness: AnyNodeIsBelieved => AcknowledgedWritesStand,
    exposes_a_retry_over_a_later_write: SuspectsNotListed => AcknowledgedWritesStand,
    exposes_ranges_beside_another_host: RangesBesideAnotherHost => AcknowledgedWritesStand,
    exposes_a_flush_that_never_ran: LostFlushSucceeds => FlushesReachTheMedium,
    exposes_a_read_that_never_ran: LostReadSucceeds => ReadsSeeTheLatestWrite,
    exposes_a_read_that_ends_twice: MovedReadKeepsItsSlot => EachRequestEndsOnce,
    exposes_a_read_left_on_a_silent_path: ReadsStayOnSilentPath => ReadsLeaveSilentPaths,
    exposes_an_endless_wait: AnaEventsIgnored => NothingWaitsForEver,
    exposes_a_missing_keep_alive: NoKeepAlive => HealthyPathsStay,
    exposes_a_missed_loss_timeout: LossTimeoutIgnored => DeadlinesHold,
    exposes_a_missed_fast_fail_timeout: FastFailIgnored => DeadlinesHold,
    exposes_a_needless_failure: NoWaitForReconnect => FailuresHaveACause,
    exposes_a_hasty_retry: RetryDelayIgnored => RetriesKeepTheRules,
}
