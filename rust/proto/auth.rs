// SPDX-License-Identifier: GPL-2.0

//! The messages of DH-HMAC-CHAP, as the host sees them (Base Specification 2.2, section 8.3.4). The
//! caller does the cryptography.
//!
//! The host sends [`Transaction::negotiate`], receives a [`Challenge`], sends
//! [`Transaction::reply`] and receives the [`Transaction::verdict`]. If the controller had to prove
//! itself too, [`Transaction::success`] ends the exchange. [`Transaction::failure`] ends it early.

mod error;
#[cfg(test)]
mod tests;

pub use error::{
    AuthError,
    Explanation, //
};

use crate::{
    command::Command,
    opcode::{
        self,
        fabrics, //
    },
    text::Nqn,
};
use zerocopy::{
    little_endian::{
        U16,
        U32, //
    },
    FromBytes,
    FromZeros, //
};

/// Room for any message of a controller. The longest has 1,104 bytes.
pub const RECEIVE_SIZE: u32 = 4096;

/// Dword 10 of both commands: the security protocol of DH-HMAC-CHAP, and its two parameters.
const PROTOCOL: u32 = 0xe901_0100;

/// The type and the identifier with which each message begins.
mod kind {
    pub(super) const NEGOTIATE: [u8; 2] = [0, 0x00];
    pub(super) const FAILURE2: [u8; 2] = [0, 0xf0];
    pub(super) const FAILURE1: [u8; 2] = [0, 0xf1];
    pub(super) const CHALLENGE: [u8; 2] = [1, 1];
    pub(super) const REPLY: [u8; 2] = [1, 2];
    pub(super) const SUCCESS1: [u8; 2] = [1, 3];
    pub(super) const SUCCESS2: [u8; 2] = [1, 4];
}

/// Returns the Authentication Send command for a message of `length` bytes.
pub fn send_command(length: u32) -> Command {
    command(fabrics::AUTH_SEND, length)
}

/// Returns the Authentication Receive command for [`RECEIVE_SIZE`] bytes.
pub fn receive_command() -> Command {
    command(fabrics::AUTH_RECEIVE, RECEIVE_SIZE)
}

fn command(command_type: u8, length: u32) -> Command {
    Command {
        cdw10: PROTOCOL.into(),
        cdw11: length.into(),
        ..Command::new(opcode::FABRICS, command_type.into())
    }
}

/// A hash function, with its identifier on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the standards'")]
pub enum Hash {
    Sha256 = 1,
    Sha384 = 2,
    Sha512 = 3,
}

impl Hash {
    /// Returns the bytes in a digest, and so in a challenge and in a response.
    pub const fn size(self) -> u8 {
        match self {
            Self::Sha256 => 32,
            Self::Sha384 => 48,
            Self::Sha512 => 64,
        }
    }

    /// Returns the name by which targets are configured.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "hmac(sha256)",
            Self::Sha384 => "hmac(sha384)",
            Self::Sha512 => "hmac(sha512)",
        }
    }
}

/// A Diffie-Hellman group of RFC 7919, or none, with its identifier on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the standards'")]
pub enum Group {
    Null = 0,
    Ffdhe2048 = 1,
    Ffdhe3072 = 2,
    Ffdhe4096 = 3,
    Ffdhe6144 = 4,
    Ffdhe8192 = 5,
}

impl Group {
    /// Returns the bytes in the group's prime.
    pub const fn size(self) -> u16 {
        match self {
            Self::Null => 0,
            Self::Ffdhe2048 => 256,
            Self::Ffdhe3072 => 384,
            Self::Ffdhe4096 => 512,
            Self::Ffdhe6144 => 768,
            Self::Ffdhe8192 => 1024,
        }
    }

    /// Returns the name by which targets are configured.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Ffdhe2048 => "ffdhe2048",
            Self::Ffdhe3072 => "ffdhe3072",
            Self::Ffdhe4096 => "ffdhe4096",
            Self::Ffdhe6144 => "ffdhe6144",
            Self::Ffdhe8192 => "ffdhe8192",
        }
    }

    /// Returns whether a peer may use the big-endian `value`. With 0, 1 or p - 1 anybody would know
    /// the session key, and the kernel looks for those only in FIPS mode.
    fn admits(self, value: &[u8]) -> bool {
        let size = usize::from(self.size());
        let Some((last, leading)) = value.split_last() else {
            return self == Self::Null;
        };
        let is_trivial = *last <= 1 && leading.iter().all(|byte| *byte == 0);
        // Each prime begins with 64 ones, and an honest value does so once in 2^64 times.
        let is_near_prime = value.len() == size && value.starts_with(&[0xff; 8]);
        value.len() <= size && !is_trivial && !is_near_prime
    }
}

