// SPDX-License-Identifier: GPL-2.0

//! Seeded schedules of troubles, each run on the C driver and on ours. See selftests.md.

mod compare;
mod run;
mod schedule;

use std::ops::Range;

use self::compare::Score;
use self::schedule::Schedule;
use crate::harness::{Group, Test};
use crate::suite::prelude::*;

/// How many schedules one driver runs before the other is loaded.
const BATCH: usize = 25;

pub(super) fn register(tests: &mut Registry) {
    tests.push(test(0..8));
}

pub(crate) fn test(seeds: Range<u64>) -> Test {
    let name = format!("beside_the_c_driver_{}_to_{}", seeds.start, seeds.end - 1);
    let limit = secs(400 * (seeds.end - seeds.start));
    Test::new(Group::Troubles, &name, move || compare_on(seeds.clone())).with_limit(limit)
}

fn compare_on(seeds: Range<u64>) -> Result<()> {
    let network = Network::new(schedule::MAX_PATHS)?;
    let (mut ours, mut theirs) = (Score::default(), Score::default());
    let mut broken = Vec::new();
    for batch in seeds.collect::<Vec<_>>().chunks(BATCH) {
        let schedules: Vec<Schedule> = batch.iter().map(|seed| Schedule::new(*seed)).collect();
        let run_on = |driver: Driver| -> Result<Vec<run::Record>> {
            driver.take_over()?;
            let run = |schedule: &Schedule| {
                run::run(&network, schedule)
                    .with_context(|| format!("{schedule}, on the {} driver", driver.name()))
            };
            schedules.iter().map(run).collect()
        };
        let (on_c, on_ours) = (run_on(Driver::C)?, run_on(Driver::Rust)?);
        for ((schedule, c), rust) in schedules.iter().zip(on_c).zip(on_ours) {
            theirs.add(&c, compare::shortfall(schedule, &c, &rust).is_some());
            let shortfall = compare::shortfall(schedule, &rust, &c);
            ours.add(&rust, shortfall.is_some());
            if let Some(shortfall) = shortfall {
                println!("{schedule}: {shortfall}");
                broken.push(schedule.seed);
            }
        }
    }
    let scores = format!("nvmeof: {ours}; C: {theirs}");
    ensure!(
        broken.is_empty(),
        "the seeds {broken:?} break the rule. {scores}"
    );
    observe(scores);
    Ok(())
}
