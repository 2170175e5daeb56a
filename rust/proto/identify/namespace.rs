// SPDX-License-Identifier: GPL-2.0

//! A namespace's checked description, and the list of namespaces.

use super::{
    nonzero,
    ControllerInfo,
    IdentifyNamespace,
    IdentifyNamespaceIndependent,
    IdentifyNamespaceNvm,
    IDENTIFY_SIZE, //
};
use crate::{
    command::NSID_ALL,
    metadata::{
        LONG_PROTECTION,
        SHORT_PROTECTION, //
    },
    registers::Version, //
};
use core::fmt;
use zerocopy::little_endian::{
    U16,
    U32, //
};

/// Why a namespace, or the list of them, cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceError {
    /// The format in use, with this index, is not among those offered.
    FormatIndex(u8),
    /// Blocks have 2 to this power bytes, which is outside 512 bytes to 64 KiB.
    BlockSize(u8),
    /// The size in bytes does not fit a file offset.
    TooLarge,
    /// Metadata needs a buffer of its own, which fabrics do not have.
    SeparateMetadata,
    /// The type of protection information is unknown.
    ProtectionType(u8),
    /// The identifier of this type has the wrong length, or runs past the list's end.
    DescriptorLength(u8),
    /// There are two different identifiers of this type.
    DescriptorConflict(u8),
    /// The controller has several command sets and does not say which applies.
    NoCommandSet,
    /// The list of active namespaces has this NSID, which belongs on an earlier page or is reserved.
    ListOrder(u32),
}

impl fmt::Display for NamespaceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FormatIndex(index) => write!(f, "block format {index} is in use but not offered"),
            Self::BlockSize(shift) => {
                write!(f, "blocks of 2^{shift} bytes are outside 512 B to 64 KiB")
            }
            Self::TooLarge => f.write_str("the size is 8 EiB or more"),
            Self::SeparateMetadata => f.write_str("metadata is not interleaved with the data"),
            Self::ProtectionType(kind) => write!(f, "protection type {kind} is unknown"),
            Self::DescriptorLength(kind) => {
                write!(f, "the identifier of type {kind} has a wrong length")
            }
            Self::DescriptorConflict(kind) => {
                write!(f, "there are two different identifiers of type {kind}")
            }
            Self::NoCommandSet => f.write_str("the command set is not reported"),
            Self::ListOrder(nsid) => {
                write!(f, "NSID {nsid} is out of place in the list of namespaces")
            }
        }
    }
}

/// What a block looks like. I/O prepared for one format must never be sent under another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockFormat {
    /// The bytes of data in a block, as a power of two from 9 to 16.
    pub shift: u8,
    /// The bytes of metadata that follow each block's data.
    pub metadata_size: u16,
    /// The type of protection information in the metadata, 1 to 3, or 0 for none.
    pub protection_type: u8,
    /// Whether that information is at the start of the metadata and not at its end.
    pub protection_first: bool,
    /// The bytes of that information: 8 with a 16-bit guard, 16 with a 64-bit one, or else 0.
    pub protection_size: u8,
}

impl BlockFormat {
    /// Returns the bytes of data in a block.
    #[inline]
    pub const fn size(self) -> u32 {
        1 << self.shift
    }

    fn parse(raw: &IdentifyNamespace) -> Result<Self, NamespaceError> {
        let index = raw.format_index();
        let format = raw
            .lbaf
            .get(usize::from(index))
            .ok_or(NamespaceError::FormatIndex(index))?;
        if !(9..=16).contains(&format.lbads) {
            return Err(NamespaceError::BlockSize(format.lbads));
        }
        if format.ms != 0 && raw.flbas & IdentifyNamespace::FLBAS_EXTENDED == 0 {
            return Err(NamespaceError::SeparateMetadata);
        }
        let protection_type = match raw.dps & 0b111 {
            _ if format.ms < u16::from(SHORT_PROTECTION) => 0,
            known @ 0..=3 => known,
            unknown => return Err(NamespaceError::ProtectionType(unknown)),
        };
        Ok(Self {
            shift: format.lbads,
            metadata_size: format.ms.get(),
            protection_type,
            protection_first: protection_type != 0 && raw.dps & IdentifyNamespace::DPS_FIRST != 0,
            protection_size: u8::from(protection_type != 0) * SHORT_PROTECTION,
        })
    }
}

