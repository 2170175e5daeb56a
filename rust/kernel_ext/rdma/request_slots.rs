// SPDX-License-Identifier: GPL-2.0

//! The send queue, and what each request in flight holds.
//!
//! A slot has at most three work requests outstanding: a registration, a send and an invalidation.
//! The registration is not signalled; the completion of a send behind it retires it.

use super::{
    chain::Chain,
    memory::{
        Mapping,
        Memory, //
    },
    verbs::{
        Buffer,
        Domain,
        Region,
        Software,
        REGION_PAGE_SIZE, //
    },
    work_id::WorkId,
};
use crate::{
    bindings,
    block::PathOperations, //
};
use core::ptr;
use kernel::{
    prelude::*,
    types::Opaque, //
};

pub(super) const WORK_PER_SLOT: u32 = 3;

/// The most pieces of a message: its header, and 16 KiB that start anywhere in a page.
pub(super) const MAX_SEGMENTS: usize = 6;

/// The queue pair to make.
#[derive(Clone, Copy)]
pub struct Shape {
    /// How many requests can be in flight, each of which gets one message in answer.
    pub request_slots: u16,
    /// The size of a request's header.
    pub header_size: u16,
    /// The size of the longest answer.
    pub answer_size: u16,
    /// The most pages that a request's memory touches.
    pub region_pages: u32,
    /// Chooses the interrupt, modulo how many there are.
    pub vector: u32,
    /// Whether its user polls it. It then starts without interrupts, and they are never moderated.
    pub is_polled: bool,
}

/// How the peer gets at a request's memory.
#[derive(Clone, Copy)]
pub enum Placement {
    /// There is none.
    None,
    /// So many bytes follow the header, in the same message.
    Inline(u32),
    /// It is registered, under a key that no earlier request of the last 255 on the slot had.
    Registered {
        /// Where it starts, for the peer.
        address: u64,
        /// Its size in bytes.
        length: u32,
        /// The remote key.
        key: u32,
    },
}

/// Why a message cannot be the answer to the request in a slot.
#[derive(Clone, Copy)]
pub enum RevokeError {
    /// No request has been posted on the slot.
    NotPosted,
    /// The message invalidated a key that is not the slot's.
    WrongKey,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    Invalid,
    Valid(u32),
    Invalidating,
}

/// A request in flight.
struct Outstanding<T: PathOperations> {
    memory: Memory<T>,
    tag: u16,
    /// The number of the chain that carries its send.
    chain: u64,
    /// The slot of the send before its own, if that gets no completion. Until this one is `sent`,
    /// neither is that, and so it stays outstanding.
    sent_after: Option<u16>,
    sent: bool,
    revoked: bool,
    key: Key,
}

struct Descriptors {
    register: bindings::ib_reg_wr,
    send: bindings::ib_send_wr,
    invalidate: bindings::ib_send_wr,
    segments: [bindings::ib_sge; MAX_SEGMENTS],
}

/// # Invariants
///
/// Without an outstanding request, nothing is mapped, the region is invalid, and no work request of
/// the slot is chained or posted. With one, `mapping` maps its memory, if it has any.
struct RequestSlot<T: PathOperations> {
    header: Buffer,
    region: Region,
    mapping: Mapping,
    descriptors: KBox<Opaque<Descriptors>>,
    outstanding: Option<Outstanding<T>>,
}

impl<T: PathOperations> RequestSlot<T> {
    /// # Safety
    ///
    /// `domain` must outlive the result.
    unsafe fn new(domain: &Domain, shape: &Shape, index: u16) -> Result<Self> {
        // SAFETY: The domain outlives both.
        let (header, region) = unsafe {
            let header = Buffer::new(domain, shape.header_size, bindings::DMA_TO_DEVICE)?;
            (header, Region::new(domain, shape.region_pages)?)
        };
        let descriptors = KBox::new(Opaque::<Descriptors>::zeroed(), GFP_KERNEL)?;
        let raw = descriptors.get();
        // SAFETY: The descriptors are ours, and all zeroes is valid for them.
        unsafe {
            (*raw).segments = [header.segment(domain); MAX_SEGMENTS];
            (*raw).register.wr.__bindgen_anon_1.wr_id = WorkId::Register.with(index);
            (*raw).register.wr.opcode = bindings::IB_WR_REG_MR;
            (*raw).register.mr = region.as_raw();
            (*raw).send.__bindgen_anon_1.wr_id = WorkId::Send.with(index);
            (*raw).send.opcode = bindings::IB_WR_SEND;
            (*raw).send.sg_list = (&raw mut (*raw).segments).cast();
            (*raw).invalidate.__bindgen_anon_1.wr_id = WorkId::Invalidate.with(index);
            (*raw).invalidate.opcode = bindings::IB_WR_LOCAL_INV;
            (*raw).invalidate.send_flags = bindings::IB_SEND_SIGNALED as c_int;
        }
        Ok(Self {
            header,
            region,
            mapping: Mapping::new()?,
            descriptors,
            outstanding: None,
        })
    }

