// SPDX-License-Identifier: GPL-2.0

//! Paths that stop answering without closing, and targets that are merely slow.

use std::os::unix::fs::FileExt;

use nvmeof_target::{Holder, Pdu};

use crate::fixture::Transport;
use crate::host::Aligned;
use crate::suite::prelude::*;

/// So long that only the extra Keep Alive, which probes a quiet path, can notice the silence.
const LONG_KATO: &str = "keep_alive_tmo=120";
/// How long that Keep Alive must go unanswered before the path counts as silent.
const PROBE_TIMEOUT: Duration = millis(750);

pub(super) fn register(tests: &mut Registry) {
    tests.ours("silent_path_is_avoided", avoided).debug();
    tests
        .ours("silent_path_keeps_its_writes", keeps_its_writes)
        .debug();
    tests.ours("silent_sole_path_stays", sole_path_stays);
    tests.ours("slow_target_stays", slow_target_stays);
    tests
        .ours("late_data_is_dropped", late_data_is_dropped)
        .debug();
    tests
        .tcp("read_stalls_in_mid_pdu", stalls_in_mid_pdu)
        .debug();
}

/// Runs `work`, in which a read leaves a silent path. Only on RDMA may that cost the connection.
fn moving_reads(connected: &ConnectedDisk, work: impl FnOnce() -> Result<()>) -> Result<()> {
    match connected.target.setup.transport {
        Transport::Tcp => connected.expect_no_reconnect(work),
        Transport::Rxe | Transport::Siw => work(),
    }
}

fn avoided(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, LONG_KATO)?;
    moving_reads(&connected, || {
        let writes = CommandCounter::watching(&connected.target.port(0).hooks(), is_write);
        let started = Instant::now();
        connected.target.port(0).silence();
        connected
            .disk
            .expect(PROBE, &connected.fill_probe(4 * KIB)?)?;
        let took = started.elapsed();
        ensure!(took >= PROBE_TIMEOUT, "the read left A after {took:.1?}");
        // A write that went to A now would have to wait for it.
        connected.disk.exercise()?;
        connected.target.port(0).wake();
        wait::until("A to be used again", || {
            connected
                .spread_of_reads(2)
                .is_ok_and(|spread| spread[1] == 0)
        })?;
        ensure!(writes.count() == 0, "the silent path was given a new write");
        Ok(())
    })
}

fn keeps_its_writes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, LONG_KATO)?;
    let moved = CommandCounter::watching(&connected.target.port(1).hooks(), is_probe_write);
    let data = pattern(1, 4 * KIB);
    connected.expect_no_reconnect(|| {
        connected.target.port(0).silence();
        let mut write = connected.disk.start_write(PROBE, &data);
        ensure!(
            !write.ends_within(millis(2500)),
            "the write ended while A could still run it"
        );
        connected.target.port(0).wake();
        Ok(write.join("the write")??)
    })?;
    ensure!(moved.count() == 0, "the write was sent twice");
    connected.volume.expect(PROBE, &data)
}

fn sole_path_stays(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, LONG_KATO)?;
    let data = connected.fill_probe(4 * KIB)?;
    connected.expect_no_reconnect(|| {
        connected.target.port(0).silence();
        let mut read = connected.disk.start_read(PROBE, data.len());
        ensure!(
            !read.ends_within(millis(2500)),
            "the read ended with no answer"
        );
        connected.target.port(0).wake();
        expect_same(&read.join("the read")??, &data)
    })
}

/// The target answers the Keep Alive that probes it, so the read stays on its path.
fn slow_target_stays(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, LONG_KATO)?;
    let probes = CommandCounter::watching(&connected.target.port(0).hooks(), is_keep_alive);
    let moved = CommandCounter::watching(&connected.target.port(1).hooks(), is_probe_read);
    let _slow = connected
        .target
        .port(0)
        .hooks()
        .once(is_probe_read, Action::Delay(millis(2500)));
    connected.expect_no_reconnect(|| {
        connected
            .disk
            .expect(PROBE, &connected.fill_probe(4 * KIB)?)
    })?;
    ensure!(moved.count() == 0, "the read was moved off a healthy path");
    ensure!(
        (1..=10).contains(&probes.count()),
        "there were {} probes",
        probes.count()
    );
    Ok(())
}

/// Has a read served by B, lets `release` bring A's late data, and checks the read's pages.
fn expect_pages_untouched(connected: &ConnectedDisk, release: impl FnOnce()) -> Result<()> {
    let data = connected.fill_probe(64 * KIB)?;
    let is_long_read =
        |r: &Request| is_probe_read(r) && r.command().dptr.length() as usize > 4 * KIB;
    let late = CommandCounter::watching(&connected.target.port(0).hooks(), is_long_read);
    let moved = CommandCounter::watching(&connected.target.port(1).hooks(), is_probe_read);
    let disk = connected.disk.clone();
    let read = Task::spawn(move || {
        let mut buffer = Aligned::filled(0, 64 * KIB);
        disk.file()
            .read_exact_at(&mut buffer, PROBE as u64)
            .map(|()| buffer)
    });
    let mut buffer = read.join("the read")??;
    expect_same(&buffer, &data)?;
    ensure!(moved.count() > 0, "B did not serve the read");
    buffer.fill(0xee);
    release();
    // There is one I/O queue, so the late data arrives before that of these reads.
    wait::until("A to be used again", || {
        connected
            .spread_of_reads(2)
            .is_ok_and(|spread| spread[1] == 0)
    })?;
    // On RDMA the host has closed the connection, which A may notice before it takes the read.
    if connected.target.setup.transport == Transport::Tcp {
        ensure!(late.count() == 1, "A never answered the read");
    }
    expect_same(std::hint::black_box(&buffer), &[0xee; 64 * KIB])
        .context("late data reached the pages of a completed read")
}

fn late_data_is_dropped(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, &format!("{LONG_KATO},nr_io_queues=1"))?;
    connected.target.port(0).silence();
    moving_reads(&connected, || {
        expect_pages_untouched(&connected, || connected.target.port(0).wake())
    })
}

/// The driver is already copying into the read's pages when the path stops.
fn stalls_in_mid_pdu(setup: Setup) -> Result<()> {
    let connected =
        ConnectedDisk::with_standby(setup, &format!("{LONG_KATO},nr_io_queues=1,{DIGESTS}"))?;
    let hooks = connected.target.port(0).hooks();
    let (sender, remainder) = std::sync::mpsc::channel();
    let half = CommandCounter::tampering_once(&hooks, is_probe_read, move |request, pdus| {
        let mut bytes: Vec<u8> = pdus
            .iter()
            .flat_map(|pdu| pdu.to_bytes(request.queue()))
            .collect();
        let _ = sender.send((request.queue().clone(), bytes.split_off(bytes.len() / 2)));
        *pdus = vec![Pdu::Raw(bytes)];
    });
    let holder = Holder::new();
    let for_hook = holder.clone();
    let deaf = CommandCounter::applying(&hooks, is_keep_alive, move || {
        Action::Hold(for_hook.clone())
    });
    expect_pages_untouched(&connected, || {
        for (queue, bytes) in remainder.try_iter() {
            queue.send(vec![Pdu::Raw(bytes)]);
        }
        drop(deaf);
        holder.take_all().into_iter().for_each(Request::resume);
    })?;
    half.expect_injected("the stall")
}
