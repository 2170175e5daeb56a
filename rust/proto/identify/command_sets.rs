// SPDX-License-Identifier: GPL-2.0

//! Identify data that is specific to a command set. Fields keep the specification's names.

use zerocopy::little_endian::{
    U16,
    U32,
    U64, //
};

wire_struct! {
    /// Identify Namespace, specific to the NVM command set.
    pub struct IdentifyNamespaceNvm[4096] {
        /// Reserved, or of no use to this host.
        pub unused0: [u8; 12],
        /// For each block format: the bits in its storage tag, its guard and its qualified guard.
        pub elbaf: [U32; 64],
        /// Preferred deallocate granularity in blocks, not zero-based; 0 if unreported.
        pub npdgl: U32,
        /// Reserved, or of no use to this host.
        pub unused272: [u8; 12],
        /// Preferred deallocate alignment, likewise.
        pub npdal: U32,
        /// Reserved, or of no use to this host.
        pub unused288: [u8; 3808],
    }
}

impl IdentifyNamespaceNvm {
    /// In `elbaf`, from bit 7: a guard of 16 bits.
    pub const GUARD_16: u32 = 0;
    /// In `elbaf`, from bit 7: a guard of 64 bits.
    pub const GUARD_64: u32 = 2;
    /// In `elbaf`, from bit 7: the guard is given from bit 9.
    pub const GUARD_QUALIFIED: u32 = 3;
}

wire_struct! {
    /// Identify Controller, specific to the zoned command set.
    pub struct IdentifyControllerZoned[4096] {
        /// Largest Zone Append, in the unit of `mdts`; 0 if that is `mdts`.
        pub zasl: u8,
        /// Reserved, or of no use to this host.
        pub unused1: [u8; 4095],
    }
}

wire_struct! {
    /// What a block format has besides in a zoned namespace.
    pub struct ZonedFormat[16] {
        /// Blocks in a zone.
        pub zsze: U64,
        /// Reserved, or of no use to this host.
        pub unused8: [u8; 8],
    }
}

wire_struct! {
    /// Identify Namespace, specific to the zoned command set.
    pub struct IdentifyNamespaceZoned[4096] {
        /// Ways in which the controller may change zones by itself.
        pub zoc: U16,
        /// Optional features.
        pub ozcs: U16,
        /// Most active zones, zero-based; all ones for no limit.
        pub mar: U32,
        /// Most open zones, likewise.
        pub mor: U32,
        /// Reserved, or of no use to this host.
        pub unused12: [u8; 2804],
        /// For each block format.
        pub lbafe: [ZonedFormat; 64],
        /// Reserved, or of no use to this host.
        pub unused3840: [u8; 256],
    }
}
