// SPDX-License-Identifier: GPL-2.0

//! Commands through io_uring.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use io_uring::opcode::{UringCmd16, UringCmd80};
use io_uring::types::Fd;
use io_uring::{cqueue, squeue, IoUring};
use nvmeof_proto::ioctl::{self, Passthrough};
use zerocopy::IntoBytes;

use crate::{Abi, Answer, Order, Region};

const ENTRIES: u32 = 64;
const GET_EVENTS: u32 = 1;

/// A ring with large entries.
pub struct Ring {
    ring: IoUring<squeue::Entry128, cqueue::Entry32>,
    has_buffer: bool,
}

impl Ring {
    /// Makes a ring.
    pub fn new() -> io::Result<Self> {
        IoUring::builder().build(ENTRIES).map(Self::over)
    }

    /// Makes a ring that polls for completions.
    pub fn polled() -> io::Result<Self> {
        let ring = IoUring::builder().setup_iopoll().build(ENTRIES);
        ring.map(Self::over)
    }

    fn over(ring: IoUring<squeue::Entry128, cqueue::Entry32>) -> Self {
        Self {
            ring,
            has_buffer: false,
        }
    }

    /// Registers `buffer`. The data of every later command must be in it.
    pub fn register(&mut self, buffer: Region) -> io::Result<()> {
        let vector = libc::iovec {
            iov_base: buffer.start().cast(),
            iov_len: buffer.size(),
        };
        self.has_buffer = true;
        // SAFETY: A region stays mapped.
        unsafe { self.ring.submitter().register_buffers(&[vector]) }
    }

    /// Submits an I/O command.
    pub fn start_io(&mut self, node: &File, order: &Order) -> io::Result<()> {
        self.start(node, [ioctl::URING_CMD_IO, ioctl::URING_CMD_IO_VEC], order)
    }

    /// Submits an admin command.
    pub fn start_admin(&mut self, node: &File, order: &Order) -> io::Result<()> {
        let operations = [ioctl::URING_CMD_ADMIN, ioctl::URING_CMD_ADMIN_VEC];
        self.start(node, operations, order)
    }

    fn start(&mut self, node: &File, operations: [u32; 2], order: &Order) -> io::Result<()> {
        let mut payload = [0; 80];
        payload[..Passthrough::SIZE].copy_from_slice(order.encode(Abi::Native).as_bytes());
        let operation = operations[usize::from(order.is_vectored())];
        let entry = UringCmd80::new(Fd(node.as_raw_fd()), operation)
            .cmd(payload)
            .buf_index(self.has_buffer.then_some(0));
        // SAFETY: The command names only regions, which stay mapped.
        unsafe { self.ring.submission().push(&entry.build()) }.map_err(io::Error::other)?;
        self.ring.submit().map(drop)
    }

    /// Gives the end of a command, if one has ended.
    pub fn reap(&mut self) -> Option<io::Result<Answer>> {
        let submitter = self.ring.submitter();
        // SAFETY: The call is given no memory.
        if let Err(error) = unsafe { submitter.enter::<()>(0, 0, GET_EVENTS, None) } {
            return Some(Err(error));
        }
        let entry = self.ring.completion().next()?;
        Some(match u16::try_from(entry.result()) {
            Ok(status) => Ok(Answer {
                status,
                result: entry.big_cqe()[0],
            }),
            Err(_) => Err(io::Error::from_raw_os_error(-entry.result())),
        })
    }
}

/// Submits an I/O command on a ring whose entries are too small for one, and gives its `res`.
pub fn on_small_ring(node: &File) -> io::Result<i32> {
    let mut ring = IoUring::new(1)?;
    let entry = UringCmd16::new(Fd(node.as_raw_fd()), ioctl::URING_CMD_IO).build();
    // SAFETY: The command names no memory.
    unsafe { ring.submission().push(&entry) }.map_err(io::Error::other)?;
    ring.submit_and_wait(1)?;
    let entry = ring.completion().next();
    Ok(entry.ok_or(io::ErrorKind::UnexpectedEof)?.result())
}
