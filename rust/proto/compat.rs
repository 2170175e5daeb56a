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
}

/// The Zoned Namespace command set.
pub mod zoned {
    pub use crate::{
        host::retry::for_append,
        zns::*, //
    };
}
