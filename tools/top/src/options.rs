// SPDX-License-Identifier: GPL-2.0

//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use lexopt::Arg::{Long, Short, Value};
use lexopt::{Error, Parser, ValueExt};

use crate::names::Name;

const USAGE: &str = "\
Usage: nvmeof-top [OPTION]... [NAME]...
   or: nvmeof-top why|history|check [OPTION]... [NAME]...

Shows the disks, controllers and paths of the nvmeof driver, with their states,
rates and latencies, until it is interrupted. For that it reads debugfs, which
usually only root can.

  why      say what I/O waits for, until when, and which setting changes that
  history  list the latest events, also of disks and controllers that are gone
  check    look for weak paths and settings; the status is 3 if there are any

A NAME is a controller, such as nvme0, or a disk: nvme0n1, /dev/nvme0n1, one of
its partitions, its wwid or by-id name, or a device on top of it.

  -o, --output FORMAT     table; json, one object on a line for each report; or
                          prometheus, the totals once and at once [table]
  -i, --interval SECONDS  time that each report covers, 0.01 to 86400 [1]
  -n, --count N           stop after N reports, and leave the screen as it is
  -q, --queues            table: add a row for each queue
  -a, --all-paths         table: show every path, not 8 of each controller
      --no-probe          check: do not ping the targets to test their MTU
      --debugfs DIR       where debugfs is mounted [/sys/kernel/debug]
      --sysfs DIR         where sysfs is mounted [/sys]
  -h, --help              show this text
  -V, --version           show the version
";

pub(crate) enum Invocation {
    Run(Options),
    Print(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Watch,
    Why,
    History,
    Check,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Table,
    Json,
    Prometheus,
}

pub(crate) struct Options {
    pub(crate) action: Action,
    pub(crate) format: Format,
    pub(crate) interval: Duration,
    pub(crate) count: Option<u64>,
    pub(crate) queues: bool,
    pub(crate) all_paths: bool,
    pub(crate) probe: bool,
    pub(crate) debugfs: PathBuf,
    pub(crate) sysfs: PathBuf,
    /// Disks and controllers, as they were typed. Empty for all.
    pub(crate) names: Vec<String>,
}

fn format(text: &str) -> Result<Format, &'static str> {
    match text {
        "table" => Ok(Format::Table),
        "json" => Ok(Format::Json),
        "prometheus" => Ok(Format::Prometheus),
        _ => Err("the output is table, json or prometheus"),
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = match text.strip_suffix("ms") {
        Some(number) => (number, 1e-3),
        None => (text.strip_suffix('s').unwrap_or(text), 1.0),
    };
    let seconds = number.parse::<f64>().ok().map(|number| number * unit);
    (seconds.filter(|seconds| (0.01..=86400.0).contains(seconds)))
        .map(Duration::from_secs_f64)
        .ok_or("the interval is from 0.01 to 86400 seconds")
}

fn count(text: &str) -> Result<u64, &'static str> {
    (text.parse().ok().filter(|count| *count != 0)).ok_or("the count is a number from 1")
}

/// A wwid has a dot, a by-id name a dash, and a file a slash. Any other word is a slip.
fn name(text: &str) -> Result<String, &'static str> {
    (Name::parse(text).is_some() || text.contains(['.', '-', '/']))
        .then(|| text.into())
        .ok_or(
            "expected why, history, check, a controller such as nvme0, or a disk such as nvme0n1",
        )
}

pub(crate) fn parse(mut parser: Parser) -> Result<Invocation, Error> {
    let mut options = Options {
        action: Action::Watch,
        format: Format::Table,
        interval: Duration::from_secs(1),
        count: None,
        queues: false,
        all_paths: false,
        probe: true,
        debugfs: "/sys/kernel/debug".into(),
        sysfs: "/sys".into(),
        names: Vec::new(),
    };
    while let Some(argument) = parser.next()? {
        let is_first = options.action == Action::Watch && options.names.is_empty();
        match argument {
            Short('o') | Long("output") => options.format = parser.value()?.parse_with(format)?,
            Short('i') | Long("interval") => {
                options.interval = parser.value()?.parse_with(interval)?;
            }
            Short('n') | Long("count") => options.count = Some(parser.value()?.parse_with(count)?),
            Short('q') | Long("queues") => options.queues = true,
            Short('a') | Long("all-paths") => options.all_paths = true,
            Long("no-probe") => options.probe = false,
            Long("debugfs") => options.debugfs = parser.value()?.into(),
            Long("sysfs") => options.sysfs = parser.value()?.into(),
            Short('h') | Long("help") => return Ok(Invocation::Print(USAGE)),
            Short('V') | Long("version") => {
                let version = concat!("nvmeof-top ", env!("CARGO_PKG_VERSION"), "\n");
                return Ok(Invocation::Print(version));
            }
            Value(word) if is_first && word == "why" => options.action = Action::Why,
            Value(word) if is_first && word == "history" => options.action = Action::History,
            Value(word) if is_first && word == "check" => options.action = Action::Check,
            Value(word) => options.names.push(word.parse_with(name)?),
            _ => return Err(argument.unexpected()),
        }
    }
    if options.format == Format::Prometheus && options.count.is_some_and(|count| count > 1) {
        return Err("the prometheus output is printed once, so --count cannot be above 1".into());
    }
    match (options.action, options.format) {
        (Action::Why, Format::Json | Format::Prometheus) => {
            Err("why prints only words; without it, that output has the waits".into())
        }
        (Action::History | Action::Check, Format::Prometheus) => {
            Err("the output of history and check is table or json".into())
        }
        (Action::Why | Action::History | Action::Check, _) if options.count > Some(1) => {
            Err("why, history and check print once, so --count cannot be above 1".into())
        }
        _ => Ok(Invocation::Run(options)),
    }
}
