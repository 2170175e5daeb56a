// SPDX-License-Identifier: GPL-2.0

//! Requests that a driver makes on a path disk for a caller, over the caller's own pages.
//!
//! The pages are pinned before the request exists. A fault can wait for I/O, and so must not happen
//! while a tag is held. The caller is woken when the request ends, or later if the driver
//! [withholds](Request::withhold) it.

use super::{
    operation::Failure,
    path::Submitter,
    plug::plugged,
    request::{
        PassthruData,
        PathOperations,
        Private,
        Request, //
    },
    tag_set::TagSet, //
};
use crate::{
    bindings,
    memalloc::with_noio,
    system::to_jiffies,
    uring::{
        Answer,
        UringCommand, //
    },
    user::{
        Access,
        PinnedMemory,
        Pins, //
    },
};
use core::{
    mem::{
        self,
        ManuallyDrop, //
    },
    ptr::{
        self,
        NonNull, //
    },
    time::Duration, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// A waiting task wakes this often, so that the hung task detector ignores a long command.
const WAKE_INTERVAL: Duration = Duration::from_secs(10);

/// All that outlives a passthrough request.
///
/// It belongs to the request, then perhaps to a [`Withheld`], and then to the caller. Meanwhile
/// `done` and `polled` may be in use, so no reference to the whole is made.
#[repr(C)]
struct PassthruState<T: PathOperations> {
    waiter: bindings::ext_rq_waiter,
    passthru: T::PassthruData,
    /// The bios that map the memory, or null.
    bio: *mut bindings::bio,
    pins: Pins,
    /// The io_uring command to finish. Without one, `done` is completed.
    command: Option<NonNull<bindings::io_uring_cmd>>,
    done: Opaque<bindings::completion>,
    /// The hardware queue, if it is one for polling.
    polled: Option<(Arc<TagSet<T>>, usize)>,
    /// The next in a [`Withheld`].
    next: Option<NonNull<Self>>,
}

impl<T: PathOperations> PassthruState<T> {
    /// Hands the state to its caller. Any context.
    ///
    /// # Safety
    ///
    /// `waiter` must be in a `PassthruState<T>` whose request has let go of the bios, and which the
    /// caller gives up.
    unsafe extern "C" fn deliver(waiter: *mut bindings::ext_rq_waiter) {
        let this = waiter.cast::<Self>();
        // SAFETY: The waiter is first in the state. The command is ours, and this happens once.
        unsafe {
            match (*this).command {
                Some(command) => bindings::ext_uring_cmd_finish_in_task(command.as_ptr()),
                None => bindings::complete((*this).done.get()),
            }
        }
    }

    /// Frees the state. Sleeps.
    ///
    /// # Safety
    ///
    /// `this` must have been delivered to the caller.
    unsafe fn conclude(this: *mut Self) -> Result<Answer> {
        // SAFETY: The box was leaked, and is the caller's.
        let this = KBox::into_inner(unsafe { KBox::from_raw(this) });
        // SAFETY: The bios have ended, and the memory that they may be copied to is still held.
        let unmapped = to_result(unsafe { bindings::blk_rq_unmap_user(this.bio) });
        let answer = this.passthru.conclude()?;
        unmapped.map(|()| answer)
    }

    /// # Safety
    ///
    /// Only the task work or the poll that follows `deliver` may call this, once.
    unsafe extern "C" fn finish(this: *mut c_void, result: *mut u64) -> c_int {
        // SAFETY: The state has been delivered, and `result` is valid for writes.
        unsafe {
            Self::conclude(this.cast()).map_or_else(Error::to_errno, |answer| {
                *result = answer.result;
                answer.status.into()
            })
        }
    }

    /// # Safety
    ///
    /// Only io_uring may call this, before `finish`. It holds the ring's lock for both.
    unsafe extern "C" fn poll(this: *mut c_void) -> bool {
        // SAFETY: The state is alive, and this field no longer changes.
        let polled = unsafe { &(*this.cast::<Self>()).polled };
        polled
            .as_ref()
            .is_some_and(|(tags, index)| tags.poll_queue(*index))
    }
}

/// A passthrough request to make.
pub struct Passthrough<'a, T: PathOperations> {
    /// The driver's part.
    pub passthru: T::PassthruData,
    /// The data, which may be empty.
    pub memory: PinnedMemory<'a>,
    /// How long the request may take, if not as long as the disk's others.
    pub timeout: Option<Duration>,
}

