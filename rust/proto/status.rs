// SPDX-License-Identifier: GPL-2.0

//! The status of a completed command.

use crate::command::ConnectData;
use core::{
    fmt,
    mem::offset_of, //
};

/// A command's status, without the phase bit.
///
/// Equality includes the retry flags, so compare [`Status::kind`] with the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(u16);

/// Defines the constants and their wording from one table.
macro_rules! statuses {
    ($($name:ident = $value:literal, $words:literal;)*) => {
        impl Status {
            $(#[doc = concat!("Status: ", $words, ".")] pub const $name: Self = Self($value);)*

            fn words(self) -> Option<&'static str> {
                match self.kind() {
                    $(Self::$name => Some($words),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    SUCCESS = 0x000, "success";
    INVALID_OPCODE = 0x001, "invalid opcode";
    INVALID_FIELD = 0x002, "invalid field in the command";
    COMMAND_ID_CONFLICT = 0x003, "command identifier already in use";
    DATA_TRANSFER_ERROR = 0x004, "data transfer error";
    POWER_LOSS = 0x005, "aborted by a loss of power";
    INTERNAL = 0x006, "internal error in the target";
    ABORT_REQUESTED = 0x007, "aborted on request";
    ABORTED_QUEUE_DELETED = 0x008, "aborted because the queue was deleted";
    INVALID_NAMESPACE = 0x00b, "invalid namespace or format";
    COMMAND_SEQUENCE_ERROR = 0x00c, "command out of sequence";
    SGL_INVALID_LENGTH = 0x00f, "wrong data length";
    SGL_INVALID_TYPE = 0x011, "invalid type of data descriptor";
    OPERATION_DENIED = 0x015, "operation denied";
    SGL_INVALID_OFFSET = 0x016, "invalid data offset";
    HOST_ID_INCONSISTENT = 0x018, "inconsistent host identifier format";
    KEEP_ALIVE_EXPIRED = 0x019, "keep-alive timer expired";
    KEEP_ALIVE_INVALID = 0x01a, "invalid keep-alive timeout";
    ABORTED_PREEMPTED = 0x01b, "aborted because a reservation was preempted";
    SANITIZE_FAILED = 0x01c, "sanitize failed";
    SANITIZE_IN_PROGRESS = 0x01d, "sanitize in progress";
    WRITE_PROTECTED = 0x020, "namespace is write-protected";
    INTERRUPTED = 0x021, "command interrupted";
    TRANSIENT_TRANSPORT_ERROR = 0x022, "transient transport error";
    MEDIA_NOT_READY = 0x024, "media not ready";
    INVALID_COMMAND_SET = 0x02c, "invalid I/O command set";
    LBA_OUT_OF_RANGE = 0x080, "block address out of range";
    CAPACITY_EXCEEDED = 0x081, "capacity exceeded";
    NAMESPACE_NOT_READY = 0x082, "namespace not ready";
    RESERVATION_CONFLICT = 0x083, "reservation conflict";
    FORMAT_IN_PROGRESS = 0x084, "format in progress";
    INVALID_QUEUE_ID = 0x101, "invalid queue identifier";
    INVALID_QUEUE_SIZE = 0x102, "invalid queue size";
    ASYNC_EVENT_LIMIT = 0x105, "too many asynchronous event requests";
    INVALID_LOG_PAGE = 0x109, "invalid log page";
    INVALID_FORMAT = 0x10a, "invalid format";
    FEATURE_NOT_SAVEABLE = 0x10d, "feature cannot be saved";
    FEATURE_NOT_CHANGEABLE = 0x10e, "feature cannot be changed";
    RESET_IN_PROGRESS = 0x13f, "that controller is being reset already";
    RESET_LOG_FULL = 0x140, "the log of cross-controller resets is full";
    RESET_LIMIT = 0x141, "too many cross-controller resets";
    CONFLICTING_ATTRIBUTES = 0x180, "conflicting attributes";
    INVALID_PROTECTION = 0x181, "invalid protection information";
    READ_ONLY_RANGE = 0x182, "write to a read-only range";
    SIZE_LIMIT_EXCEEDED = 0x183, "command size limit exceeded";
    DISCOVERY_RESTART = 0x190, "discovery log changed while being read";
    AUTH_REQUIRED = 0x191, "authentication required";
    ZONE_BOUNDARY = 0x1b8, "command crosses a zone boundary";
    ZONE_FULL = 0x1b9, "zone is full";
    ZONE_READ_ONLY = 0x1ba, "zone is read-only";
    ZONE_OFFLINE = 0x1bb, "zone is offline";
    ZONE_INVALID_WRITE = 0x1bc, "write is not at the write pointer of the zone";
    ZONE_TOO_MANY_ACTIVE = 0x1bd, "too many active zones";
    ZONE_TOO_MANY_OPEN = 0x1be, "too many open zones";
    ZONE_INVALID_TRANSITION = 0x1bf, "invalid change of zone state";
    WRITE_FAULT = 0x280, "write fault";
    READ_ERROR = 0x281, "unrecovered read error";
    GUARD_CHECK = 0x282, "guard check failed";
    APPLICATION_TAG_CHECK = 0x283, "application tag check failed";
    REFERENCE_TAG_CHECK = 0x284, "reference tag check failed";
    COMPARE_FAILED = 0x285, "compared data differs";
    ACCESS_DENIED = 0x286, "access denied";
    UNWRITTEN_BLOCK = 0x287, "deallocated or unwritten block";
    INTERNAL_PATH_ERROR = 0x300, "internal path error";
    ANA_PERSISTENT_LOSS = 0x301, "namespace is lost to this path for good";
    ANA_INACCESSIBLE = 0x302, "namespace is inaccessible on this path";
    ANA_TRANSITION = 0x303, "path is changing its access state";
    CONTROLLER_PATH_ERROR = 0x360, "path error found by the controller";
    HOST_PATH_ERROR = 0x370, "path error found by the host";
    HOST_ABORTED = 0x371, "aborted by the host";
}

/// These reuse the numbers of NVM statuses. [`ConnectFailure`] has their wording.
impl Status {
    /// Connect: the target does not know the record format.
    pub const CONNECT_FORMAT: Self = Self(0x180);
    /// Connect: the controller is busy.
    pub const CONNECT_BUSY: Self = Self(0x181);
    /// Connect: a parameter is invalid, and the result says which.
    pub const CONNECT_INVALID_PARAMETER: Self = Self(0x182);
    /// Connect: the host should run discovery again.
    pub const CONNECT_RESTART_DISCOVERY: Self = Self(0x183);
    /// Connect: the host is not allowed.
    pub const CONNECT_INVALID_HOST: Self = Self(0x184);
}

impl Status {
    const KIND: u16 = 0x07ff;
    const CRD_SHIFT: u16 = 11;
    const CRD: u16 = 0b11 << Self::CRD_SHIFT;
    const MORE: u16 = 1 << 13;
    const DNR: u16 = 1 << 14;
    const TYPE_PATH: u8 = 3;

    /// Decodes the status field of a completion.
    #[inline]
    pub const fn from_wire(field: u16) -> Self {
        Self(field >> 1)
    }

    /// Encodes the status field of a completion.
    #[inline]
    pub const fn to_wire(self) -> u16 {
        self.0 << 1
    }

    /// Returns the number that passthrough ioctls return, flags included.
    #[inline]
    pub const fn value(self) -> u16 {
        self.0
    }

    /// Returns the type and code alone, without the flags.
    #[inline]
    pub const fn kind(self) -> Self {
        Self(self.0 & Self::KIND)
    }

    /// Returns the status code (SC).
    #[inline]
    pub const fn code(self) -> u8 {
        let [code, _] = self.0.to_le_bytes();
        code
    }

    /// Returns the status code type (SCT).
    #[inline]
    pub const fn code_type(self) -> u8 {
        let [_, code_type] = self.kind().0.to_le_bytes();
        code_type
    }

    /// Returns whether the command succeeded.
    #[inline]
    pub const fn is_success(self) -> bool {
        self.0 & Self::KIND == 0
    }

    /// Returns whether the target says that a retry would fail too ("do not retry").
    #[inline]
    pub const fn dnr(self) -> bool {
        self.0 & Self::DNR != 0
    }

    /// Returns which of the controller's three retry delays applies, or 0 for none.
    #[inline]
    pub const fn crd(self) -> u8 {
        // CAST: The field has two bits.
        ((self.0 & Self::CRD) >> Self::CRD_SHIFT) as u8
    }

    /// Returns whether the error log says more.
    #[inline]
    pub const fn more(self) -> bool {
        self.0 & Self::MORE != 0
    }

    /// Adds "do not retry".
    pub const fn with_dnr(self) -> Self {
        Self(self.0 | Self::DNR)
    }

    /// Selects a retry delay by the low two bits of `crd`.
    pub const fn with_crd(self, crd: u8) -> Self {
        Self((self.0 & !Self::CRD) | (((crd & 0b11) as u16) << Self::CRD_SHIFT))
    }

    /// Returns whether the path is at fault, so that another may succeed.
    #[inline]
    pub const fn is_path_error(self) -> bool {
        self.code_type() == Self::TYPE_PATH
    }

    /// Returns whether asking again is pointless. Not every target sets DNR for what it lacks.
    pub fn is_refusal(self) -> bool {
        self.dnr() || [Self::INVALID_OPCODE, Self::INVALID_FIELD].contains(&self.kind())
    }

    /// Returns whether the path's ANA state refused the command.
    #[inline]
    pub const fn is_ana_error(self) -> bool {
        matches!(
            self.kind(),
            Self::ANA_PERSISTENT_LOSS | Self::ANA_INACCESSIBLE | Self::ANA_TRANSITION
        )
    }

    /// Returns how block I/O that ends with this status fails, or `None` if it succeeds.
    #[inline]
    pub const fn block_error(self) -> Option<BlockError> {
        Some(match self.kind() {
            Self::SUCCESS => return None,
            _ if self.is_path_error() => BlockError::Transport,
            Self::CAPACITY_EXCEEDED => BlockError::NoSpace,
            Self::RESERVATION_CONFLICT => BlockError::ReservationConflict,
            Self::ZONE_TOO_MANY_OPEN => BlockError::ZoneOpen,
            Self::ZONE_TOO_MANY_ACTIVE => BlockError::ZoneActive,
            Self::INTERRUPTED | Self::LBA_OUT_OF_RANGE | Self::NAMESPACE_NOT_READY => {
                BlockError::Target
            }
            Self::INVALID_OPCODE
            | Self::INVALID_FIELD
            | Self::INVALID_NAMESPACE
            | Self::CONFLICTING_ATTRIBUTES => BlockError::NotSupported,
            Self::INVALID_PROTECTION
            | Self::GUARD_CHECK
            | Self::APPLICATION_TAG_CHECK
            | Self::REFERENCE_TAG_CHECK => BlockError::Protection,
            Self::READ_ONLY_RANGE
            | Self::WRITE_FAULT
            | Self::READ_ERROR
            | Self::COMPARE_FAILED
            | Self::ACCESS_DENIED
            | Self::UNWRITTEN_BLOCK => BlockError::Medium,
            _ => BlockError::Io,
        })
    }

    fn fmt_with(self, words: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let retry = if self.dnr() { ", do not retry" } else { "" };
        write!(f, "{words} (status {:#x}{retry})", self.kind().0)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = match self.code_type() {
            1 => "command-specific error",
            2 => "media error",
            Self::TYPE_PATH => "path error",
            7 => "vendor-specific error",
            _ => "unknown error",
        };
        self.fmt_with(self.words().unwrap_or(class), f)
    }
}

/// The kinds of failure that the block layer tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockError {
    /// A thinly provisioned namespace has run out of space.
    NoSpace,
    /// The medium failed.
    Medium,
    /// The target does not support the request.
    NotSupported,
    /// Protection information did not match.
    Protection,
    /// Another host holds a reservation.
    ReservationConflict,
    /// The target refused, and would on any path.
    Target,
    /// The path failed.
    Transport,
    /// Too many zones are open.
    ZoneOpen,
    /// Too many zones are active.
    ZoneActive,
    /// Anything else.
    Io,
}

/// Says in words why a target refused a Connect command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectFailure {
    /// The completion's status.
    pub status: Status,
    /// The low dword of the completion's result, which locates an invalid parameter.
    pub result: u32,
}

impl ConnectFailure {
    /// In `result`: the offset in the low 16 bits is into the data, not the command.
    pub const IN_DATA: u32 = 1 << 16;

    fn invalid_parameter(self) -> &'static str {
        const HOSTID: usize = offset_of!(ConnectData, hostid);
        const CNTLID: usize = offset_of!(ConnectData, cntlid);
        const SUBSYSNQN: usize = offset_of!(ConnectData, subsysnqn);
        const HOSTNQN: usize = offset_of!(ConnectData, hostnqn);

        match (
            self.result & Self::IN_DATA != 0,
            self.result as usize & 0xffff,
        ) {
            (true, HOSTID) => "the target rejects the host ID",
            (true, CNTLID) => "the target has no such controller",
            (true, SUBSYSNQN) => "the target has no such subsystem on this port",
            (true, HOSTNQN) => "the target rejects the host NQN",
            (false, 42) => "the target rejects the queue number",
            (false, 44) => "the target rejects the queue size",
            (false, 46) => "the target rejects the queue attributes",
            (false, 48) => "the target rejects the keep-alive timeout",
            _ => "the target rejects a parameter of the Connect command",
        }
    }
}

impl fmt::Display for ConnectFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self.status.kind() {
            Status::CONNECT_FORMAT => "the target does not know this format of Connect command",
            Status::CONNECT_BUSY => "the controller is busy or unavailable",
            Status::CONNECT_INVALID_PARAMETER => self.invalid_parameter(),
            Status::CONNECT_RESTART_DISCOVERY => "the subsystem has moved; run discovery again",
            Status::CONNECT_INVALID_HOST => "the subsystem does not allow this host NQN",
            _ => return self.status.fmt(f),
        };
        self.status.fmt_with(words, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phase_bit_is_dropped() {
        assert!(Status::from_wire(0x0001).is_success());
        let status = Status::from_wire(0xe605);
        assert_eq!(status.kind(), Status::ANA_INACCESSIBLE);
        assert_eq!((status.code_type(), status.code()), (3, 2));
        assert_eq!((status.dnr(), status.more(), status.crd()), (true, true, 2));
        assert_eq!(status.value(), 0x7302);
        assert_eq!(
            Status::INTERRUPTED.with_crd(3).with_crd(1).to_wire(),
            0x1042
        );
    }

    #[test]
    fn flags_do_not_change_the_class() {
        let flagged = |status: Status| status.with_dnr().with_crd(1);
        assert!(flagged(Status::ANA_TRANSITION).is_ana_error());
        assert!(flagged(Status::HOST_ABORTED).is_path_error());
        assert!(!flagged(Status::HOST_ABORTED).is_ana_error());
        for (status, error) in [
            (Status::SUCCESS, None),
            (Status::CAPACITY_EXCEEDED, Some(BlockError::NoSpace)),
            (Status::READ_ERROR, Some(BlockError::Medium)),
            (Status::INVALID_OPCODE, Some(BlockError::NotSupported)),
            (Status::GUARD_CHECK, Some(BlockError::Protection)),
            (
                Status::RESERVATION_CONFLICT,
                Some(BlockError::ReservationConflict),
            ),
            (Status::LBA_OUT_OF_RANGE, Some(BlockError::Target)),
            (Status::INTERNAL_PATH_ERROR, Some(BlockError::Transport)),
            (Status::ZONE_TOO_MANY_OPEN, Some(BlockError::ZoneOpen)),
            (Status::ZONE_TOO_MANY_ACTIVE, Some(BlockError::ZoneActive)),
            (Status(0x700), Some(BlockError::Io)),
        ] {
            assert_eq!(flagged(status).block_error(), error, "{status}");
        }
    }

    #[test]
    fn failures_are_put_in_words() {
        assert_eq!(
            Status(0x7c1).to_string(),
            "vendor-specific error (status 0x7c1)"
        );
        let connect = |status, result| ConnectFailure { status, result }.to_string();
        assert_eq!(
            connect(Status::CONNECT_INVALID_PARAMETER.with_dnr(), 0x1_0100),
            "the target has no such subsystem on this port (status 0x182, do not retry)"
        );
        assert!(connect(Status::CONNECT_INVALID_PARAMETER, 44).contains("queue size"));
        assert!(connect(Status::CONNECT_INVALID_HOST, 0).contains("does not allow this host"));
        assert_eq!(
            connect(Status::AUTH_REQUIRED, 0),
            "authentication required (status 0x191)"
        );
    }
}
