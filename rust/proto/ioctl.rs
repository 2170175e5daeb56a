// SPDX-License-Identifier: GPL-2.0

//! The passthrough interface of `include/uapi/linux/nvme_ioctl.h`, in the machine's byte order.

use crate::{
    command::{
        Command,
        Defect,
        Reply, //
    },
    opcode::{
        admin,
        csi,
        feature,
        nvm, //
    },
    status::Status,
};
use core::fmt;
use zerocopy::byteorder::native_endian::{
    U16,
    U32,
    U64, //
};

/// The direction bits for no argument and for one that is only read, which vary by architecture.
const NONE_AND_IN: (u32, u32) = if cfg!(any(
    target_arch = "mips",
    target_arch = "mips64",
    target_arch = "powerpc",
    target_arch = "powerpc64",
    target_arch = "sparc64"
)) {
    (1 << 29, 1 << 31)
} else {
    (0, 1 << 30)
};
const NONE: u32 = NONE_AND_IN.0;
const IN: u32 = NONE_AND_IN.1;
const IN_OUT: u32 = 0b11 << 30;

const fn request(direction: u32, number: u32, size: usize) -> u32 {
    direction | ((size as u32) << 16) | ((b'N' as u32) << 8) | number
}

/// Returns the NSID.
pub const ID: u32 = request(NONE, 0x40, 0);
/// Runs an admin [`Passthrough32`].
pub const ADMIN_CMD: u32 = request(IN_OUT, 0x41, Passthrough32::SIZE);
/// Runs a [`UserIo`], which C pads to a multiple of 8 bytes.
pub const SUBMIT_IO: u32 = request(IN, 0x42, UserIo::SIZE + 4);
/// [`SUBMIT_IO`] from a 32-bit x86 program, where there is no padding.
pub const SUBMIT_IO32: u32 = request(IN, 0x42, UserIo::SIZE);
/// Runs an I/O [`Passthrough32`].
pub const IO_CMD: u32 = request(IN_OUT, 0x43, Passthrough32::SIZE);
/// Resets the controller.
pub const RESET: u32 = request(NONE, 0x44, 0);
/// Resets the subsystem.
pub const SUBSYS_RESET: u32 = request(NONE, 0x45, 0);
/// Scans the namespaces.
pub const RESCAN: u32 = request(NONE, 0x46, 0);
/// Runs an admin [`Passthrough64`].
pub const ADMIN64_CMD: u32 = request(IN_OUT, 0x47, Passthrough64::SIZE);
/// Runs an I/O [`Passthrough64`].
pub const IO64_CMD: u32 = request(IN_OUT, 0x48, Passthrough64::SIZE);
/// As [`IO64_CMD`], with `addr` and `data_len` giving an array of `iovec`.
pub const IO64_CMD_VEC: u32 = request(IN_OUT, 0x49, Passthrough64::SIZE);
/// Runs an I/O command through `io_uring`: a [`Passthrough32`] whose result is reserved.
pub const URING_CMD_IO: u32 = request(IN_OUT, 0x80, Passthrough32::SIZE);
/// As [`URING_CMD_IO`], with an array of `iovec`.
pub const URING_CMD_IO_VEC: u32 = request(IN_OUT, 0x81, Passthrough32::SIZE);
/// Runs an admin command through `io_uring`.
pub const URING_CMD_ADMIN: u32 = request(IN_OUT, 0x82, Passthrough32::SIZE);
/// As [`URING_CMD_ADMIN`], with an array of `iovec`.
pub const URING_CMD_ADMIN_VEC: u32 = request(IN_OUT, 0x83, Passthrough32::SIZE);

/// Why a passthrough request is malformed. Each is `EINVAL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassthroughError {
    /// `flags` is not zero.
    Flags,
    /// An I/O command names another namespace than the descriptor's.
    OtherNamespace,
    /// A [`UserIo`] is not a read, a write or a compare.
    Opcode,
}

impl fmt::Display for PassthroughError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flags => "the command's flags must be 0",
            Self::OtherNamespace => "the command's NSID is not this device's",
            Self::Opcode => "the command is not a read, a write or a compare",
        })
    }
}

