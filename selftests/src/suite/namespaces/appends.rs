// SPDX-License-Identifier: GPL-2.0

//! Zone appends on a disk that gets a path with a smaller limit while it is in use.

use nvmeof_target::proto::opcode::{cns, csi};
use nvmeof_target::{Kind, Zones};

use super::zoned::{is_append, Appender, BLOCK, ZONE};
use super::{add_configured, target_with};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .tcp("zone_append_beside_smaller_zasl", |s| narrower(s, true))
        .debug();
    tests.tcp("zone_append_beside_smaller_mdts", |s| narrower(s, false));
}

fn is_zoned_limits(request: &Request) -> bool {
    request.kind() == Kind::Identify(cns::COMMAND_SET_CONTROLLER)
        && request.command().cdw11.to_bytes()[3] == csi::ZONED
}

/// B takes appends of 16 KiB, and is the optimized path.
fn narrower(setup: Setup, by_zasl: bool) -> Result<()> {
    let target = target_with(setup, 2)?;
    target.set_ana(0, 1, Ana::NonOptimized)?;
    target.set_ana(1, 1, Ana::Optimized)?;
    let volume = add_configured(&target, Volume::new(1), |namespace| {
        namespace.zones = Some(Zones::new((ZONE / BLOCK) as u64));
    })?;
    let hooks = target.port(1).hooks();
    let _zasl = by_zasl.then(|| CommandCounter::editing(&hooks, is_zoned_limits, |id| id[0] = 2));
    if !by_zasl {
        target.view(1).configure(|config| config.mdts = 2)?;
    }
    let a = target.connect(0, "reconnect_delay=1")?;
    let disk = volume.disk()?;
    let appender = Appender::new(&disk)?;
    let b = target.connect(1, "")?;
    b.path(1)?.wait_for_ana("optimized")?;

    let seen = [0, 1].map(|port| CommandCounter::watching(&target.port(port).hooks(), is_append));
    let (large, small) = (pattern(1, 12 * BLOCK), pattern(2, 4 * BLOCK));
    appender.expect(1, &large, Some(ZONE))?;
    appender.expect(1, &small, Some(ZONE + large.len()))?;
    let counts = seen.each_ref().map(CommandCounter::count);
    ensure!(counts == [1, 1], "the paths got {counts:?} appends");
    disk.expect(ZONE, &[&large[..], &small].concat())?;

    // A large one waits for the path that takes it.
    target.set_port_up(0, false)?;
    a.wait_for("connecting")?;
    std::thread::scope(|scope| {
        let restart = scope.spawn(|| {
            sleep(secs(3));
            target.set_port_up(0, true)
        });
        appender.expect(2, &large, Some(2 * ZONE))?;
        restart.join().ok().context("a thread has panicked")?
    })?;
    disk.expect(2 * ZONE, &large)?;

    a.delete()?;
    appender.expect(3, &large, None)?;
    appender.expect(3, &small, Some(3 * ZONE))?;

    // The next to open the disk learns the limit that every path has.
    let limit = disk.attribute("queue/zone_append_max_bytes");
    ensure!(
        sysfs::number(&limit)? >= large.len() as u64,
        "the limit has fallen early"
    );
    appender.close()?;
    drop(disk);
    wait::until("the smaller limit", || {
        sysfs::expect(&limit, small.len()).is_ok()
    })
}
