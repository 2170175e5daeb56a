// SPDX-License-Identifier: GPL-2.0

//! Asynchronous Event Request (section 5.1.2). One is outstanding, and the next is sent when its
//! event has been handled, whether or not its log could be read.

use super::{
    identified::Identified,
    Association, //
};
use crate::transport::PendingCommand;
use core::{
    mem,
    time::Duration, //
};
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
    memalloc::with_reserves,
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
    event::{
        AsyncEvent,
        EventKind, //
    },
};

/// The next request waits this long, which bounds how many a target can raise in a second.
const EVENT_SPACING: Duration = Duration::from_millis(10);

/// The wait before a request or an acknowledgement that failed is sent again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// What that wait doubles up to for an acknowledgement, each of which may cost a scan.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(32);

/// The events whose logs are still to be read, and when to try next.
#[derive(Default)]
struct Unacknowledged {
    namespaces: Option<AsyncEvent>,
    firmware: Option<AsyncEvent>,
    delay: Duration,
}

impl Unacknowledged {
    fn keep(&mut self, event: AsyncEvent) {
        match event.kind() {
            EventKind::NamespacesChanged => self.namespaces = Some(event),
            _ => self.firmware = Some(event),
        }
    }
}

#[pin_data]
pub(crate) struct Events {
    /// Whether the controller is activating firmware.
    activating: AtomicFlag,
    /// The completion of the request, until it has been handled.
    #[pin]
    reply: SpinLockIrq<Option<Reply>>,
    #[pin]
    unacknowledged: SpinLockIrq<Unacknowledged>,
}

impl Events {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            activating: AtomicFlag::new(false),
            reply <- new_spinlock_irq!(None),
            unacknowledged <- new_spinlock_irq!(Unacknowledged::default()),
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

fn event_of(reply: Reply) -> AsyncEvent {
    // CAST: An event is Dword 0 of the completion.
    AsyncEvent(reply.result as u32)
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
        if !reply.status.is_success() {
            return Self::start_in(association.as_arc_borrow(), RETRY_DELAY);
        }
        // Until its log has been read, any NSID may be another volume.
        if event_of(reply).kind() == EventKind::NamespacesChanged {
            association.controller.pause_io(association.epoch);
        }
        Self::start(association.as_arc_borrow());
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
            let event = event_of(reply);
            let handle = |known| {
                association
                    .listener
                    .as_arc_borrow()
                    .handle_event(&known, event)
            };
            if !with_reserves(|| Identified::new(association).is_none_or(handle)) {
                AcknowledgeWork::queue(association, event, RETRY_DELAY);
            }
            if association.waiter.sleep(EVENT_SPACING).is_err() {
                return;
            }
        } else if reply.status.is_refusal() {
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

/// Reads the log of an event again. The controller raises no more of its kind until that succeeds.
pub(super) struct AcknowledgeWork;

impl AcknowledgeWork {
    fn queue(association: &Arc<Association>, event: AsyncEvent, delay: Duration) {
        let mut unacknowledged = association.events.unacknowledged.lock();
        unacknowledged.keep(event);
        unacknowledged.delay = delay;
        drop(unacknowledged);
        Self::ensure_in(association.as_arc_borrow(), delay);
        // `close` may have cancelled this already, and it would keep the controller for `delay`.
        if association.failure().is_some() {
            Self::cancel(association);
        }
    }
}

impl WorkItem for AcknowledgeWork {
    type Owner = Association;

    fn work(association: &Association) -> &Work<Self> {
        &association.acknowledge_work
    }

    fn run(association: &Arc<Association>) {
        let due = mem::take(&mut *association.events.unacknowledged.lock());
        let Some(known) = Identified::new(association).filter(|_| association.failure().is_none())
        else {
            return;
        };
        let listener = association.listener.as_arc_borrow();
        for event in [due.namespaces, due.firmware].into_iter().flatten() {
            if !with_reserves(|| listener.acknowledge_event(&known, event)) {
                Self::queue(association, event, LONGEST_RETRY_DELAY.min(due.delay * 2));
            }
        }
    }
}
