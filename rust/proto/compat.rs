// SPDX-License-Identifier: GPL-2.0

//! The public paths of version 0.1.0 whose items are now defined elsewhere or under another name.

pub use crate::host::{
    fence,
    lifecycle,
    watchdog, //
};

/// [`host::multipath`](crate::host::multipath), with its earlier names.
pub mod multipath {
    pub use crate::host::multipath::{
        NoPathTimer as Patience,
        *, //
    };

    /// [`Availability`] under its earlier names. An alias could not offer its variants to `use`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Prospect {
        /// [`Availability::Failed`].
        Hopeless,
        /// [`Availability::Inaccessible`].
        Inaccessible,
        /// [`Availability::Reconnecting`].
        Returning,
    }

    impl From<Prospect> for Availability {
        fn from(prospect: Prospect) -> Self {
            match prospect {
                Prospect::Hopeless => Self::Failed,
                Prospect::Inaccessible => Self::Inaccessible,
                Prospect::Returning => Self::Reconnecting,
            }
        }
    }

    impl PathState {
        /// [`availability`](Self::availability) under its earlier name.
        pub fn prospect(self, worth_waiting_for: bool) -> Prospect {
            match self.availability(worth_waiting_for) {
                Availability::Failed => Prospect::Hopeless,
                Availability::Inaccessible => Prospect::Inaccessible,
                Availability::Reconnecting => Prospect::Returning,
            }
        }
    }
}

/// [`host::retry`](crate::host::retry), with the types of a command's outcome.
pub mod retry {
    pub use crate::{
        command::{
            Defect,
            Outcome,
            Reply, //
        },
        host::retry::*,
    };
    use core::time::Duration;

    /// The count at which [`failover_delay`] gives up. The driver has no such count.
    pub const MAX_FAILOVERS: u32 = 32;

    /// A back-off that ends after [`MAX_FAILOVERS`]. The driver uses
    /// [`Failovers`](crate::host::failover::Failovers) instead.
    pub fn failover_delay(attempts: u32) -> Option<Duration> {
        (attempts < MAX_FAILOVERS).then(|| crate::time::millis(10 * attempts.saturating_sub(2)))
    }
}

/// The Zoned Namespace command set.
pub mod zoned {
    pub use crate::{
        host::retry::for_append,
        zns::*, //
    };
}
