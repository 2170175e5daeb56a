// SPDX-License-Identifier: GPL-2.0

//! Requests whose memory no region can describe, chiefly those that have metadata.
//!
//! The target wants extended LBAs, each block followed by its metadata, under one key, and the
//! block layer keeps the two apart. A memory region cannot have such gaps, so the target is given a
//! copy. The ranges of a discard, which has no pages, take the same way.

use crate::transport::{
    Payload,
    PendingCommand,
    Submission,
    PORTABLE_BYTES_WITH_METADATA, //
};
use kernel::{
    alloc::{
        flags::GFP_NOWAIT,
        AllocError, //
    },
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    block::{
        Operation,
        PathOperations,
        Request, //
    },
    rdma::{
        has_gap_when_bounced,
        without_softirqs,
        Memory, //
    },
};
use nvmeof_proto::command::{
    Defect,
    Outcome,
    Reply, //
};

/// The largest copy with metadata. That of a read is copied to its pages in softirq.
pub(super) const MAX_BYTES: u32 = PORTABLE_BYTES_WITH_METADATA;

/// `bounces` is [`DeviceLimits::bounces`](kernel_ext::rdma::DeviceLimits::bounces).
#[inline]
pub(super) fn applies_to<D: PathOperations>(pending: &PendingCommand<D>, bounces: bool) -> bool {
    matches!(pending, PendingCommand::Block(request)
        if request.has_metadata()
            || request.operation() == Operation::Discard
            || (bounces && has_gap_when_bounced(request)))
}

/// Makes the copies for one controller.
#[pin_data]
pub(super) struct BounceBuffer {
    /// Room for the largest copy, so that reclaim can always write. Locked with softirqs off.
    #[pin]
    reserve: SpinLock<Option<KVVec<u8>>>,
    /// The size of the largest copy. It only grows, and under the lock.
    largest: Atomic<u32>,
}

impl BounceBuffer {
    pub(super) fn new() -> Result<Arc<Self>> {
        let reserve = KVVec::with_capacity(MAX_BYTES as usize, GFP_KERNEL)?;
        let init = pin_init!(Self {
            reserve <- new_spinlock!(Some(reserve)),
            largest: Atomic::new(MAX_BYTES),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Allows copies of `bytes`. Sleeps.
    pub(super) fn widen(&self, bytes: u32) -> Result<(), AllocError> {
        if bytes > self.largest.load(Relaxed) {
            let mut spare = Some(KVVec::with_capacity(bytes as usize, GFP_KERNEL)?);
            without_softirqs(|| {
                let mut reserve = self.reserve.lock();
                if bytes > self.largest.load(Relaxed) {
                    self.largest.store(bytes, Relaxed);
                    core::mem::swap(&mut *reserve, &mut spare);
                }
            });
        }
        Ok(())
    }

    /// The copy of a request. After `ENOMEM`, a later attempt may succeed.
    pub(super) fn interleave<D: PathOperations>(
        &self,
        submission: &Submission<D>,
    ) -> Result<Memory<D>> {
        let length = submission.length;
        if length > self.largest.load(Relaxed) {
            return Err(EINVAL);
        }
        let mut copy = self.zeroes(length as usize)?;
        let is_filled = match submission.pending.payload() {
            Payload::Pages(pages) => pages.copy_to(&mut copy),
            Payload::Ranges(ranges) => ranges.copy_to(&mut copy),
            // A read sends nothing.
            Payload::Bytes(_) => return Ok(Memory::Incoming(copy)),
        };
        if !is_filled {
            self.recycle(copy);
            return Err(EINVAL);
        }
        Ok(Memory::Outgoing(copy))
    }

    /// A target need not write all of a read, and must not leave an earlier one's data in it.
    fn zeroes(&self, length: usize) -> Result<KVVec<u8>> {
        let flags = GFP_NOWAIT | __GFP_NOWARN;
        let mut bytes = match KVVec::with_capacity(length, flags) {
            Ok(bytes) => bytes,
            Err(_) => without_softirqs(|| self.reserve.lock().take()).ok_or(ENOMEM)?,
        };
        bytes.resize(length, 0, flags)?;
        Ok(bytes)
    }

    /// Frees a copy, or refills the reserve with it. Does not sleep, but needs interrupts on.
    pub(super) fn recycle(&self, mut copy: KVVec<u8>) {
        if copy.capacity() >= MAX_BYTES as usize {
            copy.clear();
            without_softirqs(|| {
                let mut reserve = self.reserve.lock();
                if copy.capacity() >= self.largest.load(Relaxed) as usize {
                    *reserve = Some(copy);
                }
            });
        }
    }
}

/// Gives a read that has succeeded its blocks and its metadata.
#[cold]
pub(super) fn deinterleave<D: PathOperations>(
    copy: &[u8],
    request: &mut Request<D>,
    outcome: Outcome,
) -> Outcome {
    let succeeded = matches!(outcome, Outcome::Answered(reply) if reply.status.is_success());
    if succeeded && !request.sink().is_some_and(|sink| sink.copy_from(copy)) {
        return Outcome::Answered(Reply::defective(Defect::MissingData));
    }
    outcome
}
