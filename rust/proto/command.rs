// SPDX-License-Identifier: GPL-2.0

//! Commands, their payloads and their completions.
//!
//! Constructors leave the command identifier and the data pointer for the transport to fill in.

mod completion;
mod hints;
mod outcome;
mod sgl;
#[cfg(test)]
mod tests;

pub use completion::{
    Completion,
    Connected, //
};
pub use hints::Hints;
pub use outcome::{
    Defect,
    Outcome,
    Reply, //
};
pub use sgl::Sgl;

use crate::{
    opcode::{
        self,
        admin,
        fabrics,
        feature,
        nvm, //
    },
    registers::Property, //
};
use zerocopy::{
    little_endian::{
        U16,
        U32,
        U64, //
    },
    FromZeros, //
};

/// The NSID that stands for every namespace.
pub const NSID_ALL: u32 = 0xffff_ffff;

/// The most blocks that one Read, Write or Write Zeroes command can name.
pub const MAX_BLOCKS: u32 = 1 << 16;

/// Which way a command's data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The command has no data.
    None,
    /// The host sends the data.
    ToTarget,
    /// The target sends the data.
    ToHost,
}

wire_struct! {
    /// A submission queue entry (Base Specification 2.2, section 4.1).
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct Command[64] {
        /// One of the numbers in [`opcode`].
        pub opcode: u8,
        /// Fused operation (FUSE), and the kind of data pointer (PSDT).
        pub flags: u8,
        /// The command identifier (CID), which its completion repeats.
        pub command_id: U16,
        /// The namespace; in a Fabrics command, the command type.
        pub nsid: U32,
        /// Command dword 2.
        pub cdw2: U32,
        /// Command dword 3.
        pub cdw3: U32,
        /// The metadata pointer, which fabrics do not use.
        pub metadata: U64,
        /// Where the data is.
        pub dptr: Sgl,
        /// Command dword 10.
        pub cdw10: U32,
        /// Command dword 11.
        pub cdw11: U32,
        /// Command dword 12.
        pub cdw12: U32,
        /// Command dword 13.
        pub cdw13: U32,
        /// Command dword 14.
        pub cdw14: U32,
        /// Command dword 15.
        pub cdw15: U32,
    }
}

/// The part of a log page that [`Command::get_log_page`] reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogRequest {
    /// One of the numbers in [`opcode::log`].
    pub log: u8,
    /// The namespace, or 0 or [`NSID_ALL`] for a log of the controller.
    pub nsid: u32,
    /// The command set, for the logs that depend on one.
    pub csi: u8,
    /// The log's own seven-bit parameter (LSP).
    pub specific: u8,
    /// Whether the event that announced this log stays masked (RAE).
    pub retain_event: bool,
    /// The first byte to read, a multiple of four.
    pub offset: u64,
    /// How many bytes to read, a multiple of four above zero.
    pub len: u32,
}

impl Command {
    /// In `flags`: the data pointer is an SGL, as it must be on a fabric.
    pub const FLAG_SGL: u8 = 1 << 6;
    /// In dword 12 of a write: the data must reach the medium before the command completes.
    pub const FORCE_UNIT_ACCESS: u32 = 1 << 30;
    /// In dword 12 of Write Zeroes: the blocks may be deallocated.
    pub const ZEROES_DEALLOCATE: u32 = 1 << 25;
    /// In dword 11 of Dataset Management: deallocate the ranges.
    pub const DSM_DEALLOCATE: u32 = 1 << 2;
    /// In dword 10 of Get Log Page: retain the asynchronous event.
    pub const LOG_RETAIN_EVENT: u32 = 1 << 15;
    /// In dword 11 of Connect: turn submission queue flow control off.
    pub const CONNECT_DISABLE_SQFLOW: u32 = 1 << 18;

    /// Returns a command whose other fields are zero.
    #[inline]
    pub fn new(opcode: u8, nsid: u32) -> Self {
        Self {
            opcode,
            flags: Self::FLAG_SGL,
            nsid: nsid.into(),
            ..Self::default()
        }
    }

