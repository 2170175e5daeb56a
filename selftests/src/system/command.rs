// SPDX-License-Identifier: GPL-2.0

//! Other programs.

use std::process::{Command, Output, Stdio};

use anyhow::{ensure, Context, Result};

/// Prepares `line`, a program and its arguments separated by spaces. No shell is involved.
pub(crate) fn prepare(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command
        .args(words)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Runs `line`, which may fail.
pub(crate) fn attempt(line: &str) -> Result<Output> {
    prepare(line)
        .output()
        .with_context(|| format!("cannot run `{line}`"))
}

/// Runs `line`, which must succeed, and returns what it printed.
pub(crate) fn run(line: &str) -> Result<String> {
    let output = attempt(line)?;
    ensure!(
        output.status.success(),
        "`{line}` ended with {}: {}",
        output.status,
        text(&output)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs `line`, which must succeed and print JSON.
pub(crate) fn json(line: &str) -> Result<serde_json::Value> {
    let text = run(line)?;
    serde_json::from_str(&text).with_context(|| format!("`{line}` printed {text:?}"))
}

/// Everything a program printed, on one line.
pub(crate) fn text(output: &Output) -> String {
    let bytes = [&output.stderr[..], &output.stdout[..]].concat();
    String::from_utf8_lossy(&bytes).trim().replace('\n', " | ")
}
