// SPDX-License-Identifier: GPL-2.0

//! Discards that the block layer merges into one Dataset Management command of many ranges.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use nvmeof_passthrough::{run_together, BlockIo, Region};
use nvmeof_target::proto::opcode::cns;
use nvmeof_target::{Hook, Hooks, Kind};
use rustix::fs::{fallocate, FallocateFlags};

use crate::fixture::tls::{Hash, Key, Tlshd};
use crate::suite::prelude::*;
use crate::system::stack::FileSystem;

const BLOCK: usize = 4 * KIB;

/// The bytes in which the tests discard.
const AREA: Range<usize> = MIB..9 * MIB;

pub(super) fn register(tests: &mut Registry) {
    tests.both("merged_discards", |s| plain(s, "")).debug();
    tests.tcp_both("merged_discards_digests", |s| plain(s, DIGESTS));
    tests.tcp_both("merged_discards_tls", over_tls);
    tests.tcp("merged_discards_solicited", solicited);
    tests.ours("merged_discards_keep_dmrl", |s| limited(s, (5, 0, 0)));
    tests.ours("merged_discards_keep_dmrsl", |s| limited(s, (1, 3, 0)));
    tests.ours("merged_discards_keep_dmsl", |s| limited(s, (0, 6, 4)));
    tests.tcp("merged_discards_in_a_scheduler", in_a_scheduler);
    tests.ours("merged_discards_are_fenced", fenced).debug();
    tests.ours("merged_discards_meet_a_narrower_path", narrower_path);
    tests.tcp_both("merged_discards_of_fstrim", fstrim);
}

/// Ranges of one or two blocks with gaps between them, in no order.
fn holes(count: usize) -> Vec<Range<usize>> {
    let hole = |index: usize| {
        let start = AREA.start + 3 * index * BLOCK;
        start..start + (1 + index % 2) * BLOCK
    };
    let mut holes: Vec<_> = (0..count).map(hole).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut holes);
    holes
}

fn discards_of(holes: &[Range<usize>]) -> Vec<BlockIo> {
    let discard = |hole: &Range<usize>| BlockIo::Discard(hole.start as u64..hole.end as u64);
    holes.iter().map(discard).collect()
}

fn start(disk: &Disk, ios: Vec<BlockIo>) -> Task<io::Result<()>> {
    let disk = disk.clone();
    Task::spawn(move || run_together(disk.file(), &ios))
}

/// Fills [`AREA`], and gives what it is to hold once `holes` have been discarded.
fn fill(connected: &ConnectedDisk, holes: &[Range<usize>]) -> Result<Vec<u8>> {
    connected.wait_for_partition_scan()?;
    let mut data = pattern(1, AREA.len());
    connected.volume.poke(AREA.start, &data)?;
    for hole in holes {
        data[hole.start - AREA.start..hole.end - AREA.start].fill(0);
    }
    Ok(data)
}

fn discard(connected: &ConnectedDisk, holes: &[Range<usize>]) -> Result<()> {
    let wanted = fill(connected, holes)?;
    connected.expect_no_reconnect(|| {
        Ok(start(&connected.disk, discards_of(holes)).join("the discards")??)
    })?;
    connected.volume.expect(AREA.start, &wanted)
}

fn expect_merged(connected: &ConnectedDisk) -> Result<()> {
    discard(connected, &holes(600))?;
    // The block layer accounts for a request after it has woken the submitter.
    sleep(millis(100));
    let commands = connected.a().path(1)?.discards()?;
    observe(format!("600 ranges took {commands} commands"));
    // A submitter that sleeps flushes its plug, and so starts another command.
    ensure!((3..10).contains(&commands), "it took {commands} commands");
    Ok(())
}

fn plain(setup: Setup, options: &str) -> Result<()> {
    expect_merged(&ConnectedDisk::connect(setup, options)?)
}

