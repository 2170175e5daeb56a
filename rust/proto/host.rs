// SPDX-License-Identifier: GPL-2.0

//! The host's decisions on recovery and multipath, which the driver and the simulation both run.
//!
//! The caller locks a machine, reports an event by calling a method, unlocks, and performs the
//! `#[must_use]` action that came back. A command that succeeds enters no machine.
//!
//! | Machine | One for each | Decides |
//! |---|---|---|
//! | [`recovery::Recovery`] | Controller | When to connect, close and give up |
//! | [`scan::Scans`] | Controller | When a scan is repeated; how long a missing namespace stays |
//! | [`ana::AnaReads`] | Controller | When the ANA log is read again; ANATT |
//! | [`watchdog::Watchdog`] | Association | When to send Keep Alive; whether the target is silent |
//! | [`fence::Fence`] | Association | The order of closing; how long unanswered writes are held |
//! | [`proof::Prover`] | Association | What to ask other paths; whether its controller is gone |
//! | [`suspects::Suspects`] | Volume | Which changes wait for an unanswered one, and in what order |
//! | [`path::PathHealth`] | Path | Whether it takes I/O, and whether I/O waits for it |
//! | [`requeue::Requeue`] | Head | Whether I/O without a path is sent, kept or failed |
//! | [`retry::Retries`] | Request | Whether it is completed, retried, failed over or fenced |
//! | [`failover::Failovers`] | Bio | How long it backs off between paths, and when it fails |
//! | [`deadline::Deadline`] | Head | Until when an I/O may be sent, so that it ends in time |
//!
//! An *epoch* numbers the associations of one controller, from 1.

pub mod abort;
pub mod ana;
pub mod deadline;
pub mod failover;
pub mod fence;
pub mod geometry;
pub mod lifecycle;
pub mod multipath;
pub mod path;
pub mod proof;
pub mod ranges;
pub mod recovery;
pub mod requeue;
pub mod retry;
pub mod scan;
pub mod suspects;
pub mod watchdog;
