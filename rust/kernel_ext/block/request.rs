// SPDX-License-Identifier: GPL-2.0

//! Requests, from their start to their one end.
//!
//! Requests end inside an RCU section. A file system whose `bi_end_io` finds itself in a sleepable
//! context does its completion work there, and could then wait in reclaim for a lock that our
//! caller holds.

use super::{
    bio::{
        HeadOperations,
        TRY_AGAIN, //
    },
    clone::{
        is_clone,
        original_of,
        BioClone, //
    },
    discard::Discarded,
    gendisk::SECTOR_SHIFT,
    head::HeadDisk,
    integrity::{
        Metadata,
        MismatchedMetadata, //
    },
    operation::{
        Failure,
        Operation,
        PriorityClass, //
    },
    pages::{
        Cursor,
        Sink,
        Source, //
    },
    requeue::Stolen,
    sectors::{
        changed_by,
        Openers, //
    },
    zoned::ZoneOperation, //
};
use crate::{
    bindings,
    uring::Answer, //
};
use core::{
    cell::Cell,
    marker::PhantomData,
    mem::{
        self,
        ManuallyDrop, //
    },
    ops::Range,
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
            AtomicFlag,
            Relaxed, //
        },
        rcu,
        Arc, //
    },
};

/// The driver of a set of [`PathDisk`](super::PathDisk)s.
pub trait PathOperations: Sized + 'static {
    /// The driver of the disks above.
    type Head: HeadOperations;
    /// The data of each disk.
    type Disk: Send + Sync;
    /// Where requests go. See [`TagSet::route_to`](super::TagSet::route_to).
    type Route: Send + Sync;
    /// The data of each request, which it keeps when it is requeued.
    type RequestData: Copy + Default + Send;
    /// The data of each [`Passthrough`](super::Passthrough) request.
    type PassthruData: PassthruData;

    /// Takes requests for hardware queue `index`. If not `last`, more will follow or
    /// [`commit`](Self::commit) will be called. May sleep, but runs in reclaim.
    fn submit(route: Option<&Self::Route>, index: usize, requests: Batch<'_, Self>, last: bool);

    /// `commit_rqs`: sends the requests that were submitted without `last`. May sleep, but runs in
    /// reclaim.
    fn commit(route: &Self::Route, index: usize);

    /// Looks for completions on a polled queue, and tells whether there may have been some. Must
    /// not sleep.
    fn poll(route: &Self::Route, index: usize) -> bool;

    /// Reports that a request is overdue. It stays with its owner, who may be ending it at this
    /// moment, and is reported again after another timeout. No other request has its identity
    /// until this returns. May sleep.
    fn timed_out(disk: &Self::Disk, request: RequestId);
}

/// Tells a request from all others that exist at the same time. It gives no access to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RequestId(pub(super) usize);

/// What a driver keeps with a passthrough request.
pub trait PassthruData: Send {
    /// Gives the result for the caller, after the request has ended. May sleep.
    fn conclude(self) -> Result<Answer>;
}

/// The `queuedata` of a path disk, which its requests can reach.
pub(super) struct PathPrivate<T: PathOperations> {
    pub(super) data: Arc<T::Disk>,
    pub(super) head: Arc<HeadDisk<T::Head>>,
    /// Whether a bio from this disk's `bio_split` pool was ever stolen. The pool must outlive it.
    pub(super) split_bio_stolen: AtomicFlag,
}

impl<T: PathOperations> PathPrivate<T> {
    /// # Safety
    ///
    /// `request` must be on a `PathDisk<T>` and hold its queue throughout `'a`.
    #[inline]
    pub(super) unsafe fn of<'a>(request: *mut bindings::request) -> &'a Self {
        // SAFETY: The queue data is a `PathPrivate<T>`, freed only after the queue has drained.
        unsafe { &*(*(*request).q).queuedata.cast() }
    }
}

/// The driver's part of each `struct request`, as `blk_mq_rq_to_pdu` gives it.
pub(super) struct Private<T: PathOperations> {
    cursor: Cell<Cursor>,
    /// What `bdev_start_io_acct` gave for the head disk, if its `iostats` is on.
    counted_since: Option<usize>,
    data: T::RequestData,
}

