// SPDX-License-Identifier: GPL-2.0

//! Runs tests under a watchdog and judges them by their result and by the kernel's log.
//!
//! A test has a process of its own, so the runner survives one that is stuck in the kernel.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};
use std::{env, mem};

use anyhow::{anyhow, bail, ensure, Context, Result};
use rustix::process::{kill_process_group, Pid, Signal};

use super::cleaner::{Cleaner, CLEANUP_LIMIT};
use super::{read_lines, Test, OUTCOME_PREFIX};
use crate::system::kmsg::{self, KernelLog};
use crate::system::wait::Task;
use crate::system::{machine, sysfs, udev};

const FAILURE_PREFIX: &str = "failure: ";
/// How many lines of a failed test's kernel log are shown, at each end.
const LOG_LINES_SHOWN: usize = 250;

/// Runs `test` in this process, on behalf of a [`Runner`].
pub(crate) fn run_child(test: &Test) -> ExitCode {
    match (test.body)() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("{FAILURE_PREFIX}{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// How one test ended.
pub(crate) struct Report {
    pub(crate) name: String,
    /// What the test observed, or why it failed.
    pub(crate) outcome: Result<String, String>,
}

/// One run of the suite.
pub(crate) struct Runner {
    cleaner: Cleaner,
    log: KernelLog,
    /// Sends KTAP to standard error, leaving standard output to the caller.
    use_stderr: bool,
    reports: Vec<Report>,
    /// Set when a test has left the machine in a state that would spoil the next.
    wedged: bool,
    udev: udev::Pause,
}

impl Runner {
    pub(crate) fn new(use_stderr: bool) -> Result<Self> {
        Ok(Self {
            cleaner: Cleaner::start()?,
            log: KernelLog::from_now()?,
            use_stderr,
            reports: Vec::new(),
            wedged: false,
            udev: udev::Pause::begin()?,
        })
    }

    /// Runs `tests`, passing `child_args` to the process of each.
    pub(crate) fn run(mut self, tests: &[&Test], child_args: &[String]) -> Vec<Report> {
        let started = Instant::now();
        self.print("KTAP version 1");
        self.print(&format!(
            "1..{}",
            tests.len() + usize::from(machine::is_debug())
        ));
        self.comment(&machine::describe());
        for test in tests {
            self.judge(&test.name, |runner| runner.supervise(test, child_args));
        }
        if machine::is_debug() {
            self.judge("leaks::unload_and_scan", |runner| {
                runner.cleaner.check_leaks().map(|()| String::new())
            });
        }
        let total = self.reports.len();
        let passed = self.reports.iter().filter(|r| r.outcome.is_ok()).count();
        self.comment(&format!(
            "Totals: pass:{passed} fail:{} skip:0 total:{total} in {:.0?}",
            total - passed,
            started.elapsed()
        ));
        if self.wedged {
            // Starting udev again could hang as well.
            mem::forget(self.udev);
        }
        self.reports
    }

    fn judge(&mut self, name: &str, run: impl FnOnce(&mut Self) -> Result<String>) {
        let started = Instant::now();
        let mut outcome = match self.wedged {
            true => Err(anyhow!("not run: an earlier test could not be cleaned up")),
            false => self.run_and_clean_up(name, run),
        };
        let lines = self.log.take();
        if let Some(line) = lines.iter().find(|line| kmsg::is_alarming(line)) {
            let alarm = format!("the kernel reported: {}", kmsg::message(line));
            outcome = Err(match outcome {
                Ok(_) => anyhow!(alarm),
                Err(error) => anyhow!("{error:#}; {alarm}"),
            });
        }
        let outcome = outcome.map_err(|error| format!("{error:#}"));
        match &outcome {
            Ok(observed) => self.comment(observed),
            Err(error) => {
                self.show_log(&lines);
                self.comment(&format!("FAILED: {error}"));
            }
        }
        self.print(&format!(
            "{} {} {name} # time={:.1}s",
            if outcome.is_ok() { "ok" } else { "not ok" },
            self.reports.len() + 1,
            started.elapsed().as_secs_f64()
        ));
        self.reports.push(Report {
            name: name.into(),
            outcome,
        });
    }

    fn run_and_clean_up(
        &mut self,
        name: &str,
        run: impl FnOnce(&mut Self) -> Result<String>,
    ) -> Result<String> {
        kmsg::mark(name);
        let outcome = run(self);
        if let Err(error) = self.cleaner.restore() {
            dump_blocked_tasks();
            self.wedged = true;
            return Err(match outcome {
                Ok(_) => error,
                Err(first) => anyhow!("{first:#}; {error:#}"),
            });
        }
        outcome
    }

    fn supervise(&mut self, test: &Test, child_args: &[String]) -> Result<String> {
        ensure!(
            machine::cpus() >= test.min_cpus,
            "needs {} CPUs",
            test.min_cpus
        );
        let mut child = Command::new(env::current_exe()?)
            .args(child_args)
            .args(["--child", &test.name])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot start the test's process")?;
        let lines = read_lines(&mut child)?;
        let limit = test.limit * if machine::is_debug() { 3 } else { 1 };
        let started = Instant::now();
        let (mut observed, mut failure) = (String::new(), None);
        loop {
            self.log.collect();
            match lines.recv_timeout(Duration::from_millis(500)) {
                Ok(line) => {
                    if let Some(text) = line.strip_prefix(OUTCOME_PREFIX) {
                        observed = text.into();
                    } else if let Some(text) = line.strip_prefix(FAILURE_PREFIX) {
                        failure = Some(text.to_owned());
                    } else {
                        self.comment(&line);
                    }
                }
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
            if started.elapsed() > limit {
                dump_blocked_tasks();
                kill_group(&child);
                match failure {
                    Some(failure) => bail!("{failure}, and its process never ended"),
                    None => bail!("the watchdog fired after {limit:?}"),
                }
            }
        }
        // The child is not reaped yet, so the group's number is still its own.
        kill_group(&child);
        let status =
            Task::spawn(move || child.wait()).finish(CLEANUP_LIMIT, "the test's exit")??;
        match failure {
            Some(failure) => Err(anyhow!(failure)),
            None if status.success() => Ok(observed),
            None => bail!("the test's process ended with {status}"),
        }
    }

    fn show_log(&self, lines: &[String]) {
        let omitted = lines.len().saturating_sub(2 * LOG_LINES_SHOWN);
        for (index, line) in lines.iter().enumerate() {
            if !(LOG_LINES_SHOWN..LOG_LINES_SHOWN + omitted).contains(&index) {
                self.comment(line);
            } else if index == LOG_LINES_SHOWN {
                self.comment(&format!("({omitted} lines omitted)"));
            }
        }
    }

    fn comment(&self, text: &str) {
        for line in text.lines() {
            self.print(&format!("# {line}"));
        }
    }

    fn print(&self, line: &str) {
        match self.use_stderr {
            true => eprintln!("{line}"),
            false => println!("{line}"),
        }
    }
}

/// Ends a test's process and whatever it started.
fn kill_group(child: &Child) {
    // This fails only if they have all gone already.
    let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
}

/// Writes the stacks of tasks in uninterruptible sleep to the kernel's log.
fn dump_blocked_tasks() {
    sysfs::write_or_warn("/proc/sysrq-trigger", "w");
}
