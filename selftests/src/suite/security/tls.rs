// SPDX-License-Identifier: GPL-2.0

//! TLS 1.3 with pre-shared keys: data, keys, the handshake, and records that hold no data.

use nvmeof_target::{Pdu, TlsRecord};
use rustix::io::Errno;

use crate::fixture::tls::{Hash, Key, Tlshd};
use crate::host::fabrics::{expect_errno, expect_refusal, HOST_ID, HOST_NQN};
use crate::suite::data::sweep;
use crate::suite::prelude::*;
use crate::system::netns::NetNamespace;

/// Each queue costs a handshake, which is slow under emulation.
const TLS: &str = "tls,nr_io_queues=1,reconnect_delay=1";

pub(super) fn register(tests: &mut Registry) {
    tests.tcp_both("tls_sizes", |setup| sizes(setup, "nr_io_queues=2", 4 * MIB));
    tests.tcp_both("tls_digests", |setup| sizes(setup, DIGESTS, 2 * MIB));
    tests.tcp("tls_full_socket", full_socket);
    tests.tcp_both("tls_rotation", rotation);
    tests.tcp("tls_key_choice", key_choice);
    tests.tcp("tls_own_keyring", own_keyring);
    tests.tcp_both("tls_wrong_key", wrong_key);
    tests.tcp("tls_lost_key_ends_reconnecting", lost_key);
    tests.tcp_both("tls_on_one_side_only", one_side_only);
    tests.tcp("tls_handshake_ends", handshake_ends).debug();
    tests.tcp("tls_network_namespace", network_namespace);
    tests.tcp("tls_tickets", tickets).debug();
    tests.tcp("tls_interruptions", interruptions);
    tests.tcp("tls_nvme_cli", nvme_cli);
}

/// A disk whose port requires TLS.
struct TlsDisk {
    // First, so that the controller goes before its key.
    connected: ConnectedDisk,
    key: Key,
    _agent: Tlshd,
}

impl TlsDisk {
    fn connect(setup: Setup, options: &str) -> Result<Self> {
        let (target, key, agent) = prepare(setup)?;
        let connected = ConnectedDisk::on(target, Volume::new(1), &format!("{TLS},{options}"))?;
        connected.shorten_fences()?;
        Ok(Self {
            connected,
            key,
            _agent: agent,
        })
    }
}

fn prepare(setup: Setup) -> Result<(TestTarget, Key, Tlshd)> {
    let target = TestTarget::with_tls(setup, true)?;
    let key = Key::generate(&target, Hash::Sha256)?;
    Ok((target, key, Tlshd::start()?))
}

fn expect_last_error(directory: impl AsRef<std::path::Path>, words: &str) -> Result<()> {
    let found = sysfs::read(directory.as_ref().join("last_error"))?;
    ensure!(found.contains(words), "the reason given is {found:?}");
    Ok(())
}

/// The errno is `tlshd`'s, and depends on how the target hangs up.
fn expect_failed_handshake(options: &str) -> Result<()> {
    ensure!(fabrics::request(options)?.is_err(), "the connect succeeded");
    expect_last_error(fabrics::CONTROL, "does not have this key")
}

fn sizes(setup: Setup, options: &str, largest: usize) -> Result<()> {
    let TlsDisk { connected, key, .. } = &TlsDisk::connect(setup, options)?;
    connected.a().expect("tls_key", key.shown())?;
    connected.a().expect("tls_mode", "tls")?;
    ensure!(
        !connected.a().attribute("tls_keyring").exists(),
        "tls_keyring is shown although none was named"
    );
    sweep(connected, largest)?;
    connected
        .expect_no_reconnect(|| Load::with_workers(&connected.disk, 6, Duration::ZERO)?.finish())
}

/// After the socket has been full, sending must resume, and kTLS must not keep a partial record.
fn full_socket(setup: Setup) -> Result<()> {
    let (target, _key, _agent) = prepare(setup)?;
    target
        .port(0)
        .configure(|port| port.in_capsule_data = MIB)?;
    let connected = ConnectedDisk::on(target, Volume::new(1), &format!("{TLS},keep_alive_tmo=60"))?;
    let data = pattern(1, 8 * MIB);
    connected.expect_no_reconnect(|| {
        connected.target.port(0).silence();
        let mut write = connected.disk.start_write(0, &data);
        ensure!(!write.ends_within(secs(1)), "a silent target took a write");
        connected.target.port(0).wake();
        write.join("the write")??;
        connected.volume.expect(0, &data)
    })
}

