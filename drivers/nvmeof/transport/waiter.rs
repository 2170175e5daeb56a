// SPDX-License-Identifier: GPL-2.0

//! The first failure of an association, and the waits that it ends.

use crate::base::Cause;
use core::time::Duration;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    },
};
use kernel_ext::wait::WaitQueue;

#[pin_data]
pub(crate) struct Waiter {
    #[pin]
    failure: SpinLockIrq<Option<Cause>>,
    /// Woken by a failure, by the end of a command or of the fence, and by queues as they connect.
    #[pin]
    tasks: WaitQueue,
}

impl Waiter {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            failure <- new_spinlock_irq!(None),
            tasks <- WaitQueue::new(),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Records `cause` and ends every wait, and tells whether this is the first failure. Transports
    /// call [`Core::fail`](super::Core::fail) instead, which also starts recovery. Any context.
    pub(crate) fn record_failure(&self, cause: Cause) -> bool {
        {
            let mut failure = self.failure.lock();
            if failure.is_some() {
                return false;
            }
            *failure = Some(cause);
        }
        self.wake_all();
        true
    }

    /// The first failure. Any context.
    pub(crate) fn failure(&self) -> Option<Cause> {
        *self.failure.lock()
    }

    /// Makes every waiting task check its condition again. Any context.
    pub(crate) fn wake_all(&self) {
        self.tasks.wake_all();
    }

    /// Waits for `what`, until `check` gives a value or the association fails. Whoever changes what
    /// `check` looks at must call [`wake_all`](Self::wake_all).
    pub(crate) fn wait_for<R>(
        &self,
        what: &'static str,
        limit: Duration,
        check: impl FnMut() -> Option<R>,
    ) -> Result<R, Cause> {
        self.wait(limit, check)?.ok_or(Cause::Timeout(what))
    }

    /// Sleeps for `time`, unless the association fails first.
    pub(crate) fn sleep(&self, time: Duration) -> Result<(), Cause> {
        self.wait(time, || None::<()>).map(drop)
    }

    /// Gives `None` once `limit` has passed.
    fn wait<R>(
        &self,
        limit: Duration,
        mut check: impl FnMut() -> Option<R>,
    ) -> Result<Option<R>, Cause> {
        let check = || check().map(Ok).or_else(|| self.failure().map(Err));
        match self.tasks.wait_for(limit, check) {
            Ok(result) => result.map(Some),
            Err(error) if error == ETIMEDOUT => Ok(None),
            Err(_) => Err(Cause::Killed("the waiting process was killed")),
        }
    }

    /// Waits until `check` gives a value. Neither a failure nor a signal ends the wait.
    pub(crate) fn wait_unkillably<R>(
        &self,
        limit: Duration,
        check: impl FnMut() -> Option<R>,
    ) -> Result<R> {
        self.tasks.wait_unkillably(limit, check)
    }
}