    /// Has the send carry the `count` mapped segments.
    ///
    /// # Safety
    ///
    /// The slot must have no outstanding request, and `count` segments mapped, fewer than
    /// [`MAX_SEGMENTS`].
    #[inline]
    unsafe fn gather(&mut self, count: u32) {
        let (raw, mut entry) = (self.descriptors.get(), self.mapping.list());
        // SAFETY: The descriptors are not in use, and both lists are long enough.
        unsafe {
            for index in 0..count as usize {
                entry = bindings::ext_sg_to_sge(entry, (*raw).send.sg_list.add(index + 1));
            }
            (*raw).send.num_sge += count as c_int;
        }
    }

    /// Prepares the registration of the `count` mapped segments, for one direction only.
    ///
    /// # Safety
    ///
    /// The slot must have no outstanding request, and `count` segments of `memory` mapped.
    #[inline]
    unsafe fn register(&mut self, count: u32, memory: &Memory<T>) -> Result<Placement> {
        let (raw, region, list) = (
            self.descriptors.get(),
            self.region.as_raw(),
            self.mapping.list(),
        );
        let access = if memory.is_incoming() {
            bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE
        } else {
            bindings::IB_ACCESS_REMOTE_READ
        };
        let (count, length) = (c_int::try_from(count)?, u32::try_from(memory.length())?);
        // SAFETY: The region is invalid, the descriptors are not in use, and the list is mapped.
        unsafe {
            let taken =
                bindings::ib_map_mr_sg(region, list, count, ptr::null_mut(), REGION_PAGE_SIZE);
            // It stops at a gap, and when the region is full.
            if taken != count || (*region).length != u64::from(length) {
                return Err(EINVAL);
            }
            bindings::ext_ib_next_key(region);
            (*raw).register.key = (*region).rkey;
            (*raw).register.access = access as c_int;
            Ok(Placement::Registered {
                address: (*region).iova,
                length,
                key: (*region).rkey,
            })
        }
    }
}

/// # Invariants
///
/// The slots were made on `device`, which is held. Sends may have `max_segments` pieces, which is
/// at most [`MAX_SEGMENTS`].
pub(super) struct Sender<T: PathOperations> {
    slots: KVVec<RequestSlot<T>>,
    chain: Chain,
    device: *mut bindings::ib_device,
    max_segments: u32,
    /// Whether a key that the peer has invalidated can become valid again until its send completes.
    /// siw lets the peer get ahead of the registration, and rxe repeats that when it retransmits.
    revives_keys: bool,
    /// The error for memory that has gaps once it is mapped. In swiotlb a last segment of under a
    /// page may start in the middle of one, and the next attempt gets another place.
    gap_error: Error,
    /// The key that the message now being handled has invalidated.
    pub(super) invalidated: Option<u32>,
}

impl<T: PathOperations> Sender<T> {
    /// # Safety
    ///
    /// `domain` must outlive the result, which must end in [`dismantle`](Self::dismantle) once it
    /// has been used. `max_segments` must fit the type invariant.
    pub(super) unsafe fn new(domain: &Domain, shape: &Shape, max_segments: u32) -> Result<Self> {
        let mut slots = KVVec::with_capacity(shape.request_slots.into(), GFP_KERNEL)?;
        for index in 0..shape.request_slots {
            // SAFETY: The domain outlives the slot.
            let slot = unsafe { RequestSlot::new(domain, shape, index) }?;
            slots.push(slot, GFP_KERNEL)?;
        }
        let limits = domain.device.limits()?;
        let software = limits.software;
        Ok(Self {
            slots,
            // siw sends unsignalled data without copying it, and never says when it has let go.
            chain: Chain::new(software == Some(Software::Siw)),
            device: domain.device.as_raw(),
            max_segments,
            revives_keys: software.is_some(),
            gap_error: if limits.bounces() { ENOMEM } else { EINVAL },
            invalidated: None,
        })
    }

