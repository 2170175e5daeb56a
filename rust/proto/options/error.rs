// SPDX-License-Identifier: GPL-2.0

//! Why a connect request is refused.

use super::MAX_REQUEST;
use crate::text::Text;
use core::fmt;

/// Why a request was refused. It names the option and never holds a value, which may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionError {
    /// The request exceeds [`MAX_REQUEST`].
    RequestTooLong,
    /// The option is not supported. Its name is given if that cannot be part of a secret.
    Unknown(Option<Text<24>>),
    /// A required option is absent.
    Missing(&'static str),
    /// The option came without a value.
    NeedsValue(&'static str),
    /// A flag came with a value.
    TakesNoValue(&'static str),
    /// The value is not an integer.
    NotANumber(&'static str),
    /// The value lies outside these inclusive bounds.
    OutOfRange(&'static str, u32, u32),
    /// The value has more than this many bytes.
    TooLong(&'static str, usize),
    /// The transport is not one of ours.
    UnknownTransport,
    /// `host_iface` is too long to name an interface.
    NoSuchInterface,
    /// `hostid` is not a UUID.
    BadHostId,
    /// The value does not look like a secret.
    BadSecret(&'static str),
    /// The option does not apply to RDMA.
    TcpOnly(&'static str),
    /// The option cannot be combined with `concat`.
    ConcatExcludes(&'static str),
    /// `concat` came without `dhchap_secret`.
    ConcatNeedsSecret,
}

/// The error numbers that a refused request gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    /// `EINVAL`.
    Invalid,
    /// `ENODEV`.
    NoDevice,
    /// `ENOMEM`.
    NoMemory,
}

impl OptionError {
    /// Returns what the write fails with.
    pub const fn errno(&self) -> Errno {
        match self {
            Self::RequestTooLong => Errno::NoMemory,
            Self::NoSuchInterface => Errno::NoDevice,
            _ => Errno::Invalid,
        }
    }
}

impl fmt::Display for OptionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RequestTooLong => write!(f, "the request is longer than {MAX_REQUEST} bytes"),
            Self::Unknown(Some(name)) => write!(f, "unknown option '{name}'"),
            Self::Unknown(None) => f.write_str(
                "unknown option, not shown as it may be a secret; options are name=value, \
                 separated by commas",
            ),
            Self::Missing(name) => write!(f, "option '{name}' is required"),
            Self::NeedsValue(name) => write!(f, "option '{name}' needs a value"),
            Self::TakesNoValue(name) => write!(f, "option '{name}' takes no value"),
            Self::NotANumber(name) => write!(
                f,
                "option '{name}' must be a whole number (a leading 0 means octal); only a time may have a \
                 unit, and must be whole seconds"
            ),
            Self::OutOfRange(name, min, max) => {
                write!(f, "option '{name}' must be between {min} and {max}")
            }
            Self::TooLong(name, max) => write!(f, "option '{name}' is longer than {max} bytes"),
            Self::UnknownTransport => f.write_str("option 'transport' must be tcp or rdma"),
            Self::NoSuchInterface => {
                f.write_str("option 'host_iface' is too long to name an interface")
            }
            Self::BadHostId => f.write_str("option 'hostid' must be a UUID with dashes"),
            Self::BadSecret(name) => write!(
                f,
                "option '{name}' must be a secret of the form DHHC-1:<hash>:<base64>:"
            ),
            Self::TcpOnly(name) => write!(f, "option '{name}' applies only to TCP"),
            Self::ConcatExcludes(name) => {
                write!(f, "options 'concat' and '{name}' exclude each other")
            }
            Self::ConcatNeedsSecret => f.write_str("option 'concat' needs 'dhchap_secret'"),
        }
    }
}
