// SPDX-License-Identifier: GPL-2.0

//! A queue pair, with a protection domain and a completion queue of its own.
//!
//! Completions are polled in softirq by an `irq_poll` of our own. That of `IB_POLL_SOFTIRQ` has no
//! hook at the end of a run, which is where we end requests and post receives and invalidations,
//! each as a batch. The completion queue is armed again only while the [`Handler`] wants interrupts.
//!
//! Closing uses `ib_destroy_qp` without `ib_drain_qp`. That ends all access to memory too, and
//! waits for no completion.

use super::{
    cm::ConnectionId,
    memory::Memory,
    receive::{
        self,
        Receiver, //
    },
    request_slots::{
        RequestSlots,
        Sender,
        Shape,
        MAX_SEGMENTS,
        WORK_PER_SLOT, //
    },
    softirq::without_softirqs,
    verbs::{
        constant_text,
        CompletionQueue,
        DeviceLimits,
        Domain, //
    },
    work_id::WorkId,
    zero_length_write::{
        self,
        ZeroLengthWrite, //
    },
};
use crate::{
    bindings,
    block::{
        Completions,
        PathOperations, //
    },
};
use core::mem::MaybeUninit;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock,
        Mutex,
        SpinLock,
        SpinLockGuard, //
    },
    types::Opaque, //
};

/// The most completions in one run of the poller, and in one call to the device.
const POLL_BUDGET: u32 = 64;
const POLL_BATCH: usize = 8;

/// The receive buffers beyond one for each slot.
const SPARE_RECEIVES: u16 = receive::GROUP;

impl DeviceLimits {
    /// The most slots in a queue pair.
    pub fn request_slots(&self) -> u16 {
        let spare = SPARE_RECEIVES.into();
        let by_sends = self.work_requests.saturating_sub(zero_length_write::WORK) / WORK_PER_SLOT;
        let by_receives = self.work_requests.saturating_sub(spare);
        let by_completions = self
            .completions
            .saturating_sub(spare + zero_length_write::WORK)
            / (WORK_PER_SLOT + 1);
        let request_slots = by_sends.min(by_receives).min(by_completions);
        request_slots.try_into().unwrap_or(u16::MAX)
    }
}

/// Why a queue pair is of no more use.
#[derive(Clone, Copy)]
pub enum Fault {
    /// Work completed with `IB_WC_WR_FLUSH_ERR`, as the connection has ended.
    Flushed,
    /// A work request failed, for this reason.
    Work(&'static str),
    /// The device did not take work, or did not give completions.
    Device(Error),
}

/// The user of a [`QueuePair`], whose lock guards it. No method may sleep.
pub trait Handler: Send + Unpin + Sized + 'static {
    /// The driver whose block requests are sent.
    type Driver: PathOperations;

    /// A message has arrived.
    fn received(
        &mut self,
        request_slots: RequestSlots<'_, Self::Driver>,
        message: &[u8],
        done: &mut Completions,
    );

    /// The send or the invalidation of the revoked request with this tag has completed.
    fn progressed(
        &mut self,
        request_slots: RequestSlots<'_, Self::Driver>,
        tag: u16,
        done: &mut Completions,
    );

    /// The pair has failed. This may be said many times.
    fn failed(&mut self, fault: Fault);

    /// Whether the next completion is to interrupt. It is asked after each run in softirq, which
    /// [`QueuePair::schedule`] can start.
    fn wants_interrupt(&mut self) -> bool;
}

/// Everything that lives on the device. The fields are dropped in order.
///
/// # Invariants
///
/// We own `pair`, which is in `domain` and reports to `completions`.
struct Resources<T: PathOperations> {
    pair: *mut bindings::ib_qp,
    sender: Sender<T>,
    receiver: Receiver,
    zero_length_write: ZeroLengthWrite,
    completions: CompletionQueue,
    domain: Domain,
    /// Work has been flushed. That is reported last, as another completion may tell why.
    flushed: bool,
}

// SAFETY: No verbs object is tied to a thread, and a request's memory is `Send`.
unsafe impl<T: PathOperations> Send for Resources<T> {}

