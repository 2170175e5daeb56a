// SPDX-License-Identifier: GPL-2.0

//! The report for programs: one JSON object on a line.

use std::time::{SystemTime, UNIX_EPOCH};

use nvmeof_proto::statistics::Histogram;
use serde_json::{json, Map, Value};

use crate::counters::{percentile, samples, Counters, Queue, OPERATIONS};
use crate::interval::{Change, DiskChange, Interval};
use crate::waiting::Wait;

pub(crate) fn render(interval: &Interval<'_>) -> String {
    let time = SystemTime::now().duration_since(UNIX_EPOCH);
    let controllers = interval.controllers.iter();
    let report = json!({
        "time": time.unwrap_or_default().as_secs_f64(),
        "interval": interval.seconds,
        "controllers": Value::from_iter(controllers.map(|change| controller(interval, change))),
        "disks": Value::from_iter(interval.disks.iter().map(|change| disk(interval, change))),
    });
    format!("{report}\n")
}

fn controller(interval: &Interval<'_>, change: &Change<'_>) -> Value {
    let now = change.now;
    let queues = (now.queues.iter().zip(change.queues.values())).map(|((id, total), counted)| {
        let mut queue = queue(interval, total, counted);
        queue["id"] = json!(id);
        queue
    });
    let paths = change.paths.iter().map(|(path, counted)| {
        let mut object = traffic(interval, &path.counters, counted, path.in_flight);
        object["name"] = json!(path.name.to_string());
        object["disk"] = json!(path.name.disk.to_string());
        object["wwid"] = json!(path.wwid);
        object["state"] = json!(path.state.0);
        object["nsid"] = json!(path.nsid);
        object["ana_state"] = json!(path.ana_state);
        object
    });
    let (total, counted) = (
        Queue::sum_of_io(&now.queues),
        Queue::sum_of_io(&change.queues),
    );
    json!({
        "name": now.name.to_string(),
        "state": now.state,
        "last_error": now.error(),
        "transport": now.transport,
        "traddr": now.traddr,
        "trsvcid": now.trsvcid,
        "nqn": now.nqn,
        "model": now.model,
        "serial": now.serial,
        "firmware": now.firmware,
        "resets": now.resets,
        "reconnects": now.reconnects,
        "io": queue(interval, &total, &counted),
        "queues": Value::from_iter(queues),
        "paths": Value::from_iter(paths),
    })
}

fn disk(interval: &Interval<'_>, change: &DiskChange<'_>) -> Value {
    let (now, latency) = (change.now, &change.latency);
    let paths = now.paths.iter().map(|path| {
        json!({
            "name": path.name.to_string(),
            "controller": path.name.controller.to_string(),
            "state": path.state.0,
            "drain": path.is_drained,
        })
    });
    let mut object = traffic(interval, &now.counters, &change.counted, now.at_target());
    object["name"] = json!(now.name.to_string());
    object["wwid"] = json!(now.wwid);
    object["state"] = json!(now.state());
    object["paths"] = paths.collect();
    object["usable_paths"] = json!(now.usable_paths());
    object["waiting"] = now.waits.iter().map(wait).collect();
    object["latency_ns"] = summary(latency.samples(), latency.total_ns, |share| {
        latency.percentile(share)
    });
    object["latency_ns"]["max"] = json!(latency.percentile(1000));
    object
}

fn wait(wait: &Wait) -> Value {
    json!({
        "reason": wait.reason,
        "count": wait.count,
        "oldest_ms": wait.oldest.as_millis(),
        "limit": wait.limit,
        "ends_ms": wait.ends.map(|left| left.as_millis()),
    })
}

fn traffic(interval: &Interval<'_>, total: &Counters, counted: &Counters, in_flight: u64) -> Value {
    let rate = |(name, count): (&String, &u64)| (name.clone(), interval.per_second(*count).into());
    json!({
        "iops": interval.per_second(counted.commands()),
        "in_flight": in_flight,
        "totals": total.0,
        "per_second": Map::from_iter(counted.0.iter().map(rate)),
    })
}

fn queue(interval: &Interval<'_>, total: &Queue, counted: &Queue) -> Value {
    let mut object = traffic(
        interval,
        &total.counters,
        &counted.counters,
        total.in_flight,
    );
    let kinds = OPERATIONS.iter().zip(&counted.latencies);
    let kinds = kinds.map(|(name, histogram)| ((*name).to_owned(), latency(histogram)));
    object["latency_ns"] = Map::from_iter(kinds).into();
    object
}

fn latency(histogram: &Histogram) -> Value {
    summary(samples(histogram), histogram.total_ns, |share| {
        percentile(histogram, share)
    })
}

fn summary(samples: u64, total_ns: u64, percentile: impl Fn(u16) -> Option<u64>) -> Value {
    json!({
        "samples": samples,
        "mean": total_ns.checked_div(samples),
        "p50": percentile(500),
        "p90": percentile(900),
        "p99": percentile(990),
        "p99_9": percentile(999),
    })
}
