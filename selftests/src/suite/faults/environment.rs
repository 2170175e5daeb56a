// SPDX-License-Identifier: GPL-2.0

//! Faults from the rest of the host: CPU hotplug, memory pressure, network namespaces and signals.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;

use rustix::process::{kill_process, Pid, Signal};

use super::CONNECTOR_FLAG;
use crate::fixture::Transport;
use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;
use crate::system::stack::Swap;
use crate::system::{memory, rdma};

pub(super) fn offline_cpu(setup: Setup) -> Result<()> {
    machine::set_cpu_online(2, false)?;
    let target = TestTarget::new(setup, 1)?;
    let volume = target.add(Volume::new(1))?;
    fabrics::request(target.options(0, ""))?.context("the connect failed")?;
    let disk = volume.disk()?;
    machine::set_cpu_online(2, true)?;
    for cpu in 0..machine::cpus() {
        machine::pin_to(cpu)?;
        disk.exercise()?;
    }
    observe("it connected, and I/O works from every CPU");
    Ok(())
}

/// Reads every file below `directory`, and returns how many could be read.
fn read_tree(directory: &Path) -> usize {
    let read = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => read_tree(&entry.path()),
        Ok(kind) if kind.is_file() => fs::read(entry.path()).is_ok().into(),
        _ => 0,
    };
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(read)
        .sum()
}

pub(super) fn sysfs_during_restarts(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let stop = Arc::new(AtomicBool::new(false));
    let reader = |read: Box<dyn Fn() -> usize + Send>| {
        let stop = stop.clone();
        // The last round counts too: on a slow machine one may outlast all the restarts.
        let rounds = std::iter::from_fn(move || (!stop.load(Ordering::Relaxed)).then(&read));
        Task::spawn(move || rounds.sum::<usize>())
    };
    let trees = [connected.a().directory(), connected.a().subsystem()?];
    // Showing `address` reads the socket, which a reconnect frees, so it gets a reader of its own.
    let address = connected.a().attribute("address");
    let readers = [
        reader(Box::new(move || {
            trees.iter().map(|tree| read_tree(tree)).sum()
        })),
        reader(Box::new(move || fs::read(&address).is_ok().into())),
    ];
    for _ in 0..scaled(4, 2) {
        connected.target.set_port_up(0, false)?;
        connected.a().wait_for("connecting")?;
        connected.target.set_port_up(0, true)?;
        connected.a().wait_for("live")?;
    }
    connected.disk.exercise()?;
    connected.a().delete()?;
    stop.store(true, Ordering::Relaxed);
    let mut reads = 0;
    for reader in readers {
        let count = reader.join("a reader")?;
        ensure!(count > 0, "a reader could read no file");
        reads += count;
    }
    observe(format!("no fault in {reads} reads"));
    Ok(())
}

/// Reclaim is forced through sysfs. A real shortage would also stop nvmet, which runs on the same
/// machine and must allocate to accept a write.
pub(super) fn swap(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let swap = target.add(Volume::new(1).with_size(128 * MIB))?;
    let dirty = target.add(Volume::new(2))?;
    let controller = target.connect(0, "reconnect_delay=1,keep_alive_tmo=30")?;
    controller.shorten_fence(SHORT_FENCE)?;
    let cached = File::options().write(true).open(dirty.disk()?.node())?;
    let swap = Swap::start(&swap.disk()?.node())?;

    let size = scaled(8, 2) * MIB;
    let mut reclaim = Task::spawn(move || {
        let anonymous = pattern(1, size);
        let swapped = || memory::statistic("/proc/self/status", "VmSwap:");
        while swapped()? as usize * KIB < size / 2 {
            cached.write_all_at(&pattern(2, MIB / 4), 0)?;
            memory::reclaim_anonymous(2 * MIB)?;
        }
        expect_same(&anonymous, &pattern(1, size))?;
        anyhow::Ok(cached.sync_all()?)
    });
    let mut resets = 0;
    loop {
        controller.reset()?;
        resets += 1;
        if reclaim.ends_within(stretch(millis(300))) {
            break;
        }
    }
    reclaim.join("reclaim")??;
    dirty.expect(0, &pattern(2, MIB / 4))?;
    drop(swap);
    observe(format!(
        "memory went out and came back intact across {resets} resets"
    ));
    Ok(())
}

