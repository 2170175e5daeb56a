// SPDX-License-Identifier: GPL-2.0

//! Asynchronous events. One request is outstanding, and the next is sent when it has been handled.

use super::Association;
use crate::{
    cause::Cause,
    controller::Uevent,
    transport::PendingCommand, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    memalloc::with_noio,
    work::{
        self,
        Work,
        WorkItem as _, //
    },
};
use nvmeof_proto::{
    command::Command,
    event::{
        AsyncEvent,
        EventKind, //
    },
    retry::Reply, //
};

/// Each event waits this long, which bounds how many a target can raise in a second.
const EVENT_SPACING: Duration = Duration::from_millis(10);

/// The wait before a request or an acknowledgement that failed is sent again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

impl Association {
    pub(crate) fn request_event(&self) {
        self.send_reserved(Command::async_event_request(), PendingCommand::AsyncEvent);
    }

    pub(super) fn event_arrived(self: &Arc<Self>, reply: Reply) {
        *self.event.lock() = Some(reply);
        let delay = if reply.status.is_success() {
            EVENT_SPACING
        } else {
            RETRY_DELAY
        };
        HandleEvent::start_in(self.as_arc_borrow(), delay);
    }

    /// Acts on `event`, and tells whether the target will raise its kind again.
    fn handle_event(&self, event: AsyncEvent) -> bool {
        let controller = &self.controller;
        let is_activation = event.kind() == EventKind::FirmwareActivating;
        let _activation = is_activation.then(|| self.sit_out_activation());
        // The log is read first, so that a change during the scan raises another event.
        let log = event
            .kind()
            .clearing_read()
            .map(|log| self.read_log(log))
            .transpose();
        let log = log.inspect_err(|cause| {
            log_limited!(
                pr_warn,
                controller,
                "cannot acknowledge event {event}: {cause}"
            );
        });
        match event.kind() {
            EventKind::NamespacesChanged => {
                let nsids = log.iter().flatten().flat_map(|list| list.chunks_exact(4));
                let nsids =
                    nsids.filter_map(|nsid| Some(u32::from_le_bytes(nsid.try_into().ok()?)));
                controller.recheck(nsids);
            }
            EventKind::AnaChanged => controller.reread_ana(),
            EventKind::PersistentError => self.fail(Cause::Other(
                "the controller reports a persistent error",
                EIO,
            )),
            EventKind::ForUserSpace => controller.announce(Uevent::Event(event)),
            EventKind::FirmwareActivating => {
                log.iter().flatten().for_each(|log| self.note_firmware(log))
            }
            EventKind::Unknown => log_limited!(pr_info, controller, "ignoring event {event}"),
        }
        log.err().is_none_or(|cause| cause.is_final())
    }
}

pub(super) struct HandleEvent;

impl work::WorkItem for HandleEvent {
    type Owner = Association;

    fn work(association: &Association) -> &Work<Self> {
        &association.event_work
    }

    fn run(association: &Arc<Association>) {
        let reply = association.event.lock().take();
        let Some(reply) = reply.filter(|_| association.failure().is_none()) else {
            return;
        };
        if reply.status.is_success() {
            // CAST: An event is the low dword of the result.
            if !with_noio(|| association.handle_event(AsyncEvent(reply.result as u32))) {
                *association.event.lock() = Some(reply);
                return Self::start_in(association.as_arc_borrow(), RETRY_DELAY);
            }
        } else if reply.status.dnr() {
            log_limited!(
                pr_warn,
                association.controller,
                "the target sends no events: {reply}"
            );
            return;
        }
        association.request_event();
    }
}
