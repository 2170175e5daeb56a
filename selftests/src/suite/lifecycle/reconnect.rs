// SPDX-License-Identifier: GPL-2.0

//! Noticing that the only connection is lost, and getting it back.

use std::path::Path;

use crate::fixture::nvmet;
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests.both("target_restarts", target_restarts).debug_both();
    tests.ours("one_queue_lost", one_queue_lost).debug();
    tests.both("keep_alive_holds_idle_connection", keep_alive_holds);
    tests
        .ours("keep_alive_unanswered", keep_alive_unanswered)
        .debug();
    tests.ours("keep_alive_after_slow_start", keep_alive_after_slow_start);
    tests.ours("keep_alive_fails", keep_alive_fails);
    tests.ours("keep_alive_despite_traffic", keep_alive_despite_traffic);
    tests.ours("io_timeout", io_timeout).debug();
    tests.ours("admin_timeout", admin_timeout).debug();
    tests.tcp("icresp_timeout", icresp_timeout);
    tests
        .ours("limits_change_on_reconnect", limits_change)
        .debug();
    tests.ours("reconnect_backs_off", backs_off);
    tests
        .ours("reconnect_refused_for_good", refused_for_good)
        .debug();
    tests.on(Backend::Nvmet, "reconnect_refused_once", refused_once);
    tests.ours("no_reconnect", no_reconnect);
    tests.ours("reset_with_target_down", reset_with_target_down);
}

fn target_restarts(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup.closing_under_load(), "reconnect_delay=1")?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    for _ in 0..2 {
        connected.target.set_port_up(0, false)?;
        connected.a().wait_for("connecting")?;
        connected.target.set_port_up(0, true)?;
        connected.a().wait_for("live")?;
        load.advance()?;
    }
    load.finish()
}

/// The Keep Alive Timer starts with the Connect command, and a slow Identify uses up more than half
/// of KATO before the host may send a Keep Alive.
fn keep_alive_after_slow_start(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let slow = Action::Delay(millis(3100));
    let slow = CommandCounter::once(&target.hooks(), is_identify_controller, slow);
    let keep_alives = CommandCounter::watching(&target.hooks(), is_keep_alive);
    target.connect(0, "keep_alive_tmo=6")?;
    slow.expect_injected("the delay")?;
    keep_alives.wait_for(1)?;
    let endings = target.port(0).endings();
    ensure!(endings.is_empty(), "connections ended: {endings:?}");
    Ok(())
}

fn one_queue_lost(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    for pick in [<[_]>::first, <[_]>::last] {
        let before = connected.a().number("cntlid")?;
        pick(&connected.target.port(0).queues())
            .context("no queue")?
            .reset();
        connected.a().wait_for_reconnect(before)?;
        connected.disk.exercise()?;
    }
    Ok(())
}

fn keep_alive_holds(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, &short_timers())?;
    connected.expect_no_reconnect(|| {
        // nvmet may take two periods to notice that Keep Alives have stopped.
        sleep(short_kato() * 2 + millis(500));
        connected.disk.exercise()
    })
}

fn keep_alive_unanswered(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, &short_timers())?;
    let before = connected.a().number("cntlid")?;
    // The target runs each Keep Alive, so its own timer does not expire.
    let hooks = connected.target.hooks();
    let unanswered = CommandCounter::dropping_replies(&hooks, is_keep_alive);
    let started = Instant::now();
    connected.a().wait_for_reconnect(before)?;
    unanswered.expect_injected("the loss of its completion")?;
    drop(unanswered);
    wait::within("noticing", started.elapsed(), short_kato() * 2 + secs(3))?;
    connected.disk.exercise()
}

/// After a Keep Alive fails, the host must send another or reconnect before KATO expires.
fn keep_alive_fails(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "keep_alive_tmo=4,reconnect_delay=1")?;
    let hooks = connected.target.hooks();
    CommandCounter::once(&hooks, is_keep_alive, Action::Fail(FINAL)).wait_for(1)?;
    let ran = || connected.target.port(0).counters().keep_alives;
    let before = ran();
    wait::until("the next Keep Alive", || ran() > before)?;
    let endings = connected.target.port(0).endings();
    ensure!(
        !endings.contains(&nvmeof_target::Ending::KeepAliveExpired),
        "the target's keep-alive timer expired"
    );
    connected.disk.exercise()
}

/// Without TBKAS, other commands do not stand in for a Keep Alive.
fn keep_alive_despite_traffic(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, &short_timers())?;
    let keep_alives = CommandCounter::watching(&connected.target.hooks(), is_keep_alive);
    let load = Load::with_workers(&connected.disk, 1, millis(50))?;
    connected.expect_no_reconnect(|| keep_alives.wait_for(3))?;
    load.finish()
}

fn io_timeout(setup: Setup) -> Result<()> {
    let timeout = stretch(secs(1));
    Driver::current().set("io_timeout", timeout.as_secs())?;
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let before = connected.a().number("cntlid")?;
    let data = connected.fill_probe(4 * KIB)?;
    let _loss = connected.target.hooks().once(is_probe_read, Action::Drop);
    let (found, took) = connected
        .disk
        .start_read(PROBE, data.len())
        .join_timed("the read")?;
    expect_same(&found?, &data)?;
    ensure!(
        took >= timeout.mul_f32(0.9),
        "the read was given up after {took:.1?}"
    );
    connected.a().wait_for_reconnect(before)
}

