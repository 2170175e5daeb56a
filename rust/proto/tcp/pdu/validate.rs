// SPDX-License-Identifier: GPL-2.0

//! The checks on a target's PDU that need no knowledge of the commands in flight.
//!
//! Reserved fields and flags are ignored, as the specification asks.

use super::{
    DataHeader,
    Digests,
    Header,
    IcResp,
    PduType,
    TermReq,
    TermStatus, //
};
use core::{
    fmt,
    mem::offset_of, //
};

/// Why a target's PDU ends the connection. Each holds the offending value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PduError {
    /// A target may not send this type now, or ever.
    Type(u8),
    /// The digest flags are not as negotiated.
    DigestFlags(u8),
    /// A C2HData PDU has SUCCESS without LAST_PDU.
    SuccessWithoutLast,
    /// HLEN is not that of the type.
    HeaderLength(u8),
    /// PDO claims padding after the header and its digest, which was not asked for.
    DataOffset(u8),
    /// PLEN is impossible for the type.
    Length(u32),
    /// A data PDU's own length field disagrees with PLEN.
    DataLength(u32),
    /// The ICResp has an unknown format version (PFV).
    Version(u16),
    /// The ICResp asks for padding before data (CPDA).
    Alignment(u8),
    /// The ICResp grants other digests than were asked for.
    DigestsGranted(u8),
    /// The ICResp's MAXH2CDATA is under 4096 or not whole dwords.
    MaxData(u32),
}

impl PduError {
    /// Returns the status and the field offset for the [`TermReq`] that answers this error.
    pub const fn termination(self) -> (TermStatus, u32) {
        const INVALID: TermStatus = TermStatus::INVALID_HEADER;
        const UNSUPPORTED: TermStatus = TermStatus::UNSUPPORTED_PARAMETER;

        let (status, offset) = match self {
            Self::Type(_) => (INVALID, offset_of!(Header, pdu_type)),
            Self::DigestFlags(_) | Self::SuccessWithoutLast => (INVALID, offset_of!(Header, flags)),
            Self::HeaderLength(_) => (INVALID, offset_of!(Header, hlen)),
            Self::DataOffset(_) => (INVALID, offset_of!(Header, pdo)),
            Self::Length(_) => (INVALID, offset_of!(Header, plen)),
            Self::DataLength(_) => (INVALID, offset_of!(DataHeader, length)),
            Self::Version(_) => (UNSUPPORTED, offset_of!(IcResp, pfv)),
            Self::Alignment(_) => (UNSUPPORTED, offset_of!(IcResp, cpda)),
            Self::DigestsGranted(_) => (UNSUPPORTED, offset_of!(IcResp, digests)),
            Self::MaxData(_) => (INVALID, offset_of!(IcResp, maxh2cdata)),
        };
        (status, offset as u32)
    }
}

impl fmt::Display for PduError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on_or_off = |on| if on { "on" } else { "off" };
        match *self {
            Self::Type(kind) => write!(f, "unexpected PDU of type {kind:#x}"),
            Self::DigestFlags(flags) => {
                write!(f, "PDU flags {flags:#x} disagree with the digests in use")
            }
            Self::SuccessWithoutLast => f.write_str("data claims success but is not the last"),
            Self::HeaderLength(len) => write!(f, "wrong PDU header length {len}"),
            Self::DataOffset(offset) => write!(f, "wrong PDU data offset {offset}"),
            Self::Length(len) => write!(f, "wrong PDU length {len}"),
            Self::DataLength(len) => write!(f, "data length {len} disagrees with the PDU length"),
            Self::Version(version) => write!(f, "unknown NVMe/TCP format version {version}"),
            Self::Alignment(cpda) => write!(f, "the target wants padded PDUs (CPDA {cpda})"),
            Self::DigestsGranted(bits) => write!(
                f,
                "the target wants header digests {} and data digests {}, unlike the options",
                on_or_off(Digests::from_bits(bits).header),
                on_or_off(Digests::from_bits(bits).data)
            ),
            Self::MaxData(len) => write!(f, "invalid limit of {len} bytes on data PDUs"),
        }
    }
}

/// The parts of a PDU whose common header passed every check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// `CapsuleResp`, `C2hData`, `R2t` or `C2hTermReq`. All have a header of 24 bytes.
    pub pdu_type: PduType,
    /// The digests that this PDU carries.
    pub digests: Digests,
    /// The bytes of data, which follow the header and its digest directly. Above 0 for `C2hData`,
    /// unless it comes from [`Header::validate_leniently`].
    pub data_len: u32,
}