wire_struct! {
    /// The part that all the passthrough structures start with.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct Passthrough[68] {
        /// The opcode.
        pub opcode: u8,
        /// Must be 0.
        pub flags: u8,
        /// Reserved.
        pub reserved: U16,
        /// The namespace.
        pub nsid: U32,
        /// Command dwords 2 and 3.
        pub cdw2_3: [U32; 2],
        /// The user address of the metadata.
        pub metadata: U64,
        /// The user address of the data.
        pub addr: U64,
        /// The bytes of metadata.
        pub metadata_len: U32,
        /// The bytes of data.
        pub data_len: U32,
        /// Command dwords 10 to 15.
        pub cdw10_15: [U32; 6],
        /// The time limit, or 0 for the default.
        pub timeout_ms: U32,
    }
}

impl Passthrough {
    /// Returns the command. For an I/O command, `namespace` is the NSID that it must name.
    pub fn command(&self, namespace: Option<u32>) -> Result<Command, PassthroughError> {
        if self.flags != 0 {
            return Err(PassthroughError::Flags);
        }
        if namespace.is_some_and(|nsid| self.nsid != nsid) {
            return Err(PassthroughError::OtherNamespace);
        }
        let [cdw2, cdw3] = self.cdw2_3.map(|dword| dword.get().into());
        let [cdw10, cdw11, cdw12, cdw13, cdw14, cdw15] =
            self.cdw10_15.map(|dword| dword.get().into());
        Ok(Command {
            cdw2,
            cdw3,
            cdw10,
            cdw11,
            cdw12,
            cdw13,
            cdw14,
            cdw15,
            ..Command::new(self.opcode, self.nsid.get())
        })
    }
}

wire_struct! {
    /// `struct nvme_passthru_cmd`.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct Passthrough32[72] {
        /// What to run.
        pub request: Passthrough,
        /// Receives the low dword of the result.
        pub result: U32,
    }
}

wire_struct! {
    /// `struct nvme_passthru_cmd64`.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct Passthrough64[80] {
        /// What to run.
        pub request: Passthrough,
        /// Reserved.
        pub reserved: U32,
        /// Receives the result.
        pub result: U64,
    }
}

wire_struct! {
    /// `struct nvme_user_io`, without the padding at its end.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct UserIo[44] {
        /// The opcode.
        pub opcode: u8,
        /// Must be 0.
        pub flags: u8,
        /// The high half of command dword 12.
        pub control: U16,
        /// The number of blocks, zero-based.
        pub nblocks: U16,
        /// Reserved.
        pub reserved: U16,
        /// The user address of the metadata.
        pub metadata: U64,
        /// The user address of the data.
        pub addr: U64,
        /// The first block.
        pub slba: U64,
        /// Command dword 13.
        pub dsmgmt: U32,
        /// The first block's reference tag.
        pub reftag: U32,
        /// The application tag.
        pub apptag: U16,
        /// Which bits of the application tag are checked.
        pub appmask: U16,
    }
}

impl UserIo {
    /// Returns the command, for namespace `nsid`. [`Command::blocks`] gives its length.
    pub fn command(&self, nsid: u32) -> Result<Command, PassthroughError> {
        if self.flags != 0 {
            return Err(PassthroughError::Flags);
        }
        if !matches!(self.opcode, nvm::READ | nvm::WRITE | nvm::COMPARE) {
            return Err(PassthroughError::Opcode);
        }
        let join = |low: U16, high: U16| u32::from(low.get()) | (u32::from(high.get()) << 16);
        Ok(Command {
            cdw12: join(self.nblocks, self.control).into(),
            cdw13: self.dsmgmt.get().into(),
            cdw14: self.reftag.get().into(),
            cdw15: join(self.apptag, self.appmask).into(),
            ..Command::new(self.opcode, nsid).with_lba(self.slba.get())
        })
    }
}

/// Returns the milliseconds that an admin command sets the keep-alive timeout to, if it does.
pub fn keep_alive_change(command: &Command) -> Option<u32> {
    let [selector, ..] = command.cdw10.to_bytes();
    (command.opcode == admin::SET_FEATURES && selector == feature::KEEP_ALIVE_TIMER)
        .then(|| command.cdw11.get())
}

