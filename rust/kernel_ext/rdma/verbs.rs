// SPDX-License-Identifier: GPL-2.0

//! Owners of single verbs objects. Making and dropping them sleeps.
//!
//! They do not hold what they were made from. The queue pair that has them all drops them in order.

use crate::bindings;
use core::slice;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    types::Opaque, //
};

/// The pages of a memory region. Pieces of registered memory must meet at multiples of this.
pub const REGION_PAGE_SIZE: u32 = 4096;

/// The least room that a [`Buffer`] takes, so that it shares no cache line with another queue's.
const CACHE_LINE_SIZE: usize = 64;

/// The kernel's software adapters, each of which has faults to be worked around.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Software {
    /// RoCEv2.
    Rxe,
    /// iWARP.
    Siw,
}

/// What a device can do.
#[derive(Clone, Copy)]
pub struct DeviceLimits {
    /// The most pages in a memory region.
    pub region_pages: u32,
    /// The longest piece of memory that can be mapped for it, which bounce buffers limit.
    pub mapping_bytes: usize,
    /// Whether it can reach the memory of other PCI devices.
    pub peer_to_peer: bool,
    /// The NUMA node that it is attached to, or -1.
    pub numa_node: i32,
    /// Which software adapter it is, if any.
    pub software: Option<Software>,
    pub(super) work_requests: u32,
    pub(super) completions: u32,
    pub(super) send_segments: u32,
    pub(super) incoming_reads: u8,
}

impl DeviceLimits {
    /// Whether its DMA may go through swiotlb, which is all that limits the length of a mapping.
    pub fn bounces(&self) -> bool {
        self.mapping_bytes != usize::MAX
    }
}

/// Keeps a device registered. Its removal waits for this to be dropped.
///
/// # Invariants
///
/// We own a registration reference to the device.
pub(super) struct Device(*mut bindings::ib_device);

impl Device {
    /// # Safety
    ///
    /// `raw` must be valid.
    pub(super) unsafe fn get(raw: *mut bindings::ib_device) -> Result<Self> {
        // SAFETY: The device is valid.
        let held = unsafe { bindings::ext_ib_device_try_get(raw) };
        // INVARIANT: The reference was just taken.
        held.then(|| Self(raw)).ok_or(ENODEV)
    }

    /// Fails with `EOPNOTSUPP` if the device cannot register memory from its send queue.
    pub(super) fn limits(&self) -> Result<DeviceLimits> {
        // SAFETY: The attributes of a registered device are valid and constant.
        let attributes = unsafe { &*bindings::ext_ib_device_attrs(self.0) };
        if attributes.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 == 0 {
            return Err(EOPNOTSUPP);
        }
        Ok(DeviceLimits {
            // SAFETY: The device is registered.
            mapping_bytes: unsafe { bindings::ext_ib_max_mapping_size(self.0) },
            region_pages: attributes.max_fast_reg_page_list_len,
            // SAFETY: The device is registered.
            peer_to_peer: unsafe { bindings::ext_ib_dma_pci_p2p_dma_supported(self.0) },
            // SAFETY: The device is registered.
            numa_node: unsafe { bindings::ext_ibdev_to_node(self.0) },
            // SAFETY: The device is registered.
            software: match unsafe { bindings::ext_ib_driver_id(self.0) } {
                bindings::RDMA_DRIVER_RXE => Some(Software::Rxe),
                bindings::RDMA_DRIVER_SIW => Some(Software::Siw),
                _ => None,
            },
            work_requests: attributes.max_qp_wr,
            completions: attributes.max_cqe,
            send_segments: attributes.max_send_sge,
            incoming_reads: attributes.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: We own this reference.
        unsafe { bindings::ib_device_put(self.0) };
    }
}

/// A protection domain, with no key that opens all memory to a peer.
///
/// # Invariants
///
/// We own the domain, which is on `device`.
pub(super) struct Domain {
    raw: *mut bindings::ib_pd,
    pub(super) device: Device,
}

impl Domain {
    pub(super) fn new(device: Device) -> Result<Self> {
        // SAFETY: The device is registered.
        let raw = from_err_ptr(unsafe { bindings::ext_ib_alloc_pd(device.0) })?;
        Ok(Self { raw, device })
    }

    /// The key with which the adapter itself reaches mapped memory.
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The domain is valid.
        unsafe { (*self.raw).local_dma_lkey }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.raw
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: We own the domain, and what was made in it has gone, as its makers promised.
        unsafe { bindings::ext_ib_dealloc_pd(self.raw) };
    }
}

/// A completion queue that schedules a poller.
///
/// # Invariants
///
/// We own the queue.
pub(super) struct CompletionQueue(*mut bindings::ib_cq);

impl CompletionQueue {
    /// Unless it `is_polled`, its interrupts are moderated where the device offers that.
    ///
    /// # Safety
    ///
    /// `domain` and `poller`, which is initialised, must outlive the result.
    pub(super) unsafe fn new(
        domain: &Domain,
        poller: *mut bindings::irq_poll,
        entries: u32,
        vector: u32,
        is_polled: bool,
    ) -> Result<Self> {
        let device = domain.device.0;
        // SAFETY: Guaranteed by the caller.
        let raw = unsafe { bindings::ext_ib_alloc_cq(device, poller, entries, vector, is_polled) };
        from_err_ptr(raw).map(Self)
    }