    /// Posts the chain. After an error, any part of it may have gone.
    ///
    /// # Safety
    ///
    /// `pair` must be valid and in the slots' domain, and be the same in every call.
    #[inline]
    pub(super) unsafe fn post(&mut self, pair: *mut bindings::ib_qp) -> Result {
        // SAFETY: Guaranteed by the caller.
        unsafe { self.chain.post(pair) }
    }

    /// Records that the send of slot `index` and those that complete with it are done, and tells
    /// `progressed` the tag of each whose request has been revoked.
    ///
    /// # Safety
    ///
    /// That send must just have succeeded.
    #[inline]
    pub(super) unsafe fn sent(&mut self, index: u16, mut progressed: impl FnMut(&mut Self, u16)) {
        let mut next = Some(index);
        while let Some(outstanding) = next.and_then(|index| self.outstanding(index)) {
            (outstanding.sent, next) = (true, outstanding.sent_after);
            if outstanding.revoked {
                let tag = outstanding.tag;
                progressed(self, tag);
            }
        }
    }

    /// Records that the key of slot `index` is invalid, and gives the tag of its request.
    ///
    /// # Safety
    ///
    /// The slot's invalidation must just have succeeded.
    #[inline]
    pub(super) unsafe fn invalidated(&mut self, index: u16) -> Option<u16> {
        let outstanding = self.outstanding(index)?;
        outstanding.key = Key::Invalid;
        Some(outstanding.tag)
    }

    #[inline]
    fn outstanding(&mut self, index: u16) -> Option<&mut Outstanding<T>> {
        self.slots.get_mut(usize::from(index))?.outstanding.as_mut()
    }

    /// Frees the slots, and gives `returned` each request's tag and memory and whether it was
    /// posted. Sleeps.
    ///
    /// # Safety
    ///
    /// The queue pair must have been destroyed.
    pub(super) unsafe fn dismantle(self, mut returned: impl FnMut(u16, Memory<T>, bool)) {
        for mut slot in self.slots {
            drop(slot.region);
            // SAFETY: With the pair and the region gone, the device cannot reach the memory.
            unsafe { slot.mapping.unmap(self.device) };
            if let Some(outstanding) = slot.outstanding {
                returned(
                    outstanding.tag,
                    outstanding.memory,
                    outstanding.chain != self.chain.number(),
                );
            }
        }
    }
}

/// The slots of a queue pair, each of which carries one request at a time. Nothing here sleeps.
pub struct RequestSlots<'a, T: PathOperations>(pub(super) &'a mut Sender<T>);

