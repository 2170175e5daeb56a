// SPDX-License-Identifier: GPL-2.0

//! The counters and histograms in debugfs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{connect_quiet, debugfs, fields};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.both("counts_are_exact", counts_are_exact);
    tests.ours("failures_are_counted", failures_are_counted);
    tests.ours("latency_is_measured", latency_is_measured);
    tests.tcp("flows_are_shown", flows_are_shown).cpus(2);
    tests.tcp("batches_share_a_send", batches_share_a_send);
    tests
        .ours("reading_through_resets", reading_through_resets)
        .debug();
    tests
        .tcp("open_file_holds_module", open_file_holds_module)
        .debug();
}

/// The sums over some lines of a file, by key.
#[derive(Debug)]
struct Sums(BTreeMap<String, u64>);

impl Sums {
    fn of(text: &str, chosen: impl Fn(&str) -> bool) -> Result<Self> {
        let mut sums = BTreeMap::new();
        for line in text.lines().filter(|line| chosen(line)) {
            for (key, value) in fields(line) {
                if !["queue", "op"].contains(&key) {
                    *sums.entry(key.into()).or_default() += value.parse::<u64>()?;
                }
            }
        }
        Ok(Self(sums))
    }

    /// The counters of the I/O queues.
    fn counters(controller: Controller) -> Result<Self> {
        let text = sysfs::read(debugfs(controller, "queues"))?;
        Self::of(&text, |line| !line.starts_with("queue=0 "))
    }

    fn latency(controller: Controller, operation: &str) -> Result<Self> {
        let text = sysfs::read(debugfs(controller, "latency"))?;
        Self::of(&text, |line| fields(line).get("op") == Some(&operation))
    }

    fn get(&self, key: &str) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }

    fn since(mut self, earlier: &Self) -> Self {
        for (key, value) in &mut self.0 {
            *value = value.wrapping_sub(earlier.get(key));
        }
        self
    }

    /// The upper bounds of the buckets that have counted something, each with its count.
    fn buckets(&self) -> Vec<(u64, u64)> {
        let used = (self.0.iter()).filter(|(key, count)| *key != "total_ns" && **count != 0);
        used.map(|(key, count)| (key.parse().unwrap_or(u64::MAX), *count))
            .collect()
    }

    fn expect(&self, wanted: &[(&str, u64)]) -> Result<()> {
        for (key, value) in wanted {
            let found = self.0.get(*key);
            ensure!(found == Some(value), "{key} is not {value} in {self:?}");
        }
        Ok(())
    }
}

/// One counter of a controller's I/O queues.
pub(crate) fn counter(controller: Controller, key: &str) -> Result<u64> {
    Ok(Sums::counters(controller)?.get(key))
}

/// Each connection is told apart by its port, and each CPU has one I/O queue.
fn flows_are_shown(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let text = sysfs::read(debugfs(connected.a(), "flows"))?;
    let flows: Vec<_> = text.lines().map(fields).collect();
    connected.a().expect("queue_count", flows.len())?;
    let (sockets, target) = (sysfs::read("/proc/net/tcp")?, connected.target.address(0));
    let (mut ports, mut cpus) = (BTreeSet::new(), Vec::new());
    for flow in &flows {
        let field = |key| flow.get(key).with_context(|| format!("no {key} in {text}"));
        let port: u16 = field("src_port")?.parse()?;
        let socket = format!(":{port:04X} 0100007F:{:04X} 01 ", target.port());
        ensure!(sockets.contains(&socket), "no socket is that of {flow:?}");
        ensure!(
            *field("src_addr")? == "127.0.0.1" && ports.insert(port),
            "{text}"
        );
        ensure!(
            field("receiving_cpu")?.parse::<usize>()? < machine::cpus(),
            "{text}"
        );
        for cpu in flow
            .get("cpus")
            .into_iter()
            .flat_map(|list| list.split(','))
        {
            cpus.push(cpu.parse::<usize>()?);
        }
    }
    cpus.sort_unstable();
    ensure!(
        cpus.into_iter().eq(0..machine::cpus()),
        "wrong CPUs in {text}"
    );
    Ok(())
}

