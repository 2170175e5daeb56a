// SPDX-License-Identifier: GPL-2.0

//! A controller without I/O wakes only to send Keep Alive, and misses nothing for it.

use crate::suite::prelude::*;
use crate::system::tracer::Tracer;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("idle_controller_sleeps", sleeps);
    tests.ours("idle_controller_notices_silence", notices_silence);
}

fn sleeps(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "keep_alive_tmo=4")?;
    connected.wait_for_partition_scan()?;
    sleep(secs(1));
    connected.expect_no_reconnect(|| {
        let tracer = Tracer::start(&["workqueue/workqueue_execute_start"])?;
        sleep(secs(10));
        let runs = tracer.after("MonitorWork")?.len();
        ensure!((4..=6).contains(&runs), "{runs} runs for 5 Keep Alives");
        Ok(())
    })
}

/// The next Keep Alive is a minute away, so only the read can wake the watchdog.
fn notices_silence(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "keep_alive_tmo=120")?;
    connected.wait_for_partition_scan()?;
    let data = connected.fill_probe(4 * KIB)?;
    sleep(secs(2));
    connected.target.port(0).silence();
    let read = connected.disk.start_read(PROBE, 4 * KIB);
    expect_same(&read.finish(stretch(secs(10)), "the read")??, &data)
}