/// A command with 256 ranges is larger than the page in which TLS stages a message.
fn over_tls(setup: Setup) -> Result<()> {
    let target = TestTarget::with_tls(setup, true)?;
    let (_key, _agent) = (Key::generate(&target, Hash::Sha256)?, Tlshd::start()?);
    let connected = ConnectedDisk::on(target, Volume::new(1), "tls,nr_io_queues=1")?;
    expect_merged(&connected)
}

/// Each R2T ends in the middle of a range.
fn solicited(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    (target.port(0)).configure(|port| (port.in_capsule_data, port.tcp.max_r2t) = (0, 1000))?;
    let r2ts = CommandCounter::r2ts(&target.hooks());
    expect_merged(&ConnectedDisk::on(target, Volume::new(1), DIGESTS)?)?;
    r2ts.expect_injected("an R2T")
}

fn is_discard(request: &Request) -> bool {
    request.kind() == Kind::Discard
}

/// The blocks in each range of a Dataset Management command.
fn lengths(request: &Request) -> Vec<u32> {
    let count = usize::from(request.command().cdw10.to_bytes()[0]) + 1;
    let length = |range: &[u8]| u32::from_le_bytes([range[4], range[5], range[6], range[7]]);
    request.data().chunks(16).take(count).map(length).collect()
}

/// A port that reports DMRL, DMRSL and DMSL, and notes the commands that it gets.
struct Limits {
    limits: (u8, u8, u8),
    commands: Arc<Mutex<Vec<Vec<u32>>>>,
    _hooks: (CommandCounter, Hook),
}

impl Limits {
    fn report(hooks: &Hooks, limits: (u8, u8, u8)) -> Self {
        let is_limits = |r: &Request| r.kind() == Kind::Identify(cns::COMMAND_SET_CONTROLLER);
        let edit = CommandCounter::editing(hooks, is_limits, move |id| {
            (id[3], id[4], id[8]) = limits;
        });
        let commands = Arc::new(Mutex::new(Vec::new()));
        let seen = commands.clone();
        let watch = hooks.on_command(move |request| {
            if let Some(mut seen) = seen.lock().ok().filter(|_| is_discard(request)) {
                seen.push(lengths(request));
            }
            Action::Pass
        });
        Self {
            limits,
            commands,
            _hooks: (edit, watch),
        }
    }

    /// Checks that every command has kept the limits, and that there were at most `most`.
    fn expect_kept(&self, most: usize) -> Result<()> {
        let commands = self.commands.lock().ok().context("a hook has panicked")?;
        let within = |value: u32, limit: u8| limit == 0 || value <= limit.into();
        let (dmrl, dmrsl, dmsl) = self.limits;
        for blocks in commands.iter() {
            ensure!(
                within(blocks.len() as u32, dmrl)
                    && blocks.iter().all(|length| within(*length, dmrsl))
                    && within(blocks.iter().sum(), dmsl),
                "ranges of {blocks:?} blocks break the limits {:?}",
                self.limits
            );
        }
        let count = commands.len();
        ensure!((1..=most).contains(&count), "it took {count} commands");
        Ok(())
    }
}

fn limited(setup: Setup, limits: (u8, u8, u8)) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let reported = Limits::report(&target.hooks(), limits);
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    let segments = connected.disk.attribute("queue/max_discard_segments");
    sysfs::expect(segments, if limits.0 == 0 { 256 } else { limits.0.into() })?;
    // Adjacent blocks are merged even where a command has one range.
    let adjacent = (0..18).map(|index| 2 * MIB + index * BLOCK..2 * MIB + (index + 1) * BLOCK);
    let all: Vec<_> = holes(20).into_iter().chain(adjacent).collect();
    discard(&connected, &all)?;
    reported.expect_kept(all.len() - 10)
}

/// The read parts two requests of three ranges, which mq-deadline then joins although DMRL is 4.
fn in_a_scheduler(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let reported = Limits::report(&target.hooks(), (4, 0, 0));
    let connected = ConnectedDisk::on(target, Volume::new(1), "")?;
    let holes = holes(6);
    let wanted = fill(&connected, &holes)?;
    let scheduler = connected.a().path(1)?.directory.join("queue/scheduler");
    sysfs::write(scheduler, "mq-deadline")?;
    let mut ios = discards_of(&holes);
    ios.insert(3, BlockIo::Read(PROBE as u64, Region::new(BLOCK)));
    start(&connected.disk, ios).join("the discards")??;
    connected.volume.expect(AREA.start, &wanted)?;
    reported.expect_kept(3)
}