/// What a transaction is for, which decides what the host offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Authentication alone, with any hash and group.
    Authenticate,
    /// Authentication alone, with a hash and a group that would do for [`Purpose::GenerateKey`].
    PrepareKey,
    /// Authentication that leaves both sides with a new key for TLS (secure concatenation).
    GenerateKey,
}

impl Purpose {
    /// Returns the hashes offered. TLS has no cipher suite with SHA-512.
    pub const fn hashes(self) -> &'static [Hash] {
        match self {
            Self::Authenticate => &[Hash::Sha256, Hash::Sha384, Hash::Sha512],
            Self::PrepareKey | Self::GenerateKey => &[Hash::Sha256, Hash::Sha384],
        }
    }

    /// Returns the groups offered. Without one, a key would be known to whoever listens.
    pub const fn groups(self) -> &'static [Group] {
        use Group::*;
        // Null is last, for the targets that take the first offer.
        let all @ [real @ .., _null] =
            &[Ffdhe2048, Ffdhe3072, Ffdhe4096, Ffdhe6144, Ffdhe8192, Null];
        match self {
            Self::Authenticate => all,
            Self::PrepareKey | Self::GenerateKey => real,
        }
    }

    /// The SC_C field.
    const fn concatenation(self) -> u8 {
        match self {
            Self::Authenticate | Self::PrepareKey => 0,
            Self::GenerateKey => 2,
        }
    }
}

wire_struct! {
    /// What every message begins with.
    pub struct Header[6] {
        kind: [u8; 2],
        reserved: [u8; 2],
        transaction: U16,
    }
}

wire_struct! {
    /// AUTH_Negotiate, the host's first message, with its one protocol descriptor.
    pub struct Negotiate[72] {
        header: Header,
        concatenation: u8,
        descriptors: u8,
        protocol: u8,
        reserved: u8,
        hash_count: u8,
        group_count: u8,
        hashes: [u8; 30],
        groups: [u8; 30],
    }
}

wire_struct! {
    /// The fixed part of DH-HMAC-CHAP_Challenge, _Reply, _Success1 and _Success2.
    pub struct Preamble[16] {
        header: Header,
        hash_size: u8,
        reserved: u8,
        /// The hash in a challenge. Elsewhere, bit 0 says that the optional value is valid.
        hash_or_valid: u8,
        group: u8,
        public_size: U16,
        sequence: U32,
    }
}

wire_struct! {
    /// AUTH_Failure1 or AUTH_Failure2, with which either side gives up.
    pub struct Failure[8] {
        header: Header,
        reason: u8,
        explanation: u8,
    }
}

/// A controller's challenge, which fits what the host offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Challenge<'a> {
    /// The hash that the controller chose.
    pub hash: Hash,
    /// The group that it chose.
    pub group: Group,
    /// Its sequence number.
    pub sequence: u32,
    /// The random value, as long as a digest.
    pub value: &'a [u8],
    /// Its Diffie-Hellman value, empty exactly for [`Group::Null`].
    pub public: &'a [u8],
}

/// What the host's own challenge asks of the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// Nothing.
    None,
    /// No response: the value only goes into the generated key.
    KeyOnly,
    /// A response, for this sequence number, which is not 0.
    Proof(u32),
}

/// Who gives a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The host.
    Host,
    /// The controller.
    Controller,
}

/// What the HMAC of a response covers after the challenge.
pub struct Context<'a> {
    numbers: [u8; 7],
    label: &'static [u8],
    names: [&'a Nqn; 2],
}

impl Context<'_> {
    /// Returns the name of the side that responds, with which its secret is transformed.
    pub fn prover(&self) -> &Nqn {
        self.names[0]
    }

    /// Returns the bytes, in pieces.
    pub fn parts(&self) -> [&[u8]; 5] {
        let [prover, verifier] = self.names.map(Nqn::as_bytes);
        [&self.numbers, self.label, prover, b"\0", verifier]
    }
}

/// One exchange on one queue.
#[derive(Clone, Copy, Debug)]
pub struct Transaction {
    /// The transaction identifier (T_ID), which each message repeats.
    pub id: u16,
    /// What it is for.
    pub purpose: Purpose,
}

impl Transaction {
    fn header(&self, kind: [u8; 2]) -> Header {
        Header {
            kind,
            reserved: [0; 2],
            transaction: self.id.into(),
        }
    }

    /// Returns AUTH_Negotiate, which begins the exchange.
    pub fn negotiate(&self) -> Negotiate {
        let mut message = Negotiate {
            header: self.header(kind::NEGOTIATE),
            concatenation: self.purpose.concatenation(),
            descriptors: 1,
            protocol: 1,
            ..Negotiate::new_zeroed()
        };
        for (field, hash) in message.hashes.iter_mut().zip(self.purpose.hashes()) {
            *field = *hash as u8;
            message.hash_count += 1;
        }
        for (field, group) in message.groups.iter_mut().zip(self.purpose.groups()) {
            *field = *group as u8;
            message.group_count += 1;
        }
        message
    }

