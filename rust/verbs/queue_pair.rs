// SPDX-License-Identifier: GPL-2.0

//! A queue pair, with its completion queue and its memory.

use std::ffi::{c_int, CStr};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::{io, ptr};

use rustix::io::ioctl_fionbio;

use crate::cm::Endpoint;
use crate::memory::Memory;
use crate::{bindings as c, check_code, check_errno, Owned, Remote};

/// The most work requests on the send queue.
pub(crate) const SEND_DEPTH: usize = 256;

/// The size of the memory that the send queue works on.
pub(crate) const STAGING_SIZE: usize = 1 << 20;

/// In a work request's ID: it is a receive, and the rest is the buffer's index.
const RECEIVE: u64 = 1 << 63;

const POLL_BATCH: usize = 32;

/// siw takes a message of one element and at most this size with `copy_from_user`. If its own
/// thread gets there before our system call has returned, that fails and ends the connection.
const SIW_SHORT_MESSAGE: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Send { invalidate: Option<u32> },
    Write(Remote),
    Read(Remote),
}

/// A work request for the send queue.
pub(crate) struct Work {
    /// A number below 2^63.
    pub(crate) id: u64,
    pub(crate) verb: Verb,
    pub(crate) staged: Range<usize>,
}

impl Work {
    /// Its memory, as two ranges of which only the second can be empty while the other is not.
    fn parts(&self) -> [Range<usize>; 2] {
        let (Range { start, end }, length) = (self.staged.clone(), self.staged.len());
        let must_split = length <= SIW_SHORT_MESSAGE && !matches!(self.verb, Verb::Read(_));
        let middle = if must_split { end - length / 2 } else { end };
        [start..middle, middle..end]
    }
}

pub(crate) enum Done {
    Received(Vec<u8>),
    /// The [`Work`] with this ID.
    Work(u64),
    /// The connection has ended, so a request was discarded.
    Flushed,
    Failed(String),
}

/// Signals that a completion queue has entries.
pub(crate) struct CompletionChannel(Owned<c::ibv_comp_channel>);

impl CompletionChannel {
    /// # Safety
    ///
    /// `endpoint` must have a device, and outlive the result.
    pub(crate) unsafe fn new(endpoint: &Endpoint) -> io::Result<Self> {
        // SAFETY: The endpoint keeps its device open for longer than the new channel lives.
        let channel = Self(unsafe {
            let channel = c::ibv_create_comp_channel((*endpoint.as_ptr()).verbs);
            Owned::new(channel, c::ibv_destroy_comp_channel)
        }?);
        ioctl_fionbio(channel.fd(), true)?;
        Ok(channel)
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: The channel is valid, and keeps its descriptor open while it is borrowed.
        unsafe { BorrowedFd::borrow_raw((*self.0.as_ptr()).fd) }
    }
}

/// # Invariants
///
/// `id` has a queue pair, whose work requests name only `staging` and `inbox`. Every event of
/// `completions` has been acknowledged.
pub(crate) struct QueuePair {
    // Dropped in this order: each needs those after it. Dropping `id` frees only its queue pair.
    id: Owned<c::rdma_cm_id>,
    pub(crate) staging: Memory,
    inbox: Memory,
    completions: Owned<c::ibv_cq>,
    _domain: Owned<c::ibv_pd>,
    message_size: usize,
    /// Receive buffers that are not posted.
    idle: Vec<usize>,
    /// The most RDMA Reads that the device can have open on it.
    pub(crate) read_depth: u8,
}

unsafe extern "C" fn destroy_queue_pair(id: *mut c::rdma_cm_id) -> c_int {
    // SAFETY: Only `Owned` calls this, once, with an identifier that has a queue pair.
    unsafe { c::rdma_destroy_qp(id) };
    0
}

