// SPDX-License-Identifier: GPL-2.0

//! Flexible Data Placement. Data stays where its LBA says; only the use of each handle is counted.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use zerocopy::{FromZeros, IntoBytes};

use crate::invalid;
use crate::proto::placement::{Configuration, HandleStatus, LogHeader, StatusHeader};
use crate::sync::Shared;

/// The one endurance group, which has every namespace.
pub(crate) const ENDURANCE_GROUP: u16 = 1;

/// The most handles that the 16-bit size of a configuration has room for, rounded down.
const MAX_HANDLES: usize = 8192;

const FDPA_VALID: u8 = 1 << 7;

/// A Reclaim Unit Handle Descriptor of the type Initially Isolated.
const HANDLE: [u8; 4] = [1, 0, 0, 0];

/// The FDP configuration of a subsystem, with one reclaim group. Clones share their counts.
#[derive(Clone)]
pub struct Placement {
    identifiers: Vec<u16>,
    unit_bytes: u64,
    /// The bytes written, by NSID and handle.
    written: Arc<Shared<BTreeMap<(u32, usize), u64>>>,
}

impl Placement {
    /// Gives every namespace a handle for each of the Placement Identifiers `identifiers`, of which
    /// there may be 1 to 8,192, and reclaim units of `unit_bytes`.
    pub fn new(identifiers: impl IntoIterator<Item = u16>, unit_bytes: u64) -> io::Result<Self> {
        let identifiers = Vec::from_iter(identifiers);
        if !(1..=MAX_HANDLES).contains(&identifiers.len()) || unit_bytes == 0 {
            return Err(invalid(format!(
                "placement needs 1 to {MAX_HANDLES} handles, and reclaim units of some size"
            )));
        }
        Ok(Self {
            identifiers,
            unit_bytes,
            written: Arc::default(),
        })
    }

    /// Counts a write. One with no identifier, or an unknown one, goes to the first handle.
    pub(crate) fn place(&self, nsid: u32, identifier: Option<u16>, bytes: u64) {
        let mut known = self.identifiers.iter();
        let handle = known.position(|id| Some(*id) == identifier).unwrap_or(0);
        *self.written.lock().entry((nsid, handle)).or_default() += bytes;
    }

    /// The FDP Configurations log.
    pub(crate) fn log(&self, max_namespaces: u32) -> Vec<u8> {
        let handles = self.identifiers.len();
        let size = (Configuration::SIZE + handles * HANDLE.len()).next_multiple_of(8);
        let header = LogHeader {
            size: ((LogHeader::SIZE + size) as u32).into(),
            ..LogHeader::default()
        };
        let configuration = Configuration {
            size: (size as u16).into(),
            fdpa: FDPA_VALID,
            nrg: 1.into(),
            nruh: (handles as u16).into(),
            maxpids: (handles as u16 - 1).into(),
            nns: max_namespaces.into(),
            runs: self.unit_bytes.into(),
            ..Configuration::new_zeroed()
        };
        let list = HANDLE.repeat(handles);
        let mut log = [header.as_bytes(), configuration.as_bytes(), &list].concat();
        log.resize(LogHeader::SIZE + size, 0);
        log
    }

    /// The Reclaim Unit Handle Status of a namespace.
    pub(crate) fn status(&self, nsid: u32, block_size: u32) -> Vec<u8> {
        let header = StatusHeader {
            nruhsd: (self.identifiers.len() as u16).into(),
            ..StatusHeader::default()
        };
        let (mut status, written) = (header.as_bytes().to_vec(), self.written.lock());
        for (handle, identifier) in self.identifiers.iter().enumerate() {
            let used = written.get(&(nsid, handle)).unwrap_or(&0) % self.unit_bytes;
            let descriptor = HandleStatus {
                pid: (*identifier).into(),
                ruhid: (handle as u16).into(),
                ruamw: ((self.unit_bytes - used) / u64::from(block_size)).into(),
                ..HandleStatus::default()
            };
            status.extend(descriptor.as_bytes());
        }
        status
    }
}
