// SPDX-License-Identifier: GPL-2.0

//! The way from a device node to the code that serves it.

use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    device::Ioctl,
    uring::{
        Answer,
        UringCommand, //
    },
};

/// The `ioctl` and `uring_cmd` file operations of a `T`. `uapi` hands them down to its owner.
pub(crate) struct UserOps<T> {
    pub(crate) ioctl: fn(&Arc<T>, &Ioctl) -> Result<i32>,
    pub(crate) uring_command: fn(&Arc<T>, &mut UringCommand<'_>) -> Result<Option<Answer>>,
}
