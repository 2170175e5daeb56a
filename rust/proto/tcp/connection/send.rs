// SPDX-License-Identifier: GPL-2.0

//! Turning queued commands and solicited data into bytes.

use super::{
    Connection,
    Exchange,
    Partial,
    SendListId,
    Settings,
    Slot,
    Stage,
    Violation, //
};
use crate::tcp::pdu::{
    DataHeader,
    Header,
    PduType,
    TermReq, //
};
use core::{
    ops::{
        DerefMut,
        Range, //
    },
    ptr,
};
use zerocopy::IntoBytes;

/// Collects the bytes to send. Once something has not fitted, it must take nothing more.
pub trait Output<'a, T> {
    /// Appends `bytes`.
    fn bytes(&mut self, bytes: &[u8]);
    /// Appends `range` of a job's data.
    fn data(&mut self, job: &'a T, range: Range<u32>);
    /// Continues a CRC32C register over `range` of a job's data.
    fn crc32c(&self, crc: u32, job: &T, range: Range<u32>) -> u32;
    /// Whether something has not fitted.
    fn is_full(&self) -> bool;
}

impl<T> Exchange<T> {
    /// Where the command waits while it has something to send.
    #[inline]
    pub(super) fn send_list(&self) -> SendListId {
        SendListId::new(self.priority, self.stage == Stage::Solicited)
    }

    /// The header and the data of the next PDU.
    #[inline]
    fn next_pdu(&self, settings: &Settings) -> (Header, Range<u32>) {
        if self.stage != Stage::Solicited {
            return (self.capsule.header, 0..self.window_end);
        }
        let length = (self.window_end - self.moved).min(settings.max_data_pdu);
        let header = Header::new(PduType::H2cData, settings.digests, length);
        (header, self.moved..self.moved + length)
    }

    /// Writes the next PDU but for its first `skip` bytes, and tells whether it is the command's
    /// last until an R2T.
    #[inline(always)]
    fn write<'a>(&'a self, settings: &Settings, skip: u32, out: &mut impl Output<'a, T>) -> bool {
        let (mut header, data) = self.next_pdu(settings);
        let is_last = data.end == self.window_end;
        let mut out = Skipping { out, skip };
        if self.stage == Stage::Solicited {
            header.flags |= if is_last { Header::LAST } else { 0 };
            let header = DataHeader {
                header,
                command_id: self.capsule.command.command_id,
                transfer_tag: self.transfer_tag.into(),
                offset: data.start.into(),
                length: (data.end - data.start).into(),
                reserved: [0; 4],
            };
            out.header(header.as_bytes(), settings);
        } else {
            out.header(self.capsule.as_bytes(), settings);
        }
        if let Some(job) = self.job.as_ref().filter(|_| !data.is_empty()) {
            out.data(job, data.clone());
            if settings.digests.data && !out.out.is_full() {
                let known = self.digest.get();
                let digest = known.unwrap_or_else(|| !out.out.crc32c(!0, job, data));
                self.digest.set(Some(digest));
                out.bytes(&digest.to_le_bytes());
            }
        }
        is_last
    }
}

/// Leaves out the bytes that have been sent already.
struct Skipping<'o, O> {
    out: &'o mut O,
    skip: u32,
}

impl<O> Skipping<'_, O> {
    /// How much of the next `length` bytes to leave out.
    #[inline]
    fn skip(&mut self, length: u32) -> u32 {
        let count = self.skip.min(length);
        self.skip -= count;
        count
    }

    #[inline(always)]
    fn bytes<'a, T>(&mut self, bytes: &[u8])
    where
        O: Output<'a, T>,
    {
        if self.skip == 0 {
            // The length is known when compiling here, which makes the copy cheap.
            return self.out.bytes(bytes);
        }
        // CAST: These are headers and digests.
        let skipped = self.skip(bytes.len() as u32);
        self.out.bytes(bytes.get(skipped as usize..).unwrap_or(&[]));
    }

    #[inline(always)]
    fn header<'a, T>(&mut self, header: &[u8], settings: &Settings)
    where
        O: Output<'a, T>,
    {
        self.bytes(header);
        if settings.digests.header {
            self.bytes(&settings.digest(header));
        }
    }

    #[inline]
    fn data<'a, T>(&mut self, job: &'a T, range: Range<u32>)
    where
        O: Output<'a, T>,
    {
        let start = range.start + self.skip(range.end - range.start);
        if start < range.end {
            self.out.data(job, start..range.end);
        }
    }
}

