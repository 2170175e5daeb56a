// SPDX-License-Identifier: GPL-2.0

//! Ending one command that has outlasted `io_timeout`, and sparing the others on its association.
//!
//! Neither Abort nor Cancel is taken at its word. Only the command's own completion counts, and if
//! that does not come in [`ABORT_TIME`], the association is replaced.

use crate::{
    command::Command,
    effects::{
        Effects,
        EffectsLog, //
    },
    opcode::nvm,
    time::millis, //
};
use core::time::Duration;

/// How long the target has to answer the Abort or Cancel and to complete the command.
pub const ABORT_TIME: Duration = millis(500);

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
    /// Cancel needs a free entry on the command's own queue, but does not depend on the admin queue.
    pub fn remedy(self, effects: &EffectsLog, has_room: bool) -> (u16, Command) {
        if has_room && effects.of_io(nvm::CANCEL).0 & Effects::SUPPORTED != 0 {
            (self.queue, Command::cancel(self.nsid, self.queue, self.id))
        } else {
            (0, Command::abort(self.queue, self.id))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::FromZeros;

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
