// SPDX-License-Identifier: GPL-2.0

//! A controller's DH-HMAC-CHAP secrets, and the files through which they are changed.

use super::Controller;
use crate::{
    attributes::show_or,
    cause::Cause,
    now, //
};
use core::fmt::Write;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    },
};
use kernel_ext::{
    memalloc::with_noio,
    nvme::auth::{
        DiffieHellman,
        Secret, //
    },
    secret::Wiped,
    sysfs::Attribute, //
};
use nvmeof_proto::{
    auth::Role,
    options::{
        self,
        OptionError,
        Secrets, //
    },
    text::Escaped,
    time::Instant, //
};

pub(super) const ATTRIBUTES: &[Attribute<Controller>] = &[
    Attribute::secret(
        c"dhchap_secret",
        |c, out| c.show_secret(Role::Host, out),
        |c, text| c.change_secret(Role::Host, text),
    ),
    Attribute::secret(
        c"dhchap_ctrl_secret",
        |c, out| c.show_secret(Role::Controller, out),
        |c, text| c.change_secret(Role::Controller, text),
    ),
];

/// One secret, as it was written and decoded.
pub(crate) struct Credential {
    text: Wiped,
    pub(crate) secret: Secret,
}

impl Credential {
    fn new(role: Role, text: &[u8]) -> Result<Arc<Self>, Cause> {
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
}

/// The secrets at one time. A controller's secret can be replaced, but not added or removed.
#[derive(Clone)]
pub(crate) struct SecretPair {
    pub(crate) host: Arc<Credential>,
    pub(crate) controller: Option<Arc<Credential>>,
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

    pub(crate) fn keys(&self) -> SecretPair {
        self.state.lock().keys.clone()
    }

    /// How many times a secret has been replaced.
    pub(super) fn changes(&self) -> u64 {
        self.state.lock().changes
    }

    /// Whether the controller has to prove itself.
    pub(crate) fn is_mutual(&self) -> bool {
        self.state.lock().keys.controller.is_some()
    }

    pub(crate) fn diffie_hellman(&self) -> Result<&DiffieHellman, Cause> {
        let loaded = self.diffie_hellman.as_ref();
        loaded.map_err(|error| Cause::System("load the module dh_generic", *error))
    }

    /// Notes whether the target hung up in place of a verdict, and gives the length of the streak.
    pub(crate) fn count_hang_ups(&self, hung_up: bool) -> u8 {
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

impl Controller {
    fn show_secret(&self, role: Role, out: &mut dyn Write) -> Result {
        let mut keys = self.credentials.as_deref().map(Credentials::keys);
        let key = keys.as_mut().and_then(|keys| keys.of(role));
        show_or(out, key.map(|key| Escaped(&key.text)), "none")
    }

    /// Replaces a secret, and returns when the connection has tried it. The secret stays even if it
    /// was rejected, since the target's may change next.
    fn change_secret(self: &Arc<Self>, role: Role, text: &[u8]) -> Result {
        let credentials = self.credentials.as_deref().ok_or(EINVAL)?;
        let mut key = Credential::new(role, text.trim_ascii()).map_err(|cause| {
            log_limited!(pr_warn, self, "secret not changed: {cause}");
            cause.errno()
        })?;
        let patience = self.inner.lock().lifecycle.timeouts.reconnect_delay;
        {
            let mut state = credentials.state.lock();
            core::mem::swap(state.keys.of(role).ok_or(EINVAL)?, &mut key);
            state.changes += 1;
            (state.unsettled_until, state.hang_ups) = (now() + patience, 0);
        }
        drop(key);
        if self.options.security.concat {
            // The key for TLS came from the old secret. The outcome is in the log, as it is below.
            let _ = self.reset();
        } else if let Some(association) = self.live_association() {
            with_noio(|| association.reauthenticate(credentials));
        }
        Ok(())
    }
}
