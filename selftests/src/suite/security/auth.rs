// SPDX-License-Identifier: GPL-2.0

//! DH-HMAC-CHAP against nvmet.

use std::os::unix::fs::PermissionsExt;

use rustix::io::Errno;

use crate::fixture::dhchap::*;
use crate::host::fabrics::{expect_errno, expect_refusal};
use crate::suite::prelude::*;

/// No keep-alive is sent until the admin queue has authenticated, which a busy emulator is slow at.
pub(super) const LONG_KATO: &str = "keep_alive_tmo=60";

pub(super) fn register(tests: &mut Registry) {
    let nvmet = Backend::Nvmet;
    tests
        .on(nvmet, "auth_hashes_and_groups", hashes_and_groups)
        .limit_secs(300);
    tests.on(nvmet, "auth_secret_forms", secret_forms);
    tests.on(nvmet, "auth_wrong_secrets", wrong_secrets);
    tests.on(nvmet, "auth_rotation", rotation).debug();
    tests.on(nvmet, "auth_rotation_of_both", rotation_of_both);
    tests.on(nvmet, "auth_reconnect", reconnect);
    tests.tcp("auth_malformed_secrets", malformed_secrets);
}

/// Fails if `lines` hold a piece of a secret, as text or in hexadecimal.
pub(super) fn expect_no_secret(lines: &[String]) -> Result<()> {
    let pieces = [HOST, CONTROLLER, NEXT_HOST, NEXT_CONTROLLER]
        .map(Secret::pieces)
        .concat();
    let leaks = |line: &&String| pieces.iter().any(|piece| line.contains(piece));
    match lines.iter().find(leaks) {
        Some(line) => bail!("a secret was logged: {line}"),
        None => Ok(()),
    }
}

pub(super) fn expect_line(lines: &[String], words: &str) -> Result<()> {
    let found = lines.iter().any(|line| line.contains(words));
    ensure!(found, "{words:?} is not in {lines:#?}");
    Ok(())
}

/// Checks that a connect fails with `errno` for the reason `words`, and leaves nothing.
pub(super) fn expect_failure(
    target: &TestTarget,
    options: &str,
    errno: Errno,
    words: &str,
) -> Result<()> {
    let result = target.start_connect(0, options).join("the connect")??;
    let reason = sysfs::read(format!("{}/last_error", fabrics::CONTROL))?;
    expect_errno(result, errno).with_context(|| format!("wanting {words:?}, with {reason:?}"))?;
    ensure!(reason.contains(words), "{reason:?} lacks {words:?}");
    ensure!(Controller::all().is_empty(), "a controller is left");
    expect_no_secret(&[reason])
}

fn hashes_and_groups(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let (host, volume) = (
        NvmetHost::with_secrets(&target)?,
        target.add(Volume::new(1))?,
    );
    let mut log = KernelLog::from_now()?;
    for (bits, group, is_mutual) in [
        (256, "null", false),
        (384, "null", true),
        (512, "null", true),
        (256, "ffdhe2048", true),
        (384, "ffdhe3072", true),
        (512, "ffdhe4096", true),
        (256, "ffdhe6144", false),
        (512, "ffdhe8192", false),
    ] {
        let hash = format!("hmac(sha{bits})");
        host.choose(&hash, group)?;
        let (secrets, who) = match is_mutual {
            true => (mutual(HOST, CONTROLLER), "host and controller"),
            false => (one_way(HOST), "host"),
        };
        let controller = target.connect(0, &format!("{secrets},nr_io_queues=1,{LONG_KATO}"))?;
        let data = pattern(bits, 4096);
        volume.poke(PROBE, &data)?;
        volume.disk()?.expect(PROBE, &data)?;
        controller.delete()?;
        let lines = log.take();
        expect_no_secret(&lines)?;
        let report = format!(": {who} authenticated with {hash} and group {group}");
        expect_line(&lines, &report)?;
    }
    Ok(())
}

