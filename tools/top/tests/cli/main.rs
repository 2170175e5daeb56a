// SPDX-License-Identifier: GPL-2.0

//! The command, on directories that stand in for sysfs and debugfs.

mod check;
mod disks;
mod history;
mod machine;
mod watch;
mod why;
