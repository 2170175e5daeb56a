// SPDX-License-Identifier: GPL-2.0

//! Learning what a namespace of blocks is like, and whether it can be a disk.

use crate::{
    association::{
        view,
        Association,
        ControllerIdentity,
        Data, //
    },
    cause::Cause,
    path::NsInfo, //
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
        NamespaceIds,
        NamespaceInfo,
        IDENTIFY_SIZE, //
    },
    opcode::{
        cns,
        csi, //
    },
    registers::Version,
    status::Status,
    zoned::Zones, //
};

/// The namespace is there, and cannot be a disk.
fn unsupported(text: &'static str) -> Cause {
    Cause::Other(text, EOPNOTSUPP)
}

/// Reads an Identify structure of the command set `csi`, which the controller has said that it has.
fn identify(association: &Association, cns: u8, nsid: u32, csi: u8) -> Result<Data, Cause> {
    let data = Data::from_elem(0, IDENTIFY_SIZE, GFP_KERNEL)?;
    match association.admin("Identify", Command::identify(cns, nsid, csi), data) {
        Ok((_, data)) => Ok(data),
        Err(Cause::Command(_, reply)) if reply.status.kind() == Status::INVALID_FIELD => {
            Err(unsupported("the target refuses to describe its format"))
        }
        Err(cause) => Err(cause),
    }
}

/// What the namespace has whatever its command set, unless the target will never tell.
pub(super) fn attributes(
    association: &Association,
    nsid: u32,
) -> Result<Option<NamespaceAttributes>, Cause> {
    match association.identify(cns::INDEPENDENT_NAMESPACE, nsid) {
        Ok(raw) => Ok(Some(NamespaceAttributes::parse(raw.get()?))),
        Err(Cause::Command(_, reply))
            if reply.status.dnr() || reply.status.kind() == Status::INVALID_FIELD =>
        {
            Ok(None)
        }
        Err(cause) => Err(cause),
    }
}

/// Describes a namespace, unless it is inactive. One that cannot be a disk gives `EOPNOTSUPP`.
pub(super) fn describe(
    association: &Association,
    identity: &ControllerIdentity,
    nsid: u32,
    ids: NamespaceIds,
) -> Result<Option<NsInfo>, Cause> {
    if ids.csi != csi::NVM && ids.csi != csi::ZONED {
        return Err(unsupported("its command set has no blocks"));
    }
    let (controller, raw) = (&identity.info, association.identify(cns::NAMESPACE, nsid)?);
    let raw: &IdentifyNamespace = raw.get()?;
    let Some(mut info) = NamespaceInfo::parse(raw, controller.version).map_err(Cause::Namespace)?
    else {
        return Ok(None);
    };
    if controller.version >= Version::new(2, 0, 0) {
        info.attributes = attributes(association, nsid)?.unwrap_or(info.attributes);
    }
    if info.needs_refining(raw, controller) {
        let nvm = identify(association, cns::COMMAND_SET_NAMESPACE, nsid, csi::NVM)?;
        let refined = info.refine(raw, view(&nvm)?, controller);
        info = refined.ok_or(unsupported(
            "its kind of protection information is not supported",
        ))?;
    }
    let mut ns = NsInfo {
        nsid,
        ids: ids.completed_from(raw),
        info,
        zones: None,
        max_append: None,
    };
    if ids.csi == csi::ZONED {
        if !ZoneLimits::IS_AVAILABLE {
            return Err(unsupported("this kernel lacks CONFIG_BLK_DEV_ZONED"));
        }
        let zoned = identify(association, cns::COMMAND_SET_NAMESPACE, nsid, csi::ZONED)?;
        let zones = Zones::parse(view(&zoned)?, raw, info.format.shift);
        ns.zones = Some(zones.map_err(|error| unsupported(error.words()))?);
        let limits = identify(association, cns::COMMAND_SET_CONTROLLER, 0, csi::ZONED)?;
        let limits: &IdentifyControllerZoned = view(&limits)?;
        ns.max_append = limits.max_append(identity.capabilities);
    }
    check(identity, &ns).map_err(unsupported)?;
    Ok(Some(ns))
}

fn check(identity: &ControllerIdentity, ns: &NsInfo) -> Result<(), &'static str> {
    let (format, limits) = (ns.info.format, ns.limits(identity));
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
