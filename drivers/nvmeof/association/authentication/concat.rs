// SPDX-License-Identifier: GPL-2.0

//! Secure concatenation: authenticating in the clear, to generate the key for TLS.

use super::transaction::Exchange;
use crate::{
    association::{
        credentials::Credentials,
        queues::ADMIN,
        Association, //
    },
    base::Cause, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::nvme::keys::Key;
use nvmeof_proto::auth::Purpose;

impl Association {
    /// Connects the admin queue without TLS, and puts the key that authentication generates in the
    /// keyring. The association is of no other use.
    pub(crate) fn generate_key(self: &Arc<Self>, credentials: &Credentials) -> Result<Key, Cause> {
        let connected = self.connect_admin_queue()?;
        if !connected.needs_authentication {
            return Err(Cause::Other(
                "the target does not ask for authentication, and concat needs it",
                ENOKEY,
            ));
        }
        let exchange = |purpose| Exchange::new(self, credentials, ADMIN, purpose);
        // nvmet generates no key in a transaction in which it proves itself. But it keeps its
        // Diffie-Hellman value, and a proof for that value holds for any key made from it.
        let prepares = credentials.is_mutual() && !connected.needs_secure_channel;
        let proof = prepares.then(|| exchange(Purpose::PrepareKey).run());
        let proof = proof.transpose()?;
        let session = exchange(Purpose::GenerateKey).after(proof.as_ref()).run()?;

        let options = &self.config.options;
        let (host, subsystem) = (options.host.nqn.as_bytes(), options.nqn.as_bytes());
        let generate = || {
            let key = session.key.as_ref().ok_or(ENOKEY)?;
            let [first, second] = &session.challenges;
            let (psk, digest) = key.tls_psk([first, second], host, subsystem)?;
            let (keyring, hash) = (self.config.keys.keyring(), session.hash as u8);
            Key::generate_psk(keyring, host, subsystem, hash, &psk, &digest)
        };
        generate().map_err(Cause::system("generate a key for TLS"))
    }
}
