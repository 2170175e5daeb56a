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

mod backlog;
mod bio;
mod bio_list;
mod clone;
mod completions;
mod discard;
mod gendisk;
mod head;
mod head_private;
mod integrity;
mod limits;
mod operation;
mod pages;
mod passthrough;
mod path;
mod plug;
mod pr_ops;
mod request;
mod requeue;
mod reservations;
mod sectors;
mod tag_set;
mod zone_order;
mod zoned;

pub use self::{
    backlog::Backlog,
    bio::{
        Bio,
        BioTarget,
        HeadOperations,
        RequeuedBio, //
    },
    completions::Completions,
    discard::Discarded,
    gendisk::SECTOR_SHIFT,
    head::HeadDisk,
    integrity::{
        Guard,
        Integrity,
        Metadata,
        MismatchedMetadata, //
    },
    limits::{
        AtomicWrites,
        Limits,
        WriteStreams,
        MAX_BLOCK_SIZE, //
    },
    operation::{
        Failure,
        Operation,
        PriorityClass, //
    },
    pages::{
        Sink,
        Source, //
    },
    passthrough::{
        InFlight,
        Passthrough,
        Withheld, //
    },
    path::{
        PathDisk,
        Submitter, //
    },
    plug::plugged,
    request::{
        Batch,
        PassthruData,
        PathOperations,
        Request,
        RequestId, //
    },
    requeue::{
        RequeueList,
        Stolen, //
    },
    reservations::{
        HeldReservation,
        RegisteredKeys,
        ReservationChange,
        ReservationError,
        Reservations, //
    },
    sectors::Openers,
    tag_set::{
        TagSet,
        TagSetShape, //
    },
    zoned::{
        Append,
        ZoneCondition,
        ZoneLimits,
        ZoneOperation,
        ZoneReport,
        ZoneReports, //
    },
};
