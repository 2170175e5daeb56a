// SPDX-License-Identifier: GPL-2.0

//! A call that a worker makes while its caller makes others.

use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    memalloc::Scope,
    new_work,
    work::{
        Work,
        WorkItem,
        Workqueue, //
    },
};

#[pin_data]
struct Shared<F: Fn() -> R + Send + Sync + 'static, R: Send + Unpin + 'static> {
    call: F,
    scope: Scope,
    #[pin]
    result: SpinLock<Option<R>>,
    #[pin]
    work: Work<JobWork<F, R>>,
}

/// The call allocates under the same limits as the task that starts it.
#[must_use = "a job must be finished"]
pub(crate) struct Job<F: Fn() -> R + Send + Sync + 'static, R: Send + Unpin + 'static>(
    Arc<Shared<F, R>>,
);

impl<F: Fn() -> R + Send + Sync + 'static, R: Send + Unpin + 'static> Job<F, R> {
    pub(crate) fn start(queue: &Arc<Workqueue>, call: F) -> Result<Self> {
        let init = pin_init!(Shared {
            call,
            scope: Scope::current(),
            result <- new_spinlock!(None),
            work <- new_work!(queue),
        });
        let shared = Arc::pin_init(init, GFP_KERNEL)?;
        JobWork::<F, R>::start(shared.as_arc_borrow());
        Ok(Self(shared))
    }

    /// Gives the result. Makes the call itself if no worker has begun to, as none may be free.
    pub(crate) fn finish(self) -> R {
        JobWork::<F, R>::cancel_and_wait(&self.0);
        let result = self.0.result.lock().take();
        result.unwrap_or_else(&self.0.call)
    }
}

struct JobWork<F, R>(PhantomData<fn(F) -> R>);

impl<F: Fn() -> R + Send + Sync + 'static, R: Send + Unpin + 'static> WorkItem for JobWork<F, R> {
    type Owner = Shared<F, R>;

    fn work(job: &Self::Owner) -> &Work<Self> {
        &job.work
    }

    fn run(job: &Arc<Self::Owner>) {
        let result = job.scope.enter(&job.call);
        *job.result.lock() = Some(result);
    }
}
