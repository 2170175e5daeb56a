// SPDX-License-Identifier: GPL-2.0

//! Commands that share a packet with each other, or with an ACK.

use crate::suite::observe::counter;
use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;

const BLOCK: usize = 4 * KIB;

pub(super) fn register(tests: &mut Registry) {
    tests.tcp("commands_are_gathered", gathered);
    tests.tcp("gathering_meets_resets", resets).debug();
    tests.tcp("real_time_tasks_never_gather", real_time);
    tests
        .tcp("acks_go_with_commands", acks)
        .needs(Feature::VirtualTime);
}

/// Has one thread for each of `depth` blocks read it `rounds` times.
fn read_side_by_side(connected: &ConnectedDisk, depth: usize, rounds: usize) -> Result<()> {
    let data = connected.fill_probe(depth * BLOCK)?;
    let read = |(index, wanted): (usize, &[u8])| {
        let (disk, wanted) = (connected.disk.clone(), wanted.to_vec());
        let once = move |_| expect_same(&disk.read(PROBE + index * BLOCK, BLOCK)?, &wanted);
        Task::spawn(move || (0..rounds).try_for_each(once))
    };
    let readers: Vec<_> = data.chunks(BLOCK).enumerate().map(read).collect();
    (readers.into_iter()).try_for_each(|reader| reader.join("a reader")?)
}

/// The limit is raised, as an emulated CPU takes about the default to switch to the next reader.
fn connect_gathering(setup: Setup) -> Result<ConnectedDisk> {
    Driver::Rust.set("gather_us", 1000)?;
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1,reconnect_delay=1")?;
    connected.wait_for_partition_scan()?;
    connected.target.port(0).set_service_delay(millis(10));
    Ok(connected)
}

fn gathered(setup: Setup) -> Result<()> {
    const ROUNDS: usize = 20;

    let connected = connect_gathering(setup)?;
    let cost = |depth| -> Result<[usize; 2]> {
        let counts = || ["sends", "handoffs"].map(|key| counter(connected.a(), key));
        let [sends, handoffs] = counts();
        read_side_by_side(&connected, depth, ROUNDS)?;
        let [sends_now, handoffs_now] = counts();
        Ok([sends_now? - sends?, handoffs_now? - handoffs?].map(|count| count as usize))
    };
    let [sends, _] = cost(16)?;
    ensure!(sends < 16 * ROUNDS * 2 / 3, "{sends} sends at depth 16");
    // A command that waited in vain would have been sent by the worker.
    let alone = cost(1)?;
    ensure!(
        alone == [ROUNDS, 0],
        "sends and hand-offs at depth 1: {alone:?}"
    );
    Driver::Rust.set("gather_us", 0)?;
    let [sends, _] = cost(16)?;
    ensure!(sends == 16 * ROUNDS, "{sends} sends with gathering off");
    Ok(())
}

/// Such a task could keep the worker from sending what has been held.
fn real_time(setup: Setup) -> Result<()> {
    const ROUNDS: usize = 20;

    let connected = connect_gathering(setup)?;
    let before = counter(connected.a(), "sends")?;
    let thread = rustix::thread::gettid().as_raw_nonzero();
    // The readers inherit it.
    command::run(&format!("chrt --fifo --pid 1 {thread}"))?;
    read_side_by_side(&connected, 16, ROUNDS)?;
    let sends = counter(connected.a(), "sends")? - before;
    ensure!(sends == 16 * ROUNDS as u64, "{sends} sends at depth 16");
    Ok(())
}

/// A queue is closed while it holds commands and its timer runs.
fn resets(setup: Setup) -> Result<()> {
    let connected = connect_gathering(setup)?;
    std::thread::scope(|scope| {
        let readers = scope.spawn(|| read_side_by_side(&connected, 16, scaled(40, 15)));
        for pause in [33, 47, 61] {
            sleep(millis(pause));
            connected.a().reset()?;
        }
        readers.join().ok().context("the readers panicked")?
    })?;
    connected.a().delete().map(drop)
}

fn acks(setup: Setup) -> Result<()> {
    const READS: u64 = 100;

    let namespace = NetNamespace::create()?;
    // TCP wants an ACK for two segments, and a reply then has three.
    namespace.set_mtu(1500)?;
    let connected = namespace.enter(|| ConnectedDisk::connect(setup, "nr_io_queues=1"))?;
    connected.wait_for_partition_scan()?;
    let data = connected.fill_probe(BLOCK)?;
    let read = || expect_same(&connected.disk.read(PROBE, BLOCK)?, &data);
    // Until the receive window has stopped growing, TCP acknowledges each packet by itself.
    let count = |reads, pause| -> Result<[u64; 2]> {
        let counts = || ["IpExtInNoECTPkts", "TcpRetransSegs"].map(|name| namespace.count(name));
        let [segments, repeats] = counts();
        for _ in 0..reads {
            read()?;
            sleep(pause);
        }
        let [segments_now, repeats_now] = counts();
        Ok([segments_now? - segments?, repeats_now? - repeats?])
    };
    count(2 * READS, Duration::ZERO)?;
    let [busy, _] = count(READS, Duration::ZERO)?;
    let [paused, repeats] = count(READS, millis(30))?;
    ensure!(
        busy + READS * 3 / 4 < paused,
        "{busy} segments for reads that follow at once, {paused} with pauses"
    );
    ensure!(repeats <= 1, "the target repeated {repeats} segments");
    Ok(())
}
