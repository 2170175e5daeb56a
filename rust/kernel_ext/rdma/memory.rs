// SPDX-License-Identifier: GPL-2.0

//! The memory of a request, and its DMA mapping. Nothing here sleeps but `Mapping::new`.

use crate::{
    bindings,
    block::{
        Operation,
        PathOperations,
        Request, //
    },
};
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    types::Opaque, //
};

/// How many entries a scatter list has before it needs memory from the pool.
const OWN_ENTRIES: usize = 4;

/// Memory for a peer to read or to write, but never both.
pub enum Memory<T: PathOperations> {
    /// There is none.
    None,
    /// The pages of a read or a write.
    Request(Request<T>),
    /// Bytes for the peer to read.
    Outgoing(KVVec<u8>),
    /// Bytes for the peer to write.
    Incoming(KVVec<u8>),
}

impl<T: PathOperations> Memory<T> {
    #[inline]
    pub(super) fn length(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Request(request) => request.bytes() as usize,
            Self::Outgoing(bytes) | Self::Incoming(bytes) => bytes.len(),
        }
    }

    #[inline]
    pub(super) fn is_incoming(&self) -> bool {
        match self {
            Self::Request(request) => request.operation() == Operation::Read,
            Self::Incoming(_) => true,
            Self::None | Self::Outgoing(_) => false,
        }
    }

    /// The most entries that its scatter list needs; 0 if there is nothing to map.
    #[inline]
    fn entries(&self) -> usize {
        match self {
            Self::Request(request) => match request.operation() {
                // SAFETY: The request is in flight.
                Operation::Read | Operation::Write { .. } | Operation::Append { .. } => unsafe {
                    bindings::ext_blk_rq_nr_phys_segments(request.as_raw()) as usize
                },
                _ => 0,
            },
            Self::Outgoing(bytes) | Self::Incoming(bytes) if !bytes.is_empty() => {
                (bytes.as_ptr().addr() % PAGE_SIZE + bytes.len()).div_ceil(PAGE_SIZE)
            }
            _ => 0,
        }
    }

    /// Fills a scatter list, and tells how many entries that took.
    ///
    /// # Safety
    ///
    /// `entry` must start a list of [`entries`](Self::entries) entries, which is not 0.
    #[inline(always)]
    unsafe fn describe(&mut self, mut entry: *mut bindings::scatterlist) -> u32 {
        let (mut start, mut left) = match self {
            Self::None => return 0,
            Self::Request(request) => {
                // SAFETY: The request is a read or a write in flight, and the list is long enough.
                let used = unsafe { bindings::ext_blk_rq_map_sg(request.as_raw(), entry) };
                return used.unsigned_abs();
            }
            Self::Outgoing(bytes) | Self::Incoming(bytes) => (bytes.as_mut_ptr(), bytes.len()),
        };
        let mut used = 0;
        while left != 0 {
            let length = left.min(PAGE_SIZE - start.addr() % PAGE_SIZE);
            // SAFETY: The list has an entry for each page, and the piece lies within one.
            // CAST: The length is at most a page.
            entry = unsafe { bindings::ext_sg_set_bytes(entry, start.cast(), length as u32) };
            (start, left, used) = (start.wrapping_add(length), left - length, used + 1);
        }
        used
    }
}

struct Table {
    table: bindings::sg_table,
    own: [bindings::scatterlist; OWN_ENTRIES],
}

/// A scatter list that is used again and again.
///
/// # Invariants
///
/// If `mapped` is not 0, the table is allocated and so many entries are mapped for `direction`.
pub(super) struct Mapping {
    table: KBox<Opaque<Table>>,
    mapped: u32,
    direction: bindings::dma_data_direction,
}

impl Mapping {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            table: KBox::new(Opaque::zeroed(), GFP_KERNEL)?,
            mapped: 0,
            direction: bindings::DMA_NONE,
        })
    }

    /// The first entry.
    #[inline]
    pub(super) fn list(&self) -> *mut bindings::scatterlist {
        // SAFETY: The table is valid.
        unsafe { (&raw mut (*self.table.get()).own).cast() }
    }

    #[inline]
    fn table(&self) -> *mut bindings::sg_table {
        // SAFETY: The table is valid.
        unsafe { &raw mut (*self.table.get()).table }
    }

    /// Maps `memory`, and tells how many DMA segments it has. After `ENOMEM`, a later attempt may
    /// succeed.
    ///
    /// # Safety
    ///
    /// Nothing may be mapped yet. After a success, `device` must be held and `memory` left alone
    /// until [`unmap`](Self::unmap) has been called.
    #[inline(always)]
    pub(super) unsafe fn map<T: PathOperations>(
        &mut self,
        device: *mut bindings::ib_device,
        memory: &mut Memory<T>,
    ) -> Result<u32> {
        let entries = c_int::try_from(memory.entries())?;
        if entries == 0 {
            return Err(EINVAL);
        }
        self.direction = if memory.is_incoming() {
            bindings::DMA_FROM_DEVICE
        } else {
            bindings::DMA_TO_DEVICE
        };
        let (table, list, own) = (self.table(), self.list(), OWN_ENTRIES as u32);
        // SAFETY: The table is free, and its first chunk is as long as stated. Once allocated it
        // has the entries that `describe` needs. The caller keeps the memory in place.
        unsafe {
            (*table).sgl = list;
            to_result(bindings::sg_alloc_table_chained(table, entries, list, own))?;
            let used = memory.describe(list);
            let segments = bindings::ext_ib_dma_map_sg(device, list, used, self.direction);
            if let Err(error) = to_result(segments) {
                bindings::sg_free_table_chained(table, own);
                // `dma_map_sgtable` gives `EIO` when swiotlb is full.
                return Err(if error == EIO { ENOMEM } else { error });
            }
            // INVARIANT: These entries were just mapped.
            self.mapped = used;
            Ok(segments.unsigned_abs())
        }
    }

    /// Undoes [`map`](Self::map), if there is anything to undo.
    ///
    /// # Safety
    ///
    /// `device` must be the one that was mapped for, and must no longer reach the memory.
    #[inline(always)]
    pub(super) unsafe fn unmap(&mut self, device: *mut bindings::ib_device) {
        let mapped = core::mem::take(&mut self.mapped);
        if mapped != 0 {
            // SAFETY: The table is allocated and mapped, by the type invariant.
            unsafe {
                bindings::ext_ib_dma_unmap_sg(device, self.list(), mapped, self.direction);
                bindings::sg_free_table_chained(self.table(), OWN_ENTRIES as u32);
            }
        }
    }
}
