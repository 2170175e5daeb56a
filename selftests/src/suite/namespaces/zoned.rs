// SPDX-License-Identifier: GPL-2.0

//! Zoned namespaces.

use std::fs;

use nvmeof_target::{Kind, Metadata, Zones};

use super::{add_configured, connect, target_with, wait_for_line};
use crate::fixture::null_blk;
use crate::host::fio;
use crate::suite::prelude::*;
use crate::system::scratch;

pub(super) const BLOCK: usize = 4 * KIB;
pub(super) const ZONE: usize = MIB;
const ZONES: usize = 16;

pub(super) fn register(tests: &mut Registry) {
    tests.both("zone_management", management).debug();
    tests.both("zone_writes_keep_their_order", ordered_writes);
    tests.ours("zone_writes_fail_over", failover).debug();
    tests
        .tcp("zone_write_meets_a_narrower_path", narrower_path)
        .debug();
    tests
        .ours("zone_write_that_landed_succeeds", landed_write)
        .debug();
    tests.both("zone_append", append);
    tests
        .tcp("zone_append_is_never_replayed", lost_append)
        .debug();
    tests.ours("zone_reports_are_checked", bad_reports);
    tests.ours("zones_change", resized);
}

fn connect_zoned(setup: Setup, paths: usize, metadata: Option<Metadata>) -> Result<ConnectedDisk> {
    let target = target_with(setup, paths)?;
    let volume = match setup.backend {
        Backend::Nvmet => target.add(Volume::on_device(null_blk::zoned(ZONES, ZONE)?))?,
        Backend::Userspace => add_configured(&target, Volume::new(1), |namespace| {
            namespace.zones = Some(Zones::new((ZONE / BLOCK) as u64));
            namespace.metadata = metadata;
        })?,
    };
    connect(target, volume, "")
}

fn blkzone(disk: &Disk, action: &str, zone: usize) -> Result<String> {
    let (sector, node) = (zone * ZONE / 512, disk.node());
    command::run(&format!(
        "blkzone {action} -o {sector} -c 1 {}",
        node.display()
    ))
}

/// `state` is as blkzone abbreviates it.
fn expect_zone(disk: &Disk, zone: usize, state: &str, written: usize) -> Result<()> {
    let report = blkzone(disk, "report", zone)?;
    let wanted = [
        format!("start: {:#011x},", zone * ZONE / 512),
        format!("wptr {:#08x} ", written / 512),
        format!("({state})"),
    ];
    ensure!(
        wanted.iter().all(|part| report.contains(part)),
        "expected {wanted:?} in {report:?}"
    );
    Ok(())
}

fn management(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 1, None)?;
    let disk = &connected.disk;
    sysfs::expect(disk.attribute("queue/zoned"), "host-managed")?;
    sysfs::expect(disk.attribute("queue/nr_zones"), ZONES)?;
    sysfs::expect(disk.attribute("queue/chunk_sectors"), ZONE / 512)?;
    let data = pattern(1, 2 * BLOCK);
    disk.write(ZONE, &data)?;
    ensure!(disk.write(ZONE, &data).is_err(), "a zone was overwritten");
    disk.expect(ZONE, &data)?;
    expect_zone(disk, 1, "oi", data.len())?;
    for (action, state, written) in [
        ("close", "cl", data.len()),
        ("open", "oe", data.len()),
        ("finish", "fu", ZONE),
        ("reset", "em", 0),
    ] {
        blkzone(disk, action, 1)?;
        expect_zone(disk, 1, state, written)?;
    }
    disk.write(ZONE, &data)?;
    disk.write(15 * ZONE, &data)?;
    command::run(&format!("blkzone reset {}", disk.node().display()))?;
    let report = command::run(&format!("blkzone report {}", disk.node().display()))?;
    ensure!(
        report.matches("(em)").count() == ZONES,
        "after a reset of all: {report}"
    );
    Ok(())
}

/// Round-robin sends each write down another path, and some are split at a zone boundary or at
/// `max_sectors_kb`.
fn ordered_writes(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 2, None)?;
    connected.set_ana(1, Ana::Optimized)?;
    connected.a().set_policy("round-robin")?;
    let data = pattern(1, 2 * ZONE + BLOCK);
    sysfs::write(connected.disk.attribute("queue/max_sectors_kb"), 96)?;
    connected.disk.write(8 * ZONE, &data)?;
    connected.disk.expect(8 * ZONE, &data)?;
    fio(&format!(
        "--name=zones --filename={} --direct=1 --zonemode=zbd --ioengine=libaio --iodepth=16 \
         --rw=write --bs=64k --size=2m",
        connected.disk.node().display()
    ))
}

