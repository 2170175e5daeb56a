// SPDX-License-Identifier: GPL-2.0

//! Parsing what the target sends, and checking it against the commands in flight.

use super::{
    Connection,
    Exchange,
    Slot,
    Stage,
    Violation, //
};
use crate::{
    command::{
        Defect,
        Direction,
        Reply, //
    },
    status::Status,
    tcp::pdu::{
        CapsuleResp,
        DataHeader,
        Header,
        Layout,
        PduError,
        PduType,
        TermReq,
        TermStatus,
        DIGEST_SIZE, //
    },
};
use core::ops::{
    DerefMut,
    Range, //
};
use zerocopy::transmute;

/// Received bytes, and somewhere to put finished jobs. No read asks for more than remains.
pub trait Input<T> {
    /// How many bytes are left.
    fn remaining(&self) -> u32;
    /// Fills `buffer`, and tells whether it could.
    fn read(&mut self, buffer: &mut [u8]) -> bool;
    /// Fills `range` of a job's data, or with no job skips as much, and tells whether it could.
    fn read_data(&mut self, job: Option<&mut T>, range: Range<u32>) -> bool;
    /// Continues a CRC32C register over the next `length` bytes, which stay unread.
    fn crc32c(&self, crc: u32, length: u32) -> u32;
    /// Takes a job that the target has answered.
    fn complete(&mut self, job: T, reply: Reply);
}

/// Every PDU from a target starts with a header of this size.
const HEADER_SIZE: usize = DataHeader::SIZE;

/// The C2HData PDU that is being received.
#[derive(Clone, Copy)]
struct Transfer {
    id: u16,
    left: u32,
    crc: u32,
    is_success: bool,
}

#[derive(Clone, Copy, Default)]
enum Part {
    #[default]
    Header,
    HeaderDigest(Layout),
    Data(Transfer),
    DataDigest(Transfer),
}

/// Where in a PDU the stream is.
#[derive(Default)]
pub(super) struct Expecting {
    part: Part,
    header: [u8; HEADER_SIZE],
    digest: [u8; DIGEST_SIZE],
    /// How much of the header or the digest has come.
    filled: usize,
}

/// Reads on into `buffer`, and tells whether it is now full.
#[inline]
fn gather<T>(
    buffer: &mut [u8],
    filled: &mut usize,
    input: &mut impl Input<T>,
) -> Result<bool, Violation> {
    if *filled == 0 && input.remaining() as usize >= buffer.len() {
        return input
            .read(buffer)
            .then_some(true)
            .ok_or(Violation::Unreadable);
    }
    gather_part(buffer, filled, input)
}

#[cold]
fn gather_part<T>(
    buffer: &mut [u8],
    filled: &mut usize,
    input: &mut impl Input<T>,
) -> Result<bool, Violation> {
    let end = buffer.len().min(*filled + input.remaining() as usize);
    if !buffer
        .get_mut(*filled..end)
        .is_some_and(|rest| input.read(rest))
    {
        return Err(Violation::Unreadable);
    }
    *filled = if end == buffer.len() { 0 } else { end };
    Ok(end == buffer.len())
}

impl<T> Exchange<T> {
    /// Checks that `header` names the next bytes of the data, and gives their end.
    #[inline]
    fn next_bytes(&self, header: &DataHeader) -> Result<u32, Violation> {
        let end = self.moved.checked_add(header.length.get());
        end.filter(|end| {
            header.offset == self.moved && (self.moved + 1..=self.length).contains(end)
        })
        .ok_or(Violation::Range(header.command_id.get()))
    }

    /// Whether the network has no more use for the job's data.
    #[inline]
    fn is_released(&self, acknowledged: u64) -> bool {
        self.stage == Stage::Waiting
            && (self.direction != Direction::ToTarget || self.sent_through <= acknowledged)
    }
}

