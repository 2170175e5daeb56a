// SPDX-License-Identifier: GPL-2.0

//! A controller's uevents. Sending one can wait for memory, so recovery only queues them.

use super::Controller;
use crate::cause::Cause;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    device::DeviceRef,
    new_work,
    work::{
        Work,
        WorkItem,
        Workqueue, //
    },
};
use nvmeof_proto::event::AsyncEvent;

/// The most notices that wait to be sent.
const BACKLOG: usize = 32;

/// Something to tell user space.
#[derive(Clone, Copy)]
pub(crate) enum Uevent {
    Connected,
    /// A discovery controller is back, and its log may have changed meanwhile.
    Rediscover,
    Lost(Cause),
    ConnectFailed(Cause),
    Event(AsyncEvent),
}

#[pin_data]
pub(super) struct Outbox {
    #[pin]
    waiting: SpinLock<KVec<Uevent>>,
    #[pin]
    work: Work<Announce>,
}

impl Outbox {
    pub(super) fn new(queue: &Arc<Workqueue>) -> impl PinInit<Self, Error> + use<'_> {
        try_pin_init!(Self {
            waiting <- new_spinlock!(KVec::with_capacity(BACKLOG, GFP_KERNEL)?),
            work <- new_work!(queue),
        })
    }
}

impl Controller {
    pub(crate) fn announce(self: &Arc<Self>, uevent: Uevent) {
        if self
            .uevents
            .waiting
            .lock()
            .push_within_capacity(uevent)
            .is_err()
        {
            log_limited!(pr_warn, self, "too many uevents; dropping one");
        }
        Announce::start(self.as_arc_borrow());
    }
}

/// Raises the uevent `event` with its reason. One that is lost is still in the log and in sysfs.
pub(crate) fn announce_failure(device: DeviceRef<'_>, event: &str, cause: Cause) {
    let _ = device.announce_change(&[
        format_args!("NVME_EVENT={event}"),
        format_args!("NVME_REASON={cause}"),
    ]);
}

pub(super) struct Announce;

impl WorkItem for Announce {
    type Owner = Controller;

    fn work(controller: &Controller) -> &Work<Self> {
        &controller.uevents.work
    }

    fn run(controller: &Arc<Controller>) {
        let Some(device) = controller.device() else {
            return;
        };
        let say = |variable: core::fmt::Arguments<'_>| {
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