fn counts_are_exact(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let controller = connected.a();
    let lines = sysfs::read(debugfs(controller, "queues"))?.lines().count();
    controller.expect("queue_count", lines)?;

    let timed = || -> Result<Vec<u64>> {
        let count = |op| {
            Ok(Sums::latency(controller, op)?
                .buckets()
                .iter()
                .map(|b| b.1)
                .sum())
        };
        ["read", "write", "other"].into_iter().map(count).collect()
    };
    let (before, timed_before) = (Sums::counters(controller)?, timed()?);
    for _ in 0..7 {
        connected.disk.read(PROBE, 8 * KIB)?;
    }
    for _ in 0..3 {
        connected.disk.write(PROBE, &pattern(1, 64 * KIB))?;
    }
    connected.disk.start_flush().join("fsync")??;
    let counted = Sums::counters(controller)?.since(&before);
    counted.expect(&[
        ("reads", 7),
        ("read_bytes", 56 << 10),
        ("writes", 3),
        ("write_bytes", 192 << 10),
        ("others", 1),
        ("batches", 11),
        ("errors", 0),
        ("lost", 0),
    ])?;
    ensure!(counted.get("sends") >= 11, "too few sends in {counted:?}");
    // Data that does not fit in the capsule is sent by the worker, which RDMA does not have.
    let has_worker = setup.transport.option() == "tcp";
    ensure!(
        (counted.get("handoffs") != 0) == has_worker,
        "wrong hand-offs in {counted:?}"
    );
    let timed = timed()?.into_iter().zip(timed_before).map(|(a, b)| a - b);
    let timed: Vec<_> = timed.collect();
    ensure!(timed == [7, 3, 1], "the histograms have gained {timed:?}");

    controller.reset()?;
    // Each new queue has sent its Connect command.
    let connects = lines as u64 - 1;
    let wanted = [
        ("writes", 3),
        ("others", 1 + connects),
        ("sends", counted.get("sends") + connects),
    ];
    let kept = Sums::counters(controller)?.since(&before);
    kept.expect(&wanted).context("after a reset")?;
    controller.delete()?;
    ensure!(!debugfs(controller, "").exists(), "the directory is left");
    Ok(())
}

fn failures_are_counted(setup: Setup) -> Result<()> {
    let connected = connect_quiet(TestTarget::new(setup, 1)?, "reconnect_delay=1")?;
    let (controller, hooks) = (connected.a(), connected.target.hooks());
    let before = Sums::counters(controller)?;
    let counted = || Ok::<_, anyhow::Error>(Sums::counters(controller)?.since(&before));
    let _retry = hooks.once(is_probe_read, Action::Fail(RETRYABLE));
    let _error = hooks.once(is_probe_read, Action::Fail(FINAL));
    ensure!(
        connected.disk.read(PROBE, 4 * KIB).is_err(),
        "the read succeeded"
    );
    counted()?.expect(&[("errors", 2), ("reads", 0), ("in_flight", 0)])?;

    let held = HeldCommand::set(&hooks, is_probe_read);
    let read = connected.disk.start_read(PROBE, 4 * KIB);
    let _held = held.caught()?;
    counted()?.expect(&[("in_flight", 1), ("lost", 0)])?;
    connected.target.port(0).reset_connections();
    read.join("the read")??;
    counted()?.expect(&[("in_flight", 0), ("lost", 1), ("reads", 1), ("errors", 2)])
}

