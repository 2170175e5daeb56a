// SPDX-License-Identifier: GPL-2.0

//! /dev/nvme-fabrics.

use std::fs::File;
use std::io::{self, Read, Write};

use anyhow::{bail, ensure, Context, Result};
use rustix::io::Errno;

use super::{Controller, Driver};

pub(crate) const DEVICE: &str = "/dev/nvme-fabrics";
/// The sysfs directory of the device.
pub(crate) const CONTROL: &str = "/sys/class/nvme-fabrics/ctl";

/// Starts the NQN of every subsystem and host that tests make up.
pub(crate) const NQN_PREFIX: &str = "nqn.2026-01.test.nvmeof:";
pub(crate) const HOST_NQN: &str = "nqn.2026-01.test.nvmeof:host";
pub(crate) const HOST_ID: &str = "5e1f7e57-0000-4000-8000-000000000001";
pub(crate) const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";

pub(crate) fn open() -> Result<File> {
    let device = File::options().read(true).write(true).open(DEVICE);
    device.with_context(|| format!("cannot open {DEVICE}"))
}

/// Reads the device once, as libnvme does.
pub(crate) fn read_reply(mut device: &File) -> Result<String> {
    let mut reply = [0; 4096];
    let length = device.read(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply[..length]).into_owned())
}

/// Writes `request` once, without repeating it on EINTR. The inner error is the driver's.
pub(crate) fn request(request: impl AsRef<[u8]>) -> Result<io::Result<Controller>> {
    let request = request.as_ref();
    let mut device = open()?;
    let written = match device.write(request) {
        Ok(written) => written,
        Err(error) => return Ok(Err(error)),
    };
    ensure!(written == request.len(), "a short write of {written} bytes");
    let reply = read_reply(&device)?;
    let instance = reply
        .strip_prefix("instance=")
        .and_then(|rest| rest.split(',').next()?.parse().ok())
        .with_context(|| format!("the reply to a connect is {reply:?}"))?;
    Ok(Ok(Controller::new(instance)))
}

pub(crate) fn connect(options: &str) -> Result<Controller> {
    request(options)?.with_context(|| format!("cannot connect with {options}"))
}

/// Checks that a connect fails with `errno`.
pub(crate) fn expect_refusal(options: &str, errno: Errno) -> Result<()> {
    expect_errno(request(options)?, errno)
        .with_context(|| format!("connecting with {options:.300}"))
}

pub(crate) fn expect_errno<T>(result: io::Result<T>, errno: Errno) -> Result<()> {
    match result {
        Err(error) if Errno::from_io_error(&error) == Some(errno) => Ok(()),
        Err(error) => bail!("expected {errno}, got {error}"),
        Ok(_) => bail!("expected {errno}, got success"),
    }
}

/// As [`expect_errno`] where our manual names the error. The C driver may give any.
pub(crate) fn expect_documented_errno<T>(result: io::Result<T>, errno: Errno) -> Result<()> {
    match (Driver::current(), result) {
        (Driver::C, Err(_)) => Ok(()),
        (_, result) => expect_errno(result, errno),
    }
}
