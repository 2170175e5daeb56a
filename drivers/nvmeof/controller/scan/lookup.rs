// SPDX-License-Identifier: GPL-2.0

//! The Identify commands for one namespace, which are sent ahead of its turn in the scan.

use crate::{
    association::{
        Identified,
        IdentifyData,
        Started, //
    },
    base::Cause,
    controller::namespaces::Namespaces,
};
use nvmeof_proto::{
    host::path::ChangeCount,
    opcode::cns,
    registers::Version, //
};

/// What nearly every namespace needs, and the version that brought it.
const STRUCTURES: [(u8, Version); 3] = [
    (cns::NAMESPACE_DESCRIPTORS, Version::new(1, 3, 0)),
    (cns::NAMESPACE, Version::new(0, 0, 0)),
    (cns::INDEPENDENT_NAMESPACE, Version::new(2, 0, 0)),
];

/// How many lookups are under way at once. They leave two entries of the admin queue to others.
pub(super) const WINDOW: usize = 9;

pub(super) struct Lookup<'a> {
    pub(super) association: &'a Identified,
    pub(super) nsid: u32,
    /// That of the namespace's path from before the commands were sent, if it has one.
    pub(super) changes: Option<ChangeCount>,
    /// [`Namespaces::notices`] from the same time.
    pub(super) notices: u64,
    /// For each of [`STRUCTURES`].
    started: [Option<Result<Started, Cause>>; 3],
}

impl<'a> Lookup<'a> {
    pub(super) fn start(association: &'a Identified, namespaces: &Namespaces, nsid: u32) -> Self {
        let version = association.identity().info.version;
        let start =
            |(cns, since)| (version >= since).then(|| association.start_identify(cns, nsid));
        Self {
            association,
            nsid,
            changes: namespaces.get(nsid).map(|disk| disk.data().changes()),
            notices: namespaces.notices(),
            started: STRUCTURES.map(start),
        }
    }

    /// Whether the controller's version has the structure `cns`.
    pub(super) fn may_ask(&self, cns: u8) -> bool {
        let version = self.association.identity().info.version;
        STRUCTURES
            .iter()
            .any(|(known, since)| *known == cns && version >= *since)
    }

    /// Gives the structure `cns`: the one that was asked for ahead, and after that a new one.
    pub(super) fn identify<T>(&mut self, cns: u8) -> Result<IdentifyData<T>, Cause> {
        let mut structures = STRUCTURES.iter().zip(&mut self.started);
        match structures
            .find(|((known, _), _)| *known == cns)
            .and_then(|(_, started)| started.take())
        {
            Some(started) => self.association.finish_identify(started),
            None => self.association.identify(cns, self.nsid),
        }
    }
}
