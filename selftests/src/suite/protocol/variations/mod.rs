// SPDX-License-Identifier: GPL-2.0

//! Seeded variations of all that a target says about itself, each shown to the C driver and to
//! ours. See selftests.md.

mod allowances;
mod fields;
mod variation;
mod view;

use std::collections::BTreeMap;
use std::ops::Range;

use self::variation::Variation;
use self::view::View;
use crate::harness::{Group, Test};
use crate::suite::prelude::*;

/// How many targets one driver sees before the other is loaded.
const BATCH: usize = 100;

pub(super) fn register(tests: &mut Registry) {
    tests.push(test(0..30));
}

pub(crate) fn test(seeds: Range<u64>) -> Test {
    let name = format!("variations_{}_to_{}", seeds.start, seeds.end - 1);
    let limit = secs(60 * (seeds.end - seeds.start + 1));
    Test::new(Group::Protocol, &name, move || compare_on(seeds.clone())).with_limit(limit)
}

fn views_of(driver: Driver, variations: &[Variation]) -> Result<Vec<View>> {
    driver.take_over()?;
    let view = |variation: &Variation| {
        View::of(variation).with_context(|| format!("{variation}, on the {} driver", driver.name()))
    };
    variations.iter().map(view).collect()
}

fn compare_on(seeds: Range<u64>) -> Result<()> {
    let (mut broken, mut allowed) = (Vec::new(), BTreeMap::<&str, usize>::new());
    let (mut disks, mut values) = (0, 0);
    let is_replay = seeds.end - seeds.start == 1;
    for batch in seeds.collect::<Vec<_>>().chunks(BATCH) {
        let variations: Vec<_> = batch.iter().map(|seed| Variation::new(*seed)).collect();
        let on_c = views_of(Driver::C, &variations)?;
        let on_ours = views_of(Driver::Rust, &variations)?;
        for ((variation, c), ours) in variations.iter().zip(on_c).zip(on_ours) {
            let comparison = ours.compare_with(&c);
            (disks, values) = (disks + comparison.disks, values + comparison.values);
            let mut unlisted = Vec::new();
            for difference in comparison.differences {
                match allowances::entry_for(variation, &difference) {
                    Some(entry) if is_replay => println!("{difference}: {entry}"),
                    Some(entry) => *allowed.entry(entry).or_default() += 1,
                    None => unlisted.push(difference.to_string()),
                }
            }
            if is_replay || !unlisted.is_empty() {
                println!("{variation}");
            }
            if !unlisted.is_empty() {
                println!("seed {} differs: {}", variation.seed, unlisted.join("; "));
                broken.push(variation.seed);
            }
        }
    }
    let totals =
        format!("{values} values of {disks} disks compared; listed differences: {allowed:?}");
    ensure!(
        broken.is_empty(),
        "the seeds {broken:?} show differences that targets.md does not list. {totals}"
    );
    ensure!(is_replay || disks > 0, "no disk was compared");
    observe(totals);
    Ok(())
}
