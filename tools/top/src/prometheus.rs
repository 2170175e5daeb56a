// SPDX-License-Identifier: GPL-2.0

//! The totals, in version 0.0.4 of Prometheus's text format.

use std::fmt::{Display, Write};

use nvmeof_proto::statistics::upper_bound;

use crate::counters::{samples, Queue, OPERATIONS};
use crate::sample::{Controller, Sample};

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
    fn put(&mut self, suffix: &str, owner: &Controller, labels: &Labels<'_>, value: impl Display) {
        let (text, metric) = (&mut self.text, &self.metric);
        // Writing to a string cannot fail.
        let _ = write!(text, "{metric}{suffix}{{controller=\"{}\"", owner.name);
        for (name, value) in labels {
            // A sample's text has no newline, which is the only other thing to escape.
            let value = value.replace('\\', r"\\").replace('"', "\\\"");
            let _ = write!(text, ",{name}=\"{value}\"");
        }
        let _ = writeln!(text, "}} {value}");
    }
}

pub(crate) fn render(sample: &Sample) -> String {
    let mut page = Page::default();
    for part in [controllers, queues, latencies, paths] {
        part(&mut page, &sample.controllers);
    }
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

/// One histogram for each controller, with a bucket for each doubling: those of every queue in full
/// would be thousands of series.
fn latencies(page: &mut Page, all: &[Controller]) {
    let help = "Time from the making of a block request to its reply.";
    page.begin("latency_seconds", "histogram", help);
    for owner in all {
        let sum = Queue::sum_of_io(&owner.queues);
        for (op, histogram) in OPERATIONS.into_iter().zip(&sum.latencies) {
            let mut seen = 0u64;
            for (bucket, count) in histogram.counts.iter().enumerate() {
                seen = seen.saturating_add(*count);
                let bound = match upper_bound(bucket) {
                    Some(bound) if bound.is_power_of_two() => (bound as f64 / 1e9).to_string(),
                    Some(_) => continue,
                    None => "+Inf".into(),
                };
                page.put("_bucket", owner, &[("op", op), ("le", &bound)], seen);
            }
            let seconds = histogram.total_ns as f64 / 1e9;
            page.put("_sum", owner, &[("op", op)], seconds);
            page.put("_count", owner, &[("op", op)], samples(histogram));
        }
    }
}

fn paths(page: &mut Page, all: &[Controller]) {
    let each = || {
        all.iter()
            .flat_map(|owner| owner.paths.iter().map(move |path| (owner, path)))
    };
    page.begin("path_info", "gauge", "What a path leads to.");
    for (owner, path) in each() {
        let nsid = path.nsid.to_string();
        let labels = [("path", &*path.name), ("disk", &path.disk), ("nsid", &nsid)];
        page.put("", owner, &labels, 1);
    }
    page.begin("path_ana_state", "gauge", "1 for the present ANA state.");
    for (owner, path) in each().filter(|(_, path)| path.ana_state.is_some()) {
        for state in ANA_STATES {
            let value = u8::from(path.ana_state.as_deref() == Some(state));
            page.put("", owner, &[("path", &path.name), ("state", state)], value);
        }
    }
    page.begin("path_in_flight", "gauge", "Requests that the path has.");
    for (owner, path) in each() {
        page.put("", owner, &[("path", &path.name)], path.in_flight);
    }
    for (name, help) in PATH_COUNTERS {
        page.begin(&format!("path_{name}_total"), "counter", help);
        for (owner, path) in each() {
            page.put("", owner, &[("path", &path.name)], path.counters.get(name));
        }
    }
}
