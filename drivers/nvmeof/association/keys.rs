// SPDX-License-Identifier: GPL-2.0

//! Which pre-shared key a controller's associations use for TLS.

use crate::base::Cause;
use kernel::prelude::*;
use kernel_ext::nvme::keys::Key;
use nvmeof_proto::options::{
    ConnectOptions,
    Security, //
};

/// The keys that the options name. They are held, as their numbers could be given to others.
pub(crate) struct Keys {
    keyring: Option<Key>,
    psk: Option<Key>,
}

impl Keys {
    pub(super) fn new(security: &Security) -> Result<Self, Cause> {
        let find = |serial: Option<u32>, complaint| {
            let key = serial.map(Key::with_serial).transpose();
            key.map_err(|error| Cause::Other(complaint, error))
        };
        Ok(Self {
            keyring: find(security.keyring, "the keyring is missing or revoked")?,
            psk: find(security.tls_key, "tls_key is missing or revoked")?,
        })
    }

    /// The keyring to use in place of `.nvme`.
    pub(crate) fn keyring(&self) -> Option<&Key> {
        self.keyring.as_ref()
    }

    /// The key for a new association. Searching anew each time is what lets keys be rotated.
    pub(crate) fn choose(&self, options: &ConnectOptions) -> Result<Key, Cause> {
        if let Some(psk) = &self.psk {
            let gone = |error| Cause::Other("tls_key has been revoked or has expired", error);
            return psk.validate().map(|()| psk.clone()).map_err(gone);
        }
        let (host, subsystem) = (options.host.nqn.as_bytes(), options.nqn.as_bytes());
        Key::preferred_psk(self.keyring(), host, subsystem).map_err(|error| {
            if error == ENOKEY {
                let text = "the keyring has no valid TLS key for this host and subsystem";
                Cause::Other(text, error)
            } else {
                Cause::System("look for a TLS key", error)
            }
        })
    }
}
