// SPDX-License-Identifier: GPL-2.0

//! The rule: where one driver completes an I/O correctly and keeps the disk, so does the other, at
//! most 2 s later, the write fence aside.

use std::fmt;
use std::time::Duration;

use nvmeof_target::Status;

use super::run::{End, Record, INTERVAL};
use super::schedule::{Fault, Schedule, Trouble};
use crate::suite::troubles::SLACK;

/// An I/O is compared with the slowest of the other driver's within this many places. Which of a
/// few I/Os in a row meets a trouble depends on the phase of a policy or of a timer.
const NEIGHBOURS: usize = 2;

/// The default of both drivers.
const IO_TIMEOUT: Duration = Duration::from_secs(30);

/// The first way in which `own` falls short of `other`, if it does.
pub(super) fn shortfall(schedule: &Schedule, own: &Record, other: &Record) -> Option<String> {
    if other.kept_disk && !own.kept_disk {
        return Some("the disk was lost".into());
    }
    if own.lacked_proof && !other.lost_connection {
        return Some("a fence without proof stood on a connection that could have stayed".into());
    }
    own.ios.iter().enumerate().find_map(|(index, io)| {
        let around =
            index.saturating_sub(NEIGHBOURS)..(index + NEIGHBOURS + 1).min(other.ios.len());
        let time = |end| match end {
            End::Right(time) => Some(time),
            _ => None,
        };
        let times: Option<Vec<_>> = other.ios[around].iter().map(|io| time(io.end)).collect();
        let slowest = times?.into_iter().max()?;
        // The other driver neither sat the slowness out nor timed out, so chance has spared it.
        let was_spared = time(other.ios[index].end) < Some(io.slowed.min(IO_TIMEOUT));
        let limit =
            slowest.max(identify_wait(schedule, index)) + SLACK + io.slowed * u32::from(was_spared);
        let is_excused = (io.is_write && own.fenced && other.lost_connection)
            || took_another_path(schedule, own, other, index);
        let holds = time(io.end).is_some_and(|took| took <= limit || is_excused);
        let (kind, start) = (
            if io.is_write { "write" } else { "read" },
            INTERVAL * index as u32,
        );
        (!holds).then(|| {
            format!(
                "the {kind} at {start:.1?} ended {:.1?}, against {slowest:.1?}",
                io.end
            )
        })
    })
}

/// For how long an I/O must wait for Identify, if a path error meets a stalled admin queue. nvmet
/// gives that error while it replaces a namespace, so going on without Identify is not safe.
fn identify_wait(schedule: &Schedule, index: usize) -> Duration {
    let (start, faults) = (INTERVAL * index as u32, schedule.faults.iter());
    let has_error_during = |stall: &&Fault| {
        schedule.faults.iter().any(|error| {
            error.trouble == Trouble::Status(Status::INTERNAL_PATH_ERROR)
                && error.ports.clone().any(|port| stall.ports.contains(&port))
                && error.time.start.max(stall.time.start) < error.time.end.min(stall.time.end)
                && error.time.start <= start
        })
    };
    let stalls = faults.filter(|fault| fault.trouble == Trouble::AdminStall);
    let end = stalls
        .filter(has_error_during)
        .map(|stall| stall.time.end)
        .max();
    end.unwrap_or_default().saturating_sub(start)
}

/// Whether the I/O was sent into a trouble on a path that the other driver happened not to be
/// using. No driver can know that a path will trap I/O before it has sent it some.
fn took_another_path(schedule: &Schedule, own: &Record, other: &Record, index: usize) -> bool {
    let start = INTERVAL * index as u32;
    let traps = schedule
        .faults
        .iter()
        .filter(|fault| fault.trouble.traps_io() && fault.time.contains(&start));
    traps.flat_map(|fault| fault.ports.clone()).any(|port| {
        let mut next = other.ios.iter().skip(index).take(NEIGHBOURS);
        let uses_another = |io: &super::run::Io| io.used.contains(&true) && !io.used[port];
        own.ios[index].used[port] && next.all(uses_another)
    })
}

/// In how many schedules a driver did each kind of harm.
#[derive(Default)]
pub(super) struct Score {
    schedules: u32,
    errors: u32,
    wrong_data: u32,
    hangs: u32,
    lost_disks: u32,
    shortfalls: u32,
}

impl Score {
    pub(super) fn add(&mut self, record: &Record, falls_short: bool) {
        let has = |end| u32::from(record.ios.iter().any(|io| io.end == end));
        self.schedules += 1;
        self.errors += has(End::Error);
        self.wrong_data += has(End::WrongData);
        self.hangs += has(End::Hung);
        self.lost_disks += u32::from(!record.kept_disk);
        self.shortfalls += u32::from(falls_short);
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            schedules,
            errors,
            wrong_data,
            hangs,
            lost_disks,
            shortfalls,
        } = self;
        write!(
            f,
            "of {schedules} schedules, {errors} with an I/O error, {wrong_data} with wrong data, \
             {hangs} with a hang, {lost_disks} with a lost disk, {shortfalls} behind the other driver"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::run::Io;
    use super::*;
    use crate::system::wait::secs;

    /// Five reads and five writes, which all end as `end`.
    fn record(end: End, fenced: bool) -> Record {
        let io = |index| Io {
            is_write: index >= 5,
            end,
            used: vec![true, true],
            slowed: Duration::ZERO,
        };
        Record {
            ios: (0..10).map(io).collect(),
            kept_disk: true,
            lost_connection: true,
            fenced,
            lacked_proof: fenced,
        }
    }

    #[test]
    fn the_rule_can_be_broken_in_each_way() {
        let quick = || record(End::Right(secs(1)), false);
        let breaks =
            |own: &Record, other: &Record| shortfall(&Schedule::new(0), own, other).is_some();
        assert!(!breaks(&record(End::Right(secs(3)), false), &quick()));
        for end in [End::Right(secs(4)), End::Error, End::WrongData, End::Hung] {
            assert!(breaks(&record(end, true), &quick()));
            assert!(!breaks(&record(end, false), &record(End::Error, false)));
        }
        let mut fenced = record(End::Right(secs(1)), true);
        fenced.ios[7].end = End::Right(secs(17));
        assert!(!breaks(&fenced, &quick()));
        let kept = Record {
            lost_connection: false,
            ..quick()
        };
        let mut proved = record(End::Right(secs(1)), true);
        assert!(breaks(&proved, &kept));
        (proved.lacked_proof, fenced.lacked_proof) = (false, false);
        assert!(!breaks(&proved, &kept) && breaks(&fenced, &kept));
        assert!(breaks(
            &Record {
                kept_disk: false,
                ..quick()
            },
            &quick()
        ));
    }
}
