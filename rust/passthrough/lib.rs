// SPDX-License-Identifier: GPL-2.0

//! The passthrough ioctls and io_uring commands of NVMe nodes, as a program calls them.
//!
//! The kernel is only ever given addresses in a [`Region`], to which Rust holds no reference. An
//! ioctl can be made as a 64-bit or, on x86-64, as a 32-bit program would make it.

mod abi;
mod block;
mod region;
mod ring;

use std::fs::File;
use std::io;

use nvmeof_proto::command::Command;
use nvmeof_proto::ioctl::{self, Passthrough, Passthrough32, Passthrough64, UserIo};
use zerocopy::{FromBytes, IntoBytes};

pub use abi::Abi;
pub use block::{run_together, BlockIo};
pub use region::Region;
pub use ring::{on_small_ring, Ring};

/// The data of a command.
#[derive(Clone, Default)]
pub enum Data {
    /// There is none.
    #[default]
    None,
    /// It is in one piece.
    Flat(Region),
    /// It is in pieces, for the vectored form of the call.
    Vectored(Vec<Region>),
}

/// A command to pass through.
#[derive(Clone, Default)]
pub struct Order {
    /// Its opcode, NSID and dwords.
    pub command: Command,
    /// Its data.
    pub data: Data,
    /// Its metadata.
    pub metadata: Option<Region>,
    /// Its time limit, or 0 for the default.
    pub timeout_ms: u32,
}

/// What the target said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The status, or 0.
    pub status: u16,
    /// The result.
    pub result: u64,
}

/// The ioctl that carries an [`Order`].
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// `NVME_IOCTL_ADMIN_CMD`.
    Admin,
    /// `NVME_IOCTL_ADMIN64_CMD`.
    Admin64,
    /// `NVME_IOCTL_IO_CMD`.
    Io,
    /// `NVME_IOCTL_IO64_CMD`, or `NVME_IOCTL_IO64_CMD_VEC` for vectored data.
    Io64,
}

impl Order {
    /// A command whose data is all of `region`.
    pub fn flat(command: Command, region: Region) -> Self {
        Self::new(command, Data::Flat(region))
    }

    /// A command with no metadata and the default time limit.
    pub fn new(command: Command, data: Data) -> Self {
        Self {
            command,
            data,
            ..Self::default()
        }
    }

    fn is_vectored(&self) -> bool {
        matches!(self.data, Data::Vectored(_))
    }

    fn encode(&self, abi: Abi) -> Passthrough {
        let (address, length) = match &self.data {
            Data::None => (0, 0),
            Data::Flat(region) => (abi.pointer(*region), region.size()),
            Data::Vectored(pieces) => (abi.pointer(abi.vectors(pieces)), pieces.len()),
        };
        let c = &self.command;
        let dwords = [c.cdw10, c.cdw11, c.cdw12, c.cdw13, c.cdw14, c.cdw15];
        Passthrough {
            opcode: c.opcode,
            nsid: c.nsid.get().into(),
            cdw2_3: [c.cdw2, c.cdw3].map(|dword| dword.get().into()),
            metadata: self.metadata.map_or(0, |at| abi.pointer(at)).into(),
            metadata_len: self.metadata.map_or(0, |at| at.size() as u32).into(),
            addr: address.into(),
            data_len: (length as u32).into(),
            cdw10_15: dwords.map(|dword| dword.get().into()),
            timeout_ms: self.timeout_ms.into(),
            ..Passthrough::default()
        }
    }

    /// Runs the command with an ioctl.
    pub fn run(&self, node: &File, form: Form, abi: Abi) -> io::Result<Answer> {
        let (request, size, result_size) = match (form, self.is_vectored()) {
            (Form::Admin, false) => (ioctl::ADMIN_CMD, Passthrough32::SIZE, 4),
            (Form::Io, false) => (ioctl::IO_CMD, Passthrough32::SIZE, 4),
            (Form::Admin64, false) => (ioctl::ADMIN64_CMD, Passthrough64::SIZE, 8),
            (Form::Io64, false) => (ioctl::IO64_CMD, Passthrough64::SIZE, 8),
            (Form::Io64, true) => (ioctl::IO64_CMD_VEC, Passthrough64::SIZE, 8),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        let argument = Region::new(size);
        argument.write(self.encode(abi).as_bytes());
        // SAFETY: The structure fits the request, and names only regions.
        let status = unsafe { abi.ioctl(node, request, argument) }? as u16;
        let mut result = [0; 8];
        result[..result_size].copy_from_slice(&argument.read()[size - result_size..]);
        let result = u64::from_le_bytes(result);
        Ok(Answer { status, result })
    }
}

/// Runs a read, a write or a compare with `NVME_IOCTL_SUBMIT_IO`, and gives its status.
pub fn submit_io(node: &File, abi: Abi, command: &Command, data: Region) -> io::Result<u16> {
    let request = UserIo {
        opcode: command.opcode,
        control: ((command.cdw12.get() >> 16) as u16).into(),
        nblocks: (command.cdw12.get() as u16).into(),
        addr: abi.pointer(data).into(),
        slba: command.lba().into(),
        ..UserIo::default()
    };
    // The structure ends where its mapping does, so the kernel must not read any padding.
    let (number, padding) = match abi {
        Abi::Native => (ioctl::SUBMIT_IO, 4),
        Abi::Compat => (ioctl::SUBMIT_IO32, 0),
    };
    let argument = Region::new(UserIo::SIZE + padding);
    argument.write(request.as_bytes());
    // SAFETY: The structure fits the request. Data that overruns its region meets a guard page.
    Ok(unsafe { abi.ioctl(node, number, argument) }? as u16)
}

/// Runs `NVME_IOCTL_ID`.
pub fn namespace_id(node: &File, abi: Abi) -> io::Result<u32> {
    // SAFETY: The request ignores its argument.
    unsafe { abi.ioctl(node, ioctl::ID, Region::new(0)) }
}

/// The requests to a controller that take no argument.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Control {
    /// `NVME_IOCTL_RESET`.
    Reset = ioctl::RESET,
    /// `NVME_IOCTL_SUBSYS_RESET`.
    SubsystemReset = ioctl::SUBSYS_RESET,
    /// `NVME_IOCTL_RESCAN`.
    Rescan = ioctl::RESCAN,
}

impl Control {
    /// Runs the request on a controller's node.
    pub fn run(self, node: &File) -> io::Result<()> {
        // SAFETY: These requests ignore their argument.
        unsafe { Abi::Native.ioctl(node, self as u32, Region::new(0)) }.map(drop)
    }
}

/// Runs `IOC_OPAL_GET_STATUS`, and gives its flags.
pub fn opal_status(node: &File) -> io::Result<u32> {
    let status = Region::new(8);
    // SAFETY: The request writes 8 bytes.
    unsafe { Abi::Native.ioctl(node, 0x8008_70ec, status) }?;
    Ok(u32::read_from_prefix(&status.read()).map_or(0, |(flags, _)| flags))
}

/// Runs `IOC_OPAL_STACK_RESET`.
pub fn opal_stack_reset(node: &File) -> io::Result<u32> {
    // SAFETY: The request ignores its argument.
    unsafe { Abi::Native.ioctl(node, 0x70f6, Region::new(0)) }
}