    #[inline]
    fn with_dwords(mut self, cdw10: u32, cdw11: u32) -> Self {
        self.cdw10 = cdw10.into();
        self.cdw11 = cdw11.into();
        self
    }

    /// Returns the command with `lba` as its first block.
    #[inline]
    pub fn with_lba(self, lba: u64) -> Self {
        let (low, high) = split(lba);
        self.with_dwords(low, high)
    }

    #[inline]
    fn on_blocks(opcode: u8, nsid: u32, lba: u64, blocks: u32, control: u32) -> Option<Self> {
        let count = u16::try_from(blocks.checked_sub(1)?).ok()?;
        let mut command = Self::new(opcode, nsid).with_lba(lba);
        command.cdw12 = (control | u32::from(count)).into();
        Some(command)
    }

    /// Reads blocks. Returns `None` unless there are 1 to [`MAX_BLOCKS`] of them.
    #[inline]
    pub fn read(nsid: u32, lba: u64, blocks: u32) -> Option<Self> {
        Self::on_blocks(nvm::READ, nsid, lba, blocks, 0)
    }

    /// Writes blocks. Returns `None` unless there are 1 to [`MAX_BLOCKS`] of them.
    #[inline]
    pub fn write(nsid: u32, lba: u64, blocks: u32, fua: bool) -> Option<Self> {
        let control = flag(fua, Self::FORCE_UNIT_ACCESS);
        Self::on_blocks(nvm::WRITE, nsid, lba, blocks, control)
    }

    /// Zeroes blocks. Returns `None` unless there are 1 to [`MAX_BLOCKS`] of them.
    #[inline]
    pub fn write_zeroes(nsid: u32, lba: u64, blocks: u32, deallocate: bool) -> Option<Self> {
        let control = flag(deallocate, Self::ZEROES_DEALLOCATE);
        Self::on_blocks(nvm::WRITE_ZEROES, nsid, lba, blocks, control)
    }

    /// Commits the write cache to the medium.
    #[inline]
    pub fn flush(nsid: u32) -> Self {
        Self::new(nvm::FLUSH, nsid)
    }

    /// Deallocates the [`DsmRange`]s sent as data. Returns `None` unless there are 1 to 256.
    #[inline]
    pub fn deallocate(nsid: u32, ranges: usize) -> Option<Self> {
        let count = u8::try_from(ranges.checked_sub(1)?).ok()?;
        let command = Self::new(nvm::DATASET_MANAGEMENT, nsid);
        Some(command.with_dwords(count.into(), Self::DSM_DEALLOCATE))
    }

    /// Reads the 4096-byte structure that `cns`, from [`opcode::cns`], names.
    pub fn identify(cns: u8, nsid: u32, csi: u8) -> Self {
        Self::new(admin::IDENTIFY, nsid).with_dwords(cns.into(), u32::from(csi) << 24)
    }

    /// Reads a log page. Returns `None` if the range is empty or not made of whole dwords.
    pub fn get_log_page(request: LogRequest) -> Option<Self> {
        if request.len % 4 != 0 || request.offset % 4 != 0 {
            return None;
        }
        let dwords = (request.len / 4).checked_sub(1)?;
        let cdw10 = u32::from(request.log)
            | (u32::from(request.specific & 0x7f) << 8)
            | flag(request.retain_event, Self::LOG_RETAIN_EVENT)
            | (dwords << 16);
        let (low, high) = split(request.offset);
        Some(Self {
            cdw12: low.into(),
            cdw13: high.into(),
            cdw14: (u32::from(request.csi) << 24).into(),
            ..Self::new(admin::GET_LOG_PAGE, request.nsid).with_dwords(cdw10, dwords >> 16)
        })
    }

    /// Asks on the admin queue to abort the command `id` of the queue `queue_id`.
    pub fn abort(queue_id: u16, id: u16) -> Self {
        Self::new(admin::ABORT, 0).with_dwords((u32::from(id) << 16) | u32::from(queue_id), 0)
    }

