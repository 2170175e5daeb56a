// SPDX-License-Identifier: GPL-2.0

//! Asynchronous Event Request (section 5.1.2). One is outstanding, and the next is sent when its
//! event has been handled.

use super::{
    identified::Identified,
    Association, //
};
use crate::transport::PendingCommand;
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    memalloc::with_noio,
    work::{
        Work,
        WorkItem, //
    },
};
use nvmeof_proto::{
    command::{
        Command,
        Reply, //
    },
    event::AsyncEvent, //
};

/// Each event waits this long, which bounds how many a target can raise in a second.
const EVENT_SPACING: Duration = Duration::from_millis(10);

/// The wait before a request or an acknowledgement that failed is sent again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[pin_data]
pub(crate) struct Events {
    /// Whether the controller is activating firmware.
    activating: AtomicFlag,
    /// The completion of the request, until it has been handled.
    #[pin]
    reply: SpinLockIrq<Option<Reply>>,
}

impl Events {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            activating: AtomicFlag::new(false),
            reply <- new_spinlock_irq!(None),
        })
    }

    /// Whether Firmware Activation Starting is being handled, so that no command times out. Any
    /// context.
    pub(crate) fn is_activating(&self) -> bool {
        self.activating.load(Relaxed)
    }

    pub(crate) fn set_activating(&self, activating: bool) {
        self.activating.store(activating, Relaxed);
    }
}

pub(super) fn request_event(association: &Association) {
    association.send_reserved(Command::async_event_request(), PendingCommand::AsyncEvent);
}

/// Passes an event to the [`Listener`](super::Listener), and asks for the next.
pub(super) struct EventWork;

impl EventWork {
    /// Takes the completion of the request. Any context.
    pub(super) fn queue(association: &Arc<Association>, reply: Reply) {
        *association.events.reply.lock() = Some(reply);
        let delay = if reply.status.is_success() {
            EVENT_SPACING
        } else {
            RETRY_DELAY
        };
        Self::start_in(association.as_arc_borrow(), delay);
    }
}

impl WorkItem for EventWork {
    type Owner = Association;

    fn work(association: &Association) -> &Work<Self> {
        &association.event_work
    }

    fn run(association: &Arc<Association>) {
        let reply = association.events.reply.lock().take();
        let Some(reply) = reply.filter(|_| association.failure().is_none()) else {
            return;
        };
        if reply.status.is_success() {
            // CAST: An event is Dword 0 of the completion.
            let event = AsyncEvent(reply.result as u32);
            let handle = |known| {
                association
                    .listener
                    .as_arc_borrow()
                    .handle_event(&known, event)
            };
            if !with_noio(|| Identified::new(association).is_none_or(handle)) {
                *association.events.reply.lock() = Some(reply);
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
        request_event(association);
    }
}
