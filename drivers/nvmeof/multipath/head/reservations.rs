// SPDX-License-Identifier: GPL-2.0

//! The block layer's persistent reservations, as NVMe commands.
//!
//! A registration belongs to the host and not to a controller, so any one path serves.

use super::Head;
use crate::transport::Data;
use kernel::prelude::*;
use kernel_ext::block::{
    HeldReservation,
    RegisteredKeys,
    ReservationChange,
    ReservationError,
    Reservations, //
};
use nvmeof_proto::{
    command::Outcome,
    reservation::{
        Action,
        Change,
        Report,
        ReportForm, //
    },
    status::{
        BlockError,
        Status, //
    },
};

/// The registrants that the first report has room for, which makes it 4 KiB.
const USUAL_REGISTRANTS: u16 = 63;

/// How many reports are asked for, while hosts keep registering.
const MAX_REPORTS: u32 = 4;

fn check(outcome: Outcome) -> Result<(), ReservationError> {
    let Outcome::Answered(reply) = outcome else {
        return Err(ReservationError::PathFailed);
    };
    Err(match reply.status.block_error() {
        None => return Ok(()),
        Some(BlockError::ReservationConflict) => ReservationError::Conflict,
        Some(BlockError::Transport) => ReservationError::PathFailed,
        Some(BlockError::NotSupported) => EINVAL.into(),
        Some(_) => ReservationError::Io,
    })
}

fn translate(key: u64, change: ReservationChange) -> Change {
    use ReservationChange::*;

    let (action, other_key, kind, ignore_key) = match change {
        Register {
            new_key,
            ignore_key,
        } => {
            let action = match (key, new_key) {
                (_, 0) => Action::Unregister,
                (0, _) => Action::Register,
                _ => Action::Replace,
            };
            (action, new_key, 0, ignore_key)
        }
        Reserve { kind, ignore_key } => (Action::Acquire, 0, kind, ignore_key),
        Preempt {
            victim,
            kind,
            abort: false,
        } => (Action::Preempt, victim, kind, false),
        Preempt { victim, kind, .. } => (Action::PreemptAndAbort, victim, kind, false),
        // These have no flags, and so the C driver takes a key of 0 to mean any.
        Release { kind } => (Action::Release, 0, kind, key == 0),
        Clear => (Action::Clear, 0, 0, key == 0),
    };
    Change {
        action,
        key,
        other_key,
        // Both sides number the six types alike. The target refuses 0 wherever the type matters.
        kind: u8::try_from(kind)
            .ok()
            .filter(|kind| *kind <= 6)
            .unwrap_or(0),
        ignore_key,
    }
}

impl Head {
    /// Gives `read` a report that has every registrant.
    fn with_report<R>(&self, read: impl FnOnce(Report<'_>) -> R) -> Result<R, ReservationError> {
        let (mut form, mut registrants) = (ReportForm::Extended, USUAL_REGISTRANTS);
        for _ in 0..MAX_REPORTS {
            let (command, length) = form.command(self.nsid, registrants);
            self.await_path()?;
            if length > self.max_transfer()? {
                return Err(E2BIG.into());
            }
            let zeroes = Data::from_elem(0, length as usize, GFP_KERNEL).map_err(Error::from)?;
            let (outcome, data) = self.execute(command, &zeroes)?;
            if matches!(outcome, Outcome::Answered(reply) if reply.status.kind() == Status::HOST_ID_INCONSISTENT)
            {
                form = ReportForm::Short;
                continue;
            }
            check(outcome)?;
            let report = Report::parse(form, &data).ok_or(ReservationError::Io)?;
            if report.is_complete() {
                return Ok(read(report));
            }
            registrants = report.count;
        }
        Err(ReservationError::Io)
    }
}

impl Reservations for Head {
    fn change(&self, key: u64, change: ReservationChange) -> Result<(), ReservationError> {
        let (change, mut data) = (translate(key, change), Data::new());
        let pushed = change
            .data()
            .try_for_each(|byte| data.push(byte, GFP_KERNEL));
        pushed.map_err(Error::from)?;
        self.volume.note_reservations();
        self.wait_for_fence()?;
        self.await_path()?;
        check(self.execute(change.command(self.nsid), &data)?.0)
    }

    fn read_keys(&self, keys: &mut [u64]) -> Result<RegisteredKeys, ReservationError> {
        self.with_report(|report| {
            for (key, registrant) in keys.iter_mut().zip(report.registrants()) {
                *key = registrant.key;
            }
            RegisteredKeys {
                generation: report.generation,
                count: report.count.into(),
            }
        })
    }

    fn read_reservation(&self) -> Result<HeldReservation, ReservationError> {
        self.with_report(|report| {
            let holder = report.registrants().find(|found| found.is_holder);
            HeldReservation {
                generation: report.generation,
                kind: report.kind.into(),
                key: holder.map_or(0, |holder| holder.key),
            }
        })
    }
}
