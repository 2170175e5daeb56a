// SPDX-License-Identifier: GPL-2.0

//! `--control`: commands that change the running target, and with it the discovery log.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

use nvmeof_target::{Subsystem, Target};

use crate::options::{Backing, Options};
use crate::values;

const MAX_LINE: u64 = 8192;

const COMMANDS: &str = "the commands are: add NQN --memory [COUNTx]SIZE, add NQN --file PATH, \
                        remove NQN, listen ADDRESS, refer ADDRESS, unrefer ADDRESS";

/// A target, and the subsystems that it serves.
pub(crate) struct Server<'a> {
    pub(crate) options: &'a Options,
    pub(crate) target: Target,
    pub(crate) subsystems: BTreeMap<String, Subsystem>,
}

/// Parts the first word of `text` from the rest, which may have spaces in it.
fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn parsed<T>(result: Result<T, String>) -> io::Result<T> {
    result.map_err(io::Error::other)
}

impl Server<'_> {
    /// Answers each line of standard input with one of standard output, until the input ends.
    pub(crate) fn obey(&mut self) -> io::Result<()> {
        let mut input = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let length = (&mut input).take(MAX_LINE).read_until(b'\n', &mut line)?;
            let answer = match std::str::from_utf8(&line).map(str::trim) {
                _ if length == 0 => return Ok(()),
                _ if length as u64 == MAX_LINE && !line.ends_with(b"\n") => {
                    input.skip_until(b'\n')?;
                    Err(io::Error::other(format!(
                        "a line has at most {MAX_LINE} bytes"
                    )))
                }
                Ok("") => continue,
                Ok(line) => self.run(line),
                Err(_) => Err(io::Error::other("the line is not UTF-8")),
            };
            let answer = answer.unwrap_or_else(|error| format!("error: {error}\n"));
            // Nobody listening is no reason to stop serving.
            let _ = io::stdout().write_all(answer.as_bytes());
        }
    }

    fn run(&mut self, line: &str) -> io::Result<String> {
        match first_word(line) {
            (_, "") => Err(io::Error::other(COMMANDS)),
            ("add", rest) => {
                let (nqn, rest) = first_word(rest);
                let backings = match first_word(rest) {
                    ("-m" | "--memory", size) => {
                        let (count, size) = parsed(values::counted_size(size))?;
                        vec![Backing::Memory(size); count as usize]
                    }
                    ("-f" | "--file", path) => vec![Backing::File(path.into())],
                    _ => return Err(io::Error::other(COMMANDS)),
                };
                self.add_subsystem(nqn, &backings)
            }
            ("remove", nqn) => {
                let absent = || io::Error::other(format!("there is no subsystem {nqn:?}"));
                let subsystem = self.subsystems.remove(nqn).ok_or_else(absent)?;
                self.target.remove_subsystem(&subsystem);
                Ok(format!("removed {nqn}\n"))
            }
            ("listen", address) => self.listen(parsed(values::endpoint(address))?, true),
            ("refer", address) => self.refer(parsed(values::referral(address))?),
            ("unrefer", address) => {
                let to = parsed(values::referral(address))?;
                self.target.remove_referral(to)?;
                Ok(format!(
                    "removed the referral to {}://{}\n",
                    to.transport, to.address
                ))
            }
            _ => Err(io::Error::other(COMMANDS)),
        }
    }
}
