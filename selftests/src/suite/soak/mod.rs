// SPDX-License-Identifier: GPL-2.0

//! Verified I/O over two paths, through a long seeded series of overlapping faults.

mod injector;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;

use super::prelude::*;
use crate::fixture::tls::{Hash, Key, Tlshd};
use crate::fixture::Transport;
use crate::harness::{Group, Test};
use crate::host::fio;
use crate::system::memory;
use crate::system::stack::FileSystem;
use injector::FaultInjector;

/// After this many faults, all are undone and I/O must get through.
const FAULTS_PER_ROUND: u32 = 25;

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("slice", |setup| soak(setup, scaled(25, 10), 1, false))
        .limit_secs(180)
        .debug();
}

pub(crate) fn test(faults: u32, seed: u64, setup: Setup, tls: bool) -> Test {
    let suffix = if tls { ".tls".into() } else { setup.suffix() };
    let name = format!("faults_{faults}_seed_{seed}{suffix}");
    Test::new(Group::Soak, &name, move || soak(setup, faults, seed, tls))
        .with_limit(secs(180) + secs(3) * faults)
}

/// Repeats fio on a raw disk and in a directory until `stop` is set, and counts the runs.
fn repeat_fio(raw: PathBuf, directory: PathBuf, seed: u64, stop: &AtomicBool) -> Result<u64> {
    let (size, rate) = scaled(("4m", 40), ("512k", 6));
    for run in 1.. {
        // The rate leaves the emulated CPUs enough time for keep-alives.
        fio(&format!(
            "--rw=randwrite --bsrange=4k-64k --size={size} --rate_iops={rate} --verify_backlog=16 \
             --randseed={} --name=raw --filename={} --direct=1 --ioengine=libaio --iodepth=8 \
             --name=direct --directory={2} --direct=1 --ioengine=libaio --iodepth=4 \
             --name=buffered --directory={2} --fsync=8",
            seed.wrapping_add(run),
            raw.display(),
            directory.display(),
        ))?;
        if stop.load(Ordering::Relaxed) {
            return Ok(run);
        }
    }
    unreachable!("the runs are counted in 64 bits")
}

fn count_sockets(transport: Transport) -> Result<u64> {
    if transport != Transport::Siw {
        return memory::statistic("/proc/net/sockstat", "TCP: inuse");
    }
    // siw closes gracefully, and a socket that then gets no memory for its FIN stays for ever. Such
    // an orphan has no inode.
    let list = command::run("ss --no-header --tcp --all --numeric --extended")?;
    let open = list.lines().filter(|line| !line.contains(" ino:0 "));
    Ok(open.count().try_into()?)
}

fn soak(setup: Setup, faults: u32, seed: u64, tls: bool) -> Result<()> {
    let sockets = || count_sockets(setup.transport);
    let sockets_before = sockets()?;
    if machine::has(Feature::FaultInjection) {
        memory::expose_to_failures()?;
    }
    run(setup, faults, seed, tls)?;
    wait::until("the driver's sockets to go", || {
        sockets().is_ok_and(|now| now <= sockets_before)
    })?;
    // This waits for every reference to the module.
    Driver::current().unload()
}

fn run(setup: Setup, faults: u32, seed: u64, tls: bool) -> Result<()> {
    let kato = secs(scaled(1, 4));
    let network = (setup.backend == Backend::Nvmet)
        .then(|| Network::new(2))
        .transpose()?;
    let target = match &network {
        Some(network) => network.target(setup)?,
        None if tls => {
            let mut target = TestTarget::with_tls(setup, true)?.on_one_node();
            target.add_tls_port(true).map(|()| target)?
        }
        None => TestTarget::new(setup, 2)?.on_one_node(),
    };
    let start_tls = || anyhow::Ok((Tlshd::start()?, Key::generate(&target, Hash::Sha256)?));
    let _tls = tls.then(start_tls).transpose()?;
    let raw = target.add(Volume::new(2))?;
    let files = target.add(Volume::new(3).with_size(64 * MIB))?;
    let options = format!(
        "keep_alive_tmo={},reconnect_delay=1,ctrl_loss_tmo=-1,nr_io_queues=2{}",
        kato.as_secs(),
        if tls { ",tls" } else { "" }
    );
    let connected = ConnectedDisk::on(target, Volume::new(1), &options)?;
    if Driver::current() == Driver::Rust {
        for controller in &connected.controllers {
            controller.set("fence_margin_ms", 200)?;
            // A socket that is closed without memory sends no RST. Until the first Keep Alive only
            // `admin_timeout` notices that, and its default is longer than the test waits.
            controller.set("admin_timeout", (kato * 10).as_millis())?;
        }
    }
    connected.a().set_policy("round-robin")?;
    let (raw, files) = (raw.disk()?.node(), files.disk()?.node());
    FileSystem::Ext4.make(&files)?;
    let mount = FileSystem::Ext4.mount(&files)?;

    let stop = Arc::new(AtomicBool::new(false));
    let (stopped, directory) = (stop.clone(), mount.point.clone());
    let mut fio = Task::spawn(move || repeat_fio(raw, directory, seed, &stopped));
    let mut load = Load::with_workers(&connected.disk, scaled(8, 3), millis(scaled(40, 200)))?;

    let mut injector = FaultInjector::new(&connected, network.as_ref(), kato, seed);
    let mut done = 0;
    while done < faults && !fio.ends_within(Duration::ZERO) {
        let count = FAULTS_PER_ROUND.min(faults - done);
        done += count;
        injector
            .round(count)
            .and_then(|()| {
                connected
                    .controllers
                    .iter()
                    .try_for_each(|c| c.wait_for("live"))
            })
            .and_then(|()| load.advance())
            .with_context(|| format!("by fault {done}, in the round {}", injector.last_round()))?;
        if done % 100 == 0 {
            println!("{done} faults, {} verified overwrites", load.rounds());
        }
    }

    stop.store(true, Ordering::Relaxed);
    let overwrites = load.rounds();
    load.finish_after(kato)?;
    let runs = fio.finish(wait::default_timeout() * 2, "fio")??;
    mount.unmount()?;
    FileSystem::Ext4.check(&files)?;
    observe(format!(
        "{}; {overwrites} verified overwrites, {runs} fio runs",
        injector.summary()
    ));
    Ok(())
}