impl<T: PathOperations> Submitter<'_, T> {
    /// Starts a request for the current task. Sleeps until there is a tag.
    pub fn pass(&self, passthrough: Passthrough<'_, T>) -> Result<InFlight<T>> {
        if passthrough.memory.registered {
            return Err(EINVAL);
        }
        let (request, state) = self.build(passthrough, 0, 0)?;
        // SAFETY: The request and its state are ours. Without a plug a worker would dispatch it.
        plugged(|| unsafe { bindings::ext_blk_execute_rq_nowait(request, state.as_ptr().cast()) });
        // INVARIANT: The request has started.
        Ok(InFlight(state))
    }

    /// Starts a request whose end completes `command`. Sleeps, and for a tag only if that may
    /// block.
    pub fn pass_for<'a>(
        &self,
        command: &mut UringCommand<'a>,
        passthrough: Passthrough<'a, T>,
    ) -> Result {
        if !command.can_be_taken(passthrough.memory.registered) {
            return Err(EINVAL);
        }
        let flag = |wanted: bool, bits: u32| if wanted { bits } else { 0 };
        let (request, state) = self.build(
            passthrough,
            flag(command.is_polled(), bindings::REQ_POLLED),
            flag(!command.may_block(), bindings::BLK_MQ_REQ_NOWAIT),
        )?;
        let state = state.as_ptr();
        // SAFETY: The request and its state are ours until it starts. The command can be taken,
        // and keeps any registered memory until `finish` has unmapped it.
        unsafe {
            let context = (*request).mq_hctx;
            if u32::from((*context).type_) == bindings::HCTX_TYPE_POLL {
                (*state).polled = Some((self.tags.into(), (*context).queue_num as usize));
            }
            (*state).command = command.take(bindings::ext_uring_pending {
                data: state.cast(),
                finish: Some(PassthruState::<T>::finish),
                poll: Some(PassthruState::<T>::poll),
            });
            bindings::ext_blk_execute_rq_nowait(request, state.cast());
        }
        Ok(())
    }

    /// Makes a request that has not started, and its state.
    fn build(
        &self,
        passthrough: Passthrough<'_, T>,
        flags: bindings::blk_opf_t,
        allocation: bindings::blk_mq_req_flags_t,
    ) -> Result<(*mut bindings::request, NonNull<PassthruState<T>>)> {
        let (queue, memory) = (self.queue(), passthrough.memory);
        let (has_data, iter) = (memory.length() != 0, memory.iter);
        let operation = match memory.access {
            Access::Read => bindings::REQ_OP_DRV_OUT,
            Access::Write => bindings::REQ_OP_DRV_IN,
        };
        let state = PassthruState::<T> {
            waiter: bindings::ext_rq_waiter {
                ended: Some(PassthruState::<T>::deliver),
            },
            passthru: passthrough.passthru,
            bio: ptr::null_mut(),
            pins: memory.pins,
            command: None,
            done: Opaque::zeroed(),
            polled: None,
            next: None,
        };
        // Reclaim could write to this disk, and wait there for the tag or the queue that we hold.
        with_noio(|| {
            let mut state = KBox::new(state, GFP_KERNEL)?;
            // SAFETY: The queue is valid, and the request is ours once it has been allocated. The
            // iterator is over pages that outlast the bios, in the direction of the request. The
            // state does not move again.
            unsafe {
                let request = bindings::blk_mq_alloc_request(queue, operation | flags, allocation);
                let request = from_err_ptr(request)?;
                if has_data {
                    let (no_pages, gfp) = (ptr::null_mut(), bindings::GFP_KERNEL);
                    to_result(bindings::blk_rq_map_user_iov(
                        queue, request, no_pages, &iter, gfp,
                    ))
                    .inspect_err(|_| bindings::blk_mq_free_request(request))?;
                }
                if let Some(timeout) = passthrough.timeout {
                    // CAST: `to_jiffies` stays within an `int`.
                    (*request).timeout = to_jiffies(timeout) as c_uint;
                }
                Private::<T>::init_uncounted(request);
                state.bio = (*request).bio;
                state.pins.dirty = memory.access == Access::Write;
                bindings::ext_init_completion(state.done.get());
                Ok((request, NonNull::from(KBox::leak(state))))
            }
        })
    }
}