impl Header {
    /// Checks the common header of a PDU that a target sends after its ICResp.
    #[inline]
    pub fn validate(&self, negotiated: Digests) -> Result<Layout, PduError> {
        let (pdu_type, data_range) = match PduType::from_wire(self.pdu_type) {
            Some(kind @ (PduType::CapsuleResp | PduType::R2t)) => (kind, 0..=0),
            Some(kind @ PduType::C2hData) => (kind, 1..=u32::MAX),
            Some(kind @ PduType::C2hTermReq) => (kind, 0..=TermReq::MAX_DATA as u32),
            _ => return Err(PduError::Type(self.pdu_type)),
        };
        if self.hlen != pdu_type.header_len() {
            return Err(PduError::HeaderLength(self.hlen));
        }
        let is_data = pdu_type == PduType::C2hData;
        let digests = pdu_type.digests(negotiated, is_data);
        if pdu_type != PduType::C2hTermReq && Digests::from_bits(self.flags) != digests {
            return Err(PduError::DigestFlags(self.flags));
        }
        if is_data && self.flags & (Self::LAST | Self::SUCCESS) == Self::SUCCESS {
            return Err(PduError::SuccessWithoutLast);
        }
        let data_start = pdu_type.header_len() + digests.header_len();
        // Some targets leave PDO at 0. Padding would show as a DATAL that disagrees with PLEN.
        if is_data && self.pdo > data_start {
            return Err(PduError::DataOffset(self.pdo));
        }
        let plen = self.plen.get();
        let data_len = plen
            .checked_sub((data_start + digests.data_len()).into())
            .filter(|len| data_range.contains(len))
            .ok_or(PduError::Length(plen))?;
        Ok(Layout {
            pdu_type,
            digests,
            data_len,
        })
    }

    /// As [`validate`](Self::validate), but takes faults that leave no doubt where the PDU ends: the
    /// flag of a digest for which PLEN has no room, a PLEN that does not even cover the header of a
    /// PDU without data, and a C2HData PDU that is empty.
    #[cold]
    pub fn validate_leniently(mut self, negotiated: Digests) -> Result<Layout, PduError> {
        let kind = PduType::from_wire(self.pdu_type).ok_or(PduError::Type(self.pdu_type))?;
        let is_data = kind == PduType::C2hData;
        let digests = kind.digests(negotiated, is_data);
        self.flags &= digests.bits() | !(Self::HEADER_DIGEST | Self::DATA_DIGEST);
        let overhead = u32::from(kind.header_len() + digests.header_len() + digests.data_len());
        let is_empty = is_data && self.plen == overhead;
        if is_empty {
            self.plen.set(overhead + 1);
        } else if !is_data {
            self.plen.set(overhead.max(self.plen.get()));
        }
        let mut layout = self.validate(negotiated)?;
        layout.data_len -= u32::from(is_empty);
        Ok(layout)
    }
}

impl DataHeader {
    /// Checks that a C2HData header agrees with the layout that its common header gave.
    #[inline]
    pub fn validate(&self, layout: Layout) -> Result<(), PduError> {
        if self.length != layout.data_len {
            return Err(PduError::DataLength(self.length.get()));
        }
        Ok(())
    }
}

impl IcResp {
    /// Checks the answer to an ICReq that asked for `digests`, and returns MAXH2CDATA.
    pub fn validate(&self, digests: Digests) -> Result<u32, PduError> {
        let Header { pdu_type, plen, .. } = self.header;
        let max_data = self.maxh2cdata.get();
        if pdu_type != PduType::IcResp as u8 {
            Err(PduError::Type(pdu_type))
        } else if plen != Self::SIZE as u32 {
            Err(PduError::Length(plen.get()))
        } else if self.pfv != 0 {
            Err(PduError::Version(self.pfv.get()))
        } else if self.cpda != 0 {
            Err(PduError::Alignment(self.cpda))
        } else if Digests::from_bits(self.digests) != digests {
            Err(PduError::DigestsGranted(self.digests))
        } else if max_data < 4096 || max_data % 4 != 0 {
            Err(PduError::MaxData(max_data))
        } else {
            Ok(max_data)
        }
    }

