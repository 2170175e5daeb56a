// SPDX-License-Identifier: GPL-2.0

//! The statistics of a controller's queues, over all of its associations.
//!
//! Queues count for themselves. Their counts are moved into the totals when someone reads those and
//! when an association closes, so the totals outlast a reconnect.

use super::queues::Queues;
use crate::transport::new_statistics;
use core::fmt;
use kernel::{
    alloc::AllocError,
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    },
};
use kernel_ext::memalloc::with_noio;
use nvmeof_proto::statistics::QueueStatistics;

#[pin_data]
pub(crate) struct Totals {
    #[pin]
    by_queue: Mutex<KVec<KBox<QueueStatistics>>>,
}

impl Totals {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            by_queue <- new_mutex!(KVec::new()),
        })
    }

    /// Moves what `queues` have counted into the totals. Runs without I/O.
    pub(super) fn collect(&self, queues: &Queues) -> Result<(), AllocError> {
        let mut totals = self.by_queue.lock();
        for (id, queue) in queues.all().enumerate() {
            if id == totals.len() {
                totals.push(new_statistics()?, GFP_KERNEL)?;
            }
            if let Some(total) = totals.get_mut(id) {
                queue.move_statistics(total);
            }
        }
        Ok(())
    }

    /// Gives `show` each QID, the commands that its queue in `current` has, and its statistics.
    pub(crate) fn for_each(
        &self,
        current: Option<&Queues>,
        mut show: impl FnMut(usize, u32, &QueueStatistics) -> fmt::Result,
    ) -> Result {
        if let Some(queues) = current {
            with_noio(|| self.collect(queues))?;
        }
        for (id, total) in self.by_queue.lock().iter().enumerate() {
            let queue = current.and_then(|queues| queues.get(id));
            show(id, queue.map_or(0, |queue| queue.outstanding()), total)?;
        }
        Ok(())
    }
}