/// The sizes of I/O that suit a namespace. All are in bytes and whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoSizes {
    /// The largest write that a power failure cannot tear; at least a block.
    pub atomic_write: u32,
    /// A write that crosses a multiple of this is not atomic.
    pub atomic_boundary: Option<u32>,
    /// The smallest write that needs no read first; at least a block.
    pub preferred_write: u32,
    /// The size of write that performs best.
    pub optimal_write: Option<u32>,
    /// The unit in which space is deallocated; at least a block.
    pub discard_granularity: u32,
    /// I/O had best not cross a multiple of this.
    pub io_boundary: Option<u32>,
}

impl IoSizes {
    /// Returns the largest power of two that is both atomic and no larger than preferred.
    pub fn physical_block(&self) -> u32 {
        1 << self.atomic_write.min(self.preferred_write).max(1).ilog2()
    }

    /// A size that overflows is treated as unreported, which promises the least.
    fn parse(raw: &IdentifyNamespace, block: u32, version: Version) -> Self {
        let bytes = |zero_based: U16| (u32::from(zero_based.get()) + 1).checked_mul(block);
        let bytes_if = |valid: bool, zero_based: U16| bytes(zero_based).filter(|_| valid);

        let atomic_boundary = bytes_if(raw.nabspf != 0, raw.nabspf);
        // Atomicity is claimed only if the boundaries that limit it can be expressed.
        let atomic = raw.nsfeat & IdentifyNamespace::NSFEAT_ATOMICS != 0
            && raw.nawupf != 0
            && raw.nabo == 0
            && (raw.nabspf == 0 || atomic_boundary.is_some());
        let has_npdg = raw.nsfeat & IdentifyNamespace::NSFEAT_PREFERRED != 0;
        let preferred = has_npdg || has_large_sizes(raw, version);
        Self {
            atomic_write: bytes_if(atomic, raw.nawupf).unwrap_or(block),
            atomic_boundary: atomic_boundary.filter(|_| atomic),
            preferred_write: bytes_if(preferred, raw.npwg).unwrap_or(block),
            optimal_write: bytes_if(preferred && raw.nows != 0, raw.nows),
            discard_granularity: bytes_if(has_npdg, raw.npdg)
                .max(bytes_if(preferred, raw.npda))
                .unwrap_or(block),
            io_boundary: u32::from(raw.noiob.get())
                .checked_mul(block)
                .and_then(nonzero),
        }
    }
}

fn has_large_sizes(raw: &IdentifyNamespace, version: Version) -> bool {
    version >= Version::new(2, 1, 0) && raw.nsfeat & IdentifyNamespace::NSFEAT_PREFERRED_LARGE != 0
}

/// What any namespace has, whatever its command set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamespaceAttributes {
    /// Whether several controllers may reach the namespace.
    pub shared: bool,
    /// Whether writes are refused.
    pub write_protected: bool,
    /// The ANA group, or 0.
    pub ana_group: u32,
    /// Whether the namespace takes I/O yet. An event follows when it becomes ready.
    pub ready: bool,
    /// Whether the medium rotates.
    pub rotational: bool,
    /// Whether writes are durable at once, even if the controller has a write cache.
    pub no_write_cache: bool,
}