    /// Returns the fault that [`validate`](Self::validate) overlooks, as PLEN gives the length too.
    pub fn oddity(&self) -> Option<PduError> {
        let hlen = self.header.hlen;
        (usize::from(hlen) != Self::SIZE).then_some(PduError::HeaderLength(hlen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: Digests = Digests::from_bits(0b11);

    fn header(pdu_type: u8, flags: u8, hlen: u8, pdo: u8, plen: u32) -> Header {
        Header {
            pdu_type,
            flags,
            hlen,
            pdo,
            plen: plen.into(),
        }
    }

    #[test]
    fn digests_are_inside_plen_and_outside_hlen() {
        assert_eq!(
            Header::new(PduType::CapsuleCmd, BOTH, 512),
            header(4, 3, 72, 76, 592)
        );
        assert_eq!(
            Header::new(PduType::CapsuleCmd, BOTH, 0),
            header(4, 1, 72, 0, 76)
        );
        assert_eq!(
            Header::new(PduType::H2cData, Digests::NONE, 8),
            header(6, 0, 24, 24, 32)
        );
        assert_eq!(
            Header::new(PduType::H2cTermReq, BOTH, 24),
            header(2, 0, 24, 0, 48)
        );
        assert_eq!(
            Header::new(PduType::IcReq, BOTH, 0),
            header(0, 0, 128, 0, 128)
        );
    }

    #[test]
    fn common_headers() {
        for (header, expected) in [
            (header(5, 0x1, 24, 0, 28), Ok(0)),
            (header(9, 0x1, 24, 0, 28), Ok(0)),
            (header(7, 0xf, 24, 28, 4128), Ok(4096)),
            (header(3, 0x0, 24, 0, 152), Ok(128)),
            (header(1, 0x0, 128, 0, 128), Err(PduError::Type(1))),
            (header(6, 0x3, 24, 28, 36), Err(PduError::Type(6))),
            (header(8, 0x1, 24, 0, 28), Err(PduError::Type(8))),
            (header(5, 0x1, 28, 0, 28), Err(PduError::HeaderLength(28))),
            (header(5, 0x0, 24, 0, 24), Err(PduError::DigestFlags(0))),
            (header(5, 0x3, 24, 0, 32), Err(PduError::DigestFlags(3))),
            (header(7, 0x1, 24, 28, 540), Err(PduError::DigestFlags(1))),
            (
                header(7, 0xb, 24, 28, 544),
                Err(PduError::SuccessWithoutLast),
            ),
            (header(7, 0x3, 24, 0, 544), Ok(512)),
            (header(7, 0x3, 24, 32, 548), Err(PduError::DataOffset(32))),
            (header(7, 0x3, 24, 28, 32), Err(PduError::Length(32))),
            (header(7, 0x3, 24, 28, 0), Err(PduError::Length(0))),
            (header(9, 0x1, 24, 0, 29), Err(PduError::Length(29))),
            (header(3, 0x0, 24, 0, 23), Err(PduError::Length(23))),
            (header(3, 0x0, 24, 0, 153), Err(PduError::Length(153))),
        ] {
            let data_len = header.validate(BOTH).map(|layout| layout.data_len);
            assert_eq!(data_len, expected, "{header:?}");
        }
    }

    #[test]
    fn leniency_needs_a_certain_end() {
        let (none, both) = (Digests::NONE, BOTH);
        for (header, digests, expected) in [
            (header(5, 0x3, 24, 0, 24), none, Ok(0)),
            (header(7, 0x3, 24, 24, 536), none, Ok(512)),
            (header(9, 0x3, 24, 0, 28), both, Ok(0)),
            (header(5, 0x1, 24, 0, 24), both, Ok(0)),
            (header(7, 0xf, 24, 28, 32), both, Ok(0)),
            (header(5, 0x1, 24, 0, 28), none, Err(PduError::Length(28))),
            (header(5, 0x3, 24, 0, 32), both, Err(PduError::Length(32))),
            (header(7, 0x3, 24, 28, 28), both, Err(PduError::Length(28))),
            (header(5, 0, 24, 0, 28), both, Err(PduError::DigestFlags(0))),
            (header(4, 0x0, 72, 0, 72), none, Err(PduError::Type(4))),
        ] {
            let layout = header.validate_leniently(digests);
            assert_eq!(layout.map(|l| l.data_len), expected, "{header:?}");
        }
    }

    #[test]
    fn data_length_must_agree_with_plen() {
        let layout = header(7, 0, 24, 24, 536).validate(Digests::NONE).unwrap();
        let data = |length: u32| DataHeader {
            length: length.into(),
            ..DataHeader::default()
        };
        assert_eq!(data(512).validate(layout), Ok(()));
        assert_eq!(data(516).validate(layout), Err(PduError::DataLength(516)));
        assert_eq!(PduError::DataLength(516).termination(), (TermStatus(1), 16));
    }

    #[test]
    fn greetings() {
        let check = |change: fn(&mut IcResp)| {
            let mut icresp = IcResp::new(BOTH, 4096);
            change(&mut icresp);
            icresp.validate(BOTH)
        };
        assert_eq!(check(|_| ()), Ok(4096));
        assert_eq!(
            check(|g| g.header.pdu_type = b'H'),
            Err(PduError::Type(b'H'))
        );
        assert_eq!(check(|g| g.header.hlen = 24), Ok(4096));
        assert_eq!(
            check(|g| g.header.plen.set(132)),
            Err(PduError::Length(132))
        );
        assert_eq!(check(|g| g.pfv.set(1)), Err(PduError::Version(1)));
        assert_eq!(check(|g| g.cpda = 1), Err(PduError::Alignment(1)));
        assert_eq!(check(|g| g.digests = 1), Err(PduError::DigestsGranted(1)));
        assert_eq!(
            check(|g| g.maxh2cdata.set(4092)),
            Err(PduError::MaxData(4092))
        );
        assert_eq!(
            check(|g| g.maxh2cdata.set(4098)),
            Err(PduError::MaxData(4098))
        );
        let unasked = IcResp::new(BOTH, 4096).validate(Digests::NONE);
        assert_eq!(unasked, Err(PduError::DigestsGranted(3)));
    }
}
