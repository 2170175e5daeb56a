// SPDX-License-Identifier: GPL-2.0

//! Namespaces that take commands but cannot be a disk: those of other command sets, and those in a
//! format that the block layer cannot use. Each gets a head of no blocks, for its generic node.

use super::{
    identify,
    limits::queue_limits,
    lookup::Lookup,
    pass::Refusal, //
};
use crate::{
    association::Identified,
    base::Cause,
    multipath::NsInfo, //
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
        NamespaceInfo, //
    },
    opcode::{
        cns,
        csi, //
    },
};

/// Whether a namespace that was refused a disk for `cause` is well formed, and can take commands.
pub(super) fn applies_to(association: &Identified, cause: Cause) -> bool {
    use NamespaceError::*;

    // Even a path's hidden disk must be able to move a page.
    let has_room = association.identity().transfer.max_bytes as usize >= PAGE_SIZE;
    has_room
        && matches!(
            cause,
            Cause::Unsupported(_)
                | Cause::Namespace(BlockSize(_) | SeparateMetadata | ProtectionType(_))
        )
}

pub(super) fn describe(lookup: &mut Lookup<'_>) -> Result<NsInfo, Refusal> {
    let (identity, nsid) = (lookup.association.identity(), lookup.nsid);
    let mut ids = identify::descriptors(lookup)?;
    let has_blocks = matches!(ids.csi, csi::NVM | csi::ZONED);
    let independent = match has_blocks && !lookup.may_ask(cns::INDEPENDENT_NAMESPACE) {
        true => None,
        false => identify::attributes(lookup)?,
    };
    let attributes = match independent {
        Some(attributes) if !has_blocks => attributes,
        _ => {
            let raw = match lookup.identify::<IdentifyNamespace>(cns::NAMESPACE) {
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
    let info = NamespaceInfo::without_blocks(attributes);
    Ok(NsInfo {
        nsid,
        ids,
        limits: queue_limits(identity, &info, None, None),
        info,
        zones: None,
    })
}
