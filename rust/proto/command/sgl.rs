// SPDX-License-Identifier: GPL-2.0

//! The data pointer of a command.

use zerocopy::little_endian::U64;

wire_struct! {
    /// A scatter-gather list descriptor, which says where a command's data is (Base Specification
    /// 2.2, section 4.3.2).
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct Sgl[16] {
        /// The address, or the offset into the capsule's data.
        pub address: U64,
        /// A 32-bit length; in a keyed descriptor, a 24-bit length and then a 32-bit key.
        pub length_and_key: [u8; 7],
        /// The descriptor's type and subtype.
        pub kind: u8,
    }
}

impl Sgl {
    /// The data follows the command in its capsule.
    pub const IN_CAPSULE: u8 = 0x01;
    /// The transport moves the data in PDUs of its own.
    pub const TRANSPORT: u8 = 0x5a;
    /// The target reaches the data by RDMA.
    pub const KEYED: u8 = 0x40;
    /// As [`Sgl::KEYED`], and the target may invalidate the key as it responds.
    pub const KEYED_INVALIDATE: u8 = 0x4f;

    /// Describes `len` bytes that follow the command.
    #[inline]
    pub fn in_capsule(len: u32) -> Self {
        Self::unkeyed(Self::IN_CAPSULE, len)
    }

    /// Describes `len` bytes, possibly none, that the transport moves.
    #[inline]
    pub fn transport(len: u32) -> Self {
        Self::unkeyed(Self::TRANSPORT, len)
    }

    /// Describes registered memory. Returns `None` if `len` needs more than 24 bits.
    #[inline]
    pub fn keyed(address: u64, len: u32, key: u32, invalidate: bool) -> Option<Self> {
        let [l0, l1, l2, 0] = len.to_le_bytes() else {
            return None;
        };
        let [k0, k1, k2, k3] = key.to_le_bytes();
        Some(Self {
            address: address.into(),
            length_and_key: [l0, l1, l2, k0, k1, k2, k3],
            kind: if invalidate {
                Self::KEYED_INVALIDATE
            } else {
                Self::KEYED
            },
        })
    }

    #[inline]
    fn unkeyed(kind: u8, len: u32) -> Self {
        let [l0, l1, l2, l3] = len.to_le_bytes();
        Self {
            address: U64::ZERO,
            length_and_key: [l0, l1, l2, l3, 0, 0, 0],
            kind,
        }
    }

    /// Returns how many bytes the descriptor covers.
    #[inline]
    pub fn length(&self) -> u32 {
        let [l0, l1, l2, l3, ..] = self.length_and_key;
        match self.kind {
            Self::KEYED | Self::KEYED_INVALIDATE => u32::from_le_bytes([l0, l1, l2, 0]),
            _ => u32::from_le_bytes([l0, l1, l2, l3]),
        }
    }
}
