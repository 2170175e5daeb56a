// SPDX-License-Identifier: GPL-2.0

//! The connect request that user space writes to `/dev/nvme-fabrics`.

mod error;
mod secret;
#[cfg(test)]
mod tests;

pub use error::{
    Errno,
    OptionError, //
};
pub use secret::{
    Secret,
    Secrets, //
};

use crate::{
    tcp::pdu::Digests,
    text::{
        until_nul,
        Nqn,
        Text,
        Uuid, //
    },
    value::{
        self,
        c_integer,
        Unit, //
    },
};
use core::ops::RangeInclusive;

/// Every option, in the form that reading the device lists after `instance=-1,cntlid=-1,`.
///
/// libnvme silently drops an option that is missing here, so a security option stays listed even
/// where the driver has to refuse it.
pub const SUPPORTED_OPTIONS: &str = "transport=%s,traddr=%s,trsvcid=%s,nqn=%s,queue_size=%d,\
    nr_io_queues=%d,reconnect_delay=%d,ctrl_loss_tmo=%d,keep_alive_tmo=%d,hostnqn=%s,\
    host_traddr=%s,host_iface=%s,hostid=%s,duplicate_connect,disable_sqflow,hdr_digest,\
    data_digest,nr_write_queues=%d,nr_poll_queues=%d,tos=%d,keyring=%d,tls_key=%d,\
    fast_io_fail_tmo=%d,discovery,dhchap_secret=%s,dhchap_ctrl_secret=%s,tls,concat";

/// The most bytes in a request.
pub const MAX_REQUEST: usize = 4096;

/// The keep-alive timeout, in seconds, of a controller that needs one and was given none.
pub const DEFAULT_KEEP_ALIVE: u32 = 5;

const INT_MAX: u32 = i32::MAX.unsigned_abs();

/// A numeric IPv4 or IPv6 address, perhaps with a scope, which the kernel has yet to parse.
pub type Address = Text<64>;

/// The fabric that a controller is reached over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// NVMe/TCP.
    Tcp,
    /// NVMe/RDMA.
    Rdma,
}

impl Transport {
    /// Returns the name used in options, sysfs and uevents.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Rdma => "rdma",
        }
    }
}

/// Who the host says it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    /// `hostnqn`.
    pub nqn: Nqn,
    /// `hostid`.
    pub id: Uuid,
}

impl Host {
    /// Returns the host whose NQN is derived from `id`.
    pub fn from_id(id: Uuid) -> Self {
        Self {
            nqn: Nqn::from_uuid(id),
            id,
        }
    }

    /// Returns whether the two share an NQN or an ID but not both, which would confuse a target.
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.nqn == other.nqn) != (self.id == other.id)
    }
}

/// The options that protect a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Security {
    /// The secret with which the host proves itself.
    pub dhchap_secret: Option<Secret>,
    /// The secret with which the controller proves itself.
    pub dhchap_ctrl_secret: Option<Secret>,
    /// Start TLS before anything else.
    pub tls: bool,
    /// Start TLS with a key that authentication generates.
    pub concat: bool,
    /// The serial number of the keyring to search.
    pub keyring: Option<u32>,
    /// The serial number of the pre-shared key.
    pub tls_key: Option<u32>,
}

impl Security {
    /// Returns whether any option asks for authentication.
    pub fn wants_authentication(&self) -> bool {
        self.dhchap_secret.is_some() || self.dhchap_ctrl_secret.is_some()
    }

    /// Returns whether every connection must begin with a TLS handshake. Naming a key asks for it.
    pub fn starts_with_tls(&self) -> bool {
        self.tls || self.tls_key.is_some()
    }

    /// Returns whether any option concerns TLS.
    pub fn mentions_tls(&self) -> bool {
        self.tls || self.concat || self.keyring.is_some() || self.tls_key.is_some()
    }
}

