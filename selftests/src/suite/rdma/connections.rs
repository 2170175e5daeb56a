// SPDX-License-Identifier: GPL-2.0

//! Making connections, and losing them.

use nvmeof_target::{Holder, Kind};
use rustix::io::Errno;

use super::expect_reason;
use crate::fixture::Transport::{self, Rxe, Siw};
use crate::suite::prelude::*;
use crate::system::rdma::{self, Adapter};

pub(super) fn register(tests: &mut Registry) {
    let (ours, nvmet) = (Backend::Userspace, Backend::Nvmet);
    tests.only(ours, Rxe, "refusals", refusals).debug();
    tests
        .only(ours, Rxe, "row16_queue_refused", queue_refused)
        .cpus(2)
        .debug();
    tests.only(ours, Rxe, "no_adapter", no_adapter);
    tests.only(ours, Rxe, "granted_depth", granted_depth);
    tests
        .only(ours, Siw, "slow_first_reply", slow_first_reply)
        .debug();
    tests.only(nvmet, Siw, "first_command_is_seen", first_command_is_seen);
    for backend in [ours, nvmet] {
        tests.only(backend, Rxe, "ipv6", ipv6(Adapter::RXE));
        tests.only(backend, Siw, "ipv6", ipv6(Adapter::SIW));
    }
    tests.only(ours, Siw, "dead_peer", dead_peer).debug();
    tests.only(ours, Rxe, "mixed_paths", mixed_paths).debug();
    for (transport, adapter) in [(Rxe, Adapter::RXE), (Siw, Adapter::SIW)] {
        let body = move |setup| device_removal(setup, adapter);
        tests.only(nvmet, transport, "device_removal", body).debug();
    }
}

/// The private data of a rejection for want of resources.
fn no_resources() -> Greeting {
    Greeting::Reject(vec![0, 0, 6, 0])
}

fn expect_queue_pairs(count: usize) -> Result<()> {
    // Each queue has a domain and a completion queue, and those record who made them.
    for kind in ["pd", "cq", "cm_id"] {
        let found = rdma::objects(kind, Driver::current().module())?;
        ensure!(found == count, "the driver has {found} {kind}, not {count}");
    }
    Ok(())
}

fn no_adapter(setup: Setup) -> Result<()> {
    let adapter = Adapter::RXE.nth(1);
    adapter.add()?;
    adapter.remove()?;
    let request = Rig::new(setup, 1)?.options(0, &format!("traddr={}", adapter.address));
    fabrics::expect_refusal(&request, Errno::CONNREFUSED)?;
    sysfs::expect(
        format!("{}/last_error", fabrics::CONTROL),
        "no RDMA device reaches the target",
    )
}

fn refusals(setup: Setup) -> Result<()> {
    let rig = Rig::new(setup, 2)?;
    rig.port(0)
        .configure(|port| port.greeting = no_resources())?;
    rig.set_port_up(1, false)?;
    for (request, errno, words) in [
        (rig.options(0, ""), Errno::CONNRESET, "out of resources"),
        (
            rig.options(1, ""),
            Errno::CONNRESET,
            "is a target listening",
        ),
        (
            rig.options(0, "host_traddr=192.0.2.77"),
            Errno::ADDRNOTAVAIL,
            "source address",
        ),
    ] {
        fabrics::expect_refusal(&request, errno)?;
        let reason = sysfs::read(format!("{}/last_error", fabrics::CONTROL))?;
        ensure!(reason.contains(words), "{reason:?} lacks {words:?}");
    }
    expect_queue_pairs(0)
}

/// The second I/O queue is refused, at the first connect of one controller and at a reconnect of
/// another.
fn queue_refused(setup: Setup) -> Result<()> {
    let mut bed = Bed::on(Rig::new(setup, 1)?, Volume::new(1), "nr_io_queues=2")?;
    expect_queue_pairs(3)?;
    let _fault = bed.rig.hooks().on_accept(|queue, _| match queue.hello() {
        [_, _, 2, 0, ..] => no_resources(),
        _ => Greeting::Prompt,
    });
    bed.a().reset()?;
    expect_queue_pairs(2)?;
    Load::start(&bed.disk)?.finish_after(millis(300))?;

    let second = bed.rig.connect(0, "nr_io_queues=2,duplicate_connect")?;
    second.path(1)?;
    second.expect("queue_count", 2)?;
    std::mem::replace(&mut bed.controllers[0], second).delete()?;
    bed.disk.exercise()?;
    second.delete()?;
    expect_queue_pairs(0)
}

