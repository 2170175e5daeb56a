// SPDX-License-Identifier: GPL-2.0

//! The ways in which a target can end a connection.

use crate::tcp::pdu::{
    DataHeader,
    PduError,
    TermStatus, //
};
use core::{
    fmt,
    mem::offset_of, //
};

/// Why nothing more can be read from a connection. Most hold a command identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A header is malformed.
    Pdu(PduError),
    /// A header does not match its digest, which is given.
    HeaderDigest(u32),
    /// No such command is in flight.
    UnknownCommand(u16),
    /// Data came for a command that reads none.
    UnexpectedData(u16),
    /// An R2T came for a command with no data left to send, or with an R2T outstanding.
    UnexpectedR2t(u16),
    /// Data or an R2T is out of order or past the command's end, or an R2T is empty.
    Range(u16),
    /// A write succeeded before all of its data was sent.
    EarlySuccess(u16),
    /// The target sent a C2HTermReq.
    Terminated(TermStatus),
    /// Received bytes could not be copied.
    Unreadable,
}

impl Violation {
    /// The status and information for the termination request that answers this, if one should.
    pub(super) fn termination(self) -> Option<(TermStatus, u32)> {
        const COMMAND_ID: u32 = offset_of!(DataHeader, command_id) as u32;
        Some(match self {
            Self::Pdu(error) => error.termination(),
            Self::HeaderDigest(digest) => (TermStatus::HEADER_DIGEST, digest),
            Self::UnknownCommand(_) => (TermStatus::INVALID_HEADER, COMMAND_ID),
            Self::UnexpectedData(_) | Self::UnexpectedR2t(_) | Self::EarlySuccess(_) => {
                (TermStatus::SEQUENCE_ERROR, 0)
            }
            Self::Range(_) => (TermStatus::DATA_OUT_OF_RANGE, 0),
            Self::Terminated(_) | Self::Unreadable => return None,
        })
    }
}

impl From<PduError> for Violation {
    fn from(error: PduError) -> Self {
        Self::Pdu(error)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pdu(error) => error.fmt(f),
            Self::HeaderDigest(_) => f.write_str("wrong header digest"),
            Self::UnknownCommand(id) => write!(f, "command {id:#x} is not in flight"),
            Self::UnexpectedData(id) => write!(f, "data for command {id:#x}, which reads none"),
            Self::UnexpectedR2t(id) => write!(f, "unexpected R2T for command {id:#x}"),
            Self::Range(id) => write!(f, "data out of order or out of range in command {id:#x}"),
            Self::EarlySuccess(id) => write!(f, "command {id:#x} succeeded without its data"),
            Self::Terminated(status) => write!(f, "the target ended the connection: {status}"),
            Self::Unreadable => f.write_str("received data cannot be read"),
        }
    }
}
