// SPDX-License-Identifier: GPL-2.0

//! Everything that user space reaches: the fabrics device, sysfs, debugfs, ioctls and io_uring.

mod debugfs;
mod defaults;
mod fabrics;
mod host;
mod ioctl;
mod names;
mod opal;
mod passthrough;
mod sysfs;
mod transports;
mod uring;

pub(crate) use self::{
    fabrics::Session,
    host::Registration, //
};
