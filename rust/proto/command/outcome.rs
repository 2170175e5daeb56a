// SPDX-License-Identifier: GPL-2.0

//! How a command ended, as a transport reports it.

use crate::status::Status;
use core::fmt;

/// Why the host itself gave a command an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// The data did not match its digest.
    DataDigest,
    /// Not all of the data arrived.
    MissingData,
    /// The adapter cannot reach the data, so the command was not sent.
    UnreachableData,
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DataDigest => "wrong data digest",
            Self::MissingData => "success with data missing",
            Self::UnreachableData => "the adapter cannot reach the data",
        })
    }
}

/// A target's answer to a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The status, which is an error if there is a defect.
    pub status: Status,
    /// The command's result.
    pub result: u64,
    /// What the host found wrong with the answer.
    pub defect: Option<Defect>,
}

impl Reply {
    /// A completion in which the host found no defect.
    #[inline]
    pub const fn new(status: Status, result: u64) -> Self {
        Self {
            status,
            result,
            defect: None,
        }
    }

    /// For a command that fills a zeroed buffer with a structure that states its own length, as a
    /// log, a list or a report does. The target need not send the zeros after it.
    pub const fn allowing_less_data(self) -> Self {
        match self.defect {
            Some(Defect::MissingData) => Self::new(Status::SUCCESS, self.result),
            _ => self,
        }
    }

    /// The status without DNR that stands for `defect`.
    pub const fn defective(defect: Defect) -> Self {
        Self {
            status: match defect {
                Defect::DataDigest => Status::TRANSIENT_TRANSPORT_ERROR,
                Defect::MissingData => Status::DATA_TRANSFER_ERROR,
                // Another path may have an adapter that can.
                Defect::UnreachableData => Status::HOST_PATH_ERROR,
            },
            result: 0,
            defect: Some(defect),
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.defect {
            Some(defect) => defect.fmt(f),
            None => self.status.fmt(f),
        }
    }
}

/// How a command's time on a queue ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The target answered.
    Answered(Reply),
    /// The target cannot have seen the command.
    NotSent,
    /// The target may have run the command, and may yet run it.
    Unknown,
}

impl Outcome {
    /// See [`Reply::allowing_less_data`].
    #[inline]
    pub const fn allowing_less_data(self) -> Self {
        match self {
            Self::Answered(reply) => Self::Answered(reply.allowing_less_data()),
            _ => self,
        }
    }
}
