// SPDX-License-Identifier: GPL-2.0

//! Owned work queues, and work items that can be moved up, postponed and cancelled.
//!
//! C header: `include/linux/workqueue.h`

use crate::{
    bindings,
    system::to_jiffies, //
};
use core::{
    marker::PhantomData,
    mem,
    ptr::{
        self,
        NonNull, //
    },
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        ArcBorrow,
        LockClassKey, //
    },
    types::Opaque, //
};

/// What a [`Workqueue`] promises.
#[derive(Clone, Copy)]
pub enum Service {
    /// Runs work soon, on the CPU that asked, even when memory is short.
    Urgent,
    /// As `Urgent`, on any of the CPUs that its directory in sysfs allows.
    UrgentAnywhere,
    /// Runs work on any CPU, even when memory is short.
    Reclaim,
    /// Runs work on any CPU. The work may wait for memory reclaim.
    Ordinary,
}

/// A work queue. Dropping it sleeps, and must not happen in one of its own items.
///
/// # Invariants
///
/// The pointer is to a work queue that this value owns.
pub struct Workqueue(NonNull<bindings::workqueue_struct>);

// SAFETY: A work queue is not tied to a thread.
unsafe impl Send for Workqueue {}
// SAFETY: A work queue has its own locks.
unsafe impl Sync for Workqueue {}

impl Workqueue {
    /// Creates a queue.
    pub fn new(name: &CStr, service: Service) -> Result<Arc<Self>> {
        let flags = match service {
            Service::Urgent => {
                bindings::WQ_PERCPU | bindings::WQ_HIGHPRI | bindings::WQ_MEM_RECLAIM
            }
            Service::UrgentAnywhere => {
                bindings::WQ_UNBOUND
                    | bindings::WQ_SYSFS
                    | bindings::WQ_HIGHPRI
                    | bindings::WQ_MEM_RECLAIM
            }
            Service::Reclaim => bindings::WQ_UNBOUND | bindings::WQ_MEM_RECLAIM,
            Service::Ordinary => bindings::WQ_UNBOUND,
        };
        // SAFETY: `name` is a C string, which the queue copies.
        let queue = unsafe { bindings::ext_alloc_workqueue(name.as_char_ptr(), flags) };
        // INVARIANT: The queue was just created.
        let queue = Self(NonNull::new(queue).ok_or(ENOMEM)?);
        Ok(Arc::new(queue, GFP_KERNEL)?)
    }

