// SPDX-License-Identifier: GPL-2.0

//! The metadata of a namespace's blocks, and the checks on the protection information in it.

use std::io;
use std::ops::Range;

use crc::{Crc, CRC_16_T10_DIF, CRC_64_NVME};

use crate::proto::metadata::{
    CHECK_APPLICATION_TAG, CHECK_GUARD, CHECK_REFERENCE_TAG, PROTECTION_ACTION,
    REMAP_REFERENCE_TAGS,
};
use crate::proto::opcode::nvm;
use crate::{invalid, Command, Medium, Status};

static SHORT_GUARD: Crc<u16> = Crc::<u16>::new(&CRC_16_T10_DIF);
static LONG_GUARD: Crc<u64> = Crc::<u64>::new(&CRC_64_NVME);

/// An application tag that turns the checks off.
const ESCAPE: u64 = 0xffff;

/// What follows each block of a namespace. Clones share the bytes, which are kept in memory.
///
/// The protection information of a block that has not been written is all ones.
#[derive(Clone, Debug)]
pub struct Metadata {
    /// The bytes for each block.
    pub size: u16,
    /// The type of protection information, 1 to 3, or 0 for none.
    pub protection_type: u8,
    /// Whether that information is at the start of the metadata and not at its end.
    pub protection_first: bool,
    /// Whether it has a guard of 64 bits and not 16. That needs
    /// [`ControllerConfig::extended_formats`](crate::ControllerConfig::extended_formats).
    pub long_guard: bool,
    /// The protection information is stored inverted, so that holes read as ones.
    medium: Medium,
}

/// The fields of protection information, or their places in the metadata.
struct Fields<T> {
    guard: T,
    application_tag: T,
    reference_tag: T,
}

fn get(metadata: &[u8], field: Range<usize>) -> u64 {
    (metadata[field].iter()).fold(0, |value, byte| (value << 8) | u64::from(*byte))
}

fn put(metadata: &mut [u8], field: Range<usize>, value: u64) {
    let bytes = &value.to_be_bytes()[8 - field.len()..];
    metadata[field].copy_from_slice(bytes);
}

fn asks(command: &Command, bit: u32) -> bool {
    command.cdw12.get() & bit != 0
}

impl Metadata {
    /// Describes `size` bytes that end with protection information of this type, with a 16-bit guard.
    pub fn new(size: u16, protection_type: u8) -> Self {
        Self {
            size,
            protection_type,
            protection_first: false,
            long_guard: false,
            medium: Medium::memory(),
        }
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        if self.protection_type > 3 || usize::from(self.size) < self.protection_size().max(1) {
            return Err(invalid(format!(
                "{} bytes of metadata cannot have protection of type {}",
                self.size, self.protection_type
            )));
        }
        Ok(())
    }

    fn protection_size(&self) -> usize {
        usize::from(self.protection_type != 0) * if self.long_guard { 16 } else { 8 }
    }

    fn protection(&self) -> Range<usize> {
        let (size, total) = (self.protection_size(), usize::from(self.size));
        match self.protection_first {
            true => 0..size,
            false => total - size..total,
        }
    }

    fn places(&self) -> Fields<Range<usize>> {
        let Range { start, end } = self.protection();
        let tags = start + if self.long_guard { 8 } else { 2 };
        Fields {
            guard: start..tags,
            application_tag: tags..tags + 2,
            reference_tag: tags + 2..end,
        }
    }

    fn reference_mask(&self) -> u64 {
        (1 << (8 * self.places().reference_tag.len())) - 1
    }

    /// The bytes of metadata that travel with each block of `command`.
    pub(crate) fn wire_size(&self, command: &Command) -> usize {
        let size = usize::from(self.size);
        size * usize::from(!asks(command, PROTECTION_ACTION) || size != self.protection_size())
    }

    /// The guard covers the data, and the metadata before it.
    fn guard(&self, data: &[u8], metadata: &[u8]) -> u64 {
        let covered = [data, &metadata[..self.protection().start]].concat();
        match self.long_guard {
            true => LONG_GUARD.checksum(&covered),
            false => SHORT_GUARD.checksum(&covered).into(),
        }
    }

    /// The reference tag that `command` gives its block number `index`.
    fn reference_tag(&self, command: &Command, index: u64) -> u64 {
        let first = (u64::from(command.cdw3.get()) << 32) | u64::from(command.cdw14.get());
        first.wrapping_add(index * u64::from(self.protection_type != 3)) & self.reference_mask()
    }