    /// As [`abort`](Self::abort), but to be sent on the queue `queue_id` itself.
    pub fn cancel(nsid: u32, queue_id: u16, id: u16) -> Self {
        Self::new(nvm::CANCEL, nsid).with_dwords((u32::from(id) << 16) | u32::from(queue_id), 0)
    }

    /// Asks for the current value of a [`feature`].
    pub fn get_features(feature: u8) -> Self {
        Self::new(admin::GET_FEATURES, 0).with_dwords(feature.into(), 0)
    }

    /// Sets a [`feature`]. The events mask and the keep-alive timer (in ms) need only `value`.
    pub fn set_features(feature: u8, value: u32) -> Self {
        Self::new(admin::SET_FEATURES, 0).with_dwords(feature.into(), value)
    }

    /// Asks for `count` I/O queues, at least one. See [`Completion::granted_queues`].
    pub fn set_queue_count(count: u16) -> Self {
        let count = u32::from(count.saturating_sub(1));
        Self::set_features(feature::NUMBER_OF_QUEUES, count | (count << 16))
    }

    /// Enables the asynchronous events in `mask`.
    pub fn set_async_events(mask: u32) -> Self {
        Self::set_features(feature::ASYNC_EVENTS, mask)
    }

    /// Announces the [`HostBehavior`] sent as data.
    pub fn set_host_behavior() -> Self {
        Self::set_features(feature::HOST_BEHAVIOR, 0)
    }

    /// Changes the keep-alive timeout.
    pub fn set_keep_alive_timer(milliseconds: u32) -> Self {
        Self::set_features(feature::KEEP_ALIVE_TIMER, milliseconds)
    }

    /// Sends or receives, as `opcode` says, a security protocol's message of `length` bytes.
    pub fn security(opcode: u8, protocol: u8, specific: u16, length: u32) -> Self {
        let cdw10 = (u32::from(protocol) << 24) | (u32::from(specific) << 8);
        Self::new(opcode, 0).with_dwords(cdw10, length)
    }

    /// Restarts the target's keep-alive timer.
    pub fn keep_alive() -> Self {
        Self::new(admin::KEEP_ALIVE, 0)
    }

    /// Waits, without a time limit, for the next asynchronous event.
    pub fn async_event_request() -> Self {
        Self::new(admin::ASYNC_EVENT_REQUEST, 0)
    }

    /// Creates a queue of `depth` entries, with [`ConnectData`] as data.
    ///
    /// Only the admin queue, number 0, carries KATO (Base Specification 2.2, section 6.3).
    pub fn connect(queue_id: u16, depth: u16, keep_alive_ms: u32, disable_sqflow: bool) -> Self {
        let cdw11 =
            u32::from(depth.saturating_sub(1)) | flag(disable_sqflow, Self::CONNECT_DISABLE_SQFLOW);
        Self {
            cdw12: flag(queue_id == 0, keep_alive_ms).into(),
            ..Self::fabrics(fabrics::CONNECT).with_dwords(u32::from(queue_id) << 16, cdw11)
        }
    }

    /// Reads a property into the completion's result.
    pub fn property_get(property: Property) -> Self {
        Self::fabrics(fabrics::PROPERTY_GET)
            .with_dwords(property.is_64_bit().into(), property.offset())
    }

    /// Writes a property. All the writable ones are 32 bits wide.
    pub fn property_set(property: Property, value: u32) -> Self {
        Self {
            cdw12: value.into(),
            ..Self::fabrics(fabrics::PROPERTY_SET).with_dwords(0, property.offset())
        }
    }

    fn fabrics(command_type: u8) -> Self {
        Self::new(opcode::FABRICS, command_type.into())
    }

    /// Returns the type of a Fabrics command, or `None` for any other command.
    #[inline]
    pub fn fabrics_type(&self) -> Option<u8> {
        let [command_type, ..] = self.nsid.to_bytes();
        (self.opcode == opcode::FABRICS).then_some(command_type)
    }

