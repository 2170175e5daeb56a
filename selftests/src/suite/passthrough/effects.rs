// SPDX-License-Identifier: GPL-2.0

//! What the driver does around a user's command: pausing, scanning, fencing and keeping alive.

use nvmeof_target::proto::opcode::admin;
use nvmeof_target::Reply;

use super::*;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("format_excludes_io", format_excludes_io).debug();
    tests.ours("format_loses_its_connection", format_is_lost);
    tests.ours("lost_writes_are_fenced", lost_writes).debug();
    tests.ours("timeout", timeout);
    tests.both("keep_alive_timer", keep_alive_timer);
    tests.ours("fence_follows_keep_alive", fence_follows_keep_alive);
}

fn is_format(request: &Request) -> bool {
    !request.is_io() && request.command().opcode == admin::FORMAT_NVM
}

fn format() -> Order {
    Order::new(Command::new(admin::FORMAT_NVM, 1), Data::None)
}

/// The I/O is on one controller, and the command goes to the other.
fn format_excludes_io(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    let (hooks, node) = (connected.target.hooks(), generic(&connected)?);
    let slow = HeldCommand::set(&hooks, is_probe_write);
    let earlier = connected.disk.start_write(PROBE, &pattern(1, BLOCK));
    let slow = slow.caught()?;

    let (formats, held) = (
        CommandCounter::watching(&hooks, is_format),
        HeldCommand::set(&hooks, is_format),
    );
    let formatting = start(&open(&connected.b().node())?, Form::Admin, format());
    sleep(millis(300));
    ensure!(formats.count() == 0, "the format overtook a write");
    slow.resume();
    let running = held.caught()?;
    earlier.join("the earlier write")??;

    let io = CommandCounter::watching(&hooks, Request::is_io);
    let data = pattern(2, BLOCK);
    let later = connected.disk.start_write(PROBE, &data);
    let mut ring = Ring::new()?;
    let flush = Order::new(Command::flush(1), Data::None);
    ring.start_io(&node, &flush)?;
    let flushing = start(&node, Form::Io, flush);
    connected.a().set("rescan_controller", 1)?;
    sleep(millis(300));
    ensure!(io.count() == 0, "I/O ran beside the format");

    let unannounced = connected.target.subsystem().quietly();
    unannounced.change_namespace(1, |namespace| namespace.block_size = 512)?;
    running.reply(Reply::success());
    succeeded(formatting.join("the format")?)?;
    sysfs::expect(connected.disk.attribute("queue/logical_block_size"), 512)?;
    later.join("the later write")??;
    succeeded(flushing.join("the later ioctl")?)?;
    succeeded(reap(&mut ring)?)?;
    connected.volume.expect(PROBE, &data)
}

/// The connection fails while I/O is paused for Format NVM. It must recover, and I/O resume.
fn format_is_lost(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    connected.shorten_fences()?;
    let mut load = Load::start(&connected.disk)?;
    let _fault = connected.target.hooks().once(is_format, Action::Disconnect);
    expect_errno(
        run(&generic(&connected)?, Form::Admin, format())?,
        Errno::INTR,
    )?;
    load.advance()?;
    load.finish()
}

fn expect_held(lost: Instant, hold: Duration) -> Result<()> {
    let delay = lost.elapsed();
    // Timers count in jiffies.
    ensure!(
        delay + millis(20) >= hold,
        "it ended after {delay:.1?}, not {hold:.1?}"
    );
    Ok(())
}