    /// Checks that `message` is the `expected` one of this transaction, and splits it.
    fn open<'a>(
        &self,
        message: &'a [u8],
        expected: [u8; 2],
    ) -> Result<(&'a Preamble, &'a [u8]), AuthError> {
        let (start, _) = Failure::ref_from_prefix(message).map_err(|_| AuthError::Truncated)?;
        if start.header.kind == kind::FAILURE1 {
            Err(AuthError::Refused(Explanation(start.explanation)))
        } else if start.header.kind != expected {
            Err(AuthError::UnexpectedMessage(start.header.kind))
        } else if start.header.transaction != self.id {
            Err(AuthError::OtherTransaction)
        } else {
            Preamble::ref_from_prefix(message).map_err(|_| AuthError::Truncated)
        }
    }

    /// Parses DH-HMAC-CHAP_Challenge.
    pub fn challenge<'a>(&self, message: &'a [u8]) -> Result<Challenge<'a>, AuthError> {
        let (fixed, rest) = self.open(message, kind::CHALLENGE)?;
        let mut hashes = self.purpose.hashes().iter().copied();
        let hash = hashes.find(|hash| *hash as u8 == fixed.hash_or_valid);
        let hash = hash.ok_or(AuthError::HashNotOffered(fixed.hash_or_valid))?;
        if fixed.hash_size != hash.size() {
            return Err(AuthError::ChallengeSize(fixed.hash_size));
        }
        let mut groups = self.purpose.groups().iter().copied();
        let group = groups.find(|group| *group as u8 == fixed.group);
        let group = group.ok_or(AuthError::GroupNotOffered(fixed.group))?;

        let (value, rest) = rest
            .split_at_checked(hash.size().into())
            .ok_or(AuthError::Truncated)?;
        let public = rest.get(..fixed.public_size.get().into());
        let public = public.ok_or(AuthError::Truncated)?;
        if !group.admits(public) {
            return Err(AuthError::UnsafePublicValue);
        }
        Ok(Challenge {
            hash,
            group,
            sequence: fixed.sequence.get(),
            value,
            public,
        })
    }

    /// Returns the start of the host's reply. Its response, its own challenge (zeros for
    /// [`Demand::None`]) and its Diffie-Hellman value follow, at the sizes of the hash and group.
    pub fn reply(&self, challenge: &Challenge<'_>, demand: Demand) -> Preamble {
        Preamble {
            header: self.header(kind::REPLY),
            hash_size: challenge.hash.size(),
            hash_or_valid: (demand != Demand::None).into(),
            public_size: challenge.group.size().into(),
            sequence: match demand {
                Demand::None | Demand::KeyOnly => U32::ZERO,
                Demand::Proof(sequence) => sequence.into(),
            },
            ..Preamble::new_zeroed()
        }
    }

    /// Parses DH-HMAC-CHAP_Success1. Gives the controller's response, which the caller must check,
    /// exactly if `demand` was for one.
    pub fn verdict<'a>(
        &self,
        message: &'a [u8],
        hash: Hash,
        demand: Demand,
    ) -> Result<Option<&'a [u8]>, AuthError> {
        let (fixed, rest) = self.open(message, kind::SUCCESS1)?;
        if fixed.hash_size != hash.size() {
            return Err(AuthError::ResponseSize(fixed.hash_size));
        }
        match demand {
            Demand::None | Demand::KeyOnly => Ok(None),
            Demand::Proof(_) if fixed.hash_or_valid & 1 == 0 => Err(AuthError::NoProof),
            Demand::Proof(_) => {
                let response = rest.get(..hash.size().into());
                response.map(Some).ok_or(AuthError::Truncated)
            }
        }
    }

    /// Returns DH-HMAC-CHAP_Success2, which accepts the controller's response.
    pub fn success(&self) -> Preamble {
        Preamble {
            header: self.header(kind::SUCCESS2),
            ..Preamble::new_zeroed()
        }
    }

    /// Returns AUTH_Failure2.
    pub fn failure(&self, explanation: Explanation) -> Failure {
        Failure {
            header: self.header(kind::FAILURE2),
            reason: 1,
            explanation: explanation.0,
        }
    }

    /// Returns what the response of `role` covers, for a challenge with that `sequence` number.
    pub fn context<'a>(
        &self,
        role: Role,
        sequence: u32,
        host: &'a Nqn,
        subsystem: &'a Nqn,
    ) -> Context<'a> {
        let ([s0, s1, s2, s3], [t0, t1]) = (sequence.to_le_bytes(), self.id.to_le_bytes());
        let (label, names): (&[u8], _) = match role {
            Role::Host => (b"HostHost", [host, subsystem]),
            Role::Controller => (b"Controller", [subsystem, host]),
        };
        Context {
            numbers: [s0, s1, s2, s3, t0, t1, self.purpose.concatenation()],
            label,
            names,
        }
    }
}
