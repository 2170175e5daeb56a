// SPDX-License-Identifier: GPL-2.0

//! The TLS 1.3 records that hold no data, which a target may send at any time (RFC 8446).

use core::fmt;

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;

const NEW_SESSION_TICKET: u8 = 4;
const KEY_UPDATE: u8 = 24;

/// A record after which the connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// An alert with this description. In TLS 1.3 each one ends the connection, whatever its level.
    Alert(u8),
    /// The target has changed its keys. Only the handshake agent could have derived the new ones.
    KeyUpdate,
    /// A handshake message of this type, which has no place in a session with a pre-shared key.
    Message(u8),
    /// A record with this content type is unknown or malformed.
    Record(u8),
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alert(0) => f.write_str("the target closed the TLS session"),
            Self::Alert(description) => write!(f, "the target sent TLS alert {description}"),
            Self::KeyUpdate => f.write_str("the target's TLS key update needs a new connection"),
            Self::Message(kind) => write!(f, "unexpected TLS handshake message of type {kind}"),
            Self::Record(kind) => write!(f, "malformed or unexpected TLS record of type {kind}"),
        }
    }
}

/// Passes over session tickets, and finds everything else.
///
/// A record may hold several handshake messages, and a message may span records.
#[derive(Clone, Copy, Debug, Default)]
pub struct ControlRecords {
    /// How many bytes of a message's header have come: its type, and three of length.
    header_bytes: u8,
    /// The length so far while the header is incomplete, and then what is left of the body.
    length: usize,
}

impl ControlRecords {
    const HEADER_SIZE: u8 = 4;

    /// Takes the next bytes of a record. An alert must come whole; the rest may be cut anywhere.
    pub fn take(&mut self, content_type: u8, mut bytes: &[u8]) -> Result<(), Interruption> {
        match (content_type, bytes) {
            (HANDSHAKE, [_, ..]) => {}
            (ALERT, [_level, description, ..]) => return Err(Interruption::Alert(*description)),
            _ => return Err(Interruption::Record(content_type)),
        }
        while let [byte, rest @ ..] = bytes {
            if self.header_bytes == Self::HEADER_SIZE {
                let count = self.length.min(bytes.len());
                self.length -= count;
                bytes = bytes.get(count..).unwrap_or(&[]);
            } else {
                self.take_header_byte(*byte)?;
                bytes = rest;
            }
            if self.header_bytes == Self::HEADER_SIZE && self.length == 0 {
                self.header_bytes = 0;
            }
        }
        Ok(())
    }

    fn take_header_byte(&mut self, byte: u8) -> Result<(), Interruption> {
        match (self.header_bytes, byte) {
            (0, NEW_SESSION_TICKET) => {}
            (0, KEY_UPDATE) => return Err(Interruption::KeyUpdate),
            (0, kind) => return Err(Interruption::Message(kind)),
            _ => self.length = (self.length << 8) | usize::from(byte),
        }
        self.header_bytes += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two tickets, whose bodies look like key updates, and an empty one.
    fn tickets() -> std::vec::Vec<u8> {
        let long = [&[4, 0, 1, 2][..], &[KEY_UPDATE; 258]].concat();
        [&long[..], &[4, 0, 0, 1, KEY_UPDATE], &[4, 0, 0, 0]].concat()
    }

    #[test]
    fn tickets_pass_and_a_key_update_is_found_however_they_are_cut() {
        let bytes = [&tickets()[..], &[KEY_UPDATE]].concat();
        for size in 1..=bytes.len() {
            let mut records = ControlRecords::default();
            let mut results: std::vec::Vec<_> = (bytes.chunks(size))
                .map(|chunk| records.take(HANDSHAKE, chunk))
                .collect();
            assert_eq!(results.pop(), Some(Err(Interruption::KeyUpdate)), "{size}");
            assert!(results.iter().all(Result::is_ok), "{size}");
        }
    }

    #[test]
    fn all_else_ends_the_connection() {
        for (content_type, bytes, interruption) in [
            (ALERT, &[1, 0][..], Interruption::Alert(0)),
            (ALERT, &[2, 80], Interruption::Alert(80)),
            (ALERT, &[2], Interruption::Record(ALERT)),
            (HANDSHAKE, &[], Interruption::Record(HANDSHAKE)),
            (HANDSHAKE, &[13, 0, 0, 0], Interruption::Message(13)),
            (23, &[4, 0, 0, 0], Interruption::Record(23)),
        ] {
            let result = ControlRecords::default().take(content_type, bytes);
            assert_eq!(result, Err(interruption));
        }
    }
}