    /// Returns the way that data moves, if this command has any.
    ///
    /// No fabric carries data both ways, so an opcode that claims to is taken as sending.
    #[inline]
    pub fn direction(&self) -> Direction {
        match self.fabrics_type().unwrap_or(self.opcode) & 0b11 {
            0b00 => Direction::None,
            0b10 => Direction::ToHost,
            _ => Direction::ToTarget,
        }
    }

    /// Returns the way that a buffer of `length` bytes moves.
    ///
    /// Some vendors' commands return data although their opcodes say that they have none.
    #[inline]
    pub fn direction_of(&self, length: u32) -> Direction {
        match self.direction() {
            _ if length == 0 => Direction::None,
            Direction::ToTarget => Direction::ToTarget,
            Direction::ToHost | Direction::None => Direction::ToHost,
        }
    }

    /// Returns the first block of a command on a range of blocks.
    #[inline]
    pub fn lba(&self) -> u64 {
        u64::from(self.cdw10.get()) | (u64::from(self.cdw11.get()) << 32)
    }

    /// Returns how many blocks a command on a range of blocks names.
    #[inline]
    pub fn blocks(&self) -> u32 {
        (self.cdw12.get() & 0xffff) + 1
    }
}

#[inline]
fn flag(set: bool, bits: u32) -> u32 {
    if set {
        bits
    } else {
        0
    }
}

#[inline]
fn split(value: u64) -> (u32, u32) {
    // CAST: Each cast keeps one half.
    (value as u32, (value >> 32) as u32)
}

wire_struct! {
    /// One range in the data of a Dataset Management command.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct DsmRange[16] {
        /// Hints about how the range is used.
        pub attributes: U32,
        /// The number of blocks, which is not zero-based here.
        pub blocks: U32,
        /// The first block.
        pub lba: U64,
    }
}

impl DsmRange {
    /// The most ranges in one command.
    pub const MAX_COUNT: usize = 256;

    /// Returns a range without hints.
    #[inline]
    pub fn new(lba: u64, blocks: u32) -> Self {
        Self {
            attributes: U32::ZERO,
            blocks: blocks.into(),
            lba: lba.into(),
        }
    }
}

wire_struct! {
    /// The data of [`Command::set_host_behavior`].
    pub struct HostBehavior[512] {
        /// 1 if the host honours command retry delays (ACRE).
        pub acre: u8,
        /// 1 if the host knows the fourth telemetry data area (ETDAS).
        pub etdas: u8,
        /// 1 if the host knows extended LBA formats (LBAFEE).
        pub lbafee: u8,
        /// Reserved.
        pub reserved: [u8; 509],
    }
}

wire_struct! {
    /// The data of [`Command::connect`].
    pub struct ConnectData[1024] {
        /// The host's UUID.
        pub hostid: [u8; 16],
        /// The controller that an I/O queue joins, or [`ConnectData::ANY_CONTROLLER`].
        pub cntlid: U16,
        /// Reserved.
        pub reserved18: [u8; 238],
        /// The subsystem's NQN, padded with zeros.
        pub subsysnqn: [u8; 256],
        /// The host's NQN, padded with zeros.
        pub hostnqn: [u8; 256],
        /// Reserved.
        pub reserved768: [u8; 256],
    }
}

impl ConnectData {
    /// Asks the target to create a controller.
    pub const ANY_CONTROLLER: u16 = 0xffff;

    /// Overwrites all the data, in place because it is large for a kernel stack.
    pub fn fill(&mut self, hostid: [u8; 16], cntlid: u16, subsysnqn: &[u8], hostnqn: &[u8]) {
        self.zero();
        self.hostid = hostid;
        self.cntlid = cntlid.into();
        for (field, name) in [
            (&mut self.subsysnqn, subsysnqn),
            (&mut self.hostnqn, hostnqn),
        ] {
            let [text @ .., _terminator] = field;
            text.iter_mut().zip(name).for_each(|(to, from)| *to = *from);
        }
    }
}
