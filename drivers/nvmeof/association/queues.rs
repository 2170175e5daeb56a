// SPDX-License-Identifier: GPL-2.0

//! The queues of an association.

use crate::{
    base::Job,
    multipath::{
        io,
        PathDriver, //
    },
    transport::Queue, //
};
use core::mem;
use kernel::{
    alloc::AllocError,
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
    net::SocketAddress,
    work::Workqueue, //
};
use nvmeof_proto::host::{
    fence::Outstanding,
    watchdog::Activity, //
};

/// The QID of the admin queue.
pub(super) const ADMIN: usize = 0;

pub(super) type QueueRef = Arc<dyn Queue<PathDriver>>;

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

    /// Makes room for `count` more queues, before they are opened: a queue has to get on the list,
    /// as only that gets it closed. One task at a time may add queues.
    pub(super) fn reserve(&self, count: usize) -> Result<(), AllocError> {
        // The watchdog takes the mutex, and must not wait for an allocation.
        let mut larger = KVec::with_capacity(self.count() + count, GFP_KERNEL)?;
        let mut list = self.list.lock();
        larger.extend_from_slice(&list, GFP_KERNEL)?;
        mem::swap(&mut *list, &mut larger);
        Ok(())
    }

    /// Adds a queue for which room has been [reserved](Self::reserve).
    pub(super) fn push(&self, queue: QueueRef) -> Result<(), AllocError> {
        self.list.lock().push(queue, GFP_KERNEL)
    }

    /// Closes the I/O queues side by side, so that no request waits for another queue's teardown.
    pub(super) fn close_io(&self, workers: &Arc<Workqueue>) {
        let mut jobs = KVec::with_capacity(self.count(), GFP_KERNEL).unwrap_or_default();
        for queue in self.io() {
            let own = queue.clone();
            let has_room = jobs.len() < jobs.capacity();
            match has_room.then(|| Job::start(workers, move || own.close())) {
                // There is room, so this cannot fail.
                Some(Ok(job)) => drop(jobs.push_within_capacity(job)),
                _ => queue.close(),
            }
        }
        jobs.into_iter().for_each(Job::finish);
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
    pub(crate) fn all(&self) -> impl Iterator<Item = QueueRef> + use<'_> {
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

    pub(super) fn outstanding(&self) -> Outstanding {
        match self.is_busy() {
            false => Outstanding::Nothing,
            true if self.io().any(|queue| queue.has_request(&io::needs_fence)) => {
                Outstanding::Writes
            }
            true => Outstanding::Reads,
        }
    }

    /// Whether `test` holds for a request of some I/O queue. An idle queue is not locked.
    pub(crate) fn has_request(&self, test: &dyn Fn(&io::Request) -> bool) -> bool {
        self.io()
            .any(|queue| queue.outstanding() != 0 && queue.has_request(test))
    }

    /// See [`Queue::abandon_reads`].
    pub(super) fn abandon_reads(&self) -> bool {
        self.io()
            .fold(false, |kept, queue| queue.abandon_reads() | kept)
    }
}