impl NamespaceAttributes {
    /// Decodes the attributes. An inactive namespace is all zeros, and so is not `ready`.
    pub fn parse(raw: &IdentifyNamespaceIndependent) -> Self {
        use IdentifyNamespaceIndependent as Raw;

        Self {
            ready: raw.nstat & Raw::NSTAT_READY != 0,
            rotational: raw.nsfeat & Raw::NSFEAT_ROTATIONAL != 0,
            no_write_cache: raw.nsfeat & Raw::NSFEAT_NO_WRITE_CACHE != 0,
            ..Self::basic(raw.nmic, raw.nsattr, raw.anagrpid)
        }
    }

    /// Decodes the attributes that Identify Namespace has, whatever its format.
    pub fn from_namespace(raw: &IdentifyNamespace) -> Self {
        Self::basic(raw.nmic, raw.nsattr, raw.anagrpid)
    }

    fn basic(nmic: u8, nsattr: u8, anagrpid: U32) -> Self {
        Self {
            shared: nmic & IdentifyNamespace::NMIC_SHARED != 0,
            write_protected: nsattr & IdentifyNamespace::NSATTR_WRITE_PROTECTED != 0,
            ana_group: anagrpid.get(),
            ready: true,
            rotational: false,
            no_write_cache: false,
        }
    }
}

/// An active namespace that passed every check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamespaceInfo {
    /// The size in blocks. In bytes it fits an `i64`.
    pub blocks: u64,
    /// The blocks allocated, as reported (NUSE).
    pub used_blocks: u64,
    /// What a block looks like.
    pub format: BlockFormat,
    /// The sizes of I/O that suit it.
    pub sizes: IoSizes,
    /// Whether Write Zeroes may deallocate, because such blocks read as zeros.
    pub zeroes_deallocate: bool,
    /// As far as this structure tells them; [`NamespaceAttributes::parse`] knows more.
    pub attributes: NamespaceAttributes,
}

impl NamespaceInfo {
    /// Checks a namespace of a controller that follows `version`. An inactive one gives `None`.
    pub fn parse(
        raw: &IdentifyNamespace,
        version: Version,
    ) -> Result<Option<Self>, NamespaceError> {
        if raw.ncap == 0 {
            return Ok(None);
        }
        let format = BlockFormat::parse(raw)?;
        if raw.nsze.get() > i64::MAX.unsigned_abs() >> format.shift {
            return Err(NamespaceError::TooLarge);
        }
        Ok(Some(Self {
            blocks: raw.nsze.get(),
            used_blocks: raw.nuse.get(),
            format,
            sizes: IoSizes::parse(raw, format.size(), version),
            zeroes_deallocate: raw.dlfeat & 0xf == IdentifyNamespace::DLFEAT_ZEROES_DEALLOCATE,
            attributes: NamespaceAttributes::basic(raw.nmic, raw.nsattr, raw.anagrpid),
        }))
    }

    /// Returns whether [`refine`](Self::refine) could change what `raw` has told.
    pub fn needs_refining(&self, raw: &IdentifyNamespace, controller: &ControllerInfo) -> bool {
        let short_sizes_suffice = raw.nsfeat & IdentifyNamespace::NSFEAT_PREFERRED != 0
            && raw.npdg.max(raw.npda) != u16::MAX;
        (controller.has_extended_formats && self.format.protection_type != 0)
            || (has_large_sizes(raw, controller.version) && !short_sizes_suffice)
    }

