// SPDX-License-Identifier: GPL-2.0

//! From the names on the command line to disks and controllers.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use crate::names::{DiskName, Name, PathName};
use crate::options::Options;
use crate::sysfs;

const BY_ID: &str = "/dev/disk/by-id";

/// What was named. If that is nothing, everything is selected.
#[derive(Default)]
pub(crate) struct Selection(pub(crate) BTreeSet<Name>);

impl Selection {
    pub(crate) fn resolve(options: &Options) -> io::Result<Self> {
        let mut names = BTreeSet::new();
        for argument in &options.names {
            let found = look_up(&options.sysfs, argument);
            if found.is_empty() {
                return Err(unknown(argument));
            }
            names.extend(found);
        }
        Ok(Self(names))
    }

    pub(crate) fn has(&self, name: Name) -> bool {
        self.0.is_empty() || self.0.contains(&name)
    }

    pub(crate) fn has_path(&self, path: PathName) -> bool {
        self.has(Name::Disk(path.disk)) || self.has(Name::Controller(path.controller))
    }
}

pub(crate) fn unknown(argument: &str) -> io::Error {
    let argument = argument.escape_debug();
    io::Error::other(format!(
        "{argument} is not a disk or a controller of the nvmeof driver"
    ))
}

/// What one argument stands for. A kernel name is taken at its word, as its owner may have gone.
pub(crate) fn look_up(sysfs: &Path, argument: &str) -> Vec<Name> {
    if let Some(name) = Name::parse(argument.strip_prefix("/dev/").unwrap_or(argument)) {
        return vec![name];
    }
    let node = fs::canonicalize(match argument.contains('/') {
        true => argument.into(),
        false => Path::new(BY_ID).join(argument),
    });
    let device = node.as_deref().ok().and_then(Path::file_name);
    match device.map(|device| beneath(sysfs, &device.to_string_lossy())) {
        Some(found) if !found.is_empty() => found,
        _ => with_wwid(sysfs, argument),
    }
}

/// The device itself, or the driver's disks under one of device mapper or md.
fn beneath(sysfs: &Path, device: &str) -> Vec<Name> {
    if let Some(name) = Name::parse(device) {
        return vec![name];
    }
    let slaves = sysfs::list(&sysfs.join("block").join(device).join("slaves"));
    let found = slaves.iter().flatten().flat_map(|s| beneath(sysfs, s));
    // The other leg of a mirror may be a local disk.
    let is_ours = |name: &Name| sysfs.join(format!("block/{name}/waiting")).exists();
    found.filter(is_ours).collect()
}

fn with_wwid(sysfs: &Path, argument: &str) -> Vec<Name> {
    let block = sysfs.join("block");
    let disks = sysfs::names(&block, DiskName::parse).unwrap_or_default();
    let wwid = Some(wwid_in(argument).to_owned());
    let matches = |disk: &DiskName| sysfs::text(&block.join(disk.to_string()), "wwid") == wwid;
    disks.into_iter().filter(matches).map(Name::Disk).collect()
}

/// The wwid that `argument` is, or that udev has made its by-id name of.
pub(crate) fn wwid_in(argument: &str) -> &str {
    let name = argument.rsplit('/').next().unwrap_or(argument);
    let name = name.split_once("-part").map_or(name, |(disk, _)| disk);
    name.strip_prefix("nvme-").unwrap_or(name)
}
