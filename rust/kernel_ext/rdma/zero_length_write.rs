// SPDX-License-Identifier: GPL-2.0

//! An RDMA Write of no bytes, for which no fabric checks the key or the address.

use super::work_id::WorkId;
use crate::bindings;
use core::mem;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The room that it takes in the send queue and in the completion queue.
pub(super) const WORK: u32 = 1;

#[derive(Default)]
pub(super) struct ZeroLengthWrite {
    is_posted: bool,
}

impl ZeroLengthWrite {
    /// Posts it, unless it is posted. Does not sleep.
    ///
    /// # Safety
    ///
    /// `pair` must be valid.
    pub(super) unsafe fn post(&mut self, pair: *mut bindings::ib_qp) -> Result {
        if mem::replace(&mut self.is_posted, true) {
            return Ok(());
        }
        let mut write = bindings::ib_rdma_wr::default();
        write.wr.__bindgen_anon_1.wr_id = WorkId::ZeroLengthWrite.with(0);
        write.wr.opcode = bindings::IB_WR_RDMA_WRITE;
        write.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
        // SAFETY: The pair is valid. The request, which starts with an `ib_send_wr`, names no
        // memory and is read only during the call.
        to_result(unsafe { bindings::ext_ib_post_send(pair, (&raw const write).cast()) })
    }

    pub(super) fn completed(&mut self) {
        self.is_posted = false;
    }
}
