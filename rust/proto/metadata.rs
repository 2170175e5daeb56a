// SPDX-License-Identifier: GPL-2.0

//! Metadata, and the protection information in it.
//!
//! A fabric has no separate buffer for metadata. Each block is followed by its own, in the one
//! transfer that a command has.

use crate::{
    command::Command,
    identify::BlockFormat,
    opcode::nvm, //
};
use core::ops::Range;

/// In dword 12: the controller adds protection information, or takes it off (PRACT).
pub const PROTECTION_ACTION: u32 = 1 << 29;
/// In dword 12: the controller checks the guard.
pub const CHECK_GUARD: u32 = 1 << 28;
/// In dword 12: the controller checks the application tag.
pub const CHECK_APPLICATION_TAG: u32 = 1 << 27;
/// In dword 12: the controller checks the reference tag.
pub const CHECK_REFERENCE_TAG: u32 = 1 << 26;
/// In dword 12 of Zone Append: the controller moves the reference tags to where the blocks land.
pub const REMAP_REFERENCE_TAGS: u32 = 1 << 25;

/// The bytes of protection information that has a 16-bit guard.
pub const SHORT_PROTECTION: u8 = 8;
/// The bytes of protection information that has a 64-bit guard.
pub const LONG_PROTECTION: u8 = 16;

/// Who provides a command's protection information, and what the controller checks of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    /// The controller makes it for a write, and keeps it back from a read.
    pub by_controller: bool,
    /// The guard must be the checksum of the block.
    pub guard: bool,
    /// The reference tag must be the number of the block.
    pub reference_tag: bool,
    /// The application tag must be this.
    pub application_tag: Option<u16>,
}

impl BlockFormat {
    /// Returns the bytes of a block together with its metadata.
    pub const fn extended_size(self) -> u32 {
        self.size() + self.metadata_size as u32
    }

    /// Returns whether blocks are tagged with their numbers.
    pub const fn has_reference_tags(self) -> bool {
        matches!(self.protection_type, 1 | 2)
    }

    /// Returns whether the metadata is nothing but protection information, so that a host can leave
    /// all of it to the controller.
    pub const fn is_strippable(self) -> bool {
        self.protection_type != 0 && self.metadata_size == self.protection_size as u16
    }

    /// Returns where the protection information starts in a block's metadata.
    pub const fn protection_offset(self) -> u16 {
        if self.protection_type == 0 || self.protection_first {
            return 0;
        }
        self.metadata_size
            .saturating_sub(self.protection_size as u16)
    }

    /// Returns the bytes of metadata that travel with each block of a read or a write.
    pub fn wire_metadata(self, command: &Command) -> u32 {
        if self.is_strippable() && command.cdw12.get() & PROTECTION_ACTION != 0 {
            0
        } else {
            self.metadata_size.into()
        }
    }

    /// Adds to a command on a range of blocks as much of `protection` as this format has.
    pub fn protect(self, command: &mut Command, protection: Protection) {
        if self.protection_type == 0 {
            return;
        }
        let tagged = self.has_reference_tags();
        for (wanted, bit) in [
            (protection.by_controller, PROTECTION_ACTION),
            (protection.guard, CHECK_GUARD),
            (protection.application_tag.is_some(), CHECK_APPLICATION_TAG),
            (tagged && protection.reference_tag, CHECK_REFERENCE_TAG),
            (
                tagged && command.opcode == nvm::ZONE_APPEND,
                REMAP_REFERENCE_TAGS,
            ),
        ] {
            if wanted {
                command.cdw12 |= bit;
            }
        }
        if tagged {
            // The tag is the low 32 bits of the block's number, or the low 48.
            command.cdw14 = command.cdw10;
            if self.protection_size == LONG_PROTECTION {
                command.cdw3 = command.cdw11 & 0xffff;
            }
        }
        if let Some(tag) = protection.application_tag {
            const EVERY_BIT: u32 = 0xffff << 16;
            command.cdw15 = (EVERY_BIT | u32::from(tag)).into();
        }
    }
}

