// SPDX-License-Identifier: GPL-2.0

//! What has run, for tests to check.

use std::collections::VecDeque;
use std::time::Instant;

use crate::sync::Shared;
use crate::{Command, Kind, Status};

/// How many [`Record`]s a target keeps.
pub const RECORD_LIMIT: usize = 65536;

/// A command that ran. One that a hook failed, dropped or still holds did not.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// When it ran. Commands that arrived together share one time.
    pub at: Instant,
    /// The [`Port::id`](crate::Port::id).
    pub port: u16,
    /// The [`Queue::number`](crate::Queue::number) of the controller's admin queue, or 0.
    pub(crate) association: u64,
    /// The controller ID, or `None` before a successful Connect.
    pub controller: Option<u16>,
    /// The queue ID, or `None` before a successful Connect.
    pub queue: Option<u16>,
    /// What it was.
    pub kind: Kind,
    /// The command as the host sent it.
    pub command: Command,
    /// How it ended, before any hook changed the reply.
    pub status: Status,
}

/// Totals of a port or a controller. Those named after a command count its successful runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Connections accepted by a port, or queues connected to a controller.
    pub connections: u64,
    /// Commands that arrived, whatever became of them.
    pub received: u64,
    /// Commands that ran and failed.
    pub failed: u64,
    /// Read commands.
    pub reads: u64,
    /// Write commands.
    pub writes: u64,
    /// Flush commands.
    pub flushes: u64,
    /// Dataset Management commands.
    pub discards: u64,
    /// Write Zeroes commands.
    pub write_zeroes: u64,
    /// Keep Alive commands.
    pub keep_alives: u64,
    /// Bytes in `reads`.
    pub bytes_read: u64,
    /// Bytes in `writes`.
    pub bytes_written: u64,
}

impl Counters {
    pub(crate) fn add(&mut self, record: &Record) {
        let bytes = u64::from(record.command.dptr.length());
        match record.kind {
            _ if !record.status.is_success() => self.failed += 1,
            Kind::Read => {
                self.reads += 1;
                self.bytes_read += bytes;
            }
            Kind::Write => {
                self.writes += 1;
                self.bytes_written += bytes;
            }
            Kind::Flush => self.flushes += 1,
            Kind::Discard => self.discards += 1,
            Kind::WriteZeroes => self.write_zeroes += 1,
            Kind::KeepAlive => self.keep_alives += 1,
            _ => {}
        }
    }
}

#[derive(Default)]
pub(crate) struct Journal(Shared<VecDeque<Record>>);

impl Journal {
    pub(crate) fn add(&self, record: Record) {
        let mut records = self.0.lock();
        if records.len() == RECORD_LIMIT {
            records.pop_front();
        }
        records.push_back(record);
    }

    pub(crate) fn select(&self, wanted: impl FnMut(&Record) -> bool) -> Vec<Record> {
        self.0.lock().iter().copied().filter(wanted).collect()
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}
