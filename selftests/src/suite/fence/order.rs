// SPDX-License-Identifier: GPL-2.0

//! Whatever overlaps a write in doubt comes after it, by whichever way it is sent.

use nvmeof_target::proto::opcode::{admin, log};
use nvmeof_target::{Identity, Kind};

use super::{delay_write, hold_write, lose_a_and_wait};
use crate::suite::prelude::*;

pub(super) fn register(tests: &mut Registry) {
    tests
        .ours("fence_orders_later_writes", later_writes)
        .debug();
    tests.ours("fence_outlives_its_disk", new_disk).debug();
    tests.ours("fence_holds_user_commands", user_commands);
    tests.ours("writes_stop_at_a_namespace_event", namespace_event);
}

/// As when a stalled program is killed and started again, several times over.
fn later_writes(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::with_standby(setup, &short_timers())?;
    let (first, late) = delay_write(&connected)?;
    // Were they sent together, the target would run them in reverse.
    let delay = std::sync::Mutex::new(millis(400));
    let _slow = CommandCounter::applying(&connected.target.port(1).hooks(), is_write, move || {
        let mut delay = delay.lock().unwrap();
        *delay /= 2;
        Action::Delay(*delay)
    });
    lose_a_and_wait(&connected)?;
    let (mut writes, newest) = (vec![first], pattern(4, 8 * KIB));
    for data in [&pattern(2, 4 * KIB), &pattern(3, 8 * KIB), &newest] {
        sleep(millis(500));
        writes.push(connected.disk.start_write(PROBE, data));
    }
    let beside = connected.disk.start_write(PROBE + 8 * KIB, &newest);
    let (result, took) = beside.join_timed("the write beside them")?;
    result?;
    wait::within("the write beside them", took, secs(1))?;
    late.resume();
    (writes.into_iter()).try_for_each(|write| anyhow::Ok(write.join("a write")??))?;
    connected.volume.expect(PROBE, &newest)
}

fn new_disk(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "keep_alive_tmo=10")?;
    let (old, late) = delay_write(&connected)?;
    lose_a_and_wait(&connected)?;
    connected.a().delete()?;
    connected.target.set_port_up(0, true)?;
    connected.target.connect(0, "")?.path(1)?;
    let name = wait::for_value("the new disk", || {
        let names = Disk::with_wwid(&connected.volume.wwid());
        names
            .into_iter()
            .find(|name| Disk::open(name).is_ok_and(|disk| disk.exercise().is_ok()))
    })?;
    let data = pattern(2, 4 * KIB);
    let mut new = Disk::open(&name)?.start_write(PROBE, &data);
    new.ends_within(secs(2));
    late.resume();
    new.join("the new write")??;
    ensure!(
        old.join("the old write")?.is_err(),
        "the old write succeeded"
    );
    connected.volume.expect(PROBE, &data)
}

fn user_commands(setup: Setup) -> Result<()> {
    let is_users = |request: &Request| match request.kind() {
        Kind::WriteZeroes | Kind::ChangeReservation => true,
        _ => !request.is_io() && request.command().opcode == admin::FORMAT_NVM,
    };
    for line in [
        "nvme format --force --namespace-id 1 CONTROLLER",
        "nvme write-zeroes --start-block 1 --block-count 0 DISK",
        "nvme resv-register --nrkey 7 DISK",
    ] {
        let connected = ConnectedDisk::with_standby(setup, "")?;
        connected.a().shorten_fence(stretch(secs(3)))?;
        let hooks = connected.target.port(1).hooks();
        let (retries, commands) = (
            CommandCounter::watching(&hooks, is_probe_write),
            CommandCounter::watching(&hooks, is_users),
        );
        let write = hold_write(&connected)?;
        lose_a_and_wait(&connected)?;
        let typed = line.replace("CONTROLLER", &connected.b().node());
        // The target may refuse it, which makes no difference here.
        command::attempt(&typed.replace("DISK", &connected.disk.node().to_string_lossy()))?;
        commands.expect_injected(line)?;
        write.join("the write")??;
        ensure!(
            retries.count() == 1 && retries.times()[0] < commands.times()[0],
            "{line:?} overtook the write"
        );
    }
    Ok(())
}

/// The NSID becomes another volume, and the target is slow to say which one its event was about.
fn namespace_event(setup: Setup) -> Result<()> {
    let connected = ConnectedDisk::connect(setup, "")?;
    connected.wait_for_namespace_scan()?;
    let (hooks, subsystem) = (connected.target.hooks(), connected.target.subsystem());
    let is_list = |request: &Request| request.kind() == Kind::GetLog(log::CHANGED_NAMESPACES);
    let (held, writes) = (
        HeldCommand::set(&hooks, is_list),
        CommandCounter::watching(&hooks, is_write),
    );
    subsystem.change_namespace(1, |namespace| namespace.identity = Identity::random())?;
    let list = held.caught()?;
    let mut write = connected.disk.start_write(PROBE, &pattern(1, 4 * KIB));
    write.ends_within(secs(1));
    list.resume();
    let result = write.join("the write")?;
    ensure!(writes.count() == 0, "the other volume got the write");
    ensure!(result.is_err(), "the write succeeded");
    Ok(())
}
