// SPDX-License-Identifier: GPL-2.0

//! The files of a controller in debugfs.

use crate::controller::Controller;
use core::fmt::{
    self,
    Write, //
};
use kernel::prelude::*;
use kernel_ext::debugfs::File;
use nvmeof_proto::statistics::QueueStatistics;

pub(super) const FILES: &[File<Controller>] =
    &[(c"queues", show_counters), (c"latency", show_latencies)];

/// Gives `show` each QID, the commands in flight on its queue, and its statistics.
fn for_each_queue(
    controller: &Controller,
    show: impl FnMut(usize, u32, &QueueStatistics) -> fmt::Result,
) -> Result {
    let association = controller.recovery.association();
    let queues = association.as_ref().map(|current| &current.queues);
    controller.config.totals.for_each(queues, show)
}

fn show_counters(controller: &Controller, out: &mut dyn Write) -> Result {
    for_each_queue(controller, |id, in_flight, statistics| {
        write!(out, "queue={id} in_flight={in_flight}")?;
        for (name, value) in statistics.counters() {
            write!(out, " {name}={value}")?;
        }
        writeln!(out)
    })
}

fn show_latencies(controller: &Controller, out: &mut dyn Write) -> Result {
    for_each_queue(controller, |id, _, statistics| {
        // Only block requests are timed, and the admin queue has none.
        let mut histograms = statistics.histograms().into_iter().filter(|_| id != 0);
        histograms.try_for_each(|(name, counts)| writeln!(out, "queue={id} op={name} {counts}"))
    })
}