fn granted_depth(setup: Setup) -> Result<()> {
    const ENTRIES: usize = 4;
    let rig = Rig::new(setup, 1)?;
    rig.port(0)
        .configure(|port| port.rdma.granted_depth = ENTRIES as u16)?;
    let bed = Bed::on(rig, Volume::new(1), "nr_io_queues=1")?;
    let data = bed.fill_probe(4 * KIB)?;
    let holder = Holder::new();
    let held = holder.clone();
    let hold = move || Action::Hold(held.clone());
    let seen = Tally::applying(&bed.rig.hooks(), is_probe_read, hold);
    let start = |_| bed.disk.start_read(PROBE, data.len());
    let reads: Vec<_> = (0..3 * ENTRIES).map(start).collect();
    seen.wait_for(ENTRIES - 1)?;
    sleep(millis(300));
    let count = seen.count();
    drop(seen);
    for request in holder.take_all() {
        let entries = request.queue().entries();
        ensure!(
            entries == Some(ENTRIES as u32),
            "Connect asked for {entries:?}"
        );
        request.resume();
    }
    ensure!(count == ENTRIES - 1, "{count} reads were in flight");
    reads
        .into_iter()
        .try_for_each(|read| expect_same(&read.join("a read")??, &data))
}

/// The packets with which the driver gets siw's attention do no harm, however many there are.
fn slow_first_reply(setup: Setup) -> Result<()> {
    let rig = Rig::new(setup, 1)?;
    let is_connect = |request: &Request| matches!(request.kind(), Kind::Connect(_));
    let slow = Tally::applying(&rig.hooks(), is_connect, || Action::Delay(millis(300)));
    let bed = Bed::on(rig, Volume::new(1), "nr_io_queues=1")?;
    bed.disk.exercise()?;
    ensure!(slow.count() == 2, "{} Connect commands came", slow.count());
    Ok(())
}

/// A target on the same machine is often overtaken by the first command while siw still accepts.
fn first_command_is_seen(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "queue_size=16,keep_alive_tmo=60")?;
    (0..10).try_for_each(|_| bed.a().reset())?;
    bed.disk.exercise()
}

fn ipv6(adapter: Adapter) -> impl Fn(Setup) -> Result<()> + Clone {
    move |setup| {
        let mut rig = Rig::new(setup, 0)?;
        rig.add_port(adapter.address6.into())?;
        let options = format!("host_traddr={},tos=32", adapter.address6);
        Bed::on(rig, Volume::new(1), &options)?.disk.exercise()
    }
}

/// Each of an RDMA and a TCP path carries the load while the other is down.
fn mixed_paths(setup: Setup) -> Result<()> {
    let mut rig = Rig::new(setup, 1)?;
    rig.add_port_over(Transport::Tcp)?;
    let bed = Bed::on(rig, Volume::new(1), "reconnect_delay=1")?;
    bed.a().expect("transport", "rdma")?;
    bed.b().expect("transport", "tcp")?;
    bed.shorten_fences()?;
    bed.a().set_policy("round-robin")?;
    let mut load = Load::start(&bed.disk)?;
    for (port, controller) in bed.controllers.iter().enumerate() {
        bed.rig.set_port_up(port, false)?;
        controller.wait_for("connecting")?;
        load.advance()?;
        bed.rig.set_port_up(port, true)?;
        controller.wait_for("live")?;
    }
    load.finish()
}

/// Nothing that is sent is acknowledged, not even by the peer's adapter.
fn dead_peer(setup: Setup) -> Result<()> {
    let bed = Bed::connect(setup, "nr_io_queues=1,queue_size=16")?;
    sysfs::write(Driver::current().parameter("shutdown_timeout"), 1)?;
    Adapter::SIW.unreachable(|| {
        let read = bed.disk.start_read(PROBE, 4 * KIB);
        sleep(millis(200));
        wait::within("the disconnect", bed.a().delete()?, secs(5))?;
        ensure!(read.join("the read")?.is_err(), "the peer answered");
        expect_queue_pairs(0)
    })
}

/// The only path loses its adapter under load, and gets a new one.
fn device_removal(setup: Setup, adapter: Adapter) -> Result<()> {
    let bed = Bed::connect(setup.closing_under_load(), "reconnect_delay=1")?;
    bed.shorten_fences()?;
    let mut load = Load::start(&bed.disk)?;
    load.advance()?;
    Task::spawn(move || adapter.remove()).join("the adapter's removal")??;
    expect_reason(bed.a(), "no RDMA device")?;
    ensure!(bed.disk.exists(), "the disk went with the adapter");

    bed.rig.set_port_up(0, false)?;
    adapter.add()?;
    bed.rig.set_port_up(0, true)?;
    bed.a().wait_for("live")?;
    load.advance()?;
    load.finish()
}
