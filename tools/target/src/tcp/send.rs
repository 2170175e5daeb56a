// SPDX-License-Identifier: GPL-2.0

//! Turns PDUs into bytes and writes them.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use crc32c::crc32c;
use zerocopy::IntoBytes;

use crate::proto::tcp::pdu::{CapsuleResp, DataHeader, Digests, Header, PduType, TermReq};
use crate::Pdu;

/// Data this long is sent from its own buffer, and not copied next to its header.
const COPY_LIMIT: usize = 2048;
const MAX_SLICES: usize = 256;

/// The size of every header that the target sends after the ICResp.
const HEADER_SIZE: usize = 24;

/// Returns the bytes of a PDU. `edit` sees the header before its digest is computed.
pub(crate) fn encode(pdu: &Pdu, digests: Digests, edit: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut outbox = Outbox::default();
    outbox.push(pdu.clone(), digests, edit);
    outbox.buffers.into_iter().flatten().collect()
}

/// Bytes that wait for the socket.
#[derive(Default)]
pub(super) struct Outbox {
    buffers: VecDeque<Vec<u8>>,
    /// How much of the first buffer has been sent.
    sent: usize,
    /// Whether small pieces may be appended to the last buffer.
    appendable: bool,
    len: usize,
}

impl Outbox {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn push(&mut self, pdu: Pdu, digests: Digests, edit: impl FnOnce(&mut [u8])) {
        let mut bytes = [0; HEADER_SIZE];
        let (header, data) = match pdu {
            Pdu::Raw(raw) => return self.append_owned(raw),
            Pdu::Pause(_) | Pdu::Close => return,
            Pdu::Response(completion) | Pdu::InvalidatingResponse { completion, .. } => {
                let header = Header::new(PduType::CapsuleResp, digests, 0);
                bytes.copy_from_slice(CapsuleResp { header, completion }.as_bytes());
                (header, Vec::new())
            }
            Pdu::Data {
                command_id,
                offset,
                data,
                last,
                success,
            } => {
                let length = data.len() as u32;
                let mut header = Header::new(PduType::C2hData, digests, length);
                header.flags |= u8::from(last) * Header::LAST + u8::from(success) * Header::SUCCESS;
                bytes = data_header(header, command_id, 0, offset, length);
                (header, data)
            }
            Pdu::R2t {
                command_id,
                tag,
                offset,
                length,
            } => {
                let header = Header::new(PduType::R2t, digests, 0);
                bytes = data_header(header, command_id, tag, offset, length);
                (header, Vec::new())
            }
            Pdu::Terminate {
                status,
                information,
                data,
            } => {
                let request = TermReq {
                    header: Header::new(PduType::C2hTermReq, digests, data.len() as u32),
                    fes: status.0.into(),
                    fei: information.into(),
                    ..TermReq::default()
                };
                bytes.copy_from_slice(request.as_bytes());
                (request.header, data)
            }
        };
        let digests = Digests::from_bits(header.flags);
        edit(&mut bytes);
        self.append(&bytes);
        if digests.header {
            self.append(&crc32c(&bytes).to_le_bytes());
        }
        let digest = digests.data.then(|| crc32c(&data));
        self.append_owned(data);
        if let Some(digest) = digest {
            self.append(&digest.to_le_bytes());
        }
    }

    /// Writes until the socket is full, and returns whether everything has gone.
    pub(super) fn write_to(&mut self, stream: &mut impl Write) -> io::Result<bool> {
        while self.len > 0 {
            let buffers = self.buffers.iter().take(MAX_SLICES);
            let mut slices: Vec<_> = buffers.map(|buffer| IoSlice::new(buffer)).collect();
            slices[0].advance(self.sent);
            let count = match stream.write_vectored(&slices) {
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error),
            };
            self.len -= count;
            self.sent += count;
            while let Some(done) = self.buffers.front().filter(|b| b.len() <= self.sent) {
                self.sent -= done.len();
                self.buffers.pop_front();
            }
        }
        Ok(true)
    }

    fn append(&mut self, bytes: &[u8]) {
        self.len += bytes.len();
        match self.buffers.back_mut() {
            Some(last) if self.appendable && last.len() < 32 * COPY_LIMIT => {
                last.extend_from_slice(bytes);
            }
            _ => {
                let mut buffer = Vec::with_capacity(bytes.len().max(4 * HEADER_SIZE));
                buffer.extend_from_slice(bytes);
                self.buffers.push_back(buffer);
                self.appendable = true;
            }
        }
    }

    fn append_owned(&mut self, bytes: Vec<u8>) {
        if bytes.len() >= COPY_LIMIT {
            self.len += bytes.len();
            self.buffers.push_back(bytes);
            self.appendable = false;
        } else if !bytes.is_empty() {
            self.append(&bytes);
        }
    }
}

fn data_header(header: Header, id: u16, tag: u16, offset: u32, length: u32) -> [u8; HEADER_SIZE] {
    zerocopy::transmute!(DataHeader {
        header,
        command_id: id.into(),
        transfer_tag: tag.into(),
        offset: offset.into(),
        length: length.into(),
        reserved: [0; 4],
    })
}
