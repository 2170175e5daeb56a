// SPDX-License-Identifier: GPL-2.0

//! What a host sees of a namespace.

use std::fs::OpenOptions;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;

use rustix::rand::{getrandom, GetRandomFlags};

use crate::{invalid, KeyValueStore, Medium, Metadata, Reservations, Zones};

/// The identifiers of a namespace. One that is all zero is not reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The namespace UUID.
    pub uuid: [u8; 16],
    /// The namespace globally unique identifier.
    pub nguid: [u8; 16],
    /// The IEEE extended unique identifier.
    pub eui64: [u8; 8],
}

impl Identity {
    /// Makes a random UUID, and no other identifier.
    ///
    /// # Panics
    ///
    /// Panics if the kernel has no `getrandom` call.
    pub fn random() -> Self {
        let mut uuid = [0; 16];
        rustix::io::retry_on_intr(|| getrandom(&mut uuid, GetRandomFlags::empty()))
            .expect("getrandom failed");
        uuid[6] = (uuid[6] & 0x0f) | 0x40;
        uuid[8] = (uuid[8] & 0x3f) | 0x80;
        Self {
            uuid,
            ..Self::default()
        }
    }
}

/// The description of a namespace. Clones share the medium.
#[derive(Clone, Debug)]
pub struct Namespace {
    /// Where the data is.
    pub medium: Medium,
    /// The capacity in bytes. A partial last block is not reachable.
    pub size: u64,
    /// The logical block size: a power of two from 512 to 65,536.
    pub block_size: u32,
    /// The identifiers.
    pub identity: Identity,
    /// The ANA group, from 1.
    pub ana_group: u32,
    /// Whether it is reported as attachable to several controllers (NMIC).
    pub shared: bool,
    /// Whether commands that change the medium are refused.
    pub write_protected: bool,
    /// The pairs of a Key Value namespace, which has no blocks and does not use its medium.
    pub key_value: Option<KeyValueStore>,
    /// What follows each block. Default: nothing.
    pub metadata: Option<Metadata>,
    /// The zones, which make it a namespace of the zoned command set. Default: none.
    pub zones: Option<Zones>,
    /// Whether hosts can reserve it. Default: no.
    pub reservations: Option<Reservations>,
}

impl Namespace {
    /// Describes a shared, writable namespace of 512-byte blocks in ANA group 1, with a new UUID.
    pub fn new(medium: Medium, size: u64) -> Self {
        Self {
            medium,
            size,
            block_size: 512,
            identity: Identity::random(),
            ana_group: 1,
            shared: true,
            write_protected: false,
            key_value: None,
            metadata: None,
            zones: None,
            reservations: None,
        }
    }

    /// Like [`Namespace::new`], on fresh memory.
    pub fn memory(size: u64) -> Self {
        Self::new(Medium::memory(), size)
    }

    /// Describes an empty Key Value namespace, with room for `size` bytes of keys and values.
    pub fn key_value(size: u64) -> Self {
        Self {
            key_value: Some(KeyValueStore::default()),
            ..Self::memory(size)
        }
    }

    /// Like [`Namespace::new`], on the whole of an existing file or block device.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut file = OpenOptions::new().read(true).write(true).open(path)?;
        let size = file.seek(SeekFrom::End(0))?;
        Ok(Self::new(file.into(), size))
    }

    /// Sets the block size.
    pub fn with_block_size(self, block_size: u32) -> Self {
        Self { block_size, ..self }
    }

    /// Sets the ANA group.
    pub fn with_ana_group(self, ana_group: u32) -> Self {
        Self { ana_group, ..self }
    }

    pub(crate) fn blocks(&self) -> u64 {
        self.size / u64::from(self.block_size)
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        let size = self.block_size;
        if !size.is_power_of_two() || !(512..=65536).contains(&size) {
            return Err(invalid(format!(
                "block size {size} is not a power of two from 512 to 65536"
            )));
        }
        self.metadata.iter().try_for_each(Metadata::check)?;
        (self.zones.iter()).try_for_each(|zones| zones.check(self.blocks()))?;
        Ok(())
    }
}
