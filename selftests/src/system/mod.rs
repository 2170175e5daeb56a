// SPDX-License-Identifier: GPL-2.0

//! The parts of the machine that have nothing to do with NVMe.

pub(crate) mod cgroup;
pub(crate) mod command;
pub(crate) mod dma;
pub(crate) mod kmsg;
pub(crate) mod machine;
pub(crate) mod mapper;
pub(crate) mod memory;
pub(crate) mod netns;
pub(crate) mod rdma;
pub(crate) mod scratch;
pub(crate) mod stack;
pub(crate) mod sysfs;
pub(crate) mod tracer;
pub(crate) mod udev;
pub(crate) mod uevent;
pub(crate) mod wait;
pub(crate) mod workqueue;
