// SPDX-License-Identifier: GPL-2.0

//! The headers of NVMe/TCP protocol data units.
//!
//! On the wire a PDU is its header, the header's digest, padding, data and the data's digest. All
//! but the header may be absent.

mod validate;

pub use validate::{
    Layout,
    PduError, //
};

use crate::command::{
    Command,
    Completion, //
};
use core::fmt;
use zerocopy::little_endian::{
    U16,
    U32, //
};

/// The size of a digest, which is a little-endian CRC32C.
pub const DIGEST_SIZE: usize = 4;

/// The in-capsule data that every target accepts with an admin or Fabrics command.
pub const ADMIN_IN_CAPSULE_SIZE: u32 = 8192;

/// The type of a PDU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PduType {
    /// See [`IcReq`].
    IcReq = 0x00,
    /// See [`IcResp`].
    IcResp = 0x01,
    /// A [`TermReq`] from the host.
    H2cTermReq = 0x02,
    /// A [`TermReq`] from the target.
    C2hTermReq = 0x03,
    /// See [`CapsuleCmd`].
    CapsuleCmd = 0x04,
    /// See [`CapsuleResp`].
    CapsuleResp = 0x05,
    /// Data from the host, after a [`DataHeader`].
    H2cData = 0x06,
    /// Data from the target, after a [`DataHeader`].
    C2hData = 0x07,
    /// See [`R2t`].
    R2t = 0x09,
}

impl PduType {
    /// Decodes the first byte of a PDU.
    #[inline]
    pub const fn from_wire(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00 => Self::IcReq,
            0x01 => Self::IcResp,
            0x02 => Self::H2cTermReq,
            0x03 => Self::C2hTermReq,
            0x04 => Self::CapsuleCmd,
            0x05 => Self::CapsuleResp,
            0x06 => Self::H2cData,
            0x07 => Self::C2hData,
            0x09 => Self::R2t,
            _ => return None,
        })
    }

    /// Returns the length of this type's header, without its digest.
    #[inline]
    pub const fn header_len(self) -> u8 {
        match self {
            Self::IcReq | Self::IcResp => 128,
            Self::CapsuleCmd => 72,
            _ => 24,
        }
    }

    /// Returns which of the connection's digests a PDU of this type carries.
    #[inline]
    const fn digests(self, negotiated: Digests, has_data: bool) -> Digests {
        match self {
            Self::IcReq | Self::IcResp | Self::H2cTermReq | Self::C2hTermReq => Digests::NONE,
            _ => Digests {
                header: negotiated.header,
                data: negotiated.data && has_data,
            },
        }
    }
}

/// Which digests are in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digests {
    /// A digest follows each header.
    pub header: bool,
    /// A digest follows each PDU's data.
    pub data: bool,
}

impl Digests {
    /// Neither digest.
    pub const NONE: Self = Self::from_bits(0);

    /// Decodes the `digests` of an ICReq or ICResp, or the `flags` of a header.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self {
            header: bits & Header::HEADER_DIGEST != 0,
            data: bits & Header::DATA_DIGEST != 0,
        }
    }

    /// The inverse of [`Digests::from_bits`].
    #[inline]
    pub const fn bits(self) -> u8 {
        self.header as u8 * Header::HEADER_DIGEST + self.data as u8 * Header::DATA_DIGEST
    }

    /// Returns the size of the header digest, or 0.
    #[inline]
    pub const fn header_len(self) -> u8 {
        self.header as u8 * DIGEST_SIZE as u8
    }

    /// Returns the size of the data digest, or 0.
    #[inline]
    pub const fn data_len(self) -> u8 {
        self.data as u8 * DIGEST_SIZE as u8
    }
}

wire_struct! {
    /// The start of every PDU.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct Header[8] {
        /// A [`PduType`].
        pub pdu_type: u8,
        /// The flags below.
        pub flags: u8,
        /// The length of the whole header, without its digest.
        pub hlen: u8,
        /// Where in the PDU the data starts, or 0 if there is none.
        pub pdo: u8,
        /// The length of the whole PDU, digests included.
        pub plen: U32,
    }
}

impl Header {
    /// A digest follows the header.
    pub const HEADER_DIGEST: u8 = 1 << 0;
    /// A digest follows the data.
    pub const DATA_DIGEST: u8 = 1 << 1;
    /// This is the last data of a command, or of the answer to an R2T.
    pub const LAST: u8 = 1 << 2;
    /// The command has succeeded with this data, and no response follows.
    pub const SUCCESS: u8 = 1 << 3;

    /// Lays out a PDU with `data_len` bytes of data, no padding, and the digests it should have.
    ///
    /// The whole PDU must be shorter than 4 GiB.
    #[inline]
    pub fn new(pdu_type: PduType, negotiated: Digests, data_len: u32) -> Self {
        let digests = pdu_type.digests(negotiated, data_len != 0);
        let hlen = pdu_type.header_len();
        let data_start = hlen + digests.header_len();
        // The field is reserved in a termination request, although data follows its header.
        let has_offset =
            data_len != 0 && !matches!(pdu_type, PduType::H2cTermReq | PduType::C2hTermReq);
        let overhead = u32::from(data_start + digests.data_len());
        Self {
            pdu_type: pdu_type as u8,
            flags: digests.bits(),
            hlen,
            pdo: if has_offset { data_start } else { 0 },
            plen: data_len.saturating_add(overhead).into(),
        }
    }
}

