// SPDX-License-Identifier: GPL-2.0

//! Reads and writes of awkward sizes and shapes, under each transport option.
//!
//! Each direction is checked against the medium, so that two mistakes cannot cancel out.

use std::io::{IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;

use nvmeof_target::{Command, Kind};
use rustix::io::{preadv, pwritev};

use crate::fixture::Transport;
use crate::host::Aligned;
use crate::suite::prelude::*;

/// On and around a page, the in-capsule data size, MAXH2CDATA and MDTS.
const SIZES: [usize; 12] = [
    512,
    4 * KIB - 512,
    4 * KIB,
    4 * KIB + 512,
    8 * KIB,
    16 * KIB,
    16 * KIB + 512,
    64 * KIB,
    128 * KIB,
    128 * KIB + 512,
    MIB + 512,
    4 * MIB,
];

pub(super) fn register(tests: &mut Registry) {
    let with = |options: &'static str| move |setup| sweep_with(setup, 512, options);
    tests.both("sizes", with("")).debug();
    tests.both("sizes_4k_blocks", |setup| sweep_with(setup, 4096, ""));
    tests.tcp_both("header_digest", with("hdr_digest"));
    tests.tcp_both("data_digest", with("data_digest"));
    tests.both("disable_sqflow", with("disable_sqflow"));
    tests
        .tcp_both(
            "disable_sqflow_digests",
            with("disable_sqflow,hdr_digest,data_digest"),
        )
        .debug();
    tests.both("write_queues", with("nr_write_queues=2,nr_poll_queues=1"));
    tests.ours("write_queues_take_the_writes", write_queues_take_the_writes);
    tests.tcp_both("ipv6", ipv6);
    tests
        .ours("small_pdus", |setup| small_pdus(setup, ""))
        .debug();
    tests.tcp("small_pdus_digests", |setup| small_pdus(setup, DIGESTS));
    tests.ours("short_writes_ride_in_the_capsule", in_capsule);
    tests.both("scattered_buffers", scattered_buffers).debug();
    tests.ours("a_queue_for_each_cpu", a_queue_for_each_cpu);
    tests.tcp("digests_need_stable_writes", stable_writes);
}

fn sweep_with(setup: Setup, block_size: u32, options: &str) -> Result<()> {
    let volume = Volume::new(1).with_block_size(block_size);
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, options)?;
    sysfs::expect(
        connected.disk.attribute("queue/logical_block_size"),
        block_size,
    )?;
    if connected.target.is_scriptable() {
        expect_negotiated(&connected.target, options)?;
    }
    sweep(&connected, scaled(4 * MIB, MIB))
}

/// Data would arrive just as well if the host had ignored `options`.
fn expect_negotiated(target: &TestTarget, options: &str) -> Result<()> {
    let digests = (
        options.contains("hdr_digest"),
        options.contains("data_digest"),
    );
    let queues = target.port(0).queues();
    for queue in &queues {
        let found = queue.digests();
        ensure!(
            (found.header, found.data) == digests,
            "{queue} has {found:?}"
        );
    }
    let mut connects = target.port(0).records();
    connects.retain(|record| matches!(record.kind, Kind::Connect(_)));
    ensure!(
        connects.len() == queues.len(),
        "{} Connects for {} queues",
        connects.len(),
        queues.len()
    );
    for connect in connects {
        let disabled = connect.command.cdw11.get() & Command::CONNECT_DISABLE_SQFLOW != 0;
        ensure!(
            disabled == options.contains("disable_sqflow"),
            "{:?} has the wrong CATTR",
            connect.kind
        );
    }
    Ok(())
}

pub(crate) fn sweep(connected: &ConnectedDisk, largest: usize) -> Result<()> {
    let block = connected.volume.block_size as usize;
    let sizes = SIZES
        .into_iter()
        .filter(|size| size % block == 0 && *size <= largest);
    connected.expect_no_reconnect(|| {
        sizes.into_iter().try_for_each(|size| {
            transfer(connected, 3 * block, size).with_context(|| format!("with {size} bytes"))
        })
    })
}

fn transfer(connected: &ConnectedDisk, offset: usize, size: usize) -> Result<()> {
    const MARGIN: usize = 512;
    let mut around = pattern(size as u64, size + 2 * MARGIN);
    connected.volume.poke(offset - MARGIN, &around)?;
    let middle = &mut around[MARGIN..MARGIN + size];
    connected.disk.expect(offset, middle)?;
    middle.reverse();
    connected.disk.write(offset, middle)?;
    connected.volume.expect(offset - MARGIN, &around)
}

