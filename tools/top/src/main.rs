// SPDX-License-Identifier: GPL-2.0

//! The `nvmeof-top` command.
//!
//! [`sample`] reads the kernel's state and totals, [`interval`] makes rates of two samples, and
//! [`table`], [`json`] and [`prometheus`] print. [`why`], [`timeline`] and [`check`] are the
//! subcommands.

mod check;
mod controller;
mod counters;
mod disk;
mod history;
mod interval;
mod json;
mod latency;
mod names;
mod options;
mod prometheus;
mod sample;
mod selection;
mod sysfs;
mod table;
mod timeline;
mod waiting;
mod why;
mod words;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::thread::sleep;

use interval::Interval;
use options::{Action, Format, Invocation, Options};
use sample::Sample;
use selection::Selection;

const USAGE_ERROR: u8 = 2;
const FINDINGS: u8 = 3;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

fn main() -> ExitCode {
    let result = match options::parse(lexopt::Parser::from_env()) {
        Ok(Invocation::Print(text)) => print(text).map(|()| ExitCode::SUCCESS),
        Ok(Invocation::Run(options)) => run(&options),
        Err(error) => {
            eprintln!("nvmeof-top: {error}\nTry 'nvmeof-top --help'.");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    match result {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nvmeof-top: {error}");
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

fn run(options: &Options) -> io::Result<ExitCode> {
    match options.action {
        Action::Watch => watch(options)?,
        Action::Why => print(&why::render(options, &state(options)?))?,
        Action::History => print(&timeline::render(options)?)?,
        Action::Check => return review(options),
    }
    Ok(ExitCode::SUCCESS)
}

/// What sysfs says of the disks and controllers that were named.
fn state(options: &Options) -> io::Result<Sample> {
    let selection = Selection::resolve(options)?;
    let sample = Sample::of_sysfs(options, &selection)?;
    sample.expect(&selection).map(|()| sample)
}

fn review(options: &Options) -> io::Result<ExitCode> {
    let report = check::review(options, &state(options)?);
    let text = match options.format {
        Format::Json => report.json(),
        _ => report.text(),
    };
    match print(&text) {
        Err(error) if !is_broken_pipe(&error) => Err(error),
        // A reader that stops early must not turn findings into success.
        _ if report.has_findings() => Ok(ExitCode::from(FINDINGS)),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn watch(options: &Options) -> io::Result<()> {
    let selection = Selection::resolve(options)?;
    let mut before = Sample::take(options, &selection)?;
    before.expect(&selection)?;
    if options.format == Format::Prometheus {
        return print(&prometheus::render(&before));
    }
    // Someone who asks for a number of reports wants to keep them.
    let redraw = options.count.is_none() && io::stdout().is_terminal();
    for _ in 0..options.count.unwrap_or(u64::MAX) {
        sleep(options.interval.saturating_sub(before.taken.elapsed()));
        let after = Sample::take(options, &selection)?;
        let interval = Interval::between(&before, &after);
        print(&match options.format {
            Format::Json => json::render(&interval),
            _ if redraw => CLEAR_SCREEN.to_owned() + &table::render(&interval, options),
            _ => table::render(&interval, options) + "\n",
        })?;
        before = after;
    }
    Ok(())
}