    /// Takes in what the NVM command set adds to `raw`. Returns `None` if the protection
    /// information turns out to be of a kind that is not understood.
    pub fn refine(
        mut self,
        raw: &IdentifyNamespace,
        nvm: &IdentifyNamespaceNvm,
        controller: &ControllerInfo,
    ) -> Option<Self> {
        type Nvm = IdentifyNamespaceNvm;

        if has_large_sizes(raw, controller.version) {
            // A long field that is 0 leaves its size to the short one.
            let has_npdg = raw.nsfeat & IdentifyNamespace::NSFEAT_PREFERRED != 0;
            let npdg = u32::from(has_npdg) * (u32::from(raw.npdg.get()) + 1);
            let granularity = nonzero(nvm.npdgl.get()).unwrap_or(npdg);
            let alignment = nonzero(nvm.npdal.get()).unwrap_or(u32::from(raw.npda.get()) + 1);
            let blocks = granularity.max(alignment);
            let bytes = blocks.checked_mul(self.format.size()).and_then(nonzero);
            self.sizes.discard_granularity = bytes.unwrap_or(self.sizes.discard_granularity);
        }
        if controller.has_extended_formats && self.format.protection_type != 0 {
            let extension = nvm.elbaf.get(usize::from(raw.format_index()))?.get();
            let guard = match (extension >> 7) & 0b11 {
                Nvm::GUARD_QUALIFIED => (extension >> 9) & 0xf,
                guard => guard,
            };
            let storage_tag_bits = extension & 0x7f;
            self.format.protection_size = match (guard, storage_tag_bits) {
                (Nvm::GUARD_16, 0) => SHORT_PROTECTION,
                (Nvm::GUARD_64, 0) => LONG_PROTECTION,
                _ => return None,
            };
        }
        (self.format.metadata_size >= self.format.protection_size.into()).then_some(self)
    }

    /// Describes a namespace that takes commands, but has no blocks that a disk could offer.
    pub fn without_blocks(attributes: NamespaceAttributes) -> Self {
        const BLOCK: u32 = 512;

        Self {
            blocks: 0,
            used_blocks: 0,
            format: BlockFormat {
                shift: 9,
                metadata_size: 0,
                protection_type: 0,
                protection_first: false,
                protection_size: 0,
            },
            sizes: IoSizes {
                atomic_write: BLOCK,
                atomic_boundary: None,
                preferred_write: BLOCK,
                optimal_write: None,
                discard_granularity: BLOCK,
                io_boundary: None,
            },
            zeroes_deallocate: false,
            attributes,
        }
    }

    /// Returns the size in sectors of 512 bytes.
    pub const fn sectors(&self) -> u64 {
        self.blocks << (self.format.shift - 9)
    }
}

/// One page of the list of active namespaces. Within it they may be in any order, and repeated.
#[derive(Clone, Copy, Debug)]
pub struct ActiveNamespaces<'a> {
    page: &'a [U32; IDENTIFY_SIZE / 4],
    after: u32,
}

impl<'a> ActiveNamespaces<'a> {
    /// Checks the page that lists the NSIDs above `after`, which is 0 for the first page. Fails if
    /// it is full and has none of those, as the rest of the list is then out of reach.
    pub fn parse(page: &'a [u8; IDENTIFY_SIZE], after: u32) -> Result<Self, NamespaceError> {
        let page = zerocopy::transmute_ref!(page);
        let list = Self { page, after };
        match list.oddity() {
            Some(error) if list.is_full() && list.nsids().next().is_none() => Err(error),
            _ => Ok(list),
        }
    }

    fn entries(&self) -> impl Iterator<Item = u32> + 'a {
        self.page.iter().map_while(|nsid| nonzero(nsid.get()))
    }

    fn is_full(&self) -> bool {
        self.entries().count() == self.page.len()
    }

    fn belongs(self, nsid: u32) -> bool {
        nsid > self.after && nsid != NSID_ALL
    }

    /// Returns the NSIDs on this page, but for any that do not belong there.
    pub fn nsids(&self) -> impl Iterator<Item = u32> + 'a {
        let list = *self;
        self.entries().filter(move |nsid| list.belongs(*nsid))
    }

    /// Returns the first entry that [`nsids`](Self::nsids) leaves out.
    pub fn oddity(&self) -> Option<NamespaceError> {
        let misplaced = self.entries().find(|nsid| !self.belongs(*nsid));
        misplaced.map(NamespaceError::ListOrder)
    }

    /// Returns `after` for the next page, or `None` if this page is the last.
    pub fn next_page(&self) -> Option<u32> {
        (self.nsids().max()).filter(|highest| self.is_full() && *highest < NSID_ALL - 1)
    }
}
