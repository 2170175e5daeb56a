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

/// What a time counts when it names no unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Milliseconds.
    Milliseconds = 1,
    /// Seconds.
    Seconds = 1000,
}

/// Why a time was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeError {
    /// It is no number, or its unit is unknown.
    Malformed,
    /// It is no whole number of this unit.
    TooFine(Unit),
    /// It is negative, or needs more than 32 bits.
    OutOfRange,
}

impl fmt::Display for TimeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "the value is not a time, such as 30, 30s, 500ms or 2m",
            Self::TooFine(Unit::Seconds) => "the time is not a whole number of seconds",
            Self::TooFine(Unit::Milliseconds) => "the time is not a whole number of milliseconds",
            Self::OutOfRange => "the time is negative or too long",
        })
    }
}

/// Parses a time such as `30`, `5s`, `1.5 s`, `500ms`, `2m` or `1h`, and counts it in `unit`.
pub fn time(input: &[u8], unit: Unit) -> Result<u32, TimeError> {
    const UNITS: [(&str, i64); 4] = [
        ("ms msec", 1),
        ("s sec secs second seconds", 1000),
        ("m min minute minutes", 60_000),
        ("h hour hours", 3_600_000),
    ];

    let input = trim(input);
    let letters = input
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_alphabetic());
    let (number, name) = input.split_at(input.len() - letters.count());
    let is_named = |(names, _): &(&str, i64)| names.split(' ').any(|word| is_word(name, word));
    let millis = match UNITS.into_iter().find(is_named) {
        Some((_, millis)) => millis,
        None if name.is_empty() => unit as i64,
        None => return Err(TimeError::Malformed),
    };
    let mut parts = trim(number).splitn(2, |byte| *byte == b'.');
    let whole = decimal(parts.next().unwrap_or_default()).map_err(|_| TimeError::Malformed)?;
    let (fraction, places) = match parts.next() {
        Some(text) => (digits(text, 10).ok_or(TimeError::Malformed)?, text.len()),
        None => (0, 0),
    };
    if whole < 0 || (fraction != 0 && number.starts_with(b"-")) {
        return Err(TimeError::OutOfRange);
    }
    let scale = 10_i64.checked_pow(places as u32).filter(|_| places <= 6);
    let scale = scale.ok_or(TimeError::TooFine(unit))?;
    let scaled = whole
        .checked_mul(scale * millis)
        .and_then(|sum| sum.checked_add(fraction * millis));
    let (scaled, step) = (scaled.ok_or(TimeError::OutOfRange)?, scale * unit as i64);
    if scaled % step != 0 {
        return Err(TimeError::TooFine(unit));
    }
    u32::try_from(scaled / step).map_err(|_| TimeError::OutOfRange)
}

/// As [`time`], for a limit that `off` or any negative number removes.
pub fn time_or_off(input: &[u8], unit: Unit) -> Result<Option<u32>, TimeError> {
    match unsigned_or_off(input) {
        Ok(limit) => Ok(limit),
        Err(_) => time(input, unit).map(Some),
    }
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
    fn times_with_units() {
        use TimeError::*;

        let (ms, secs) = (Unit::Milliseconds, Unit::Seconds);
        for (input, unit, wanted) in [
            ("5\n", ms, Ok(5)),
            ("5\n", secs, Ok(5)),
            ("5s\n", ms, Ok(5000)),
            (" 1.5 S\r\n", ms, Ok(1500)),
            ("500ms", ms, Ok(500)),
            ("2000ms", secs, Ok(2)),
            ("2m", secs, Ok(120)),
            ("0.5min", secs, Ok(30)),
            ("1h", secs, Ok(3600)),
            ("500ms", secs, Err(TooFine(secs))),
            ("1.5", ms, Err(TooFine(ms))),
            ("0.0000000000000000000001s", ms, Err(TooFine(ms))),
            ("-5s", ms, Err(OutOfRange)),
            ("-0.5s", ms, Err(OutOfRange)),
            ("4294968s", ms, Err(OutOfRange)),
            ("99999999999999999999h", secs, Err(OutOfRange)),
        ] {
            assert_eq!(time(input.as_bytes(), unit), wanted, "{input:?}");
        }
        for input in [
            "", "s", "5x", "5 5s", "1.s", ".5s", "1,5s", "1m30s", "0x10", "off",
        ] {
            assert_eq!(time(input.as_bytes(), ms), Err(Malformed), "{input:?}");
        }
        assert_eq!(time_or_off(b"off\n", secs), Ok(None));
        assert_eq!(time_or_off(b"10m\n", secs), Ok(Some(600)));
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
