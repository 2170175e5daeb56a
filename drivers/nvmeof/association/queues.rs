// SPDX-License-Identifier: GPL-2.0

//! The queues of an association.

use crate::{
    base::Cause,
    multipath::PathDriver,
    transport::Queue, //
};
use core::mem;
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    memalloc::with_noio,
    net::SocketAddress, //
};
use nvmeof_proto::host::{
    recovery::QueueLoad,
    watchdog::Activity, //
};

/// The QID of the admin queue.
pub(super) const ADMIN: usize = 0;

type QueueRef = Arc<dyn Queue<PathDriver>>;

#[pin_data]
pub(crate) struct Queues {
    /// By QID. The queues refer back to their association, until [`clear`](Self::clear).
    #[pin]
    list: Mutex<KVec<QueueRef>>,
}

impl Queues {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            list <- new_mutex!(KVec::new()),
        })
    }

    /// Adds the queue that `open` makes. One task at a time may do so.
    pub(super) fn add(
        &self,
        open: impl FnOnce() -> Result<QueueRef, Cause>,
    ) -> Result<QueueRef, Cause> {
        // Once the queue exists it has to be on the list, as only that gets it closed.
        self.list.lock().reserve(1, GFP_KERNEL)?;
        let queue = open()?;
        self.list.lock().push(queue.clone(), GFP_KERNEL)?;
        Ok(queue)
    }

    /// Lets go of the queues, which have been closed.
    pub(super) fn clear(&self) {
        let queues = mem::take(&mut *self.list.lock());
        with_noio(|| drop(queues));
    }

    pub(super) fn get(&self, id: usize) -> Option<QueueRef> {
        self.list.lock().get(id).cloned()
    }

    /// Every queue, without holding the mutex while it is used.
    pub(super) fn all(&self) -> impl Iterator<Item = QueueRef> + use<'_> {
        (ADMIN..).map_while(|id| self.get(id))
    }

    /// As [`all`](Self::all), without the admin queue.
    pub(super) fn io(&self) -> impl Iterator<Item = QueueRef> + use<'_> {
        self.all().skip(1)
    }

    /// How many there are, the admin queue included.
    pub(crate) fn count(&self) -> usize {
        self.list.lock().len()
    }

    /// The QID of an I/O queue, if there is one.
    pub(super) fn for_current_cpu(&self) -> Option<usize> {
        let cpu = CpuId::current().as_u32() as usize;
        Some(ADMIN + 1 + cpu.checked_rem(self.count().saturating_sub(1))?)
    }

    pub(crate) fn source_address(&self) -> Option<SocketAddress> {
        self.get(ADMIN)?.source_address()
    }

    pub(super) fn activity(&self) -> Activity {
        let mut total = Activity::default();
        for (index, queue) in self.list.lock().iter().enumerate() {
            let activity = queue.activity();
            total.received = total.received.wrapping_add(activity.received);
            total.busy |= activity.busy && index != ADMIN;
            total.abandoned |= activity.abandoned;
        }
        total
    }

    /// Whether some I/O command is outstanding.
    pub(crate) fn is_busy(&self) -> bool {
        self.activity().busy
    }

    /// How full each I/O queue is. `entries` is the size that was asked for.
    pub(crate) fn loads(&self, entries: u16) -> impl Iterator<Item = QueueLoad> + use<'_> {
        self.io().map(move |queue| QueueLoad {
            outstanding: queue.outstanding(),
            entries: queue.entries().unwrap_or(entries),
        })
    }

    /// Fails over the outstanding reads that have a responsive path.
    pub(crate) fn abandon_reads(&self) {
        self.io().for_each(|queue| queue.abandon_reads());
    }
}
