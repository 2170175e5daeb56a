// SPDX-License-Identifier: GPL-2.0

//! One reading of sysfs, and of debugfs where that is needed.
//!
//! Controllers, disks and paths may go at any moment, and are then left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Instant;

use crate::controller::Controller;
use crate::counters::{self, Queue};
use crate::disk::Disk;
use crate::names::{ControllerName, DiskName, Name, PathName};
use crate::options::Options;
use crate::selection::Selection;
use crate::sysfs::{self, unreadable};

/// What debugfs gives for a file that was removed while it was open.
const EIO: i32 = 5;

const NOT_LOADED: &str = "the nvmeof module is not loaded";

/// The selected controllers and disks, with the disks and controllers that they are joined to.
pub(crate) struct Sample {
    pub(crate) taken: Instant,
    /// In the order of their names, as are the disks.
    pub(crate) controllers: Vec<Controller>,
    pub(crate) disks: Vec<Disk>,
}

impl Sample {
    /// With the counters of the queues, which are in debugfs.
    pub(crate) fn take(options: &Options, selection: &Selection) -> io::Result<Self> {
        let (taken, root) = (Instant::now(), options.debugfs.join("nvmeof"));
        let names = sysfs::names(&root, ControllerName::parse)
            .map_err(|error| explain_debugfs(options, &error))?;
        let class = options.sysfs.join("class/nvme");
        if !names.is_empty() {
            fs::metadata(&class).map_err(|error| unreadable(&class, &error))?;
        }
        let disks = read_disks(options, selection);
        let mut controllers = Vec::new();
        for name in selected(names, selection, &disks) {
            let queues = read_queues(&root.join(name.to_string()))?;
            controllers.extend(queues.and_then(|queues| {
                let found = Controller::read(&class.join(name.to_string()), name, selection)?;
                Some(Controller { queues, ..found })
            }));
        }
        Ok(Self {
            taken,
            controllers,
            disks,
        })
    }

    /// Without the counters of the queues, so any user can take it.
    pub(crate) fn of_sysfs(options: &Options, selection: &Selection) -> io::Result<Self> {
        if !is_loaded(options) {
            return Err(io::Error::other(NOT_LOADED));
        }
        let (taken, class) = (Instant::now(), options.sysfs.join("class/nvme"));
        let names = sysfs::names(&class, ControllerName::parse)
            .map_err(|error| unreadable(&class, &error))?;
        let disks = read_disks(options, selection);
        let mut controllers = Vec::new();
        for name in selected(names, selection, &disks) {
            let directory = class.join(name.to_string());
            // An older module would look like one on which nothing ever waits.
            if !directory.join("history").exists() && directory.join("fencing").exists() {
                return Err(io::Error::other(
                    "the nvmeof module that is loaded is older than this program, and does not \
                     report waits or histories",
                ));
            }
            controllers.extend(Controller::read(&directory, name, selection));
        }
        Ok(Self {
            taken,
            controllers,
            disks,
        })
    }

    pub(crate) fn controller(&self, name: ControllerName) -> Option<&Controller> {
        let index = self.controllers.binary_search_by_key(&name, |c| c.name);
        self.controllers.get(index.ok()?)
    }

    /// The controllers of a disk's paths.
    pub(crate) fn controllers_of(&self, disk: &Disk) -> Vec<&Controller> {
        let names = disk.paths.iter().map(|path| path.name.controller);
        names.filter_map(|name| self.controller(name)).collect()
    }

    /// Fails unless everything that was named is there.
    pub(crate) fn expect(&self, selection: &Selection) -> io::Result<()> {
        let absent = selection.0.iter().find_map(|name| match *name {
            Name::Controller(name) if self.controller(name).is_none() => {
                Some((name.to_string(), "controller"))
            }
            Name::Disk(name) if !self.disks.iter().any(|disk| disk.name == name) => {
                Some((name.to_string(), "disk"))
            }
            _ => None,
        });
        absent.map_or(Ok(()), |(name, kind)| {
            Err(io::Error::other(format!(
                "{name} is not a {kind} of the nvmeof driver; if it has been removed, see \
                 'nvmeof-top history {name}'"
            )))
        })
    }
}

fn is_loaded(options: &Options) -> bool {
    options.sysfs.join("module/nvmeof").exists()
}

fn read_disks(options: &Options, selection: &Selection) -> Vec<Disk> {
    let block = options.sysfs.join("block");
    let mut disks: BTreeMap<DiskName, Vec<PathName>> = BTreeMap::new();
    for name in sysfs::list(&block).unwrap_or_default() {
        if let Some(path) = PathName::parse(&name) {
            disks.entry(path.disk).or_default().push(path);
        } else if let Some(disk) = DiskName::parse(&name) {
            disks.entry(disk).or_default();
        }
    }
    disks.retain(|name, paths| {
        paths.sort();
        selection.has(Name::Disk(*name)) || paths.iter().any(|path| selection.has_path(*path))
    });
    let read = |(name, paths): (DiskName, Vec<_>)| Disk::read(&block, name, &paths);
    disks.into_iter().filter_map(read).collect()
}

/// Those of `names` that were named, or that lead to a disk that was.
fn selected(
    mut names: Vec<ControllerName>,
    selection: &Selection,
    disks: &[Disk],
) -> Vec<ControllerName> {
    let paths = disks.iter().flat_map(|disk| &disk.paths);
    let paths = paths.filter(|path| selection.has_path(path.name));
    let joined: BTreeSet<_> = paths.map(|path| path.name.controller).collect();
    names.retain(|name| selection.has(Name::Controller(*name)) || joined.contains(name));
    names
}

/// Says why the driver's directory in debugfs cannot be read, and what to do about it.
pub(crate) fn explain_debugfs(options: &Options, error: &io::Error) -> io::Error {
    let debugfs = options.debugfs.display();
    let is_mounted = sysfs::list(&options.debugfs).is_ok_and(|names| !names.is_empty());
    io::Error::other(match error.kind() {
        ErrorKind::NotFound if !is_loaded(options) => NOT_LOADED.into(),
        ErrorKind::NotFound if !is_mounted => format!(
            "debugfs is not mounted on {debugfs}; run 'mount -t debugfs none {debugfs}', or give \
             --debugfs. The kernel needs CONFIG_DEBUG_FS"
        ),
        ErrorKind::NotFound => format!(
            "{debugfs} has no nvmeof directory; it is not debugfs, or the kernel was booted with \
             debugfs=off"
        ),
        _ => return unreadable(&options.debugfs.join("nvmeof"), error),
    })
}

/// Gives `None` if the controller has gone.
fn read_queues(directory: &Path) -> io::Result<Option<BTreeMap<u16, Queue>>> {
    let read = |name| {
        let path = directory.join(name);
        match fs::read_to_string(&path) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.raw_os_error() == Some(EIO) => Ok(None),
            Err(error) => Err(unreadable(&path, &error)),
        }
    };
    let Some((counters, latencies)) = read("queues")?.zip(read("latency")?) else {
        return Ok(None);
    };
    let queues = counters::parse(&counters, &latencies).map_err(|line| {
        let directory = directory.display();
        io::Error::other(format!("cannot understand {line:?} in {directory}"))
    })?;
    Ok(Some(queues))
}