/// Each length, and each hash with which a secret is transformed.
fn secret_forms(setup: Setup) -> Result<()> {
    let secrets = [
        format!("DHHC-1:00:{}ky0oSA==:", "V".repeat(64)),
        format!("DHHC-1:00:{}ZttfBSk=:", "Zm".repeat(42)),
        format!("DHHC-1:01:{}dkEyDV:", "d3".repeat(21)),
        format!("DHHC-1:02:{}JHpSEg==:", "iI".repeat(32)),
        format!("DHHC-1:03:{}mVe76VM=:", "mZ".repeat(42)),
    ];
    let target = TestTarget::new(setup, 1)?;
    let host = NvmetHost::admit(&target)?;
    for (own, other) in secrets.iter().zip(secrets.iter().cycle().skip(1)) {
        host.set_secret(own)?;
        host.set_controller_secret(other)?;
        let options = format!("dhchap_secret={own},dhchap_ctrl_secret={other},nr_io_queues=1");
        let controller = target.connect(0, &options)?;
        controller.expect("dhchap_secret", own)?;
        controller.expect("dhchap_ctrl_secret", other)?;
        controller.delete()?;
    }
    Ok(())
}

fn wrong_secrets(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let (host, mut log) = (NvmetHost::admit(&target)?, KernelLog::from_now()?);
    let (both, rejected) = (mutual(HOST, CONTROLLER), Errno::KEYREJECTED);
    let refused = |options: &str| expect_failure(&target, options, rejected, "secret is wrong");

    refused(&both).context("a target without secrets")?;
    host.set_secret(HOST.text)?;
    refused(&both).context("a target without a secret of its own")?;
    host.set_controller_secret(CONTROLLER.text)?;
    refused(&one_way(NEXT_HOST)).context("a wrong secret")?;
    expect_failure(&target, "", Errno::NOKEY, "no dhchap_secret")?;
    let mistaken = mutual(HOST, NEXT_CONTROLLER);
    expect_failure(&target, &mistaken, rejected, "not match dhchap_ctrl_secret")?;

    target.connect(0, &both)?.delete()?;
    expect_no_secret(&log.take())
}

fn rotation(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let (host, mut log) = (NvmetHost::with_secrets(&target)?, KernelLog::from_now()?);
    let options = format!("{},{LONG_KATO}", mutual(HOST, CONTROLLER));
    let connected = ConnectedDisk::on(target, Volume::new(1), &options)?;
    let mut load = Load::start(&connected.disk)?;
    log.take();
    connected.expect_no_reconnect(|| {
        host.set_secret(NEXT_HOST.text)?;
        connected.a().set("dhchap_secret", NEXT_HOST.text)?;
        expect_line(&log.take(), "authenticated with hmac(sha256)")?;
        load.advance()?;

        host.set_controller_secret(NEXT_CONTROLLER.text)?;
        host.choose("hmac(sha512)", "ffdhe2048")?;
        connected
            .a()
            .set("dhchap_ctrl_secret", NEXT_CONTROLLER.text)?;
        let lines = log.take();
        expect_no_secret(&lines)?;
        expect_line(&lines, "with hmac(sha512) and group ffdhe2048")?;
        load.advance()
    })?;
    connected.a().expect("dhchap_secret", NEXT_HOST.text)?;
    connected
        .a()
        .expect("dhchap_ctrl_secret", NEXT_CONTROLLER.text)?;
    load.finish()
}