fn lost_writes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "")?;
    connected.a().set("fencing", "100000")?;
    let (node, mut ring) = (generic(&connected)?, Ring::new()?);
    let is_probe = |request: &Request| is_probe_read(request) || is_probe_write(request);
    let seen = CommandCounter::applying(&connected.target.hooks(), is_probe, || Action::Drop);
    let mut write = start(&node, Form::Io, write_of(&pattern(1, BLOCK)));
    ring.start_io(&node, &write_of(&pattern(2, 16 * BLOCK)))?;
    let read = start(&node, Form::Io, read_into(Region::new(BLOCK)));
    seen.wait_for(3)?;

    connected.target.set_port_up(0, false)?;
    expect_errno(read.join("the read")?, Errno::INTR)?;
    connected.disk.read(0, BLOCK)?;
    // The driver does not know which blocks a user's command changes.
    let mut later = connected.disk.start_write(0, &pattern(3, BLOCK));
    let early = later.ends_within(millis(300))
        || write.ends_within(Duration::ZERO)
        || ring.reap().is_some();
    connected.a().set("fencing", "0")?;
    ensure!(!early, "a write was reported while the fence stood");
    later.join("the later write")??;
    expect_errno(write.join("the write")?, Errno::INTR)?;
    expect_errno(reap(&mut ring)?, Errno::INTR)?;
    ensure!(seen.count() == 3, "a command was sent again");
    Ok(())
}

/// A timeout resets the controller, so `timeout_ms` cannot shorten it without `CAP_SYS_ADMIN`.
fn timeout(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "reconnect_delay=1")?;
    let (node, old_id) = (generic(&connected)?, connected.a().number("cntlid")?);
    let mut read = read_into(Region::new(BLOCK));
    read.timeout_ms = 1;
    let slow = CommandCounter::applying(&connected.target.hooks(), is_probe_read, || {
        Action::Delay(millis(1500))
    });
    let (theirs, order) = (node.clone(), read.clone());
    as_nobody(move || succeeded(order.run(&theirs, Form::Io, Abi::Native)).map(drop))?;
    slow.expect_injected("the delay")?;
    drop(slow);

    let _never = connected.target.hooks().once(is_probe_read, Action::Drop);
    expect_errno(run(&node, Form::Io, read)?, Errno::INTR)?;
    connected.a().wait_for_reconnect(old_id)?;
    connected.disk.exercise()
}

fn set_keep_alive(connected: &ConnectedDisk, time: Duration) -> Result<io::Result<Answer>> {
    let command = Command::set_keep_alive_timer(time.as_millis() as u32);
    let node = open(&connected.a().node())?;
    run(&node, Form::Admin, Order::new(command, Data::None))
}

fn keep_alive_timer(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "keep_alive_tmo=120")?;
    expect_errno(set_keep_alive(&connected, Duration::ZERO)?, Errno::INVAL)?;
    connected.a().expect("kato", 120)?;
    connected.expect_no_reconnect(|| {
        succeeded(set_keep_alive(&connected, short_kato())?)?;
        // nvmet takes a second period to notice, after the traffic in the first.
        sleep(
            short_kato()
                * if connected.target.is_scriptable() {
                    1
                } else {
                    2
                }
                + millis(500),
        );
        connected.disk.exercise()
    })?;
    connected.a().reset()?;
    connected.a().expect("kato", short_kato().as_secs())?;
    let question = Order::new(Command::get_features(0x0f), Data::None);
    let asked = succeeded(run(&open(&connected.a().node())?, Form::Admin, question)?)?;
    ensure!(
        millis(asked) == short_kato(),
        "a reset asked for {asked} ms"
    );
    Ok(())
}

/// Set Features is never answered, so the fence must cover the longer of the old and the new KATO.
fn fence_follows_keep_alive(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, "keep_alive_tmo=120")?;
    let longer = short_kato() + secs(1);
    succeeded(set_keep_alive(&connected, short_kato())?)?;
    connected.a().set("fence_margin_ms", 0)?;
    let hooks = connected.target.port(0).hooks();
    let held = HeldCommand::set(&hooks, is_probe_write);
    let write = connected.disk.start_write(PROBE, &pattern(1, BLOCK));
    held.caught()?;

    let held = HeldCommand::set(&hooks, is_set_features);
    let command = Command::set_keep_alive_timer(longer.as_millis() as u32);
    let node = open(&connected.a().node())?;
    let change = start(&node, Form::Admin, Order::new(command, Data::None));
    held.caught()?;
    let lost = Instant::now();
    connected.target.set_port_up(0, false)?;
    write.join("the write")??;
    expect_held(lost, longer * 2)?;
    expect_errno(change.join("Set Features")?, Errno::INTR)
}
