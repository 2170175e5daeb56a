// SPDX-License-Identifier: GPL-2.0

//! The debug kernel's last check: nothing is left once the driver has gone.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Result};

use crate::host::Driver;
use crate::system::sysfs;

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
/// kmemleak does not report objects younger than five seconds.
const MINIMUM_AGE: Duration = Duration::from_millis(5100);

pub(super) fn unload_and_scan() -> Result<()> {
    let driver = Driver::current();
    driver.unload()?;
    // An object is reported only once a second scan finds its contents unchanged.
    sysfs::write(KMEMLEAK, "scan")?;
    sleep(MINIMUM_AGE);
    sysfs::write(KMEMLEAK, "scan")?;
    let leaks = sysfs::read(KMEMLEAK)?;
    driver.load()?;
    ensure!(leaks.is_empty(), "kmemleak found:\n{leaks}");

    let lockdep = sysfs::read("/proc/lockdep_stats")?;
    let still_on = |line: &str| line.split_whitespace().eq(["debug_locks:", "1"]);
    ensure!(
        lockdep.lines().any(still_on),
        "lockdep has turned itself off"
    );
    Ok(())
}
