// SPDX-License-Identifier: GPL-2.0

//! Bounce buffers and memory regions run out. I/O waits for them, but not for ever.

use nvmeof_passthrough::{Abi, Form};
use rustix::io::Errno;

use super::Tests;
use crate::fixture::Transport;
use crate::host::fabrics::expect_errno;
use crate::host::fio;
use crate::suite::passthrough::{generic, write_of};
use crate::suite::prelude::*;
use crate::system::dma;

pub(super) const TESTS: Tests = &[
    ("few_bounce_buffers", few_bounce_buffers),
    ("bounce_buffers_return", bounce_buffers_return),
    ("no_bounce_buffers_fails", no_bounce_buffers_fails),
    ("no_bounce_buffers_fails_over", no_bounce_buffers_fails_over),
    (
        "no_bounce_buffers_on_any_path",
        no_bounce_buffers_on_any_path,
    ),
    ("no_bounce_buffers_for_a_user", no_bounce_buffers_for_a_user),
    ("no_bounce_buffers_to_connect", no_bounce_buffers_to_connect),
    ("regions_for_one_queue", regions_for_one_queue),
    ("no_regions_to_connect", no_regions_to_connect),
    ("no_regions_to_reconnect", no_regions_to_reconnect),
];

const IO_TIMEOUT: Duration = secs(2);
const MAX_RETRIES: u32 = 1;
/// What the driver may add to a timeout on a busy machine.
const SLACK: Duration = secs(3);

fn connect(target: TestTarget, options: &str) -> Result<ConnectedDisk> {
    Driver::current().set("io_timeout", IO_TIMEOUT.as_secs())?;
    Driver::current().set("max_retries", MAX_RETRIES)?;
    let connected = match target.port_count() {
        1 => ConnectedDisk::on(target, Volume::new(1), options)?,
        _ => ConnectedDisk::standby_on(target, options)?,
    };
    connected.wait_for_partition_scan()?;
    Ok(connected)
}

/// Gives the result of `task`, which must take `time`.
fn after<T: Send + 'static>(time: Duration, task: Task<T>, what: &str) -> Result<T> {
    let (result, took) = task.finish_timed(time + SLACK, what)?;
    ensure!(took >= time, "{what} ended after only {took:.1?}");
    Ok(result)
}

/// There is room for a quarter of what is submitted.
fn few_bounce_buffers(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let job = format!(
        "--name=short --filename={} --rw=randwrite --direct=1 --ioengine=libaio --bs=64k \
         --size=4m --iodepth=16 --iodepth_batch=16",
        connected.disk.node().display()
    );
    connected.expect_no_reconnect(|| dma::with_bounce_buffers(1, || fio(&job)))
}

/// One timeout passes, and no more.
fn bounce_buffers_return(setup: Setup) -> Result<()> {
    let connected = connect(TestTarget::new(setup, 1)?, "")?;
    Driver::current().set("max_retries", 5)?;
    let (old, new) = (connected.fill_probe(8 * KIB)?, pattern(1, 32 * KIB));
    connected.expect_no_reconnect(|| {
        let (read, write) = dma::with_bounce_buffers(0, || {
            let mut read = connected.disk.start_read(PROBE, old.len());
            let mut write = connected.disk.start_write(0, &new);
            let has_ended = read.ends_within(IO_TIMEOUT * 3 / 2) || write.ends_within(secs(0));
            ensure!(!has_ended, "I/O did not wait for bounce buffers");
            Ok((read, write))
        })?;
        expect_same(&read.join("the read")??, &old)?;
        write.join("the write")??;
        connected.volume.expect(0, &new)
    })
}

fn no_bounce_buffers_fails(setup: Setup) -> Result<()> {
    let connected = connect(TestTarget::new(setup, 1)?, "")?;
    let (old, time) = (
        connected.fill_probe(4 * KIB)?,
        IO_TIMEOUT * (MAX_RETRIES + 1),
    );
    connected.expect_no_reconnect(|| {
        dma::with_bounce_buffers(0, || {
            let read = connected.disk.start_read(0, 4 * KIB);
            let write = connected.disk.start_write(PROBE, &pattern(1, old.len()));
            expect_errno(after(time, read, "the read")?, Errno::IO)?;
            expect_errno(after(time, write, "the write")?, Errno::IO)
        })?;
        connected.disk.expect(PROBE, &old)?;
        connected.disk.exercise()
    })
}

