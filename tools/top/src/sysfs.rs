// SPDX-License-Identifier: GPL-2.0

//! Reading attributes.
//!
//! All text is escaped as it is read, so nothing that is printed can end a line or steer a
//! terminal. Whatever owns an attribute may go at any moment, which gives `None`.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nvmeof_proto::text::Escaped;

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "; run this as root",
        _ => "",
    };
    io::Error::other(format!("cannot read {}: {error}{remedy}", path.display()))
}

pub(crate) fn list(directory: &Path) -> io::Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    fs::read_dir(directory)?
        .map(|entry| entry.map(name))
        .collect()
}

/// The names in `directory` that `parse` takes, in order.
pub(crate) fn names<T: Ord>(directory: &Path, parse: fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
    let mut names: Vec<_> = list(directory)?.iter().filter_map(|n| parse(n)).collect();
    names.sort();
    Ok(names)
}

/// Tells an object from an earlier one of the same name.
pub(crate) fn inode(directory: &Path) -> Option<u64> {
    Some(fs::metadata(directory).ok()?.ino())
}

/// An attribute, without its padding and its newline.
pub(crate) fn text(directory: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(directory.join(name)).ok()?;
    Some(Escaped(bytes.trim_ascii_end()).to_string())
}

/// The lines of a file that are not empty.
pub(crate) fn lines(file: &Path) -> io::Result<Vec<String>> {
    let bytes = fs::read(file)?;
    let lines = bytes.split(|byte| *byte == b'\n');
    let lines = lines.filter(|line| !line.is_empty());
    Ok(lines.map(|line| Escaped(line).to_string()).collect())
}

pub(crate) fn number(directory: &Path, name: &str) -> Option<u64> {
    text(directory, name)?.parse().ok()
}

pub(crate) fn flag(directory: &Path, name: &str) -> bool {
    number(directory, name) == Some(1)
}

/// `None` also stands for `off` and `none`.
pub(crate) fn seconds(directory: &Path, name: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text(directory, name)?.parse().ok()?).ok()
}

/// `None` also stands for `off` and `none`.
pub(crate) fn millis(directory: &Path, name: &str) -> Option<Duration> {
    number(directory, name).map(Duration::from_millis)
}

/// The value of `key` among `key=value` words.
pub(crate) fn value<'a>(words: &'a str, separator: char, key: &str) -> Option<&'a str> {
    let mut words = words.split(separator);
    words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}