    fn check_command(&self, command: &Command) -> Result<(), Status> {
        let (checks, is_append) = (
            asks(command, CHECK_REFERENCE_TAG),
            command.opcode == nvm::ZONE_APPEND,
        );
        let remaps = is_append && asks(command, REMAP_REFERENCE_TAGS);
        let is_own = self.reference_tag(command, 0) == command.lba() & self.reference_mask();
        match self.protection_type {
            1 if (checks && !is_own) || is_append != remaps => Err(()),
            3 if checks || remaps => Err(()),
            _ => Ok(()),
        }
        .map_err(|()| Status::INVALID_PROTECTION.with_dnr())
    }

    fn verify(
        &self,
        command: &Command,
        index: u64,
        data: &[u8],
        metadata: &[u8],
    ) -> Result<(), Status> {
        if self.protection_type == 0 {
            return Ok(());
        }
        let places = self.places();
        let application_tag = get(metadata, places.application_tag);
        let reference_tag = get(metadata, places.reference_tag);
        if application_tag == ESCAPE
            && (self.protection_type != 3 || reference_tag == self.reference_mask())
        {
            return Ok(());
        }
        let wanted = u64::from(command.cdw15.get());
        let failure = if asks(command, CHECK_GUARD)
            && get(metadata, places.guard) != self.guard(data, metadata)
        {
            Status::GUARD_CHECK
        } else if asks(command, CHECK_APPLICATION_TAG)
            && (application_tag ^ wanted) & (wanted >> 16) != 0
        {
            Status::APPLICATION_TAG_CHECK
        } else if asks(command, CHECK_REFERENCE_TAG)
            && reference_tag != self.reference_tag(command, index)
        {
            Status::REFERENCE_TAG_CHECK
        } else {
            return Ok(());
        };
        Err(failure.with_dnr())
    }

    /// Checks or makes the metadata of a write that lands at `lba`. `blocks` are its data and its
    /// metadata as they came; the metadata to store is returned.
    pub(crate) fn accept<'a>(
        &self,
        command: &Command,
        lba: u64,
        blocks: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<Vec<u8>, Status> {
        self.check_command(command)?;
        let mut all = Vec::new();
        for (index, (data, metadata)) in (0..).zip(blocks) {
            let mut metadata = metadata.to_vec();
            metadata.resize(self.size.into(), 0);
            if self.protection_type != 0 && asks(command, PROTECTION_ACTION) {
                let (places, guard) = (self.places(), self.guard(data, &metadata));
                put(&mut metadata, places.guard, guard);
                put(
                    &mut metadata,
                    places.application_tag,
                    command.cdw15.get().into(),
                );
                put(
                    &mut metadata,
                    places.reference_tag,
                    self.reference_tag(command, index),
                );
            } else {
                self.verify(command, index, data, &metadata)?;
            }
            if self.protection_type != 0
                && command.opcode == nvm::ZONE_APPEND
                && asks(command, REMAP_REFERENCE_TAGS)
            {
                let moved = get(&metadata, self.places().reference_tag) + (lba - command.lba());
                put(&mut metadata, self.places().reference_tag, moved);
            }
            all.extend(metadata);
        }
        Ok(all)
    }

    /// Checks the blocks in `data` that `command` has read, and returns them as they travel.
    pub(crate) fn attach(
        &self,
        command: &Command,
        data: &[u8],
        block_size: usize,
    ) -> Result<Vec<u8>, Status> {
        self.check_command(command)?;
        let all = self.read(command.lba(), command.blocks().into());
        let all = all.map_err(|_| Status::READ_ERROR)?;
        let mut wire = Vec::new();
        for (index, (data, metadata)) in
            (0..).zip(data.chunks(block_size).zip(all.chunks(self.size.into())))
        {
            self.verify(command, index, data, metadata)?;
            wire.extend(data);
            wire.extend(&metadata[..self.wire_size(command)]);
        }
        Ok(wire)
    }

    fn invert(&self, all: &mut [u8]) {
        for metadata in all.chunks_exact_mut(self.size.into()) {
            metadata[self.protection()]
                .iter_mut()
                .for_each(|byte| *byte = !*byte);
        }
    }

    /// Returns the metadata of `blocks` blocks from `lba`.
    pub fn read(&self, lba: u64, blocks: u64) -> io::Result<Vec<u8>> {
        let size = u64::from(self.size);
        let mut all = self.medium.read(lba * size, (blocks * size) as usize)?;
        self.invert(&mut all);
        Ok(all)
    }

    /// Stores the metadata of the blocks from `lba`, unchecked.
    pub fn write(&self, lba: u64, mut all: Vec<u8>) -> io::Result<()> {
        self.invert(&mut all);
        self.medium.write(lba * u64::from(self.size), &all)
    }

    pub(crate) fn forget(&self, blocks: Range<u64>) -> io::Result<()> {
        let size = u64::from(self.size);
        self.medium
            .zero(blocks.start * size, (blocks.end - blocks.start) * size)
    }
}
