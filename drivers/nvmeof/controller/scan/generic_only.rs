// SPDX-License-Identifier: GPL-2.0

//! Namespaces that take commands but cannot be a disk: those of other command sets, and those in a
//! format that the block layer cannot use. Each becomes a volume of no blocks.

use super::{
    volumes,
    Refusal, //
};
use crate::{
    association::{
        Association,
        ControllerIdentity, //
    },
    cause::Cause,
    path::NsInfo, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use nvmeof_proto::{
    identify::{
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
    registers::Version, //
};

/// Whether a namespace that was refused for `cause` is well formed, and merely not for a disk.
fn takes_commands(cause: Cause) -> bool {
    use NamespaceError::*;

    match cause {
        Cause::Namespace(error) => {
            matches!(error, BlockSize(_) | SeparateMetadata | ProtectionType(_))
        }
        _ => cause.errno() == EOPNOTSUPP,
    }
}

/// Takes a second look at a namespace that has been refused a disk.
pub(super) fn identify(
    association: &Association,
    identity: &ControllerIdentity,
    nsid: u32,
    refusal: Refusal,
) -> Result<NsInfo, Refusal> {
    // Even a path's hidden disk must be able to move a page.
    let has_room = identity.transfer.max_bytes as usize >= PAGE_SIZE;
    let cause = match refusal {
        Refusal::Unusable(cause) if has_room && takes_commands(cause) => cause,
        _ => return Err(refusal),
    };
    let mut ids = NamespaceIds::default();
    if identity.info.version >= Version::new(1, 3, 0) {
        let list = association.identify::<[u8; IDENTIFY_SIZE]>(cns::NAMESPACE_DESCRIPTORS, nsid)?;
        ids = NamespaceIds::parse(list.get()?, identity.capabilities).map_err(Cause::Namespace)?;
    }
    let has_blocks = matches!(ids.csi, csi::NVM | csi::ZONED);
    let independent = match has_blocks && identity.info.version < Version::new(2, 0, 0) {
        true => None,
        false => volumes::attributes(association, nsid)?,
    };
    let attributes = match independent {
        Some(attributes) if !has_blocks => attributes,
        _ => {
            let raw = match association.identify::<IdentifyNamespace>(cns::NAMESPACE, nsid) {
                Err(cause) if cause.is_final() => return Err(Refusal::Unusable(cause)),
                other => other?,
            };
            let raw = raw.get()?;
            if raw.ncap == 0 {
                return Err(Refusal::Absent);
            }
            ids = ids.completed_from(raw);
            independent.unwrap_or(NamespaceAttributes::from_namespace(raw))
        }
    };
    let controller = &association.controller;
    let paths = controller.paths.lock();
    if paths
        .get(&nsid)
        .is_none_or(|disk| disk.data().head.has_blocks())
    {
        log_limited!(
            pr_info,
            controller,
            "namespace {nsid} gets only a generic node: {cause}"
        );
    }
    Ok(NsInfo {
        nsid,
        ids,
        info: NamespaceInfo::without_blocks(attributes),
        zones: None,
        max_append: None,
    })
}
