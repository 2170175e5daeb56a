// SPDX-License-Identifier: GPL-2.0

//! Disks and their paths, and direct I/O to them.

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{bail, ensure, Context, Result};
use rustix::fs::OFlags;

use crate::system::sysfs;
use crate::system::wait::{self, Task};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
const PAGE: usize = 4 * KIB;

/// Bytes that depend on `seed` and on their position.
pub(crate) fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Compares two buffers without printing all of them.
pub(crate) fn expect_same(found: &[u8], wanted: &[u8]) -> Result<()> {
    if found == wanted {
        return Ok(());
    }
    match found.iter().zip(wanted).position(|(a, b)| a != b) {
        Some(at) => bail!(
            "wrong data: byte {at} of {} is {:#04x}, not {:#04x}",
            wanted.len(),
            found[at],
            wanted[at]
        ),
        None => bail!("got {} bytes, not {}", found.len(), wanted.len()),
    }
}

/// A buffer that starts on a page boundary.
pub(crate) struct Aligned {
    storage: Vec<u8>,
    start: usize,
}

impl Aligned {
    pub(crate) fn filled(byte: u8, length: usize) -> Self {
        let mut storage = vec![byte; length + PAGE];
        let start = storage.as_ptr().align_offset(PAGE);
        storage.truncate(start + length);
        Self { storage, start }
    }

    pub(crate) fn copy_of(data: &[u8]) -> Self {
        let mut buffer = Self::filled(0, data.len());
        buffer.copy_from_slice(data);
        buffer
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

/// A block device, open for direct I/O.
#[derive(Clone)]
pub(crate) struct Disk {
    pub(crate) name: String,
    file: Arc<File>,
}

impl Disk {
    /// Waits until the device `name` can be opened.
    pub(crate) fn open(name: &str) -> Result<Self> {
        wait::for_value(&format!("/dev/{name}"), || {
            Self::open_with(name, OFlags::empty()).ok()
        })
    }

    pub(crate) fn open_with(name: &str, flags: OFlags) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .custom_flags((flags | OFlags::DIRECT).bits() as i32)
            .open(format!("/dev/{name}"))?;
        Ok(Self {
            name: name.into(),
            file: Arc::new(file),
        })
    }

    /// The names of the disks, not paths, whose `wwid` is this.
    pub(crate) fn with_wwid(wwid: &str) -> Vec<String> {
        let mut names = sysfs::list("/sys/block");
        names.retain(|name| {
            name.starts_with("nvme")
                && !name.contains('c')
                && sysfs::read(format!("/sys/block/{name}/wwid")).is_ok_and(|id| id == wwid)
        });
        names
    }

    pub(crate) fn node(&self) -> PathBuf {
        format!("/dev/{}", self.name).into()
    }

    pub(crate) fn attribute(&self, name: &str) -> PathBuf {
        format!("/sys/class/block/{}/{name}", self.name).into()
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn exists(&self) -> bool {
        self.attribute("size").exists()
    }

    pub(crate) fn size(&self) -> Result<usize> {
        Ok(sysfs::number(self.attribute("size"))? as usize * 512)
    }

    pub(crate) fn read(&self, offset: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut buffer = Aligned::filled(0xa5, length);
        self.file.read_exact_at(&mut buffer, offset as u64)?;
        Ok(buffer.to_vec())
    }

    pub(crate) fn write(&self, offset: usize, data: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(&Aligned::copy_of(data), offset as u64)
    }

    pub(crate) fn start_read(&self, offset: usize, length: usize) -> Task<io::Result<Vec<u8>>> {
        let disk = self.clone();
        Task::spawn(move || disk.read(offset, length))
    }

    pub(crate) fn start_write(&self, offset: usize, data: &[u8]) -> Task<io::Result<()>> {
        let (disk, data) = (self.clone(), data.to_vec());
        Task::spawn(move || disk.write(offset, &data))
    }

    pub(crate) fn start_flush(&self) -> Task<io::Result<()>> {
        let disk = self.clone();
        Task::spawn(move || disk.file.sync_all())
    }

    /// Checks that the disk returns `wanted` from `offset`.
    pub(crate) fn expect(&self, offset: usize, wanted: &[u8]) -> Result<()> {
        let found = self.start_read(offset, wanted.len()).join("a read")?;
        expect_same(&found.context("a read failed")?, wanted)
    }

    /// Checks that fresh data can be written and read back.
    pub(crate) fn exercise(&self) -> Result<()> {
        let data = pattern(fastrand::u64(..), 32 * KIB);
        let write = self.start_write(64 * KIB, &data);
        write.join("a write")?.context("a write failed")?;
        self.expect(64 * KIB, &data)
    }

    /// Waits until some I/O has been put on the requeue list for want of a usable path.
    pub(crate) fn wait_for_requeue(&self) -> Result<()> {
        let requeues = self.attribute("diag/io_requeue_no_usable_path_count");
        wait::until("I/O to wait for a path", || {
            sysfs::number(&requeues).is_ok_and(|count| count > 0)
        })
    }

    /// Checks that a read fails, rather than succeeds or hangs.
    pub(crate) fn expect_read_error(&self) -> Result<()> {
        let result = self.start_read(0, PAGE).join("a read that should fail")?;
        ensure!(result.is_err(), "a read succeeded, but should have failed");
        Ok(())
    }
}

/// The hidden disk through which one controller reaches one namespace.
#[derive(Clone)]
pub(crate) struct Path {
    pub(crate) directory: PathBuf,
}

impl Path {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub(crate) fn name(&self) -> String {
        let name = self.directory.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    pub(crate) fn number(&self, attribute: &str) -> Result<u64> {
        sysfs::number(self.directory.join(attribute))
    }

    /// How many reads the path has completed.
    pub(crate) fn reads(&self) -> Result<u64> {
        self.first_field("stat")
    }

    /// How many reads the path has started and not completed.
    pub(crate) fn reads_in_flight(&self) -> Result<u64> {
        self.first_field("inflight")
    }

    /// How many discard commands the path has completed.
    pub(crate) fn discards(&self) -> Result<u64> {
        let statistics = sysfs::read(self.directory.join("stat"))?;
        let field = statistics.split_whitespace().nth(11);
        Ok(field.unwrap_or("").parse()?)
    }

    /// How many reads and writes the path has been given.
    pub(crate) fn started(&self) -> Result<u64> {
        const READS_WRITES_IN_FLIGHT: [usize; 3] = [0, 4, 8];
        let statistics = sysfs::read(self.directory.join("stat"))?;
        let fields: Vec<&str> = statistics.split_whitespace().collect();
        let field = |index: usize| Ok(fields.get(index).unwrap_or(&"").parse::<u64>()?);
        READS_WRITES_IN_FLIGHT.into_iter().map(field).sum()
    }

    fn first_field(&self, attribute: &str) -> Result<u64> {
        let fields = sysfs::read(self.directory.join(attribute))?;
        Ok(fields.split_whitespace().next().unwrap_or("").parse()?)
    }

    pub(crate) fn wait_for_ana(&self, state: &str) -> Result<()> {
        wait::until(&format!("{} to be {state}", self.name()), || {
            sysfs::read(self.directory.join("ana_state")).is_ok_and(|found| found == state)
        })
    }
}
