// SPDX-License-Identifier: GPL-2.0

//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use lexopt::Arg::{Long, Short, Value};
use lexopt::{Error, Parser, ValueExt};

const USAGE: &str = "\
Usage: nvmeof-top [OPTION]... [CONTROLLER]...

Shows the controllers and paths of the nvmeof driver, with their states, rates
and latencies, until it is interrupted. A CONTROLLER is a name such as nvme0.
It reads debugfs, which usually only root can.

  -o, --output FORMAT     table; json, one object on a line for each report; or
                          prometheus, the totals once and at once [table]
  -i, --interval SECONDS  time that each report covers, 0.01 to 86400 [1]
  -n, --count N           stop after N reports, and leave the screen as it is
  -q, --queues            table: add a row for each queue
  -a, --all-paths         table: show every path, not 8 of each controller
      --debugfs DIR       where debugfs is mounted [/sys/kernel/debug]
      --sysfs DIR         where sysfs is mounted [/sys]
  -h, --help              show this text
  -V, --version           show the version
";

pub(crate) enum Invocation {
    Watch(Options),
    Print(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Table,
    Json,
    Prometheus,
}

pub(crate) struct Options {
    pub(crate) format: Format,
    pub(crate) interval: Duration,
    pub(crate) count: Option<u64>,
    pub(crate) queues: bool,
    pub(crate) all_paths: bool,
    pub(crate) debugfs: PathBuf,
    pub(crate) sysfs: PathBuf,
    /// Empty for all.
    pub(crate) controllers: Vec<String>,
}

/// The N of `nvmeN`.
pub(crate) fn controller_number(name: &str) -> Option<u32> {
    let digits = name.strip_prefix("nvme")?;
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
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

fn controller(text: &str) -> Result<String, &'static str> {
    controller_number(text.strip_prefix("/dev/").unwrap_or(text))
        .map(|number| format!("nvme{number}"))
        .ok_or("expected a controller, such as nvme0")
}

pub(crate) fn parse(mut parser: Parser) -> Result<Invocation, Error> {
    let mut options = Options {
        format: Format::Table,
        interval: Duration::from_secs(1),
        count: None,
        queues: false,
        all_paths: false,
        debugfs: "/sys/kernel/debug".into(),
        sysfs: "/sys".into(),
        controllers: Vec::new(),
    };
    while let Some(argument) = parser.next()? {
        match argument {
            Short('o') | Long("output") => options.format = parser.value()?.parse_with(format)?,
            Short('i') | Long("interval") => {
                options.interval = parser.value()?.parse_with(interval)?;
            }
            Short('n') | Long("count") => options.count = Some(parser.value()?.parse_with(count)?),
            Short('q') | Long("queues") => options.queues = true,
            Short('a') | Long("all-paths") => options.all_paths = true,
            Long("debugfs") => options.debugfs = parser.value()?.into(),
            Long("sysfs") => options.sysfs = parser.value()?.into(),
            Short('h') | Long("help") => return Ok(Invocation::Print(USAGE)),
            Short('V') | Long("version") => {
                let version = concat!("nvmeof-top ", env!("CARGO_PKG_VERSION"), "\n");
                return Ok(Invocation::Print(version));
            }
            Value(name) => options.controllers.push(name.parse_with(controller)?),
            _ => return Err(argument.unexpected()),
        }
    }
    if options.format == Format::Prometheus && options.count.is_some_and(|count| count > 1) {
        return Err("the prometheus output is printed once, so --count cannot be above 1".into());
    }
    Ok(Invocation::Watch(options))
}
