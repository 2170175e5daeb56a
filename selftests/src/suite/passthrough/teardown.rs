// SPDX-License-Identifier: GPL-2.0

//! Things that go away while commands are in flight or nodes are open.

use super::*;

pub(super) fn register(tests: &mut Registry) {
    tests.ours("delete_in_flight", delete_in_flight).debug();
    tests.both("resets_and_removal", resets_and_removal).debug();
    tests.ours("ring_closed_in_flight", ring_closed).debug();
    tests
        .ours("process_killed_in_flight", process_killed)
        .debug();
}

fn is_probe(request: &Request) -> bool {
    is_probe_read(request) || is_probe_write(request)
}

fn is_vendor_command(request: &Request) -> bool {
    !request.is_io() && request.command().opcode == 0xc2
}

/// After the deletion, commands on nodes that are still open fail, and those pin the module.
fn delete_in_flight(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_poll_queues=1")?;
    connected.shorten_fences()?;
    let (node, controller) = (generic(&connected)?, open(&connected.a().node())?);
    let is_ours = |request: &Request| is_probe(request) || is_vendor_command(request);
    let seen = CommandCounter::applying(&connected.target.hooks(), is_ours, || Action::Drop);
    let (room, mut plain, mut polled) = (Region::new(BLOCK), Ring::new()?, Ring::polled()?);
    polled.register(room)?;
    polled.start_io(&node, &read_into(room))?;
    plain.start_io(&node, &write_of(&pattern(1, BLOCK)))?;
    plain.start_admin(&controller, &Order::flat(Command::new(0xc2, 0), room))?;
    let write = start(&node, Form::Io64, write_of(&pattern(2, 16 * BLOCK)));
    seen.wait_for(4)?;

    connected.a().set("delete_controller", 1)?;
    connected.a().wait_until_gone()?;
    expect_errno(write.join("the write")?, Errno::INTR)?;
    for ended in [reap(&mut polled)?, reap(&mut plain)?, reap(&mut plain)?] {
        expect_errno(ended, Errno::INTR)?;
    }
    expect_errno(run(&node, Form::Io, read_into(room))?, Errno::AGAIN)?;
    let identify = identify_into(room);
    expect_errno(run(&controller, Form::Admin, identify)?, Errno::AGAIN)?;
    polled.start_io(&node, &read_into(room))?;
    expect_errno(reap(&mut polled)?, Errno::INVAL)?;

    drop((seen, connected, controller));
    let driver = Driver::current();
    let unloaded = command::attempt(&format!("rmmod {}", driver.module()))?;
    ensure!(!unloaded.status.success(), "the module left an open node");
    drop(node);
    driver.unload().and(driver.load())
}

/// A command may fail meanwhile, but every one ends, and none that succeeds has wrong data.
fn resets_and_removal(setup: Setup) -> Result<()> {
    const DEPTH: usize = 8;
    let connected = ConnectedDisk::connect(setup, "keep_alive_tmo=120")?;
    connected.shorten_fences()?;
    let (node, data) = (generic(&connected)?, connected.fill_probe(2 * BLOCK)?);
    let buffers = [(); DEPTH].map(|()| Region::new(data.len()));
    let mut ring = Ring::new()?;
    let mut burst = |event: &dyn Fn() -> Result<()>| -> Result<bool> {
        for buffer in buffers {
            buffer.write(&[0; 2 * BLOCK]);
            ring.start_io(&node, &read_into(buffer))?;
        }
        event()?;
        let mut good = 0;
        for _ in buffers {
            good += usize::from(succeeded(reap(&mut ring)?).is_ok());
        }
        let right = buffers.iter().filter(|found| found.read() == data).count();
        ensure!(right >= good, "{good} reads succeeded, {right} are right");
        Ok(good == DEPTH)
    };
    for _ in 0..scaled(2, 1) {
        burst(&|| connected.a().reset())?;
        ensure!(burst(&|| Ok(()))?, "reads fail right after a reset");
    }
    burst(&|| connected.target.remove(&connected.volume))?;
    wait::until("the disk to go", || !connected.disk.exists())?;
    expect_errno(run(&node, Form::Io, read_into(buffers[0]))?, Errno::AGAIN)
}

/// A ring is closed with reads in flight. Their pages, and bounce buffers, must stay until they
/// end.
fn ring_closed(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "nr_poll_queues=1")?;
    let (node, data) = (generic(&connected)?, connected.fill_probe(BLOCK)?);
    let room = Region::new(3 * BLOCK);
    let mut fixed = Ring::polled()?;
    fixed.register(room)?;
    let mut requests = Vec::new();
    for (mut ring, at) in [(fixed, 0), (Ring::new()?, BLOCK + 1)] {
        let held = HeldCommand::set(&connected.target.hooks(), is_probe_read);
        ring.start_io(&node, &read_into(room.part(at..at + BLOCK)))?;
        requests.push(held.caught()?);
    }
    drop(node);
    connected.expect_no_reconnect(|| {
        requests.into_iter().for_each(Request::resume);
        wait::until("the data", || room.read()[..BLOCK] == data)?;
        connected.disk.exercise()
    })
}

/// A killed process must not exit before its write has ended, as its successor may rewrite the
/// blocks.
fn process_killed(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    let held = HeldCommand::set(&connected.target.hooks(), is_probe_write);
    let mut child = command::prepare(&format!(
        "nvme write {} --start-block={} --data-size={BLOCK} --data=/dev/urandom",
        generic_path(&connected.disk.name),
        PROBE / BLOCK
    ))
    .spawn()?;
    let write = held.caught()?;
    child.kill()?;
    let mut exit = Task::spawn(move || child.wait());
    let early = exit.ends_within(millis(500));
    write.resume();
    ensure!(!early, "the process went before its write had");
    exit.join("the process")??;
    connected.expect_no_reconnect(|| connected.disk.exercise())
}
