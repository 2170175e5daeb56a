// SPDX-License-Identifier: GPL-2.0

//! The Identify commands of a scan: which namespaces there are, and whether each can be a disk.

use super::{
    limits::queue_limits,
    lookup::Lookup, //
};
use crate::{
    association::{
        Association,
        Identified, //
    },
    base::Cause,
    multipath::NsInfo,
    transport::{
        view,
        Data, //
    },
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use kernel_ext::block::{
    ZoneLimits,
    MAX_BLOCK_SIZE,
    SECTOR_SHIFT, //
};
use nvmeof_proto::{
    command::Command,
    identify::{
        ActiveNamespaces,
        IdentifyControllerZoned,
        IdentifyNamespace,
        NamespaceAttributes,
        NamespaceIds,
        NamespaceInfo,
        IDENTIFY_SIZE, //
    },
    opcode::{
        cns,
        csi, //
    },
    status::Status,
    zoned::Zones, //
};

/// The most namespaces on one controller.
const MAX_NAMESPACES: usize = 65536;

/// The active NSIDs, in ascending order.
pub(super) fn active_nsids(association: &Identified) -> Result<KVVec<u32>, Cause> {
    // It may have been an I/O controller before a reconnect.
    let (mut nsids, mut next) = (KVVec::new(), association.identity().info.is_io.then_some(0));
    while let Some(after) = next {
        let page = association.identify::<[u8; IDENTIFY_SIZE]>(cns::ACTIVE_NAMESPACES, after)?;
        let page = ActiveNamespaces::parse(page.get()?, after).map_err(Cause::Namespace)?;
        for nsid in page.nsids() {
            // Pages are in order, so this moves at most one page of NSIDs, and as a rule none.
            if let Err(place) = nsids.binary_search(&nsid) {
                nsids.reserve(1, GFP_KERNEL)?;
                // There is room, so this cannot fail.
                let _ = nsids.insert_within_capacity(place, nsid);
            }
        }
        if nsids.len() > MAX_NAMESPACES {
            return Err(Cause::Other(
                "the controller has more than 65536 namespaces",
                E2BIG,
            ));
        }
        next = page.next_page();
    }
    Ok(nsids)
}

/// Reads the Namespace Identification Descriptor list, if the controller has one.
pub(super) fn descriptors(lookup: &mut Lookup<'_>) -> Result<NamespaceIds, Cause> {
    let identity = lookup.association.identity();
    if !lookup.may_ask(cns::NAMESPACE_DESCRIPTORS) {
        return Ok(NamespaceIds::default());
    }
    let list = lookup.identify::<[u8; IDENTIFY_SIZE]>(cns::NAMESPACE_DESCRIPTORS)?;
    NamespaceIds::parse(list.get()?, identity.capabilities).map_err(Cause::Namespace)
}

/// Reads an Identify structure of the command set `csi`, which the controller has said that it has.
fn identify(association: &Association, cns: u8, nsid: u32, csi: u8) -> Result<Data, Cause> {
    let data = Data::from_elem(0, IDENTIFY_SIZE, GFP_KERNEL)?;
    match association.admin("Identify", Command::identify(cns, nsid, csi), data) {
        Ok((_, data)) => Ok(data),
        Err(Cause::Command(_, reply)) if reply.status.kind() == Status::INVALID_FIELD => Err(
            Cause::Unsupported("the target refuses to describe its format"),
        ),
        Err(cause) => Err(cause),
    }
}

/// Reads the I/O Command Set Independent Identify Namespace data, unless the target has none.
pub(super) fn attributes(lookup: &mut Lookup<'_>) -> Result<Option<NamespaceAttributes>, Cause> {
    match lookup.identify(cns::INDEPENDENT_NAMESPACE) {
        Ok(raw) => Ok(Some(NamespaceAttributes::parse(raw.get()?))),
        Err(Cause::Command(_, reply)) if reply.status.is_refusal() => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Describes a namespace, unless it is inactive. One that cannot be a disk is `Unsupported`.
pub(super) fn describe(lookup: &mut Lookup<'_>) -> Result<Option<NsInfo>, Cause> {
    let (association, nsid) = (lookup.association, lookup.nsid);
    let (identity, ids) = (association.identity(), descriptors(lookup)?);
    if ids.csi != csi::NVM && ids.csi != csi::ZONED {
        return Err(Cause::Unsupported("its command set has no blocks"));
    }
    let (controller, raw) = (&identity.info, lookup.identify(cns::NAMESPACE)?);
    let raw: &IdentifyNamespace = raw.get()?;
    let Some(mut info) = NamespaceInfo::parse(raw, controller.version).map_err(Cause::Namespace)?
    else {
        return Ok(None);
    };
    if lookup.may_ask(cns::INDEPENDENT_NAMESPACE) {
        info.attributes = attributes(lookup)?.unwrap_or(info.attributes);
    }
    if info.needs_refining(raw, controller) {
        let nvm = identify(association, cns::COMMAND_SET_NAMESPACE, nsid, csi::NVM)?;
        let refined = info.refine(raw, view(&nvm)?, controller);
        info = refined.ok_or(Cause::Unsupported(
            "its kind of protection information is not supported",
        ))?;
    }
    let (mut zones, mut max_append) = (None, None);
    if ids.csi == csi::ZONED {
        if !ZoneLimits::IS_AVAILABLE {
            return Err(Cause::Unsupported("this kernel lacks CONFIG_BLK_DEV_ZONED"));
        }
        let zoned = identify(association, cns::COMMAND_SET_NAMESPACE, nsid, csi::ZONED)?;
        let parsed = Zones::parse(view(&zoned)?, raw, info.format.shift);
        zones = Some(parsed.map_err(|error| Cause::Unsupported(error.words()))?);
        let limits = identify(association, cns::COMMAND_SET_CONTROLLER, 0, csi::ZONED)?;
        let limits: &IdentifyControllerZoned = view(&limits)?;
        max_append = limits.max_append(identity.capabilities);
    }
    let ns = NsInfo {
        nsid,
        ids: ids.completed_from(raw),
        limits: queue_limits(identity, &info, zones, max_append),
        info,
        zones,
    };
    check(&ns).map_err(Cause::Unsupported)?;
    Ok(Some(ns))
}

fn check(ns: &NsInfo) -> Result<(), &'static str> {
    let (format, limits) = (ns.info.format, &ns.limits);
    if format.size() > MAX_BLOCK_SIZE {
        Err("its blocks are larger than this kernel allows")
    } else if limits.max_sectors < format.size().max(PAGE_SIZE as u32) >> SECTOR_SHIFT {
        Err("a block or a page is larger than a command can carry")
    } else if format.metadata_size == 0 || format.is_strippable() || limits.integrity.is_some() {
        Ok(())
    } else if format.metadata_size > u8::MAX.into() {
        Err("its blocks have more than 255 bytes of metadata")
    } else {
        Err("its metadata needs CONFIG_BLK_DEV_INTEGRITY")
    }
}