impl<T: PathOperations> Private<T> {
    /// Prepares a request that no statistics of the head disk are to count.
    ///
    /// # Safety
    ///
    /// The caller must own `raw`, which it has just allocated on a `PathDisk<T>`.
    pub(super) unsafe fn init_uncounted(raw: *mut bindings::request) {
        // SAFETY: The request is ours, and the tag set made room for a `Private<T>` after it.
        unsafe {
            (*raw).rq_flags |= bindings::RQF_DONTPREP;
            raw.add(1).cast::<Self>().write(Self {
                cursor: Cell::new(Cursor::UNSET),
                counted_since: None,
                data: Default::default(),
            });
        }
    }
}

/// A started request. There is one such value for each, and no way to look it up by its tag.
///
/// # Invariants
///
/// The request is in flight on a `PathDisk<T>`, we own it, and its `Private<T>` is initialised.
#[must_use = "a request must be completed, failed, requeued or stolen from"]
pub struct Request<T: PathOperations>(NonNull<bindings::request>, PhantomData<T>);

// SAFETY: A request may be ended on any thread; its data is `Send` and its disk's is `Sync`.
unsafe impl<T: PathOperations> Send for Request<T> {}

impl<T: PathOperations> Request<T> {
    /// # Safety
    ///
    /// The caller must own `raw`, which a `PathDisk<T>` has just dispatched.
    #[inline]
    unsafe fn start(raw: *mut bindings::request) -> Self {
        // SAFETY: The request is ours, and the tag set made room for a `Private<T>` after it. The
        // block layer clears `RQF_DONTPREP` for each new use of a request but not on a requeue.
        unsafe {
            if (*raw).rq_flags & bindings::RQF_DONTPREP == 0 {
                (*raw).rq_flags |= bindings::RQF_DONTPREP;
                let head = PathPrivate::<T>::of(raw).head.as_raw();
                let counted = (*(*head).queue).limits.features & bindings::BLK_FEAT_IO_STAT != 0;
                let op = (*raw).cmd_flags & bindings::REQ_OP_MASK;
                raw.add(1).cast::<Private<T>>().write(Private {
                    cursor: Cell::new(Cursor::UNSET),
                    counted_since: counted.then(|| {
                        bindings::bdev_start_io_acct((*head).part0, op, bindings::ext_jiffies())
                    }),
                    data: Default::default(),
                });
            }
            bindings::blk_mq_start_request(raw);
            // INVARIANT: Established above.
            Self(NonNull::new_unchecked(raw), PhantomData)
        }
    }

