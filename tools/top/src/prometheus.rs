// SPDX-License-Identifier: GPL-2.0

//! The totals, in version 0.0.4 of Prometheus's text format.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use nvmeof_proto::statistics::upper_bound;

use crate::controller::{Controller, Path};
use crate::counters::{Queue, OPERATIONS};
use crate::disk::{Disk, PathState};
use crate::latency;
use crate::sample::Sample;
use crate::waiting::{Wait, REASONS};

const STATES: [&str; 5] = ["connecting", "live", "resetting", "deleting", "dead"];

const ANA_STATES: [&str; 5] = [
    "optimized",
    "non-optimized",
    "inaccessible",
    "persistent-loss",
    "change",
];

const QUEUE_COUNTERS: [(&str, &str); 11] = [
    ("reads", "Reads that succeeded."),
    ("read_bytes", "Bytes of the reads that succeeded."),
    ("writes", "Writes that succeeded."),
    ("write_bytes", "Bytes of the writes that succeeded."),
    ("others", "Other commands that succeeded."),
    ("errors", "Commands that were answered with an error."),
    ("lost", "Commands that left the queue without an answer."),
    ("sends", "Calls of sendmsg, or posts of RDMA work."),
    ("batches", "Groups of requests that ended together."),
    ("handoffs", "Runs of the queue's worker."),
    ("socket_full", "Sends that the socket did not take whole."),
];

const PATH_COUNTERS: [(&str, &str); 8] = [
    ("reads", "Read requests that ended."),
    ("read_bytes", "Bytes read."),
    ("writes", "Write and flush requests that ended."),
    ("write_bytes", "Bytes written."),
    ("others", "Discard requests that ended."),
    ("errors", "Requests that failed for good."),
    ("retries", "Commands that were sent again on this path."),
    ("failovers", "Requests that left this path unfinished."),
];

type Labels<'a> = [(&'a str, &'a str)];

/// What a sample is about.
trait Owner {
    /// The labels that come first.
    fn labels(&self) -> Vec<(&'static str, String)>;
}

impl Owner for Controller {
    fn labels(&self) -> Vec<(&'static str, String)> {
        vec![("controller", self.name.to_string())]
    }
}

impl Owner for Path {
    fn labels(&self) -> Vec<(&'static str, String)> {
        vec![
            ("controller", self.name.controller.to_string()),
            ("path", self.name.to_string()),
            ("wwid", self.wwid.clone()),
        ]
    }
}

impl Owner for Disk {
    fn labels(&self) -> Vec<(&'static str, String)> {
        vec![("disk", self.name.to_string()), ("wwid", self.wwid.clone())]
    }
}

/// The text so far, and the metric whose samples are being written.
#[derive(Default)]
struct Page {
    text: String,
    metric: String,
}

impl Page {
    fn begin(&mut self, name: &str, kind: &str, help: &str) {
        let metric = format!("nvmeof_{name}");
        self.text += &format!("# HELP {metric} {help}\n# TYPE {metric} {kind}\n");
        self.metric = metric;
    }

    /// Writes a sample about `owner`, under the metric's name followed by `suffix`.
    fn put(&mut self, suffix: &str, owner: &impl Owner, labels: &Labels<'_>, value: impl Display) {
        let own = owner.labels();
        let own = own.iter().map(|(name, value)| (*name, value.as_str()));
        // A sample's text has no newline, which is the only other thing to escape.
        let label = |(name, value): (&str, &str)| {
            format!(
                "{name}=\"{}\"",
                value.replace('\\', r"\\").replace('"', "\\\"")
            )
        };
        let labels: Vec<_> = own.chain(labels.iter().copied()).map(label).collect();
        let (metric, labels) = (&self.metric, labels.join(","));
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "{metric}{suffix}{{{labels}}} {value}");
    }

    /// Writes the buckets that end at a power of two: all of a queue's would be too many series.
    fn put_histogram(
        &mut self,
        owner: &impl Owner,
        labels: &Labels<'_>,
        (counts, total_ns): (&[u64], u64),
        upper_bound: fn(usize) -> Option<u64>,
    ) {
        let mut seen = 0u64;
        for (bucket, count) in counts.iter().enumerate() {
            seen = seen.saturating_add(*count);
            let bound = match upper_bound(bucket) {
                Some(bound) if bound.is_power_of_two() => (bound as f64 / 1e9).to_string(),
                Some(_) => continue,
                None => "+Inf".into(),
            };
            self.put(
                "_bucket",
                owner,
                &[labels, &[("le", &bound)]].concat(),
                seen,
            );
        }
        self.put("_sum", owner, labels, total_ns as f64 / 1e9);
        self.put("_count", owner, labels, seen);
    }
}

pub(crate) fn render(sample: &Sample) -> String {
    let mut page = Page::default();
    for part in [controllers, fences, queues, latencies, paths] {
        part(&mut page, &sample.controllers);
    }
    disks(&mut page, &sample.disks);
    page.text
}

