// SPDX-License-Identifier: GPL-2.0

//! Secure concatenation.

use rustix::io::Errno;

use super::auth::{expect_failure, expect_line, expect_no_secret, LONG_KATO};
use crate::fixture::dhchap::{message::*, *};
use crate::fixture::tls::Tlshd;
use crate::fixture::Transport;
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    let (nvmet, tcp) = (Backend::Nvmet, Transport::Tcp);
    tests
        .only(nvmet, tcp, "concat_renewal", renewal)
        .limit_secs(240);
    tests
        .only(nvmet, tcp, "concat_mutual", both_ways)
        .limit_secs(240)
        .debug();
    tests.tcp("concat_not_granted", not_granted);
}

fn concat(secrets: String) -> String {
    format!("concat,{secrets},nr_io_queues=1,{LONG_KATO}")
}

fn prepare(setup: Setup) -> Result<(TestTarget, NvmetHost)> {
    let target = TestTarget::with_tls(setup, false)?;
    let host = NvmetHost::with_secrets(&target)?;
    host.choose("hmac(sha256)", "ffdhe2048")?;
    Ok((target, host))
}

/// The serial numbers of the keys generated for the target's subsystem that are not revoked.
fn valid_keys(target: &TestTarget) -> Result<Vec<String>> {
    let keys = std::fs::read_to_string("/proc/keys")?;
    let generated = keys
        .lines()
        .filter(|line| line.contains("NVMe1G01") && line.contains(&target.nqn));
    let fields = generated.filter_map(|line| line.split_once(' '));
    let valid = fields.filter(|(_, flags)| !flags.starts_with("IR"));
    Ok(valid.map(|(serial, _)| serial.into()).collect())
}

fn renewal(setup: Setup) -> Result<()> {
    let _agent = Tlshd::start()?;
    let (target, host) = prepare(setup)?;
    let mut log = KernelLog::from_now()?;
    let connected = ConnectedDisk::on(target, Volume::new(1), &concat(one_way(HOST)))?;
    let controller = connected.a();
    controller.expect("tls_mode", "concat")?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;

    let mut keys = Vec::new();
    let mut expect_new_key = |after: &str| {
        let is_new = |key: &String| !key.is_empty() && !keys.contains(key);
        let current = || controller.get("tls_key").ok().filter(is_new);
        let key = wait::for_value(&format!("a new key after {after}"), current)?;
        load.advance()?;
        controller.expect("tls_configured_key", &key)?;
        let valid = valid_keys(&connected.target)?;
        ensure!(valid == [key.clone()], "{valid:?} are valid after {after}");
        keys.push(key);
        Ok(())
    };
    expect_new_key("the connect")?;
    let other = sysfs::try_write(controller.attribute("tls_configured_key"), 1);
    fabrics::expect_errno(other, Errno::INVAL)?;
    controller.set("tls_configured_key", 0)?;
    expect_new_key("a renewal")?;
    host.set_secret(NEXT_HOST.text)?;
    controller.set("dhchap_secret", NEXT_HOST.text)?;
    expect_new_key("a change of the secret")?;
    connected.target.set_port_up(0, false)?;
    connected.target.set_port_up(0, true)?;
    expect_new_key("a loss")?;
    load.finish()?;

    controller.delete()?;
    ensure!(
        valid_keys(&connected.target)?.is_empty(),
        "a key outlives its use"
    );
    let lines = log.take();
    // This is how nvmet reports a controller whose admin queue is encrypted.
    expect_line(&lines, ", TLS.")?;
    expect_no_secret(&lines)
}

fn both_ways(setup: Setup) -> Result<()> {
    let _agent = Tlshd::start()?;
    let (target, _host) = prepare(setup)?;
    let mistaken = concat(mutual(HOST, NEXT_CONTROLLER));
    expect_failure(&target, &mistaken, Errno::KEYREJECTED, "not match")?;
    let connected = ConnectedDisk::on(target, Volume::new(1), &concat(mutual(HOST, CONTROLLER)))?;
    let key = connected.a().get("tls_key")?;
    ensure!(
        valid_keys(&connected.target)? == [key],
        "no generated key is in use"
    );
    connected.disk.expect(PROBE, &connected.fill_probe(4096)?)
}

/// Whichever step of secure concatenation the target omits, the host uses no queue without TLS.
fn not_granted(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let used = CommandCounter::watching(&target.hooks(), |request| {
        matches!(request.kind(), nvmeof_target::Kind::PropertyGet(_))
    });
    let (one_way, mutual) = (concat(one_way(HOST)), concat(mutual(HOST, CONTROLLER)));
    expect_failure(&target, &one_way, Errno::NOKEY, "does not ask")?;

    let authenticator = Authenticator::on(&target);
    expect_failure(&target, &one_way, Errno::PROTO, "concat needs one")?;

    // The second challenge has another Diffie-Hellman value than the authenticated first one.
    let mut challenges = 0;
    authenticator.script().with_group = true;
    authenticator.script().edit = Box::new(move |message| {
        challenges += usize::from(message[1] == CHALLENGE);
        if challenges == 2 && message[1] == CHALLENGE {
            message[303] = 3;
        }
    });
    authenticator.take(REPLY);
    expect_failure(&target, &mutual, Errno::KEYREJECTED, "refused")?;
    let replies = authenticator.take(REPLY);
    let demands_proof = |(_, reply): &(u16, Vec<u8>)| reply[12..16] != [0; 4];
    ensure!(
        replies.len() == 2 && replies.iter().all(demands_proof),
        "the host did not ask for a second proof"
    );

    authenticator.script().authreq = ASCR;
    authenticator.script().controller = NEXT_CONTROLLER;
    expect_failure(&target, &mutual, Errno::KEYREJECTED, "not match")?;
    let offers = authenticator.take(NEGOTIATE);
    ensure!(
        offers.len() == 1 && offers[0].1[6] == 2,
        "a target that demands concatenation was offered {offers:?}"
    );

    // Authentication succeeds, but the target has no TLS.
    let result = target.start_connect(0, &one_way).join("the connect")??;
    ensure!(result.is_err(), "the host connected without TLS");
    ensure!(authenticator.take(REPLY).len() == 1, "no key was generated");
    ensure!(used.count() == 0, "a connection was used in the clear");
    Ok(())
}