    #[inline]
    fn private(&self) -> *mut Private<T> {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    #[inline]
    fn path(&self) -> &PathPrivate<T> {
        // SAFETY: The request holds its queue until it ends, which ends the borrow.
        unsafe { PathPrivate::of(self.0.as_ptr()) }
    }

    /// See [`PathOperations::timed_out`].
    pub fn id(&self) -> RequestId {
        RequestId(self.0.as_ptr().addr())
    }

    /// The data of the request's disk.
    #[inline]
    pub fn disk(&self) -> &Arc<T::Disk> {
        &self.path().data
    }

    /// The request's own data.
    #[inline]
    pub fn data(&self) -> T::RequestData {
        // SAFETY: It is initialised and ours by the type invariant.
        unsafe { (*self.private()).data }
    }

    /// Changes the request's own data.
    #[inline]
    pub fn set_data(&mut self, data: T::RequestData) {
        // SAFETY: It is ours by the type invariant.
        unsafe { (*self.private()).data = data };
    }

    /// What to do.
    #[inline]
    pub fn operation(&self) -> Operation {
        // SAFETY: We own the request.
        let flags = unsafe { (*self.0.as_ptr()).cmd_flags };
        match flags & bindings::REQ_OP_MASK {
            bindings::REQ_OP_READ | bindings::REQ_OP_DRV_IN => Operation::Read,
            bindings::REQ_OP_WRITE | bindings::REQ_OP_DRV_OUT => Operation::Write {
                force_unit_access: flags & bindings::REQ_FUA != 0,
            },
            bindings::REQ_OP_ZONE_APPEND => Operation::Append {
                force_unit_access: flags & bindings::REQ_FUA != 0,
            },
            bindings::REQ_OP_FLUSH => Operation::Flush,
            bindings::REQ_OP_DISCARD => Operation::Discard,
            bindings::REQ_OP_WRITE_ZEROES if self.bytes() == 0 => self.zone_operation(),
            bindings::REQ_OP_WRITE_ZEROES => Operation::WriteZeroes {
                may_unmap: flags & bindings::REQ_NOUNMAP == 0,
            },
            _ => Operation::Other,
        }
    }

    /// The zone management that a zero-length `REQ_OP_WRITE_ZEROES` stands for.
    #[inline]
    fn zone_operation(&self) -> Operation {
        // SAFETY: We own the request. Its bio is empty, and so is not a split. A `BioClone`'s
        // original outlives its clone.
        let flags = unsafe { (*original_of((*self.as_raw()).bio)).bi_opf };
        ZoneOperation::from_flags(flags).map_or(Operation::Other, Operation::Zone)
    }

    /// Like [`Bio::changed_sectors`](super::Bio::changed_sectors). A passthrough request may change
    /// any. For a discard this includes the gaps between its [ranges](Self::discarded).
    pub fn changed_sectors(&self) -> Range<u64> {
        let flags = match self.operation() {
            _ if self.is_passthrough() => return 0..u64::MAX,
            Operation::Discard => return self.discarded().span(),
            Operation::Zone(ZoneOperation::ResetAll) => bindings::REQ_OP_ZONE_RESET_ALL,
            // SAFETY: We own the request.
            _ => unsafe { (*self.as_raw()).cmd_flags },
        };
        let zones = self.path().head.private().zoned.as_deref();
        changed_by(flags, (self.sector(), self.bytes()), zones)
    }

    /// The ranges of a discard. Other requests have none.
    #[inline]
    pub fn discarded(&self) -> Discarded<'_> {
        // SAFETY: We own the request, and its bios stay as they are while it is borrowed.
        unsafe { Discarded::starting_at((*self.as_raw()).bio) }
    }

    /// Whether its disk takes these ranges in one discard. When an I/O scheduler joins two requests,
    /// `req_attempt_discard_merge` counts only the first bio of the second.
    pub fn fits_discard_limits(&self) -> bool {
        // SAFETY: The request holds its queue, whose limits change only while it has none.
        let (ranges, sectors) = unsafe {
            let limits = &raw const (*(*self.as_raw()).q).limits;
            (
                (*limits).max_discard_segments,
                (*limits).max_hw_discard_sectors,
            )
        };
        self.discarded().fit(ranges, sectors)
    }