impl<T: PathOperations> RequestSlots<'_, T> {
    /// How many chains of work requests have been posted.
    pub fn posts(&self) -> u64 {
        self.0.chain.number()
    }

    /// Queues a request on slot `index`, with the header that `write_header` fills in.
    ///
    /// Outgoing memory of at most `inline_limit` bytes goes in the message if it is in few enough
    /// pieces. A failure gives the memory back; with `ENOMEM`, a later attempt may succeed.
    #[inline(always)]
    pub fn send(
        &mut self,
        (index, tag): (usize, u16),
        mut memory: Memory<T>,
        inline_limit: u32,
        write_header: impl FnOnce(Placement, &mut [u8]),
    ) -> Result<(), (Error, Memory<T>)> {
        let (device, chain) = (self.0.device, &mut self.0.chain);
        let slot = self.0.slots.get_mut(index);
        let Some(slot) = slot.filter(|slot| slot.outstanding.is_none()) else {
            return Err((EBUSY, memory));
        };
        let raw = slot.descriptors.get();
        // SAFETY: Without an outstanding request the descriptors are not in use.
        unsafe { (*raw).send.num_sge = 1 };

        let mut placement = Placement::None;
        if memory.length() != 0 {
            let fits = !memory.is_incoming() && memory.length() <= inline_limit as usize;
            // SAFETY: Nothing is mapped. The memory is unmapped below or goes into the slot, and
            // moving it does not move its bytes.
            let placed = match unsafe { slot.mapping.map(device, &mut memory) } {
                Ok(count) if fits && count < self.0.max_segments => {
                    // SAFETY: So many segments are mapped, and they are few enough.
                    unsafe { slot.gather(count) };
                    // CAST: The length is within `inline_limit`.
                    Ok(Placement::Inline(memory.length() as u32))
                }
                // SAFETY: So many segments are mapped.
                Ok(count) => unsafe { slot.register(count, &memory) }.or(Err(self.0.gap_error)),
                Err(error) => Err(error),
            };
            match placed {
                Ok(placed) => placement = placed,
                Err(error) => {
                    // SAFETY: The device has not been told of the memory.
                    unsafe { slot.mapping.unmap(device) };
                    return Err((error, memory));
                }
            }
        }

        let mut key = Key::Invalid;
        // SAFETY: No work request of the slot is chained or posted, and these are now complete.
        let sent_after = unsafe {
            slot.header.access(|header| write_header(placement, header));
            if let Placement::Registered { key: value, .. } = placement {
                key = Key::Valid(value);
                chain.push(&raw mut (*raw).register.wr);
            }
            // CAST: The slots are counted in 16 bits.
            chain.push_send(&raw mut (*raw).send, index as u16)
        };
        slot.outstanding = Some(Outstanding {
            memory,
            tag,
            chain: chain.number(),
            sent_after,
            sent: false,
            revoked: false,
            key,
        });
        Ok(())
    }

    /// Ends the peer's access to the memory of slot `index`. Queues an `IB_WR_LOCAL_INV`, unless
    /// the message that is being handled was a Send with Invalidate.
    #[inline]
    pub fn revoke(&mut self, index: usize) -> Result<(), RevokeError> {
        let (invalidated, chain) = (self.0.invalidated.take(), &mut self.0.chain);
        let slot = self.0.slots.get_mut(index).ok_or(RevokeError::NotPosted)?;
        let outstanding = slot
            .outstanding
            .as_mut()
            .filter(|outstanding| outstanding.chain != chain.number());
        let outstanding = outstanding.ok_or(RevokeError::NotPosted)?;
        if invalidated.is_some_and(|named| outstanding.key != Key::Valid(named)) {
            return Err(RevokeError::WrongKey);
        }
        outstanding.revoked = true;
        let may_revive = self.0.revives_keys && !outstanding.sent;
        match outstanding.key {
            Key::Valid(_) if invalidated.is_some() && !may_revive => outstanding.key = Key::Invalid,
            Key::Valid(key) => {
                let raw = slot.descriptors.get();
                // SAFETY: While the key is valid, the invalidation is neither chained nor posted.
                unsafe {
                    (*raw).invalidate.ex.invalidate_rkey = key;
                    chain.push(&raw mut (*raw).invalidate);
                }
                outstanding.key = Key::Invalidating;
            }
            Key::Invalid | Key::Invalidating => {}
        }
        Ok(())
    }

    /// Frees slot `index` and gives its memory back, if its send has completed and its key is
    /// invalid.
    #[inline]
    pub fn reclaim(&mut self, index: usize) -> Option<Memory<T>> {
        let slot = self.0.slots.get_mut(index)?;
        let outstanding = slot
            .outstanding
            .take_if(|outstanding| outstanding.sent && outstanding.key == Key::Invalid)?;
        // SAFETY: Neither a work request nor a key leads to the memory any more.
        unsafe { slot.mapping.unmap(self.0.device) };
        Some(outstanding.memory)
    }

    /// The tag of a block request whose pages are in a slot, and for which `test` holds.
    pub fn find_request(&self, test: impl Fn(&crate::block::Request<T>) -> bool) -> Option<u16> {
        let slots = self.0.slots.iter();
        slots
            .filter_map(|slot| slot.outstanding.as_ref())
            .find(|found| matches!(&found.memory, Memory::Request(request) if test(request)))
            .map(|found| found.tag)
    }
}
