// SPDX-License-Identifier: GPL-2.0

//! One connection to a target: an admin queue, I/O queues, and the controller that the target
//! creates for them.
//!
//! An association never recovers. The first failure of any part is recorded, ends every wait on it,
//! and wakes its controller, which closes it and makes another.

#[cfg(CONFIG_NVMEOF_AUTH)]
mod authentication;
mod call;
mod effects;
mod events;
mod fence;
mod firmware;
mod keep_alive;
mod setup;

pub(crate) use self::{
    call::{
        view,
        Data,
        SyncCommand, //
    },
    setup::ControllerIdentity, //
};

use self::{
    events::HandleEvent,
    fence::Fence, //
};
use crate::{
    cause::Cause,
    controller::Controller,
    head::Head,
    io,
    now,
    transport::{
        PendingCommand,
        Queue,
        Submission, //
    }, //
};
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        atomic::AtomicFlag,
        new_mutex,
        new_spinlock_irq,
        Arc,
        Mutex,
        SetOnce,
        SpinLockIrq, //
    },
};
use kernel_ext::{
    block::{
        Completions,
        Stolen,
        Withheld, //
    },
    net::SocketAddress,
    new_work,
    wait::WaitQueue,
    work::Work, //
};
use nvmeof_proto::{
    command::Command,
    retry::{
        Outcome,
        Reply, //
    },
    time::Instant,
    watchdog::{
        Activity,
        Alarm,
        Watchdog, //
    },
};

/// The index of the admin queue.
pub(crate) const ADMIN: usize = 0;

#[pin_data]
pub(crate) struct Association {
    pub(crate) controller: Arc<Controller>,
    /// Tells this association from the controller's others. Never 0.
    pub(crate) epoch: u64,
    began: Instant,
    /// Set once the controller has been identified.
    pub(crate) identity: SetOnce<Arc<ControllerIdentity>>,
    /// Once it is set, new queues use TLS with this key.
    #[cfg(CONFIG_NVMEOF_TLS)]
    pub(crate) psk: SetOnce<kernel_ext::nvme::keys::Key>,
    /// By queue ID. The queues refer back to this, so the list is emptied when the fence ends.
    #[pin]
    queues: Mutex<KVec<Arc<dyn Queue>>>,
    /// The queues that have authenticated. The lock is held while they do so again.
    #[pin]
    authenticated: Mutex<KVec<usize>>,
    #[pin]
    failure: SpinLockIrq<Option<Cause>>,
    /// Woken by a failure, by the end of a call or of the fence, and by queues as they connect.
    #[pin]
    pub(crate) waiters: WaitQueue,
    #[pin]
    watchdog: SpinLockIrq<Option<Watchdog>>,
    /// The reply to the event request, until it has been handled.
    #[pin]
    event: SpinLockIrq<Option<Reply>>,
    #[pin]
    event_work: Work<HandleEvent>,
    #[pin]
    fence: Fence,
    #[pin]
    keep_alive: keep_alive::Changes,
    /// The effects logs that the scan has needed, by command set.
    #[pin]
    effects: Mutex<KVec<(u8, Arc<Data>)>>,
    /// Whether the controller is activating firmware.
    activating: AtomicFlag,
}

