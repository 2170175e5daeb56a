// SPDX-License-Identifier: GPL-2.0

//! The report for programs: one JSON object on a line.

use std::time::{SystemTime, UNIX_EPOCH};

use nvmeof_proto::statistics::Histogram;
use serde_json::{json, Map, Value};

use crate::counters::{percentile, samples, Counters, Queue, OPERATIONS};
use crate::interval::{Change, Interval};

pub(crate) fn render(interval: &Interval<'_>) -> String {
    let time = SystemTime::now().duration_since(UNIX_EPOCH);
    let controllers = interval.controllers.iter();
    let report = json!({
        "time": time.unwrap_or_default().as_secs_f64(),
        "interval": interval.seconds,
        "controllers": Value::from_iter(controllers.map(|change| controller(interval, change))),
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
        object["name"] = json!(path.name);
        object["disk"] = json!(path.disk);
        object["nsid"] = json!(path.nsid);
        object["ana_state"] = json!(path.ana_state);
        object
    });
    let (total, counted) = (
        Queue::sum_of_io(&now.queues),
        Queue::sum_of_io(&change.queues),
    );
    json!({
        "name": now.name,
        "state": now.state,
        "last_error": (now.last_error != "none").then_some(&now.last_error),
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
    json!({
        "samples": samples(histogram),
        "mean": histogram.total_ns.checked_div(samples(histogram)),
        "p50": percentile(histogram, 500),
        "p90": percentile(histogram, 900),
        "p99": percentile(histogram, 990),
        "p99_9": percentile(histogram, 999),
    })
}
