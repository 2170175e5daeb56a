// SPDX-License-Identifier: GPL-2.0

//! What the target sends.

use std::time::Duration;

use crate::proto::tcp::pdu::{TermStatus, DIGEST_SIZE};
use crate::{tcp, Completion, Queue};

/// One thing to send, or a step between two. Nothing in it is checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pdu {
    /// Data for the host: C2HData on TCP, an RDMA Write on RDMA.
    Data {
        /// The command.
        command_id: u16,
        /// Where the piece lies in the command's data.
        offset: u32,
        /// The piece.
        data: Vec<u8>,
        /// TCP's LAST flag.
        last: bool,
        /// TCP's SUCCESS flag.
        success: bool,
    },
    /// A request for data: R2T on TCP, an RDMA Read on RDMA.
    R2t {
        /// The command.
        command_id: u16,
        /// The transfer tag.
        tag: u16,
        /// The first byte wanted.
        offset: u32,
        /// How many bytes are wanted.
        length: u32,
    },
    /// A response capsule. On RDMA it invalidates its command's key if both sides want that.
    Response(Completion),
    /// A response capsule that on RDMA invalidates this key, whoever owns it.
    InvalidatingResponse {
        /// The completion.
        completion: Completion,
        /// The key.
        key: u32,
    },
    /// A termination request on TCP, after which the connection stays open; nothing on RDMA.
    Terminate {
        /// The fatal error status.
        status: TermStatus,
        /// The fatal error information.
        information: u32,
        /// The offending header.
        data: Vec<u8>,
    },
    /// These very bytes: part of the stream on TCP, one message on RDMA.
    Raw(Vec<u8>),
    /// Nothing more leaves this connection for this long, though its commands still run.
    Pause(Duration),
    /// The connection is closed in order, after everything before this has been sent.
    Close,
}

impl Pdu {
    /// Returns its bytes on a TCP `queue`, with the digests in use there.
    pub fn to_bytes(&self, queue: &Queue) -> Vec<u8> {
        tcp::encode(self, queue.digests(), |_| {})
    }

    /// TCP: lets `edit` change the header's bytes, and gives the result a correct header digest.
    ///
    /// This and the two methods below leave a [`Pdu::Raw`], and do nothing to one.
    pub fn edit_header(&mut self, queue: &Queue, edit: impl FnOnce(&mut [u8])) {
        if !matches!(self, Self::Pause(_) | Self::Close) {
            *self = Self::Raw(tcp::encode(self, queue.digests(), edit));
        }
    }

    /// TCP: makes the header digest wrong, if it has one.
    pub fn corrupt_header_digest(&mut self, queue: &Queue) {
        let digested = matches!(
            self,
            Self::Data { .. }
                | Self::R2t { .. }
                | Self::Response(_)
                | Self::InvalidatingResponse { .. }
        );
        if digested && queue.digests().header {
            self.flip_byte(queue, |bytes| usize::from(bytes[2]));
        }
    }

    /// TCP: makes the data digest wrong, if it has one.
    pub fn corrupt_data_digest(&mut self, queue: &Queue) {
        if matches!(self, Self::Data { data, .. } if !data.is_empty()) && queue.digests().data {
            self.flip_byte(queue, |bytes| bytes.len() - DIGEST_SIZE);
        }
    }

    fn flip_byte(&mut self, queue: &Queue, position: impl FnOnce(&[u8]) -> usize) {
        let mut bytes = self.to_bytes(queue);
        let position = position(&bytes);
        bytes[position] ^= 0xff;
        *self = Self::Raw(bytes);
    }
}
