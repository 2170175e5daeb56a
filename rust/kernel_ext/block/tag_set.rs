// SPDX-License-Identifier: GPL-2.0

//! The tag set that path disks share, and the callbacks through which requests leave it.

use super::request::{
    Batch,
    PathOperations,
    PathPrivate,
    Private,
    RequestId, //
};
use crate::{
    bindings,
    published::Slot,
    system::cpu_numbers, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    types::Opaque, //
};

/// The hardware queues of a [`TagSet`].
#[derive(Clone, Copy)]
pub struct TagSetShape {
    /// How many queues take any request. They come first.
    pub default_queues: u16,
    /// How many more take the reads instead.
    pub read_queues: u16,
    /// How many more take the requests whose submitter polls.
    pub poll_queues: u16,
    /// How many requests each queue holds.
    pub depth: u16,
}

impl TagSetShape {
    /// How many queues there are in all.
    pub fn queues(self) -> u32 {
        self.by_type().into_iter().sum()
    }

    /// The counts, in the order of `enum hctx_type`.
    fn by_type(self) -> [u32; 3] {
        [self.default_queues, self.read_queues, self.poll_queues].map(u32::from)
    }

    fn to_bits(self) -> u64 {
        let fields = [
            self.default_queues,
            self.read_queues,
            self.poll_queues,
            self.depth,
        ];
        fields
            .into_iter()
            .fold(0, |bits, field| (bits << 16) | u64::from(field))
    }

    fn from_bits(bits: u64) -> Self {
        // CAST: Each takes 16 bits.
        let [default_queues, read_queues, poll_queues, depth] =
            [48, 32, 16, 0].map(|shift| (bits >> shift) as u16);
        Self {
            default_queues,
            read_queues,
            poll_queues,
            depth,
        }
    }
}

/// Tags and hardware queues. Dropping it sleeps.
///
/// # Invariants
///
/// `set` is allocated and blocking, and its driver data points to `Self`.
#[pin_data(PinnedDrop)]
pub struct TagSet<T: PathOperations> {
    /// A [`TagSetShape`] that has a default queue.
    shape: Atomic<u64>,
    route: Slot<T::Route>,
    #[pin]
    set: Opaque<bindings::blk_mq_tag_set>,
}

// SAFETY: A tag set is not tied to a thread, and the route is `Send` and `Sync`.
unsafe impl<T: PathOperations> Send for TagSet<T> {}
// SAFETY: The block layer locks a tag set itself, and the route is `Send` and `Sync`.
unsafe impl<T: PathOperations> Sync for TagSet<T> {}