/// Between the two sysfs writes `dhchap_ctrl_secret` is wrong, which must not delete the
/// controller.
fn rotation_of_both(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let host = NvmetHost::with_secrets(&target)?;
    let options = format!(
        "{},reconnect_delay=60,{LONG_KATO}",
        mutual(HOST, CONTROLLER)
    );
    let connected = ConnectedDisk::on(target, Volume::new(1), &options)?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    host.set_secret(NEXT_HOST.text)?;
    host.set_controller_secret(NEXT_CONTROLLER.text)?;
    connected.a().set("dhchap_secret", NEXT_HOST.text)?;
    wait::until("a reconnect to have been rejected", || {
        let attempts = connected.a().number("diag/reconnect_count");
        attempts.is_ok_and(|attempts| attempts >= 2)
    })?;
    ensure!(
        !connected.a().is("live"),
        "an unproven controller is in use"
    );
    connected
        .a()
        .set("dhchap_ctrl_secret", NEXT_CONTROLLER.text)?;
    load.advance()?;
    load.finish()
}

fn reconnect(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let (host, mut log) = (NvmetHost::admit(&target)?, KernelLog::from_now()?);
    let bounce = |target: &TestTarget| {
        [false, true]
            .iter()
            .try_for_each(|up| target.set_port_up(0, *up))
    };
    let for_ever = "reconnect_delay=1,ctrl_loss_tmo=-1";

    let keyless = target.connect(0, for_ever)?;
    host.set_secret(HOST.text)?;
    host.set_controller_secret(CONTROLLER.text)?;
    bounce(&target)?;
    keyless.wait_until_gone()?;
    expect_line(&log.take(), "no dhchap_secret was given; giving up")?;

    let options = format!("{},{for_ever}", mutual(HOST, CONTROLLER));
    let connected = ConnectedDisk::on(target, Volume::new(1), &options)?;
    log.take();
    bounce(&connected.target)?;
    wait::until("a reconnect", || {
        let attempts = connected.a().number("diag/reconnect_count");
        attempts.is_ok_and(|attempts| attempts > 0) && connected.a().is("live")
    })?;
    connected.disk.exercise()?;
    expect_line(&log.take(), "host and controller authenticated")?;

    host.set_controller_secret(NEXT_CONTROLLER.text)?;
    bounce(&connected.target)?;
    connected.a().wait_until_gone()?;
    expect_line(&log.take(), "dhchap_ctrl_secret; giving up")
}

fn malformed_secrets(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let mut log = KernelLog::from_now()?;
    let cases = [
        (HOST.text.replace("RHY", "RHZ"), Errno::KEYREJECTED),
        (HOST.text.replace("RHY", "R!Y"), Errno::INVAL),
        (HOST.text.replace("HYIE", ""), Errno::INVAL),
        (HOST.text.replace(":00:", ":04:"), Errno::INVAL),
        (HOST.text.replace(":00:", ":"), Errno::INVAL),
        (HOST.text.to_lowercase(), Errno::INVAL),
    ];
    for (text, errno) in &cases {
        for name in ["dhchap_secret", "dhchap_ctrl_secret"] {
            expect_failure(
                &target,
                &format!("{},{name}={text}", one_way(HOST)),
                *errno,
                name,
            )?;
        }
    }
    let lone = format!("dhchap_ctrl_secret={}", CONTROLLER.text);
    expect_refusal(&target.options(0, &lone), Errno::NOKEY)?;
    let connections = target.port(0).counters().connections;
    ensure!(connections == 0, "a bad secret reached the target");

    let plain = target.connect(0, "")?;
    let keyed = target.connect(0, &format!("duplicate_connect,{}", one_way(HOST)))?;
    for (text, errno) in &cases {
        let written = sysfs::try_write(keyed.attribute("dhchap_secret"), text);
        expect_errno(written, *errno).context(text.clone())?;
    }
    keyed.expect("dhchap_secret", HOST.text)?;
    for (controller, name) in [(plain, "dhchap_secret"), (keyed, "dhchap_ctrl_secret")] {
        let file = controller.attribute(name);
        expect_errno(sysfs::try_write(&file, HOST.text), Errno::INVAL)?;
        controller.expect(name, "none")?;
        let mode = file.metadata()?.permissions().mode() & 0o777;
        ensure!(mode == 0o600, "{name} has the mode {mode:o}");
    }
    expect_no_secret(&log.take())
}
