// SPDX-License-Identifier: GPL-2.0

//! Persistent reservations on a head disk.
//!
//! C header: `include/linux/pr.h`

use kernel::prelude::*;

/// A change that is asked for under a key. A `kind` is an `enum pr_type`, and has not been checked.
#[derive(Clone, Copy)]
pub enum ReservationChange {
    /// Register, change the key, or with a `new_key` of 0 unregister.
    Register {
        /// The key from now on.
        new_key: u64,
        /// The present key need not be right.
        ignore_key: bool,
    },
    /// Take the reservation.
    Reserve {
        /// Its type.
        kind: u32,
        /// The key need not be right.
        ignore_key: bool,
    },
    /// Give the reservation up.
    Release {
        /// Its type.
        kind: u32,
    },
    /// Unregister others, and take their reservation.
    Preempt {
        /// Their key.
        victim: u64,
        /// The type of the new reservation.
        kind: u32,
        /// Their commands are to be aborted.
        abort: bool,
    },
    /// Remove the reservation and every key.
    Clear,
}

/// Why a reservation could not be changed or read.
#[derive(Clone, Copy)]
pub enum ReservationError {
    /// The key or the reservation of another is in the way.
    Conflict,
    /// The path to the device failed.
    PathFailed,
    /// The device failed.
    Io,
    /// The device was not asked, or did not understand.
    Other(Error),
}

impl From<Error> for ReservationError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// The registered keys of a device.
pub struct RegisteredKeys {
    /// Counts the changes to them.
    pub generation: u32,
    /// How many there are.
    pub count: u32,
}

/// The reservation of a device.
pub struct HeldReservation {
    /// As in [`RegisteredKeys`].
    pub generation: u32,
    /// Its `enum pr_type`, or 0 if there is none.
    pub kind: u32,
    /// The key of its holder.
    pub key: u64,
}

/// The driver of a disk that can be reserved. Every method may sleep, and may come after removal.
pub trait Reservations {
    /// Makes `change` as the registrant that has `key`.
    fn change(&self, key: u64, change: ReservationChange) -> Result<(), ReservationError>;

    /// Stores as many of the keys as fit in `keys`.
    fn read_keys(&self, keys: &mut [u64]) -> Result<RegisteredKeys, ReservationError>;

    /// Tells who holds the reservation.
    fn read_reservation(&self) -> Result<HeldReservation, ReservationError>;
}
