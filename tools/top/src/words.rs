// SPDX-License-Identifier: GPL-2.0

//! Times, lists and paragraphs, for people to read.

use std::fmt::Display;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::Timestamp;
use textwrap::WordSplitter;

const WIDTH: usize = 79;

/// How many names a list has before the rest are only counted.
const NAMES_SHOWN: usize = 6;

pub(crate) fn duration(time: Duration) -> String {
    let (seconds, tenths) = (time.as_secs(), (time.as_millis() + 50) / 100);
    let two = |large: u64, unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {small_unit}"),
    };
    match time.as_micros() {
        0 => "0 s".into(),
        micros @ 1..1000 => format!("{micros} us"),
        1000..1_000_000 => format!("{} ms", time.as_millis()),
        1_000_000..120_000_000 if tenths % 10 == 0 => format!("{} s", tenths / 10),
        1_000_000..120_000_000 => format!("{}.{} s", tenths / 10, tenths % 10),
        120_000_000..7_200_000_000 => two(seconds / 60, "min", seconds % 60, "s"),
        _ => two(seconds / 3600, "h", seconds / 60 % 60, "min"),
    }
}

pub(crate) fn local_time(time: Timestamp, format: &str) -> String {
    let local = time.to_zoned(TimeZone::system());
    local.strftime(format).to_string()
}

/// Such as "1 disk" or "2 disks".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as "a, b and c".
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > NAMES_SHOWN + 1 {
        let rest = items.drain(NAMES_SHOWN..).count();
        items.push(format!("{rest} more"));
    }
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// Wraps `text` after `label`, with its further lines indented by `indent` columns.
pub(crate) fn paragraph(label: &str, indent: usize, text: &str) -> String {
    let indent = " ".repeat(indent);
    // An NQN or a file's name must stay whole, to be copied.
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(label)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options) + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_as_exact_as_is_useful() {
        for (millis, shown) in [
            (0, "0 s"),
            (999, "999 ms"),
            (5249, "5.2 s"),
            (10_960, "11 s"),
            (600_000, "10 min"),
            (594_800, "9 min 54 s"),
            (9_000_000, "2 h 30 min"),
        ] {
            assert_eq!(duration(Duration::from_millis(millis)), shown);
        }
    }

    #[test]
    fn long_lists_are_cut_short() {
        assert_eq!(
            [1, 3, 100].map(|last| list(1..=last)),
            ["1", "1, 2 and 3", "1, 2, 3, 4, 5, 6 and 94 more"]
        );
    }
}