/// The discard lands late. Writes to its ranges must land after it, and one between them at once.
fn fenced(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.a().shorten_fence(secs(3))?;
    let holes = holes(12);
    let mut wanted = fill(&connected, &holes)?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_discard);
    let discards = start(&connected.disk, discards_of(&holes));
    let late = held.caught()?;
    ensure!(lengths(&late).len() == holes.len(), "they were not merged");
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;

    let newer = pattern(2, BLOCK);
    let mut write = |offset: usize| {
        wanted[offset - AREA.start..][..BLOCK].copy_from_slice(&newer);
        connected.disk.start_write(offset, &newer)
    };
    let mut writes: Vec<_> = holes.iter().map(|hole| write(hole.end - BLOCK)).collect();
    write(AREA.start + 2 * BLOCK).finish(secs(1), "a write between the ranges")??;
    sleep(millis(500));
    let early = writes
        .iter_mut()
        .filter_map(|write| write.ends_within(millis(1)).then_some(()));
    let early = early.count();
    late.resume();
    ensure!(early == 0, "{early} writes passed the discard");
    discards.join("the discards")??;
    for write in writes {
        write.join("a write to a range")??;
    }
    connected.volume.expect(AREA.start, &wanted)
}

/// The path joins while the command is on its way, so the ranges were merged without its limits.
fn narrower_path(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 2)?;
    target.set_ana(1, 1, Ana::NonOptimized)?;
    let reported = Limits::report(&target.port(1).hooks(), (3, 8, 0));
    let volume = target.add(Volume::new(1))?;
    let mut connected = ConnectedDisk {
        controllers: vec![target.connect(0, "")?],
        disk: volume.disk()?,
        volume,
        target,
    };
    let mut holes = holes(30);
    holes.push(2 * MIB..2 * MIB + 20 * BLOCK);
    let wanted = fill(&connected, &holes)?;
    let held = HeldCommand::set(&connected.target.port(0).hooks(), is_discard);
    let discards = start(&connected.disk, discards_of(&holes));
    let lost = held.caught()?;
    ensure!(lengths(&lost).len() == holes.len(), "they were not merged");

    connected.controllers.push(connected.target.connect(1, "")?);
    connected.b().path(1)?.wait_for_ana("non-optimized")?;
    connected.shorten_fences()?;
    drop(lost);
    connected.target.set_port_up(0, false)?;
    discards.join("the discards")??;
    connected.volume.expect(AREA.start, &wanted)?;
    sysfs::expect(connected.disk.attribute("queue/max_discard_segments"), 3)?;
    reported.expect_kept(holes.len() + 3)
}

fn fstrim(setup: Setup) -> Result<()> {
    const HOLES: u64 = 2000;

    let volume = Volume::new(1).with_size(320 * MIB);
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, "")?;
    let (node, path) = (connected.disk.node(), connected.a().path(1)?);
    FileSystem::Xfs.make(&node)?;
    let mount = FileSystem::Xfs.mount(&node)?;
    let (file, block) = (File::create(mount.point.join("file"))?, BLOCK as u64);
    fallocate(&file, FallocateFlags::empty(), 0, 2 * HOLES * block)?;
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    (0..HOLES).try_for_each(|index| fallocate(&file, punch, 2 * index * block, block))?;
    file.sync_all()?;
    drop(file);

    let before = path.discards()?;
    command::run(&format!("fstrim {}", mount.point.display()))?;
    // XFS does not wait for the discards until it is unmounted.
    mount.unmount()?;
    let commands = path.discards()? - before;
    observe(format!("{HOLES} holes took {commands} commands"));
    ensure!((8..100).contains(&commands), "it took {commands} commands");
    FileSystem::Xfs.check(&node)
}
