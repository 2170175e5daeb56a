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

/// The target's timer runs from the Connect command, and more than half of it passes before the
/// host may send a Keep Alive.
fn keep_alive_after_slow_start(setup: Setup) -> Result<()> {
    let target = TestTarget::new(setup, 1)?;
    let slow = Action::Delay(millis(3100));
    let _slow = target.hooks().once(is_identify_controller, slow);
    let keep_alives = CommandCounter::watching(&target.hooks(), is_keep_alive);
    target.connect(0, "keep_alive_tmo=6")?;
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
    // The target runs them, so its own timer is content.
    let hooks = connected.target.hooks();
    let mute = hooks.on_reply(|request, _| when(is_keep_alive(request), Action::Drop));
    let started = Instant::now();
    connected.a().wait_for_reconnect(before)?;
    drop(mute);
    wait::within("noticing", started.elapsed(), short_kato() * 2 + secs(3))?;
    connected.disk.exercise()
}

/// After an error the host must try again or reconnect, before the target gives it up.
fn keep_alive_fails(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "keep_alive_tmo=4,reconnect_delay=1")?;
    let keep_alives = CommandCounter::watching(&connected.target.hooks(), is_keep_alive);
    let _failure = connected
        .target
        .hooks()
        .once(is_keep_alive, Action::Fail(FINAL));
    keep_alives.wait_for(2)?;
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
    Driver::current().set("admin_timeout", stretch(secs(1)).as_secs())?;
    let target = TestTarget::new(setup, 1)?;
    let _loss = target.hooks().once(is_identify_controller, Action::Drop);
    let outcome = target
        .start_connect(0, "keep_alive_tmo=120")
        .join("the connect")??;
    ensure!(outcome.is_err(), "the connect succeeded without Identify");
    target.connect(0, "")?.expect("state", "live")
}

/// A reconnect makes a new controller, which may be smaller or larger than the last.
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

fn backs_off(setup: Setup) -> Result<()> {
    const DELAY: Duration = secs(2);
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=2")?;
    let attempts = CommandCounter::refusing_connections(&connected.target.hooks());
    let lost = Instant::now();
    connected.target.port(0).reset_connections();
    sleep(secs(7));
    let times = attempts.times();
    let gaps: Vec<Duration> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    observe(format!("attempts came {gaps:.1?} apart"));
    let first = *times.first().context("no reconnect was tried")? - lost;
    wait::within("the first attempt", first, secs(1))?;
    ensure!(
        (3..=20).contains(&gaps.len()),
        "attempts came {gaps:.1?} apart"
    );
    ensure!(
        gaps[0] < gaps[gaps.len() - 1],
        "no backing off in {gaps:.1?}"
    );
    ensure!(
        gaps[gaps.len() - 1] > DELAY / 3,
        "{gaps:.1?} never nears reconnect_delay"
    );
    gaps.iter()
        .try_for_each(|gap| wait::within("a pause", *gap, DELAY + secs(1)))
}

fn refused_for_good(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    connected
        .target
        .userspace_target()
        .remove_subsystem(connected.target.subsystem());
    connected.disk.expect_read_error()?;
    connected.a().wait_until_gone()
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
    let requeues = connected
        .disk
        .attribute("diag/io_requeue_no_usable_path_count");
    wait::until("the read to wait", || {
        sysfs::number(&requeues).is_ok_and(|count| count > 0)
    })?;
    drop(refusals);
    read.join("the read")??;
    connected.a().wait_for("live")?;
    connected.disk.exercise()
}