fn write_queues_take_the_writes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1,nr_write_queues=1")?;
    let writes = CommandCounter::watching(&connected.target.hooks(), is_write);
    let reads = CommandCounter::watching(&connected.target.hooks(), is_read);
    connected.disk.exercise()?;
    let (writes, reads) = (writes.queues(), reads.queues());
    ensure!(
        writes.len() == 1 && reads.len() == 1 && writes != reads,
        "writes used queues {writes:?} and reads {reads:?}"
    );
    Ok(())
}

fn ipv6(setup: Setup) -> Result<()> {
    let mut target = TestTarget::new(setup, 0)?;
    target.add_port(std::net::Ipv6Addr::LOCALHOST.into())?;
    let connected = ConnectedDisk::on(target, Volume::new(1), "host_traddr=::1")?;
    let port = connected.target.address(0).port();
    let address = format!("traddr=::1,trsvcid={port},host_traddr=::1,src_addr=");
    let found = connected.a().get("address")?;
    ensure!(found.starts_with(&address), "the address is {found}");
    sweep(&connected, MIB)
}

/// No in-capsule data, several R2Ts for a write, several PDUs for an R2T and for a read.
fn small_pdus(setup: Setup, options: &str) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    target.port(0).configure(|port| {
        port.in_capsule_data = 0;
        port.tcp.max_h2c_data = 4100;
        port.tcp.max_r2t = 10_000;
        port.tcp.max_c2h_data = 3004;
    })?;
    let connected = ConnectedDisk::on(target, Volume::new(1).with_block_size(512), options)?;
    sweep(&connected, scaled(256 * KIB, 64 * KIB))
}

fn in_capsule(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let room = connected.target.port(0).config().in_capsule_data;
    let solicited = CommandCounter::r2ts(&connected.target.hooks());
    connected.disk.write(0, &pattern(1, room))?;
    ensure!(
        solicited.count() == 0,
        "a write of {room} bytes waited for an R2T"
    );
    connected.disk.write(0, &pattern(2, room + 4 * KIB))?;
    ensure!(
        solicited.count() == 1,
        "a longer write had {} R2Ts",
        solicited.count()
    );
    Ok(())
}

/// Buffers that start in mid-page, and commands made of many small segments.
fn scattered_buffers(setup: Setup) -> Result<()> {
    const STRIDE: usize = 5 * KIB;
    const PIECE: usize = 1536;
    let volume = Volume::new(1).with_block_size(512);
    let options = match setup.transport {
        Transport::Tcp => DIGESTS,
        Transport::Rxe | Transport::Siw => "",
    };
    let connected = ConnectedDisk::on(TestTarget::new(setup, 1)?, volume, options)?;
    let file = connected.disk.file();
    for pieces in [3, scaled(300, 40)] {
        let mut memory = Aligned::copy_of(&pattern(pieces as u64, pieces * STRIDE));
        let parts = || memory.chunks(STRIDE).map(|chunk| &chunk[512..512 + PIECE]);
        let joined: Vec<u8> = parts().flatten().copied().collect();
        let written = pwritev(file, &parts().map(IoSlice::new).collect::<Vec<_>>(), 512)?;
        ensure!(written == joined.len(), "a short write");
        connected.volume.expect(512, &joined)?;

        let before = memory.to_vec();
        let mut slices: Vec<_> = memory
            .chunks_mut(STRIDE)
            .map(|chunk| IoSliceMut::new(&mut chunk[512..512 + PIECE]))
            .collect();
        slices.iter_mut().for_each(|slice| slice.fill(0));
        preadv(file, &mut slices, 512)?;
        expect_same(&memory, &before)?;

        file.write_all_at(&memory[512..], 0)?;
        connected.volume.expect(0, &memory[512..])?;
    }
    Ok(())
}

fn a_queue_for_each_cpu(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let writes = CommandCounter::watching(&connected.target.hooks(), is_write);
    for cpu in 0..machine::cpus() {
        machine::pin_to(cpu)?;
        connected.disk.exercise()?;
    }
    let used = writes.queues();
    ensure!(
        used.len() == machine::cpus(),
        "{} CPUs used queues {used:?}",
        machine::cpus()
    );
    Ok(())
}

fn stable_writes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "data_digest")?;
    sysfs::expect(
        connected.a().path(1)?.directory.join("queue/stable_writes"),
        1,
    )?;
    sysfs::expect(connected.disk.attribute("queue/stable_writes"), 1)
}
