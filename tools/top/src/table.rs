// SPDX-License-Identifier: GPL-2.0

//! The report for people.

use std::cmp::Reverse;

use crate::counters::{percentile, Counters, Queue};
use crate::interval::{Change, DiskChange, Interval};
use crate::options::Options;
use crate::words::duration;

/// How many paths of a controller are shown, unless all are asked for.
const PATHS_SHOWN: usize = 8;

const HEADINGS: [&str; 11] = [
    "NAME", "STATE", "IOPS", "READ/s", "WRITE/s", "FLIGHT", "P50", "P99", "P99.9", "ERRORS",
    "IO/SEND",
];

const DISK_HEADINGS: [&str; 12] = [
    "DISK", "STATE", "PATHS", "IOPS", "READ/s", "WRITE/s", "FLIGHT", "HELD", "OLDEST", "P50",
    "P99", "MAX",
];

/// The columns that hold names, and so are aligned on the left.
const TEXT_COLUMNS: usize = 2;

enum Line {
    Cells(Vec<String>),
    /// Text that belongs to no column. Strings from a target go here, as they may have any width.
    Note(String),
}

pub(crate) fn render(interval: &Interval<'_>, options: &Options) -> String {
    let mut lines = vec![Line::Cells(HEADINGS.map(String::from).into())];
    for change in &interval.controllers {
        describe(&mut lines, interval, change, options);
    }
    let controllers = match interval.controllers.is_empty() {
        true => "no controllers\n".into(),
        false => align(&lines),
    };
    // The disks come last, where they stay on the screen. An empty line would end the report.
    let mut lines = vec![Line::Cells(DISK_HEADINGS.map(String::from).into())];
    for change in &interval.disks {
        describe_disk(&mut lines, interval, change);
    }
    match interval.disks.is_empty() {
        true => controllers,
        false => controllers + &align(&lines),
    }
}

fn describe_disk(lines: &mut Vec<Line>, interval: &Interval<'_>, change: &DiskChange<'_>) {
    let now = change.now;
    let paths = format!("{}/{}", now.usable_paths(), now.paths.len());
    let mut cells = vec![now.name.to_string(), now.state().into(), paths];
    cells.extend(rates(interval, &change.counted, now.at_target()));
    cells.push(now.held().to_string());
    let oldest = now.oldest().and_then(|age| age.as_nanos().try_into().ok());
    let latencies = [500, 990, 1000].map(|share| change.latency.percentile(share));
    let times = [oldest].into_iter().chain(latencies);
    cells.extend(times.map(|nanoseconds| nanoseconds.map_or("-".into(), time)));
    lines.push(Line::Cells(cells));
    lines.push(Line::Note(format!("  {}", now.wwid)));
    for wait in now.stalls() {
        let (summary, age, name) = (wait.summary(), duration(wait.oldest), now.name);
        lines.push(Line::Note(format!(
            "  {summary}, {age} so far; see nvmeof-top why {name}"
        )));
    }
}

fn describe(
    lines: &mut Vec<Line>,
    interval: &Interval<'_>,
    change: &Change<'_>,
    options: &Options,
) {
    let now = change.now;
    let row = |name: String, state: &str, figures: Vec<String>| {
        Line::Cells([name, state.into()].into_iter().chain(figures).collect())
    };
    let sum = Queue::sum_of_io(&change.queues);
    lines.push(row(
        now.name.to_string(),
        &now.state,
        of_queue(interval, &sum),
    ));
    lines.push(Line::Note(format!(
        "  {}, {}, {}",
        now.address(),
        now.nqn,
        now.model
    )));
    if let Some(error) = now.error().filter(|_| !now.is_live()) {
        lines.push(Line::Note(format!("  last error: {error}")));
    }
    for (id, queue) in change.queues.iter().filter(|_| options.queues) {
        lines.push(row(format!("  queue {id}"), "", of_queue(interval, queue)));
    }

    let mut paths: Vec<_> = change.paths.iter().collect();
    if !options.all_paths && paths.len() > PATHS_SHOWN {
        paths.sort_by_key(|(path, counted)| {
            Reverse((counted.get("errors"), counted.commands(), path.in_flight))
        });
        paths.truncate(PATHS_SHOWN);
        paths.sort_by_key(|(path, _)| path.nsid);
    }
    for (path, counted) in &paths {
        let mut figures = rates(interval, counted, path.in_flight);
        figures.extend(["", "", ""].map(String::from));
        figures.push(counted.get("errors").to_string());
        lines.push(row(format!("  {}", path.name), &path.state.0, figures));
    }
    match change.paths.len() - paths.len() {
        0 => {}
        rest => lines.push(Line::Note(format!("  and {rest} more; see --all-paths"))),
    }
}

fn rates(interval: &Interval<'_>, counted: &Counters, in_flight: u64) -> Vec<String> {
    let throughput = |name| bytes(interval.per_second(counted.get(name)));
    vec![
        format!("{:.0}", interval.per_second(counted.commands())),
        throughput("read_bytes"),
        throughput("write_bytes"),
        in_flight.to_string(),
    ]
}

fn of_queue(interval: &Interval<'_>, queue: &Queue) -> Vec<String> {
    let (counted, latency) = (&queue.counters, queue.latency());
    let mut cells = rates(interval, counted, queue.in_flight);
    cells.extend([500, 990, 999].map(|share| percentile(&latency, share).map_or("-".into(), time)));
    cells.push((counted.get("errors").saturating_add(counted.get("lost"))).to_string());
    cells.push(match counted.get("sends") {
        0 => "-".into(),
        sends => format!("{:.1}", counted.commands() as f64 / sends as f64),
    });
    cells
}

/// Writes `value` with about three digits, in the largest of `units` that it reaches.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = usize::from(unit != 0 && value < 99.95);
    format!("{value:.decimals$}{}", units[unit])
}

fn bytes(count: f64) -> String {
    scaled(count, 1024.0, &["", "K", "M", "G", "T"])
}

fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds as f64 / 1e3, 1e3, &["us", "ms", "s"])
}

fn align(lines: &[Line]) -> String {
    let mut widths = [0; DISK_HEADINGS.len()];
    for line in lines {
        if let Line::Cells(cells) = line {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.len().max(*width);
            }
        }
    }
    let pad = |(column, (cell, width)): (usize, (&String, usize))| match column < TEXT_COLUMNS {
        true => format!("{cell:width$} "),
        false => format!("{cell:>width$} "),
    };
    let text = |line: &Line| match line {
        Line::Cells(cells) => cells.iter().zip(widths).enumerate().map(pad).collect(),
        Line::Note(note) => note.clone(),
    };
    (lines.iter().map(text))
        .map(|line: String| line.trim_end().to_owned() + "\n")
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits() {
        assert_eq!(
            [0.0, 999.0, 1000.0, 1536.0, 209_715_200.0].map(bytes),
            ["0", "999", "1.0K", "1.5K", "200M"]
        );
        assert_eq!(
            [2048, 114_688, 1_048_576, 3_758_096_384].map(time),
            ["2us", "115us", "1.0ms", "3.8s"]
        );
    }
}
