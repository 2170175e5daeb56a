// SPDX-License-Identifier: GPL-2.0

//! Ending requests in a batch, through `blk_mq_end_request_batch`.

use super::request::{
    PathOperations,
    Request, //
};
use crate::{
    bindings,
    system::uptime_ns, //
};
use core::cell::Cell;
use kernel::sync::rcu;

/// Requests that succeeded. They end together when this is dropped, in any context.
///
/// # Invariants
///
/// We own the requests in the batch.
#[derive(Default)]
pub struct Completions(bindings::io_comp_batch, Cell<u64>);

impl Completions {
    /// Whether no request waits here for its end.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.req_list.head.is_null()
    }

    /// The [`uptime_ns`] of the first call, which stands for the end of every request in the batch.
    #[inline]
    pub fn time_ns(&self) -> u64 {
        if self.1.get() == 0 {
            self.1.set(uptime_ns());
        }
        self.1.get()
    }

    /// Adds a request that succeeded, unless `rq_affinity` has it end on its submitter's CPU.
    #[inline]
    pub fn push<T: PathOperations>(&mut self, request: Request<T>) {
        // SAFETY: The request is in flight and ours, and we give it up. Its tag set has
        // `ext_mq_complete` as its `complete` operation.
        unsafe { bindings::ext_blk_mq_end_in_batch(request.into_raw(), &mut self.0) };
    }
}

impl Drop for Completions {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            let _atomic = rcu::read_lock();
            // SAFETY: We own the requests in the batch.
            unsafe { bindings::blk_mq_end_request_batch(&mut self.0) };
        }
    }
}
