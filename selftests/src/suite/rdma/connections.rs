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
    // Each queue has one of each, and `rdma resource` shows the module that owns them.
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
    let request = TestTarget::new(setup, 1)?.options(0, &format!("traddr={}", adapter.address));
    fabrics::expect_refusal(&request, Errno::CONNREFUSED)?;
    sysfs::expect(
        format!("{}/last_error", fabrics::CONTROL),
        "no RDMA device reaches the target",
    )
}

fn refusals(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    target
        .port(0)
        .configure(|port| port.greeting = no_resources())?;
    target.set_port_up(1, false)?;
    for (request, errno, words) in [
        (target.options(0, ""), Errno::CONNRESET, "out of resources"),
        (
            target.options(1, ""),
            Errno::CONNRESET,
            "is a target listening",
        ),
        (
            target.options(0, "host_traddr=192.0.2.77"),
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
    let mut connected =
        ConnectedDisk::on(TestTarget::new(setup, 1)?, Volume::new(1), "nr_io_queues=2")?;
    expect_queue_pairs(3)?;
    let _fault = connected
        .target
        .hooks()
        .on_accept(|queue, _| match queue.hello() {
            [_, _, 2, 0, ..] => no_resources(),
            _ => Greeting::Prompt,
        });
    connected.a().reset()?;
    expect_queue_pairs(2)?;
    Load::start(&connected.disk)?.finish_after(millis(300))?;

    let second = connected
        .target
        .connect(0, "nr_io_queues=2,duplicate_connect")?;
    second.path(1)?;
    second.expect("queue_count", 2)?;
    std::mem::replace(&mut connected.controllers[0], second).delete()?;
    connected.disk.exercise()?;
    second.delete()?;
    expect_queue_pairs(0)
}

fn granted_depth(setup: Setup) -> Result<()> {
    const ENTRIES: usize = 4;
    let target = TestTarget::new(setup, 1)?;
    target
        .port(0)
        .configure(|port| port.rdma.granted_depth = ENTRIES as u16)?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "nr_io_queues=1")?;
    let data = connected.fill_probe(4 * KIB)?;
    let holder = Holder::new();
    let for_hook = holder.clone();
    let hold = move || Action::Hold(for_hook.clone());
    let seen = CommandCounter::applying(&connected.target.hooks(), is_probe_read, hold);
    let start = |_| connected.disk.start_read(PROBE, data.len());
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

/// On siw the driver sends zero-length RDMA Writes until the first response. Many do no harm.
fn slow_first_reply(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let is_connect = |request: &Request| matches!(request.kind(), Kind::Connect(_));
    let slow = CommandCounter::applying(&target.hooks(), is_connect, || Action::Delay(millis(300)));
    let connected = ConnectedDisk::on(target, Volume::new(1), "nr_io_queues=1")?;
    connected.disk.exercise()?;
    ensure!(slow.count() == 2, "{} Connect commands came", slow.count());
    Ok(())
}

/// siw overlooks a Connect command that arrives while it is still accepting, as is common locally.
fn first_command_is_seen(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "queue_size=16,keep_alive_tmo=60")?;
    (0..10).try_for_each(|_| connected.a().reset())?;
    connected.disk.exercise()
}

fn ipv6(adapter: Adapter) -> impl Fn(Setup) -> Result<()> + Clone {
    move |setup| {
        let mut target = TestTarget::new(setup, 0)?;
        target.add_port(adapter.address6.into())?;
        let options = format!("host_traddr={},tos=32", adapter.address6);
        ConnectedDisk::on(target, Volume::new(1), &options)?
            .disk
            .exercise()
    }
}

/// Each of an RDMA and a TCP path carries the load while the other is down.
fn mixed_paths(setup: Setup) -> Result<()> {
    let mut target = TestTarget::new(setup, 1)?;
    target.add_port_over(Transport::Tcp)?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "reconnect_delay=1")?;
    connected.a().expect("transport", "rdma")?;
    connected.b().expect("transport", "tcp")?;
    connected.shorten_fences()?;
    connected.a().set_policy("round-robin")?;
    let mut load = Load::start(&connected.disk)?;
    for (port, controller) in connected.controllers.iter().enumerate() {
        connected.target.set_port_up(port, false)?;
        controller.wait_for("connecting")?;
        load.advance()?;
        connected.target.set_port_up(port, true)?;
        controller.wait_for("live")?;
    }
    load.finish()
}

/// Nothing that is sent is acknowledged, not even by the peer's adapter.
fn dead_peer(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1,queue_size=16")?;
    sysfs::write(Driver::current().parameter("shutdown_timeout"), 1)?;
    connected.wait_for_partition_scan()?;
    let path = connected.a().path(1)?;
    Adapter::SIW.unreachable(|| {
        let read = connected.disk.start_read(PROBE, 4 * KIB);
        wait::until("the read to be sent", || {
            path.reads_in_flight().is_ok_and(|count| count > 0)
        })?;
        wait::within("the disconnect", connected.a().delete()?, secs(5))?;
        ensure!(read.join("the read")?.is_err(), "the peer answered");
        expect_queue_pairs(0)
    })
}

/// The only path loses its adapter under load, and gets a new one.
fn device_removal(setup: Setup, adapter: Adapter) -> Result<()> {
    let connected = ConnectedDisk::connect(setup.closing_under_load(), "reconnect_delay=1")?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    load.advance()?;
    Task::spawn(move || adapter.remove()).join("the adapter's removal")??;
    expect_reason(connected.a(), "no RDMA device")?;
    ensure!(connected.disk.exists(), "the disk went with the adapter");

    connected.target.set_port_up(0, false)?;
    adapter.add()?;
    connected.target.set_port_up(0, true)?;
    connected.a().wait_for("live")?;
    load.advance()?;
    load.finish()
}
