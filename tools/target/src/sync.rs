// SPDX-License-Identifier: GPL-2.0

//! Small tools for the threads that serve ports and queues.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::event::{eventfd, poll, EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;

/// A mutex that ignores poisoning, so that a test's panic does not spread to the cleanup.
#[derive(Default)]
pub(crate) struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An eventfd that wakes the thread of a connection from `poll`.
pub(crate) struct Bell(OwnedFd);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self(eventfd(0, flags)?))
    }

    pub(crate) fn ring(&self) {
        // This fails only if the counter is full, and then the eventfd is readable anyway.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Sleeps until [`ring`](Self::ring) is called, one of `others` is ready or `deadline` passes.
    /// Returns which of `others` are ready.
    pub(crate) fn wait<const N: usize>(
        &self,
        others: [(BorrowedFd<'_>, PollFlags); N],
        deadline: Option<Instant>,
    ) -> io::Result<[bool; N]> {
        let mut fds = vec![PollFd::new(&self.0, PollFlags::IN)];
        fds.extend(others.iter().map(|(fd, flags)| PollFd::new(fd, *flags)));
        let timeout = deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
            .and_then(|left| Timespec::try_from(left).ok());
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if !fds[0].revents().is_empty() {
            rustix::io::read(&self.0, &mut [0; 8])?;
        }
        Ok(std::array::from_fn(|index| {
            !fds[index + 1].revents().is_empty()
        }))
    }
}
