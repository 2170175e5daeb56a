// SPDX-License-Identifier: GPL-2.0

//! An NVMe over Fabrics initiator.
//!
//! Writing to [`fabrics`] creates a [`controller`], which reaches its target through one
//! [`association`] after another, each made of the queues of a [`transport`]. Controllers of the
//! same [`subsystem`] share a [`head`] disk for each namespace, and each has its own [`path`] to
//! it. [`io`] turns block requests into commands and rules on their ends.
//!
//! Sleeping locks nest in this order: the host's registry, a subsystem's members, a head's layout,
//! a controller's paths, a controller's state. Whoever allocates under one does so without I/O, as
//! recovery takes them all.

#![forbid(unsafe_code)]
#![deny(unused_must_use)]
// The transports are the only users of much of the core.
#![cfg_attr(not(all(CONFIG_NVMEOF_TLS, CONFIG_NVMEOF_RDMA)), allow(dead_code))]
#![cfg_attr(not(CONFIG_NVMEOF_AUTH), allow(dead_code))]

#[macro_use]
mod log;

mod association;
mod attributes;
mod cause;
mod controller;
mod fabrics;
mod head;
mod host;
mod io;
mod ioctl;
mod meter;
mod names;
mod passthrough;
mod path;
#[cfg(CONFIG_NVMEOF_RDMA)]
mod rdma;
mod subsystem;
#[cfg(CONFIG_NVMEOF_TCP)]
mod tcp;
mod transport;
mod uring;

use kernel::{
    miscdevice::{
        MiscDeviceOptions,
        MiscDeviceRegistration, //
    },
    prelude::*, //
};
use nvmeof_proto::time::Instant;

module! {
    type: Nvmeof,
    name: "nvmeof",
    description: "NVMe over Fabrics initiator",
    license: "GPL",
}

/// The fields are dropped in order, so nobody can connect while the host goes away.
#[pin_data]
struct Nvmeof {
    #[pin]
    _fabrics: MiscDeviceRegistration<fabrics::Session>,
    _host: host::Registration,
}

impl kernel::InPlaceModule for Nvmeof {
    fn init(_module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _host: host::Registration::new()?,
            _fabrics <- MiscDeviceRegistration::register(MiscDeviceOptions {
                name: c"nvme-fabrics",
            }),
        })
    }
}

/// The clock of every state machine.
fn now() -> Instant {
    Instant(kernel_ext::system::uptime())
}
