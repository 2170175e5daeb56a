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

/// What nearly every namespace needs.
const STRUCTURES: [u8; 3] = [
    cns::NAMESPACE_DESCRIPTORS,
    cns::NAMESPACE,
    cns::INDEPENDENT_NAMESPACE,
];

/// Whether the controller's version has the structure `cns`, or CAP has a feature that needs it.
fn may_ask(association: &Identified, cns: u8) -> bool {
    let identity = association.identity();
    let (version, capabilities) = (identity.info.version, identity.capabilities);
    match cns {
        cns::NAMESPACE_DESCRIPTORS => {
            version >= Version::new(1, 3, 0) || capabilities.has_command_sets()
        }
        cns::INDEPENDENT_NAMESPACE => {
            version >= Version::new(2, 0, 0) || capabilities.may_be_ready_without_media()
        }
        _ => true,
    }
}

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
        let start = |cns| may_ask(association, cns).then(|| association.start_identify(cns, nsid));
        Self {
            association,
            nsid,
            changes: namespaces.get(nsid).map(|disk| disk.data().changes()),
            notices: namespaces.notices(),
            started: STRUCTURES.map(start),
        }
    }

    pub(super) fn may_ask(&self, cns: u8) -> bool {
        may_ask(self.association, cns)
    }

    /// Gives the structure `cns`: the one that was asked for ahead, and after that a new one.
    pub(super) fn identify<T>(&mut self, cns: u8) -> Result<IdentifyData<T>, Cause> {
        let mut structures = STRUCTURES.iter().zip(&mut self.started);
        match structures
            .find(|(known, _)| **known == cns)
            .and_then(|(_, started)| started.take())
        {
            Some(started) => self.association.finish_identify(started),
            None => self.association.identify(cns, self.nsid),
        }
    }
}