fn controllers(page: &mut Page, all: &[Controller]) {
    page.begin("controller_info", "gauge", "What a controller connects to.");
    for owner in all {
        let labels = [
            ("transport", owner.transport.as_str()),
            ("traddr", &owner.traddr),
            ("trsvcid", &owner.trsvcid),
            ("nqn", &owner.nqn),
            ("model", &owner.model),
            ("serial", &owner.serial),
            ("firmware", &owner.firmware),
        ];
        page.put("", owner, &labels, 1);
    }
    page.begin("controller_state", "gauge", "1 for the present state.");
    for (owner, state) in all.iter().flat_map(|owner| STATES.map(|s| (owner, s))) {
        let value = u8::from(owner.state == state);
        page.put("", owner, &[("state", state)], value);
    }
    page.begin("controller_resets_total", "counter", "Connections ended.");
    for owner in all {
        page.put("", owner, &[], owner.resets);
    }
    let help = "Attempts to reconnect.";
    page.begin("controller_reconnects_total", "counter", help);
    for owner in all {
        page.put("", owner, &[], owner.reconnects);
    }
}

fn fences(page: &mut Page, all: &[Controller]) {
    // A discovery controller has no writes to fence.
    let each = || all.iter().filter(|owner| !owner.is_discovery);
    let help = "The fence's timer, while the controller is live.";
    page.begin("controller_fence_seconds", "gauge", help);
    for (owner, time) in each().filter_map(|owner| Some((owner, owner.timers.fence?))) {
        page.put("", owner, &[], time.as_secs_f64());
    }
    let help = "The timer that the target needs, while the controller is live.";
    page.begin("controller_fence_needed_seconds", "gauge", help);
    for (owner, time) in each().filter_map(|owner| Some((owner, owner.timers.fence_needed?))) {
        page.put("", owner, &[], time.as_secs_f64());
    }
}

fn queues(page: &mut Page, all: &[Controller]) {
    let each = |page: &mut Page, value: &dyn Fn(&Queue) -> u64| {
        for owner in all {
            for (id, queue) in &owner.queues {
                page.put("", owner, &[("queue", &id.to_string())], value(queue));
            }
        }
    };
    page.begin("queue_in_flight", "gauge", "Commands that the queue has.");
    each(page, &|queue| queue.in_flight);
    for (name, help) in QUEUE_COUNTERS {
        page.begin(&format!("queue_{name}_total"), "counter", help);
        each(page, &|queue| queue.counters.get(name));
    }
}

/// One histogram for each controller: those of every queue would be thousands of series.
fn latencies(page: &mut Page, all: &[Controller]) {
    let help = "Time from the making of a block request to its reply.";
    page.begin("latency_seconds", "histogram", help);
    for owner in all {
        let sum = Queue::sum_of_io(&owner.queues);
        for (op, histogram) in OPERATIONS.into_iter().zip(&sum.latencies) {
            let samples = (&histogram.counts[..], histogram.total_ns);
            page.put_histogram(owner, &[("op", op)], samples, upper_bound);
        }
    }
}

fn paths(page: &mut Page, all: &[Controller]) {
    let each = || all.iter().flat_map(|owner| &owner.paths);
    page.begin("path_info", "gauge", "What a path leads to.");
    for path in each() {
        let (disk, nsid) = (path.name.disk.to_string(), path.nsid.to_string());
        page.put("", path, &[("disk", &disk), ("nsid", &nsid)], 1);
    }
    page.begin("path_state", "gauge", "1 for the present state.");
    for (path, state) in each().flat_map(|path| PathState::ALL.map(|state| (path, state))) {
        page.put(
            "",
            path,
            &[("state", state)],
            u8::from(path.state.0 == state),
        );
    }
    let help = "1 for the ANA state that the target last reported.";
    page.begin("path_ana_state", "gauge", help);
    for path in each().filter(|path| path.ana_state.is_some()) {
        for state in ANA_STATES {
            let value = u8::from(path.ana_state.as_deref() == Some(state));
            page.put("", path, &[("state", state)], value);
        }
    }
    page.begin("path_in_flight", "gauge", "Requests that the path has.");
    for path in each() {
        page.put("", path, &[], path.in_flight);
    }
    for (name, help) in PATH_COUNTERS {
        page.begin(&format!("path_{name}_total"), "counter", help);
        for path in each() {
            page.put("", path, &[], path.counters.get(name));
        }
    }
}

fn disks(page: &mut Page, all: &[Disk]) {
    page.begin("disk_paths", "gauge", "Paths that the disk has.");
    for disk in all {
        page.put("", disk, &[], disk.paths.len());
    }
    page.begin("disk_usable_paths", "gauge", "Paths that can take I/O.");
    for disk in all {
        page.put("", disk, &[], disk.usable_paths());
    }
    // A reason that has no I/O reads 0, so that its series has no gaps.
    let each_reason = |page: &mut Page, value: fn(&Wait) -> f64| {
        for disk in all {
            let found = disk.waits.iter().map(|wait| wait.reason.as_str());
            for reason in BTreeSet::from_iter(found.chain(REASONS.map(|(name, _)| name))) {
                let wait = disk.waits.iter().find(|wait| wait.reason == reason);
                page.put("", disk, &[("reason", reason)], wait.map_or(0.0, value));
            }
        }
    };
    page.begin("disk_waiting", "gauge", "I/Os that wait for this reason.");
    each_reason(page, |wait| wait.count as f64);
    let help = "Age of the oldest I/O that waits for this reason.";
    page.begin("disk_waiting_oldest_seconds", "gauge", help);
    each_reason(page, |wait| wait.oldest.as_secs_f64());
    let help = "Latency as the application sees it, waits included.";
    page.begin("disk_latency_seconds", "histogram", help);
    for disk in all {
        let samples = (&disk.latency.counts[..], disk.latency.total_ns);
        page.put_histogram(disk, &[], samples, latency::upper_bound);
    }
}
