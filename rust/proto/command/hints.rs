// SPDX-License-Identifier: GPL-2.0

//! What a Read, a Write or a Zone Append may say about its data. A controller may ignore it all.

use super::{
    flag,
    Command, //
};
use crate::placement;

/// In dword 12: the controller is to give up early on a medium error (LR).
const LIMITED_RETRY: u32 = 1 << 31;

/// In dword 13: the Access Frequency of a speculative read.
const PREFETCH: u32 = 7;

/// Hints for [`Command::with_hints`]. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    cdw12: u32,
    cdw13: u32,
}

impl Hints {
    /// Returns the hints, with Limited Retry if `wanted`.
    #[inline]
    pub fn limited_retry(mut self, wanted: bool) -> Self {
        self.cdw12 |= flag(wanted, LIMITED_RETRY);
        self
    }

    /// Returns the hints, saying that the read is speculative if `wanted`.
    #[inline]
    pub fn prefetch(mut self, wanted: bool) -> Self {
        self.cdw13 |= flag(wanted, PREFETCH);
        self
    }

    /// Returns the hints, with the Placement Identifier `id` of a Write if there is one.
    #[inline]
    pub fn placement(mut self, id: Option<u16>) -> Self {
        if let Some(id) = id {
            self.cdw12 |= u32::from(placement::DIRECTIVE) << 20;
            self.cdw13 |= u32::from(id) << 16;
        }
        self
    }
}

impl Command {
    /// Returns a Read, a Write or a Zone Append with `hints` added.
    #[inline]
    pub fn with_hints(mut self, hints: Hints) -> Self {
        self.cdw12 |= hints.cdw12;
        self.cdw13 |= hints.cdw13;
        self
    }
}
