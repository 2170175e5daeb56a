// SPDX-License-Identifier: GPL-2.0

//! A two-level block device: one bio-based disk over several hidden blk-mq disks.
//!
//! C headers: `include/linux/blkdev.h`, `include/linux/blk-mq.h`
//!
//! A [`Bio`] arrives at the [`HeadDisk`] and is forwarded to a [`PathDisk`], where it becomes
//! part of a [`Request`]. A request that cannot finish there gives up its bios as [`Stolen`], and
//! they return to the head disk as [`RequeuedBio`] to be forwarded again. A bio that waits holds no
//! tag and no queue reference, so it never blocks a queue freeze or a CPU going offline.
//!
//! Each of these types owns what it stands for, and ending it consumes it: nothing can be completed
//! twice. Every end is a named call. What is dropped instead is a bug: it is logged, and ends with
//! an error.

mod bio;
mod head;
mod integrity;
mod limits;
mod pages;
mod passthrough;
mod path;
mod request;
mod reservations;
mod tag_set;
mod zoned;

pub use self::{
    bio::{
        Bio,
        RequeueList,
        RequeuedBio,
        Stolen, //
    },
    head::{
        HeadDisk,
        HeadOperations, //
    },
    integrity::{
        Guard,
        Integrity,
        Metadata,
        MismatchedMetadata, //
    },
    limits::{
        AtomicWrites,
        Limits, //
    },
    pages::{
        Sink,
        Source, //
    },
    passthrough::{
        InFlight,
        Passthrough,
        PassthruData,
        Withheld, //
    },
    path::PathDisk,
    request::{
        Batch,
        Completions,
        Failure,
        Operation,
        PriorityClass,
        Request, //
    },
    reservations::{
        HeldReservation,
        RegisteredKeys,
        ReservationChange,
        ReservationError,
        Reservations, //
    },
    tag_set::{
        PathOperations,
        TagSet,
        TagSetShape, //
    },
    zoned::{
        ZoneCondition,
        ZoneLimits,
        ZoneOperation,
        ZoneReport,
        ZoneReports, //
    },
};

use crate::bindings;
use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    str::Formatter,
    types::Opaque, //
};

/// The size of the sectors in which the block layer counts, as a shift.
pub const SECTOR_SHIFT: u32 = 9;

/// The bits that must be clear in the address and the length of each piece of a request.
pub(crate) const DMA_ALIGNMENT: u32 = 3;

/// The largest block that this kernel takes, in bytes.
pub const MAX_BLOCK_SIZE: u32 = bindings::BLK_MAX_BLOCK_SIZE;

/// Runs `f`, gathering the I/O that it submits into batches. Sleeps.
pub fn plugged<R>(f: impl FnOnce() -> R) -> R {
    let plug = Opaque::<bindings::blk_plug>::zeroed();
    // SAFETY: `plug` stays in place until it is finished below.
    unsafe { bindings::blk_start_plug(plug.get()) };
    let result = f();
    // SAFETY: This task started `plug`.
    unsafe { bindings::blk_finish_plug(plug.get()) };
    result
}

type DiskName = [u8; 32];

fn disk_name(name: &dyn Display) -> Result<DiskName> {
    let mut bytes = DiskName::default();
    let [text @ .., _terminator] = &mut bytes;
    write!(Formatter::new(text), "{name}")?;
    Ok(bytes)
}

/// # Safety
///
/// `disk` must be valid.
unsafe fn device_of(disk: *mut bindings::gendisk) -> *mut bindings::device {
    // SAFETY: A valid disk has a valid `part0`.
    unsafe { &raw mut (*(*disk).part0).bd_device }
}
