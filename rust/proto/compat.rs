// SPDX-License-Identifier: GPL-2.0

//! The public paths of version 0.1.0 whose items are now defined elsewhere or under another name.

pub use crate::host::{
    fence,
    lifecycle,
    multipath,
    watchdog, //
};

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
