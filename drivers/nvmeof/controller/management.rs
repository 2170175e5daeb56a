// SPDX-License-Identifier: GPL-2.0

//! What a controller keeps for users' admin commands.

use crate::base::{
    Counter,
    Revision, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::AtomicFlag,
        new_mutex,
        Mutex, //
    },
};
use kernel_ext::{
    device::Ioctl,
    opal::{
        Channel,
        Opal, //
    },
};
use nvmeof_proto::text::Padded;

#[pin_data]
pub(crate) struct Management {
    pub(crate) firmware: Revision,
    /// Users' admin commands that failed.
    pub(crate) errors: Counter,
    pub(crate) log_passthrough_errors: AtomicFlag,
    /// Made by the first ioctl that needs it. It keeps the keys that users have saved.
    #[pin]
    opal: Mutex<Option<Opal>>,
}

impl Management {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            firmware: Revision::new(Padded([0; 8])),
            errors: Counter::new(),
            log_passthrough_errors: AtomicFlag::new(false),
            opal <- new_mutex!(None),
        })
    }

    /// Serves an SED Opal ioctl. Discovery waits for the first, so a connect costs nothing more.
    pub(crate) fn opal_ioctl(&self, channel: &impl Channel, call: &Ioctl) -> Result<i32> {
        match &mut *self.opal.lock() {
            Some(opal) => opal,
            unknown => unknown.insert(Opal::discover(channel)?),
        }
        .ioctl(channel, call)
    }
}
