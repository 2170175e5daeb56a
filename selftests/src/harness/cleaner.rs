// SPDX-License-Identifier: GPL-2.0

//! The process that cleans up after each test and scans for leaks.
//!
//! A thread would not do: while one is in uninterruptible sleep, its process cannot exit.

use std::env;
use std::io::{self, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{anyhow, bail, Context, Result};

use super::cleanup::Baseline;
use super::{leaks, read_lines};

/// The option that makes this program the cleaner.
pub(crate) const CLEANER_FLAG: &str = "cleaner";

const RESTORE: &str = "cleaning up";
const CHECK_LEAKS: &str = "the leak check";

pub(super) const CLEANUP_LIMIT: Duration = Duration::from_secs(90);
const LEAK_CHECK_LIMIT: Duration = Duration::from_secs(300);

/// The error, if any. It is sent as one line of JSON.
type Reply = Option<String>;

/// The runner's end. The process exits when this is dropped.
pub(super) struct Cleaner {
    process: Child,
    replies: Receiver<String>,
}

impl Cleaner {
    /// Returns once the cleaner has loaded the driver and recorded the settings to restore.
    pub(super) fn start() -> Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .arg(format!("--{CLEANER_FLAG}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the cleaner")?;
        let replies = read_lines(&mut process)?;
        let cleaner = Self { process, replies };
        cleaner.wait_for_reply("loading the driver", CLEANUP_LIMIT)?;
        Ok(cleaner)
    }

    pub(super) fn restore(&mut self) -> Result<()> {
        self.request(RESTORE, CLEANUP_LIMIT)
    }

    pub(super) fn check_leaks(&mut self) -> Result<()> {
        self.request(CHECK_LEAKS, LEAK_CHECK_LIMIT)
    }

    fn request(&mut self, what: &str, limit: Duration) -> Result<()> {
        let requests = self.process.stdin.as_mut().context("no input pipe")?;
        writeln!(requests, "{what}").context("the cleaner has gone")?;
        self.wait_for_reply(what, limit)
    }

    fn wait_for_reply(&self, what: &str, limit: Duration) -> Result<()> {
        match self.replies.recv_timeout(limit) {
            Ok(line) => match serde_json::from_str::<Reply>(&line)? {
                Some(error) => bail!(error),
                None => Ok(()),
            },
            Err(RecvTimeoutError::Timeout) => bail!("{what} still hung after {limit:?}"),
            Err(RecvTimeoutError::Disconnected) => bail!("{what} panicked"),
        }
    }
}

/// Serves the requests of a [`Cleaner`] in this process.
pub(crate) fn run_cleaner() -> Result<ExitCode> {
    let baseline = Baseline::record();
    reply(&baseline)?;
    let Ok(baseline) = baseline else {
        return Ok(ExitCode::FAILURE);
    };
    for request in io::stdin().lines() {
        reply(&match request?.as_str() {
            RESTORE => baseline.restore(),
            CHECK_LEAKS => leaks::unload_and_scan(),
            other => Err(anyhow!("unknown request {other:?}")),
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn reply<T>(result: &Result<T>) -> Result<()> {
    let reply: Reply = result.as_ref().err().map(|error| format!("{error:#}"));
    let line = serde_json::to_string(&reply)?;
    Ok(writeln!(io::stdout(), "{line}")?)
}