impl<T: PathOperations> TagSet<T> {
    const OPERATIONS: &'static bindings::ext_mq_ops = &bindings::ext_mq_ops {
        ops: bindings::blk_mq_ops {
            queue_rq: Some(Self::queue_one),
            queue_rqs: Some(Self::queue_many),
            commit_rqs: Some(Self::commit),
            poll: Some(Self::poll),
            complete: Some(bindings::ext_mq_complete),
            timeout: Some(bindings::ext_mq_timeout),
            map_queues: Some(Self::map_queues),
            // SAFETY: All zeroes is a valid `blk_mq_ops`.
            ..unsafe { mem::zeroed() }
        },
        timed_out: Some(Self::timed_out),
    };

    /// Allocates a tag set with no route.
    pub fn new(shape: TagSetShape) -> Result<Arc<Self>> {
        const { assert!(align_of::<Private<T>>() <= align_of::<bindings::request>()) };
        if shape.default_queues == 0 {
            return Err(EINVAL);
        }
        let (nr_hw_queues, queue_depth) = (shape.queues(), shape.depth.into());
        let init = try_pin_init!(&this in Self {
            shape: Atomic::new(shape.to_bits()),
            route: Slot::new(),
            set <- Opaque::try_ffi_init(|set: *mut bindings::blk_mq_tag_set| {
                let described = bindings::blk_mq_tag_set {
                    ops: ptr::from_ref(Self::OPERATIONS).cast(),
                    // `grow` cannot add a map, and blk-mq passes over one that has no queues.
                    nr_maps: bindings::HCTX_MAX_TYPES,
                    nr_hw_queues,
                    queue_depth,
                    cmd_size: size_of::<Private<T>>() as u32,
                    numa_node: bindings::NUMA_NO_NODE,
                    flags: bindings::BLK_MQ_F_BLOCKING | bindings::BLK_MQ_F_NO_SCHED_BY_DEFAULT,
                    driver_data: this.as_ptr().cast(),
                    ..Default::default()
                };
                // SAFETY: `set` is valid for writes and pinned. The one callback that runs during
                // the allocation reads only `shape`, which is initialised.
                unsafe {
                    set.write(described);
                    to_result(bindings::blk_mq_alloc_tag_set(set))
                }
            }),
        });
        Arc::try_pin_init(init, GFP_KERNEL)
    }

    /// The shape that the set was made with, or has grown to.
    pub fn shape(&self) -> TagSetShape {
        TagSetShape::from_bits(self.shape.load(Relaxed))
    }

    /// Takes the queues of `shape`, if they are more. The depth stays. Sleeps until no disk of the
    /// set has a request. If memory is short, blk-mq goes on with fewer until the next call.
    pub fn grow(&self, shape: TagSetShape) {
        let present = self.shape();
        // SAFETY: The set is allocated by the type invariant.
        let allocated = unsafe { bindings::ext_blk_mq_nr_hw_queues(self.set.get()) };
        if shape.queues() >= present.queues().max(allocated + 1) && shape.default_queues != 0 {
            let depth = present.depth;
            self.shape
                .store(TagSetShape { depth, ..shape }.to_bits(), Relaxed);
            // SAFETY: The set is allocated by the type invariant.
            // CAST: It is the sum of three `u16`.
            unsafe {
                bindings::blk_mq_update_nr_hw_queues(self.set.get(), shape.queues() as c_int)
            };
        }
    }

    /// Whether there is a poll queue.
    pub(super) fn can_poll(&self) -> bool {
        // SAFETY: The set is allocated by the type invariant.
        unsafe { bindings::ext_blk_mq_has_poll_queues(self.set.get()) }
    }

    /// The CPUs that submit to hardware queue `index`.
    pub fn cpus_of(&self, index: u32) -> impl Iterator<Item = u32> + use<'_, T> {
        let set = self.set.get();
        // SAFETY: The set is allocated by the type invariant, and the helper checks the CPU.
        cpu_numbers().filter(move |cpu| unsafe { bindings::ext_blk_mq_maps(set, *cpu, index) })
    }

    /// Changes where requests go, and waits for the callbacks that use the old route.
    pub fn route_to(&self, route: Option<Arc<T::Route>>) {
        if let Some(_old) = self.route.swap(route) {
            self.wait_for_submitters();
        }
    }

    /// Waits for the callbacks that are running now.
    pub fn wait_for_submitters(&self) {
        // SAFETY: The set is allocated by the type invariant.
        unsafe { bindings::blk_mq_wait_quiesce_done(self.set.get()) };
    }

    /// Looks for completions on hardware queue `index`, and tells whether there may have been some.
    pub(super) fn poll_queue(&self, index: usize) -> bool {
        // SAFETY: The set is allocated, and `route_to` waits for the SRCU section that this enters.
        unsafe {
            let section = bindings::ext_blk_mq_dispatch_lock(self.set.get());
            // With no route the requests have ended or failed over, which the poller should see.
            let route = self.route.borrow();
            let found = route.is_none_or(|route| T::poll(&route, index));
            bindings::ext_blk_mq_dispatch_unlock(self.set.get(), section);
            found
        }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::blk_mq_tag_set {
        self.set.get()
    }

    /// Runs `f` with the route and the index of `context`.
    ///
    /// # Safety
    ///
    /// `context` must belong to a `TagSet<T>`, whose SRCU section the caller must be in, as its
    /// dispatch callbacks are.
    #[inline]
    unsafe fn dispatch(
        context: *mut bindings::blk_mq_hw_ctx,
        f: impl FnOnce(Option<&T::Route>, usize),
    ) {
        // SAFETY: The driver data is `Self` by the type invariant. `route_to` waits for the
        // SRCU section.
        let (route, index) = unsafe {
            let this = &*(*(*(*context).queue).tag_set).driver_data.cast::<Self>();
            (this.route.borrow(), (*context).queue_num)
        };
        f(route.as_deref(), index as usize);
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `TagSet<T>`.
    unsafe extern "C" fn queue_one(
        context: *mut bindings::blk_mq_hw_ctx,
        data: *const bindings::blk_mq_queue_data,
    ) -> bindings::blk_status_t {
        // SAFETY: This is a dispatch callback, and the request is ours because it returns OK.
        unsafe {
            let (requests, last) = (Batch::new((*data).rq, 1), (*data).last);
            Self::dispatch(context, |route, index| {
                T::submit(route, index, requests, last)
            });
        }
        bindings::BLK_STS_OK
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `TagSet<T>`.
    unsafe extern "C" fn queue_many(list: *mut bindings::rq_list) {
        // SAFETY: The list is lent to us alone, and the requests that we take off it are ours.
        let mut rest = unsafe { mem::take(&mut *list) }.head;
        while !rest.is_null() {
            // SAFETY: `rest` heads a list of requests that we own, and this is a dispatch callback.
            unsafe {
                let context = (*rest).mq_hctx;
                let requests = Batch::take_same_queue(&mut rest);
                Self::dispatch(context, |route, index| {
                    T::submit(route, index, requests, true)
                });
            }
        }
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `TagSet<T>`.
    unsafe extern "C" fn commit(context: *mut bindings::blk_mq_hw_ctx) {
        let commit = |route: Option<&T::Route>, index| {
            if let Some(route) = route {
                T::commit(route, index);
            }
        };
        // SAFETY: This is a dispatch callback.
        unsafe { Self::dispatch(context, commit) };
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `TagSet<T>`.
    unsafe extern "C" fn poll(
        context: *mut bindings::blk_mq_hw_ctx,
        _batch: *mut bindings::io_comp_batch,
    ) -> c_int {
        // SAFETY: The block layer holds the queue, and so the set, whose driver data is `Self`.
        let (this, index) = unsafe {
            let this = &*(*(*(*context).queue).tag_set).driver_data.cast::<Self>();
            (this, (*context).queue_num)
        };
        // On 0 `blk_hctx_poll` would spin here, though another CPU may have ended the poller's
        // request, or another poller been told of it. Below 0 the poller looks for itself.
        if this.poll_queue(index as usize) {
            1
        } else {
            -1
        }
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `TagSet<T>`.
    unsafe extern "C" fn timed_out(request: *mut bindings::request) {
        // SAFETY: The block layer holds the request and its queue during the call.
        let path = unsafe { PathPrivate::<T>::of(request) };
        T::timed_out(&path.data, RequestId(request.addr()));
    }

    /// # Safety
    ///
    /// Only the block layer may call this, for a `TagSet<T>`.
    unsafe extern "C" fn map_queues(set: *mut bindings::blk_mq_tag_set) {
        // SAFETY: The set is lent to us alone and its maps in use are allocated. `shape` is
        // initialised before the set is.
        unsafe {
            let shape = &(*(*set).driver_data.cast::<Self>()).shape;
            let shape = TagSetShape::from_bits(shape.load(Relaxed));
            let mut offset = 0;
            for (kind, count) in (0..(*set).nr_maps as usize).zip(shape.by_type()) {
                let map = &raw mut (*set).map[kind];
                // `blk_mq_alloc_tag_set` may have lowered `nr_hw_queues`.
                (*map).nr_queues = count.min((*set).nr_hw_queues - offset);
                (*map).queue_offset = offset;
                offset += (*map).nr_queues;
                if (*map).nr_queues != 0 {
                    bindings::blk_mq_map_queues(map);
                }
            }
        }
    }
}

#[pinned_drop]
impl<T: PathOperations> PinnedDrop for TagSet<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The set is allocated. It has no disks, as each holds a reference to `self`.
        unsafe { bindings::blk_mq_free_tag_set(self.set.get()) };
    }
}