fn admin_timeout(setup: Setup) -> Result<()> {
    let timeout = stretch(secs(1));
    Driver::current().set("admin_timeout", timeout.as_secs())?;
    let target = TestTarget::new(setup, 1)?;
    let loss = CommandCounter::once(&target.hooks(), is_identify_controller, Action::Drop);
    let (outcome, took) = target
        .start_connect(0, "keep_alive_tmo=120")
        .join_timed("the connect")?;
    loss.expect_injected("the loss")?;
    fabrics::expect_documented_errno(outcome?, rustix::io::Errno::TIMEDOUT)?;
    ensure!(
        took >= timeout.mul_f32(0.9),
        "Identify was given up after {took:.1?}"
    );
    target.connect(0, "")?.expect("state", "live")
}

fn icresp_timeout(setup: Setup) -> Result<()> {
    const TIMEOUT: Duration = secs(10);
    let target = TestTarget::new(setup, 1)?;
    target.port(0).set_greeting(Greeting::Never);
    let (outcome, took) = target.start_connect(0, "").join_timed("the connect")?;
    fabrics::expect_documented_errno(outcome?, rustix::io::Errno::TIMEDOUT)?;
    ensure!(
        took >= TIMEOUT.mul_f32(0.9),
        "the ICReq was given up after {took:.1?}"
    );
    wait::within("the connect", took, TIMEOUT + secs(2))
}

/// A reconnect makes a new controller, whose queue count, MQES, MDTS and IOCCSZ may differ.
fn limits_change(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    for (queues, mqes, mdts, room) in [(1, 15, 3, 0), (64, 1023, 8, 16 * KIB)] {
        let before = connected.a().number("cntlid")?;
        connected.target.subsystem().configure(|config| {
            (config.io_queues, config.mqes, config.mdts) = (queues, mqes, mdts);
        })?;
        connected
            .target
            .port(0)
            .configure(|port| port.in_capsule_data = room)?;
        connected.target.port(0).reset_connections();
        connected.a().wait_for_reconnect(before)?;
        connected
            .a()
            .expect("queue_count", machine::cpus().min(queues.into()) + 1)?;
        load.advance()?;
        let data = connected.fill_probe(256 * KIB)?;
        connected.disk.expect(PROBE, &data)?;
    }
    load.finish()
}

/// The waits start at 250 ms and double up to `reconnect_delay`, each less up to a quarter.
fn backs_off(setup: Setup) -> Result<()> {
    const WAITS: [Duration; 5] = [millis(250), millis(500), secs(1), secs(2), secs(2)];
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=2")?;
    // A connection that is lost during its first scan counts as a failed attempt.
    connected.wait_for_namespace_scan()?;
    let attempts = CommandCounter::refusing_connections(&connected.target.hooks());
    let lost = Instant::now();
    connected.target.port(0).reset_connections();
    attempts.wait_for(WAITS.len() + 1)?;
    let gaps = attempts.gaps();
    observe(format!("attempts came {gaps:.1?} apart"));
    wait::within("the first attempt", attempts.times()[0] - lost, secs(1))?;
    for (gap, nominal) in gaps.iter().zip(WAITS) {
        // Timers count in jiffies.
        ensure!(
            *gap + millis(20) >= nominal * 3 / 4,
            "attempts came {gaps:.1?} apart"
        );
        wait::within("a pause", *gap, nominal + secs(1))?;
    }
    Ok(())
}

/// After a Connect that fails with DNR the host tries once more, `reconnect_delay` later.
fn refused_for_good(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let attempts = CommandCounter::watching(&connected.target.hooks(), is_admin_connect);
    connected
        .target
        .userspace_target()
        .remove_subsystem(connected.target.subsystem());
    connected.disk.expect_read_error()?;
    connected.a().wait_until_gone()?;
    let gaps = attempts.gaps();
    let as_documented = match Driver::current() {
        Driver::Rust => matches!(gaps[..], [gap] if gap + millis(20) >= secs(1)),
        Driver::C => attempts.count() == 1,
    };
    ensure!(
        as_documented,
        "{} attempts came {gaps:.1?} apart",
        attempts.count()
    );
    Ok(())
}

/// A target that restarts may open its port before it admits the host.
fn refused_once(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=3")?;
    let subsystem = Path::new(nvmet::ROOT)
        .join("subsystems")
        .join(&connected.target.nqn);
    let admit = |any: u8| sysfs::write(subsystem.join("attr_allow_any_host"), any);
    admit(0)?;
    let reset = sysfs::try_write(connected.a().attribute("reset_controller"), 1);
    admit(1)?;
    fabrics::expect_errno(reset, rustix::io::Errno::NETRESET)?;
    connected.a().wait_for("live")?;
    connected.disk.exercise()
}

fn no_reconnect(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "ctrl_loss_tmo=0")?;
    let before = connected.target.port(0).counters().connections;
    connected.target.port(0).reset_connections();
    connected.a().wait_until_gone()?;
    ensure!(
        connected.target.port(0).counters().connections == before,
        "the driver tried to reconnect"
    );
    Ok(())
}

fn reset_with_target_down(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let refusals = CommandCounter::refusing_connections(&connected.target.hooks());
    let file = connected.a().attribute("reset_controller");
    let reset = Task::spawn(move || sysfs::try_write(file, 1));
    fabrics::expect_errno(reset.join("the reset")?, rustix::io::Errno::NETRESET)?;
    let read = connected.disk.start_read(0, 4 * KIB);
    connected.disk.wait_for_requeue()?;
    drop(refusals);
    read.join("the read")??;
    connected.a().wait_for("live")?;
    connected.disk.exercise()
}