impl<T, S: DerefMut<Target = [Slot<T>]>> Connection<S> {
    /// Consumes all of `input`. The peer has yet to acknowledge `unacknowledged` of the bytes sent.
    #[inline]
    pub fn receive(
        &mut self,
        input: &mut impl Input<T>,
        unacknowledged: u32,
    ) -> Result<(), Violation> {
        let acknowledged = self.total_sent.saturating_sub(unacknowledged.into());
        while input.remaining() != 0 {
            let Expecting {
                part,
                header,
                digest,
                filled,
            } = &mut self.expecting;
            match *part {
                Part::Header if gather(header, filled, input)? => {
                    let common: DataHeader = transmute!(*header);
                    match common.header.validate(self.settings.digests) {
                        Ok(layout) => self.begin_pdu(layout, acknowledged, input)?,
                        Err(fault) => self.begin_odd_pdu(fault, acknowledged, input)?,
                    }
                }
                Part::HeaderDigest(layout) if gather(digest, filled, input)? => {
                    if *digest != self.settings.digest(header) {
                        return Err(Violation::HeaderDigest(u32::from_le_bytes(*digest)));
                    }
                    self.take_header(layout, acknowledged, input)?;
                }
                Part::Data(transfer) => self.take_data(transfer, input)?,
                Part::DataDigest(transfer) if gather(digest, filled, input)? => {
                    let intact = *digest == (!transfer.crc).to_le_bytes();
                    self.in_flight(transfer.id)?.corrupt |= !intact;
                    self.end_transfer(transfer, input)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The last fault in a header that [`Header::validate_leniently`] has let pass.
    #[inline]
    pub fn oddity(&self) -> Option<PduError> {
        self.oddity
    }

    /// Whether some job waits for [`release_answered`](Self::release_answered).
    #[inline]
    pub fn has_answered_jobs(&self) -> bool {
        self.early_replies != 0
    }

    /// Gives back the jobs that were answered early and whose data has since been acknowledged.
    pub fn release_answered(&mut self, unacknowledged: u32, mut complete: impl FnMut(T, Reply)) {
        let acknowledged = self.total_sent.saturating_sub(unacknowledged.into());
        let ready = |e: &Exchange<T>| e.early_reply.is_some() && e.is_released(acknowledged);
        self.slots.take_all(ready, |exchange| {
            self.early_replies -= 1;
            if let (Some(job), Some(reply)) = (exchange.job, exchange.early_reply) {
                complete(job, reply);
            }
        });
    }

    /// The command `id`, if the target can know of it and has not answered it.
    #[inline]
    fn in_flight(&mut self, id: u16) -> Result<&mut Exchange<T>, Violation> {
        // A target may answer a write as soon as it has the command, before the capsule's data.
        let begun = self.partial.is_some_and(|partial| partial.has_begun(id));
        let known = |e: &Exchange<T>| e.stage != Stage::Queued || (begun && e.window_end != 0);
        let exchange = self
            .slots
            .get_mut(id)
            .filter(|e| known(e) && e.early_reply.is_none());
        exchange.ok_or(Violation::UnknownCommand(id))
    }

    #[inline(always)]
    fn begin_pdu(
        &mut self,
        layout: Layout,
        acknowledged: u64,
        input: &mut impl Input<T>,
    ) -> Result<(), Violation> {
        if !layout.digests.header {
            return self.take_header(layout, acknowledged, input);
        }
        self.expecting.part = Part::HeaderDigest(layout);
        Ok(())
    }

    /// Apart, so that the compiler knows what [`Header::validate`] has checked for the other PDUs.
    #[cold]
    #[inline(never)]
    fn begin_odd_pdu(
        &mut self,
        fault: PduError,
        acknowledged: u64,
        input: &mut impl Input<T>,
    ) -> Result<(), Violation> {
        let common: DataHeader = transmute!(self.expecting.header);
        let layout = common.header.validate_leniently(self.settings.digests)?;
        self.oddity = Some(fault);
        self.begin_pdu(layout, acknowledged, input)
    }

    #[inline(always)]
    fn take_header(
        &mut self,
        layout: Layout,
        acknowledged: u64,
        input: &mut impl Input<T>,
    ) -> Result<(), Violation> {
        self.expecting.part = Part::Header;
        let bytes = self.expecting.header;
        match layout.pdu_type {
            PduType::CapsuleResp => {
                let CapsuleResp { completion, .. } = transmute!(bytes);
                let reply = Reply::new(completion.status(), completion.result.get());
                self.answer(completion.command_id.get(), reply, acknowledged, input)
            }
            PduType::C2hData if layout.data_len == 0 => {
                self.take_empty_data(&transmute!(bytes), layout, input)
            }
            PduType::C2hData => self.begin_transfer(&transmute!(bytes), layout),
            PduType::R2t => self.solicit(&transmute!(bytes)),
            _ => {
                let TermReq { fes, .. } = transmute!(bytes);
                Err(Violation::Terminated(TermStatus(fes.get())))
            }
        }
    }

    #[inline(always)]
    fn begin_transfer(&mut self, header: &DataHeader, layout: Layout) -> Result<(), Violation> {
        header.validate(layout)?;
        let id = header.command_id.get();
        let exchange = self.in_flight(id)?;
        if exchange.direction != Direction::ToHost {
            return Err(Violation::UnexpectedData(id));
        }
        exchange.next_bytes(header)?;
        self.expecting.part = Part::Data(Transfer {
            id,
            left: layout.data_len,
            crc: !0,
            is_success: header.header.flags & Header::SUCCESS != 0,
        });
        Ok(())
    }

    /// Such a PDU still has a data digest, and may complete its command.
    #[cold]
    fn take_empty_data(
        &mut self,
        header: &DataHeader,
        layout: Layout,
        input: &mut impl Input<T>,
    ) -> Result<(), Violation> {
        header.validate(layout)?;
        let id = header.command_id.get();
        if self.in_flight(id)?.direction != Direction::ToHost {
            return Err(Violation::UnexpectedData(id));
        }
        let transfer = Transfer {
            id,
            left: 0,
            crc: !0,
            is_success: header.header.flags & Header::SUCCESS != 0,
        };
        if !layout.digests.data {
            return self.end_transfer(transfer, input);
        }
        self.expecting.part = Part::DataDigest(transfer);
        Ok(())
    }

    #[inline]
    fn take_data(
        &mut self,
        mut transfer: Transfer,
        input: &mut impl Input<T>,
    ) -> Result<(), Violation> {
        let (count, has_digest) = (
            transfer.left.min(input.remaining()),
            self.settings.digests.data,
        );
        if has_digest {
            // The packet is checked and not the job's pages, which their owner could change.
            transfer.crc = input.crc32c(transfer.crc, count);
        }
        let exchange = self.slots.get_mut(transfer.id);
        let exchange = exchange.ok_or(Violation::UnknownCommand(transfer.id))?;
        let range = exchange.moved..exchange.moved + count;
        exchange.moved = range.end;
        if !input.read_data(exchange.job.as_mut(), range) {
            return Err(Violation::Unreadable);
        }
        transfer.left -= count;
        self.expecting.part = match transfer.left {
            0 if has_digest => Part::DataDigest(transfer),
            0 => return self.end_transfer(transfer, input),
            _ => Part::Data(transfer),
        };
        Ok(())
    }

    #[inline]
    fn end_transfer(
        &mut self,
        ended: Transfer,
        input: &mut impl Input<T>,
    ) -> Result<(), Violation> {
        self.expecting.part = Part::Header;
        if !ended.is_success {
            return Ok(());
        }
        self.answer(ended.id, Reply::new(Status::SUCCESS, 0), 0, input)
    }

    fn solicit(&mut self, r2t: &DataHeader) -> Result<(), Violation> {
        let id = r2t.command_id.get();
        let exchange = self.in_flight(id)?;
        if exchange.direction != Direction::ToTarget
            || exchange.stage != Stage::Waiting
            || exchange.moved == exchange.length
        {
            return Err(Violation::UnexpectedR2t(id));
        }
        exchange.window_end = exchange.next_bytes(r2t)?;
        exchange.transfer_tag = r2t.transfer_tag.get();
        exchange.stage = Stage::Solicited;
        let list = exchange.send_list();
        self.send_lists.push(list, id, &mut self.slots);
        Ok(())
    }

    #[inline]
    fn answer(
        &mut self,
        id: u16,
        mut reply: Reply,
        acknowledged: u64,
        input: &mut impl Input<T>,
    ) -> Result<(), Violation> {
        let exchange = self.in_flight(id)?;
        if reply.status.is_success() {
            if exchange.corrupt {
                reply = Reply::defective(Defect::DataDigest);
            } else if exchange.moved != exchange.length {
                if exchange.direction == Direction::ToTarget {
                    return Err(Violation::EarlySuccess(id));
                }
                // The result may say how much there was to send.
                reply = Reply {
                    result: reply.result,
                    ..Reply::defective(Defect::MissingData)
                };
            }
        }
        if !exchange.is_released(acknowledged) {
            exchange.early_reply = Some(reply);
            self.early_replies += 1;
            return Ok(());
        }
        match self.slots.take(id).and_then(|exchange| exchange.job) {
            Some(job) => input.complete(job, reply),
            None => self.abandoned = self.abandoned.saturating_sub(1),
        }
        Ok(())
    }
}