    /// Waits until no item is running or ready to run. Nothing else may schedule work meanwhile.
    pub fn drain(&self) {
        // SAFETY: The queue is valid by the type invariant.
        unsafe { bindings::drain_workqueue(self.0.as_ptr()) };
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // SAFETY: We own the queue. No item is waiting for it, as each `Work` holds a reference.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// One kind of work that an object has done for it. It never runs twice at once for one object.
///
/// Pending work holds a reference to its owner.
pub trait WorkItem: Sized + 'static {
    /// The object that holds the [`Work`].
    type Owner: Send + Sync;

    /// Finds the item in its owner.
    fn work(owner: &Self::Owner) -> &Work<Self>;

    /// Does the work. May sleep.
    fn run(owner: &Arc<Self::Owner>);

    /// The CPU for a run that is not delayed, if not the one that asks for it. If that is offline
    /// another takes its place.
    fn cpu(_owner: &Self::Owner) -> Option<u32> {
        None
    }

    /// Runs the item at once, even if it was due later. Any context.
    fn start(owner: ArcBorrow<'_, Self::Owner>) {
        Self::start_in(owner, Duration::ZERO);
    }

    /// Runs the item after `delay`, whenever it was due before. Any context.
    fn start_in(owner: ArcBorrow<'_, Self::Owner>, delay: Duration) {
        // `mod_delayed_work_on` would not tell a new run from one that a cancellation has refused.
        while !Work::<Self>::enqueue(owner, delay) && Self::cancel(&owner) {}
    }

    /// Runs the item after `delay` unless it is already due at some time. Any context.
    fn ensure_in(owner: ArcBorrow<'_, Self::Owner>, delay: Duration) {
        Work::<Self>::enqueue(owner, delay);
    }

    /// Forgets a pending run, and tells whether there was one. One that has begun goes on. Any
    /// context.
    fn cancel(owner: &Self::Owner) -> bool {
        let work = Self::work(owner);
        // SAFETY: The item is initialised.
        let was_pending = unsafe { bindings::cancel_delayed_work(work.item.get()) };
        if was_pending {
            // SAFETY: The item was pending and will not run.
            drop(unsafe { work.take_owner() });
        }
        was_pending
    }

    /// Forgets a pending run and waits for one that has begun. Sleeps.
    fn cancel_and_wait(owner: &Self::Owner) {
        let work = Self::work(owner);
        // SAFETY: The item is initialised.
        if unsafe { bindings::cancel_delayed_work_sync(work.item.get()) } {
            // SAFETY: The item was pending and will not run.
            drop(unsafe { work.take_owner() });
        }
    }
}

const ANY_CPU: i32 = bindings::WORK_CPU_UNBOUND as i32;

/// The work item of a [`WorkItem`]. Made by [`new_work!`](crate::new_work).
///
/// # Invariants
///
/// `owner` is null until the item is first queued and then never changes. While the item is
/// pending it owns one reference to that `Arc`, from which the item itself is borrowed.
#[pin_data]
#[repr(C)]
pub struct Work<W: WorkItem> {
    #[pin]
    item: Opaque<bindings::delayed_work>,
    owner: Atomic<*const c_void>,
    queue: Arc<Workqueue>,
    _item: PhantomData<fn(W)>,
}

// SAFETY: A work item is not tied to a thread, and its owner is `Send` and `Sync`.
unsafe impl<W: WorkItem> Send for Work<W> {}
// SAFETY: The work queue functions may be called on one item from several threads.
unsafe impl<W: WorkItem> Sync for Work<W> {}

/// Makes the initialiser of a [`Work`] that runs on the given queue, with its own lock class.
#[macro_export]
macro_rules! new_work {
    ($queue:expr) => {
        $crate::work::Work::new(
            $queue,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}

impl<W: WorkItem> Work<W> {
    /// See [`new_work!`](crate::new_work).
    pub fn new(
        queue: &Arc<Workqueue>,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        let queue = queue.clone();
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes; the name and the class are static.
            item <- Opaque::ffi_init(move |slot| unsafe {
                let (name, class) = (name.as_char_ptr(), class.as_ptr().cast());
                bindings::ext_init_delayed_work(slot, Some(Self::run), name, class)
            }),
            owner: Atomic::new(ptr::null()),
            queue,
            _item: PhantomData,
        })
    }

    /// Makes the item pending, and tells whether this call did.
    fn enqueue(owner: ArcBorrow<'_, W::Owner>, delay: Duration) -> bool {
        let work = W::work(&owner);
        let reference = Arc::from(owner);
        let address = Arc::as_ptr(&reference).cast::<c_void>();
        if work.owner.load(Relaxed) != address {
            let first = work.owner.cmpxchg(ptr::null(), address, Relaxed);
            if first.is_err_and(|other| other != address) {
                pr_crit!("a work item has two owners\n");
                return false;
            }
        }
        let (queue, item) = (work.queue.0.as_ptr(), work.item.get());
        // SAFETY: The queue and the item are valid, and the helper checks the CPU.
        let queued = unsafe {
            if delay.is_zero() {
                bindings::ext_queue_work_near(W::cpu(&owner).unwrap_or(u32::MAX), queue, item)
            } else {
                bindings::queue_delayed_work_on(ANY_CPU, queue, item, to_jiffies(delay))
            }
        };
        if queued {
            // INVARIANT: The pending item now owns this reference.
            mem::forget(reference);
        }
        queued
    }

    /// # Safety
    ///
    /// The caller must just have taken the item out of the pending state.
    unsafe fn take_owner(&self) -> Arc<W::Owner> {
        // SAFETY: By the type invariant the pending item owned a reference to this `Arc`.
        unsafe { Arc::from_raw(self.owner.load(Relaxed).cast()) }
    }

    /// # Safety
    ///
    /// Only the work queue may call this, for a `Work<W>`.
    unsafe extern "C" fn run(item: *mut bindings::work_struct) {
        // SAFETY: The `work_struct` is first in the `delayed_work`, which is first in `Self`. The
        // item was pending until this call, so its owner has kept it alive.
        let owner = unsafe { (*item.cast::<Self>()).take_owner() };
        W::run(&owner);
    }
}

#[cfg(CONFIG_NVMEOF_KUNIT_TEST)]
#[kunit_tests(nvmeof_work)]
mod tests {
    use super::*;

    #[pin_data]
    struct Counter {
        runs: Atomic<u32>,
        #[pin]
        work: Work<Count>,
    }

    struct Count;

    impl WorkItem for Count {
        type Owner = Counter;

        fn work(counter: &Counter) -> &Work<Self> {
            &counter.work
        }

        fn run(counter: &Arc<Counter>) {
            counter.runs.add(1, Relaxed);
        }
    }

    const NEVER: Duration = Duration::from_secs(3600);

    fn counter(queue: &Arc<Workqueue>) -> Result<Arc<Counter>> {
        let init = pin_init!(Counter {
            runs: Atomic::new(0),
            work <- crate::new_work!(queue),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    #[test]
    fn starting_moves_a_pending_run_up() -> Result {
        let queue = Workqueue::new(c"nvmeof-test", Service::Ordinary)?;
        let counter = counter(&queue)?;
        Count::ensure_in(counter.as_arc_borrow(), NEVER);
        Count::start(counter.as_arc_borrow());
        queue.drain();
        assert_eq!(counter.runs.load(Relaxed), 1);
        assert!(Arc::into_unique_or_drop(counter).is_some());
        Ok(())
    }

    #[test]
    fn cancelling_gives_the_reference_back() -> Result {
        let queue = Workqueue::new(c"nvmeof-test", Service::Ordinary)?;
        let counter = counter(&queue)?;
        Count::start_in(counter.as_arc_borrow(), NEVER);
        Count::ensure_in(counter.as_arc_borrow(), Duration::ZERO);
        Count::cancel_and_wait(&counter);
        assert_eq!(counter.runs.load(Relaxed), 0);
        assert!(Arc::into_unique_or_drop(counter).is_some());
        Ok(())
    }
}