/// Returns `reply` as the sender of `command` is to see it. An I/O command has a `command_set`.
///
/// A buffer may be longer than the answer, as for a value of unknown size. Missing data stays an
/// error only for a read of blocks.
pub fn reply_for_user(command: &Command, command_set: Option<u8>, reply: Reply) -> Reply {
    let fills_buffer = matches!(
        (command_set, command.opcode),
        (Some(csi::NVM | csi::ZONED), nvm::READ)
    );
    if reply.defect == Some(Defect::MissingData) && !fills_buffer {
        return Reply::new(Status::SUCCESS, reply.result);
    }
    reply
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::FromBytes;

    #[test]
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn numbers_match_the_uapi_header() {
        assert_eq!(
            [ID, RESET, SUBSYS_RESET, RESCAN],
            [0x4e40, 0x4e44, 0x4e45, 0x4e46]
        );
        assert_eq!([ADMIN_CMD, IO_CMD], [0xc048_4e41, 0xc048_4e43]);
        assert_eq!([SUBMIT_IO, SUBMIT_IO32], [0x4030_4e42, 0x402c_4e42]);
        assert_eq!(
            [ADMIN64_CMD, IO64_CMD, IO64_CMD_VEC],
            [0xc050_4e47, 0xc050_4e48, 0xc050_4e49]
        );
        assert_eq!(
            [URING_CMD_IO, URING_CMD_ADMIN_VEC],
            [0xc048_4e80, 0xc048_4e83]
        );
    }

    #[test]
    fn passthrough_keeps_user_addresses_off_the_wire() {
        let dwords: [u32; 17] = core::array::from_fn(|index| index as u32);
        let mut request: Passthrough = zerocopy::transmute!(dwords);
        let command = request.command(Some(1)).unwrap();
        assert_eq!([command.cdw2, command.cdw3], [2, 3]);
        assert_eq!([command.cdw10, command.cdw15], [10, 15]);
        assert_eq!(
            (command.metadata.get(), command.dptr),
            (0, Default::default())
        );
        assert_eq!((request.data_len.get(), request.timeout_ms.get()), (9, 16));

        assert_eq!(
            request.command(Some(2)),
            Err(PassthroughError::OtherNamespace)
        );
        request.flags = 1;
        assert_eq!(request.command(None), Err(PassthroughError::Flags));
    }

    #[test]
    fn only_some_commands_may_leave_their_buffer_unfilled() {
        let short = Reply {
            result: 5,
            ..Reply::defective(Defect::MissingData)
        };
        let seen = |opcode, set, reply| reply_for_user(&Command::new(opcode, 1), set, reply);
        let value = Some(csi::KEY_VALUE);
        assert_eq!(seen(2, value, short), Reply::new(Status::SUCCESS, 5));
        assert_eq!(seen(nvm::READ, Some(csi::NVM), short), short);
        assert!(seen(admin::GET_LOG_PAGE, None, short).status.is_success());
        let corrupt = Reply::defective(Defect::DataDigest);
        assert_eq!(seen(2, value, corrupt), corrupt);
    }

    #[test]
    fn a_saved_keep_alive_timeout_is_a_change_too() {
        let mut command = Command::set_keep_alive_timer(7000);
        command.cdw10 |= 1 << 31;
        assert_eq!(keep_alive_change(&command), Some(7000));
        let question = Command::get_features(feature::KEEP_ALIVE_TIMER);
        assert_eq!(keep_alive_change(&question), None);
    }

    #[test]
    fn user_io_is_a_read_a_write_or_a_compare() {
        let mut io = UserIo::read_from_bytes(&[0; 44]).unwrap();
        assert_eq!(io.command(3), Err(PassthroughError::Opcode));
        io.opcode = nvm::WRITE;
        io.slba = (1 << 40).into();
        io.nblocks = 7.into();
        io.control = (1 << 14).into();
        assert_eq!(io.command(3).ok(), Command::write(3, 1 << 40, 8, true));
    }
}
