// SPDX-License-Identifier: GPL-2.0

//! The life of the keys of secure concatenation. Each association has its own.

use super::Controller;
use crate::{
    association::Association,
    attributes::{
        show,
        valid, //
    },
    cause::Cause, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    nvme::keys::Key,
    sysfs::Attribute, //
};
use nvmeof_proto::value;

pub(super) const ATTRIBUTES: &[Attribute<Controller>] = &[Attribute::read_write(
    c"tls_configured_key",
    |c: &Arc<Controller>, out| {
        let association = c.inner.lock().association.clone();
        let serial = association.and_then(|current| current.psk.as_ref().map(Key::serial));
        show(out, format_args!("{:08x}", serial.unwrap_or(0)))
    },
    // A connection keeps its key, so a new key takes a new connection.
    |c, text| match valid(value::unsigned(text))? {
        0 => c.reset(),
        _ => Err(EINVAL),
    },
)
.only_if(|c| c.options.security.concat)];

impl Controller {
    /// With `concat`, uses `plain` up to generate a key, and gives an association that has the key.
    /// The two share an epoch, as the first never takes I/O.
    pub(super) fn concatenate(
        self: &Arc<Self>,
        plain: Arc<Association>,
    ) -> Result<Arc<Association>, Cause> {
        if !self.options.security.concat {
            return Ok(plain);
        }
        let credentials = self.credentials.as_deref().ok_or(Cause::NO_SECRET)?;
        let key = plain.generate_key(credentials);
        let key = key.map_err(|cause| credentials.excuse(cause))?;
        plain.close(false);
        self.inner.lock().association = None;
        let secure = self
            .begin_association(plain.epoch)
            .inspect_err(|_| key.revoke())?;
        secure.psk.populate(key);
        Ok(secure)
    }

    /// Revokes the key of an association that has been closed, if it was generated for it.
    pub(super) fn drop_generated_key(&self, association: &Association) {
        if self.options.security.concat {
            association.psk.as_ref().inspect(|key| key.revoke());
        }
    }
}