/// A checked connect request, with defaults filled in. Fields are named after their options, and
/// times are in seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectOptions {
    /// The fabric.
    pub transport: Transport,
    /// The subsystem.
    pub nqn: Nqn,
    /// The target's address.
    pub traddr: Address,
    /// The target's port, as it was written.
    pub trsvcid: Text<32>,
    /// The source address.
    pub host_traddr: Option<Address>,
    /// The network interface to use.
    pub host_iface: Option<Text<15>>,
    /// `hostnqn` and `hostid`.
    pub host: Host,
    /// Entries in each I/O queue.
    pub queue_size: u16,
    /// The most general I/O queues, which the driver caps at the online CPUs.
    pub nr_io_queues: u32,
    /// Further queues, for writes alone.
    pub nr_write_queues: u32,
    /// Further queues, for polled I/O.
    pub nr_poll_queues: u32,
    /// The keep-alive timeout, which fits 32 bits in milliseconds. 0, for none, needs `discovery`.
    pub keep_alive_tmo: u32,
    /// The longest pause between attempts to reconnect, above 0.
    pub reconnect_delay: u32,
    /// How long to go on reconnecting; `None` is for ever.
    pub ctrl_loss_tmo: Option<u32>,
    /// How long I/O waits for a reconnect; `None` is as long as it goes on.
    pub fast_io_fail_tmo: Option<u32>,
    /// The IP type of service; `None` is the transport's own.
    pub tos: Option<u8>,
    /// Connect even if [`ConnectOptions::duplicates`] says that a controller exists.
    pub duplicate_connect: bool,
    /// Turn submission queue flow control off.
    pub disable_sqflow: bool,
    /// The subsystem is a discovery subsystem, so there are no I/O queues.
    pub discovery: bool,
    /// `hdr_digest` and `data_digest`.
    pub digests: Digests,
    /// Authentication and encryption.
    pub security: Security,
}

impl ConnectOptions {
    /// Parses a request. What it leaves out of `hostnqn` and `hostid` comes from `default_host`.
    // The driver does not call this, and so the module does not get its large stack frame.
    #[inline]
    pub fn parse(request: &[u8], default_host: &Host) -> Result<Self, OptionError> {
        let (mut options, secrets) = Self::parse_apart(request, default_host)?;
        options.security.dhchap_secret = secrets.host.and_then(Secret::new);
        options.security.dhchap_ctrl_secret = secrets.controller.and_then(Secret::new);
        Ok(options)
    }

