// SPDX-License-Identifier: GPL-2.0

//! The buffers that messages arrive in.

use super::{
    verbs::{
        Buffer,
        Domain, //
    },
    work_id::WorkId,
};
use crate::bindings;
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// How many buffers are posted again together. So many are spare, so the peer never lacks one.
pub(super) const GROUP: u16 = 16;

struct Descriptors {
    request: bindings::ib_recv_wr,
    segment: bindings::ib_sge,
}

/// # Invariants
///
/// `idle` heads a chain of the work requests of `idle_count` buffers, none of which is posted.
pub(super) struct Receiver {
    buffers: KVVec<(Buffer, KBox<Opaque<Descriptors>>)>,
    idle: *mut bindings::ib_recv_wr,
    idle_count: u16,
}

impl Receiver {
    /// Makes `count` idle buffers.
    ///
    /// # Safety
    ///
    /// `domain` must outlive the result.
    pub(super) unsafe fn new(domain: &Domain, count: u16, size: u16) -> Result<Self> {
        let mut buffers = KVVec::with_capacity(count.into(), GFP_KERNEL)?;
        let mut idle = ptr::null_mut();
        for index in 0..count {
            // SAFETY: The domain outlives the buffer.
            let buffer = unsafe { Buffer::new(domain, size, bindings::DMA_FROM_DEVICE) }?;
            let descriptors = KBox::new(Opaque::<Descriptors>::zeroed(), GFP_KERNEL)?;
            let raw = descriptors.get();
            // SAFETY: The descriptors are ours, and all zeroes is valid for them.
            unsafe {
                (*raw).segment = buffer.segment(domain);
                (*raw).request.__bindgen_anon_1.wr_id = WorkId::Receive.with(index);
                (*raw).request.sg_list = &raw mut (*raw).segment;
                (*raw).request.num_sge = 1;
                (*raw).request.next = mem::replace(&mut idle, &raw mut (*raw).request);
            }
            buffers.push((buffer, descriptors), GFP_KERNEL)?;
        }
        Ok(Self {
            buffers,
            idle,
            idle_count: count,
        })
    }

    /// Shows `f` the first `length` bytes of buffer `index`, which then becomes idle.
    ///
    /// # Safety
    ///
    /// The buffer's work request must just have completed.
    #[inline]
    pub(super) unsafe fn take(&mut self, index: u16, length: u32, f: impl FnOnce(&[u8])) {
        let Some((buffer, descriptors)) = self.buffers.get_mut(usize::from(index)) else {
            return;
        };
        // SAFETY: The buffer is no longer posted, and is not on the chain yet.
        unsafe {
            buffer.access(|bytes| f(bytes.get(..length as usize).unwrap_or(bytes)));
            let request = &raw mut (*descriptors.get()).request;
            (*request).next = mem::replace(&mut self.idle, request);
        }
        self.idle_count += 1;
    }

    /// Posts the idle buffers, if they make a group.
    ///
    /// # Safety
    ///
    /// `pair` must be valid and in the buffers' domain, and be destroyed before `self` is dropped.
    #[inline]
    pub(super) unsafe fn replenish(&mut self, pair: *mut bindings::ib_qp) -> Result {
        if self.idle_count < GROUP {
            return Ok(());
        }
        self.idle_count = 0;
        let chain = mem::replace(&mut self.idle, ptr::null_mut());
        // SAFETY: The chain is valid by the type invariant, and its buffers outlive the pair.
        to_result(unsafe { bindings::ext_ib_post_recv(pair, chain) })
    }
}
