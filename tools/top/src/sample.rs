// SPDX-License-Identifier: GPL-2.0

//! One reading of debugfs and sysfs.
//!
//! All text is escaped as it is read, so nothing that is printed can end a line or steer a
//! terminal. Controllers and paths may go at any moment, and are then left out.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path as FsPath;
use std::time::Instant;

use nvmeof_proto::text::Escaped;

use crate::counters::{self, Counters, Queue};
use crate::options::{controller_number, Options};

/// What debugfs gives for a file that was removed while it was open.
const EIO: i32 = 5;

const SECTOR_SIZE: u64 = 512;

pub(crate) struct Sample {
    pub(crate) taken: Instant,
    pub(crate) controllers: Vec<Controller>,
}

pub(crate) struct Controller {
    pub(crate) name: String,
    /// The inode of its sysfs directory, which tells it from an earlier one of the same name.
    pub(crate) inode: u64,
    pub(crate) state: String,
    pub(crate) last_error: String,
    pub(crate) transport: String,
    pub(crate) traddr: String,
    pub(crate) trsvcid: String,
    pub(crate) nqn: String,
    pub(crate) model: String,
    pub(crate) serial: String,
    pub(crate) firmware: String,
    pub(crate) resets: u64,
    pub(crate) reconnects: u64,
    pub(crate) queues: BTreeMap<u16, Queue>,
    pub(crate) paths: Vec<Path>,
}

pub(crate) struct Path {
    pub(crate) name: String,
    /// The inode of its sysfs directory, which tells it from an earlier one of the same name.
    pub(crate) inode: u64,
    /// The disk that it leads to.
    pub(crate) disk: String,
    pub(crate) nsid: u64,
    pub(crate) ana_state: Option<String>,
    pub(crate) in_flight: u64,
    pub(crate) counters: Counters,
}

impl Sample {
    pub(crate) fn take(options: &Options) -> io::Result<Self> {
        let (taken, root) = (Instant::now(), options.debugfs.join("nvmeof"));
        let mut names = list(&root).map_err(|error| explain(options, &error))?;
        names.retain(|name| {
            controller_number(name).is_some()
                && (options.controllers.is_empty() || options.controllers.contains(name))
        });
        names.sort_by_key(|name| controller_number(name));

        let class = options.sysfs.join("class/nvme");
        if !names.is_empty() {
            fs::metadata(&class).map_err(|error| unreadable(&class, &error))?;
        }
        let mut controllers = Vec::new();
        for name in names {
            let queues = read_queues(&root.join(&name))?;
            let read = |queues| Controller::read(&class.join(&name), name, queues);
            controllers.extend(queues.and_then(read));
        }
        Ok(Self { taken, controllers })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.controllers.iter().any(|found| found.name == name)
    }
}

/// Says why the driver's directory in debugfs cannot be listed, and what to do about it.
fn explain(options: &Options, error: &io::Error) -> io::Error {
    let debugfs = options.debugfs.display();
    let is_loaded = options.sysfs.join("module/nvmeof").exists();
    let is_mounted = list(&options.debugfs).is_ok_and(|names| !names.is_empty());
    io::Error::other(match error.kind() {
        ErrorKind::NotFound if !is_loaded => "the nvmeof module is not loaded".into(),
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

fn unreadable(path: &FsPath, error: &io::Error) -> io::Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "; run this as root",
        _ => "",
    };
    io::Error::other(format!("cannot read {}: {error}{remedy}", path.display()))
}

fn list(directory: &FsPath) -> io::Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    fs::read_dir(directory)?
        .map(|entry| entry.map(name))
        .collect()
}

/// Gives `None` if the controller has gone.
fn read_queues(directory: &FsPath) -> io::Result<Option<BTreeMap<u16, Queue>>> {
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

/// An attribute, without its padding and its newline.
fn text(directory: &FsPath, name: &str) -> Option<String> {
    let bytes = fs::read(directory.join(name)).ok()?;
    Some(Escaped(bytes.trim_ascii_end()).to_string())
}

fn number(directory: &FsPath, name: &str) -> Option<u64> {
    text(directory, name)?.parse().ok()
}

impl Controller {
    fn read(directory: &FsPath, name: String, queues: BTreeMap<u16, Queue>) -> Option<Self> {
        let address = text(directory, "address")?;
        let part = |key| {
            let mut parts = address.split(',');
            let value = parts.find_map(|part| part.strip_prefix(key));
            value.unwrap_or_default().to_owned()
        };
        let names = list(directory).ok()?.into_iter();
        let paths = names.filter_map(|name| Path::read(&directory.join(&name), name));
        let mut paths: Vec<_> = paths.collect();
        paths.sort_by_key(|path| path.nsid);
        Some(Self {
            name,
            inode: fs::metadata(directory).ok()?.ino(),
            state: text(directory, "state")?,
            last_error: text(directory, "last_error")?,
            transport: text(directory, "transport")?,
            traddr: part("traddr="),
            trsvcid: part("trsvcid="),
            nqn: text(directory, "subsysnqn")?,
            model: text(directory, "model")?,
            serial: text(directory, "serial")?,
            firmware: text(directory, "firmware_rev")?,
            resets: number(directory, "diag/reset_count")?,
            reconnects: number(directory, "diag/reconnect_count")?,
            queues,
            paths,
        })
    }
}

/// Turns `nvmeScCnH` into `nvmeSnH`.
fn disk_of(path: &str) -> Option<String> {
    let (subsystem, rest) = path.split_once('c')?;
    let (controller, head) = rest.split_once('n')?;
    controller.parse::<u32>().ok()?;
    let (subsystem, head) = (controller_number(subsystem)?, head.parse::<u32>().ok()?);
    Some(format!("nvme{subsystem}n{head}"))
}

impl Path {
    fn read(directory: &FsPath, name: String) -> Option<Self> {
        let disk = disk_of(&name)?;
        // The fields are those of the kernel's Documentation/block/stat.rst.
        let stat = text(directory, "stat")?;
        let stat: Vec<u64> = (stat.split_whitespace().map_while(|n| n.parse().ok())).collect();
        let field = |index: usize| stat.get(index).copied();
        let diag = |name| number(&directory.join("diag"), name);
        let counters = [
            ("reads", field(0)?),
            ("read_bytes", field(2)?.saturating_mul(SECTOR_SIZE)),
            ("writes", field(4)?),
            ("write_bytes", field(6)?.saturating_mul(SECTOR_SIZE)),
            // The request for a flush is among the writes already.
            ("others", field(11)?),
            ("errors", diag("command_error_count")?),
            ("retries", diag("command_retries_count")?),
            ("failovers", diag("multipath_failover_count")?),
        ];
        Some(Self {
            name,
            inode: fs::metadata(directory).ok()?.ino(),
            disk,
            nsid: number(directory, "nsid")?,
            ana_state: text(directory, "ana_state").filter(|state| !state.is_empty()),
            in_flight: field(8)?,
            counters: Counters(counters.map(|(name, value)| (name.into(), value)).into()),
        })
    }
}
