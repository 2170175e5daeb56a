// SPDX-License-Identifier: GPL-2.0

//! Which pre-shared key a controller's connections use, and its files in sysfs.

use super::Controller;
use crate::{
    attributes::{
        show,
        show_or, //
    },
    cause::Cause, //
};
use kernel::prelude::*;
use kernel_ext::{
    nvme::keys::Key,
    sysfs::Attribute, //
};
use nvmeof_proto::{
    options::{
        ConnectOptions,
        Security, //
    },
    text::Escaped, //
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
    pub(super) fn choose(&self, options: &ConnectOptions) -> Result<Key, Cause> {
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

pub(super) const ATTRIBUTES: &[Attribute<Controller>] = &[
    Attribute::<Controller>::read_only(c"tls_key", |c, out| {
        c.psk_serial()
            .map_or(Ok(()), |serial| Ok(write!(out, "{serial:08x}")?))
    })
    .only_if(Controller::uses_tls),
    Attribute::<Controller>::read_only(c"tls_mode", |c, out| {
        let concat = c.options.security.concat;
        show(out, if concat { "concat" } else { "tls" })
    })
    .only_if(Controller::uses_tls),
    Attribute::<Controller>::read_only(c"tls_keyring", |c, out| {
        let keyring = c.keys.keyring();
        show_or(out, keyring.map(|ring| Escaped(ring.description())), "")
    })
    .only_if(|c| c.keys.keyring().is_some()),
];

impl Controller {
    fn uses_tls(&self) -> bool {
        self.options.security.starts_with_tls() || self.options.security.concat
    }

    /// The key of the connection that takes I/O.
    fn psk_serial(&self) -> Option<u32> {
        self.live_association()?.psk.as_ref().map(Key::serial)
    }
}
