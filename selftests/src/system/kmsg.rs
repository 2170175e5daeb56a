// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use rustix::fs::OFlags;

const DEVICE: &str = "/dev/kmsg";
const OVERRUN: &str = "the kernel's log overflowed, so a warning may have been lost";

const ALARMS: &str = include_str!("../../kernel-alarms.list");

/// Follows the messages that the kernel itself logs.
pub(crate) struct KernelLog {
    device: File,
    lines: Vec<String>,
}

impl KernelLog {
    pub(crate) fn from_now() -> Result<Self> {
        let mut device = File::options()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(DEVICE)
            .context("cannot open /dev/kmsg")?;
        device.seek(SeekFrom::End(0))?;
        Ok(Self {
            device,
            lines: Vec::new(),
        })
    }

    /// Reads what has been logged, before the kernel overwrites it.
    pub(crate) fn collect(&mut self) {
        let mut record = [0; 8192];
        loop {
            match self.device.read(&mut record) {
                Ok(length) => self
                    .lines
                    .extend(parse(&String::from_utf8_lossy(&record[..length]))),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    self.lines.push(OVERRUN.into())
                }
                Err(_) => return,
            }
        }
    }

    /// Returns the lines logged since the last call.
    pub(crate) fn take(&mut self) -> Vec<String> {
        self.collect();
        std::mem::take(&mut self.lines)
    }

    /// Like [`take`](Self::take), but only the host driver's lines.
    pub(crate) fn take_driver_lines(&mut self) -> Vec<String> {
        let mut lines = self.take();
        lines.retain(|line| line.contains("nvme") && !line.contains("nvmet"));
        lines
    }
}

/// Turns a record into `[seconds] message`, unless user space wrote it.
fn parse(record: &str) -> Option<String> {
    let (header, body) = record.split_once(';')?;
    let mut fields = header.split(',');
    let facility = fields.next()?.parse::<u32>().ok()? >> 3;
    let micros: u64 = fields.nth(1)?.parse().ok()?;
    let message = body.lines().next().unwrap_or_default();
    (facility == 0).then(|| format!("[{:9.3}] {message}", micros as f64 / 1e6))
}

/// A line without its time stamp.
pub(crate) fn message(line: &str) -> &str {
    line.split_once("] ").map_or(line, |(_, message)| message)
}

pub(crate) fn is_alarming(line: &str) -> bool {
    ALARMS
        .lines()
        .filter(|alarm| !alarm.is_empty() && !alarm.starts_with('#'))
        .chain([OVERRUN])
        .any(|alarm| line.contains(alarm))
}

/// Notes in the log that a test begins, for whoever reads the console after a crash.
pub(crate) fn mark(test: &str) {
    // The kernel limits the rate of these, and a missing one does no harm.
    let _ = fs::write(DEVICE, format!("<6>selftest {test}\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernel_raises_alarms() {
        let line = parse("4,7,1500000,-;WARNING: fs/a.c:1 at f\n KEY=x\n").unwrap();
        assert_eq!(message(&line), "WARNING: fs/a.c:1 at f");
        assert!(is_alarming(&line));
        assert!(!is_alarming("[ 1.0] nvme nvme0: new ctrl"));
        assert_eq!(parse("12,8,1,-;WARNING: from user space\n"), None);
    }

    #[test]
    fn lost_lines_and_stalls_are_alarms_but_comments_are_not() {
        assert!(is_alarming(OVERRUN));
        assert!(is_alarming(
            "rcu: INFO: rcu_preempt detected expedited stalls"
        ));
        assert!(!is_alarming("[ 1.0] # kmemleak"));
    }
}
