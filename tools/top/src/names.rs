// SPDX-License-Identifier: GPL-2.0

//! The kernel's names for controllers, disks and paths.

use std::fmt;

/// `nvmeC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ControllerName(u32);

/// `nvmeSnH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DiskName {
    subsystem: u32,
    head: u32,
}

/// `nvmeScCnH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PathName {
    pub(crate) disk: DiskName,
    pub(crate) controller: ControllerName,
}

/// Something that has a history, and that the command line can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Controller(ControllerName),
    Disk(DiskName),
}

fn number(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

impl ControllerName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        number(name.strip_prefix("nvme")?).map(Self)
    }
}

impl DiskName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        Self::from_numbers(name.strip_prefix("nvme")?)
    }

    fn from_numbers(text: &str) -> Option<Self> {
        let (subsystem, head) = text.split_once('n')?;
        Some(Self {
            subsystem: number(subsystem)?,
            head: number(head)?,
        })
    }

    /// The disk of a partition, a generic node or a path.
    fn behind(name: &str) -> Option<Self> {
        match (name.split_once('p'), name.strip_prefix("ng")) {
            (Some((disk, partition)), _) => number(partition).and(Self::parse(disk)),
            (None, Some(numbers)) => Self::from_numbers(numbers),
            (None, None) => PathName::parse(name).map(|path| path.disk),
        }
    }
}

impl PathName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
        let (controller, head) = rest.split_once('n')?;
        Some(Self {
            disk: DiskName {
                subsystem: number(subsystem)?,
                head: number(head)?,
            },
            controller: ControllerName(number(controller)?),
        })
    }
}

impl Name {
    /// A partition, a generic node and a path stand for their disk.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let disk = DiskName::parse(name).or_else(|| DiskName::behind(name));
        (disk.map(Self::Disk)).or_else(|| ControllerName::parse(name).map(Self::Controller))
    }
}

impl fmt::Display for ControllerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvme{}", self.0)
    }
}

impl fmt::Display for DiskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvme{}n{}", self.subsystem, self.head)
    }
}

impl fmt::Display for PathName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DiskName { subsystem, head } = self.disk;
        write!(f, "nvme{subsystem}c{}n{head}", self.controller.0)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller(name) => name.fmt(f),
            Self::Disk(name) => name.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_belongs_to_a_disk_names_it() {
        let shown = |name| Name::parse(name).map(|name| name.to_string());
        for name in ["nvme2n13", "nvme2n13p4", "ng2n13", "nvme2c7n13"] {
            assert_eq!(shown(name).as_deref(), Some("nvme2n13"));
        }
        assert_eq!(shown("nvme21").as_deref(), Some("nvme21"));
        for name in [
            "nvme", "nvme+1", "nvme0n", "nvme0n1p", "nvme0c1", "ng0", "sda",
        ] {
            assert_eq!(shown(name), None, "{name}");
        }
    }
}