wire_struct! {
    /// ICReq, with which the host initializes a connection.
    #[derive(Copy, Debug, PartialEq, Eq)]
    pub struct IcReq[128] {
        /// The common header.
        pub header: Header,
        /// The version of the PDU format, which is 0.
        pub pfv: U16,
        /// The alignment that the host wants for data, in dwords and zero-based.
        pub hpda: u8,
        /// The [`Digests`] that the host asks for.
        pub digests: u8,
        /// The most R2Ts open at once for a command, zero-based.
        pub maxr2t: U32,
        /// Reserved.
        pub reserved: [u8; 112],
    }
}

impl IcReq {
    /// Asks for `digests`, for no padding and for one R2T at a time.
    pub fn new(digests: Digests) -> Self {
        Self {
            header: Header::new(PduType::IcReq, digests, 0),
            pfv: U16::ZERO,
            hpda: 0,
            digests: digests.bits(),
            maxr2t: U32::ZERO,
            reserved: [0; 112],
        }
    }
}

wire_struct! {
    /// ICResp, the target's answer to an ICReq.
    #[derive(Copy, Debug, PartialEq, Eq)]
    pub struct IcResp[128] {
        /// The common header.
        pub header: Header,
        /// The version of the PDU format, which is 0.
        pub pfv: U16,
        /// The alignment that the target wants for data, in dwords and zero-based.
        pub cpda: u8,
        /// The [`Digests`] that the connection uses.
        pub digests: u8,
        /// The most data in one H2CData PDU.
        pub maxh2cdata: U32,
        /// Reserved.
        pub reserved: [u8; 112],
    }
}

impl IcResp {
    /// Grants `digests` and asks for no padding.
    pub fn new(digests: Digests, maxh2cdata: u32) -> Self {
        Self {
            header: Header::new(PduType::IcResp, digests, 0),
            pfv: U16::ZERO,
            cpda: 0,
            digests: digests.bits(),
            maxh2cdata: maxh2cdata.into(),
            reserved: [0; 112],
        }
    }
}

wire_struct! {
    /// A command. Its data may follow.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct CapsuleCmd[72] {
        /// The common header.
        pub header: Header,
        /// The command.
        pub command: Command,
    }
}

wire_struct! {
    /// A command's completion.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct CapsuleResp[24] {
        /// The common header.
        pub header: Header,
        /// The completion.
        pub completion: Completion,
    }
}

wire_struct! {
    /// The header of an H2CData or C2HData PDU.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct DataHeader[24] {
        /// The common header.
        pub header: Header,
        /// The command that the data belongs to.
        pub command_id: U16,
        /// From the host, the tag of the R2T being answered; from the target, reserved.
        pub transfer_tag: U16,
        /// Where this piece lies in the command's data.
        pub offset: U32,
        /// The length of this piece.
        pub length: U32,
        /// Reserved.
        pub reserved: [u8; 4],
    }
}

/// The target's request for a piece of a command's data, which is laid out like the answer to it.
pub type R2t = DataHeader;

wire_struct! {
    /// Ends a connection after a fatal error. The header that caused it may follow as data.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct TermReq[24] {
        /// The common header.
        pub header: Header,
        /// A [`TermStatus`].
        pub fes: U16,
        /// The offset of the offending field, or the offending digest.
        pub fei: U32,
        /// Reserved.
        pub reserved: [u8; 10],
    }
}

impl TermReq {
    /// The most data that may follow.
    pub const MAX_DATA: usize = 128;

    /// An H2CTermReq without data.
    pub fn from_host(status: TermStatus, information: u32) -> Self {
        Self {
            header: Header::new(PduType::H2cTermReq, Digests::NONE, 0),
            fes: status.0.into(),
            fei: information.into(),
            reserved: [0; 10],
        }
    }
}

/// The reason in a [`TermReq`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TermStatus(pub u16);

impl TermStatus {
    /// A header field is invalid.
    pub const INVALID_HEADER: Self = Self(1);
    /// A PDU came out of sequence.
    pub const SEQUENCE_ERROR: Self = Self(2);
    /// A header digest is wrong.
    pub const HEADER_DIGEST: Self = Self(3);
    /// Data lies outside the command's or the R2T's range.
    pub const DATA_OUT_OF_RANGE: Self = Self(4);
    /// There is too much data in a PDU, or there are too many R2Ts.
    pub const LIMIT_EXCEEDED: Self = Self(5);
    /// A parameter is not supported.
    pub const UNSUPPORTED_PARAMETER: Self = Self(6);
}

impl fmt::Display for TermStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::INVALID_HEADER => "invalid field in a PDU header",
            Self::SEQUENCE_ERROR => "PDU out of sequence",
            Self::HEADER_DIGEST => "wrong header digest",
            Self::DATA_OUT_OF_RANGE => "data out of range",
            Self::LIMIT_EXCEEDED => "data or R2T limit exceeded",
            Self::UNSUPPORTED_PARAMETER => "unsupported parameter",
            Self(other) => return write!(f, "unknown reason {other:#x}"),
        })
    }
}
