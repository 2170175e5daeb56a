// SPDX-License-Identifier: GPL-2.0

//! Ending one command that has outlasted `io_timeout`, and sparing the others on its association.
//!
//! If the command's own completion does not come in [`ABORT_TIME`], the association is replaced.
//! The command is then fenced, unless its abort [`was_immediate`].

use crate::{
    command::{
        Command,
        Reply, //
    },
    effects::{
        Effects,
        EffectsLog, //
    },
    opcode::nvm,
    registers::Version,
    time::{
        millis,
        Instant, //
    },
};
use core::time::Duration;

/// How long the target has to answer the Abort or Cancel and to complete the command.
pub const ABORT_TIME: Duration = millis(500);

/// The aborts of one association, which go one at a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turns {
    /// When the first of those that have followed each other without a pause began.
    since: Instant,
    last_ended: Option<Instant>,
}

impl Turns {
    /// Tells by when an abort that begins `now` must have worked. If the command's disk
    /// `has_deadline`, that leaves [`ABORT_TIME`] for all that have timed out together.
    pub fn begin(&mut self, has_deadline: bool, now: Instant) -> Instant {
        if !has_deadline
            || self
                .last_ended
                .is_none_or(|time| now - time >= ABORT_TIME / 5)
        {
            self.since = now;
        }
        self.since + ABORT_TIME
    }

    /// Reports that an abort has worked.
    pub fn ended(&mut self, now: Instant) {
        self.last_ended = Some(now);
    }
}

/// A command that has timed out.
#[derive(Clone, Copy, Debug)]
pub struct Overdue {
    /// The QID of its queue.
    pub queue: u16,
    /// Its command identifier.
    pub id: u16,
    /// Its namespace.
    pub nsid: u32,
}

impl Overdue {
    /// The command that aborts it, and the QID to send that on.
    ///
    /// Cancel needs a free entry on the command's own queue, but does not depend on the admin
    /// queue.
    pub fn remedy(self, effects: &EffectsLog, has_room: bool) -> (u16, Command) {
        if has_room && effects.of_io(nvm::CANCEL).0 & Effects::SUPPORTED != 0 {
            (self.queue, Command::cancel(self.nsid, self.queue, self.id))
        } else {
            (0, Command::abort(self.queue, self.id))
        }
    }
}

/// Whether a controller of this `version` tells an immediate Abort from others (TP4097). Earlier,
/// the same bit promised nothing about the medium.
pub fn reports_immediate(version: Version) -> bool {
    version >= Version::new(2, 1, 0)
}

/// Whether `reply` to a [`remedy`](Overdue::remedy) that was sent on the queue `via` promises that
/// the command will not touch the medium again.
pub fn was_immediate(via: u16, reply: Reply, version: Version) -> bool {
    let is_immediate = match via {
        // Abort clears bit 0, and Cancel counts such commands in the low 16 bits.
        0 => reports_immediate(version) && reply.result & 1 == 0,
        _ => reply.result & 0xffff == 1,
    };
    reply.status.is_success() && is_immediate
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Status;
    use zerocopy::FromZeros;

    #[test]
    fn only_tp4097_makes_an_abort_immediate() {
        let (old, new) = (Version::new(2, 0, 0), Version::new(2, 1, 0));
        let result = |value| Reply::new(Status::SUCCESS, value);
        assert!(was_immediate(0, result(0), new) && was_immediate(3, result(1), old));
        assert!(!was_immediate(0, result(0), old) && !was_immediate(0, result(1), new));
        assert!(!was_immediate(3, result(0), new) && !was_immediate(3, result(1 << 16), new));
        assert!(!was_immediate(0, Reply::new(Status::INTERNAL, 0), new));
    }

    #[test]
    fn cancel_is_used_where_it_is_offered_and_fits() {
        let overdue = Overdue {
            queue: 3,
            id: 0x1234,
            nsid: 7,
        };
        let mut effects = EffectsLog::new_zeroed();
        let sent = |effects: &EffectsLog, has_room| {
            let (queue, command) = overdue.remedy(effects, has_room);
            assert_eq!((command.cdw10.get(), command.cdw11.get()), (0x1234_0003, 0));
            (queue, command.opcode, command.nsid.get())
        };
        assert_eq!(sent(&effects, true), (0, 0x08, 0));
        effects.io[0x18] = Effects::SUPPORTED.into();
        assert_eq!(sent(&effects, true), (3, 0x18, 7));
        assert_eq!(sent(&effects, false), (0, 0x08, 0));
    }
}
