// SPDX-License-Identifier: GPL-2.0

//! A controller's uevents. Sending one can wait for memory, so recovery only queues them.

use super::Controller;
use crate::base::Cause;
use core::fmt;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        ArcBorrow,
        SpinLock, //
    },
};
use kernel_ext::{
    device::DeviceRef,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::event::AsyncEvent;

/// The most uevents that wait to be sent.
const BACKLOG: usize = 32;

/// Something to tell user space.
#[derive(Clone, Copy)]
pub(super) enum Uevent {
    Connected,
    /// A discovery controller is back, and its log may have changed meanwhile.
    Rediscover,
    Lost(Cause),
    ConnectFailed(Cause),
    Event(AsyncEvent),
}

#[pin_data]
pub(super) struct Uevents {
    #[pin]
    waiting: SpinLock<KVec<Uevent>>,
}

impl Uevents {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            waiting <- new_spinlock!(KVec::with_capacity(BACKLOG, GFP_KERNEL)?),
        })
    }
}

/// Has `uevent` sent in the background.
pub(super) fn announce(controller: ArcBorrow<'_, Controller>, uevent: Uevent) {
    let queued = controller
        .uevents
        .waiting
        .lock()
        .push_within_capacity(uevent);
    if queued.is_err() {
        log_limited!(pr_warn, controller, "too many uevents; dropping one");
    }
    UeventWork::start(controller);
}

/// Raises the uevent `event` with its reason. One that is lost is still in the log and in sysfs.
pub(super) fn announce_failure(device: DeviceRef<'_>, event: &str, cause: Cause) {
    let _ = device.announce_change(&[
        format_args!("NVME_EVENT={event}"),
        format_args!("NVME_REASON={cause}"),
    ]);
}

pub(super) struct UeventWork;

impl WorkItem for UeventWork {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.uevent_work
    }

    fn run(controller: &Arc<Controller>) {
        let Some(device) = controller.handles.device() else {
            return;
        };
        let say = |variable: fmt::Arguments<'_>| {
            if device.get().announce_change(&[variable]).is_err() {
                log_limited!(pr_warn, controller, "cannot send the uevent {variable}");
            }
        };
        let next = || controller.uevents.waiting.lock().remove(0).ok();
        while let Some(uevent) = next() {
            match uevent {
                Uevent::Connected => say(format_args!("NVME_EVENT=connected")),
                Uevent::Rediscover => say(format_args!("NVME_EVENT=rediscover")),
                Uevent::Event(event) => say(format_args!("NVME_AEN={event}")),
                Uevent::Lost(cause) => announce_failure(device.get(), "connection_lost", cause),
                Uevent::ConnectFailed(cause) => {
                    announce_failure(device.get(), "connect_failed", cause)
                }
            }
        }
    }
}
