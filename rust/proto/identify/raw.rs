// SPDX-License-Identifier: GPL-2.0

//! Identify data as the target sends it. Fields keep the specification's names.

use zerocopy::little_endian::{
    U16,
    U32,
    U64, //
};

wire_struct! {
    /// Identify Controller.
    pub struct IdentifyController[4096] {
        /// PCI vendor ID.
        pub vid: U16,
        /// PCI subsystem vendor ID.
        pub ssvid: U16,
        /// Serial number, padded with spaces.
        pub sn: [u8; 20],
        /// Model, padded with spaces.
        pub mn: [u8; 40],
        /// Firmware revision, padded with spaces.
        pub fr: [u8; 8],
        /// Recommended arbitration burst.
        pub rab: u8,
        /// IEEE OUI.
        pub ieee: [u8; 3],
        /// Multipath and sharing capabilities.
        pub cmic: u8,
        /// Largest transfer, as a power of two of the smallest page size; 0 for no limit.
        pub mdts: u8,
        /// Controller ID.
        pub cntlid: U16,
        /// Version of the specification.
        pub ver: U32,
        /// Reserved, or of no use to this host.
        pub unused84: [u8; 8],
        /// Optional asynchronous events supported.
        pub oaes: U32,
        /// Controller attributes.
        pub ctratt: U32,
        /// Reserved, or of no use to this host.
        pub unused100: [u8; 11],
        /// Controller type.
        pub cntrltype: u8,
        /// Reserved, or of no use to this host.
        pub unused112: [u8; 16],
        /// Command retry delays, in units of 100 ms.
        pub crdt: [U16; 3],
        /// Reserved, or of no use to this host.
        pub unused134: [u8; 122],
        /// Optional admin commands supported.
        pub oacs: U16,
        /// Most Abort commands at once, zero-based.
        pub acl: u8,
        /// Most asynchronous event requests at once, zero-based.
        pub aerl: u8,
        /// Firmware update capabilities.
        pub frmw: u8,
        /// Log page attributes.
        pub lpa: u8,
        /// Error log entries, zero-based.
        pub elpe: u8,
        /// Reserved, or of no use to this host.
        pub unused263: [u8; 7],
        /// The longest pause to activate firmware, in units of 100 ms, or 0.
        pub mtfa: U16,
        /// Fields that the host does not use.
        pub unused272: [u8; 48],
        /// Granularity of the keep-alive timer, in units of 100 ms; 0 if there is none.
        pub kas: U16,
        /// Reserved, or of no use to this host.
        pub unused322: [u8; 20],
        /// Longest ANA transition, in seconds.
        pub anatt: u8,
        /// ANA capabilities.
        pub anacap: u8,
        /// Highest ANA group ID.
        pub anagrpmax: U32,
        /// Most ANA groups.
        pub nanagrpid: U32,
        /// Reserved, or of no use to this host.
        pub unused352: [u8; 34],
        /// Command quiesce time, in milliseconds.
        pub cqt: U16,
        /// Reserved, or of no use to this host.
        pub unused388: [u8; 124],
        /// Submission queue entry sizes.
        pub sqes: u8,
        /// Completion queue entry sizes.
        pub cqes: u8,
        /// Most commands outstanding on a queue.
        pub maxcmd: U16,
        /// Highest NSID.
        pub nn: U32,
        /// Optional NVM commands supported.
        pub oncs: U16,
        /// Fused operations supported.
        pub fuses: U16,
        /// Format NVM attributes.
        pub fna: u8,
        /// Volatile write cache.
        pub vwc: u8,
        /// Atomic write unit in blocks, zero-based.
        pub awun: U16,
        /// Atomic write unit across a power failure in blocks, zero-based.
        pub awupf: U16,
        /// Reserved, or of no use to this host.
        pub unused530: [u8; 6],
        /// SGL support.
        pub sgls: U32,
        /// Most namespaces; 0 if that is `nn`.
        pub mnan: U32,
        /// Reserved, or of no use to this host.
        pub unused544: [u8; 224],
        /// The subsystem's NQN, padded with zeros.
        pub subnqn: [u8; 256],
        /// Reserved, or of no use to this host.
        pub unused1024: [u8; 768],
        /// Size of an I/O command capsule, in units of 16 bytes.
        pub ioccsz: U32,
        /// Size of an I/O response capsule, in units of 16 bytes.
        pub iorcsz: U32,
        /// Offset of in-capsule data, in units of 16 bytes.
        pub icdoff: U16,
        /// Fabrics controller attributes.
        pub fcatt: u8,
        /// Most SGL data descriptors in a capsule; 0 for no limit.
        pub msdbd: u8,
        /// Reserved, or of no use to this host.
        pub unused1804: [u8; 2],
        /// Discovery controller type.
        pub dctype: u8,
        /// Reserved, or of no use to this host.
        pub unused1807: [u8; 2289],
    }
}