    /// As [`parse`](Self::parse), but leaves the secrets where they are, since every move of the
    /// options would leave a copy on the stack. The options hold empty ones in their place.
    pub fn parse_apart<'a>(
        request: &'a [u8],
        default_host: &Host,
    ) -> Result<(Self, Secrets<'a>), OptionError> {
        if request.len() > MAX_REQUEST {
            return Err(OptionError::RequestTooLong);
        }
        let mut options = Self::defaults(default_host);
        let mut secrets = Secrets::default();
        let mut has_transport = false;
        let mut after_secret = false;
        let tokens = until_nul(request).split(|byte| matches!(byte, b',' | b'\n'));
        for token in tokens.map(<[u8]>::trim_ascii).filter(|t| !t.is_empty()) {
            let token = Token::parse(token, after_secret)?;
            has_transport |= token.name == "transport";
            after_secret = token.name.ends_with("_secret");
            options.set(&token, &mut secrets)?;
        }
        let required = [
            ("transport", has_transport),
            ("nqn", options.nqn.0 != Text::EMPTY),
            ("traddr", options.traddr != Text::EMPTY),
        ];
        if let Some(name) = first(required.map(|(name, given)| (name, !given))) {
            return Err(OptionError::Missing(name));
        }
        options.security.dhchap_secret = secrets.host.map(|_| Secret::WITHHELD);
        options.security.dhchap_ctrl_secret = secrets.controller.map(|_| Secret::WITHHELD);
        options.check_combination()?;
        options.derive_the_rest();
        Ok((options, secrets))
    }

    /// Returns whether both requests join the same host to the same subsystem by the same route.
    pub fn duplicates(&self, other: &Self) -> bool {
        self.transport == other.transport
            && self.nqn == other.nqn
            && self.host == other.host
            && self.traddr == other.traddr
            && self.trsvcid == other.trsvcid
            && self.host_traddr == other.host_traddr
            && self.host_iface == other.host_iface
    }

    fn defaults(host: &Host) -> Self {
        Self {
            transport: Transport::Tcp,
            nqn: Nqn(Text::EMPTY),
            traddr: Text::EMPTY,
            trsvcid: Text::EMPTY,
            host_traddr: None,
            host_iface: None,
            host: *host,
            queue_size: 128,
            nr_io_queues: INT_MAX,
            nr_write_queues: 0,
            nr_poll_queues: 0,
            keep_alive_tmo: 0,
            reconnect_delay: 10,
            ctrl_loss_tmo: Some(600),
            fast_io_fail_tmo: None,
            tos: None,
            duplicate_connect: false,
            disable_sqflow: false,
            discovery: false,
            digests: Digests::NONE,
            security: Security::default(),
        }
    }

    fn set<'a>(&mut self, token: &Token<'a>, secrets: &mut Secrets<'a>) -> Result<(), OptionError> {
        let &Token { name, value } = token;
        let positive = || token.number(1..=INT_MAX);
        let nqn = || Nqn::new(value).ok_or(OptionError::TooLong(name, Nqn::MAX_LEN));
        let secret = || {
            let secret = Secret::is_plausible(value).then_some(value);
            secret.ok_or(OptionError::BadSecret(name))
        };
        match name {
            "transport" => {
                self.transport = match value {
                    b"tcp" => Transport::Tcp,
                    b"rdma" => Transport::Rdma,
                    _ => return Err(OptionError::UnknownTransport),
                }
            }
            "nqn" => self.nqn = nqn()?,
            "traddr" => self.traddr = token.text()?,
            "trsvcid" => self.trsvcid = token.number::<u16>(0..=65535).and(token.text())?,
            "host_traddr" => self.host_traddr = Some(token.text()?),
            "host_iface" => {
                self.host_iface = Some(Text::new(value).ok_or(OptionError::NoSuchInterface)?)
            }
            "hostnqn" => self.host.nqn = nqn()?,
            "hostid" => self.host.id = Uuid::parse(value).ok_or(OptionError::BadHostId)?,
            "queue_size" => self.queue_size = token.number(16..=1024)?,
            "nr_io_queues" => self.nr_io_queues = positive()?,
            "nr_write_queues" => self.nr_write_queues = positive()?,
            "nr_poll_queues" => self.nr_poll_queues = positive()?,
            "keep_alive_tmo" => self.keep_alive_tmo = token.seconds(0..=u32::MAX / 1000)?,
            "reconnect_delay" => self.reconnect_delay = token.seconds(1..=INT_MAX)?,
            "ctrl_loss_tmo" => self.ctrl_loss_tmo = token.time_limit()?,
            "fast_io_fail_tmo" => self.fast_io_fail_tmo = token.time_limit()?,
            "tos" => {
                let tos: u32 = token.number(0..=INT_MAX)?;
                self.tos = Some(tos.try_into().unwrap_or(u8::MAX));
            }
            "duplicate_connect" => self.duplicate_connect = true,
            "disable_sqflow" => self.disable_sqflow = true,
            "discovery" => self.discovery = true,
            "hdr_digest" => self.digests.header = true,
            "data_digest" => self.digests.data = true,
            "dhchap_secret" => secrets.host = Some(secret()?),
            "dhchap_ctrl_secret" => secrets.controller = Some(secret()?),
            "tls" => self.security.tls = true,
            "concat" => self.security.concat = true,
            "keyring" => self.security.keyring = Some(positive()?),
            "tls_key" => self.security.tls_key = Some(positive()?),
            _ => return Err(OptionError::Unknown(Text::new(name.as_bytes()))),
        }
        Ok(())
    }

    fn check_combination(&self) -> Result<(), OptionError> {
        let security = &self.security;
        let tls = [
            ("tls", security.tls),
            ("tls_key", security.tls_key.is_some()),
        ];
        let tcp_only = first(tls).or(first([
            ("host_iface", self.host_iface.is_some()),
            ("hdr_digest", self.digests.header),
            ("data_digest", self.digests.data),
            ("keyring", security.keyring.is_some()),
            ("concat", security.concat),
        ]));
        if let (Some(name), Transport::Rdma) = (tcp_only, self.transport) {
            return Err(OptionError::TcpOnly(name));
        }
        if let (Some(name), true) = (first(tls), security.concat) {
            return Err(OptionError::ConcatExcludes(name));
        }
        if security.concat && security.dhchap_secret.is_none() {
            return Err(OptionError::ConcatNeedsSecret);
        }
        Ok(())
    }

    /// Fills in what depends on other options, whatever order those came in.
    fn derive_the_rest(&mut self) {
        if self.trsvcid == Text::EMPTY {
            let port = match self.transport {
                Transport::Tcp => b"8009",
                Transport::Rdma => b"4420",
            };
            self.trsvcid = Text::new(port).unwrap_or(Text::EMPTY);
        }
        self.discovery |= self.nqn.is_discovery();
        if self.discovery {
            self.nr_io_queues = 0;
            self.nr_write_queues = 0;
            self.nr_poll_queues = 0;
            self.duplicate_connect = true;
        } else if self.keep_alive_tmo == 0 {
            self.keep_alive_tmo = DEFAULT_KEEP_ALIVE;
        }
    }
}

