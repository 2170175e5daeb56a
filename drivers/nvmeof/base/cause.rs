// SPDX-License-Identifier: GPL-2.0

//! Why a connection could not be made or kept, in words and as an errno.

use core::fmt;
use kernel::{
    alloc::AllocError,
    prelude::*, //
};
use nvmeof_proto::{
    ana::AnaError,
    auth::AuthError,
    command::Reply,
    identify::{
        ControllerError,
        NamespaceError, //
    },
    options::{
        Errno,
        OptionError, //
    },
    rdma,
    status::ConnectFailure,
    tcp::{
        connection::Violation,
        tls, //
    },
};

/// The reason for a failure. Its text holds no bytes from a target or a user.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// The request to connect is malformed.
    Options(OptionError),
    /// The kernel failed to do what is named.
    System(&'static str, Error),
    /// As `System`, where fewer queues might have been possible.
    Shortage(&'static str, Error),
    /// What is named did not come in time.
    Timeout(&'static str),
    /// The target refused the Connect command of the queue with this ID.
    Refused(u16, ConnectFailure),
    /// The target failed the named command.
    Command(&'static str, Reply),
    /// Authentication failed.
    Authentication(AuthError),
    /// As `Authentication`, where another attempt may well succeed.
    Inconclusive(AuthError),
    /// Identify Controller describes something unusable.
    Controller(ControllerError),
    /// A namespace, or the list of them, is unusable.
    Namespace(NamespaceError),
    /// The ANA log is malformed.
    Ana(AnaError),
    /// The target broke the rules of NVMe/TCP.
    Tcp(Violation),
    /// The target sent a TLS record that ends the session.
    Tls(tls::Interruption),
    /// The target broke the rules of NVMe/RDMA.
    Rdma(rdma::Violation),
    /// An RDMA connection was turned down.
    Rejected(rdma::Rejection),
    /// The RDMA adapter failed a work request, for this reason.
    Adapter(&'static str),
    /// A namespace is well formed, but cannot be a disk.
    Unsupported(&'static str),
    /// A namespace disagrees with what another path or namespace has reported.
    Conflict(&'static str),
    /// A fatal signal ended a wait, as the text says.
    Killed(&'static str),
    /// The text says it all, and the errno goes with it.
    Other(&'static str, Error),
}

impl Cause {
    /// The host ended the connection itself.
    pub(crate) const CLOSED: Self = Self::Other("closed by the host", ECONNABORTED);

    /// An I/O command has been outstanding for `io_timeout`.
    pub(crate) const IO_TIMEOUT: Self = Self::Timeout("the reply to an I/O command");

    /// The target demands authentication, and the host has nothing to offer.
    pub(crate) const NO_SECRET: Self = Self::Other(
        "the target demands authentication, and no dhchap_secret was given",
        ENOKEY,
    );

    /// What a write to the fabrics device fails with.
    pub(crate) fn errno(&self) -> Error {
        match *self {
            Self::Options(error) => match error.errno() {
                Errno::Invalid => EINVAL,
                Errno::NoDevice => ENODEV,
                Errno::NoMemory => ENOMEM,
            },
            Self::System(_, error) | Self::Shortage(_, error) | Self::Other(_, error) => error,
            Self::Rejected(_) | Self::Adapter(_) | Self::Tls(_) => ECONNRESET,
            Self::Rdma(_) => EINVAL,
            Self::Unsupported(_) => EOPNOTSUPP,
            Self::Conflict(_) => EEXIST,
            Self::Killed(_) => EINTR,
            Self::Timeout(_) => ETIMEDOUT,
            Self::Authentication(error) | Self::Inconclusive(error) if error.is_rejection() => {
                EKEYREJECTED
            }
            Self::Authentication(_) | Self::Inconclusive(_) => EPROTO,
            Self::Refused(..) | Self::Command(..) => EIO,
            Self::Controller(_) | Self::Namespace(_) | Self::Ana(_) | Self::Tcp(_) => EINVAL,
        }
    }

    /// Whether the target set Do Not Retry (DNR).
    pub(crate) fn is_refusal(&self) -> bool {
        match self {
            // Connect for an I/O queue has DNR if its controller has gone, but a new one may stay.
            Self::Refused(queue, failure) => *queue == 0 && failure.status.dnr(),
            Self::Command(_, reply) => reply.status.dnr(),
            _ => false,
        }
    }

    /// Whether trying again is pointless.
    pub(crate) fn is_final(&self) -> bool {
        match self {
            Self::Refused(..) | Self::Command(..) => self.is_refusal(),
            Self::Inconclusive(_) => false,
            _ => [ENOKEY, EKEYREJECTED, EKEYREVOKED, EKEYEXPIRED].contains(&self.errno()),
        }
    }

    /// Whether a queue could not be made because one side has no room for it.
    pub(crate) fn is_shortage(&self) -> bool {
        match self {
            Self::Rejected(rejection) => rejection.is_shortage(),
            _ => matches!(self, Self::Shortage(..)),
        }
    }

    /// Whether the network has no way to the target, as opposed to a target that does not answer.
    pub(crate) fn is_unroutable(&self) -> bool {
        matches!(self, Self::System(_, error)
            if [ENETUNREACH, EHOSTUNREACH, EADDRNOTAVAIL, ENODEV].contains(error))
    }

    /// For `map_err`: the kernel failed to do `what`.
    pub(crate) fn system(what: &'static str) -> impl Fn(Error) -> Self {
        move |error| Self::System(what, error)
    }
}

impl From<AllocError> for Cause {
    fn from(_: AllocError) -> Self {
        Self::Other("out of memory", ENOMEM)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Options(error) => error.fmt(f),
            Self::System(what, error) | Self::Shortage(what, error) => {
                write!(f, "cannot {what}: {}", InWords(*error))
            }
            Self::Timeout(what) => write!(f, "timed out waiting for {what}"),
            Self::Refused(_, failure) => write!(f, "the target refused to connect: {failure}"),
            Self::Command(name, reply) => write!(f, "{name} failed: {reply}"),
            Self::Authentication(error) | Self::Inconclusive(error) => {
                write!(f, "authentication failed: {error}")
            }
            Self::Controller(error) => error.fmt(f),
            Self::Namespace(error) => error.fmt(f),
            Self::Ana(error) => error.fmt(f),
            Self::Tcp(violation @ Violation::Terminated(_)) => violation.fmt(f),
            Self::Tcp(violation) => write!(f, "protocol error: {violation}"),
            Self::Tls(interruption) => interruption.fmt(f),
            Self::Rdma(violation) => write!(f, "protocol error: {violation}"),
            Self::Rejected(rejection) => write!(f, "the RDMA connection was rejected: {rejection}"),
            Self::Adapter(reason) => write!(f, "the RDMA adapter reports: {reason}"),
            Self::Unsupported(text)
            | Self::Conflict(text)
            | Self::Killed(text)
            | Self::Other(text, _) => f.write_str(text),
        }
    }
}

/// Displays an errno, in words if it is one that networks give.
pub(crate) struct InWords(pub(crate) Error);

impl fmt::Display for InWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WORDS: [(Error, &str); 11] = [
            (EADDRINUSE, "address already in use"),
            (EADDRNOTAVAIL, "the source address is not local"),
            (ECONNREFUSED, "connection refused"),
            (ECONNRESET, "connection reset by the target"),
            (EHOSTUNREACH, "no route to the target"),
            (EINVAL, "invalid argument"),
            (ENETUNREACH, "network unreachable"),
            (ENODEV, "no such device"),
            (ENOMEM, "out of memory"),
            (EPIPE, "connection closed by the target"),
            (ETIMEDOUT, "timed out"),
        ];
        match WORDS.iter().find(|(error, _)| *error == self.0) {
            Some((_, words)) => f.write_str(words),
            None => write!(f, "error {:?}", self.0),
        }
    }
}
