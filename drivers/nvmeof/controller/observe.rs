// SPDX-License-Identifier: GPL-2.0

//! A controller's directory in debugfs, and the trace of its states.
//!
//! Queues count for themselves. The controller moves their counts into its totals when someone
//! reads those and when an association closes, so the totals outlast a reconnect.

use super::{
    Controller,
    Inner, //
};
use crate::{
    association::Association,
    meter::new_statistics, //
};
use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    alloc::AllocError,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    debugfs::{
        Directory,
        File, //
    },
    memalloc::with_noio,
    nvme::trace::{
        self,
        Text, //
    },
};
use nvmeof_proto::{
    lifecycle::State,
    statistics::QueueStatistics, //
};

const FILES: &[File<Controller>] = &[(c"queues", show_counters), (c"latency", show_latencies)];

#[pin_data]
pub(super) struct Observer {
    /// By queue ID. Taken before any lock of an association or a queue, and by recovery.
    #[pin]
    totals: Mutex<KVec<KBox<QueueStatistics>>>,
    /// It refers back to the controller.
    #[pin]
    directory: Mutex<Option<Directory<Controller>>>,
}

impl Observer {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            totals <- new_mutex!(KVec::new()),
            directory <- new_mutex!(None),
        })
    }
}

impl Controller {
    /// Adds the directory. A controller that cannot have one works all the same.
    pub(super) fn enter_debugfs(self: &Arc<Self>) {
        let directory = Directory::new(&self.host.debugfs, &**self, FILES, self);
        *self.observer.directory.lock() = directory.ok();
    }

    /// Removes the directory, and waits for its readers.
    pub(super) fn leave_debugfs(&self) {
        let directory = self.observer.directory.lock().take();
        drop(directory);
    }

    /// Moves what the queues of `association` have counted into the totals. Runs without I/O.
    pub(crate) fn collect_statistics(&self, association: &Association) -> Result<(), AllocError> {
        let mut totals = self.observer.totals.lock();
        for (id, queue) in association.queues_from(0).enumerate() {
            if id == totals.len() {
                totals.push(new_statistics()?, GFP_KERNEL)?;
            }
            if let Some(total) = totals.get_mut(id) {
                queue.move_statistics(total);
            }
        }
        Ok(())
    }

    /// Gives `show` the ID of each queue, its commands in flight and its statistics.
    fn for_each_queue(
        &self,
        mut show: impl FnMut(usize, u32, &QueueStatistics) -> core::fmt::Result,
    ) -> Result {
        let association = self.inner.lock().association.clone();
        if let Some(association) = &association {
            with_noio(|| self.collect_statistics(association))?;
        }
        for (id, total) in self.observer.totals.lock().iter().enumerate() {
            let queue = association.as_ref().and_then(|a| a.queues_from(id).next());
            show(id, queue.map_or(0, |queue| queue.outstanding()), total)?;
        }
        Ok(())
    }

    /// Traces the state, if it has changed since this was last called.
    pub(super) fn trace_state(&self, inner: &mut Inner) {
        let state = inner.lifecycle.state();
        let before = inner.traced_state.replace(state);
        if before != Some(state) {
            let error = inner.last_error.as_ref();
            trace::state(|| trace::State {
                controller: self.number.get(),
                from: Text::of(before.map_or("new", State::name)),
                to: Text::of(state.name()),
                last_error: Text::of(error.map_or(&"none" as &dyn Display, |cause| cause)),
            });
        }
    }
}

fn show_counters(controller: &Controller, out: &mut dyn Write) -> Result {
    controller.for_each_queue(|id, in_flight, statistics| {
        write!(out, "queue={id} in_flight={in_flight}")?;
        for (name, value) in statistics.counters() {
            write!(out, " {name}={value}")?;
        }
        writeln!(out)
    })
}

fn show_latencies(controller: &Controller, out: &mut dyn Write) -> Result {
    controller.for_each_queue(|id, _, statistics| {
        // Only block requests are timed, and the admin queue has none.
        let mut histograms = statistics.histograms().into_iter().filter(|_| id != 0);
        histograms.try_for_each(|(name, counts)| writeln!(out, "queue={id} op={name} {counts}"))
    })
}