/// A stretch of a transfer, as a range of one of the two buffers that make it up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Bytes of the blocks.
    Data(Range<u32>),
    /// Bytes of their metadata.
    Metadata(Range<u32>),
}

/// How a buffer of blocks and a buffer of their metadata make one transfer.
#[derive(Clone, Copy, Debug)]
pub struct Interleaving {
    block_size: u32,
    metadata_size: u32,
}

impl Interleaving {
    /// Takes the bytes of data and of metadata in each block.
    pub const fn new(block_size: u32, metadata_size: u32) -> Self {
        Self {
            block_size,
            metadata_size,
        }
    }

    /// Returns, in order, what makes up `range` of the transfer.
    pub fn parts(self, mut range: Range<u32>) -> impl Iterator<Item = Part> {
        core::iter::from_fn(move || {
            let left = range.end.checked_sub(range.start).filter(|n| *n != 0)?;
            let stride = self.block_size.checked_add(self.metadata_size)?;
            let (block, within) = (range.start.checked_div(stride)?, range.start % stride);
            let mut take = |size: u32, within: u32| {
                let (start, length) = (block * size + within, left.min(size - within));
                range.start += length;
                start..start + length
            };
            Some(match within.checked_sub(self.block_size) {
                None => Part::Data(take(self.block_size, within)),
                Some(within) => Part::Metadata(take(self.metadata_size, within)),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERYTHING: Protection = Protection {
        by_controller: true,
        guard: true,
        reference_tag: true,
        application_tag: Some(0xbeef),
    };

    fn format(protection_type: u8, protection_size: u8, metadata_size: u16) -> BlockFormat {
        BlockFormat {
            shift: 9,
            metadata_size,
            protection_type,
            protection_first: false,
            protection_size,
        }
    }

    /// Dwords 3, 12, 14 and 15.
    fn protected(format: BlockFormat, opcode: u8) -> [u32; 4] {
        let mut command = Command::new(opcode, 1).with_lba(0x1111_2222_3333_4444);
        format.protect(&mut command, EVERYTHING);
        [command.cdw3, command.cdw12, command.cdw14, command.cdw15].map(|dword| dword.get())
    }

    #[test]
    fn a_command_gets_what_its_format_has() {
        let tagged = [0, 0x3c00_0000, 0x3333_4444, 0xffff_beef];
        assert_eq!(protected(format(1, 8, 8), nvm::READ), tagged);
        assert_eq!(protected(format(2, 16, 16), nvm::WRITE)[0], 0x2222);
        assert_eq!(protected(format(1, 8, 8), nvm::ZONE_APPEND)[1], 0x3e00_0000);
        assert_eq!(
            protected(format(3, 8, 8), nvm::ZONE_APPEND),
            [0, 0x3800_0000, 0, 0xffff_beef]
        );
        assert_eq!(protected(format(0, 0, 8), nvm::READ), [0; 4]);
    }

    #[test]
    fn only_bare_protection_is_left_out() {
        let mut command = Command::new(nvm::READ, 1);
        assert_eq!(format(1, 8, 8).wire_metadata(&command), 8);
        command.cdw12 |= PROTECTION_ACTION;
        assert_eq!(format(1, 8, 8).wire_metadata(&command), 0);
        assert_eq!(format(1, 8, 16).wire_metadata(&command), 16);
        assert_eq!(format(0, 0, 8).wire_metadata(&command), 8);
        assert_eq!(format(1, 16, 64).protection_offset(), 48);
    }

    #[test]
    fn parts_alternate() {
        let parts = |layout: Interleaving, range| layout.parts(range).collect::<Vec<_>>();
        assert_eq!(
            parts(Interleaving::new(512, 8), 500..1036),
            [
                Part::Data(500..512),
                Part::Metadata(0..8),
                Part::Data(512..1024),
                Part::Metadata(8..12)
            ]
        );
        assert_eq!(
            parts(Interleaving::new(512, 0), 0..600),
            [Part::Data(0..512), Part::Data(512..600)]
        );
        assert_eq!(parts(Interleaving::new(0, 0), 0..600), []);
    }
}
