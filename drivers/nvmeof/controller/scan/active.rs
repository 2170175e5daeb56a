// SPDX-License-Identifier: GPL-2.0

//! Which NSIDs are active: by the controller's list, or else by asking about each.

use crate::{
    association::{
        Identified,
        Oddity, //
    },
    base::Cause,
};
use kernel::prelude::*;
use nvmeof_proto::{
    identify::{
        ActiveNamespaces,
        IdentifyNamespace,
        IDENTIFY_SIZE, //
    },
    opcode::cns,
    registers::Version,
    status::Status,
};

/// The most namespaces on one controller, and the highest NSID that is looked for without a list.
const MAX_NAMESPACES: u32 = 65536;

/// How many NSIDs are asked about at once. That leaves two entries of the admin queue to others.
const BATCH: u32 = 27;

/// The NSIDs to look at, in ascending order. Those that are `known` have paths, and are ascending.
pub(super) fn nsids(association: &Identified, known: &[u32]) -> Result<KVVec<u32>, Cause> {
    let info = &association.identity().info;
    // It may have been an I/O controller before a reconnect.
    if !info.is_io {
        return Ok(KVVec::new());
    }
    // CNS has one bit in NVMe 1.0, so the answer would be another structure.
    if info.version < Version::new(1, 1, 0) {
        return search(association, known);
    }
    match read_list(association) {
        Err(Cause::Command(_, reply)) if reply.status.is_refusal() => {
            association.tolerate(
                Oddity::ListRefused,
                format_args!("the target does not list its namespaces: {reply}"),
            );
            search(association, known)
        }
        listed => listed,
    }
}

fn read_list(association: &Identified) -> Result<KVVec<u32>, Cause> {
    let (mut nsids, mut next) = (KVVec::new(), Some(0));
    while let Some(after) = next {
        let page = association.identify::<[u8; IDENTIFY_SIZE]>(cns::ACTIVE_NAMESPACES, after)?;
        let page = ActiveNamespaces::parse(page.get()?, after).map_err(Cause::Namespace)?;
        if let Some(oddity) = page.oddity() {
            association.tolerate(Oddity::ListEntry, format_args!("{oddity}"));
        }
        for nsid in page.nsids() {
            // Pages are in order, so this moves at most one page of NSIDs, and as a rule none.
            if let Err(place) = nsids.binary_search(&nsid) {
                nsids.reserve(1, GFP_KERNEL)?;
                // There is room, so this cannot fail.
                let _ = nsids.insert_within_capacity(place, nsid);
            }
        }
        if nsids.len() > MAX_NAMESPACES as usize {
            return Err(Cause::Other(
                "the controller has more than 65536 namespaces",
                E2BIG,
            ));
        }
        next = page.next_page();
    }
    Ok(nsids)
}

/// Sends Identify Namespace for each NSID up to NN. Gives those that it does not show to be
/// inactive, and the `known` ones beyond.
fn search(association: &Identified, known: &[u32]) -> Result<KVVec<u32>, Cause> {
    let last = association.identity().info.max_nsid.min(MAX_NAMESPACES);
    let (mut nsids, mut batch) = (KVVec::new(), KVec::new());
    for first in (1..=last).step_by(BATCH as usize) {
        for nsid in first..=last.min(first + BATCH - 1) {
            let started = association.start_identify(cns::NAMESPACE, nsid);
            batch.push((nsid, started), GFP_KERNEL)?;
        }
        for (nsid, started) in batch.drain_all() {
            let may_be_active = match association.finish_identify::<IdentifyNamespace>(started) {
                Ok(raw) => raw.get()?.ncap != 0,
                // Another status may come from a namespace of another command set.
                Err(Cause::Command(_, reply)) => !matches!(
                    reply.status.kind(),
                    Status::INVALID_NAMESPACE | Status::INVALID_FIELD
                ),
                Err(cause) => return Err(cause),
            };
            if may_be_active {
                nsids.push(nsid, GFP_KERNEL)?;
            }
        }
    }
    for nsid in known.iter().filter(|nsid| **nsid > last) {
        nsids.push(*nsid, GFP_KERNEL)?;
    }
    Ok(nsids)
}
