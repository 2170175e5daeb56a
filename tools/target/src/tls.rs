// SPDX-License-Identifier: GPL-2.0

//! What a port needs to serve TLS 1.3: its pre-shared keys.

mod configured;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock};

use nvmeof_psk::{Psk, Suite};
use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslContext};

use crate::sync::Shared;
use crate::Queue;
use configured::ConfiguredKey;

/// The queue that a TLS connection belongs to.
static QUEUE: LazyLock<Index<Ssl, Queue>> =
    LazyLock::new(|| Ssl::new_ex_index().expect("OpenSSL is out of memory"));

/// The TLS settings of a TCP port; see [`Target::add_tls_port`](crate::Target::add_tls_port).
#[derive(Clone, Default)]
pub struct TlsConfig {
    /// The keys that hosts may use. Default: none yet.
    pub keys: TlsKeys,
    /// Whether a host may connect without TLS too. Default: no.
    pub optional: bool,
}

/// A handle to a set of pre-shared keys. A change applies to the handshakes that follow it.
#[derive(Clone, Default)]
pub struct TlsKeys(Arc<Shared<KeySet>>);

#[derive(Default)]
struct KeySet {
    derived: HashMap<String, Vec<u8>>,
    configured: Vec<ConfiguredKey>,
}

/// A record without data, for [`Queue::send_tls`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsRecord {
    /// A session ticket, which a host should ignore.
    Ticket,
    /// A key update. What follows is encrypted with the new key.
    KeyUpdate,
    /// The alert that closes the session. The TCP connection stays until something is to be sent.
    CloseNotify,
    /// A record that fails authentication.
    Forged,
}

impl TlsKeys {
    /// Adds a configured key, such as `NVMeTLSkey-1:01:...:` from `nvme gen-tls-key`, for any host
    /// and subsystem. The PSK is derived from it and from the identity that a host offers.
    pub fn configure(&self, key: &str) -> io::Result<()> {
        let key = ConfiguredKey::parse(key)?;
        self.0.lock().configured.push(key);
        Ok(())
    }

    /// Adds a PSK as the kernel's keyring has it, under an identity such as `NVMe1R01 HOST SUBSYSTEM
    /// DIGEST`.
    pub fn insert(&self, identity: &str, psk: &[u8]) {
        self.0.lock().derived.insert(identity.into(), psk.into());
    }

    /// Adds the PSKs that `nvme tls-key --export` has listed: an identity and a key on each line.
    pub fn import(&self, list: &str) -> io::Result<()> {
        let lines = (1..).zip(list.lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let wrong = |cause: &str| crate::invalid(format!("line {number}: {cause}"));
            let (identity, key) = (line.rsplit_once(' '))
                .filter(|(identity, _)| Identity::parse(identity).is_some())
                .ok_or_else(|| wrong("expected a PSK identity and a key"))?;
            let key = ConfiguredKey::parse(key).map_err(|error| wrong(&error.to_string()))?;
            self.insert(identity, key.secret());
        }
        Ok(())
    }

    /// Removes what [`TlsKeys::insert`] has added, and returns whether it was there.
    pub fn remove(&self, identity: &str) -> bool {
        self.0.lock().derived.remove(identity).is_some()
    }

    /// Removes every key.
    pub fn clear(&self) {
        *self.0.lock() = KeySet::default();
    }

    fn find(&self, text: &str) -> Option<Psk> {
        let (identity, set) = (Identity::parse(text)?, self.0.lock());
        let derive = || set.configured.iter().find_map(|key| key.derive(&identity));
        Some(Psk {
            identity: text.into(),
            secret: set.derived.get(text).cloned().or_else(derive)?,
            suite: identity.suite,
        })
    }
}

/// The name of a PSK: `NVMe<version><R or G><hash> HOST SUBSYSTEM`, and from version 1 a digest.
struct Identity<'a> {
    text: &'a str,
    is_retained: bool,
    suite: Suite,
    host: &'a str,
    subsystem: &'a str,
    digest: Option<&'a str>,
}

impl<'a> Identity<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let words: Vec<_> = text.strip_prefix("NVMe")?.split(' ').collect();
        let (&[version, kind @ (b'R' | b'G'), b'0', hash], &[_, host, subsystem, ref rest @ ..]) =
            (words.first()?.as_bytes(), &words[..])
        else {
            return None;
        };
        Some(Self {
            text,
            is_retained: kind == b'R',
            suite: match hash {
                b'1' => Suite::Sha256,
                b'2' => Suite::Sha384,
                _ => return None,
            },
            host,
            subsystem,
            digest: match (version, rest) {
                (b'0', []) => None,
                (b'1', [digest]) => Some(digest),
                _ => return None,
            },
        })
    }
}

/// The TLS side of a port.
pub(crate) struct Service {
    pub(crate) config: TlsConfig,
    context: SslContext,
}

impl Service {
    pub(crate) fn new(config: TlsConfig) -> io::Result<Self> {
        let keys = config.keys.clone();
        let context = nvmeof_psk::server(move |ssl, identity| {
            let (queue, identity) = (ssl.ex_data(*QUEUE)?, std::str::from_utf8(identity).ok()?);
            queue.tls().offered.lock().replace(identity.into());
            let psk = keys.find(identity);
            if psk.is_none() {
                let core = queue.port().core();
                core.log(format_args!("{queue}: no TLS key for {identity:?}"));
            }
            psk
        })?;
        Ok(Self { config, context })
    }

    pub(crate) fn accept(&self, queue: &Queue) -> io::Result<Ssl> {
        let mut ssl = Ssl::new(&self.context)?;
        ssl.set_ex_data(*QUEUE, queue.clone());
        ssl.set_accept_state();
        Ok(ssl)
    }
}

/// What other threads share with the TLS side of a connection.
#[derive(Default)]
pub(crate) struct Exchange {
    offered: Shared<Option<String>>,
    pub(crate) unsent: Shared<Vec<TlsRecord>>,
}

impl Queue {
    /// Returns the PSK identity that the host has offered. Once [`Queue::hello`] has come, it is
    /// that of the key which protects the connection.
    pub fn tls_identity(&self) -> Option<String> {
        self.tls().offered.lock().clone()
    }

    /// Sends a TLS record after the bytes that are ready to go. Does nothing without TLS.
    pub fn send_tls(&self, record: TlsRecord) {
        self.tls().unsent.lock().push(record);
        self.bell().ring();
    }
}