/// Returns the first name whose condition holds.
fn first<const N: usize>(candidates: [(&'static str, bool); N]) -> Option<&'static str> {
    candidates
        .into_iter()
        .find_map(|(name, holds)| holds.then_some(name))
}

/// A supported option, with a value exactly if it takes one.
struct Token<'a> {
    name: &'static str,
    value: &'a [u8],
}

impl<'a> Token<'a> {
    fn parse(token: &'a [u8], after_secret: bool) -> Result<Self, OptionError> {
        let mut halves = token.splitn(2, |&byte| byte == b'=');
        let (written, value) = (halves.next().unwrap_or(token), halves.next());
        let known = SUPPORTED_OPTIONS
            .split(',')
            .map(|pattern| pattern.split_once('=').unwrap_or((pattern, "")))
            .find(|(name, _)| name.as_bytes() == written);
        let Some((name, format)) = known else {
            // A secret without its name, or the second line of one, must not reach the log.
            let is_name = |byte: &u8| matches!(byte, b'a'..=b'z' | b'_' | b'-');
            let harmless = !after_secret && !written.is_empty() && written.iter().all(is_name);
            return Err(OptionError::Unknown(
                Text::new(written).filter(|_| harmless),
            ));
        };
        match (format, value) {
            ("", None) => Ok(Self { name, value: &[] }),
            ("", Some(_)) => Err(OptionError::TakesNoValue(name)),
            (_, None | Some([])) => Err(OptionError::NeedsValue(name)),
            (_, Some(value)) => Ok(Self { name, value }),
        }
    }

    fn text<const N: usize>(&self) -> Result<Text<N>, OptionError> {
        Text::new(self.value).ok_or(OptionError::TooLong(self.name, N))
    }

    fn number<T: TryFrom<u32>>(&self, range: RangeInclusive<u32>) -> Result<T, OptionError> {
        let number = c_integer(self.value).ok_or(OptionError::NotANumber(self.name))?;
        u32::try_from(number)
            .ok()
            .filter(|number| range.contains(number))
            .and_then(|number| number.try_into().ok())
            .ok_or(OptionError::OutOfRange(
                self.name,
                *range.start(),
                *range.end(),
            ))
    }

    fn time_limit(&self) -> Result<Option<u32>, OptionError> {
        match c_integer(self.value) {
            Some(..0) => Ok(None),
            _ if value::is_word(self.value, "off") => Ok(None),
            _ => self.seconds(0..=INT_MAX).map(Some),
        }
    }

    /// A number as in C, or a time that ends in its unit.
    fn seconds(&self, range: RangeInclusive<u32>) -> Result<u32, OptionError> {
        let has_unit = self.value.last().is_some_and(u8::is_ascii_alphabetic);
        match value::time(self.value, Unit::Seconds) {
            Ok(count) if has_unit && range.contains(&count) => Ok(count),
            Ok(_) if has_unit => Err(OptionError::OutOfRange(
                self.name,
                *range.start(),
                *range.end(),
            )),
            _ => self.number(range),
        }
    }
}
