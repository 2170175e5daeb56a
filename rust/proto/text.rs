// SPDX-License-Identifier: GPL-2.0

//! Names that come from users and targets, held without allocation and safe to print.

use core::fmt::{
    self,
    Write, //
};

/// Displays bytes from a user or a target so that they cannot end a line or steer a terminal.
///
/// Control characters and invalid UTF-8 become `\xNN`. All else is left alone, backslashes too,
/// because tools compare what sysfs shows with the names they passed in.
#[derive(Clone, Copy)]
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn escape(bytes: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
            bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
        }

        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match u32::from(character) {
                    // The last two ranges are line separators and changes of writing direction.
                    0..=0x1f | 0x7f..=0x9f | 0x2028..=0x202e | 0x2066..=0x2069 => {
                        escape(character.encode_utf8(&mut [0; 4]).as_bytes(), f)?
                    }
                    _ => f.write_char(character)?,
                }
            }
            escape(chunk.invalid(), f)?;
        }
        Ok(())
    }
}

/// Displays bytes as lower-case hexadecimal digits.
pub(crate) struct Hex<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Returns what precedes the first zero byte, or everything.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// A string of up to `N` bytes, none of them zero. It displays [`Escaped`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Text<const N: usize>(pub(crate) [u8; N]);

impl<const N: usize> Text<N> {
    /// The empty string.
    pub const EMPTY: Self = Self([0; N]);

    /// Copies `bytes`. Returns `None` if there are too many or one is zero.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut text = Self::EMPTY;
        text.0.get_mut(..bytes.len())?.copy_from_slice(bytes);
        (!bytes.contains(&0)).then_some(text)
    }

    /// Returns the string, without a terminator.
    pub fn as_bytes(&self) -> &[u8] {
        until_nul(&self.0)
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self.as_bytes()).fmt(f)
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// An Identify string. It displays [`Escaped`] and with its padding, as sysfs shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Padded<const N: usize>(pub [u8; N]);

impl<const N: usize> Padded<N> {
    /// Returns the string without the spaces or zeros at its end.
    pub fn trimmed(&self) -> &[u8] {
        let mut bytes = self.0.as_slice();
        while let [rest @ .., b' ' | 0] = bytes {
            bytes = rest;
        }
        bytes
    }
}

impl<const N: usize> fmt::Display for Padded<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(until_nul(&self.0)).fmt(f)
    }
}

/// An NVMe qualified name, which identifies a host or a subsystem (Base Specification 2.2, section
/// 4.7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nqn(pub(crate) Text<{ Nqn::MAX_LEN }>);

impl Nqn {
    /// The most bytes in a name.
    pub const MAX_LEN: usize = 222;
    /// The name that every discovery subsystem answers to.
    pub const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

    /// Copies a name. Returns `None` if it is empty, too long or holds a zero byte.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        Text::new(bytes).filter(|_| !bytes.is_empty()).map(Self)
    }

    /// As [`Nqn::new`], for a field on the wire that is padded with zeros.
    pub fn from_field(field: &[u8; 256]) -> Option<Self> {
        Self::new(until_nul(field))
    }

    /// Returns the standard name for a host that has only a UUID.
    pub fn from_uuid(uuid: Uuid) -> Self {
        let prefix = b"nqn.2014-08.org.nvmexpress:uuid:".iter().copied();
        let mut text = Text::EMPTY;
        for (to, from) in text.0.iter_mut().zip(prefix.chain(uuid.dashed())) {
            *to = from;
        }
        Self(text)
    }

    /// Returns the name, without a terminator.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Returns whether this is [`Nqn::DISCOVERY`].
    pub fn is_discovery(&self) -> bool {
        self.as_bytes() == Self::DISCOVERY.as_bytes()
    }
}

impl fmt::Display for Nqn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A 128-bit identifier. It displays dashed and in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uuid(pub [u8; 16]);

impl Uuid {
    const DASHES: [usize; 4] = [8, 13, 18, 23];

    /// Parses the dashed form, in either case.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text: &[u8; 36] = text.try_into().ok()?;
        let mut value = 0u128;
        for (position, &byte) in text.iter().enumerate() {
            if !Self::DASHES.contains(&position) {
                value = (value << 4) | u128::from(char::from(byte).to_digit(16)?);
            } else if byte != b'-' {
                return None;
            }
        }
        Some(Self(value.to_be_bytes()))
    }

    fn dashed(self) -> impl Iterator<Item = u8> {
        let mut nibbles = self.0.into_iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        (0..).map_while(move |position| {
            if Self::DASHES.contains(&position) {
                return Some(b'-');
            }
            nibbles.next().map(|nibble| match nibble {
                0..=9 => b'0' + nibble,
                _ => b'a' + nibble - 10,
            })
        })
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dashed().try_for_each(|byte| f.write_char(byte.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_bytes_stay_on_one_line() {
        let shown = |bytes: &[u8]| Escaped(bytes).to_string();
        assert_eq!(
            shown(b"a\nB=\x1b[2J\0\x7f\xff"),
            r"a\x0aB=\x1b[2J\x00\x7f\xff"
        );
        assert_eq!(shown("\u{85}\u{202e}".as_bytes()), r"\xc2\x85\xe2\x80\xae");
        assert_eq!(shown(r"nqn.größe:a\b c".as_bytes()), r"nqn.größe:a\b c");
    }

    #[test]
    fn text_is_bounded() {
        assert_eq!(Text::<3>::new(b"abc").unwrap().as_bytes(), b"abc");
        assert_eq!(Text::<3>::new(b"abcd"), None);
        assert_eq!(Text::<3>::new(b"a\0c"), None);
        assert!(Nqn::new(&[b'n'; 222]).is_some());
        assert_eq!(Nqn::new(&[b'n'; 223]), None);
        assert_eq!(Nqn::from_field(&[b'n'; 256]), None);
        assert_eq!(Nqn::from_field(&[0; 256]), None);
    }

    #[test]
    fn identify_strings_keep_their_padding() {
        assert_eq!(Padded(*b"a b  \0x").to_string(), "a b  ");
        assert_eq!(Padded(*b"a b \0 \0").trimmed(), b"a b");
        assert_eq!(Padded(*b"   ").trimmed(), b"");
    }

    #[test]
    fn uuids_have_one_form() {
        let uuid = Uuid::parse(b"00112233-4455-6677-8899-AABBccddeeff").unwrap();
        assert_eq!(uuid.0, core::array::from_fn(|index| index as u8 * 0x11));
        assert_eq!(
            Nqn::from_uuid(uuid).to_string(),
            "nqn.2014-08.org.nvmexpress:uuid:00112233-4455-6677-8899-aabbccddeeff"
        );
        for bad in [
            "00112233445566778899aabbccddeeff",
            "00112233-4455-6677-8899-aabbccddeefg",
            "00112233-4455-6677-8899+aabbccddeeff",
            "00112233-4455-6677-8899-aabbccddeeff0",
        ] {
            assert_eq!(Uuid::parse(bad.as_bytes()), None, "{bad}");
        }
    }
}