/// The writes behind one that is retried, and then lost, wait for it. Another zone does not.
fn failover(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 2, None)?;
    connected.shorten_fences()?;
    sysfs::write(connected.disk.attribute("queue/max_sectors_kb"), 8)?;
    let retry = CommandCounter::once(
        &connected.target.hooks(),
        is_probe_write,
        Action::Fail(RETRYABLE),
    );
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    let data = pattern(1, 64 * KIB);
    let write = connected.disk.start_write(PROBE, &data);
    drop(held.caught()?);
    retry.expect_injected("the retryable error")?;
    connected
        .disk
        .start_write(0, &data)
        .join("a write to another zone")??;
    connected.target.set_port_up(0, false)?;
    write.join("the write")??;
    connected.volume.expect(PROBE, &data)?;
    let records = connected.target.userspace_target().records();
    let mut writes = records.iter().filter(|record| record.kind == Kind::Write);
    ensure!(
        writes.all(|record| record.status.is_success()),
        "a write came out of turn"
    );

    // Writes that wait for their turn fail with the last path, and do not keep the disk.
    let held = HeldCommand::set(&connected.target.hooks(), is_write);
    let write = connected.disk.start_write(2 * ZONE, &data);
    drop(held.caught()?);
    Controller::delete_together(&connected.controllers);
    ensure!(
        write.join("the write")?.is_err(),
        "a write succeeded with no path"
    );
    wait::until("the disk to go", || !connected.disk.exists())
}

/// The write no longer fits one command, and its pieces must not overtake the first.
fn narrower_path(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 2, Some(Metadata::new(8, 1)))?;
    connected.shorten_fences()?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_probe_write);
    let data = pattern(1, 64 * KIB);
    let write = connected.disk.start_write(PROBE, &data);
    drop(held.caught()?);

    connected
        .target
        .subsystem()
        .configure(|config| config.mdts = 2)?;
    connected.b().reset()?;
    wait::until("the disk to narrow", || {
        sysfs::expect(connected.disk.attribute("queue/max_sectors_kb"), 12).is_ok()
    })?;
    let hooks = connected.target.port(1).hooks();
    let slow = CommandCounter::once(&hooks, is_probe_write, Action::Delay(millis(300)));
    connected.target.set_port_up(0, false)?;
    write.join("the write")??;
    slow.expect_injected("the delay of the first piece")?;
    connected.disk.expect(PROBE, &data)
}

/// User space cannot submit `REQ_OP_ZONE_APPEND`. So nvmet exports the disk, and turns a Zone
/// Append command into one.
pub(super) struct Appender(ConnectedDisk);

impl Appender {
    pub(super) fn new(disk: &Disk) -> Result<Self> {
        let setup = Setup {
            backend: Backend::Nvmet,
            ..Setup::DEFAULT
        };
        ConnectedDisk::on(
            TestTarget::new(setup, 1)?,
            Volume::on_device(disk.node()),
            "nr_io_queues=1",
        )
        .map(Self)
    }

    /// Makes nvmet close the disk.
    pub(super) fn close(self) -> Result<()> {
        self.0.target.remove(&self.0.volume)
    }

    /// Returns the offset at which the data is, or `None` if the append has failed.
    fn append(&self, zone: usize, data: &[u8]) -> Result<Option<usize>> {
        let file = scratch::path("append");
        fs::write(&file, data)?;
        let output = command::attempt(&format!(
            "nvme zns zone-append {} --zslba={} --data-size={} --data={}",
            self.0.disk.node().display(),
            zone * ZONE / BLOCK,
            data.len(),
            file.display()
        ))?;
        let text = command::text(&output);
        match text.split_once("appended data to LBA ") {
            Some((_, block)) => Ok(Some(usize::from_str_radix(block, 16)? * BLOCK)),
            None if text.contains("NVMe status") => Ok(None),
            None => bail!("nvme-cli printed {text:?}"),
        }
    }

    pub(super) fn expect(&self, zone: usize, data: &[u8], offset: Option<usize>) -> Result<()> {
        let found = self.append(zone, data)?;
        ensure!(
            found == offset,
            "the append went to {found:?}, not {offset:?}"
        );
        Ok(())
    }
}

fn append(setup: Setup) -> Result<()> {
    // On our target the namespace has protection information, whose reference tags an append
    // remaps.
    let connected = connect_zoned(setup, 1, Some(Metadata::new(8, 1)))?;
    let appender = Appender::new(&connected.disk)?;
    let data = pattern(1, 12 * BLOCK);
    connected.disk.write(3 * ZONE, &data[..BLOCK])?;
    appender.expect(3, &data[BLOCK..2 * BLOCK], Some(3 * ZONE + BLOCK))?;
    appender.expect(3, &data[2 * BLOCK..], Some(3 * ZONE + 2 * BLOCK))?;
    connected.disk.expect(3 * ZONE, &data)?;
    connected.disk.write(3 * ZONE + data.len(), &data)?;
    expect_zone(&connected.disk, 3, "oi", 2 * data.len())
}

