// SPDX-License-Identifier: GPL-2.0

//! One-value files in sysfs, configfs, debugfs and procfs.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{ensure, Context, Result};

/// Reads a file, less its final newline.
pub(crate) fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.strip_suffix('\n').unwrap_or(&text).into())
}

pub(crate) fn number(path: impl AsRef<Path>) -> Result<u64> {
    let text = read(&path)?;
    text.trim()
        .parse()
        .with_context(|| format!("{} holds {text:?}", path.as_ref().display()))
}

/// Checks that a file holds `value` and one newline.
pub(crate) fn expect(path: impl AsRef<Path>, value: impl Display) -> Result<()> {
    let path = path.as_ref();
    let found =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let wanted = format!("{value}\n");
    ensure!(
        found == wanted,
        "{} holds {found:?}, not {wanted:?}",
        path.display()
    );
    Ok(())
}

/// Writes as `echo` does, and leaves the error number for the caller to examine.
pub(crate) fn try_write(path: impl AsRef<Path>, value: impl Display) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(format!("{value}\n").as_bytes())
}

pub(crate) fn write(path: impl AsRef<Path>, value: impl Display) -> Result<()> {
    try_write(&path, &value)
        .with_context(|| format!("cannot write {value} to {}", path.as_ref().display()))
}

/// For places that cannot return an error.
pub(crate) fn write_or_warn(path: impl AsRef<Path>, value: impl Display) {
    if let Err(error) = write(path, value) {
        eprintln!("# {error:#}");
    }
}

/// The names in a directory, sorted; none if it does not exist.
pub(crate) fn list(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}
