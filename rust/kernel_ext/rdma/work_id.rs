// SPDX-License-Identifier: GPL-2.0

//! The `wr_id` of a work request.

/// What a work request is for. Its ID also has the index of its slot or buffer.
#[derive(Clone, Copy)]
pub(super) enum WorkId {
    Receive,
    Register,
    Send,
    Invalidate,
    ZeroLengthWrite,
}

impl WorkId {
    pub(super) fn with(self, index: u16) -> u64 {
        (self as u64) << 16 | u64::from(index)
    }

    #[inline]
    pub(super) fn split(id: u64) -> (Self, u16) {
        let kind = match id >> 16 {
            0 => Self::Receive,
            1 => Self::Register,
            2 => Self::Send,
            3 => Self::Invalidate,
            _ => Self::ZeroLengthWrite,
        };
        // CAST: The index is the low 16 bits.
        (kind, id as u16)
    }
}
