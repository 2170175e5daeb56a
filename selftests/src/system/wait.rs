// SPDX-License-Identifier: GPL-2.0

//! Waiting with a bound, so that a hang becomes a failure that says what hung.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Result};

use super::machine::scaled;

pub(crate) const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

pub(crate) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Widens a documented time limit for the debug kernel, which is far slower.
pub(crate) fn stretch(bound: Duration) -> Duration {
    bound * scaled(1, 4)
}

/// The timeout of a wait whose length is not under test.
pub(crate) fn default_timeout() -> Duration {
    secs(scaled(25, 75))
}

/// Polls until `probe` yields a value.
pub(crate) fn for_value<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        let expired = started.elapsed() > default_timeout();
        if let Some(value) = probe() {
            return Ok(value);
        }
        ensure!(
            !expired,
            "still waiting for {what} after {:?}",
            default_timeout()
        );
        sleep(millis(scaled(20, 100)));
    }
}

pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    for_value(what, || condition().then_some(()))
}

/// Checks that something took less than `bound`, widened by [`stretch`].
pub(crate) fn within(what: &str, took: Duration, bound: Duration) -> Result<()> {
    ensure!(
        took < stretch(bound),
        "{what} took {took:.1?}, over the bound of {:?}",
        stretch(bound)
    );
    Ok(())
}

/// Work on another thread, which is abandoned if it never ends.
pub(crate) struct Task<T> {
    receiver: Receiver<(T, Duration)>,
    result: Option<(T, Duration)>,
}

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let started = Instant::now();
            let value = work();
            // Nobody listens to an abandoned task.
            let _ = sender.send((value, started.elapsed()));
        });
        Self {
            receiver,
            result: None,
        }
    }

    /// Whether the work ends within `time`.
    pub(crate) fn ends_within(&mut self, time: Duration) -> bool {
        if self.result.is_none() {
            self.result = self.receiver.recv_timeout(time).ok();
        }
        self.result.is_some()
    }

    /// Waits up to `limit` for the result and the time that the work took.
    pub(crate) fn finish_timed(self, limit: Duration, what: &str) -> Result<(T, Duration)> {
        match self
            .result
            .map_or_else(|| self.receiver.recv_timeout(limit), Ok)
        {
            Ok(result) => Ok(result),
            Err(RecvTimeoutError::Timeout) => bail!("{what} still hung after {limit:?}"),
            Err(RecvTimeoutError::Disconnected) => bail!("{what} panicked"),
        }
    }

    pub(crate) fn finish(self, limit: Duration, what: &str) -> Result<T> {
        Ok(self.finish_timed(limit, what)?.0)
    }

    pub(crate) fn join(self, what: &str) -> Result<T> {
        self.finish(default_timeout(), what)
    }

    pub(crate) fn join_timed(self, what: &str) -> Result<(T, Duration)> {
        self.finish_timed(default_timeout(), what)
    }
}