impl IdentifyController {
    /// In `oacs`: Security Send and Security Receive are supported.
    pub const OACS_SECURITY: u16 = 1 << 0;
    /// In `cntrltype`: an I/O controller.
    pub const TYPE_IO: u8 = 1;
    /// In `cntrltype`: a discovery controller.
    pub const TYPE_DISCOVERY: u8 = 2;
    /// In `cntrltype`: an administrative controller.
    pub const TYPE_ADMIN: u8 = 3;
    /// The subsystem may have several ports.
    pub const CMIC_MULTI_PORT: u8 = 1 << 0;
    /// The subsystem may have several controllers.
    pub const CMIC_MULTI_CONTROLLER: u8 = 1 << 1;
    /// The controller reports ANA states.
    pub const CMIC_ANA: u8 = 1 << 3;
    /// Host identifiers have 128 bits.
    pub const CTRATT_HOST_ID_128: u32 = 1 << 0;
    /// Any command restarts the keep-alive timer.
    pub const CTRATT_TBKAS: u32 = 1 << 6;
    /// Block formats may have other protection information than a 16-bit guard.
    pub const CTRATT_EXTENDED_FORMATS: u32 = 1 << 15;
    /// There is a command effects log.
    pub const LPA_EFFECTS: u8 = 1 << 1;
    /// Get Log Page takes an offset and a long length.
    pub const LPA_OFFSETS: u8 = 1 << 2;
    /// Dataset Management is supported.
    pub const ONCS_DSM: u16 = 1 << 2;
    /// Write Zeroes is supported.
    pub const ONCS_WRITE_ZEROES: u16 = 1 << 3;
    /// Reservations are supported.
    pub const ONCS_RESERVATIONS: u16 = 1 << 5;
    /// There is a volatile write cache.
    pub const VWC_PRESENT: u8 = 1 << 0;
    /// SGLs are supported, with any alignment.
    pub const SGLS_BYTE_ALIGNED: u32 = 1 << 0;
    /// SGLs are supported, in whole aligned dwords.
    pub const SGLS_DWORD_ALIGNED: u32 = 1 << 1;
    /// Keyed SGLs are supported.
    pub const SGLS_KEYED: u32 = 1 << 2;
    /// An SGL's address may be an offset into the capsule.
    pub const SGLS_OFFSET: u32 = 1 << 20;
}

wire_struct! {
    /// Identify Controller, specific to the NVM command set. A limit of 0 is no limit.
    pub struct IdentifyControllerNvm[4096] {
        /// Largest Verify, in the unit of `mdts`.
        pub vsl: u8,
        /// Largest Write Zeroes, in the unit of `mdts`.
        pub wzsl: u8,
        /// Largest Write Uncorrectable, in the unit of `mdts`.
        pub wusl: u8,
        /// Most ranges in a Dataset Management command.
        pub dmrl: u8,
        /// Most blocks in one such range.
        pub dmrsl: U32,
        /// Most blocks in all the ranges together.
        pub dmsl: U64,
        /// Reserved, or of no use to this host.
        pub unused16: [u8; 4080],
    }
}

wire_struct! {
    /// One of the block formats that a namespace offers.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct LbaFormat[4] {
        /// Bytes of metadata for each block.
        pub ms: U16,
        /// Bytes of data in each block, as a power of two.
        pub lbads: u8,
        /// Relative performance.
        pub rp: u8,
    }
}

wire_struct! {
    /// Identify Namespace. The atomic and preferred sizes are in blocks and zero-based.
    pub struct IdentifyNamespace[4096] {
        /// Size in blocks.
        pub nsze: U64,
        /// Most blocks that can be allocated; 0 if the namespace is inactive.
        pub ncap: U64,
        /// Blocks allocated.
        pub nuse: U64,
        /// Features.
        pub nsfeat: u8,
        /// Number of block formats, zero-based.
        pub nlbaf: u8,
        /// The block format in use.
        pub flbas: u8,
        /// Metadata capabilities.
        pub mc: u8,
        /// Protection capabilities.
        pub dpc: u8,
        /// Protection settings.
        pub dps: u8,
        /// Sharing capabilities.
        pub nmic: u8,
        /// Reservation capabilities.
        pub rescap: u8,
        /// Progress of a format.
        pub fpi: u8,
        /// What deallocated blocks read as.
        pub dlfeat: u8,
        /// Atomic write unit.
        pub nawun: U16,
        /// Atomic write unit across a power failure.
        pub nawupf: U16,
        /// Atomic compare and write unit.
        pub nacwu: U16,
        /// Atomic boundary size; 0 for none.
        pub nabsn: U16,
        /// The block at which the first atomic boundary lies.
        pub nabo: U16,
        /// Atomic boundary size across a power failure; 0 for none.
        pub nabspf: U16,
        /// Boundary that I/O had best not cross, in blocks and not zero-based; 0 for none.
        pub noiob: U16,
        /// Capacity in bytes.
        pub nvmcap: [u8; 16],
        /// Preferred write granularity.
        pub npwg: U16,
        /// Preferred write alignment.
        pub npwa: U16,
        /// Preferred deallocate granularity.
        pub npdg: U16,
        /// Preferred deallocate alignment.
        pub npda: U16,
        /// Optimal write size.
        pub nows: U16,
        /// Reserved, or of no use to this host.
        pub unused74: [u8; 8],
        /// Number of further block formats, whose attributes are their own.
        pub nulbaf: u8,
        /// Reserved, or of no use to this host.
        pub unused83: [u8; 9],
        /// ANA group ID.
        pub anagrpid: U32,
        /// Reserved, or of no use to this host.
        pub unused96: [u8; 3],
        /// Attributes.
        pub nsattr: u8,
        /// Reserved, or of no use to this host.
        pub unused100: [u8; 4],
        /// Globally unique identifier.
        pub nguid: [u8; 16],
        /// IEEE extended unique identifier.
        pub eui64: [u8; 8],
        /// Block formats.
        pub lbaf: [LbaFormat; 64],
        /// Reserved, or of no use to this host.
        pub unused384: [u8; 3712],
    }
}

