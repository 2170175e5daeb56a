// SPDX-License-Identifier: GPL-2.0

//! Block I/O that only io_uring can submit: writes with a stream, and discards in one plug.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use io_uring::opcode::{Read, UringCmd16, Write};
use io_uring::types::Fd;
use io_uring::{squeue, IoUring};

use crate::Region;

const BLOCK_URING_CMD_DISCARD: u32 = 0x1200;

/// One I/O on a block device. Offsets are in bytes.
#[derive(Clone)]
pub enum BlockIo {
    /// Fills a region from an offset.
    Read(u64, Region),
    /// Stores a region at an offset, with a write stream or 0.
    Write(u64, Region, u8),
    /// Discards a range.
    Discard(Range<u64>),
}

impl BlockIo {
    /// The entry, and the result that it has on success.
    fn entry(&self, disk: Fd) -> (squeue::Entry, usize) {
        match self {
            Self::Read(offset, data) => {
                let read = Read::new(disk, data.start(), data.size() as u32);
                (read.offset(*offset).build(), data.size())
            }
            Self::Write(offset, data, stream) => {
                let write = Write::new(disk, data.start(), data.size() as u32);
                let write = write.offset(*offset).write_stream(*stream);
                (write.build(), data.size())
            }
            Self::Discard(range) => {
                let mut length = [0; 16];
                length[..8].copy_from_slice(&(range.end - range.start).to_ne_bytes());
                let discard = UringCmd16::new(disk, BLOCK_URING_CMD_DISCARD);
                (discard.addr(Some(range.start)).cmd(length).build(), 0)
            }
        }
    }
}

/// Submits `ios` with one call, so that the block layer can merge them, and waits for them all.
/// Fails if any has.
pub fn run_together(disk: &File, ios: &[BlockIo]) -> io::Result<()> {
    let mut ring = IoUring::new(ios.len().next_power_of_two() as u32)?;
    for io in ios {
        let (entry, wanted) = io.entry(Fd(disk.as_raw_fd()));
        // SAFETY: The entry names only regions, which stay mapped.
        let pushed = unsafe { ring.submission().push(&entry.user_data(wanted as u64)) };
        pushed.map_err(io::Error::other)?;
    }
    while ring.completion().len() < ios.len() {
        match ring.submit_and_wait(ios.len()) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
    let check = |entry: io_uring::cqueue::Entry| match u64::try_from(entry.result()) {
        Ok(moved) if moved == entry.user_data() => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::from_raw_os_error(-entry.result())),
    };
    let ended: Vec<_> = ring.completion().collect();
    ended.into_iter().try_for_each(check)
}