impl QueuePair {
    /// Creates it, with `receives` buffers of `message_size` bytes posted.
    ///
    /// # Safety
    ///
    /// `endpoint` must have a device and no queue pair, and `channel` must have been made from it.
    /// Both must outlive the result.
    pub(crate) unsafe fn new(
        endpoint: &Endpoint,
        channel: &CompletionChannel,
        receives: u16,
        message_size: u32,
    ) -> io::Result<Self> {
        let id = endpoint.as_ptr();
        let mut limits = c::ibv_device_attr::default();
        // SAFETY: The identifier is valid and has a device, which it keeps open.
        let (context, transport) =
            unsafe { ((*id).verbs, (*(*(*id).verbs).device).transport_type) };
        // SAFETY: The context is valid, and `limits` can be written.
        check_code(unsafe { c::ibv_query_device(context, &mut limits) })?;

        // SAFETY: The context is valid, and outlives the new domain.
        let domain = unsafe { Owned::new(c::ibv_alloc_pd(context), c::ibv_dealloc_pd) }?;
        let entries = SEND_DEPTH as c_int + c_int::from(receives);
        // SAFETY: The context and its channel are valid, and outlive the new queue.
        let completions = unsafe {
            let queue = c::ibv_create_cq(context, entries, ptr::null_mut(), channel.0.as_ptr(), 0);
            Owned::new(queue, c::ibv_destroy_cq)
        }?;

        // On iWARP the answer to an RDMA Read arrives as a remote write.
        let staging_access = match transport {
            c::IBV_TRANSPORT_IWARP => c::IBV_ACCESS_LOCAL_WRITE | c::IBV_ACCESS_REMOTE_WRITE,
            _ => c::IBV_ACCESS_LOCAL_WRITE,
        };
        let message_size = message_size as usize;
        let inbox_size = message_size.saturating_mul(receives.into());
        // SAFETY: The domain is valid, and is dropped later both here and in `Self`.
        let (staging, inbox) = unsafe {
            (
                Memory::new(domain.as_ptr(), STAGING_SIZE, staging_access)?,
                Memory::new(domain.as_ptr(), inbox_size, c::IBV_ACCESS_LOCAL_WRITE)?,
            )
        };

        let mut attributes = c::ibv_qp_init_attr {
            send_cq: completions.as_ptr(),
            recv_cq: completions.as_ptr(),
            cap: c::ibv_qp_cap {
                max_send_wr: SEND_DEPTH as u32,
                max_recv_wr: receives.into(),
                max_send_sge: 2,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: c::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: All are valid and on one device, and the identifier has no queue pair yet.
        check_errno(unsafe { c::rdma_create_qp(id, domain.as_ptr(), &mut attributes) })?;
        let mut pair = Self {
            // SAFETY: The queue pair is new, and `Self` drops it first.
            id: unsafe { Owned::new(id, destroy_queue_pair) }?,
            staging,
            inbox,
            completions,
            _domain: domain,
            message_size,
            idle: (0..receives.into()).collect(),
            read_depth: limits.max_qp_init_rd_atom.try_into().unwrap_or(u8::MAX),
        };
        pair.post_receives()?;
        pair.arm()?;
        Ok(pair)
    }

    /// Returns the provider's functions, which the header calls from inline ones.
    fn operations(&self) -> &c::ibv_context_ops {
        // SAFETY: The context outlives the queue, and its table never changes once it is open.
        unsafe { &(*(*self.completions.as_ptr()).context).ops }
    }

    fn arm(&mut self) -> io::Result<()> {
        let notify = self
            .operations()
            .req_notify_cq
            .ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: The queue is valid, and the function is its provider's.
        check_code(unsafe { notify(self.completions.as_ptr(), 0) })
    }

    /// Takes the channel's signal, if there is one, and asks for the next.
    pub(crate) fn rearm(&mut self) -> io::Result<()> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: The queue and its channel are valid, and both results can be written.
        let result = unsafe {
            let channel = (*self.completions.as_ptr()).channel;
            c::ibv_get_cq_event(channel, &mut queue, &mut context)
        };
        match check_errno(result) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return self.arm(),
            result => result?,
        }
        // SAFETY: One event was just taken for this queue.
        unsafe { c::ibv_ack_cq_events(queue, 1) };
        self.arm()
    }

    /// Posts every buffer whose message has been taken.
    pub(crate) fn post_receives(&mut self) -> io::Result<()> {
        if self.idle.is_empty() {
            return Ok(());
        }
        let post = self
            .operations()
            .post_recv
            .ok_or(io::ErrorKind::Unsupported)?;
        let size = self.message_size;
        let entry = |index: usize| {
            let request = c::ibv_recv_wr {
                wr_id: RECEIVE | index as u64,
                num_sge: 1,
                ..Default::default()
            };
            (
                request,
                self.inbox.element(index * size..(index + 1) * size),
            )
        };
        let mut chain: Vec<_> = self.idle.drain(..).map(entry).collect();
        let mut first = ptr::null_mut();
        for (request, element) in chain.iter_mut().rev() {
            (request.next, request.sg_list) = (first, element);
            first = request;
        }
        // SAFETY: The queue pair is valid. The chain lives through the call, and names only memory
        // that outlives the queue pair.
        check_code(unsafe { post((*self.id.as_ptr()).qp, first, &mut ptr::null_mut()) })
    }

