// SPDX-License-Identifier: GPL-2.0

//! The host driver as user space sees it, and ways to put I/O through it.

mod controller;
mod disk;
mod driver;
pub(crate) mod fabrics;
mod fio;
mod load;

pub(crate) use controller::Controller;
pub(crate) use disk::{expect_same, pattern, Aligned, Disk, Path as DiskPath, KIB, MIB};
pub(crate) use driver::Driver;
pub(crate) use fio::fio;
pub(crate) use load::Load;
