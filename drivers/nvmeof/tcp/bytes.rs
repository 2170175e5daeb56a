// SPDX-License-Identifier: GPL-2.0

//! Moves the bytes that the protocol engine asks for between [`PendingCommand`]s and a socket.

use crate::transport::{
    Buffer,
    Core,
    Meter,
    Payload,
    PendingCommand, //
};
use core::ops::Range;
use kernel::sync::Arc;
use kernel_ext::{
    block::{
        Completions,
        PathOperations, //
    },
    net::{
        Gather,
        Incoming, //
    },
    nvme::params,
    system::crc32c, //
};
use nvmeof_proto::{
    command::{
        Outcome,
        Reply, //
    },
    tcp::connection::{
        Input,
        Output, //
    },
};

fn indices(range: Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

/// The engine never asks for more than the length that it was given with the command.
fn part(bytes: &[u8], range: Range<u32>) -> &[u8] {
    bytes.get(indices(range)).unwrap_or(&[])
}

pub(super) struct Sending<M>(pub(super) M);

impl<'a, M: Gather<'a>, D: PathOperations> Output<'a, PendingCommand<D>> for Sending<M> {
    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        self.0.push_bytes(bytes);
    }

    #[inline]
    fn data(&mut self, pending: &'a PendingCommand<D>, range: Range<u32>) {
        match pending.payload() {
            Payload::Pages(pages) => {
                let lend = range.end - range.start >= params::zero_copy_min();
                self.0.push_pages(pages, range, lend);
            }
            Payload::Bytes(bytes) => self.0.push_bytes(part(bytes, range)),
            Payload::Ranges(ranges) => ranges.visit(range, &mut |bytes| self.0.push_bytes(bytes)),
        }
    }

    fn crc32c(&self, mut crc: u32, pending: &PendingCommand<D>, range: Range<u32>) -> u32 {
        match pending.payload() {
            Payload::Pages(pages) => pages.crc32c(crc, range),
            Payload::Bytes(bytes) => crc32c(crc, part(bytes, range)),
            Payload::Ranges(ranges) => {
                ranges.visit(range, &mut |bytes| crc = crc32c(crc, bytes));
                crc
            }
        }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.0.is_full()
    }
}

pub(super) struct Receiving<'a, 'packet, C: Core> {
    pub(super) packet: &'a mut Incoming<'packet>,
    pub(super) core: &'a Arc<C>,
    pub(super) done: &'a mut Completions,
    pub(super) meter: &'a mut Meter,
}

impl<C: Core> Input<PendingCommand<C::Driver>> for Receiving<'_, '_, C> {
    #[inline]
    fn remaining(&self) -> u32 {
        self.packet.remaining()
    }

    #[inline(always)]
    fn read(&mut self, buffer: &mut [u8]) -> bool {
        self.packet.read(buffer).is_ok()
    }

    #[inline]
    fn read_data(
        &mut self,
        pending: Option<&mut PendingCommand<C::Driver>>,
        range: Range<u32>,
    ) -> bool {
        match pending.map(PendingCommand::buffer) {
            Some(Buffer::Pages(pages)) => self.packet.read_into(pages, range).is_ok(),
            Some(Buffer::Bytes(bytes)) => bytes
                .get_mut(indices(range))
                .is_some_and(|to| self.read(to)),
            None => {
                self.packet.skip(range.end - range.start);
                true
            }
        }
    }

    #[inline]
    fn crc32c(&self, crc: u32, length: u32) -> u32 {
        self.packet.crc32c(crc, length)
    }

    #[inline]
    fn complete(&mut self, pending: PendingCommand<C::Driver>, reply: Reply) {
        self.meter
            .finished(&pending, Outcome::Answered(reply), self.done);
        self.core
            .complete(pending, Outcome::Answered(reply), self.done);
    }
}
