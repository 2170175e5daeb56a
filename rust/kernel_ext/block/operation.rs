// SPDX-License-Identifier: GPL-2.0

//! What a request asks for, and how it can fail.
//!
//! C header: `include/linux/blk_types.h`

use super::zoned::ZoneOperation;
use crate::bindings;

/// What a request asks for. For a passthrough request it tells only which way the data moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Fill the request's pages.
    Read,
    /// Store the request's pages.
    Write {
        /// The data must be on stable storage when the request ends.
        force_unit_access: bool,
    },
    /// Store the request's pages wherever its zone has room.
    Append {
        /// As for a write.
        force_unit_access: bool,
    },
    /// Change the state of the zone that starts at the request's sector.
    Zone(ZoneOperation),
    /// Put completed writes on stable storage.
    Flush,
    /// Forget the [ranges](super::Request::discarded).
    Discard,
    /// Make the range read as zeroes.
    WriteZeroes {
        /// The range need not stay allocated.
        may_unmap: bool,
    },
    /// Something that the disk's limits do not offer.
    Other,
}

/// The scheduling class of a request, as `ionice` sets it.
#[derive(Clone, Copy)]
pub enum PriorityClass {
    /// Before all others.
    RealTime,
    /// The usual.
    BestEffort,
    /// After all others.
    Idle,
}

/// Why a request failed for good.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Failure {
    /// For no more particular reason.
    Io = bindings::BLK_STS_IOERR,
    /// The request breaks the limits of its disk.
    Invalid = bindings::BLK_STS_INVAL,
    /// The medium could not be read or written.
    Medium = bindings::BLK_STS_MEDIUM,
    /// The storage is full.
    NoSpace = bindings::BLK_STS_NOSPC,
    /// The device does not do this.
    NotSupported = bindings::BLK_STS_NOTSUPP,
    /// An integrity check failed.
    Protection = bindings::BLK_STS_PROTECTION,
    /// Another host holds a reservation.
    ReservationConflict = bindings::BLK_STS_RESV_CONFLICT,
    /// The device refuses, whichever way it is reached.
    Target = bindings::BLK_STS_TARGET,
    /// Too many zones are active.
    ZonesActive = bindings::BLK_STS_ZONE_ACTIVE_RESOURCE,
    /// Too many zones are open.
    ZonesOpen = bindings::BLK_STS_ZONE_OPEN_RESOURCE,
}
