// SPDX-License-Identifier: GPL-2.0

//! Poll queues, which have no interrupts, when nobody polls.

use nvmeof_passthrough::{Region, Ring};

use crate::fixture::Transport::{Rxe, Siw};
use crate::suite::passthrough::{generic, read_into};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .over(
            Backend::Userspace,
            &[Rxe, Siw],
            "nobody_polls",
            nobody_polls,
        )
        .debug();
}

/// A read is submitted and then left alone. It must end, with its key invalidated by the host.
fn nobody_polls(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    target
        .port(0)
        .configure(|port| port.rdma.remote_invalidate = false)?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "nr_io_queues=1,nr_poll_queues=1")?;
    let (node, data) = (generic(&connected)?, connected.fill_probe(4 * KIB)?);
    let path = connected.a().path(1)?.name();
    let busy = || sysfs::read(format!("/sys/kernel/debug/block/{path}/hctx1/busy"));
    let (room, mut ring) = (Region::new(data.len()), Ring::polled()?);
    connected.expect_no_reconnect(|| {
        let held = HeldCommand::set(&connected.target.hooks(), is_probe_read);
        ring.start_io(&node, &read_into(room))?;
        let request = held.caught()?;
        sleep(millis(100));
        ensure!(!busy()?.is_empty(), "the read is not on the poll queue");
        let answered = Instant::now();
        request.resume();
        wait::until("the read to end", || busy().is_ok_and(|all| all.is_empty()))?;
        // After that long the watchdog could take the path for silent.
        wait::within("the read's end", answered.elapsed(), millis(1250))
    })?;
    let answer = wait::for_value("the ring's completion", || ring.reap())??;
    ensure!(answer.status == 0, "the status is {:#x}", answer.status);
    expect_same(&room.read(), &data)
}
