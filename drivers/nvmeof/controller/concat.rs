// SPDX-License-Identifier: GPL-2.0

//! The life of the keys of secure concatenation. Each association has its own.

use super::{
    connect::begin_association,
    Controller, //
};
use crate::{
    association::{
        Association,
        Config, //
    },
    base::Cause, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use nvmeof_proto::host::fence::Closing;

/// With `concat`, uses `plain` up to generate a key, and gives an association that has the key.
/// The two share an epoch, as the first never takes I/O.
pub(super) fn concatenate(
    controller: &Arc<Controller>,
    plain: Arc<Association>,
) -> Result<Arc<Association>, Cause> {
    if !controller.config.options.security.concat {
        return Ok(plain);
    }
    let credentials = controller
        .config
        .credentials
        .as_deref()
        .ok_or(Cause::NO_SECRET)?;
    let key = plain.generate_key(credentials);
    let key = key.map_err(|cause| credentials.excuse(cause))?;
    plain.close(Closing::Abort);
    controller.recovery.end_association();
    let secure = begin_association(controller, plain.epoch()).inspect_err(|_| key.revoke())?;
    secure.set_psk(key);
    Ok(secure)
}

/// Revokes the key of an association that has been closed, if it was generated for it.
pub(super) fn revoke_generated_key(config: &Config, association: &Association) {
    if config.options.security.concat {
        association.psk().inspect(|key| key.revoke());
    }
}
