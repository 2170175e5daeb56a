// SPDX-License-Identifier: GPL-2.0

//! The `nvmeof-top` command.
//!
//! [`sample`] reads the kernel's totals, [`interval`] makes rates of two samples, and [`table`],
//! [`json`] and [`prometheus`] print.

mod counters;
mod interval;
mod json;
mod options;
mod prometheus;
mod sample;
mod table;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::thread::sleep;

use interval::Interval;
use options::{Format, Invocation, Options};
use sample::Sample;

const USAGE_ERROR: u8 = 2;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

fn main() -> ExitCode {
    let result = match options::parse(lexopt::Parser::from_env()) {
        Ok(Invocation::Print(text)) => print(text),
        Ok(Invocation::Watch(options)) => watch(&options),
        Err(error) => {
            eprintln!("nvmeof-top: {error}\nTry 'nvmeof-top --help'.");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("nvmeof-top: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

fn watch(options: &Options) -> io::Result<()> {
    let mut before = Sample::take(options)?;
    if let Some(absent) = options.controllers.iter().find(|name| !before.has(name)) {
        return Err(io::Error::other(format!(
            "{absent} is not a controller of the nvmeof driver"
        )));
    }
    if options.format == Format::Prometheus {
        return print(&prometheus::render(&before));
    }
    // Someone who asks for a number of reports wants to keep them.
    let redraw = options.count.is_none() && io::stdout().is_terminal();
    for _ in 0..options.count.unwrap_or(u64::MAX) {
        sleep(options.interval.saturating_sub(before.taken.elapsed()));
        let after = Sample::take(options)?;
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