    /// Asks for the poller to be scheduled by the next completion, and tells whether one may have
    /// come already. Does not sleep.
    pub(super) fn arm(&self) -> bool {
        // SAFETY: The queue is valid.
        unsafe { bindings::ext_ib_arm_cq(self.0) }
    }

    /// Tells adaptive moderation what one run of the poller has found. Does not sleep.
    pub(super) fn moderate(&mut self, completions: u32) {
        // SAFETY: The queue is valid, and the borrow keeps two calls apart.
        unsafe { bindings::ext_rdma_dim(self.0, completions) };
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_cq {
        self.0
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: We own the queue. The call waits for its interrupt handler and its moderation.
        unsafe { bindings::ib_free_cq(self.0) };
    }
}

/// A memory region that work requests register and invalidate.
///
/// # Invariants
///
/// We own the region.
pub(super) struct Region(*mut bindings::ib_mr);

impl Region {
    /// # Safety
    ///
    /// `domain` must outlive the result.
    pub(super) unsafe fn new(domain: &Domain, pages: u32) -> Result<Self> {
        // SAFETY: The domain is valid.
        let raw = unsafe { bindings::ib_alloc_mr(domain.raw, bindings::IB_MR_TYPE_MEM_REG, pages) };
        from_err_ptr(raw).map(Self)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_mr {
        self.0
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: We own the region.
        unsafe { bindings::ext_ib_dereg_mr(self.0) };
    }
}

/// A small buffer that stays mapped. It has an allocation of its own.
///
/// # Invariants
///
/// `bytes` is initialised, and mapped at `address` for `direction` on `device`, which is held.
pub(super) struct Buffer {
    bytes: KVec<Opaque<u8>>,
    address: u64,
    device: *mut bindings::ib_device,
    direction: bindings::dma_data_direction,
}

impl Buffer {
    /// # Safety
    ///
    /// `domain` must outlive the result.
    pub(super) unsafe fn new(
        domain: &Domain,
        size: u16,
        direction: bindings::dma_data_direction,
    ) -> Result<Self> {
        if size == 0 {
            return Err(EINVAL);
        }
        let room = usize::from(size).next_multiple_of(CACHE_LINE_SIZE);
        let mut bytes = KVec::with_capacity(room, GFP_KERNEL)?;
        for _ in 0..size {
            bytes.push(Opaque::new(0), GFP_KERNEL)?;
        }
        let (device, start, mut address) = (domain.device.0, bytes.as_mut_ptr().cast(), 0);
        // SAFETY: The memory is from `kmalloc`, and is unmapped before it is freed.
        to_result(unsafe {
            bindings::ext_ib_dma_map_single(device, start, size.into(), direction, &mut address)
        })?;
        Ok(Self {
            bytes,
            address,
            device,
            direction,
        })
    }

    /// The whole buffer, for a work request.
    pub(super) fn segment(&self, domain: &Domain) -> bindings::ib_sge {
        bindings::ib_sge {
            addr: self.address,
            // CAST: The size came from a `u16`.
            length: self.bytes.len() as u32,
            lkey: domain.local_key(),
        }
    }

    /// Takes the buffer from the device for the length of `f`. Does not sleep.
    ///
    /// # Safety
    ///
    /// No posted work request may refer to the buffer.
    #[inline]
    pub(super) unsafe fn access(&mut self, f: impl FnOnce(&mut [u8])) {
        let (device, address, size) = (self.device, self.address, self.bytes.len());
        // SAFETY: The mapping is as the type invariant says, and the device is not using it.
        unsafe {
            bindings::ext_ib_dma_sync_single_for_cpu(device, address, size, self.direction);
            f(slice::from_raw_parts_mut(
                self.bytes.as_mut_ptr().cast(),
                size,
            ));
            bindings::ext_ib_dma_sync_single_for_device(device, address, size, self.direction);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let size = self.bytes.len();
        // SAFETY: The mapping is as the type invariant says.
        unsafe {
            bindings::ext_ib_dma_unmap_single(self.device, self.address, size, self.direction)
        };
    }
}

/// # Safety
///
/// `text` must be a constant C string of the RDMA core, which outlives this module.
pub(super) unsafe fn constant_text(text: *const c_char) -> &'static str {
    // SAFETY: Guaranteed by the caller.
    let text = unsafe { CStr::from_char_ptr(text) };
    text.to_str().unwrap_or("unknown reason")
}
