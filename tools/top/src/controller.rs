// SPDX-License-Identifier: GPL-2.0

//! A controller and its paths, as sysfs shows them.

use std::collections::BTreeMap;
use std::path::Path as FsPath;
use std::time::Duration;

use crate::counters::{Counters, Queue};
use crate::disk::PathState;
use crate::names::{ControllerName, PathName};
use crate::selection::Selection;
use crate::sysfs::{self, flag, millis, number, seconds, text};

pub(crate) struct Controller {
    pub(crate) name: ControllerName,
    pub(crate) inode: u64,
    pub(crate) state: String,
    pub(crate) last_error: String,
    pub(crate) transport: String,
    pub(crate) traddr: String,
    pub(crate) trsvcid: String,
    /// The address that its connections come from, if that is known.
    pub(crate) source: Option<String>,
    pub(crate) host_iface: Option<String>,
    pub(crate) nqn: String,
    pub(crate) model: String,
    pub(crate) serial: String,
    pub(crate) firmware: String,
    pub(crate) is_discovery: bool,
    pub(crate) is_drained: bool,
    pub(crate) resets: u64,
    pub(crate) reconnects: u64,
    pub(crate) timers: Timers,
    /// From debugfs, and empty if that was not read.
    pub(crate) queues: BTreeMap<u16, Queue>,
    pub(crate) paths: Vec<Path>,
}

/// A timer that is off is `None`, and so are the fence's while the controller is not live.
pub(crate) struct Timers {
    pub(crate) kato: Option<Duration>,
    pub(crate) fast_io_fail: Option<Duration>,
    pub(crate) ctrl_loss: Option<Duration>,
    pub(crate) fencing: String,
    pub(crate) fence: Option<Duration>,
    pub(crate) fence_needed: Option<Duration>,
}

pub(crate) struct Path {
    pub(crate) name: PathName,
    pub(crate) inode: u64,
    pub(crate) wwid: String,
    pub(crate) nsid: u64,
    pub(crate) state: PathState,
    /// What the target last reported, which outlasts the connection.
    pub(crate) ana_state: Option<String>,
    pub(crate) in_flight: u64,
    pub(crate) counters: Counters,
}

impl Controller {
    /// Gives `None` for one that has gone, and for another driver's, which has no `last_error`.
    pub(crate) fn read(
        directory: &FsPath,
        name: ControllerName,
        selection: &Selection,
    ) -> Option<Self> {
        let last_error = text(directory, "last_error")?;
        let (address, state) = (text(directory, "address")?, text(directory, "state")?);
        let part = |key| sysfs::value(&address, ',', key).map(String::from);
        let names = sysfs::names(directory, PathName::parse).ok()?.into_iter();
        let read = |path: PathName| Path::read(&directory.join(path.to_string()), path, &state);
        let mut paths: Vec<_> = (names.filter(|path| selection.has_path(*path)))
            .filter_map(read)
            .collect();
        paths.sort_by_key(|path| path.nsid);
        Some(Self {
            name,
            inode: sysfs::inode(directory)?,
            state,
            last_error,
            transport: text(directory, "transport")?,
            traddr: part("traddr").unwrap_or_default(),
            trsvcid: part("trsvcid").unwrap_or_default(),
            source: part("src_addr").or_else(|| part("host_traddr")),
            host_iface: part("host_iface"),
            nqn: text(directory, "subsysnqn")?,
            model: text(directory, "model")?,
            serial: text(directory, "serial")?,
            firmware: text(directory, "firmware_rev")?,
            is_discovery: text(directory, "cntrltype").is_some_and(|kind| kind == "discovery"),
            is_drained: flag(directory, "drain"),
            resets: number(directory, "diag/reset_count")?,
            reconnects: number(directory, "diag/reconnect_count")?,
            timers: Timers::read(directory),
            queues: BTreeMap::new(),
            paths,
        })
    }

    pub(crate) fn is_live(&self) -> bool {
        self.state == "live"
    }

    pub(crate) fn error(&self) -> Option<&str> {
        Some(self.last_error.as_str()).filter(|error| *error != "none")
    }

    pub(crate) fn address(&self) -> String {
        format!("{} {} port {}", self.transport, self.traddr, self.trsvcid)
    }
}

impl Timers {
    fn read(directory: &FsPath) -> Self {
        Self {
            kato: seconds(directory, "kato"),
            fast_io_fail: seconds(directory, "fast_io_fail_tmo"),
            ctrl_loss: seconds(directory, "ctrl_loss_tmo"),
            fencing: text(directory, "fencing").unwrap_or_default(),
            fence: millis(directory, "fence_time_ms"),
            fence_needed: millis(directory, "fence_needed_ms"),
        }
    }
}

impl Path {
    fn read(directory: &FsPath, name: PathName, controller_state: &str) -> Option<Self> {
        let (mut counters, in_flight) = Counters::of_block_device(&text(directory, "stat")?)?;
        for (counter, file) in [
            ("errors", "diag/command_error_count"),
            ("retries", "diag/command_retries_count"),
            ("failovers", "diag/multipath_failover_count"),
        ] {
            counters.0.insert(counter.into(), number(directory, file)?);
        }
        let ana_state = text(directory, "ana_state").filter(|state| !state.is_empty());
        // After an upgrade of the packages, a module without `state` runs until the next boot.
        let state = text(directory, "state").unwrap_or_else(|| match controller_state {
            "live" => ana_state.as_deref().unwrap_or("optimized").into(),
            _ => "down".into(),
        });
        Some(Self {
            name,
            inode: sysfs::inode(directory)?,
            wwid: text(directory, "wwid").unwrap_or_default(),
            nsid: number(directory, "nsid")?,
            state: PathState(state),
            ana_state,
            in_flight,
            counters,
        })
    }
}