    /// Those who have its head disk open.
    pub fn openers(&self) -> Openers<'_> {
        // SAFETY: The request holds its path disk, which holds the head disk.
        unsafe { Openers::of(self.path().head.as_raw()) }
    }

    /// Tells the submitter of an append where its data starts.
    pub fn set_appended_at(&mut self, sector: u64) {
        if matches!(self.operation(), Operation::Append { .. }) {
            // SAFETY: We own the request. An append has no write plug to be looked up by this.
            unsafe { (*self.as_raw()).__sector = sector };
        }
    }

    /// Whether it has [`metadata`](Self::metadata).
    #[inline]
    pub fn has_metadata(&self) -> bool {
        // SAFETY: We own the request.
        unsafe { (*self.as_raw()).cmd_flags & bindings::REQ_INTEGRITY != 0 }
    }

    /// The metadata of a read or a write, if it has any.
    pub fn metadata(&self) -> Result<Option<Metadata>, MismatchedMetadata> {
        if !self.has_metadata() {
            return Ok(None);
        }
        // SAFETY: We own the request.
        unsafe { Metadata::of(self.as_raw(), self.block_size()) }
    }

    /// Whether it is a write that must not be torn.
    #[inline]
    pub fn is_atomic(&self) -> bool {
        // SAFETY: We own the request.
        unsafe { (*self.as_raw()).cmd_flags & bindings::REQ_ATOMIC != 0 }
    }

    /// Whether its disk writes this range atomically. The block layer does not look at the boundary
    /// for a write from within one page.
    pub fn fits_atomic_limits(&self) -> bool {
        // SAFETY: The request holds its queue, whose limits change only while it has none.
        let (most, boundary) = unsafe {
            let limits = &raw const (*(*self.as_raw()).q).limits;
            (
                (*limits).atomic_write_max_sectors,
                (*limits).atomic_write_boundary_sectors,
            )
        };
        let sectors = self.bytes() >> SECTOR_SHIFT;
        let offset = self.sector().checked_rem(boundary.into());
        sectors <= most
            && offset.is_none_or(|offset| offset + u64::from(sectors) <= boundary.into())
    }

    /// How urgent it is. The block layer merges only bios of one priority.
    #[inline]
    pub fn priority_class(&self) -> PriorityClass {
        // SAFETY: We own the request, and so its bios.
        let priority = unsafe {
            let bio = (*self.0.as_ptr()).bio;
            if bio.is_null() {
                0
            } else {
                (*bio).bi_ioprio
            }
        };
        match u32::from(priority) >> bindings::IOPRIO_CLASS_SHIFT {
            bindings::IOPRIO_CLASS_RT => PriorityClass::RealTime,
            bindings::IOPRIO_CLASS_IDLE => PriorityClass::Idle,
            _ => PriorityClass::BestEffort,
        }
    }

    /// Whether its submitter polls for it.
    #[inline]
    pub fn is_polled(&self) -> bool {
        // SAFETY: We own the request.
        unsafe { (*self.as_raw()).cmd_flags & bindings::REQ_POLLED != 0 }
    }

    /// Whether its submitter wants no long recovery from a medium error, as for any read-ahead.
    #[inline]
    pub fn is_failfast(&self) -> bool {
        const FAILFAST: u32 = bindings::REQ_FAILFAST_DEV | bindings::REQ_RAHEAD;
        // SAFETY: We own the request.
        unsafe { (*self.as_raw()).cmd_flags & FAILFAST != 0 }
    }

    /// Whether nobody has asked for its data yet.
    #[inline]
    pub fn is_read_ahead(&self) -> bool {
        // SAFETY: We own the request.
        unsafe { (*self.as_raw()).cmd_flags & bindings::REQ_RAHEAD != 0 }
    }

    /// The write stream, from 1, or 0 for none. The block layer merges only bios of one stream.
    #[inline]
    pub fn write_stream(&self) -> u8 {
        // SAFETY: We own the request, and so its bios.
        unsafe {
            let bio = (*self.as_raw()).bio;
            if bio.is_null() {
                0
            } else {
                (*bio).bi_write_stream
            }
        }
    }

    /// Whether others are likely to wait for it: it is part of a flush, or file system metadata.
    #[inline]
    pub fn is_urgent(&self) -> bool {
        const URGENT: u32 =
            bindings::REQ_PREFLUSH | bindings::REQ_FUA | bindings::REQ_META | bindings::REQ_PRIO;
        // SAFETY: We own the request.
        unsafe { (*self.as_raw()).cmd_flags & URGENT != 0 }
    }

    /// Whether it has a [`passthru`](Self::passthru). It then has no range, and any number of
    /// bytes.
    #[inline]
    pub fn is_passthrough(&self) -> bool {
        // SAFETY: We own the request.
        let flags = unsafe { (*self.0.as_ptr()).cmd_flags };
        matches!(
            flags & bindings::REQ_OP_MASK,
            bindings::REQ_OP_DRV_IN | bindings::REQ_OP_DRV_OUT
        )
    }

    /// The first sector of the range.
    #[inline]
    pub fn sector(&self) -> u64 {
        // SAFETY: We own the request.
        unsafe { (*self.0.as_ptr()).__sector }
    }

    /// The length of the range, in bytes.
    #[inline]
    pub fn bytes(&self) -> u32 {
        // SAFETY: We own the request.
        unsafe { (*self.0.as_ptr()).__data_len }
    }

    /// The request's number among those in flight on its hardware queue.
    #[inline]
    pub fn tag(&self) -> i32 {
        // SAFETY: We own the request.
        unsafe { (*self.0.as_ptr()).tag }
    }

    /// The [`uptime_ns`](crate::system::uptime_ns) at which the block layer made the request. It
    /// notes that for every flush, and for the rest while the disk's `iostats` is on.
    #[inline]
    pub fn start_time_ns(&self) -> Option<u64> {
        // SAFETY: We own the request.
        let (flags, time) = unsafe { ((*self.as_raw()).rq_flags, (*self.as_raw()).start_time_ns) };
        (flags & bindings::RQF_IO_STAT != 0 || self.operation() == Operation::Flush).then_some(time)
    }

    /// Whether it serves a [`RequeuedBio`](super::RequeuedBio), as every flush does.
    #[inline]
    pub fn is_requeued(&self) -> bool {
        // SAFETY: We own the request, and so its bios.
        unsafe { (*self.as_raw()).bio.is_null() || is_clone((*self.as_raw()).bio) }
    }

    /// As [`start_time_ns`](Self::start_time_ns), unless one of its bios is known to have been
    /// submitted to the head disk earlier.
    pub fn submitted_ns(&self) -> Option<u64> {
        let mut oldest = self.start_time_ns();
        // SAFETY: We own the request, and so its bios. One from the disk's `bio_split` is chained
        // through `bi_private` to a parent that outlives it. A clone without a pool is no split,
        // and so is that of a `BioClone`, whose time does not change while it is in flight.
        unsafe {
            let splits = &raw mut (*(*(*self.as_raw()).q).disk).bio_split;
            let mut bio = (*self.as_raw()).bio;
            while !bio.is_null() {
                let mut whole = bio;
                while is_clone(whole) && (*whole).bi_pool == splits {
                    whole = (*whole).bi_private.cast();
                }
                if is_clone(whole) && (*whole).bi_pool.is_null() {
                    let time = (*whole.cast::<BioClone>()).submitted_ns;
                    oldest = Some(time.min(oldest.unwrap_or(time)));
                }
                bio = (*bio).bi_next;
            }
        }
        oldest
    }

    /// The block size that the range is aligned to, which cannot change while the request exists.
    #[inline]
    pub fn block_size(&self) -> u32 {
        // SAFETY: The request holds its queue, whose limits change only while it has none.
        unsafe { (*(*self.0.as_ptr()).q).limits.logical_block_size }
    }

    /// Whether it has pages of another PCI device although its disk takes none. The head disk may
    /// have accepted them while it had only paths with `BLK_FEAT_PCI_P2PDMA`.
    #[inline]
    pub fn has_refused_peer_pages(&self) -> bool {
        cfg!(CONFIG_PCI_P2PDMA)
            // SAFETY: We own the request.
            && unsafe { bindings::ext_blk_rq_has_refused_p2p_pages(self.as_raw()) }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::request {
        self.0.as_ptr()
    }

    /// The pages of a write.
    #[inline]
    pub fn source(&self) -> Option<Source<'_>> {
        let is_write = matches!(
            self.operation(),
            Operation::Write { .. } | Operation::Append { .. }
        );
        // SAFETY: The request is a write, and the borrow keeps it from ending.
        is_write.then(|| unsafe { Source::new(self.0.as_ptr(), &(*self.private()).cursor) })
    }

    /// The pages of a read.
    #[inline]
    pub fn sink(&mut self) -> Option<Sink<'_>> {
        let is_read = self.operation() == Operation::Read;
        // SAFETY: The request is a read, and the borrow keeps it from ending.
        is_read.then(|| unsafe { Sink::new(self.0.as_ptr(), &(*self.private()).cursor) })
    }

    /// Closes the head disk's statistics and gives up ownership.
    #[inline]
    pub(super) fn into_raw(self) -> *mut bindings::request {
        let this = ManuallyDrop::new(self);
        let raw = this.0.as_ptr();
        // SAFETY: We still own the request, and its disk holds the head disk.
        unsafe {
            if let Some(since) = (*this.private()).counted_since {
                let head = (*this.path().head.as_raw()).part0;
                let op = (*raw).cmd_flags & bindings::REQ_OP_MASK;
                bindings::bdev_end_io_acct(head, op, this.bytes() >> SECTOR_SHIFT, since);
            }
        }
        raw
    }

    fn end(self, status: bindings::blk_status_t) {
        let _atomic = rcu::read_lock();
        // SAFETY: The request is in flight, and this was its only owner.
        unsafe { bindings::blk_mq_end_request(self.into_raw(), status) };
    }

    /// Ends the request with an error. Any context.
    pub fn fail(self, failure: Failure) {
        self.end(failure as bindings::blk_status_t);
    }

    /// Has the request submitted again on the same disk. Any context.
    ///
    /// A queue has one `requeue_work`, so the first call sets the delay for the later ones too.
    pub fn requeue(self, delay: Duration) {
        let raw = ManuallyDrop::new(self).0.as_ptr();
        let millis = usize::try_from(delay.as_millis()).unwrap_or(usize::MAX);
        // SAFETY: The request is in flight, and this was its only owner.
        unsafe { bindings::ext_blk_mq_requeue_in(raw, millis) };
    }

    /// Ends the request but not its I/O, which can then go to another disk. Any context.
    ///
    /// A flush request has no bios. It ends with `BLK_STS_TRANSPORT`, so the clones that waited for
    /// it return to the head disk at once. A passthrough request just ends.
    pub fn steal(self) -> Stolen<T::Head> {
        if self.operation() == Operation::Flush || self.is_passthrough() {
            self.end(TRY_AGAIN);
            return Stolen::default();
        }
        let path = self.path();
        // SAFETY: We own the request, and a path disk gets bios only from its head disk.
        let (bios, any_split) = unsafe {
            Stolen::from_request(self.0.as_ptr(), path.head.as_raw(), self.start_time_ns())
        };
        if any_split {
            path.split_bio_stolen.store(true, Relaxed);
        }
        self.end(bindings::BLK_STS_OK);
        bios
    }
}

