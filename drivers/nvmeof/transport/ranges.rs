// SPDX-License-Identifier: GPL-2.0

//! The data of the Dataset Management command for a discard.
//!
//! It is made from the request's bios whenever some of it is needed, and so takes no memory.

use core::ops::Range;
use kernel::prelude::*;
use kernel_ext::block::{
    Discarded,
    PathOperations,
    Request,
    SECTOR_SHIFT, //
};
use nvmeof_proto::command::DsmRange;

pub(crate) struct DsmRanges<'a> {
    sectors: Discarded<'a>,
    block_size: u32,
}

impl<'a> DsmRanges<'a> {
    #[inline]
    pub(crate) fn of<D: PathOperations>(request: &'a Request<D>) -> Self {
        Self {
            sectors: request.discarded(),
            block_size: request.block_size(),
        }
    }

    /// Shows `visit` the bytes in `wanted`, piece by piece.
    #[cold]
    pub(crate) fn visit(self, wanted: Range<u32>, visit: &mut dyn FnMut(&[u8])) {
        let shift = self.block_size.trailing_zeros() - SECTOR_SHIFT;
        let offsets = (0..wanted.end as usize).step_by(DsmRange::SIZE);
        for (offset, sectors) in offsets.zip(self.sectors) {
            // CAST: The block layer counts the bytes of a discard in 32 bits.
            let blocks = ((sectors.end - sectors.start) >> shift) as u32;
            let range = DsmRange::new(sectors.start >> shift, blocks);
            let start = (wanted.start as usize).saturating_sub(offset);
            let end = DsmRange::SIZE.min(wanted.end as usize - offset);
            if let Some(bytes) = range.as_bytes().get(start..end) {
                visit(bytes);
            }
        }
    }

    /// Copies the start of the data to `bytes`, and tells whether there was enough to fill them.
    pub(crate) fn copy_to(self, bytes: &mut [u8]) -> bool {
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let mut rest = bytes.iter_mut();
        self.visit(0..length, &mut |piece| {
            (piece.iter().zip(&mut rest)).for_each(|(from, to)| *to = *from);
        });
        rest.len() == 0
    }
}
