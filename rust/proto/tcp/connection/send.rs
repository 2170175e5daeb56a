// SPDX-License-Identifier: GPL-2.0

//! Turning queued commands and solicited data into bytes.
//!
//! Commands overtake the data of earlier writes, so a small read waits for one PDU at most. Once
//! a PDU's worth of them has done so, the data has a turn, or a busy link would never carry it.

use super::{
    Connection,
    Exchange,
    Partial,
    Settings,
    Slot,
    Stage,
    Violation, //
};
use crate::tcp::pdu::{
    CapsuleCmd,
    DataHeader,
    Digests,
    Header,
    PduType,
    TermReq, //
};
use core::ops::{
    DerefMut,
    Range, //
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
    /// The header and the data of the next PDU.
    #[inline]
    fn next_pdu(&self, settings: &Settings) -> (Header, Range<u32>) {
        let (kind, data) = match self.stage {
            Stage::Solicited => {
                let end = self.moved.saturating_add(settings.max_data_pdu);
                (PduType::H2cData, self.moved..end.min(self.window_end))
            }
            _ => (PduType::CapsuleCmd, 0..self.window_end),
        };
        (
            Header::new(kind, settings.digests, data.end - data.start),
            data,
        )
    }

    /// Writes the next PDU but for its first `skip` bytes, and tells whether it is the last owed.
    #[inline]
    fn write<'a>(&'a self, settings: &Settings, skip: u32, out: &mut impl Output<'a, T>) -> bool {
        let (mut header, data) = self.next_pdu(settings);
        let (digests, is_last) = (
            Digests::from_bits(header.flags),
            data.end == self.window_end,
        );
        let mut out = Skipping { out, skip };
        if self.stage == Stage::Solicited {
            header.flags |= if is_last { Header::LAST } else { 0 };
            let header = DataHeader {
                header,
                command_id: self.command.command_id,
                transfer_tag: self.transfer_tag.into(),
                offset: data.start.into(),
                length: (data.end - data.start).into(),
                reserved: [0; 4],
            };
            out.header(header.as_bytes(), settings);
        } else {
            let command = self.command;
            out.header(CapsuleCmd { header, command }.as_bytes(), settings);
        }
        if let Some(job) = self.job.as_ref().filter(|_| !data.is_empty()) {
            out.data(job, data.clone());
            if digests.data && !out.out.is_full() {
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

    #[inline]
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

    #[inline]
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
        self.commands.first.or(self.data.first).is_some()
    }

    #[inline]
    fn is_data_overdue(&self) -> bool {
        self.overtaken >= self.settings.max_data_pdu
    }

    /// Describes the bytes to send next, and tells whether they are all that there is.
    #[inline]
    pub fn write<'a>(&'a self, out: &mut impl Output<'a, T>) -> bool
    where
        T: 'a,
    {
        let lane = |first: Option<u16>| {
            let find = |id: Option<u16>| self.slots.get(id?);
            core::iter::successors(find(first), move |exchange| find(exchange.next))
        };
        let mut skip = self.partial.map_or(0, |partial| partial.sent);
        let mut write = |exchange: &'a Exchange<T>| {
            exchange.write(&self.settings, core::mem::take(&mut skip), out) && !out.is_full()
        };
        match self.partial.and_then(|partial| self.slots.get(partial.id)) {
            Some(begun) if begun.stage == Stage::Solicited => {
                let finished = write(begun) && begun.next.is_none();
                lane(self.commands.first).all(write) && finished
            }
            Some(begun) if self.is_data_overdue() => {
                write(begun);
                false
            }
            _ => lane(self.commands.first).all(&mut write) && lane(self.data.first).all(write),
        }
    }

    /// Reports that the first `count` bytes of what [`write`](Self::write) described have gone.
    #[inline]
    pub fn sent(&mut self, mut count: u32) {
        while count != 0 {
            let Partial { id, sent } = match (self.partial.take(), self.commands.first) {
                (Some(partial), _) => partial,
                (None, first) => match first.or(self.data.first) {
                    Some(id) => Partial { id, sent: 0 },
                    None => return,
                },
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
            self.overtaken = match (exchange.stage, self.data.first) {
                (Stage::Queued, Some(_)) => self.overtaken.saturating_add(header.plen.get()),
                _ => 0,
            };
            if data.end == exchange.window_end {
                let lane = match core::mem::replace(&mut exchange.stage, Stage::Waiting) {
                    Stage::Solicited => &mut self.data,
                    _ => &mut self.commands,
                };
                lane.first = exchange.next.take();
            }
        }
        if self.partial.is_none() && self.is_data_overdue() {
            self.partial = self.data.first.map(|id| Partial { id, sent: 0 });
        }
    }

    /// The PDU that tells the target about `violation`, unless another is half sent.
    pub fn termination(&self, violation: Violation) -> Option<TermReq> {
        let between_pdus = self.partial.is_none_or(|partial| partial.sent == 0);
        let (status, information) = violation.termination().filter(|_| between_pdus)?;
        Some(TermReq {
            header: Header::new(PduType::H2cTermReq, Digests::NONE, 0),
            fes: status.0.into(),
            fei: information.into(),
            reserved: [0; 10],
        })
    }
}