impl<T: PathOperations> Drop for Request<T> {
    fn drop(&mut self) {
        pr_crit!("a request was dropped without an end\n");
        // INVARIANT: Ownership moves from `self`, which is not used again.
        Self(self.0, PhantomData).fail(Failure::Io);
    }
}

/// Requests for one hardware queue, each started as it is taken.
///
/// # Invariants
///
/// We own `remaining` dispatched requests, linked from `next`.
pub struct Batch<'a, T: PathOperations> {
    next: *mut bindings::request,
    remaining: usize,
    _callback: PhantomData<&'a T>,
}

impl<T: PathOperations> Batch<'_, T> {
    /// # Safety
    ///
    /// The arguments must fit the type invariant, for a `PathDisk<T>`.
    #[inline]
    pub(super) unsafe fn new(first: *mut bindings::request, count: usize) -> Self {
        Self {
            next: first,
            remaining: count,
            _callback: PhantomData,
        }
    }

    /// Takes from `list` the requests that are for the same hardware queue as its first.
    ///
    /// # Safety
    ///
    /// `list` must head a null-terminated list of dispatched requests of a `PathDisk<T>`, which
    /// the caller owns.
    #[inline]
    pub(super) unsafe fn take_same_queue(list: &mut *mut bindings::request) -> Self {
        let first = mem::replace(list, ptr::null_mut());
        // SAFETY: Every request is ours, and is appended to exactly one of the two lists.
        unsafe {
            let link =
                |request: *mut bindings::request| &raw mut (*request).__bindgen_anon_1.rq_next;
            let (mut same, mut others) = (link(first), ptr::from_mut(list));
            let (mut request, mut count) = (*same, 1);
            while !request.is_null() {
                let is_same = (*request).mq_hctx == (*first).mq_hctx;
                let tail = if is_same { &mut same } else { &mut others };
                **tail = request;
                *tail = link(request);
                count += usize::from(is_same);
                request = *link(request);
            }
            *others = ptr::null_mut();
            Self::new(first, count)
        }
    }
}

impl<T: PathOperations> Iterator for Batch<'_, T> {
    type Item = Request<T>;

    #[inline]
    fn next(&mut self) -> Option<Request<T>> {
        self.remaining = self.remaining.checked_sub(1)?;
        let request = self.next;
        // SAFETY: The request is ours by the type invariant. Its link is used only if more remain.
        unsafe {
            self.next = (*request).__bindgen_anon_1.rq_next;
            Some(Request::start(request))
        }
    }
}

impl<T: PathOperations> Drop for Batch<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.for_each(drop);
    }
}
