// SPDX-License-Identifier: GPL-2.0

//! The memory of a request, and its DMA mapping. Nothing here sleeps but `Mapping::new`.

use super::verbs::REGION_PAGE_SIZE;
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
            // SAFETY: The request is in flight.
            Self::Request(request) if has_pages(request) => unsafe {
                bindings::ext_blk_rq_nr_phys_segments(request.as_raw()) as usize
            },
            Self::Outgoing(bytes) | Self::Incoming(bytes) if !bytes.is_empty() => {
                (bytes.as_ptr().addr() % PAGE_SIZE + bytes.len()).div_ceil(PAGE_SIZE)
            }
            _ => 0,
        }
    }

    /// Makes `entry` a whole list, if the memory is a request's and all in one piece. That spares
    /// most small I/O the set-up of a table and the block layer's iterator.
    ///
    /// # Safety
    ///
    /// `entry` must be valid and unused, and [`entries`](Self::entries) must not be 0.
    #[inline]
    unsafe fn describe_as_one(&self, entry: *mut bindings::scatterlist) -> bool {
        // SAFETY: The request is a read or a write in flight, and has data.
        matches!(self, Self::Request(request) if unsafe {
            bindings::ext_blk_rq_map_one(request.as_raw(), entry)
        })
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
            // Only `kmalloc` starts within a page, and its memory is contiguous. Two entries would
            // get a bounce buffer each, with a gap between them that no region can span.
            let length = match start.addr() % PAGE_SIZE {
                0 => left.min(PAGE_SIZE),
                _ => left,
            };
            // SAFETY: The list has an entry for each page, and the piece is physically contiguous.
            // CAST: `kmalloc` gives at most a few megabytes.
            entry = unsafe { bindings::ext_sg_set_bytes(entry, start.cast(), length as u32) };
            (start, left, used) = (start.wrapping_add(length), left - length, used + 1);
        }
        used
    }
}

/// Whether `request` has several segments and starts within a page.
///
/// swiotlb keeps that offset only for a device with a `min_align_mask`, which no RDMA driver sets.
/// The first segment then no longer ends where a page does, and no region can join it to the next.
pub fn has_gap_when_bounced<T: PathOperations>(request: &Request<T>) -> bool {
    let raw = request.as_raw();
    // SAFETY: The request is in flight, and is asked for its offset only if it has data.
    unsafe {
        has_pages(request)
            && bindings::ext_blk_rq_nr_phys_segments(raw) > 1
            && bindings::ext_blk_rq_offset(raw) % REGION_PAGE_SIZE != 0
    }
}

#[inline]
fn has_pages<T: PathOperations>(request: &Request<T>) -> bool {
    matches!(
        request.operation(),
        Operation::Read | Operation::Write { .. } | Operation::Append { .. }
    )
}

struct Table {
    table: bindings::sg_table,
    own: [bindings::scatterlist; OWN_ENTRIES],
}

/// A scatter list that is used again and again.
///
/// # Invariants
///
/// If `mapped` is not 0, so many entries are mapped for `direction`. The table is allocated only
/// then, and only if `has_table`.
pub(super) struct Mapping {
    table: KBox<Opaque<Table>>,
    has_table: bool,
    mapped: u32,
    direction: bindings::dma_data_direction,
}

impl Mapping {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            table: KBox::new(Opaque::zeroed(), GFP_KERNEL)?,
            has_table: false,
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
            self.has_table = entries != 1 || !memory.describe_as_one(list);
            let mut used = 1;
            if self.has_table {
                (*table).sgl = list;
                to_result(bindings::sg_alloc_table_chained(table, entries, list, own))?;
                used = memory.describe(list);
            }
            let segments = bindings::ext_ib_dma_map_sg(device, list, used, self.direction);
            if segments < 0 {
                self.free_table();
                let error = Error::from_errno(segments);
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
            // SAFETY: The list is mapped, by the type invariant.
            unsafe {
                bindings::ext_ib_dma_unmap_sg(device, self.list(), mapped, self.direction);
                self.free_table();
            }
        }
    }

    /// # Safety
    ///
    /// This must be called once for a list that `map` has filled, and which is not mapped.
    #[inline]
    unsafe fn free_table(&mut self) {
        if self.has_table {
            // SAFETY: The table is allocated, with a first chunk of this length.
            unsafe { bindings::sg_free_table_chained(self.table(), OWN_ENTRIES as u32) };
        }
    }
}
