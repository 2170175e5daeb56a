// SPDX-License-Identifier: GPL-2.0

//! Subsystems, the head disks of their namespaces, the paths to those, and block I/O.
//!
//! This layer sees a controller only through [`ControllerState`] and [`ControllerOps`], and an
//! association only through [`AssociationOps`].

mod claims;
mod controller_state;
mod faults;
mod head;
pub(crate) mod io;
mod load;
mod ns_info;
mod ops;
mod path;
mod quiesce;
mod subsystem;
mod subsystems;
mod volume;

pub(crate) use self::{
    controller_state::{
        ControllerState,
        PassthruGuard, //
    },
    faults::{
        draw_fault,
        inject_fault, //
    },
    head::{
        Head,
        PathLink,
        PATH_LINKS, //
    },
    io::{
        answer_for,
        log_user_failure,
        note_user_reply,
        PassthruData,
        PathDriver,
        Route, //
    },
    ns_info::NsInfo,
    ops::{
        AssociationOps,
        ControllerOps,
        ControllerRef,
        Placement,
        QueueKind,
        Suspect,
        Unanswered, //
    },
    path::{
        Path,
        PathDisk, //
    },
    subsystem::{
        Exclusive,
        Subsystem, //
    },
    subsystems::{
        SubsystemInterface,
        Subsystems, //
    },
    volume::Volume,
};
