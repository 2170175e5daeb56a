// SPDX-License-Identifier: GPL-2.0

//! An NVMe over Fabrics initiator.
//!
//! Writing to `/dev/nvme-fabrics` creates a controller, which reaches its target through one
//! association after another, each made of the queues of a transport. Controllers of the same
//! subsystem share a head disk for each namespace, and each has its own path to it.
//!
//! Section numbers in comments are those of the NVM Express Base Specification, revision 2.2.
//!
//! # Layers
//!
//! A module names only those in the rows above its own. What it needs from a later one, it declares
//! as a trait or takes as data.
//!
//! | Module | Holds | Declares |
//! |---|---|---|
//! | [`base`] | Causes of failure, logging, work queues | `UserOps` |
//! | [`transport`] | What a queue is, and the commands in it | `Core` |
//! | [`tcp`], [`rdma`] | The transports | |
//! | [`multipath`] | Subsystems, heads, paths and block I/O | `ControllerOps`, `AssociationOps` |
//! | [`association`] | One connection, from Connect to the end of its fence | `Listener` |
//! | [`controller`] | Reconnecting, scans, ANA and events | |
//! | [`uapi`] | The fabrics device, sysfs, debugfs, ioctls and io_uring | |
//!
//! [`tcp`], [`rdma`] and [`multipath`] do not name each other, and only [`uapi`] names a transport.
//!
//! # Lock order
//!
//! Mutexes nest in this order. Recovery takes them all, so whoever allocates under one does so in a
//! `with_noio` scope.
//!
//! 1. `Controllers::list`
//! 2. `Handles::inner`
//! 3. `Subsystems::list`
//! 4. `Subsystem::members`
//! 5. `Disk::layout`, of a head, `Subsystems::orphans` or `Subsystem::draining`
//! 6. `Namespaces::paths`
//! 7. `Recovery::inner`, `IoDeadline::change` or `Removed::lines`
//! 8. `Totals::by_queue`
//! 9. `Queues::list`
//! 10. The lock of one queue, which its transport describes
//!
//! Five more are held while a command runs, and so come before `Queues::list`, but never nest with
//! 1 to 8: `KeepAlive::change`, `EffectsLogs::by_command_set`, `Association::authenticated`,
//! `Aborts::turn` and `Management::opal`.
//!
//! Every spinlock outside a transport is innermost, except that `Health::machine` of a path nests
//! in `Quiesce::state`, and `Volume::suspects` in `Fence::state`. Those that a completion takes
//! disable interrupts.

#![forbid(unsafe_code)]
#![deny(unused_must_use)]
// The transports are the only users of much of the core.
#![cfg_attr(
    not(all(CONFIG_NVMEOF_TLS, CONFIG_NVMEOF_RDMA)),
    allow(dead_code, unused_imports)
)]
#![cfg_attr(not(CONFIG_NVMEOF_AUTH), allow(dead_code, unused_imports))]

#[macro_use]
mod base;

mod association;
mod controller;
mod multipath;
#[cfg(CONFIG_NVMEOF_RDMA)]
mod rdma;
#[cfg(CONFIG_NVMEOF_TCP)]
mod tcp;
mod transport;
mod uapi;

use self::uapi::{
    Registration,
    Session, //
};
use kernel::{
    miscdevice::{
        MiscDeviceOptions,
        MiscDeviceRegistration, //
    },
    prelude::*, //
};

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
    _fabrics: MiscDeviceRegistration<Session>,
    _host: Registration,
}

impl kernel::InPlaceModule for Nvmeof {
    fn init(_module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _host: Registration::new()?,
            _fabrics <- MiscDeviceRegistration::register(MiscDeviceOptions {
                name: c"nvme-fabrics",
            }),
        })
    }
}
