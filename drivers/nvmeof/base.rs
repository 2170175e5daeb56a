// SPDX-License-Identifier: GPL-2.0

//! What every layer uses.

#[macro_use]
pub(crate) mod log;

#[macro_use]
pub(crate) mod history;

mod cause;
mod job;
mod user_ops;
mod values;
mod workqueues;

pub(crate) use self::{
    cause::{
        Cause,
        InWords, //
    },
    history::{
        HasHistory,
        History,
        Removed, //
    },
    job::Job,
    log::{
        rate_limit,
        Subject, //
    },
    user_ops::UserOps,
    values::{
        Counter,
        Revision, //
    },
    workqueues::Workqueues, //
};

use nvmeof_proto::time::Instant;

/// The clock of every state machine.
pub(crate) fn now() -> Instant {
    Instant(kernel_ext::system::uptime())
}