fn rotation(setup: Setup) -> Result<()> {
    let TlsDisk { connected, key, .. } = &TlsDisk::connect(setup, "")?;
    let (controller, mut load) = (connected.a(), Load::start(&connected.disk)?);
    let replace = |old: &Key| {
        connected.target.tls_keys().for_each(|keys| keys.clear());
        let new = Key::generate(&connected.target, Hash::Sha256)?;
        old.revoke().map(|()| new)
    };

    let second = replace(key)?;
    connected.expect_no_reconnect(|| load.advance())?;
    controller.expect("tls_key", key.shown())?;
    controller.reset()?;
    controller.expect("tls_key", second.shown())?;
    load.advance()?;

    let third = replace(&second)?;
    connected.target.set_port_up(0, false)?;
    controller.wait_for("connecting")?;
    controller.expect("tls_key", "")?;
    connected.target.set_port_up(0, true)?;
    load.advance()?;
    controller.wait_for("live")?;
    controller.expect("tls_key", third.shown())?;
    load.finish()
}

fn key_choice(setup: Setup) -> Result<()> {
    let target = TestTarget::with_tls(setup, false)?;
    let refused = |options: &str, errno| expect_refusal(&target.options(0, options), errno);
    let _agent = Tlshd::start()?;
    refused(TLS, Errno::NOKEY)?;
    refused("tls,tls_key=1", Errno::NOKEY)?;
    refused("tls,keyring=1", Errno::NOKEY)?;
    let (_weak, empty) = (Key::generate(&target, Hash::Sha256)?, Key::ring("empty")?);
    refused(&format!("tls,keyring={}", empty.serial), Errno::NOKEY)?;
    ensure!(target.port(0).counters().connections == 0, "it connected");

    // Whether SHA-384 works depends on tlshd's GnuTLS, so the target only notes what is offered.
    let strong = Key::generate(&target, Hash::Sha384)?;
    let (sender, offers) = std::sync::mpsc::channel();
    target
        .userspace_target()
        .set_logger(move |line| drop(sender.send(line.to_string())));
    let keys = target.tls_keys().next().context("no keys")?;
    keys.clear();
    refused(TLS, Errno::ACCESS)?;
    let offers: Vec<_> = offers.try_iter().filter(|l| l.contains("NVMe")).collect();
    ensure!(
        matches!(&offers[..], [only] if only.contains("NVMe1R02")),
        "the host offered {offers:?}"
    );

    // A named key prevails, and asks for TLS although the port would do without.
    let named = Key::generate(&target, Hash::Sha256)?;
    let controller = target.connect(0, &format!("nr_io_queues=1,tls_key={}", named.serial))?;
    controller.expect("tls_key", named.shown())?;
    let queues = target.port(0).queues();
    ensure!(
        queues.len() == 2 && queues.iter().all(|queue| queue.tls_identity().is_some()),
        "a queue is not protected"
    );
    strong.revoke()?;
    refused(&format!("tls,tls_key={}", strong.serial), Errno::KEYREVOKED)
}

fn own_keyring(setup: Setup) -> Result<()> {
    let (target, key, _agent) = prepare(setup)?;
    let ring = Key::ring("own")?;
    key.move_to(&ring)?;
    let options = format!("{TLS},keyring={}", ring.serial);
    let connected = ConnectedDisk::on(target, Volume::new(1), &options)?;
    connected.a().expect("tls_key", key.shown())?;
    connected.a().expect("tls_keyring", "own")?;
    connected.disk.exercise()
}

fn wrong_key(setup: Setup) -> Result<()> {
    let (target, key, _agent) = prepare(setup)?;
    let ring = Key::ring("counterfeits")?;
    let _wrong = key.copy_with_other_secret(&ring)?;
    let options = format!("{TLS},keyring={}", ring.serial);
    expect_failed_handshake(&target.options(0, &options))
}

fn lost_key(setup: Setup) -> Result<()> {
    let TlsDisk { connected, key, .. } = &TlsDisk::connect(setup, "ctrl_loss_tmo=-1")?;
    let options = format!(
        "{TLS},ctrl_loss_tmo=-1,duplicate_connect,tls_key={}",
        key.serial
    );
    let named = connected.target.connect(0, &options)?;
    key.revoke()?;
    connected.disk.exercise()?;
    connected.target.port(0).reset_connections();
    connected.a().wait_until_gone()?;
    named.wait_until_gone()?;
    connected.disk.expect_read_error()
}

fn one_side_only(setup: Setup) -> Result<()> {
    let (mut target, _key, _agent) = prepare(setup)?;
    target.add_port(target.address(0).ip())?;
    let plain_host = fabrics::request(target.options(0, ""))?;
    ensure!(plain_host.is_err(), "a port that requires TLS did without");
    expect_failed_handshake(&target.options(1, TLS))?;
    let plain = target.connect(1, "nr_io_queues=1")?;
    for name in ["tls_key", "tls_mode"] {
        ensure!(!plain.attribute(name).exists(), "{name} is shown");
    }
    Ok(())
}