impl<T, S: DerefMut<Target = [Slot<T>]>> Connection<S> {
    /// Whether there is anything to send.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.send_lists.is_empty()
    }

    /// Whether there is more to send than whole commands of normal and low priority.
    #[inline]
    pub fn has_urgent_output(&self) -> bool {
        self.partial.is_some() || !self.send_lists.has_nothing_urgent()
    }

    /// Whether `visit` holds for all commands in the send lists, which it sees in sending order.
    #[inline]
    fn all_waiting<'a>(&'a self, mut visit: impl FnMut(&'a Exchange<T>) -> bool) -> bool
    where
        T: 'a,
    {
        for first in self.send_lists.heads() {
            let mut next = Some(first);
            while let Some(exchange) = next.and_then(|id| self.slots.get(id)) {
                if !visit(exchange) {
                    return false;
                }
                next = exchange.next;
            }
        }
        true
    }

    /// Describes the bytes to send next, and tells whether they are all that there is.
    #[inline]
    pub fn write<'a>(&'a self, out: &mut impl Output<'a, T>) -> bool
    where
        T: 'a,
    {
        if let Some(partial) = self.partial {
            return self.resume(partial, out);
        }
        self.all_waiting(|exchange| exchange.write(&self.settings, 0, out) && !out.is_full())
    }

    /// As [`write`](Self::write), when one PDU must go first.
    #[inline(never)]
    fn resume<'a>(&'a self, partial: Partial, out: &mut impl Output<'a, T>) -> bool
    where
        T: 'a,
    {
        let Some(begun) = self.slots.get(partial.id) else {
            return false;
        };
        let finished = begun.write(&self.settings, partial.sent, out);
        // An overdue send list may go ahead only if this send ended on a PDU boundary.
        if self.send_lists.has_overdue(self.settings.max_data_pdu) {
            return false;
        }
        self.all_waiting(|exchange| {
            let is_last = if ptr::eq(exchange, begun) {
                finished
            } else {
                exchange.write(&self.settings, 0, out)
            };
            is_last && !out.is_full()
        })
    }

    /// Reports that the first `count` bytes of what [`write`](Self::write) described have gone.
    #[inline]
    pub fn sent(&mut self, mut count: u32) {
        while count != 0 {
            let next = || {
                self.send_lists
                    .heads()
                    .next()
                    .map(|id| Partial { id, sent: 0 })
            };
            let Some(Partial { id, sent }) = self.partial.take().or_else(next) else {
                return;
            };
            let Some(exchange) = self.slots.get_mut(id) else {
                return;
            };
            let (header, data) = exchange.next_pdu(&self.settings);
            let left = header.plen.get() - sent;
            self.total_sent += u64::from(count.min(left));
            if count < left {
                let sent = sent + count;
                self.partial = Some(Partial { id, sent });
                return;
            }
            count -= left;
            (exchange.moved, exchange.sent_through) = (data.end, self.total_sent);
            exchange.digest.set(None);
            if exchange.stage == Stage::Solicited {
                self.solicited_through = self.total_sent;
            }
            let list = exchange.send_list();
            self.send_lists.charge(list, header.plen.get());
            if data.end == exchange.window_end {
                exchange.stage = Stage::Waiting;
                self.send_lists.pop(list, exchange.next.take());
            }
        }
        if self.partial.is_none() {
            let overdue = self.send_lists.grant_turn(self.settings.max_data_pdu);
            self.partial = overdue.map(|id| Partial { id, sent: 0 });
        }
    }

    /// The PDU that tells the target about `violation`, unless another is half sent.
    pub fn termination(&self, violation: Violation) -> Option<TermReq> {
        let between_pdus = self.partial.is_none_or(|partial| partial.sent == 0);
        let (status, information) = violation.termination().filter(|_| between_pdus)?;
        Some(TermReq::from_host(status, information))
    }
}
