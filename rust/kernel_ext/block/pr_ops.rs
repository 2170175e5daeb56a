// SPDX-License-Identifier: GPL-2.0

//! The `struct pr_ops` of a head disk.
//!
//! C header: `include/linux/pr.h`

use super::{
    bio::HeadOperations,
    head_private::HeadPrivate,
    reservations::{
        ReservationChange,
        ReservationError, //
    },
};
use crate::bindings;
use core::marker::PhantomData;
use kernel::prelude::*;

fn to_status(result: Result<(), ReservationError>) -> c_int {
    // CAST: The statuses are small and positive.
    match result {
        Ok(()) => 0,
        Err(ReservationError::Conflict) => bindings::PR_STS_RESERVATION_CONFLICT as c_int,
        Err(ReservationError::PathFailed) => bindings::PR_STS_PATH_FAILED as c_int,
        Err(ReservationError::Io) => bindings::PR_STS_IOERR as c_int,
        Err(ReservationError::Other(error)) => error.to_errno(),
    }
}

type Device = *mut bindings::block_device;

/// Adapts [`Reservations`](super::Reservations) to C. Each callback needs an open `device` of a
/// `HeadDisk<T>`.
pub(super) struct Table<T>(PhantomData<T>);

impl<T: HeadOperations> Table<T> {
    pub(super) const OPERATIONS: &'static bindings::ext_pr_ops = &bindings::ext_pr_ops {
        ops: bindings::pr_ops {
            pr_register: Some(Self::register),
            pr_reserve: Some(bindings::ext_pr_reserve),
            pr_release: Some(bindings::ext_pr_release),
            pr_preempt: Some(bindings::ext_pr_preempt),
            pr_clear: Some(Self::clear),
            pr_read_keys: Some(Self::read_keys),
            pr_read_reservation: Some(Self::read_reservation),
        },
        reserve: Some(Self::reserve),
        release: Some(Self::release),
        preempt: Some(Self::preempt),
    };

    /// # Safety
    ///
    /// `device` must be of a `HeadDisk<T>`, and stay open throughout `'a`.
    unsafe fn driver<'a>(device: Device) -> &'a T {
        // SAFETY: An open device keeps its disk.
        &unsafe { HeadPrivate::<T>::of((*device).bd_disk) }.data
    }

    /// # Safety
    ///
    /// As for [`driver`](Self::driver).
    unsafe extern "C" fn register(device: Device, key: u64, new_key: u64, flags: u32) -> c_int {
        if flags & !bindings::PR_FL_IGNORE_KEY != 0 {
            return EOPNOTSUPP.to_errno();
        }
        let change = ReservationChange::Register {
            new_key,
            ignore_key: flags != 0,
        };
        // SAFETY: The caller has the device open.
        to_status(unsafe { Self::driver(device) }.change(key, change))
    }

    /// # Safety
    ///
    /// As for [`driver`](Self::driver).
    unsafe extern "C" fn reserve(device: Device, key: u64, kind: u32, flags: u32) -> c_int {
        if flags & !bindings::PR_FL_IGNORE_KEY != 0 {
            return EOPNOTSUPP.to_errno();
        }
        let change = ReservationChange::Reserve {
            kind,
            ignore_key: flags != 0,
        };
        // SAFETY: The caller has the device open.
        to_status(unsafe { Self::driver(device) }.change(key, change))
    }

    /// # Safety
    ///
    /// As for [`driver`](Self::driver).
    unsafe extern "C" fn release(device: Device, key: u64, kind: u32) -> c_int {
        // SAFETY: The caller has the device open.
        to_status(unsafe { Self::driver(device) }.change(key, ReservationChange::Release { kind }))
    }

    /// # Safety
    ///
    /// As for [`driver`](Self::driver).
    unsafe extern "C" fn preempt(
        device: Device,
        key: u64,
        victim: u64,
        kind: u32,
        abort: bool,
    ) -> c_int {
        let change = ReservationChange::Preempt {
            victim,
            kind,
            abort,
        };
        // SAFETY: The caller has the device open.
        to_status(unsafe { Self::driver(device) }.change(key, change))
    }

    /// # Safety
    ///
    /// As for [`driver`](Self::driver).
    unsafe extern "C" fn clear(device: Device, key: u64) -> c_int {
        // SAFETY: The caller has the device open.
        to_status(unsafe { Self::driver(device) }.change(key, ReservationChange::Clear))
    }

    /// # Safety
    ///
    /// As for [`driver`](Self::driver). `out` must be lent to this call, with room for the keys
    /// that it counts.
    unsafe extern "C" fn read_keys(device: Device, out: *mut bindings::pr_keys) -> c_int {
        // SAFETY: The caller has the device open. The array is ours, and is initialised here.
        let (driver, keys) = unsafe {
            let (keys, room) = (
                (&raw mut (*out).keys).cast::<u64>(),
                (*out).num_keys as usize,
            );
            keys.write_bytes(0, room);
            let keys = core::slice::from_raw_parts_mut(keys, room);
            (Self::driver(device), keys)
        };
        // SAFETY: The structure is ours.
        to_status(driver.read_keys(keys).map(|found| unsafe {
            (*out).generation = found.generation;
            (*out).num_keys = found.count;
        }))
    }

    /// # Safety
    ///
    /// As for [`driver`](Self::driver). `out` must be valid for writes.
    unsafe extern "C" fn read_reservation(
        device: Device,
        out: *mut bindings::pr_held_reservation,
    ) -> c_int {
        // SAFETY: The caller has the device open.
        let held = unsafe { Self::driver(device) }.read_reservation();
        // SAFETY: The structure is ours.
        to_status(held.map(|held| unsafe {
            (*out).key = held.key;
            (*out).generation = held.generation;
            (*out).type_ = held.kind;
        }))
    }
}
