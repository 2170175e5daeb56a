// SPDX-License-Identifier: GPL-2.0

//! Keeps two namespaces that share a UUID, NGUID or EUI-64 from both becoming disks.

use crate::base::Cause;
use kernel::{
    prelude::*,
    rbtree::RBTree, //
};
use nvmeof_proto::identify::{
    Identifier,
    NamespaceIds, //
};

/// The identifiers of every namespace that has a head.
#[derive(Default)]
pub(super) struct Claims(RBTree<Identifier, ()>);

impl Claims {
    pub(super) fn claim(&mut self, ids: &NamespaceIds) -> Result<(), Cause> {
        if ids.conflicts_with(|id| self.0.get(id).is_some()) {
            return Err(Cause::Conflict(
                "another namespace has one of its identifiers",
            ));
        }
        let insert = |id| self.0.try_create_and_insert(id, (), GFP_KERNEL).map(drop);
        let claimed = ids.identifiers().try_for_each(insert);
        claimed
            .inspect_err(|_| self.release(ids))
            .map_err(Cause::system("add a namespace"))
    }

    pub(super) fn release(&mut self, ids: &NamespaceIds) {
        for id in ids.identifiers() {
            self.0.remove(&id);
        }
    }
}
