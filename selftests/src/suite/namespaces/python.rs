// SPDX-License-Identifier: GPL-2.0

//! System calls that take pointers, which a crate without `unsafe` has Python make for it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::suite::prelude::*;

/// Runs the functions of `calls.py` on one disk. It starts slowly, so it is kept.
pub(super) struct Python {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Python {
    pub(super) fn open(disk: &Disk) -> Result<Self> {
        let mut child = Command::new("python3")
            .args(["-I", "-S", "-c", include_str!("calls.py")])
            .arg(disk.node())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run python3")?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?);
        Ok(Self { child, answers })
    }

    /// Returns the call's result, or a negative errno, and then what it gave back.
    pub(super) fn call(&mut self, name: &str, arguments: &[u64]) -> Result<Vec<i64>> {
        let words: Vec<_> = arguments.iter().map(u64::to_string).collect();
        let questions = self.child.stdin.as_mut().context("no pipe")?;
        questions.write_all(format!("{name} {}\n", words.join(" ")).as_bytes())?;
        let mut line = String::new();
        ensure!(self.answers.read_line(&mut line)? > 0, "python3 has ended");
        Ok(line
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()?)
    }

    pub(super) fn expect(&mut self, name: &str, arguments: &[u64], wanted: &[i64]) -> Result<()> {
        let found = self.call(name, arguments)?;
        ensure!(
            found == wanted,
            "{name}{arguments:?} gave {found:?}, not {wanted:?}"
        );
        Ok(())
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // It ends with its input. If it cannot be waited for, it has ended already.
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
