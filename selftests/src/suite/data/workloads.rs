// SPDX-License-Identifier: GPL-2.0

//! fio with verification, on the raw disk and on file systems.

use std::fs;

use crate::host::fio;
use crate::suite::prelude::*;
use crate::system::stack::FileSystem;

/// Concurrent jobs that between them cover 512 B to 4 MiB. Each stays within 16 MiB.
const JOBS: [(&str, &str); 5] = [
    ("sector", "--bs=512 --size=128k --iodepth=32"),
    ("small", "--bsrange=512-32k --size=2m --iodepth=16"),
    ("medium", "--bsrange=32k-1m --size=6m --iodepth=4"),
    ("large", "--bs=4m --size=8m --iodepth=2"),
    (
        "buffered",
        "--bs=64k --size=2m --direct=0 --ioengine=psync --end_fsync=1",
    ),
];
const DIRECT_WRITES: &str = "--rw=randwrite --direct=1 --ioengine=libaio";

pub(super) fn register(tests: &mut Registry) {
    tests.ours("polled", polled);
    for (name, options) in [("", ""), ("_digests", DIGESTS)] {
        let add = if options.is_empty() {
            Registry::both
        } else {
            Registry::tcp_both
        };
        let workloads = [
            ("raw", None),
            ("ext4", Some(FileSystem::Ext4)),
            ("xfs", Some(FileSystem::Xfs)),
        ];
        for (kind, file_system) in workloads {
            let body = move |setup| match file_system {
                None => raw(setup, options),
                Some(file_system) => files(setup, options, file_system),
            };
            add(tests, &format!("fio_{kind}{name}"), body).limit_secs(180);
        }
    }
    tests.both("full_queues", full_queues);
    tests.ours("ext4_remount", ext4_remount).debug();
}

fn connect(setup: Setup, options: &str) -> Result<ConnectedDisk> {
    // The smallest size that mkfs.xfs accepts is 300 MiB.
    let volume = Volume::new(1).with_size(320 * MIB).with_block_size(512);
    let config = ControllerConfig {
        mdts: 10,
        ..TestTarget::config()
    };
    ConnectedDisk::on(TestTarget::configured(setup, 1, config)?, volume, options)
}

fn raw(setup: Setup, options: &str) -> Result<()> {
    let connected = connect(setup, options)?;
    let mut line = format!(
        "{DIRECT_WRITES} --filename={}",
        connected.disk.node().display()
    );
    for (index, (name, job)) in JOBS.iter().enumerate() {
        line += &format!(" --name={name} --offset={}m {job}", 16 * index);
    }
    connected.expect_no_reconnect(|| fio(&line))
}

fn files(setup: Setup, options: &str, file_system: FileSystem) -> Result<()> {
    let connected = connect(setup, options)?;
    let node = connected.disk.node();
    connected.expect_no_reconnect(|| {
        file_system.make(&node)?;
        let mount = file_system.mount(&node)?;
        let mut line = format!("{DIRECT_WRITES} --directory={}", mount.point.display());
        for (name, job) in JOBS {
            line += &format!(" --name={name} {job}");
        }
        fio(&line)?;
        mount.unmount()?;
        file_system.check(&node)
    })
}

fn full_queues(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "queue_size=16,nr_io_queues=1")?;
    connected.expect_no_reconnect(|| {
        fio(&format!(
            "--name=deep --filename={} {DIRECT_WRITES} --bsrange=4k-32k --size=3m --numjobs=2 \
             --offset_increment=4m --iodepth=64 --iodepth_batch=32 --verify_backlog=64",
            connected.disk.node().display()
        ))
    })
}

/// What is written through one controller is there for the next.
fn ext4_remount(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let data = pattern(1, 300 * KIB + 1);
    FileSystem::Ext4.make(&connected.disk.node())?;
    let mount = FileSystem::Ext4.mount(&connected.disk.node())?;
    fs::write(mount.point.join("file"), &data)?;
    mount.unmount()?;
    connected.a().delete()?;

    connected.target.connect(0, "")?;
    let mount = FileSystem::Ext4.mount(&connected.volume.disk()?.node())?;
    expect_same(&fs::read(mount.point.join("file"))?, &data)?;
    mount.unmount()
}

/// Polled I/O takes the poll queue, and ends although its submitter never sleeps.
fn polled(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_io_queues=1,nr_poll_queues=1")?;
    let writes = CommandCounter::watching(&connected.target.hooks(), is_write);
    fio(&format!(
        "--name=polled --filename={} --ioengine=io_uring --hipri --direct=1 --rw=randwrite \
         --bs=4k --size=256k --iodepth=8",
        connected.disk.node().display()
    ))?;
    let queues = writes.queues();
    ensure!(queues.iter().eq(&[2]), "writes used queues {queues:?}");
    Ok(())
}
