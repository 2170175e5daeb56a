// SPDX-License-Identifier: GPL-2.0

//! When a queue's completions interrupt, and the work that takes those that do not.

use super::RdmaQueue;
use crate::transport::Core;
use core::{
    marker::PhantomData,
    time::Duration, //
};
use kernel::sync::{
    Arc,
    ArcBorrow, //
};
use kernel_ext::work::{
    Work,
    WorkItem, //
};
use nvmeof_proto::rdma::Coalescing;

/// The longest that a poll queue's completion waits for a poller. The watchdog probes a path only
/// after 500 ms without a reply.
const POLL_QUEUE_INTERVAL: Duration = Duration::from_millis(10);

pub(super) enum Interrupts<C: Core> {
    /// As the adapter raises them, with whatever moderation it has.
    Always,
    /// Only for the driver's own commands, such as Connect, for which nobody polls.
    PollQueue,
    /// rxe's worker interrupts for each reply of a burst. [`Reap`] runs after that worker, and so
    /// finds the rest together. Closing the queue breaks this cycle of references.
    Coalesced(Coalescing, Arc<RdmaQueue<C>>),
}

/// Takes the completions of a queue that is not armed.
pub(super) struct Reap<C>(PhantomData<fn() -> C>);

impl<C: Core> Reap<C> {
    /// Keeps it running for as long as a poll queue has commands.
    ///
    /// A submitter may stop polling, or exit. Its requests would then time out, hold up a queue
    /// freeze or a reset, and make the path look silent.
    pub(super) fn watch_poll_queue(queue: ArcBorrow<'_, RdmaQueue<C>>) {
        // Under the lock, so that it is not queued after `close` has cancelled it.
        queue.pair.with(false, |commands, _| {
            if commands.awaits_completions() {
                Self::ensure_in(queue, POLL_QUEUE_INTERVAL);
            }
        });
    }
}

impl<C: Core> WorkItem for Reap<C> {
    type Owner = RdmaQueue<C>;

    fn work(queue: &RdmaQueue<C>) -> &Work<Self> {
        &queue.reap
    }

    fn run(queue: &Arc<RdmaQueue<C>>) {
        queue.pair.schedule();
        if queue.is_polled {
            Self::watch_poll_queue(queue.as_arc_borrow());
        }
    }
}