/// The other path is over TCP, and later I/O goes straight to it.
fn no_bounce_buffers_fails_over(setup: Setup) -> Result<()> {
    let mut target = TestTarget::new(setup, 1)?;
    target.add_port_over(Transport::Tcp)?;
    let (connected, data) = (connect(target, "")?, pattern(1, 32 * KIB));
    dma::with_bounce_buffers(0, || {
        let write = connected.disk.start_write(PROBE, &data);
        after(IO_TIMEOUT, write, "the write")??;
        connected.volume.expect(PROBE, &data)?;
        let read = connected.disk.start_read(PROBE, data.len());
        expect_same(&read.finish(IO_TIMEOUT, "the next read")??, &data)
    })
}

/// The read times out on the first path, and then uses up its retries on the second.
fn no_bounce_buffers_on_any_path(setup: Setup) -> Result<()> {
    let connected = connect(TestTarget::new(setup, 2)?, "")?;
    dma::with_bounce_buffers(0, || {
        let read = connected.disk.start_read(PROBE, 4 * KIB);
        let time = IO_TIMEOUT * (MAX_RETRIES + 2);
        expect_errno(after(time, read, "the read")?, Errno::IO)
    })?;
    connected.disk.exercise()
}

fn no_bounce_buffers_for_a_user(setup: Setup) -> Result<()> {
    let connected = connect(TestTarget::new(setup, 1)?, "")?;
    let (node, old) = (generic(&connected)?, connected.fill_probe(4 * KIB)?);
    dma::with_bounce_buffers(0, || {
        let order = write_of(&pattern(1, old.len()));
        let write = Task::spawn(move || order.run(&node, Form::Io, Abi::Native));
        expect_errno(after(IO_TIMEOUT, write, "the command")?, Errno::AGAIN)
    })?;
    connected.disk.expect(PROBE, &old)
}

/// The admin queue fits, and no I/O queue does.
fn no_bounce_buffers_to_connect(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    dma::with_bounce_buffers(1, || {
        fabrics::expect_refusal(&target.options(0, ""), Errno::NOMEM)
    })?;
    ConnectedDisk::on(target, Volume::new(1), "")?
        .disk
        .exercise()
}

/// After a reset the two hardware queues share one queue, which is too short for them.
fn regions_for_one_queue(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=2,queue_size=16")?;
    dma::set("max_regions", dma::count("regions")? - 1)?;
    connected.a().reset()?;
    let writes = CommandCounter::watching(&connected.target.hooks(), is_write);
    connected.expect_no_reconnect(|| {
        fio(&format!(
            "--name=shared --filename={} --rw=randwrite --direct=1 --ioengine=libaio --bs=16k \
             --size=1m --numjobs=2 --offset_increment=4m --iodepth=15 --iodepth_batch=15 \
             --cpus_allowed=0,{} --cpus_allowed_policy=split",
            connected.disk.node().display(),
            machine::cpus() - 1
        ))
    })?;
    let queues = writes.queues();
    ensure!(queues.iter().eq(&[1]), "writes used queues {queues:?}");
    Ok(())
}

/// They run out in the admin queue, and then in the first I/O queue.
fn no_regions_to_connect(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    [10, 40].into_iter().try_for_each(|count| {
        dma::set("max_regions", count)?;
        fabrics::expect_refusal(&target.options(0, ""), Errno::NOMEM)
    })
}

fn no_regions_to_reconnect(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1,fast_io_fail_tmo=3")?;
    connected.wait_for_partition_scan()?;
    dma::set("max_regions", 40)?;
    connected.target.set_port_up(0, false)?;
    connected.a().wait_for("connecting")?;
    connected.target.set_port_up(0, true)?;
    let read = connected.disk.start_read(PROBE, 4 * KIB);
    expect_errno(read.finish(secs(3) + SLACK, "the read")?, Errno::IO)?;
    dma::set("max_regions", u32::MAX.into())?;
    connected.a().wait_for("live")?;
    connected.disk.exercise()
}