impl<T: PathOperations> Resources<T> {
    /// # Safety
    ///
    /// `poller` must be initialised and outlive the result, which must end in
    /// [`destroy`](Self::destroy) after `id` has been dropped.
    unsafe fn new(
        id: &ConnectionId,
        shape: &Shape,
        poller: *mut bindings::irq_poll,
    ) -> Result<Self> {
        let domain = Domain::new(id.device()?)?;
        let segments = domain.device.limits()?.send_segments;
        let segments = segments.min(MAX_SEGMENTS as u32);
        let sends = u32::from(shape.request_slots) * WORK_PER_SLOT + zero_length_write::WORK;
        let receives = shape
            .request_slots
            .checked_add(SPARE_RECEIVES)
            .ok_or(EINVAL)?;
        // When the pair fails, even work that is not signalled completes.
        let entries = sends + u32::from(receives);
        // SAFETY: The domain is dropped after these, here and in `destroy`.
        let (completions, receiver, sender) = unsafe {
            (
                CompletionQueue::new(&domain, poller, entries, shape.vector, shape.is_polled)?,
                Receiver::new(&domain, receives, shape.answer_size)?,
                Sender::new(&domain, shape, segments)?,
            )
        };
        let mut attributes = bindings::ib_qp_init_attr {
            send_cq: completions.as_raw(),
            recv_cq: completions.as_raw(),
            cap: bindings::ib_qp_cap {
                max_send_wr: sends,
                max_recv_wr: receives.into(),
                max_send_sge: segments,
                max_recv_sge: 1,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        // SAFETY: All are valid and on one device. The identifier goes before the pair does.
        let pair = unsafe {
            to_result(bindings::rdma_create_qp(
                id.as_raw(),
                domain.as_raw(),
                &mut attributes,
            ))?;
            (*id.as_raw()).qp
        };
        Ok(Self {
            pair,
            sender,
            receiver,
            zero_length_write: ZeroLengthWrite::default(),
            completions,
            domain,
            flushed: false,
        })
    }

    /// Posts what is waiting. Receives go first, so that no answer can lack one.
    #[inline]
    fn post(&mut self) -> Result {
        // SAFETY: The pair is ours, and `destroy` ends it before the buffers and slots.
        unsafe {
            self.receiver.replenish(self.pair)?;
            self.sender.post(self.pair)
        }
    }

    /// As [`poll`](Self::poll), and then posts the work that came of it.
    #[inline]
    fn run<H>(&mut self, handler: &mut H, done: &mut Completions) -> u32
    where
        H: Handler<Driver = T>,
    {
        let found = self.poll(handler, done);
        if self.flushed {
            if found < POLL_BUDGET {
                handler.failed(Fault::Flushed);
            }
        } else if let Err(error) = self.post() {
            handler.failed(Fault::Device(error));
        }
        found
    }

    /// Handles completions and tells how many. With [`POLL_BUDGET`], there may be more.
    #[inline]
    fn poll<H>(&mut self, handler: &mut H, done: &mut Completions) -> u32
    where
        H: Handler<Driver = T>,
    {
        let mut batch = [const { MaybeUninit::<bindings::ib_wc>::uninit() }; POLL_BATCH];
        let mut found = 0;
        while found < POLL_BUDGET {
            let (queue, room) = (self.completions.as_raw(), batch.as_mut_ptr().cast());
            // SAFETY: The queue is valid, and there is as much room as stated.
            let count = unsafe { bindings::ext_ib_poll_cq(queue, POLL_BATCH as c_int, room) };
            if count < 0 {
                handler.failed(Fault::Device(Error::from_errno(count)));
                break;
            }
            for completion in batch.iter().take(count as usize) {
                // SAFETY: The device has just given this completion.
                unsafe { self.dispatch(completion.as_ptr(), handler, done) };
            }
            found += count.unsigned_abs();
            if (count as usize) < POLL_BATCH {
                break;
            }
        }
        found
    }

    /// # Safety
    ///
    /// `completion` must come from our queue, and be passed here only once.
    #[inline]
    unsafe fn dispatch<H: Handler<Driver = T>>(
        &mut self,
        completion: *const bindings::ib_wc,
        handler: &mut H,
        done: &mut Completions,
    ) {
        // SAFETY: Every completion has these two fields set.
        let (status, id) = unsafe { ((*completion).status, (*completion).__bindgen_anon_1.wr_id) };
        if status == bindings::IB_WC_WR_FLUSH_ERR {
            self.flushed = true;
            return;
        } else if status != bindings::IB_WC_SUCCESS {
            // SAFETY: The function takes any number, and returns a constant.
            let reason = unsafe { constant_text(bindings::ib_wc_status_msg(status)) };
            return handler.failed(Fault::Work(reason));
        }
        let sender = &mut self.sender;
        match WorkId::split(id) {
            // SAFETY: That buffer's receive succeeded, so the length and the flags are set, and
            // the key is if the flags say so.
            (WorkId::Receive, index) => unsafe {
                let flag = (*completion).wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int;
                sender.invalidated = (flag != 0).then(|| (*completion).ex.invalidate_rkey);
                self.receiver
                    .take(index, (*completion).byte_len, |message| {
                        handler.received(RequestSlots(sender), message, done)
                    });
                sender.invalidated = None;
            },
            (WorkId::ZeroLengthWrite, _) => self.zero_length_write.completed(),
            (WorkId::Send, index) => {
                let progressed = |sender: &mut Sender<T>, tag| {
                    handler.progressed(RequestSlots(sender), tag, done)
                };
                // SAFETY: That send succeeded.
                unsafe { sender.sent(index, progressed) };
            }
            (WorkId::Invalidate, index) => {
                // SAFETY: That invalidation succeeded.
                if let Some(tag) = unsafe { sender.invalidated(index) } {
                    handler.progressed(RequestSlots(sender), tag, done);
                }
            }
            (WorkId::Register, _) => {}
        }
    }

    /// Sleeps. See [`Sender::dismantle`] for `returned`.
    ///
    /// # Safety
    ///
    /// The identifier that the pair was made for must have been dropped.
    unsafe fn destroy(self, returned: impl FnMut(u16, Memory<T>, bool)) {
        // SAFETY: We own the pair, and nothing else refers to it. The slots go after it.
        unsafe {
            bindings::ext_ib_destroy_qp(self.pair);
            self.sender.dismantle(returned);
        }
        drop((self.receiver, self.completions, self.domain));
    }
}

struct Shared<H: Handler> {
    handler: H,
    resources: Option<Resources<H::Driver>>,
    /// How many runs have let go of the lock, and have yet to end the requests that they found.
    ending: u32,
}

/// A connection and its user. Dropping it closes it.
///
/// # Invariants
///
/// `poller` is initialised. While `id` is locked, either there are both an identifier and resources
/// made for it, or there is neither and the poller cannot be scheduled.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub struct QueuePair<H: Handler> {
    #[pin]
    poller: Opaque<bindings::irq_poll>,
    /// Taken only in softirq, or with softirqs off.
    #[pin]
    shared: SpinLock<Shared<H>>,
    #[pin]
    id: Mutex<Option<ConnectionId>>,
}

// SAFETY: The poller is not tied to a thread, and the rest is `Send`.
unsafe impl<H: Handler> Send for QueuePair<H> {}
// SAFETY: The poller has its own synchronisation, and the rest is behind locks.
unsafe impl<H: Handler> Sync for QueuePair<H> {}

impl<H: Handler> QueuePair<H> {
    /// Makes a pair on the device of `id`, whose address is resolved. Sleeps.
    pub fn new(id: ConnectionId, shape: &Shape, handler: H) -> Result<Pin<KBox<Self>>> {
        if shape.request_slots == 0 || shape.region_pages == 0 {
            return Err(EINVAL);
        }
        let init = pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and the function initialises all of it.
            poller <- Opaque::ffi_init(|slot| unsafe {
                bindings::irq_poll_init(slot, POLL_BUDGET as c_int, Some(Self::poll_in_softirq))
            }),
            shared <- new_spinlock!(Shared { handler, resources: None, ending: 0 }),
            id <- new_mutex!(None),
        });
        let this = KBox::pin_init(init, GFP_KERNEL)?;
        // SAFETY: The poller is pinned, and `close` ends the resources before it and after `id`.
        let resources = unsafe { Resources::new(&id, shape, this.poller.get()) }?;
        *this.id.lock() = Some(id);
        this.locked(|shared| {
            let resources = shared.resources.insert(resources);
            if !shape.is_polled {
                resources.completions.arm();
            }
            resources.post()
        })?;
        Ok(this)
    }

    /// Starts to connect, once the route is resolved. Sleeps.
    pub fn connect(&self, private_data: &[u8]) -> Result {
        let mut id = self.id.lock();
        (*id).as_mut().ok_or(ENOTCONN)?.connect(private_data)
    }

    #[inline]
    fn locked<R>(&self, f: impl FnOnce(&mut Shared<H>) -> R) -> R {
        without_softirqs(|| f(&mut self.shared.lock()))
    }

    /// Runs `f`, which must not sleep, with the handler and, until the pair is closed, the slots.
    /// If `post`, everything that is queued then leaves as one chain. Interrupts must be on.
    #[inline]
    pub fn with<R>(
        &self,
        post: bool,
        f: impl FnOnce(&mut H, Option<RequestSlots<'_, H::Driver>>) -> R,
    ) -> R {
        self.locked(
            |Shared {
                 handler, resources, ..
             }| {
                let result = f(
                    handler,
                    resources.as_mut().map(|e| RequestSlots(&mut e.sender)),
                );
                if let Some(Err(error)) = resources.as_mut().filter(|_| post).map(Resources::post) {
                    handler.failed(Fault::Device(error));
                }
                result
            },
        )
    }

    /// Handles the completions that are there, without an interrupt. Interrupts must be on.
    ///
    /// Tells whether it has ended a request, or else `has_news`. That is asked only when every
    /// request that the handler has completed has ended, on whichever CPU.
    pub fn poll(&self, has_news: impl FnOnce(&mut H) -> bool) -> bool {
        without_softirqs(|| {
            let mut done = Completions::default();
            let mut shared = self.shared.lock();
            let Shared {
                handler, resources, ..
            } = &mut *shared;
            if let Some(resources) = resources {
                resources.run(handler, &mut done);
            }
            let has_ended = !done.is_empty();
            let mut shared = self.end(shared, done);
            (shared.ending == 0 && has_news(&mut shared.handler)) || has_ended
        })
    }

    /// Ends the requests of `done`, with the lock released meanwhile.
    #[inline]
    fn end<'a>(
        &'a self,
        mut shared: SpinLockGuard<'a, Shared<H>>,
        done: Completions,
    ) -> SpinLockGuard<'a, Shared<H>> {
        if done.is_empty() {
            return shared;
        }
        shared.ending += 1;
        drop(shared);
        drop(done);
        let mut shared = self.shared.lock();
        shared.ending -= 1;
        shared
    }

    /// Handles the completions in softirq, as an interrupt would. Interrupts must be on.
    pub fn schedule(&self) {
        self.locked(|shared| {
            if shared.resources.is_some() {
                // SAFETY: The poller is initialised, and `close` has yet to wait for it.
                unsafe { bindings::irq_poll_sched(self.poller.get()) };
            }
        });
    }

    /// Posts a zero-length RDMA Write, which gives the peer a packet but no completion. Does
    /// nothing if the last such write is still on its way. Interrupts must be on.
    pub fn zero_length_write(&self) {
        self.locked(
            |Shared {
                 handler, resources, ..
             }| {
                let Some(resources) = resources else {
                    return;
                };
                // SAFETY: The pair is valid.
                if let Err(error) = unsafe { resources.zero_length_write.post(resources.pair) } {
                    handler.failed(Fault::Device(error));
                }
            },
        );
    }

    /// Disconnects and lets go of the device, without waiting for the peer. Sleeps.
    ///
    /// `returned`, which must not sleep, gets the tag and the memory of each request in flight, and
    /// whether it had been posted.
    pub fn close(&self, mut returned: impl FnMut(&mut H, u16, Memory<H::Driver>, bool)) {
        let mut locked_id = self.id.lock();
        let (Some(mut id), Some(resources)) =
            (locked_id.take(), self.locked(|s| s.resources.take()))
        else {
            return;
        };
        // SAFETY: The poller is initialised, and this happens once.
        unsafe { bindings::irq_poll_disable(self.poller.get()) };
        // `poll_in_softirq` still holds the lock after `irq_poll_complete`, so wait for that.
        self.locked(|_| ());

        // On iWARP, `rdma_disconnect` would leave the pair sending. It also waits for the event
        // that ends a connect. If that was dropped for want of memory, only `IB_QPS_ERR` raises
        // another.
        // SAFETY: The pair is valid.
        unsafe { bindings::ext_ib_stop_qp(resources.pair) };
        id.disconnect();
        drop(id);
        let returned =
            |tag, memory, posted| self.locked(|s| returned(&mut s.handler, tag, memory, posted));
        // SAFETY: The identifier has gone.
        unsafe { resources.destroy(returned) };
    }

    /// # Safety
    ///
    /// Only the softirq may call this, for the poller of a `QueuePair<H>`.
    unsafe extern "C" fn poll_in_softirq(poller: *mut bindings::irq_poll, budget: c_int) -> c_int {
        let mut done = Completions::default();
        // SAFETY: The poller is first in `Self`. `close` waits until it is given up below, and then
        // for the lock.
        let this = unsafe { &*poller.cast::<Self>() };
        let mut shared = this.shared.lock();
        let Shared {
            handler, resources, ..
        } = &mut *shared;
        let found = resources.as_mut().map_or(0, |resources| {
            let found = resources.run(handler, &mut done);
            resources.completions.moderate(found);
            found
        });
        let mut shared = this.end(shared, done);
        if found >= POLL_BUDGET {
            return budget;
        }
        // SAFETY: The poller is scheduled on this CPU, and less than the budget is returned.
        unsafe { bindings::irq_poll_complete(poller) };
        let Shared {
            handler, resources, ..
        } = &mut *shared;
        if resources
            .as_ref()
            .is_some_and(|e| handler.wants_interrupt() && e.completions.arm())
        {
            // SAFETY: The poller is initialised.
            unsafe { bindings::irq_poll_sched(poller) };
        }
        // Not 0, so that a pair that always has completions uses up `irq_poll_softirq`'s budget.
        1
    }
}

#[pinned_drop]
impl<H: Handler> PinnedDrop for QueuePair<H> {
    fn drop(self: Pin<&mut Self>) {
        self.close(|_, _, _, _| {});
    }
}
