// SPDX-License-Identifier: GPL-2.0

//! A controller's DH-HMAC-CHAP secrets.

use crate::base::{
    now,
    Cause, //
};
use core::{
    mem,
    time::Duration, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    nvme::auth::{
        DiffieHellman,
        Secret, //
    },
    secret::Wiped, //
};
use nvmeof_proto::{
    auth::Role,
    options::{
        self,
        OptionError,
        Secrets, //
    },
    time::Instant, //
};

/// One secret, as it was written and decoded.
pub(crate) struct Credential {
    text: Wiped,
    pub(super) secret: Secret,
}

impl Credential {
    pub(crate) fn new(role: Role, text: &[u8]) -> Result<Arc<Self>, Cause> {
        let (name, mistyped) = match role {
            Role::Host => ("dhchap_secret", "dhchap_secret fails its checksum"),
            Role::Controller => (
                "dhchap_ctrl_secret",
                "dhchap_ctrl_secret fails its checksum",
            ),
        };
        let malformed = Cause::Options(OptionError::BadSecret(name));
        if !options::Secret::is_plausible(text) {
            return Err(malformed);
        }
        let secret = Secret::parse(text).map_err(|error| match error {
            EKEYREJECTED => Cause::Other(mistyped, error),
            EINVAL => malformed,
            _ => Cause::System("decode a secret", error),
        })?;
        let text = Wiped::copy_of(text)?;
        Ok(Arc::new(Self { text, secret }, GFP_KERNEL)?)
    }

    /// The secret as it was written.
    pub(crate) fn text(&self) -> &[u8] {
        &self.text
    }
}

/// The secrets at one time. A controller's secret can be replaced, but not added or removed.
#[derive(Clone)]
pub(super) struct SecretPair {
    pub(super) host: Arc<Credential>,
    pub(super) controller: Option<Arc<Credential>>,
}

impl SecretPair {
    fn of(&mut self, role: Role) -> Option<&mut Arc<Credential>> {
        match role {
            Role::Host => Some(&mut self.host),
            Role::Controller => self.controller.as_mut(),
        }
    }
}

struct State {
    keys: SecretPair,
    changes: u64,
    /// Until then the user may still be changing the other secret, or those of the target.
    unsettled_until: Instant,
    /// How many transactions in a row have ended with the connection instead of a verdict.
    hang_ups: u8,
}

#[pin_data]
pub(crate) struct Credentials {
    /// Loaded by the task that connects, since a reconnect cannot wait for modprobe.
    diffie_hellman: Result<DiffieHellman>,
    #[pin]
    state: SpinLock<State>,
}

impl Credentials {
    /// Decodes the secrets of a request, if it has any.
    pub(super) fn new(secrets: Secrets<'_>) -> Result<Option<Pin<KBox<Self>>>, Cause> {
        let decode =
            |role, text: Option<_>| text.map(|text| Credential::new(role, text)).transpose();
        let controller = decode(Role::Controller, secrets.controller)?;
        let keys = match (decode(Role::Host, secrets.host)?, controller) {
            (Some(host), controller) => SecretPair { host, controller },
            (None, None) => return Ok(None),
            (None, Some(_)) => {
                return Err(Cause::Other(
                    "dhchap_ctrl_secret needs dhchap_secret",
                    ENOKEY,
                ))
            }
        };
        let init = pin_init!(Self {
            diffie_hellman: DiffieHellman::load(),
            state <- new_spinlock!(State {
                keys,
                changes: 0,
                unsettled_until: Instant::default(),
                hang_ups: 0,
            }),
        });
        let credentials = KBox::pin_init(init, GFP_KERNEL);
        credentials
            .map(Some)
            .map_err(Cause::system("keep the secrets"))
    }

    pub(super) fn keys(&self) -> SecretPair {
        self.state.lock().keys.clone()
    }

    pub(crate) fn get(&self, role: Role) -> Option<Arc<Credential>> {
        self.state.lock().keys.of(role).cloned()
    }

    /// Replaces a secret. For `grace` a rejection is not final, as the target's may change next.
    pub(crate) fn replace(&self, role: Role, mut key: Arc<Credential>, grace: Duration) -> Result {
        {
            let mut state = self.state.lock();
            mem::swap(state.keys.of(role).ok_or(EINVAL)?, &mut key);
            state.changes += 1;
            (state.unsettled_until, state.hang_ups) = (now() + grace, 0);
        }
        drop(key);
        Ok(())
    }

    /// How many times a secret has been replaced.
    pub(crate) fn changes(&self) -> u64 {
        self.state.lock().changes
    }

    /// Whether the controller has to prove itself.
    pub(super) fn is_mutual(&self) -> bool {
        self.state.lock().keys.controller.is_some()
    }

    pub(super) fn diffie_hellman(&self) -> Result<&DiffieHellman, Cause> {
        let loaded = self.diffie_hellman.as_ref();
        loaded.map_err(|error| Cause::System("load the module dh_generic", *error))
    }

    /// Notes whether the target hung up in place of a verdict, and gives the length of the streak.
    pub(super) fn count_hang_ups(&self, hung_up: bool) -> u8 {
        let mut state = self.state.lock();
        state.hang_ups = if hung_up {
            state.hang_ups.saturating_add(1)
        } else {
            0
        };
        state.hang_ups
    }

    /// Keeps a rejection from ending the controller while its secrets are being changed.
    pub(crate) fn excuse(&self, cause: Cause) -> Cause {
        match cause {
            Cause::Authentication(error) if now() < self.state.lock().unsettled_until => {
                Cause::Inconclusive(error)
            }
            _ => cause,
        }
    }
}