    /// Posts `works` as one chain.
    pub(crate) fn post(&mut self, works: &[Work]) -> io::Result<()> {
        if works.is_empty() {
            return Ok(());
        }
        let post = self
            .operations()
            .post_send
            .ok_or(io::ErrorKind::Unsupported)?;
        let entry = |work: &Work| {
            let elements = work.parts().map(|part| self.staging.element(part));
            (describe(work), elements)
        };
        let mut chain: Vec<_> = works.iter().map(entry).collect();
        let mut first = ptr::null_mut();
        for (request, elements) in chain.iter_mut().rev() {
            (request.next, request.sg_list) = (first, elements.as_mut_ptr());
            first = request;
        }
        // SAFETY: The queue pair is valid. The chain lives through the call, and names only memory
        // that outlives the queue pair.
        check_code(unsafe { post((*self.id.as_ptr()).qp, first, &mut ptr::null_mut()) })
    }

    /// Empties the completion queue.
    pub(crate) fn poll(&mut self) -> io::Result<Vec<Done>> {
        let poll = self
            .operations()
            .poll_cq
            .ok_or(io::ErrorKind::Unsupported)?;
        let mut entries = [c::ibv_wc::default(); POLL_BATCH];
        let mut done = Vec::new();
        loop {
            let queue = self.completions.as_ptr();
            // SAFETY: The queue is valid, and `entries` has room for that many.
            let count = unsafe { poll(queue, POLL_BATCH as c_int, entries.as_mut_ptr()) };
            let count = usize::try_from(count).map_err(|_| io::Error::other("polling failed"))?;
            done.extend(entries[..count].iter().map(|entry| self.decode(entry)));
            if count < POLL_BATCH {
                return Ok(done);
            }
        }
    }

    fn decode(&mut self, entry: &c::ibv_wc) -> Done {
        match entry.status {
            c::IBV_WC_SUCCESS if entry.wr_id & RECEIVE == 0 => Done::Work(entry.wr_id),
            c::IBV_WC_SUCCESS => {
                let index = (entry.wr_id & !RECEIVE) as usize;
                let start = index * self.message_size;
                let len = self.message_size.min(entry.byte_len as usize);
                let mut message = Vec::new();
                self.inbox.load(start..start + len, &mut message);
                self.idle.push(index);
                Done::Received(message)
            }
            c::IBV_WC_WR_FLUSH_ERR => Done::Flushed,
            status => {
                // SAFETY: For any status, the call returns a static C string.
                let words = unsafe { CStr::from_ptr(c::ibv_wc_status_str(status)) };
                Done::Failed(words.to_string_lossy().into())
            }
        }
    }
}

/// Returns the work request for `work`, without its memory.
fn describe(work: &Work) -> c::ibv_send_wr {
    let mut request = c::ibv_send_wr {
        wr_id: work.id,
        num_sge: work.parts().iter().filter(|part| !part.is_empty()).count() as c_int,
        // siw sends unsignalled data without copying it, and never says when it has let go.
        send_flags: c::IBV_SEND_SIGNALED,
        opcode: match work.verb {
            Verb::Send { invalidate: None } => c::IBV_WR_SEND,
            Verb::Send { .. } => c::IBV_WR_SEND_WITH_INV,
            Verb::Write(_) => c::IBV_WR_RDMA_WRITE,
            Verb::Read(_) => c::IBV_WR_RDMA_READ,
        },
        ..Default::default()
    };
    match work.verb {
        Verb::Send { invalidate } => {
            request.__bindgen_anon_1.invalidate_rkey = invalidate.unwrap_or(0);
            // The siw provider looks for the key here.
            request.wr.rdma.rkey = invalidate.unwrap_or(0);
        }
        Verb::Write(remote) | Verb::Read(remote) => {
            request.wr.rdma.remote_addr = remote.address;
            request.wr.rdma.rkey = remote.key;
        }
    }
    request
}