/// A passthrough request that the current task has started. Dropping it waits too.
///
/// # Invariants
///
/// The state is delivered to this value.
pub struct InFlight<T: PathOperations>(NonNull<PassthruState<T>>);

impl<T: PathOperations> InFlight<T> {
    /// Sleeps uninterruptibly until the request has ended and is not withheld.
    pub fn wait(self) -> Result<Answer> {
        let state = ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: The state stays alive until we free it, which is once it has been delivered.
        unsafe {
            let (done, interval) = ((*state).done.get(), to_jiffies(WAKE_INTERVAL));
            while bindings::wait_for_completion_io_timeout(done, interval) == 0 {}
            PassthruState::conclude(state)
        }
    }
}

impl<T: PathOperations> Drop for InFlight<T> {
    fn drop(&mut self) {
        // INVARIANT: Ownership moves from `self`, which is not used again.
        let _unwanted = Self(self.0).wait();
    }
}

impl<T: PathOperations> Request<T> {
    #[inline]
    fn passthru_state(&self) -> Option<NonNull<PassthruState<T>>> {
        // SAFETY: We own the request. Nothing but `build` makes such requests on a hidden disk.
        let state = || NonNull::new(unsafe { (*self.as_raw()).end_io_data }.cast());
        self.is_passthrough().then(state).flatten()
    }

    /// The driver's data of a passthrough request.
    #[inline]
    pub fn passthru(&self) -> Option<&T::PassthruData> {
        let state = self.passthru_state()?.as_ptr();
        // SAFETY: The state belongs to the request, which is borrowed.
        Some(unsafe { &(*state).passthru })
    }

    /// As [`passthru`](Self::passthru), to change.
    pub fn passthru_mut(&mut self) -> Option<&mut T::PassthruData> {
        let state = self.passthru_state()?.as_ptr();
        // SAFETY: The state belongs to the request, which is borrowed exclusively.
        Some(unsafe { &mut (*state).passthru })
    }

    /// Ends a passthrough request without telling its caller yet, and fails any other. Any context.
    pub fn withhold(self) -> Withheld<T> {
        let state = self.passthru_state();
        if state.is_some() {
            // SAFETY: We own the request, which now has no state to deliver.
            unsafe { (*self.as_raw()).end_io_data = ptr::null_mut() };
        }
        self.fail(Failure::Io);
        // INVARIANT: The request has ended, and its state has no `next`.
        Withheld(state)
    }
}

/// Ended passthrough requests, which hold no tag but still their callers' pages, until
/// [`deliver`](Self::deliver) is called.
///
/// # Invariants
///
/// We own the states, which are linked by `next` and whose requests have ended.
#[must_use = "the callers wait until their requests are delivered"]
pub struct Withheld<T: PathOperations>(Option<NonNull<PassthruState<T>>>);

// SAFETY: A state may be delivered from any thread.
unsafe impl<T: PathOperations> Send for Withheld<T> {}

impl<T: PathOperations> Default for Withheld<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PathOperations> Withheld<T> {
    fn pop(&mut self) -> Option<NonNull<PassthruState<T>>> {
        let first = self.0?;
        // SAFETY: We own the state.
        self.0 = unsafe { (*first.as_ptr()).next };
        Some(first)
    }

    /// Takes over those of `other`.
    pub fn append(&mut self, mut other: Self) {
        while let Some(state) = other.pop() {
            // SAFETY: We own the state.
            unsafe { (*state.as_ptr()).next = mem::replace(&mut self.0, Some(state)) };
        }
    }

    /// Tells the callers that their requests have ended. Any context.
    pub fn deliver(mut self) {
        while let Some(state) = self.pop() {
            // SAFETY: We own the state, and its request has ended.
            unsafe { PassthruState::<T>::deliver(state.as_ptr().cast()) };
        }
    }
}

impl<T: PathOperations> Drop for Withheld<T> {
    fn drop(&mut self) {
        if self.0.is_some() {
            pr_crit!("a withheld request was dropped without an end\n");
            mem::take(self).deliver();
        }
    }
}