impl IdentifyNamespace {
    /// The namespace is thinly provisioned.
    pub const NSFEAT_THIN: u8 = 1 << 0;
    /// The namespace has its own atomic sizes.
    pub const NSFEAT_ATOMICS: u8 = 1 << 1;
    /// The preferred sizes are valid.
    pub const NSFEAT_PREFERRED: u8 = 1 << 4;
    /// Since NVMe 2.1: the preferred sizes are valid, except perhaps `npdg`.
    pub const NSFEAT_PREFERRED_LARGE: u8 = 1 << 5;
    /// Deallocated blocks read as zeros, and Write Zeroes can deallocate.
    pub const DLFEAT_ZEROES_DEALLOCATE: u8 = 0b1001;
    /// Metadata follows each block's data.
    pub const FLBAS_EXTENDED: u8 = 1 << 4;
    /// Several controllers may reach the namespace.
    pub const NMIC_SHARED: u8 = 1 << 0;
    /// The namespace is write-protected.
    pub const NSATTR_WRITE_PROTECTED: u8 = 1 << 0;
    /// Protection information is at the start of the metadata.
    pub const DPS_FIRST: u8 = 1 << 3;

    /// Returns the index of the block format in use, which is below 64.
    pub const fn format_index(&self) -> u8 {
        (self.flbas & 0x0f) | ((self.flbas & 0x60) >> 1)
    }

    /// Returns whether NLBAF and NULBAF count the block format in use.
    pub const fn offers_its_format(&self) -> bool {
        self.format_index() <= self.nlbaf.saturating_add(self.nulbaf)
    }
}

wire_struct! {
    /// Identify Namespace, independent of the command set.
    pub struct IdentifyNamespaceIndependent[4096] {
        /// Features.
        pub nsfeat: u8,
        /// Sharing capabilities, as in [`IdentifyNamespace`].
        pub nmic: u8,
        /// Reservation capabilities.
        pub rescap: u8,
        /// Progress of a format.
        pub fpi: u8,
        /// ANA group ID.
        pub anagrpid: U32,
        /// Attributes, as in [`IdentifyNamespace`].
        pub nsattr: u8,
        /// Reserved, or of no use to this host.
        pub unused9: [u8; 5],
        /// Status.
        pub nstat: u8,
        /// Reserved, or of no use to this host.
        pub unused15: [u8; 4081],
    }
}

impl IdentifyNamespaceIndependent {
    /// The medium rotates.
    pub const NSFEAT_ROTATIONAL: u8 = 1 << 4;
    /// The controller's write cache does not apply to this namespace.
    pub const NSFEAT_NO_WRITE_CACHE: u8 = 1 << 5;
    /// The namespace is ready for I/O.
    pub const NSTAT_READY: u8 = 1 << 0;
}

wire_struct! {
    /// What precedes each identifier in a namespace's descriptor list.
    #[derive(Copy, Debug, Default, PartialEq, Eq)]
    pub struct DescriptorHeader[4] {
        /// The identifier's type.
        pub nidt: u8,
        /// The identifier's length; 0 ends the list.
        pub nidl: u8,
        /// Reserved, or of no use to this host.
        pub unused2: [u8; 2],
    }
}

impl DescriptorHeader {
    /// An EUI-64, of 8 bytes.
    pub const EUI64: u8 = 1;
    /// An NGUID, of 16 bytes.
    pub const NGUID: u8 = 2;
    /// A UUID, of 16 bytes.
    pub const UUID: u8 = 3;
    /// The command set, in 1 byte.
    pub const CSI: u8 = 4;
}
