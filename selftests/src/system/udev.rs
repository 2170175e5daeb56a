// SPDX-License-Identifier: GPL-2.0

//! udev runs only during the tests that ask for it. Under emulation, handling the events of one
//! connect takes it longer than most tests do.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Result};

use super::{command, scratch};

const START: &str = "/usr/lib/systemd/systemd-udevd --daemon --resolve-names=never";
const STOP: &str = "udevadm control --exit";

/// Keeps udev stopped until it is dropped.
pub(crate) struct Pause {
    was_running: bool,
}

impl Pause {
    pub(crate) fn begin() -> Result<Self> {
        let was_running = command::attempt(STOP)?.status.success();
        Ok(Self { was_running })
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.was_running.then(|| command::run(START)) {
            eprintln!("# {error:#}");
        }
    }
}

/// Tells the runner that a test has started udev.
fn marker() -> PathBuf {
    Path::new(scratch::DIRECTORY).join("udev-started")
}

/// Runs udev, with its stock rules, until the end of the test.
pub(crate) fn start() -> Result<()> {
    command::run(START)?;
    Ok(fs::write(marker(), "")?)
}

/// As [`start`], but udev alone finds `stand_in` in the place of the file `original`.
pub(crate) fn start_with(stand_in: &Path, original: &str) -> Result<()> {
    let script = format!(
        "mount --bind {} {original} && exec {START}",
        stand_in.display()
    );
    let output = command::prepare("unshare --mount sh -c")
        .arg(script)
        .output()?;
    ensure!(
        output.status.success(),
        "cannot start udev: {}",
        command::text(&output)
    );
    Ok(fs::write(marker(), "")?)
}

pub(crate) fn stop_if_started() -> Result<()> {
    if marker().exists() {
        command::run(STOP)?;
    }
    Ok(())
}
