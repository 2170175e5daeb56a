// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs.

use crate::{
    base::Removed,
    controller::Controller, //
};
use core::{
    fmt::{
        self,
        Write, //
    },
    mem,
};
use kernel::prelude::*;
use kernel_ext::debugfs::File;
use nvmeof_proto::statistics::QueueStatistics;

pub(super) const FILES: &[File<Controller>] = &[
    (c"queues", show_counters),
    (c"latency", show_latencies),
    (c"flows", show_flows),
];

pub(super) const REMOVED_FILES: &[File<Removed>] = &[(c"history", Removed::show)];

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

/// What a rule needs that steers each connection's packets to a CPU that submits to its queue.
fn show_flows(controller: &Controller, out: &mut dyn Write) -> Result {
    let Some(association) = controller.recovery.association() else {
        return Ok(());
    };
    for (id, queue) in (0u32..).zip(association.queues.all()) {
        write!(out, "queue={id}")?;
        if let Some(source) = queue.source_address() {
            write!(out, " src_addr={source} src_port={}", source.port())?;
        }
        if let Some((tags, index)) = controller.namespaces.tags().zip(id.checked_sub(1)) {
            // Hardware queues share if a reconnect was granted fewer.
            let step = association.queues.count().saturating_sub(1).max(1);
            let own = (index..tags.shape().queues()).step_by(step);
            let mut separator = " cpus=";
            for cpu in own.flat_map(|index| tags.cpus_of(index)) {
                write!(out, "{}{cpu}", mem::replace(&mut separator, ","))?;
            }
        }
        if let Some(cpu) = queue.receiving_cpu() {
            write!(out, " receiving_cpu={cpu}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}
