// SPDX-License-Identifier: GPL-2.0

//! Cuts the host's byte stream into PDUs whose framing has been checked.

use std::io::{self, Read};
use std::mem::offset_of;

use crc32c::crc32c;
use zerocopy::FromBytes;

use crate::proto::tcp::pdu::{Digests, Header, PduType, TermReq, TermStatus};
use crate::Ending;

const INITIAL_BUFFER: usize = 16 << 10;

/// The buffer grows to this for a busy host, and beyond only to hold one PDU.
const BUSY_BUFFER: usize = 256 << 10;

/// A fatal error, as a termination request reports it.
pub(super) struct Violation {
    pub(super) status: TermStatus,
    pub(super) information: u32,
    pub(super) cause: String,
}

impl Violation {
    pub(super) fn new(status: TermStatus, cause: impl Into<String>) -> Self {
        Self {
            status,
            information: 0,
            cause: cause.into(),
        }
    }

    /// Blames the header field at `offset`.
    pub(super) fn field(offset: usize, cause: impl Into<String>) -> Self {
        Self {
            information: offset as u32,
            ..Self::new(TermStatus::INVALID_HEADER, cause)
        }
    }
}

pub(super) struct Frame<'a> {
    pub(super) pdu_type: PduType,
    /// As long as the type demands.
    pub(super) header: &'a [u8],
    pub(super) data: &'a [u8],
    /// Whether the data matches its digest, if it has one.
    pub(super) intact: bool,
}

impl Frame<'_> {
    pub(super) fn header_as<T: FromBytes>(&self) -> T {
        T::read_from_bytes(self.header).expect("the header's length suits its type")
    }
}

pub(super) struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The length of the incomplete PDU at `start`, once it is known.
    needed: usize,
    /// Where the PDU last looked at starts.
    latest: usize,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self {
            buffer: vec![0; INITIAL_BUFFER],
            start: 0,
            end: 0,
            needed: 0,
            latest: 0,
        }
    }

    /// Reads once, without waiting.
    pub(super) fn fill(&mut self, stream: &mut impl Read) -> Result<(), Ending> {
        let was_full = self.end == self.buffer.len();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end, self.latest) = (0, self.end - self.start, 0);
        }
        let wanted = (self.buffer.len() << u8::from(was_full)).min(BUSY_BUFFER);
        let len = self.buffer.len().max(wanted).max(self.needed);
        self.buffer.resize(len, 0);
        match stream.read(&mut self.buffer[self.end..]) {
            Ok(0) => return Err(Ending::HostClosed),
            Ok(count) => self.end += count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Returns what has arrived of the header that was last looked at.
    pub(super) fn latest_header(&self) -> &[u8] {
        let bytes = &self.buffer[self.latest..self.end];
        let hlen = bytes.get(offset_of!(Header, hlen)).copied().unwrap_or(0);
        let len = usize::from(hlen).clamp(Header::SIZE, TermReq::MAX_DATA);
        &bytes[..len.min(bytes.len())]
    }

    /// Takes the next PDU if all of it is there. `max_data` gives the limit for each type.
    pub(super) fn next(
        &mut self,
        negotiated: Digests,
        max_data: impl FnOnce(PduType) -> Result<usize, Violation>,
    ) -> Result<Option<Frame<'_>>, Violation> {
        self.latest = self.start;
        let bytes = &self.buffer[self.start..self.end];
        let Ok((common, _)) = Header::read_from_prefix(bytes) else {
            return Ok(None);
        };
        let pdu_type = PduType::from_wire(common.pdu_type).ok_or_else(|| {
            Violation::field(0, format!("unknown PDU type {:#x}", common.pdu_type))
        })?;
        let max_data = max_data(pdu_type)?;
        let (data_start, data_len) = locate_data(common, pdu_type, negotiated)?;
        if data_len > max_data {
            let cause = format!("{pdu_type:?} has {data_len} bytes of data; {max_data} fit");
            return Err(Violation::new(TermStatus::LIMIT_EXCEEDED, cause));
        }
        self.needed = common.plen.get() as usize;
        let Some(bytes) = bytes.get(..self.needed) else {
            return Ok(None);
        };
        self.start += self.needed;

        let digests = Digests::from_bits(common.flags);
        let (header, rest) = bytes.split_at(common.hlen.into());
        if digests.header && !rest.starts_with(&crc32c(header).to_le_bytes()) {
            return Err(Violation {
                information: u32::from_le_bytes([rest[0], rest[1], rest[2], rest[3]]),
                ..Violation::new(TermStatus::HEADER_DIGEST, "wrong header digest")
            });
        }
        let (data, digest) = bytes[data_start..].split_at(data_len);
        Ok(Some(Frame {
            pdu_type,
            header,
            data,
            intact: !digests.data || digest == crc32c(data).to_le_bytes(),
        }))
    }
}

/// Checks that a header's lengths and flags agree, and returns the data's offset and length.
fn locate_data(
    found: Header,
    pdu_type: PduType,
    negotiated: Digests,
) -> Result<(usize, usize), Violation> {
    let wrong = |offset, name: &str, value: u32| {
        let cause = format!("{pdu_type:?} has {name} {value}");
        Err(Violation::field(offset, cause))
    };
    let bare = Header::new(pdu_type, negotiated, 0);
    let (plen, data_start) = (found.plen.get(), bare.plen.get());
    let expected = Header::new(pdu_type, negotiated, u32::from(plen > data_start));
    let digests = Digests::from_bits(expected.flags);
    if found.hlen != expected.hlen {
        return wrong(offset_of!(Header, hlen), "HLEN", found.hlen.into());
    }
    if Digests::from_bits(found.flags) != digests {
        return wrong(offset_of!(Header, flags), "flags", found.flags.into());
    }
    if plen < expected.plen.get() {
        return wrong(offset_of!(Header, plen), "PLEN", plen);
    }
    // The target asks for no padding, so there is only one place for the data.
    if expected.pdo != 0 && found.pdo != expected.pdo {
        return wrong(offset_of!(Header, pdo), "PDO", found.pdo.into());
    }
    let data_len = plen - data_start - u32::from(digests.data_len());
    Ok((data_start as usize, data_len as usize))
}