impl Association {
    pub(crate) fn new(controller: &Arc<Controller>, epoch: u64) -> Result<Arc<Self>> {
        let workqueues = &controller.host.workqueues;
        let init = pin_init!(Self {
            controller: controller.clone(),
            epoch,
            began: now(),
            identity: SetOnce::new(),
            #[cfg(CONFIG_NVMEOF_TLS)]
            psk: SetOnce::new(),
            queues <- new_mutex!(KVec::new()),
            authenticated <- new_mutex!(KVec::new()),
            failure <- new_spinlock_irq!(None),
            waiters <- WaitQueue::new(),
            watchdog <- new_spinlock_irq!(None),
            event <- new_spinlock_irq!(None),
            event_work <- new_work!(&workqueues.admin),
            fence <- Fence::new(&workqueues.timers),
            keep_alive <- keep_alive::Changes::new(),
            effects <- new_mutex!(KVec::new()),
            activating: AtomicFlag::new(false),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Records that the association is of no more use, unless that is known. Any context.
    pub(crate) fn fail(&self, cause: Cause) {
        {
            let mut failure = self.failure.lock();
            if failure.is_some() {
                return;
            }
            *failure = Some(cause);
        }
        self.waiters.wake_all();
        self.controller.association_failed(self.epoch);
    }

    /// The first failure.
    pub(crate) fn failure(&self) -> Option<Cause> {
        *self.failure.lock()
    }

    /// Waits for `what`, until `check` gives a value or the association fails. Whatever `check`
    /// looks at must wake `waiters`.
    pub(crate) fn wait_for<R>(
        &self,
        what: &'static str,
        limit: Duration,
        mut check: impl FnMut() -> Option<R>,
    ) -> Result<R, Cause> {
        let check = || check().map(Ok).or_else(|| self.failure().map(Err));
        match self.waiters.wait_for(limit, check) {
            Ok(result) => result,
            Err(error) if error == ETIMEDOUT => Err(Cause::Timeout(what)),
            Err(error) => Err(Cause::Other("the waiting process was killed", error)),
        }
    }

    /// Sleeps for `time`, unless the association fails first.
    pub(crate) fn pause(&self, time: Duration) -> Result<(), Cause> {
        match self.wait_for("", time, || None::<()>) {
            Err(Cause::Timeout("")) => Ok(()),
            other => other,
        }
    }

    fn queue(&self, index: usize) -> Option<Arc<dyn Queue>> {
        self.queues.lock().get(index).cloned()
    }

    /// The queues from `first` on, without holding a lock while they are used.
    pub(crate) fn queues_from(
        &self,
        first: usize,
    ) -> impl Iterator<Item = Arc<dyn Queue>> + use<'_> {
        (first..).map_while(|index| self.queue(index))
    }

    /// How many queues there are, the admin queue included.
    pub(crate) fn queue_count(&self) -> usize {
        self.queues.lock().len()
    }

    pub(crate) fn source_address(&self) -> Option<SocketAddress> {
        self.queue(ADMIN)?.source_address()
    }

    /// Takes a job back from a queue. Any context.
    #[inline]
    pub(crate) fn finish(
        self: &Arc<Self>,
        pending: PendingCommand,
        outcome: Outcome,
        done: &mut Completions,
    ) {
        match (pending, outcome) {
            (PendingCommand::Block(request), _) => io::finish(self, request, outcome, done),
            (PendingCommand::Sync(call), _) => self.finish_call(call, outcome),
            (PendingCommand::KeepAlive, Outcome::Answered(reply)) => {
                if let Some(watchdog) = &mut *self.watchdog.lock() {
                    watchdog.answered(reply.status.is_success());
                }
            }
            (PendingCommand::AsyncEvent, Outcome::Answered(reply)) => self.event_arrived(reply),
            (PendingCommand::KeepAlive | PendingCommand::AsyncEvent, _) => {}
        }
    }

    /// Holds writes of unknown outcome until the fence ends. Any context.
    pub(crate) fn hold(&self, writes: Stolen<Head>) {
        self.fence.hold(writes);
    }

    /// Keeps users from hearing of commands of unknown outcome until the fence ends. Any context.
    pub(crate) fn withhold(&self, commands: Withheld<io::PathDriver>) {
        self.fence.withhold(commands);
    }

    /// Sends a command for which calls always leave an entry of the admin queue free.
    fn send_reserved(&self, command: Command, pending: PendingCommand) {
        let submission = Submission {
            command,
            length: 0,
            pending,
        };
        if let Some(admin) = self.queue(ADMIN) {
            if admin.as_arc_borrow().submit(submission, 0).is_err() {
                self.fail(Cause::Other("the admin queue overflowed", EBUSY));
            }
        }
    }

    fn activity(&self) -> Activity {
        let mut total = Activity::default();
        for (index, queue) in self.queues.lock().iter().enumerate() {
            let activity = queue.activity();
            total.received = total.received.wrapping_add(activity.received);
            total.busy |= activity.busy && index != ADMIN;
            total.abandoned |= activity.abandoned;
        }
        total
    }

    /// Whether some I/O command is outstanding.
    pub(crate) fn is_busy(&self) -> bool {
        self.activity().busy
    }

    /// Keeps the connection alive, and tells whether the target has gone silent.
    pub(crate) fn watch(&self) -> bool {
        let (activity, io_timeout) = (self.activity(), self.controller.io_timeout());
        let (alarm, silent) = match &mut *self.watchdog.lock() {
            Some(watchdog) => (
                watchdog.poll(now(), activity, io_timeout),
                watchdog.is_silent(),
            ),
            None => (None, false),
        };
        match alarm {
            None => {}
            Some(Alarm::SendKeepAlive) => {
                self.send_reserved(Command::keep_alive(), PendingCommand::KeepAlive)
            }
            Some(_) if self.is_activating() => {}
            Some(Alarm::KeepAliveUnanswered) => self.fail(Cause::Timeout("a keep-alive reply")),
            Some(Alarm::KeepAliveRefused) => {
                self.fail(Cause::Other("the target refuses keep-alive commands", EIO))
            }
            Some(Alarm::ReadUnanswered) => self.fail(io::TIMED_OUT),
        }
        silent
    }

    /// Whether so many requests are outstanding on some queue that more may be waiting for a tag.
    pub(crate) fn is_crowded(&self) -> bool {
        let entries = self
            .identity
            .as_ref()
            .map_or(u16::MAX, |found| found.io_entries);
        self.queues_from(ADMIN + 1)
            .any(|queue| queue.outstanding() >= u32::from(queue.entries().unwrap_or(entries) / 2))
    }

    /// Sends the outstanding reads that have another path there.
    pub(crate) fn move_reads(&self) {
        self.queues_from(ADMIN + 1)
            .for_each(|queue| queue.abandon_reads());
    }
}
