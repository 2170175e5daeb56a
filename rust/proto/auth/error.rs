// SPDX-License-Identifier: GPL-2.0

//! Why authentication fails.

use core::fmt;

/// The reason code explanation (RCODEEX) of an AUTH_Failure message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Explanation(pub u8);

impl Explanation {
    /// A response was wrong, or the sender says no more.
    pub const FAILED: Self = Self(1);
    /// DH-HMAC-CHAP cannot be used.
    pub const PROTOCOL_UNUSABLE: Self = Self(2);
    /// The two sides disagree about secure concatenation.
    pub const CONCATENATION_MISMATCH: Self = Self(3);
    /// No hash suits both.
    pub const HASH_UNUSABLE: Self = Self(4);
    /// No group suits both.
    pub const GROUP_UNUSABLE: Self = Self(5);
    /// A message is malformed.
    pub const INCORRECT_PAYLOAD: Self = Self(6);
    /// A message is out of place.
    pub const INCORRECT_MESSAGE: Self = Self(7);
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::FAILED => "dhchap_secret is wrong, or the target lacks a secret",
            Self::PROTOCOL_UNUSABLE => "it cannot use DH-HMAC-CHAP",
            Self::CONCATENATION_MISMATCH => {
                "it is not set up for secure concatenation, or demands it"
            }
            Self::HASH_UNUSABLE => "no hash suits it",
            Self::GROUP_UNUSABLE => "no Diffie-Hellman group suits it",
            Self::INCORRECT_PAYLOAD => "it finds a message malformed",
            Self::INCORRECT_MESSAGE => "it did not expect a message",
            Self(other) => return write!(f, "reason {other:#04x}"),
        })
    }
}

/// Why a transaction failed. It holds nothing that depends on a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthError {
    /// The controller gave up.
    Refused(Explanation),
    /// The controller closed the connection instead of ruling on the host's response.
    HungUp,
    /// A message of this type and identifier came out of turn.
    UnexpectedMessage([u8; 2]),
    /// A message belongs to another transaction.
    OtherTransaction,
    /// A message is shorter than its fields say.
    Truncated,
    /// The controller chose this hash, which the host did not offer.
    HashNotOffered(u8),
    /// The controller chose this group, which the host did not offer.
    GroupNotOffered(u8),
    /// The challenge has this many bytes, which is not the size of its hash.
    ChallengeSize(u8),
    /// The Diffie-Hellman value does not suit the group, or would give the session key away.
    UnsafePublicValue,
    /// DH-HMAC-CHAP_Success1 is for a hash of this many bytes, which is not the one in use.
    ResponseSize(u8),
    /// The controller left out the response that the host asked for.
    NoProof,
    /// The controller's response is wrong.
    WrongProof,
}

impl AuthError {
    /// Returns whether one side has turned the other down (`EKEYREJECTED`), rather than the
    /// challenge being unusable (`EPROTO`).
    pub const fn is_rejection(self) -> bool {
        !matches!(
            self,
            Self::Truncated
                | Self::HashNotOffered(_)
                | Self::GroupNotOffered(_)
                | Self::ChallengeSize(_)
                | Self::UnsafePublicValue
        )
    }

    /// Returns what to tell the controller, unless it was the one to give up.
    pub const fn explanation(self) -> Option<Explanation> {
        Some(match self {
            Self::Refused(_) | Self::HungUp => return None,
            Self::UnexpectedMessage(_) => Explanation::INCORRECT_MESSAGE,
            Self::OtherTransaction | Self::Truncated | Self::UnsafePublicValue => {
                Explanation::INCORRECT_PAYLOAD
            }
            Self::HashNotOffered(_) | Self::ChallengeSize(_) | Self::ResponseSize(_) => {
                Explanation::HASH_UNUSABLE
            }
            Self::GroupNotOffered(_) => Explanation::GROUP_UNUSABLE,
            Self::NoProof | Self::WrongProof => Explanation::FAILED,
        })
    }
}

impl fmt::Display for AuthError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(explanation) => write!(f, "the target refused: {explanation}"),
            Self::HungUp => f.write_str("the target hung up, as some do if dhchap_secret is wrong"),
            Self::UnexpectedMessage([family, id]) => {
                write!(f, "unexpected message {family:#04x}/{id:#04x}")
            }
            Self::OtherTransaction => f.write_str("a message belongs to another transaction"),
            Self::Truncated => f.write_str("a message is shorter than its fields say"),
            Self::HashNotOffered(id) => {
                write!(f, "the target chose hash {id}, which was not offered")
            }
            Self::GroupNotOffered(0) => {
                f.write_str("the target uses no Diffie-Hellman group, and concat needs one")
            }
            Self::GroupNotOffered(id) => {
                write!(f, "the target chose group {id}, which was not offered")
            }
            Self::ChallengeSize(size) => {
                write!(f, "a challenge of {size} bytes does not suit its hash")
            }
            Self::UnsafePublicValue => f.write_str("the target's Diffie-Hellman value is unsafe"),
            Self::ResponseSize(size) => {
                write!(f, "a response of {size} bytes does not suit the hash")
            }
            Self::NoProof => f.write_str(
                "the controller does not prove itself: dhchap_ctrl_secret was given, but the target \
                 seems to have no controller secret for this host",
            ),
            Self::WrongProof => {
                f.write_str("the controller's response does not match dhchap_ctrl_secret")
            }
        }
    }
}