/// The connection drops before one write has run, and after another has.
fn landed_write(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 1, None)?;
    connected.shorten_fences()?;
    let (hooks, data) = (connected.target.hooks(), pattern(1, 6 * BLOCK));
    let (first, rest) = data.split_at(2 * BLOCK);
    let loss = CommandCounter::once(&hooks, is_write, Action::Disconnect);
    connected
        .disk
        .start_write(ZONE, first)
        .join("the lost write")??;
    loss.expect_injected("the loss")?;

    let writes = CommandCounter::watching(&hooks, is_write);
    let _loss = hooks.on_reply(|request, _| when(is_write(request), Action::Disconnect));
    let write = connected.disk.start_write(ZONE + first.len(), rest);
    write.join("the write that landed")??;
    ensure!(writes.count() == 1, "it was sent {} times", writes.count());
    expect_zone(&connected.disk, 1, "oi", data.len())?;
    connected.disk.expect(ZONE, &data)
}

pub(super) fn is_append(request: &Request) -> bool {
    request.kind() == Kind::Append
}

fn lost_append(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 2, None)?;
    let fence = secs(2);
    connected.a().shorten_fence(fence)?;
    let (appender, hooks) = (Appender::new(&connected.disk)?, connected.target.hooks());
    let data = pattern(1, BLOCK);
    connected.disk.write(ZONE, &data)?;

    // One that has certainly not run is sent again.
    let refusal = CommandCounter::once(&hooks, is_append, Action::Fail(Status::ANA_TRANSITION));
    appender.expect(1, &data, Some(ZONE + BLOCK))?;
    refusal.expect_injected("the ANA error")?;
    connected.a().path(1)?.wait_for_ana("optimized")?;

    let elsewhere = hooks.on_reply(|request, reply| {
        reply.result += u64::from(is_append(request)) * (ZONE / BLOCK) as u64;
        Action::Pass
    });
    appender
        .expect(1, &data, None)
        .context("an append outside its zone")?;
    drop(elsewhere);

    let appends = CommandCounter::watching(&hooks, is_append);
    let _loss = hooks.on_reply(|request, _| when(is_append(request), Action::Disconnect));
    appender.expect(1, &data, None).context("a lost append")?;
    let times = appends.times();
    ensure!(
        times.len() == 1,
        "the append was sent {} times",
        times.len()
    );
    ensure!(
        times[0].elapsed() + millis(20) >= fence,
        "it failed before the fence had ended"
    );
    expect_zone(&connected.disk, 1, "oi", 4 * BLOCK)
}

fn is_report(request: &Request) -> bool {
    request.kind() == Kind::ReportZones
}

/// The first zone's descriptor starts at byte 64.
const BAD_REPORTS: &[(&str, usize, u8)] = &[
    ("no zone", 0, 0),
    ("unknown type", 64, 1),
    ("unknown state", 65, 0x70),
    ("capacity", 79, 0xff),
    ("out of place", 87, 0x80),
    ("write pointer", 95, 0xff),
];

fn bad_reports(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 1, None)?;
    let (hooks, mut log) = (connected.target.hooks(), KernelLog::from_now()?);
    for &(complaint, offset, value) in BAD_REPORTS {
        let _fault = CommandCounter::editing(&hooks, is_report, move |data| data[offset] = value);
        ensure!(
            blkzone(&connected.disk, "report", 0).is_err(),
            "accepted: {complaint}"
        );
        wait_for_line(&mut log, complaint)?;
    }
    // A count beyond the data, and one zone at a time.
    for count in [u64::MAX, 1] {
        let _fault = CommandCounter::editing(&hooks, is_report, move |data| {
            data[..8].copy_from_slice(&count.to_le_bytes());
        });
        let report = command::run(&format!(
            "blkzone report {}",
            connected.disk.node().display()
        ))?;
        ensure!(
            report.lines().count() == ZONES,
            "with a count of {count}: {report}"
        );
    }

    // A disk appears only once its zones make sense.
    let fault = CommandCounter::editing(&hooks, is_report, |data| data[65] = 0);
    let mut second = connected
        .target
        .subsystem()
        .namespace(1)
        .context("no namespace")?;
    let volume = Volume::new(2);
    second.identity.uuid = volume.uuid;
    connected.target.subsystem().add_namespace(2, second)?;
    wait_for_line(&mut log, "cannot use the zones")?;
    ensure!(!volume.has_disk(), "a disk with bad zones appeared");
    drop(fault);
    connected.a().set("rescan_controller", 1)?;
    sysfs::expect(volume.disk()?.attribute("queue/nr_zones"), ZONES)
}

/// The block layer's table of zones must never be smaller than the disk.
fn resized(setup: Setup) -> Result<()> {
    let connected = connect_zoned(setup, 2, None)?;
    let volume = connected.volume.clone().with_size(2 * ZONES * ZONE);
    connected.target.resize(&volume)?;
    wait::until("the old disk to go", || !connected.disk.exists())?;
    let disk = volume.disk()?;
    sysfs::expect(disk.attribute("queue/nr_zones"), 2 * ZONES)?;
    wait::until("both paths", || {
        sysfs::list(disk.attribute("multipath")).len() == 2
    })?;
    disk.write(31 * ZONE, &[1; BLOCK])?;
    expect_zone(&disk, 31, "oi", BLOCK)
}
