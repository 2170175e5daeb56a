// SPDX-License-Identifier: GPL-2.0

//! The Identify commands of a scan that tell whether a namespace can be a disk.

use super::{
    limits::queue_limits,
    lookup::Lookup, //
};
use crate::{
    association::{
        Association,
        Oddity, //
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
        IdentifyControllerZoned,
        IdentifyNamespace,
        NamespaceAttributes,
        NamespaceError,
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

/// Reads the Namespace Identification Descriptor list, if the controller has one.
pub(super) fn descriptors(lookup: &mut Lookup<'_>) -> Result<NamespaceIds, Cause> {
    let (association, nsid) = (lookup.association, lookup.nsid);
    let identity = association.identity();
    if !lookup.may_ask(cns::NAMESPACE_DESCRIPTORS) {
        return Ok(NamespaceIds::default());
    }
    let list = match lookup.identify::<[u8; IDENTIFY_SIZE]>(cns::NAMESPACE_DESCRIPTORS) {
        Err(Cause::Command(_, reply))
            if reply.status.is_refusal() && !identity.promises_descriptors =>
        {
            return Ok(NamespaceIds::default())
        }
        list => list?,
    };
    let list = list.get()?;
    let ids = NamespaceIds::parse(list, identity.capabilities).map_err(Cause::Namespace)?;
    if let Some(oddity) = NamespaceIds::oddity(list) {
        association.tolerate(
            Oddity::Descriptors,
            format_args!("namespace {nsid}: {oddity}"),
        );
    }
    Ok(ids)
}

/// Reads an Identify structure of the command set `csi`.
fn identify(association: &Association, cns: u8, nsid: u32, csi: u8) -> Result<Data, Cause> {
    let data = Data::from_elem(0, IDENTIFY_SIZE, GFP_KERNEL)?;
    let command = Command::identify(cns, nsid, csi);
    Ok(association.admin("Identify", command, data)?.1)
}

/// For a structure without which the layout of the medium is unknown.
fn required<T>(result: Result<T, Cause>) -> Result<T, Cause> {
    result.map_err(|cause| match cause {
        Cause::Command(_, reply) if reply.status.kind() == Status::INVALID_FIELD => {
            Cause::Unsupported("the target refuses to describe its format")
        }
        _ => cause,
    })
}

/// For the structure `cns`, without which a disk can do.
fn dispensable<T>(
    association: &Association,
    cns: u8,
    result: Result<T, Cause>,
) -> Result<Option<T>, Cause> {
    match result {
        Err(Cause::Command(_, reply)) => {
            association.tolerate(
                Oddity::StructureRefused,
                format_args!("Identify CNS {cns:02x}h failed: {reply}"),
            );
            Ok(None)
        }
        result => result.map(Some),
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
    if !raw.offers_its_format() {
        let oddity = NamespaceError::FormatIndex(raw.format_index());
        association.tolerate(
            Oddity::FormatIndex,
            format_args!("namespace {nsid}: {oddity}"),
        );
    }
    if lookup.may_ask(cns::INDEPENDENT_NAMESPACE) {
        let found = dispensable(association, cns::INDEPENDENT_NAMESPACE, attributes(lookup))?;
        info.attributes = found.flatten().unwrap_or(info.attributes);
    }
    if info.needs_refining(raw, controller) {
        let nvm = identify(association, cns::COMMAND_SET_NAMESPACE, nsid, csi::NVM);
        let nvm = match controller.has_extended_formats && info.format.protection_type != 0 {
            true => Some(required(nvm)?),
            false => dispensable(association, cns::COMMAND_SET_NAMESPACE, nvm)?,
        };
        if let Some(nvm) = nvm {
            let refined = info.refine(raw, view(&nvm)?, controller);
            info = refined.ok_or(Cause::Unsupported(
                "its kind of protection information is not supported",
            ))?;
        }
    }
    let (mut zones, mut max_append) = (None, None);
    if ids.csi == csi::ZONED {
        let found = describe_zones(association, nsid, raw, info.format.shift)?;
        (info.blocks, zones) = (found.total_blocks(), Some(found));
        let limits = match identify(association, cns::COMMAND_SET_CONTROLLER, 0, csi::ZONED) {
            // A limit that is missed makes appends fail, so one that may yet come is waited for.
            Err(cause @ Cause::Command(_, reply)) if !reply.status.is_refusal() => {
                return Err(cause)
            }
            limits => limits,
        };
        if let Some(limits) = dispensable(association, cns::COMMAND_SET_CONTROLLER, limits)? {
            let limits: &IdentifyControllerZoned = view(&limits)?;
            max_append = limits.max_append(identity.capabilities);
        }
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

fn describe_zones(
    association: &Association,
    nsid: u32,
    raw: &IdentifyNamespace,
    block_shift: u8,
) -> Result<Zones, Cause> {
    if !ZoneLimits::IS_AVAILABLE {
        return Err(Cause::Unsupported("this kernel lacks CONFIG_BLK_DEV_ZONED"));
    }
    let zoned = identify(association, cns::COMMAND_SET_NAMESPACE, nsid, csi::ZONED);
    let zones = Zones::parse(view(&required(zoned)?)?, raw, block_shift);
    let zones = zones.map_err(|error| Cause::Unsupported(error.words()))?;
    if raw.nsze != zones.total_blocks() {
        association.tolerate(
            Oddity::PartialZone,
            format_args!("namespace {nsid} ends in part of a zone, which is left out"),
        );
    }
    Ok(zones)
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