pub(super) fn network_namespace(setup: Setup) -> Result<()> {
    let namespace = NetNamespace::create()?;
    // No other test has this adapter, which goes with the namespace.
    const ADAPTER: u8 = 7;
    let mut target = TestTarget::new(setup, 0)?;
    let connected = namespace.enter(|| {
        target.add_port(setup.transport.prepare(ADAPTER)?)?;
        ConnectedDisk::on(target, Volume::new(1), "reconnect_delay=1")
    })?;
    connected.disk.exercise()?;
    connected
        .a()
        .reset()
        .context("the reset did not reconnect in the namespace")?;
    connected.disk.exercise()?;

    namespace.delete()?;
    connected
        .disk
        .exercise()
        .context("after the namespace's deletion")?;
    let before = connected.a().number("cntlid")?;
    connected.target.port(0).reset_connections();
    connected.a().wait_for_reconnect(before)?;
    connected.disk.exercise()?;
    connected.a().delete()?;
    observe("it reconnects there, and goes on doing so after the deletion");
    Ok(())
}

fn start_connector(target: &TestTarget) -> Result<Child> {
    Ok(Command::new(std::env::current_exe()?)
        .arg(format!(
            "--{CONNECTOR_FLAG}={}",
            target.options(0, "keep_alive_tmo=60")
        ))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?)
}

pub(super) fn signals(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let port = target.port(0);
    let wait_for_connection = || wait::until("a connection", || !port.queues().is_empty());
    let closed = || wait::until("the connections to close", || port.queues().is_empty());

    port.set_greeting(Greeting::After(secs(1)));
    let identify = HeldCommand::set(&target.hooks(), is_identify_controller);
    let mut child = start_connector(&target)?;
    wait_for_connection()?;
    port.set_greeting(Greeting::Prompt);
    kill_process(Pid::from_child(&child), Signal::USR1)?;
    // That signal misses the wait for the ICResp if this thread is late. This one cannot miss.
    let held = wait::for_value("Identify or the end of the connect", || {
        let held = identify.try_caught();
        (held.is_some() || child.try_wait().is_ok_and(|status| status.is_some())).then_some(held)
    })?;
    if let Some(request) = held {
        kill_process(Pid::from_child(&child), Signal::USR1)?;
        request.resume();
    }
    drop(identify);
    let output = Task::spawn(|| child.wait_with_output()).join("the signalled connect")??;
    let complaint = command::text(&output);
    ensure!(
        output.status.success(),
        "a handled signal failed the connect: {complaint}"
    );
    // A restarted system call would hide an abandoned attempt.
    let abandoned = !port.endings().is_empty();
    ensure!(!abandoned, "a handled signal made the connect start again");
    Controller::delete_leftovers()?;
    closed()?;

    // Kill it first while it waits for the ICResp or the RDMA accept, then for Identify.
    let stuck = CommandCounter::applying(&target.hooks(), is_identify_controller, || Action::Drop);
    for (greeting, commands) in [(Greeting::Never, 0), (Greeting::Prompt, 1)] {
        port.set_greeting(greeting);
        let mut child = start_connector(&target)?;
        wait_for_connection()?;
        stuck.wait_for(commands)?;
        child.kill()?;
        let (_, took) = Task::spawn(move || child.wait()).join_timed("the killed connect")?;
        wait::within("dying", took, secs(7))?;
        wait::until("the controller to go", || Controller::all().is_empty())?;
        if setup.transport != Transport::Tcp && commands == 0 {
            // The RDMA CM does not tell the target that an unanswered connect request is withdrawn.
            let left = rdma::objects("cm_id", Driver::current().module())?;
            ensure!(left == 0, "the driver still has {left} RDMA connections");
            port.reset_connections();
        }
        closed()?;
    }
    observe("the first connected; the second aborted and left nothing");
    Ok(())
}