/// A request is cancelled both before `tlshd` has taken it and after.
fn handshake_ends(setup: Setup) -> Result<()> {
    let target = TestTarget::with_tls(setup, true)?;
    let _key = Key::generate(&target, Hash::Sha256)?;
    expect_refusal(&target.options(0, TLS), Errno::SRCH)?;
    expect_last_error(fabrics::CONTROL, "tlshd")?;

    let agent = Tlshd::start()?;
    agent.freeze(true)?;
    agent.set_timeout(1)?;
    expect_refusal(&target.options(0, TLS), Errno::TIMEDOUT)?;
    expect_last_error(fabrics::CONTROL, "the TLS handshake")?;
    agent.freeze(false)?;

    agent.set_timeout(3600)?;
    wait::until("the connections to end", || {
        target.port(0).queues().is_empty()
    })?;
    target.port(0).silence();
    let connect = target.start_connect(0, TLS);
    let unread = format!("ss -Htn sport = :{}", target.address(0).port());
    wait::until("the ClientHello", || {
        let has_bytes = |line: &str| line.split_whitespace().nth(1) != Some("0");
        command::run(&unread).is_ok_and(|sockets| sockets.lines().any(has_bytes))
    })?;
    let controller = Controller::all().pop().context("no controller")?;
    wait::within("the deletion", controller.delete()?, secs(5))?;
    expect_errno(connect.join("the connect")??, Errno::CONNABORTED)?;
    target.port(0).wake();
    wait::until("the connection to end", || {
        target.port(0).queues().is_empty()
    })
}

fn network_namespace(setup: Setup) -> Result<()> {
    let (namespace, _outside) = (NetNamespace::create()?, Tlshd::start()?);
    let (connected, _key, _inside) = namespace.enter(|| {
        let target = TestTarget::with_tls(setup, true)?;
        let key = Key::generate(&target, Hash::Sha256)?;
        expect_refusal(&target.options(0, TLS), Errno::SRCH)?;
        let agent = Tlshd::start()?;
        Ok((ConnectedDisk::on(target, Volume::new(1), TLS)?, key, agent))
    })?;
    connected.a().reset()?;
    connected.disk.exercise()
}

/// Session tickets before the ICResp, between PDUs and within one, and more of them than the
/// receive worker reads in one run.
fn tickets(setup: Setup) -> Result<()> {
    let flood = |queue: &nvmeof_target::Queue| {
        (0..20).for_each(|_| queue.send_tls(TlsRecord::Ticket));
    };
    let (target, _key, _agent) = prepare(setup)?;
    let _early = target.hooks().on_accept(move |queue, _| {
        flood(queue);
        Greeting::After(millis(50))
    });
    let connected = ConnectedDisk::on(target, Volume::new(1), TLS)?;
    let hooks = connected.target.hooks();
    let within = CommandCounter::tampering(&hooks, is_probe_read, move |request, pdus| {
        let mut head = pdus.remove(0).to_bytes(request.queue());
        let tail = head.split_off(100);
        pdus.splice(
            ..0,
            [Pdu::Raw(head), Pdu::Pause(millis(50)), Pdu::Raw(tail)],
        );
        flood(request.queue());
    });
    connected.expect_no_reconnect(|| {
        connected.target.port(0).queues().iter().for_each(flood);
        connected.disk.exercise()?;
        connected
            .disk
            .expect(PROBE, &connected.fill_probe(4 * KIB)?)
    })?;
    within.expect_injected("the tickets within a PDU")
}

fn interruptions(setup: Setup) -> Result<()> {
    let TlsDisk { connected, .. } = &TlsDisk::connect(setup, "")?;
    let mut load = Load::start(&connected.disk)?;
    for (record, reason) in [
        (TlsRecord::KeyUpdate, "key update"),
        (TlsRecord::CloseNotify, "closed the TLS session"),
        (TlsRecord::Forged, "damaged or forged"),
    ] {
        let id = connected.a().number("cntlid")?;
        let queue = connected
            .target
            .port(0)
            .queues()
            .pop()
            .context("no queue")?;
        queue.send_tls(record);
        connected.a().wait_for_reconnect(id)?;
        expect_last_error(connected.a().directory(), reason)?;
        load.advance()?;
    }
    load.finish()
}

/// Discovery says that the port has TLS, and the host is given only the configured key.
fn nvme_cli(setup: Setup) -> Result<()> {
    let (target, _agent) = (TestTarget::with_tls(setup, false)?, Tlshd::start()?);
    let volume = target.add(Volume::new(1))?;
    let key = command::run("nvme gen-tls-key --hmac 1")?;
    target
        .tls_keys()
        .next()
        .context("no keys")?
        .configure(&key)?;
    let (ip, port, nqn) = (
        target.address(0).ip(),
        target.address(0).port(),
        &target.nqn,
    );
    let route = format!("-t tcp -a {ip} -s {port} -q {HOST_NQN} -I {HOST_ID}");

    let log = command::json(&format!("nvme discover -o json {route}"))?;
    let entry = &log["records"][0];
    ensure!(entry["sectype"] == "tls13", "discovery lists {entry}");
    let connect = format!("nvme connect -i 1 -n {nqn} {route} --tls --tls-key {key}");
    command::run(&connect)?;
    let controller = Controller::all().pop().context("no controller")?;
    controller.expect("tls_mode", "tls")?;
    controller.expect("tls_keyring", ".nvme")?;
    volume.disk()?.exercise()
}
