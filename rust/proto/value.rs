// SPDX-License-Identifier: GPL-2.0

//! Values as people write them to sysfs files.
//!
//! Space and line endings around a value do not matter, and neither does the case of a word.

use crate::text::until_nul;
use core::fmt;

/// Why a value was refused. Each is `EINVAL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueError {
    /// The value is not a decimal number.
    NotANumber,
    /// The number is negative or needs more than 32 bits.
    OutOfRange,
    /// The value is not a word for on or off.
    NotABoolean,
}

impl fmt::Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotANumber => "the value is not a whole decimal number without a unit",
            Self::OutOfRange => "the number is not between 0 and 4294967295",
            Self::NotABoolean => "the value is not one of on, off, yes, no, 1 and 0",
        })
    }
}

/// Returns the value without what surrounds it.
pub fn trim(input: &[u8]) -> &[u8] {
    until_nul(input).trim_ascii()
}

/// Returns whether the value is `word`.
pub fn is_word(input: &[u8], word: &str) -> bool {
    trim(input).eq_ignore_ascii_case(word.as_bytes())
}

/// Parses a decimal number that is not negative.
pub fn unsigned(input: &[u8]) -> Result<u32, ValueError> {
    u32::try_from(decimal(input)?).map_err(|_| ValueError::OutOfRange)
}

/// Parses a time limit, which `off` or any negative number removes.
pub fn unsigned_or_off(input: &[u8]) -> Result<Option<u32>, ValueError> {
    if is_word(input, "off") || decimal(input)? < 0 {
        return Ok(None);
    }
    unsigned(input).map(Some)
}

/// Parses a switch.
pub fn boolean(input: &[u8]) -> Result<bool, ValueError> {
    let is_any = |words: &str| words.split(' ').any(|word| is_word(input, word));
    if is_any("1 y yes on t true enable enabled") {
        Ok(true)
    } else if is_any("0 n no off f false disable disabled") {
        Ok(false)
    } else {
        Err(ValueError::NotABoolean)
    }
}

fn decimal(input: &[u8]) -> Result<i64, ValueError> {
    match trim(input) {
        [b'-', rest @ ..] => digits(rest, 10).map(i64::saturating_neg),
        [b'+', rest @ ..] | rest => digits(rest, 10),
    }
    .ok_or(ValueError::NotANumber)
}

/// Parses an integer as C writes it: `0x` starts a hexadecimal one and `0` an octal one.
pub(crate) fn c_integer(text: &[u8]) -> Option<i64> {
    let magnitude = |text: &[u8]| match text {
        [b'0', b'x' | b'X', rest @ ..] => digits(rest, 16),
        [b'0', ..] => digits(text, 8),
        _ => digits(text, 10),
    };
    match text {
        [b'-', rest @ ..] => magnitude(rest).map(i64::saturating_neg),
        _ => magnitude(text),
    }
}

/// Saturates, so that a huge number is reported as out of range and not as malformed.
fn digits(text: &[u8], radix: u32) -> Option<i64> {
    text.first()?;
    text.iter().try_fold(0i64, |value, &byte| {
        let digit = char::from(byte).to_digit(radix)?;
        Some(
            value
                .saturating_mul(radix.into())
                .saturating_add(digit.into()),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_as_people_echo_them() {
        for input in ["30", "30\n", " 30 \r\n", "+30", "030", "30\n\0"] {
            assert_eq!(unsigned(input.as_bytes()), Ok(30), "{input:?}");
        }
        for input in ["", "\n", "30s", "3 0", "1.5", "0x10", "-", "--1", "off"] {
            assert_eq!(
                unsigned(input.as_bytes()),
                Err(ValueError::NotANumber),
                "{input:?}"
            );
        }
        for input in ["-1", "4294967296", "18446744073709551646"] {
            assert_eq!(
                unsigned(input.as_bytes()),
                Err(ValueError::OutOfRange),
                "{input:?}"
            );
        }
    }

    #[test]
    fn time_limits_can_be_off() {
        for input in ["off\n", "OFF", "-1\n", "-600"] {
            assert_eq!(unsigned_or_off(input.as_bytes()), Ok(None), "{input:?}");
        }
        assert_eq!(unsigned_or_off(b"0\n"), Ok(Some(0)));
        assert_eq!(unsigned_or_off(b"offf"), Err(ValueError::NotANumber));
    }

    #[test]
    fn switches() {
        assert_eq!(boolean(b"Y\r\n"), Ok(true));
        assert_eq!(boolean(b" off "), Ok(false));
        assert_eq!(boolean(b""), Err(ValueError::NotABoolean));
        assert_eq!(boolean(b"default"), Err(ValueError::NotABoolean));
    }

    #[test]
    fn integers_as_c_writes_them() {
        for input in ["32", "040", "0x20", "0X20"] {
            assert_eq!(c_integer(input.as_bytes()), Some(32), "{input}");
        }
        assert_eq!(c_integer(b"-0x1"), Some(-1));
        assert_eq!(c_integer(b"0"), Some(0));
        for input in ["", "-", "0x", "08", "+1", "1k"] {
            assert_eq!(c_integer(input.as_bytes()), None, "{input}");
        }
    }
}
