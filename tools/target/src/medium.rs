// SPDX-License-Identifier: GPL-2.0

//! The storage behind a namespace.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, iter};

use rustix::fs::{fallocate, FallocateFlags};
use rustix::io::Errno;

use crate::sync::Shared;

const PAGE: usize = 4096;
const ZERO_FILL_STEP: u64 = 1 << 20;

/// Sparse bytes in memory or in a file. Clones share the bytes.
///
/// A medium has no size of its own: bytes never written read as zero, and the
/// [`Namespace`](crate::Namespace) decides how many of them a host may reach.
#[derive(Clone)]
pub struct Medium(Arc<Store>);

enum Store {
    Memory(Shared<BTreeMap<u64, Box<[u8]>>>),
    File(File),
}

impl Medium {
    /// Creates an empty medium in memory.
    pub fn memory() -> Self {
        Self(Arc::new(Store::Memory(Shared::default())))
    }

    /// Opens an existing file or block device for reading and writing.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        Ok(Self::from(file))
    }

    /// Returns `len` bytes from `offset`.
    pub fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        end_of(offset, len as u64)?;
        match &*self.0 {
            Store::Memory(pages) => {
                let pages = pages.lock();
                let mut data = Vec::with_capacity(len);
                for (index, part) in pages_of(offset, len) {
                    match pages.get(&index) {
                        Some(page) => data.extend_from_slice(&page[part]),
                        None => data.resize(data.len() + part.len(), 0),
                    }
                }
                Ok(data)
            }
            Store::File(file) => {
                let mut data = vec![0; len];
                let mut done = 0;
                while done < len {
                    match file.read_at(&mut data[done..], offset + done as u64) {
                        Ok(0) => break,
                        Ok(count) => done += count,
                        Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                        Err(error) => return Err(error),
                    }
                }
                Ok(data)
            }
        }
    }

    /// Stores `data` at `offset`.
    pub fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        end_of(offset, data.len() as u64)?;
        match &*self.0 {
            Store::Memory(pages) => {
                let mut pages = pages.lock();
                let mut rest = data;
                for (index, part) in pages_of(offset, data.len()) {
                    let (bytes, tail) = rest.split_at(part.len());
                    let page = pages.entry(index).or_insert_with(|| vec![0; PAGE].into());
                    page[part].copy_from_slice(bytes);
                    rest = tail;
                }
                Ok(())
            }
            Store::File(file) => file.write_all_at(data, offset),
        }
    }

    /// Makes `len` bytes from `offset` read as zero, and frees their space where it can.
    pub fn zero(&self, offset: u64, len: u64) -> io::Result<()> {
        let end = end_of(offset, len)?;
        if len == 0 {
            return Ok(());
        }
        match &*self.0 {
            Store::Memory(pages) => {
                let mut pages = pages.lock();
                let size = PAGE as u64;
                let mut freed = Vec::new();
                for (&index, page) in pages.range_mut(offset / size..end.div_ceil(size)) {
                    let from = offset.saturating_sub(index * size) as usize;
                    let to = (end - index * size).min(size) as usize;
                    if to - from == PAGE {
                        freed.push(index);
                    } else {
                        page[from..to].fill(0);
                    }
                }
                for index in freed {
                    pages.remove(&index);
                }
                Ok(())
            }
            Store::File(file) => {
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                match fallocate(file, punch, offset, len) {
                    Err(Errno::OPNOTSUPP | Errno::INVAL) => fill_with_zeroes(file, offset..end),
                    result => Ok(result?),
                }
            }
        }
    }

    /// Waits until everything written so far is on stable storage.
    pub fn flush(&self) -> io::Result<()> {
        match &*self.0 {
            Store::Memory(_) => Ok(()),
            Store::File(file) => file.sync_data(),
        }
    }
}

impl From<File> for Medium {
    fn from(file: File) -> Self {
        Self(Arc::new(Store::File(file)))
    }
}

impl fmt::Debug for Medium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Store::Memory(_) => f.write_str("Memory"),
            Store::File(file) => file.fmt(f),
        }
    }
}

fn end_of(offset: u64, len: u64) -> io::Result<u64> {
    offset
        .checked_add(len)
        .ok_or_else(|| crate::invalid("the byte range ends past 2^64"))
}

/// Splits a byte range into page numbers and the range within each page.
fn pages_of(mut offset: u64, mut len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    iter::from_fn(move || {
        let (index, start) = (offset / PAGE as u64, (offset % PAGE as u64) as usize);
        let count = len.min(PAGE - start);
        offset += count as u64;
        len -= count;
        (count > 0).then_some((index, start..start + count))
    })
}

fn fill_with_zeroes(file: &File, range: Range<u64>) -> io::Result<()> {
    let zeroes = vec![0; ZERO_FILL_STEP as usize];
    for offset in range.clone().step_by(zeroes.len()) {
        let len = (range.end - offset).min(ZERO_FILL_STEP) as usize;
        file.write_all_at(&zeroes[..len], offset)?;
    }
    Ok(())
}