fn latency_is_measured(setup: Setup) -> Result<()> {
    const DELAY: Duration = millis(100);

    let connected = connect_quiet(TestTarget::new(setup, 1)?, "")?;
    let controller = connected.a();
    let before = Sums::latency(controller, "read")?;
    connected.target.port(0).set_service_delay(DELAY);
    let started = Instant::now();
    connected.disk.read(PROBE, 4 * KIB)?;
    let took = started.elapsed();
    let timed = Sums::latency(controller, "read")?.since(&before);
    let latency = timed.get("total_ns");
    ensure!(
        (DELAY..=took).contains(&Duration::from_nanos(latency)),
        "{latency} ns were counted for a read that took {took:?}"
    );
    let fits = |bound: u64| (latency + 1..=latency + latency / 4).contains(&bound);
    ensure!(
        matches!(timed.buckets()[..], [(bound, 1)] if fits(bound)),
        "the wrong bucket in {timed:?}"
    );

    // Without the block layer's time stamp, a read is counted but not timed.
    sysfs::write(controller.path(1)?.directory.join("queue/iostats"), 0)?;
    let counters = Sums::counters(controller)?;
    connected.disk.read(PROBE, 4 * KIB)?;
    let reads = Sums::counters(controller)?.since(&counters);
    reads.expect(&[("reads", 1)])?;
    let timed = Sums::latency(controller, "read")?.since(&before);
    timed.expect(&[("total_ns", latency)])
}

/// A direct read of more pages than one bio holds is submitted under a plug.
fn batches_share_a_send(setup: Setup) -> Result<()> {
    let config = ControllerConfig {
        mdts: 4,
        ..TestTarget::config()
    };
    let connected = connect_quiet(TestTarget::configured(setup, 1, config)?, "nr_io_queues=1")?;
    // `schedule()` flushes the plug, so a read that sleeps while it is submitted needs more sends.
    let mut counts = Vec::new();
    for _ in 0..10 {
        let before = Sums::counters(connected.a())?;
        connected.disk.read(0, 1280 * KIB)?;
        let counted = Sums::counters(connected.a())?.since(&before);
        if counted.get("reads") >= 20 && (1..=4).contains(&counted.get("sends")) {
            return Ok(());
        }
        counts.push(counted);
    }
    bail!("twenty commands never went in four sends: {counts:?}")
}

/// No counter goes back, and nothing breaks, while the queues come and go under a reader.
fn reading_through_resets(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let (controller, finished) = (connected.a(), AtomicBool::new(false));
    let watch = || -> Result<u64> {
        let mut reads = 0;
        while !finished.load(Relaxed) {
            match Sums::counters(controller) {
                Ok(now) => {
                    ensure!(now.get("reads") >= reads, "{reads} reads became {now:?}");
                    reads = now.get("reads");
                }
                Err(_) if !controller.is("live") => {}
                Err(error) => return Err(error),
            }
            sleep(millis(2));
        }
        Ok(reads)
    };
    let disturb = || -> Result<()> {
        for _ in 0..2 {
            connected.disk.exercise()?;
            controller.reset()?;
        }
        controller.delete().map(drop)
    };
    std::thread::scope(|scope| {
        let watcher = scope.spawn(watch);
        let disturbed = disturb();
        finished.store(true, Relaxed);
        let reads = watcher.join().ok().context("the reader panicked")??;
        ensure!(reads != 0, "the reader saw no read");
        disturbed
    })
}

fn open_file_holds_module(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let controller = target.connect(0, "")?;
    let mut file = File::open(debugfs(controller, "queues"))?;
    controller.delete()?;
    let read = file.read(&mut [0; 64]);
    fabrics::expect_errno(read, rustix::io::Errno::IO)?;
    wait::until("the file to be the module's only user", || {
        sysfs::number("/sys/module/nvmeof/refcnt").is_ok_and(|users| users == 1)
    })?;
    let unloaded = command::attempt("rmmod nvmeof")?.status.success();
    ensure!(!unloaded, "the module went from under an open file");
    drop(file);
    Driver::Rust.unload()?;
    ensure!(
        !std::path::Path::new("/sys/kernel/debug/nvmeof").exists(),
        "the module has left its directory"
    );
    Ok(())
}
